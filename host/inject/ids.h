/* The sample ids that lead perf to a guest's machine. */
#pragma once

#include "host/perfdata/header.h"

/* Gives the event a further id, and returns it. */
uint64_t vp_ids_append(struct vp_header *h, struct vp_evsel *evsel);

/* A stream cannot add ids after an event's ATTR record, so that record holds spare ones. */
struct vp_spare_ids;

/* The caller owns the result; vp_spare_ids_free() accepts NULL. */
struct vp_spare_ids *vp_spare_ids_new(void);
void vp_spare_ids_free(struct vp_spare_ids *spares);
/* Gives the event its spare ids. */
void vp_spare_ids_reserve(struct vp_spare_ids *spares, struct vp_header *h, struct vp_evsel *evsel);
/* Returns one of the event's spare ids, or 0 if it has no more. */
uint64_t vp_spare_ids_take(struct vp_spare_ids *spares, const struct vp_evsel *evsel);
/* Takes back an id whose samples perf has all delivered. It is used again once all others are. */
void vp_spare_ids_return(struct vp_spare_ids *spares, unsigned evsel_index, uint64_t id);
