/* The values that the readers of one pace have given at one moment. */
#pragma once

#include "host/counters/table.h"

/* How often a reader runs. Each pace has its own times. */
enum vp_pace {
	VP_PACE_STEADY, /* once an interval, and in a recording about once a second */
	VP_PACE_FAST,	/* up to twenty times a second, in the caller's thread: it must not block */
	VP_PACE_RARE, /* every ten seconds at most, for costly levels and texts but not for sums */
	VP_PACES
};

/* Whose counter a value is. Within the row's scope an instance has a number or a name. */
struct vp_owner {
	uint32_t pid; /* of a VM, or 0 for the host */
	uint32_t tid; /* of a vCPU or a process of the host, or a host CPU's number plus one */
	const char *name;
};

#define VP_OF_HOST ((struct vp_owner){ 0 })
#define VP_OF_HOST_CPU(cpu) ((struct vp_owner){ .tid = (uint32_t)(cpu) + 1 })
#define VP_OF_VM(vm_pid) ((struct vp_owner){ .pid = (vm_pid) })
#define VP_OF_TID(vm_pid, id) ((struct vp_owner){ .pid = (vm_pid), .tid = (id) })
#define VP_OF_NAME(vm_pid, text) ((struct vp_owner){ .pid = (vm_pid), .name = (text) })

struct vp_counter_value {
	struct vp_owner owner;
	enum vp_counter counter;
	uint64_t number;
	const char *text; /* in place of the number, for a row that is a text */
};

struct vp_reading {
	enum vp_pace pace;
	uint64_t time;
	GArray *values; /* vp_counter_value */
	GHashTable *texts;
};

/* Returns a reading without values, which the caller frees; vp_reading_free() accepts NULL. */
struct vp_reading *vp_reading_new(enum vp_pace pace, uint64_t time);
void vp_reading_free(struct vp_reading *reading);
VP_DEFINE_FREEP(vp_reading)

/* These add a value, and copy its texts. A counter is unknown at a reading that does not have it,
 * so a setting is put every time, and a counter that could not be read is not put at all. */
void vp_reading_put(struct vp_reading *reading, struct vp_owner owner, enum vp_counter counter,
		    uint64_t number);
void vp_reading_put_text(struct vp_reading *reading, struct vp_owner owner, enum vp_counter counter,
			 const char *text);

/* Returns a set of texts, which the caller frees. */
GHashTable *vp_texts_new(void);
/* Returns the set's own copy of a text, which lasts as long as the set. NULL gives NULL. */
const char *vp_texts_keep(GHashTable *texts, const char *text);

/* These are for a GHashTable whose keys begin with a vp_counter_value. They go by its owner and its
 * counter. */
guint vp_counter_value_hash(const void *value);
gboolean vp_counter_value_equal(const void *a, const void *b);
