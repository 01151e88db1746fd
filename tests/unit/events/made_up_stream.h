/* A stream over made-up records, whose consumer writes each event into a text. */
#pragma once

#include "host/events/names.h"
#include "host/perfdata/writer.h"
#include "tests/unit/unit.h"

#define PAIR(low, high) ((uint32_t)(low) | (uint64_t)(high) << 32)
#define FIELDS                                                                          \
	(PERF_SAMPLE_IDENTIFIER | PERF_SAMPLE_IP | PERF_SAMPLE_TID | PERF_SAMPLE_TIME | \
	 PERF_SAMPLE_CPU)
#define FIELD(name, offset) "\tfield:u64 " name ";\toffset:" #offset ";\tsize:8;\tsigned:0;\n"
#define FORMAT(name, id, fields, printing)                                              \
	"name: " name "\nID: " #id "\nformat:\n"                                        \
	"\tfield:unsigned short common_type;\toffset:0;\tsize:2;\tsigned:0;\n\n" fields \
	"\nprint fmt: " printing "\n"

/* Each evsel has the id of its place here, and the first also has GUEST_ID. */
enum {
	CLOCK = 1,
	EXIT,
	MSR,
	WAKEUP,
	LEADER,
	FOLLOWER,
	GUEST_ID
};

struct fixture {
	struct vp_reader *reader;
	struct vp_event_stream *stream;
	struct vp_buffer records;
	GString *seen;
	void (*describe)(const struct vp_event *event, GString *out);
};

static inline void fixture_clear(struct fixture *f)
{
	vp_event_stream_free(f->stream);
	vp_reader_free(f->reader);
	vp_buffer_clear(&f->records);
	g_string_free(f->seen, TRUE);
}

#define AUTO_FIXTURE VP_AUTO(fixture_clear) struct fixture

static inline void add_evsel(struct vp_header *h, uint32_t type, uint64_t period, uint64_t more)
{
	const uint64_t ids[] = { h->events->len + 1, GUEST_ID };
	const struct perf_event_attr attr = {
		.type = type,
		.size = sizeof(attr),
		.config = type == PERF_TYPE_SOFTWARE ? PERF_COUNT_SW_CPU_CLOCK : ids[0],
		.sample_period = period,
		.sample_type = FIELDS | more,
		.read_format = PERF_FORMAT_GROUP | PERF_FORMAT_ID,
		.sample_id_all = 1,
		.context_switch = ids[0] == CLOCK,
	};
	vp_header_add_event(h, vp_evsel_new(&attr, sizeof(attr),
					    vp_cursor_over(ids, ids[0] == CLOCK ? 16 : 8)));
}

static inline void add_tracing_data(struct vp_header *h)
{
	static const char *const formats[][2] = {
		{ "kvm", FORMAT("kvm_exit", 2, FIELD("exit_reason", 8) FIELD("guest_rip", 16),
				"\"reason %s rip %lx\", __print_symbolic(REC->exit_reason, "
				"{ 12, \"HLT\" }), REC->guest_rip") },
		{ "kvm", FORMAT("kvm_msr", 3, FIELD("ecx", 8) FIELD("write", 16), "\"\"") },
		{ "sched",
		  FORMAT("sched_wakeup", 4, FIELD("pid", 8) FIELD("target_cpu", 16), "\"\"") },
	};
	struct vp_buffer *data = vp_header_edit_feature(h, VP_FEATURE_TRACING_DATA);
	vp_buffer_zeros(data, 10 + 1 + 1); /* magic, version and byte order */
	vp_buffer_u8(data, 8);
	vp_buffer_zeros(data, 4 + 2 * 9 + 4); /* page size, two headers and ftrace's formats */
	vp_buffer_le32(data, VP_COUNT(formats));
	for (size_t i = 0; i < VP_COUNT(formats); i++) {
		vp_buffer_string(data, formats[i][0]);
		vp_buffer_le32(data, 1);
		vp_buffer_le64(data, strlen(formats[i][1]));
		vp_buffer_put(data, formats[i][1], strlen(formats[i][1]));
	}
}

/* Returns a reader that has the header of the enum above, and no records. */
static inline struct vp_reader *made_up_reader(bool has_tracing_data, uint32_t cpus)
{
	struct vp_header *h = vp_header_new();
	add_evsel(h, PERF_TYPE_SOFTWARE, 1000, PERF_SAMPLE_CALLCHAIN);
	for (int id = EXIT; id <= WAKEUP; id++)
		add_evsel(h, PERF_TYPE_TRACEPOINT, 1, PERF_SAMPLE_RAW);
	add_evsel(h, PERF_TYPE_HARDWARE, 1000, PERF_SAMPLE_READ);
	add_evsel(h, PERF_TYPE_HARDWARE, 0, PERF_SAMPLE_READ);
	vp_buffer_le64(vp_header_edit_feature(h, VP_FEATURE_NRCPUS), PAIR(cpus, cpus));
	if (has_tracing_data)
		add_tracing_data(h);
	VP_AUTO_BUFFER bytes = { 0 };
	struct vp_error err;
	struct vp_writer *w = vp_writer_new_memory(h, &(struct vp_writer_options){ 0 }, &bytes);
	const uint64_t round = vp_record_header(VP_RECORD_FINISHED_ROUND, 0, 8);
	vp_writer_put_records(w, (const uint8_t *)&round, sizeof(round));
	assert_int_equal(vp_writer_finish(w, &err), 0);
	vp_writer_free(w);
	vp_header_free(h);
	struct vp_reader *reader = NULL;
	assert_int_equal(vp_reader_open_memory("in", vp_buffer_cursor(&bytes), &reader, &err), 0);
	return reader;
}

static inline int describe_event(const struct vp_event *event, void *fixture, struct vp_error *err)
{
	struct fixture *f = fixture;
	g_string_append(f->seen, f->seen->len ? " " : "");
	f->describe(event, f->seen);
	return 0;
}

/* `setup` may be NULL. Only a consumer that needs fields gets the formats of the tracepoints. */
static inline void start(struct fixture *f, const struct vp_event_stream_setup *setup,
			 unsigned kinds, unsigned needs)
{
	f->reader = f->reader ? f->reader : made_up_reader(needs & VP_NEEDS_FIELDS, 1);
	f->stream = vp_event_stream_new(f->reader, setup);
	f->seen = g_string_new(NULL);
	vp_event_stream_subscribe(f->stream,
				  &(struct vp_event_consumer){ kinds, needs, describe_event, f });
}

#define WORDS(...) vp_cursor_over((uint64_t[]){ __VA_ARGS__ }, sizeof((uint64_t[]){ __VA_ARGS__ }))

struct made_up_sample {
	uint64_t time, ip, id; /* the id 0 is CLOCK */
	uint32_t pid, tid;
	uint16_t mode;	       /* 0 is the host's user mode */
	struct vp_cursor rest; /* the chain without its length, the raw data, or the counts */
};

static inline void add_sample(struct fixture *f, struct made_up_sample s)
{
	s.id = s.id ? s.id : CLOCK;
	VP_AUTO_BUFFER body = { 0 };
	struct vp_cursor fixed = WORDS(s.id, s.ip, PAIR(s.pid, s.tid), s.time, 0);
	vp_buffer_put(&body, fixed.at, fixed.left);
	if (s.id == CLOCK || s.id == GUEST_ID)
		vp_buffer_le64(&body, s.rest.left / 8);
	else if (s.id <= WAKEUP)
		vp_buffer_le32(&body, s.rest.left + 4);
	vp_buffer_put(&body, s.rest.at, s.rest.left);
	vp_buffer_align(&body, 8);
	vp_buffer_le64(&f->records,
		       vp_record_header(PERF_RECORD_SAMPLE, s.mode ? s.mode : PERF_RECORD_MISC_USER,
					8 + body.len));
	vp_buffer_put(&f->records, body.data, body.len);
}

#define SAMPLE(f, when, process, thread, ...)  \
	add_sample(f, (struct made_up_sample){ \
			      .time = when, .pid = process, .tid = thread, __VA_ARGS__ })

/* Adds a kernel record that is no sample. It is a guest's if `misc` says so. */
static inline void add_record(struct fixture *f, uint32_t type, uint16_t misc, uint64_t time,
			      uint64_t thread, struct vp_cursor body, const char *name)
{
	size_t start = f->records.len;
	vp_buffer_zeros(&f->records, 8);
	vp_buffer_put(&f->records, body.at, body.left);
	if (name)
		vp_buffer_string(&f->records, name);
	vp_buffer_align(&f->records, 8);
	bool is_guests = vp_record_is_guest(&(struct vp_record){ .misc = misc });
	struct vp_cursor trailer = WORDS(thread, time, 0, is_guests ? GUEST_ID : CLOCK);
	vp_buffer_put(&f->records, trailer.at, trailer.left);
	vp_store(f->records.data + start, vp_record_header(type, misc, f->records.len - start), 8);
}

static inline void add_comm(struct fixture *f, uint64_t time, uint32_t pid, uint32_t tid,
			    const char *name)
{
	add_record(f, PERF_RECORD_COMM, 0, time, 0, WORDS(PAIR(pid, tid)), name);
}

static inline void add_map(struct fixture *f, uint64_t time, uint32_t pid, uint64_t start,
			   const char *path)
{
	add_record(f, PERF_RECORD_MMAP, PERF_RECORD_MISC_USER, time, 0,
		   WORDS(PAIR(pid, pid), start, 0x1000, 0), path);
}

/* Adds the fork or the exit of a process. */
static inline void add_task(struct fixture *f, uint32_t type, uint64_t time, uint32_t pid,
			    uint32_t parent)
{
	add_record(f, type, 0, time, 0, WORDS(PAIR(pid, parent), PAIR(pid, parent), time), NULL);
}

static inline void add_ksymbol(struct fixture *f, uint64_t time, uint64_t start, bool ends,
			       const char *name)
{
	add_record(f, PERF_RECORD_KSYMBOL, 0, time, 0,
		   WORDS(start, PAIR(0x100, PERF_RECORD_KSYMBOL_TYPE_BPF | ends << 16)), name);
}

static inline void end_round(struct fixture *f)
{
	vp_buffer_le64(&f->records, vp_record_header(VP_RECORD_FINISHED_ROUND, 0, 8));
}

/* Adds an ID_INDEX that gives an id to a machine's vCPU, or with the machine 0 to the host. */
static inline void bind_id(struct fixture *f, uint64_t id, uint32_t machine_pid, uint32_t tid)
{
	struct vp_cursor index = WORDS(vp_record_header(VP_RECORD_ID_INDEX, 0, 64), 1, id, 0, 0,
				       tid, machine_pid, 0);
	const struct vp_record record = vp_record_at(index.at);
	assert_true(vp_header_absorb(vp_reader_header(f->reader), &record));
	vp_buffer_put(&f->records, index.at, index.left);
}

static inline void push(struct fixture *f)
{
	struct vp_error err;
	if (vp_event_stream_push(f->stream, vp_buffer_cursor(&f->records), &err) < 0)
		fail_msg("%s", err.message);
	f->records.len = 0;
}

/* Pushes the records, and compares what has been delivered since the last call. */
static inline void expect_delivered(struct fixture *f, const char *wanted)
{
	push(f);
	assert_string_equal(f->seen->str, wanted);
	g_string_truncate(f->seen, 0);
}

static inline void flush(struct fixture *f)
{
	struct vp_error err;
	push(f);
	assert_int_equal(vp_event_stream_flush(f->stream, VP_FOREVER, &err), 0);
}

/* Does the same, but waits for no round. */
static inline void expect_all(struct fixture *f, const char *wanted)
{
	flush(f);
	expect_delivered(f, wanted);
}

/* Describes a sample as "comm:leaf<caller". */
static inline void describe_names(const struct vp_event *event, GString *out)
{
	const char *comm = vp_event_comm(event);
	g_string_append(out, comm ? comm : "?");
	const struct vp_frame_mapper set = vp_stack_frames_mapper(vp_stack_frames_new());
	const void *frames[VP_MAX_STACK_DEPTH];
	for (size_t i = 0, depth = vp_event_frames(event, &set, frames); i < depth; i++)
		g_string_append_printf(out, "%c%s", i ? '<' : ':',
				       ((const struct vp_stack_frame *)frames[i])->name);
	g_hash_table_unref(set.context);
}
