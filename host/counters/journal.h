/* Readings as bytes that are only appended to, for the ring. docs/protocol.md gives the format.
 *
 * Each value is stored as its change since the reading before, and a run of values that have not
 * changed takes one byte. So a journal can only be read from its start. */
#pragma once

#include "host/counters/reading.h"

struct vp_journal;

/* Begins a journal. The caller owns the result; vp_journal_free() accepts NULL. */
struct vp_journal *vp_journal_new(void);
void vp_journal_free(struct vp_journal *journal);
/* Appends the bytes of the journal's next reading. */
void vp_journal_put(struct vp_journal *journal, const struct vp_reading *reading,
		    struct vp_buffer *out);

/* The reading is borrowed. */
typedef void vp_reading_fn(const struct vp_reading *reading, void *context);
/* Gives each reading of a journal, up to the first that is cut short or damaged. It also reads the
 * file of counters in a ring that 0.2.0 has left. */
void vp_journal_read(struct vp_cursor bytes, vp_reading_fn *found, void *context);
