/* The numbers of the perf.data format that <linux/perf_event.h> does not have. */
#pragma once

#include "host/base/base.h"

#include <linux/perf_event.h>

#define VP_PERF_MAGIC "PERFILE2"
#define VP_FILE_HEADER_SIZE 104
#define VP_PIPE_HEADER_SIZE 16
#define VP_RECORD_HEADER_SIZE 8
#define VP_RECORD_MAX 65535

enum vp_record_type {
	VP_RECORD_FIRST_OF_TOOL = 64, /* from here on, written by perf and not by the kernel */
	VP_RECORD_ATTR = 64,
	VP_RECORD_EVENT_TYPE = 65,
	VP_RECORD_TRACING_DATA = 66,
	VP_RECORD_BUILD_ID = 67,
	VP_RECORD_FINISHED_ROUND = 68,
	VP_RECORD_ID_INDEX = 69,
	VP_RECORD_AUXTRACE = 71,
	VP_RECORD_EVENT_UPDATE = 78,
	VP_RECORD_TIME_CONV = 79,
	VP_RECORD_FEATURE = 80,
	VP_RECORD_COMPRESSED = 81,
	VP_RECORD_FINISHED_INIT = 82,
	VP_RECORD_COMPRESSED2 = 83,
};

enum vp_feature {
	VP_FEATURE_TRACING_DATA = 1,
	VP_FEATURE_BUILD_ID = 2,
	VP_FEATURE_HOSTNAME = 3,
	VP_FEATURE_OSRELEASE = 4,
	VP_FEATURE_VERSION = 5,
	VP_FEATURE_ARCH = 6,
	VP_FEATURE_NRCPUS = 7,
	VP_FEATURE_CMDLINE = 11,
	VP_FEATURE_EVENT_DESC = 12,
	VP_FEATURE_BRANCH_STACK = 15,
	VP_FEATURE_AUXTRACE = 18,
	VP_FEATURE_STAT = 19,
	VP_FEATURE_SAMPLE_TIME = 21,
	VP_FEATURE_CLOCKID = 23,
	VP_FEATURE_DIR_FORMAT = 24,
	VP_FEATURE_COMPRESSED = 27,
	VP_FEATURE_CLOCK_DATA = 29,
	VP_FEATURE_FIRST_AFTER_6_1 = 32,
	VP_FEATURE_COUNT = 256,
};

#define VP_MISC_BUILD_ID_SIZE (1U << 15)

struct vp_record {
	const uint8_t *data; /* the whole record, header included */
	uint32_t type;
	uint16_t misc, size;
};

/* Reads the header of the record that starts at `data`. */
static inline struct vp_record vp_record_at(const uint8_t *data)
{
	uint64_t header = vp_load64(data);
	return (struct vp_record){ data, (uint32_t)header, (uint16_t)(header >> 32),
				   (uint16_t)(header >> 48) };
}

/* Takes the next record of a batch, or returns false at its end. A batch holds whole records only,
 * so their sizes need no check. */
static inline bool vp_batch_next(struct vp_cursor *batch, struct vp_record *record)
{
	if (!batch->left)
		return false;
	*record = vp_record_at(batch->at);
	batch->at += record->size;
	batch->left -= record->size;
	return true;
}

/* Returns the first eight bytes of a record, as one number. */
static inline uint64_t vp_record_header(uint32_t type, uint16_t misc, size_t size)
{
	return type | (uint64_t)misc << 32 | (uint64_t)size << 48;
}

/* Returns the bytes after a record's header. */
static inline struct vp_cursor vp_record_body(const struct vp_record *record)
{
	return vp_cursor_over(record->data + VP_RECORD_HEADER_SIZE,
			      record->size - VP_RECORD_HEADER_SIZE);
}

/* Returns the mode in which the CPU was, such as PERF_RECORD_MISC_GUEST_USER. */
static inline unsigned vp_record_cpumode(const struct vp_record *record)
{
	return record->misc & PERF_RECORD_MISC_CPUMODE_MASK;
}

/* Returns whether the CPU was in a guest. */
static inline bool vp_record_is_guest(const struct vp_record *record)
{
	return vp_record_cpumode(record) == PERF_RECORD_MISC_GUEST_KERNEL ||
	       vp_record_cpumode(record) == PERF_RECORD_MISC_GUEST_USER;
}

/* Returns how many bytes follow a record without being counted in its size. */
static inline uint64_t vp_record_payload_size(const struct vp_record *record)
{
	struct vp_cursor c = vp_record_body(record);
	if (record->type == VP_RECORD_AUXTRACE)
		return vp_cursor_le64(&c);
	return record->type == VP_RECORD_TRACING_DATA ? vp_cursor_le32(&c) : 0;
}
