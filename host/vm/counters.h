/* Reads the kernel's counters of some VMs again and again, in a thread. It only reads files, and
 * touches no guest. */
#pragma once

#include "host/base/json.h"
#include "host/vm/vm.h"

struct vp_counter_reader;

/* Takes the first reading before it returns. The VMs are borrowed until the reader is stopped. The
 * caller owns the result. */
struct vp_counter_reader *vp_counter_reader_start(const GPtrArray *vms);
/* Takes the last reading. */
void vp_counter_reader_stop(struct vp_counter_reader *r);
/* Returns the rows of a profile's table of counters, with times on `clock`, which the caller owns.
 * Returns NULL if no VM runs on this host. */
json_object *vp_counter_reader_rows(const struct vp_counter_reader *r, clockid_t clock);
/* Frees a reader that has been stopped. It accepts NULL. */
void vp_counter_reader_free(struct vp_counter_reader *r);
