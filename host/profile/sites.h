/* The sites of a profile: sites.json and sites.bin, whose format is in docs/protocol.md. */
#pragma once

#include "host/analysis/sites.h"

/* Writes the sites into a profile directory, unless no thread was ever at one. */
int vp_sites_save(struct vp_sites *sites, const char *directory, struct vp_error *err);
/* On success the caller owns `*out`, which is left alone if `directory` is NULL or has no sites. */
int vp_sites_load(const char *directory, struct vp_sites **out, struct vp_error *err);
