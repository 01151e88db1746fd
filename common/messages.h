/* The messages that have more than a few fields. Decoded strings point into the payload and are
 * untrusted. Decoders ignore trailing bytes, which is how a message gains fields. */
#pragma once

#include "common/buildid.h"
#include "common/protocol.h"

struct vp_welcome {
	uint16_t version;
	uint32_t cpus;
	uint64_t now;
	const char *agent_version, *arch, *release, *boot_id;
};

/* Closes a snapshot whose text came in KALLSYMS messages. vp_kernel_part items follow it. */
struct vp_kernel_report {
	uint64_t began, ended;
	uint64_t text_start, text_end;
	const char *reference_symbol;
	struct vp_buildid id;
};

/* A module, or with an empty name a BPF function. */
struct vp_kernel_part {
	const char *name;
	uint64_t start, size;
	uint64_t instance;  /* differs after a reload; 0 if unknown */
	uint64_t loaded_at; /* 0 if unknown */
	struct vp_buildid id;
};

enum vp_task_event_kind {
	VP_TASK_EXEC = 1, /* `pid` starts afresh, with no maps */
	VP_TASK_FORK,
	VP_TASK_COMM,
	VP_TASK_MAP,
	VP_TASK_KSYMBOL_ADD,
	VP_TASK_KSYMBOL_REMOVE,
	VP_TASK_RESET, /* records were dropped: nothing known so far holds */
};

struct vp_task_event {
	uint32_t kind;
	uint32_t pid, tid, parent_tid;
	uint32_t file; /* 0 if the map has no file */
	uint64_t time, start, len, offset;
	const char *name;
};

#define VP_TID_UNKNOWN UINT32_MAX
#define VP_STACK_MAX 128

struct vp_stack {
	uint64_t time;
	uint32_t cpu, pid, tid, depth;
	uint64_t frames[VP_STACK_MAX]; /* leaf first */
};

struct vp_agent_cost {
	uint64_t cpu_ns, wall_ns, switches, lost_records, lost_stacks, peak_resident_kib;
};

void vp_welcome_encode(const struct vp_welcome *m, struct vp_buffer *out);
bool vp_welcome_decode(struct vp_cursor *c, struct vp_welcome *m);
void vp_kernel_report_encode(const struct vp_kernel_report *m, struct vp_buffer *out);
bool vp_kernel_report_decode(struct vp_cursor *c, struct vp_kernel_report *m);
void vp_kernel_part_encode(const struct vp_kernel_part *m, struct vp_buffer *out);
bool vp_kernel_part_decode(struct vp_cursor *c, struct vp_kernel_part *m);
void vp_task_event_encode(const struct vp_task_event *m, struct vp_buffer *out);
bool vp_task_event_decode(struct vp_cursor *c, struct vp_task_event *m);
void vp_stack_encode(const struct vp_stack *m, struct vp_buffer *out);
bool vp_stack_decode(struct vp_cursor *c, struct vp_stack *m);
void vp_agent_cost_encode(const struct vp_agent_cost *m, struct vp_buffer *out);
bool vp_agent_cost_decode(struct vp_cursor *c, struct vp_agent_cost *m);
