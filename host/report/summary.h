/* Where each VM's CPU time went. */
#pragma once

#include "host/base/base.h"

#include <stdio.h>

int vp_summary_print(const char *profile, FILE *to, struct vp_error *err);
int vp_summary_print_json(const char *profile, struct vp_error *err);
