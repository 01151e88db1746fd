/* The encoder and the decoder of every message in docs/protocol.md.
 *
 * An encoder appends a payload, or one item of a list, to a buffer. A decoder takes the same from a
 * cursor, and returns false if it is cut short. Decoded strings point into the payload and are
 * untrusted. Decoders ignore trailing bytes and give 0 for trailing fields that are absent, which
 * is how a message gains fields. STOP and BYE are empty. KALLSYMS, SYMBOLS and BINARY are plain
 * pieces of something larger. */
#pragma once

#include "common/buildid.h"
#include "common/digest.h"
#include "common/os_release.h"
#include "common/protocol.h"
#include "common/tsc.h"

struct vp_start {
	uint32_t flags; /* vp_start_flags */
	uint32_t stack_hz;
};

struct vp_fetch {
	uint32_t file;
	bool whole;	 /* send the file's bytes too */
	bool has_digest; /* the host holds a table with `digest` */
	struct vp_digest digest;
};

struct vp_text_request {
	uint64_t start;
	uint32_t size;
};

/* Machine code of the kernel or of one module. */
struct vp_text_piece {
	uint8_t status; /* vp_kernel_text_status, or one of a later release */
	uint64_t start;
	struct vp_cursor bytes;
};

struct vp_welcome {
	uint16_t version;
	uint32_t cpus;
	uint64_t now;
	const char *agent_version, *arch, *release, *boot_id;
	uint32_t features; /* vp_agent_features */
};

struct vp_started {
	uint32_t flags; /* the vp_start_flags that could be honoured */
	uint64_t stack_period;
};

struct vp_pong {
	uint64_t token, now;
};

struct vp_ptp_reading {
	uint64_t guest_time, host_real_time, error;
};

struct vp_tsc_reading {
	struct vp_tsc_pair pair;
	uint32_t apic_id; /* of the CPU on which it was read */
};

struct vp_heartbeat {
	uint64_t time; /* all that happened before has been sent */
	uint8_t flags; /* vp_heartbeat_flags */
};

struct vp_file_report {
	uint32_t number;
	uint8_t kind; /* vp_file_kind, or one of a later release */
	struct vp_buildid id;
	const char *path;
};

struct vp_fetched {
	uint32_t file;
	bool whole;		 /* all of the file's bytes came */
	uint8_t flags;		 /* vp_fetched_flags */
	struct vp_digest digest; /* only with VP_FETCHED_SAME */
};

#define VP_CPU_ID_UNKNOWN UINT32_MAX

/* An item of CPUS. */
struct vp_cpu_report {
	uint32_t cpu;
	uint32_t firmware_index, apic_id; /* or VP_CPU_ID_UNKNOWN */
};

/* Stacks from `time` on are `period` nanoseconds apart. */
struct vp_stack_period {
	uint64_t time, period;
};

struct vp_start_progress {
	uint8_t phase; /* vp_start_phase */
	uint64_t done;
};

/* An item of SWITCHES: `tid` runs from `time` on. */
struct vp_switch {
	uint64_t time;
	uint32_t tid; /* or VP_TID_UNKNOWN */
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
	VP_TASK_EXIT,  /* the thread `tid` has ended */
};

struct vp_task_event {
	uint32_t kind;
	uint32_t pid, tid, parent_tid;
	uint32_t file; /* 0 if the map has no file */
	uint64_t time, start, len, offset;
	const char *name;
	uint32_t parent_pid; /* of a fork in the kernel's record; it is not encoded */
};

#define VP_TID_UNKNOWN UINT32_MAX
#define VP_STACK_MAX 128
/* Stands for missing frames: the rest of a stack that could not be finished, or the middle of a
 * deep one. */
#define VP_STACK_CUT UINT64_MAX

struct vp_stack {
	uint64_t time;
	uint32_t cpu, pid, tid, depth;
	uint64_t frames[VP_STACK_MAX]; /* leaf first */
};

struct vp_agent_cost {
	uint64_t cpu_ns, wall_ns, switches, lost_records, lost_stacks, peak_resident_kib;
};

/* HELLO carries the host's highest version. */
void vp_hello_encode(uint16_t version, struct vp_buffer *out);
bool vp_hello_decode(struct vp_cursor *c, uint16_t *version);

/* START asks for a snapshot, and says what to follow after it. */
void vp_start_encode(const struct vp_start *m, struct vp_buffer *out);
bool vp_start_decode(struct vp_cursor *c, struct vp_start *m);

/* PING carries a token, which PONG repeats. */
void vp_ping_encode(uint64_t token, struct vp_buffer *out);
bool vp_ping_decode(struct vp_cursor *c, uint64_t *token);

/* FETCH asks for the symbols of a file. */
void vp_fetch_encode(const struct vp_fetch *m, struct vp_buffer *out);
bool vp_fetch_decode(struct vp_cursor *c, struct vp_fetch *m);

/* WELCOME answers HELLO. */
void vp_welcome_encode(const struct vp_welcome *m, struct vp_buffer *out);
bool vp_welcome_decode(struct vp_cursor *c, struct vp_welcome *m);

/* KERNEL begins with a report. */
void vp_kernel_report_encode(const struct vp_kernel_report *m, struct vp_buffer *out);
bool vp_kernel_report_decode(struct vp_cursor *c, struct vp_kernel_report *m);

/* The rest of KERNEL is a list of parts. */
void vp_kernel_part_encode(const struct vp_kernel_part *m, struct vp_buffer *out);
bool vp_kernel_part_decode(struct vp_cursor *c, struct vp_kernel_part *m);

/* STARTED ends the first snapshot. */
void vp_started_encode(const struct vp_started *m, struct vp_buffer *out);
bool vp_started_decode(struct vp_cursor *c, struct vp_started *m);

/* PONG answers PING. */
void vp_pong_encode(const struct vp_pong *m, struct vp_buffer *out);
bool vp_pong_decode(struct vp_cursor *c, struct vp_pong *m);

/* PTP pairs the guest's clock with the host's. */
void vp_ptp_reading_encode(const struct vp_ptp_reading *m, struct vp_buffer *out);
bool vp_ptp_reading_decode(struct vp_cursor *c, struct vp_ptp_reading *m);

/* TSC pairs the guest's clock with the TSC of one of its CPUs. */
void vp_tsc_reading_encode(const struct vp_tsc_reading *m, struct vp_buffer *out);
bool vp_tsc_reading_decode(struct vp_cursor *c, struct vp_tsc_reading *m);

/* HEARTBEAT says up to when all has been sent. */
void vp_heartbeat_encode(const struct vp_heartbeat *m, struct vp_buffer *out);
bool vp_heartbeat_decode(struct vp_cursor *c, struct vp_heartbeat *m);

/* TASKS is a list of events. */
void vp_task_event_encode(const struct vp_task_event *m, struct vp_buffer *out);
bool vp_task_event_decode(struct vp_cursor *c, struct vp_task_event *m);

/* SWITCHES begins with the number of a CPU. */
void vp_switches_cpu_encode(uint64_t cpu, struct vp_buffer *out);
bool vp_switches_cpu_decode(struct vp_cursor *c, uint64_t *cpu);

/* The rest of SWITCHES is a list. Each time is relative to that of the item before, or to 0 in the
 * first item: the encoder is given it as `previous`, and the decoder finds it in `m->time`. */
void vp_switch_encode(const struct vp_switch *m, uint64_t previous, struct vp_buffer *out);
bool vp_switch_decode(struct vp_cursor *c, struct vp_switch *m);

/* STACKS is a list of stacks. The decoder refuses a depth of 0 or above VP_STACK_MAX. */
void vp_stack_encode(const struct vp_stack *m, struct vp_buffer *out);
bool vp_stack_decode(struct vp_cursor *c, struct vp_stack *m);

/* FILE gives a file its number. */
void vp_file_report_encode(const struct vp_file_report *m, struct vp_buffer *out);
bool vp_file_report_decode(struct vp_cursor *c, struct vp_file_report *m);

/* FETCHED ends the answer to a FETCH. */
void vp_fetched_encode(const struct vp_fetched *m, struct vp_buffer *out);
bool vp_fetched_decode(struct vp_cursor *c, struct vp_fetched *m);

/* STOPPED says what following has cost the guest. */
void vp_agent_cost_encode(const struct vp_agent_cost *m, struct vp_buffer *out);
bool vp_agent_cost_decode(struct vp_cursor *c, struct vp_agent_cost *m);

/* NOTICE is a sentence for the user. */
void vp_notice_encode(const char *text, struct vp_buffer *out);
bool vp_notice_decode(struct vp_cursor *c, const char **text);

/* CPUS is a list of the guest's present CPUs. */
void vp_cpu_report_encode(const struct vp_cpu_report *m, struct vp_buffer *out);
bool vp_cpu_report_decode(struct vp_cursor *c, struct vp_cpu_report *m);

/* RELEASED is a list of the numbers of files that the agent has let go of. */
void vp_released_encode(uint32_t file, struct vp_buffer *out);
bool vp_released_decode(struct vp_cursor *c, uint32_t *file);

/* STACK_PERIOD says that the sampler has changed its rate. */
void vp_stack_period_encode(const struct vp_stack_period *m, struct vp_buffer *out);
bool vp_stack_period_decode(struct vp_cursor *c, struct vp_stack_period *m);

/* PROGRESS shows that an agent is at work on its first snapshot. */
void vp_start_progress_encode(const struct vp_start_progress *m, struct vp_buffer *out);
bool vp_start_progress_decode(struct vp_cursor *c, struct vp_start_progress *m);

/* OS_RELEASE names the guest's distribution. The decoder cuts what does not fit. */
void vp_os_release_encode(const struct vp_os_release *m, struct vp_buffer *out);
bool vp_os_release_decode(struct vp_cursor *c, struct vp_os_release *m);

/* FETCH_TEXT asks for kernel text. */
void vp_text_request_encode(const struct vp_text_request *m, struct vp_buffer *out);
bool vp_text_request_decode(struct vp_cursor *c, struct vp_text_request *m);

/* TEXT answers it. The rest of the payload is its bytes. */
void vp_text_piece_encode(const struct vp_text_piece *m, struct vp_buffer *out);
bool vp_text_piece_decode(struct vp_cursor *c, struct vp_text_piece *m);

#define VP_MAX_VMMS 4096

/* The start of VMMS. The pids of the processes that have made a VM follow. */
struct vp_vmm_list {
	uint64_t from;
	bool is_complete;
};
void vp_vmm_list_encode(const struct vp_vmm_list *m, struct vp_buffer *out);
bool vp_vmm_list_decode(struct vp_cursor *c, struct vp_vmm_list *m);
void vp_vmm_encode(uint32_t pid, struct vp_buffer *out);
bool vp_vmm_decode(struct vp_cursor *c, uint32_t *pid);
