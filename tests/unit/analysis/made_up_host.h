/* Plays a KVM host, and analyses what perf would have recorded of it. Times are in microseconds.
 * A process has a pid that ends in 00, and its threads have the tids after that. */
#pragma once

#include "host/analysis/analysis.h"
#include "host/analysis/parties.h"
#include "host/perfdata/writer.h"
#include "tests/unit/unit.h"

#define US 1000ULL
#define AT(us) (VP_SECOND + (uint64_t)(us)*US)
#define IDS_AN_EVSEL 8
#define IN_KERNEL 0xffffffff81000000

enum {
	WEB = 100,
	DB = 200,
	HOG = 300,
	PERF = 400
};

enum evsel {
	CPU_EVENT,
	KVM_EXIT,
	KVM_ENTRY,
	KVM_MSR,
	KVM_MMIO,
	KVM_USERSPACE_EXIT,
	KVM_WFX,
	SCHED_WAKEUP,
	EVSELS
};

/* An exit's number is its index here. */
static const char *const exit_reasons[] = { "hlt",	   "msr",	    "io",    "npf",
					    "interrupt",   "cpuid",	    "pause", "WFx",
					    "APIC_ACCESS", "EPT_MISCONFIG", NULL };

struct host_setup {
	bool traces, switches;
	bool counts_cycles; /* in place of cpu-clock */
	bool is_arm64;
	unsigned unrecorded_cpus; /* beside the two that are recorded */
};

struct host {
	struct vp_header *header;
	struct vp_buffer records;
	uint32_t current[IDS_AN_EVSEL];
	GPtrArray *vms;
	struct vp_counters *counters; /* may be NULL */
	struct vp_selection selection;
	unsigned passes; /* that the last analysis took */
};

static inline void host_clear(struct host *h)
{
	vp_header_free(h->header);
	vp_buffer_clear(&h->records);
	g_ptr_array_unref(h->vms);
	vp_counters_free(h->counters);
	vp_selection_clear(&h->selection);
}

#define AUTO_HOST VP_AUTO(host_clear) struct host
#define AUTO_TIMES VP_AUTO(vp_times_freep) struct vp_times

static inline void add_evsel(struct host *h, struct perf_event_attr attr)
{
	attr.size = sizeof(attr);
	attr.sample_id_all = 1;
	attr.sample_period = 1;
	attr.sample_type |= PERF_SAMPLE_IP | PERF_SAMPLE_TID | PERF_SAMPLE_TIME | PERF_SAMPLE_ID |
			    PERF_SAMPLE_CPU | PERF_SAMPLE_PERIOD;
	const uint64_t first = 1 + IDS_AN_EVSEL * h->header->events->len,
		       ids[] = { first, first + 1 };
	vp_header_add_event(h->header,
			    vp_evsel_new(&attr, sizeof(attr), vp_cursor_over(ids, sizeof(ids))));
}

static inline void put_format(struct vp_buffer *out, enum evsel evsel)
{
	static const char *const formats[EVSELS][5] = {
		[KVM_EXIT] = { "kvm_exit", "exit_reason", "guest_rip", "info1" },
		[KVM_ENTRY] = { "kvm_entry" },
		[KVM_MSR] = { "kvm_msr", "ecx", "write" },
		[KVM_MMIO] = { "kvm_mmio", "gpa", "type" },
		[KVM_USERSPACE_EXIT] = { "kvm_userspace_exit", "reason" },
		[KVM_WFX] = { "kvm_wfx_arm64", "is_wfe" },
		[SCHED_WAKEUP] = { "sched_wakeup", "pid", "target_cpu" },
	};
	g_autoptr(GString) text = g_string_new(NULL);
	g_string_printf(text,
			"name: %s\nID: %d\nformat:\n"
			"\tfield:unsigned short common_type;\toffset:0;\tsize:2;\tsigned:0;\n\n",
			formats[evsel][0], evsel);
	for (int i = 1; formats[evsel][i]; i++)
		g_string_append_printf(text, "\tfield:u64 %s;\toffset:%d;\tsize:8;\tsigned:0;\n",
				       formats[evsel][i], 8 * i);
	g_string_append(text,
			"\nprint fmt: \"reason %s rip 0\", __print_symbolic(REC->exit_reason");
	for (int i = 0; exit_reasons[i]; i++)
		g_string_append_printf(text, ", { %d, \"%s\" }", i, exit_reasons[i]);
	g_string_append(text, ")\n");
	vp_buffer_string(out, evsel == SCHED_WAKEUP ? "sched" : "kvm");
	vp_buffer_le32(out, 1);
	vp_buffer_le64(out, text->len);
	vp_buffer_put(out, text->str, text->len);
}

static inline void add_tracepoints(struct host *h)
{
	struct vp_buffer *data = vp_header_edit_feature(h->header, VP_FEATURE_TRACING_DATA);
	vp_buffer_zeros(data, 12);
	vp_buffer_u8(data, 8); /* the size of a long */
	vp_buffer_zeros(data, 4 + 2 * 9 + 4);
	vp_buffer_le32(data, EVSELS - KVM_EXIT);
	for (enum evsel evsel = KVM_EXIT; evsel < EVSELS; evsel++) {
		put_format(data, evsel);
		add_evsel(h, (struct perf_event_attr){ .type = PERF_TYPE_TRACEPOINT,
						       .config = evsel,
						       .sample_type = PERF_SAMPLE_RAW });
	}
}

static inline struct host made_up_host(struct host_setup setup)
{
	struct host h = { .header = vp_header_new(),
			  .vms = vp_vm_table_new(),
			  .selection.profile = g_strdup("in") };
	add_evsel(&h, (struct perf_event_attr){ .type = setup.counts_cycles ? PERF_TYPE_HARDWARE
									    : PERF_TYPE_SOFTWARE,
						.context_switch = setup.switches });
	if (setup.traces)
		add_tracepoints(&h);
	for (int i = 0; i < 2; i++)
		vp_buffer_le32(vp_header_edit_feature(h.header, VP_FEATURE_NRCPUS),
			       2 + setup.unrecorded_cpus);
	if (setup.is_arm64) {
		vp_buffer_le32(vp_header_edit_feature(h.header, VP_FEATURE_ARCH), 8);
		vp_buffer_string(vp_header_edit_feature(h.header, VP_FEATURE_ARCH), "aarch64");
	}
	return h;
}

static inline uint64_t pid_and_tid(uint32_t tid)
{
	return (tid - tid % 100) | (uint64_t)tid << 32;
}

static inline void put_record(struct host *h, uint32_t type, uint16_t misc, struct vp_cursor body,
			      uint32_t tid, uint64_t time, uint32_t cpu)
{
	const uint64_t trailer[] = { pid_and_tid(tid), time, 1 + cpu, cpu };
	vp_buffer_le64(&h->records, vp_record_header(type, misc, 8 + body.left + sizeof(trailer)));
	vp_buffer_put(&h->records, body.at, body.left);
	vp_buffer_put(&h->records, trailer, sizeof(trailer));
}

#define WORDS(...) vp_cursor_over((uint64_t[]){ __VA_ARGS__ }, sizeof((uint64_t[]){ __VA_ARGS__ }))

static inline void name_thread(struct host *h, uint32_t tid, const char *name)
{
	uint64_t body[3] = { pid_and_tid(tid) };
	g_strlcpy((char *)&body[1], name, 16);
	put_record(h, PERF_RECORD_COMM, 0, vp_cursor_over(body, sizeof(body)), tid, 0, 0);
}

/* `type` is PERF_RECORD_FORK or PERF_RECORD_EXIT. */
static inline void change_thread(struct host *h, uint64_t us, uint32_t type, uint32_t tid)
{
	uint64_t pid = tid - tid % 100;
	put_record(h, type, 0, WORDS(pid | pid << 32, tid | pid << 32, AT(us)), tid, AT(us), 0);
}

static inline void lose_records(struct host *h, uint64_t until_us, uint32_t cpu, uint64_t count)
{
	put_record(h, PERF_RECORD_LOST, 0, WORDS(1 + cpu, count), 0, AT(until_us), cpu);
}

static inline void finish_round(struct host *h)
{
	vp_buffer_le64(&h->records, vp_record_header(VP_RECORD_FINISHED_ROUND, 0, 8));
}

/* Lists a VM whose vCPUs have the tids after its pid. */
static inline struct vp_vm_entry *list_vm(struct host *h, uint32_t pid, const char *name,
					  uint32_t vcpus)
{
	struct vp_vm_entry *entry = vp_vm_table_add(h->vms, pid, name, NULL, name);
	for (uint32_t tid = pid + 1; tid <= pid + vcpus; tid++)
		g_array_append_val(entry->vcpu_tids, tid);
	return entry;
}

struct host_sample {
	uint64_t us;
	uint32_t tid, cpu;
	uint64_t guest_ip; /* 0 for a sample of the host */
	uint64_t period;   /* a millisecond, if it is 0 */
	unsigned evsel;
	struct vp_cursor fields; /* of a tracepoint */
};

static inline void put_sample(struct host *h, struct host_sample s)
{
	const uint64_t fixed[] = { s.guest_ip ? s.guest_ip : IN_KERNEL,
				   pid_and_tid(s.tid),
				   AT(s.us),
				   1 + IDS_AN_EVSEL * s.evsel + s.cpu,
				   s.cpu,
				   s.period ? s.period : VP_MS };
	size_t raw_size = s.fields.left ? 16 + s.fields.left : 0;
	uint16_t mode = !s.guest_ip	   ? PERF_RECORD_MISC_KERNEL
			: s.guest_ip >> 63 ? PERF_RECORD_MISC_GUEST_KERNEL
					   : PERF_RECORD_MISC_GUEST_USER;
	vp_buffer_le64(&h->records,
		       vp_record_header(PERF_RECORD_SAMPLE, mode, 8 + sizeof(fixed) + raw_size));
	vp_buffer_put(&h->records, fixed, sizeof(fixed));
	if (!raw_size)
		return;
	vp_buffer_le32(&h->records, raw_size - 4);
	vp_buffer_le64(&h->records, s.evsel);
	vp_buffer_put(&h->records, s.fields.at, s.fields.left);
	vp_buffer_zeros(&h->records, 4);
}

#define SAMPLE(h, when, thread, ...) \
	put_sample(h, (struct host_sample){ .us = (when), .tid = (thread), __VA_ARGS__ })
#define TRACE(h, when, thread, event, ...) \
	SAMPLE(h, when, thread, .evsel = (event), .fields = WORDS(__VA_ARGS__))

static inline void exit_at(struct host *h, uint64_t us, uint32_t tid, const char *reason,
			   uint64_t ip, uint64_t qualification)
{
	uint64_t number = 0;
	while (strcmp(exit_reasons[number], reason) != 0)
		number++;
	TRACE(h, us, tid, KVM_EXIT, number, ip, qualification);
}

static inline void exit_guest(struct host *h, uint64_t us, uint32_t tid, const char *reason)
{
	exit_at(h, us, tid, reason, IN_KERNEL, 0);
}

static inline void enter_guest(struct host *h, uint64_t us, uint32_t tid)
{
	TRACE(h, us, tid, KVM_ENTRY, 0);
}

static inline void wake(struct host *h, uint64_t us, uint32_t tid, uint32_t cpu)
{
	SAMPLE(h, us, 0, .cpu = cpu, .evsel = SCHED_WAKEUP, .fields = WORDS(tid, cpu));
}

enum {
	SLEEPS,
	PREEMPTED
};

static inline void switch_to(struct host *h, uint64_t us, uint32_t cpu, uint32_t tid, int how)
{
	uint32_t before = h->current[cpu];
	h->current[cpu] = tid;
	put_record(h, PERF_RECORD_SWITCH_CPU_WIDE,
		   PERF_RECORD_MISC_SWITCH_OUT |
			   (how == PREEMPTED ? PERF_RECORD_MISC_SWITCH_OUT_PREEMPT : 0),
		   WORDS(pid_and_tid(tid)), before, AT(us), cpu);
	put_record(h, PERF_RECORD_SWITCH_CPU_WIDE, 0, WORDS(pid_and_tid(before)), tid, AT(us), cpu);
}

static inline struct vp_reader *open_host(const struct host *h)
{
	VP_AUTO_BUFFER bytes = { 0 };
	struct vp_error err;
	VP_AUTO(vp_writer_freep)
	struct vp_writer *w =
		vp_writer_new_memory(h->header, &(struct vp_writer_options){ 0 }, &bytes);
	vp_writer_put_records(w, h->records.data, h->records.len);
	assert_int_equal(vp_writer_finish(w, &err), 0);
	struct vp_reader *reader = NULL;
	assert_int_equal(vp_reader_open_memory("in", vp_buffer_cursor(&bytes), &reader, &err), 0);
	return reader;
}

/* `model` has the guests, or is NULL. Gives NULL and the error if the analysis fails. */
static inline struct vp_times *try_analysis(struct host *h, struct vp_analysis_setup setup,
					    struct vp_model *model, struct vp_error *err)
{
	VP_AUTO(vp_reader_freep) struct vp_reader *reader = open_host(h);
	VP_AUTO(vp_event_stream_freep)
	struct vp_event_stream *stream = vp_event_stream_new(
		reader, &(struct vp_event_stream_setup){ .guests.model = model });
	setup.stream = stream;
	setup.selection = &h->selection;
	setup.vms = h->vms;
	VP_AUTO(vp_analysis_freep) struct vp_analysis *analysis = vp_analysis_new(&setup);
	const struct vp_event_consumer consumer = vp_analysis_consumer(analysis);
	vp_event_stream_subscribe(stream, &consumer);
	assert_int_equal(vp_event_stream_read(stream, NULL, err), 0);
	AUTO_TIMES *times = NULL;
	h->passes = setup.first_pass ? 2 : 1;
	if (vp_analysis_finish(analysis, h->counters, &times, err) < 0 ||
	    !vp_analysis_needs_second_pass(analysis))
		return g_steal_pointer(&times);
	setup.first_pass = times;
	return try_analysis(h, setup, model, err);
}

static inline struct vp_times *analyse_with(struct host *h, struct vp_analysis_setup setup,
					    struct vp_model *model)
{
	struct vp_error err;
	struct vp_times *times = try_analysis(h, setup, model, &err);
	if (!times)
		fail_msg("%s", err.message);
	return times;
}

static inline struct vp_times *analyse(struct host *h)
{
	return analyse_with(h, (struct vp_analysis_setup){ .parts = VP_ANALYSE_TRACE }, NULL);
}

static inline void select_time(struct host *h, const char *time)
{
	h->selection.time = g_strdup(time);
	assert_int_equal(vp_selection_parse(&h->selection, &(struct vp_error){ "" }), 0);
}

/* The microseconds are those in the guest, on the host, waiting, asleep and unknown. */
#define assert_states(ns, ...)                                                           \
	do {                                                                             \
		const uint64_t expected_us[VP_VCPU_STATES] = { __VA_ARGS__ };            \
		for (unsigned each = 0; each < VP_VCPU_STATES; each++)                   \
			assert_int_equal(((ns)[each] + US / 2) / US, expected_us[each]); \
	} while (0)
