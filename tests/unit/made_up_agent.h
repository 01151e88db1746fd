/* A guest that a test plays through the real decoder. Its clock is the host's. */
#pragma once

#include "host/capture/decoder.h"
#include "host/resolve/resolver.h"
#include "tests/unit/unit.h"

#define CODE 0x401000
#define TEXT 0xffffffff81000000
#define MODULE 0xffffffffc0000000
#define BPF 0xffffffffc0100000
#define CORE                                                                            \
	"ffffffff81000000 T _text\nffffffff81000000 T start\nffffffff81000100 T work\n" \
	"ffffffff81001000 T _etext\n"
#define MODULE_WITH(function) "ffffffffc0000000 t " function "\t[m]\n"

struct agent {
	struct vp_decoder *decoder;
	struct vp_capture *capture; /* takes the messages where there is no decoder */
	uint32_t vm, files;
};

static inline void send_bytes(const struct agent *a, uint16_t type, const void *data, size_t len)
{
	if (a->decoder)
		vp_decoder_feed(a->decoder, a->vm, type, vp_cursor_over(data, len));
	else
		vp_capture_put(a->capture, a->vm, type, data, len);
}

/* Sends what `encode` makes of the arguments. */
#define SEND(agent, type, encode, ...)                              \
	do {                                                        \
		VP_AUTO_BUFFER payload = { 0 };                     \
		encode(__VA_ARGS__, &payload);                      \
		send_bytes(agent, type, payload.data, payload.len); \
	} while (0)

/* The vCPU threads follow the pid. */
static inline void encode_vm(uint32_t pid, const char *name, uint32_t vcpus, struct vp_buffer *out)
{
	vp_buffer_le32(out, pid);
	vp_buffer_string(out, name);
	vp_buffer_le32(out, vcpus);
	for (uint32_t i = 1; i <= vcpus; i++)
		vp_buffer_le32(out, pid + i);
}

/* `since` is the host's time at which the guest's clock read 0. */
static inline void send_clock(const struct agent *a, uint64_t time, uint64_t since)
{
	const uint64_t pair[] = { time, time + since, 0, VP_CLOCK_PTP };
	send_bytes(a, VP_CAPTURE_CLOCK, pair, sizeof(pair));
}

static inline void send_welcome(struct agent *a, const char *boot_id, uint32_t cpus, uint64_t time)
{
	const struct vp_welcome welcome = { .version = 1,
					    .cpus = cpus,
					    .now = time,
					    .agent_version = "test",
					    .arch = "x86_64",
					    .release = "6.1",
					    .boot_id = boot_id,
					    .features = VP_AGENT_SERVES_EARLY };
	SEND(a, VP_MSG_WELCOME, vp_welcome_encode, &welcome);
	a->files = 0;
}

static inline void send_kernel(const struct agent *a, const char *kallsyms, uint64_t time)
{
	const struct vp_kernel_report report = { time,		time,	 TEXT,
						 TEXT + 0x1000, "_text", { 3, "abc" } };
	send_bytes(a, VP_MSG_KALLSYMS, kallsyms, strlen(kallsyms));
	SEND(a, VP_MSG_KERNEL, vp_kernel_report_encode, &report);
}

static inline void send_started(const struct agent *a, uint64_t stack_period)
{
	const struct vp_started started = { VP_START_FOLLOW | VP_START_TASKS, stack_period };
	SEND(a, VP_MSG_STARTED, vp_started_encode, &started);
}

/* Connects at the guest's time 1. */
static inline void send_boot(struct agent *a, const char *boot_id, uint32_t cpus, uint64_t since,
			     const char *kallsyms)
{
	send_welcome(a, boot_id, cpus, 1);
	send_clock(a, 1, since);
	send_kernel(a, kallsyms, 1);
	send_started(a, 0);
}

static inline void send_heartbeat(const struct agent *a, uint64_t time, uint8_t flags)
{
	const struct vp_heartbeat beat = { time, flags | VP_HEARTBEAT_SAME_KERNEL };
	SEND(a, VP_MSG_HEARTBEAT, vp_heartbeat_encode, &beat);
}

static inline void send_event(const struct agent *a, struct vp_task_event event)
{
	event.name = event.name ? event.name : "";
	event.tid = event.tid ? event.tid : event.pid;
	SEND(a, VP_MSG_TASKS, vp_task_event_encode, &event);
}

#define SEND_EVENT(agent, what, when, ...) \
	send_event(agent,                  \
		   (struct vp_task_event){ .kind = VP_TASK_##what, .time = (when), __VA_ARGS__ })

static inline void send_switch(const struct agent *a, uint32_t cpu, uint64_t time, uint32_t tid)
{
	VP_AUTO_BUFFER payload = { 0 };
	vp_switches_cpu_encode(cpu, &payload);
	vp_switch_encode(&(struct vp_switch){ time, tid }, 0, &payload);
	send_bytes(a, VP_MSG_SWITCHES, payload.data, payload.len);
}

/* The build 0 has no id. */
static inline struct vp_buildid build_id(uint64_t build)
{
	return vp_buildid_of((uint8_t *)&build, build ? sizeof(build) : 0);
}

/* Returns the file's number. */
static inline uint32_t send_file(struct agent *a, enum vp_file_kind kind, const char *path,
				 uint64_t build)
{
	const struct vp_file_report file = { ++a->files, kind, build_id(build), path };
	SEND(a, VP_MSG_FILE, vp_file_report_encode, &file);
	return a->files;
}

/* Starts a process with one new file at CODE, and returns the file's number. */
static inline uint32_t send_program(struct agent *a, uint64_t time, uint32_t pid, const char *name,
				    uint64_t build)
{
	g_autofree char *path = g_strconcat("/bin/", name, NULL);
	uint32_t file = send_file(a, VP_FILE_ELF, path, build);
	SEND_EVENT(a, EXEC, time, .pid = pid, .name = name);
	SEND_EVENT(a, MAP, time, .pid = pid, .file = file, .start = CODE, .len = 0x1000);
	return file;
}

/* A table whose one function has 0x100 bytes from that offset of the file. */
static inline void encode_symbols(const char *function, uint64_t offset, uint64_t build,
				  struct vp_buffer *out)
{
	VP_AUTO(vp_symtab_freep) struct vp_symtab *t = vp_symtab_new();
	t->id = build_id(build);
	t->segments[t->segment_count++] = (struct vp_segment){ 0x10000, offset, 0x1000 };
	vp_symtab_add(t, 0x10000, 0x100, function, strlen(function));
	vp_symtab_finish(t);
	vp_symtab_encode(t, VP_SYMTAB_MAX_BYTES, out);
}

static inline void send_symbols(const struct agent *a, uint32_t file, const char *function,
				uint64_t build)
{
	SEND(a, VP_MSG_SYMBOLS, encode_symbols, function, 0, build);
	SEND(a, VP_MSG_FETCHED, vp_fetched_encode, &(struct vp_fetched){ .file = file });
}

/* A model and its decoder, with the VMs "web" and "db", whose pids are 100 and 200. */
struct host {
	struct vp_model *model;
	struct vp_decoder *decoder;
	struct agent web, db;
};

static inline void host_clear(struct host *h)
{
	vp_decoder_free(h->decoder);
	vp_model_free(h->model);
}

#define AUTO_HOST VP_AUTO(host_clear) struct host

static inline struct host made_up_host(uint32_t vcpus, struct vp_timebase timebase)
{
	struct host h = { .model = vp_model_new() };
	h.decoder = vp_decoder_new(h.model, &(struct vp_decoder_options){ timebase, true });
	h.web = (struct agent){ .decoder = h.decoder, .vm = 1 };
	h.db = (struct agent){ .decoder = h.decoder, .vm = 2 };
	SEND(&h.web, VP_CAPTURE_VM, encode_vm, 100, "web", vcpus);
	SEND(&h.db, VP_CAPTURE_VM, encode_vm, 200, "db", vcpus);
	return h;
}

static inline struct vp_guest *guest_of(const struct host *h, const struct agent *a)
{
	return vp_model_guests(h->model)->pdata[a->vm - 1];
}

static inline struct vp_location resolve_on(const struct vp_model *model, uint32_t pid,
					    uint32_t vcpu, uint64_t time, uint64_t ip)
{
	VP_AUTO(vp_resolver_freep)
	struct vp_resolver *r = vp_resolver_new(model, &(struct vp_resolver_options){ 0 });
	struct vp_location l;
	vp_resolve(vp_resolver_add_vcpu(r, vp_model_find(model, pid), vcpu), time, ip, &l);
	return l;
}

/* Returns the function on the first vCPU of "web", or "" if there is none. */
static inline const char *function_at(const struct vp_model *model, uint64_t time, uint64_t ip)
{
	const char *function = resolve_on(model, 100, 0, time, ip).function;
	return function ? function : "";
}

/* Returns whether one of a guest's problems has those words. */
static inline bool has_problem(const struct vp_guest *guest, const char *words)
{
	VP_EACH(const char, problem, vp_guest_task_problems(guest))
		if (strstr(problem, words))
			return true;
	return vp_guest_problem(guest) && strstr(vp_guest_problem(guest), words);
}
