/* Made-up host recordings, and a home for the profiles that the tests make of them. */
#pragma once

#include "host/base/files.h"
#include "host/perfdata/writer.h"
#include "host/profile/make/create.h"
#include "tests/unit/made_up_agent.h"

#include <fcntl.h>
#include <stdio.h>

#define FIELDS (PERF_SAMPLE_IP | PERF_SAMPLE_TID | PERF_SAMPLE_TIME | PERF_SAMPLE_CPU)
#define WITH_IDS (FIELDS | PERF_SAMPLE_ID)
#define FIRST_ID 7

/* The profiles and perf's cache go into a folder that is both the working directory and HOME. */
static inline int enter_folder(void **state)
{
	*state = g_dir_make_tmp("virt-perf-XXXXXX", NULL);
	return *state && g_setenv("HOME", *state, TRUE) ? chdir(*state) : -1;
}

static inline int remove_folder(void **state)
{
	vp_remove_tree(*state);
	g_free(*state);
	return chdir("/");
}

struct recording {
	struct vp_header *header;
	struct vp_buffer records;
};

static inline void recording_clear(struct recording *r)
{
	vp_header_free(r->header);
	vp_buffer_clear(&r->records);
}

#define AUTO_RECORDING VP_AUTO(recording_clear) struct recording

static inline void add_perf_event(struct recording *r, uint32_t type, uint64_t config,
				  uint64_t fields)
{
	const struct perf_event_attr attr = { .type = type,
					      .size = sizeof(attr),
					      .config = config,
					      .sample_period = 1,
					      .sample_type = fields,
					      .sample_regs_user = 1,
					      .sample_id_all = 1,
					      .use_clockid = 1,
					      .clockid = CLOCK_MONOTONIC_RAW };
	const uint64_t id = FIRST_ID + r->header->events->len;
	vp_header_add_event(r->header,
			    vp_evsel_new(&attr, sizeof(attr), vp_cursor_over(&id, sizeof(id))));
}

/* Its first event is cpu-clock. */
static inline struct recording made_up_recording(uint64_t fields)
{
	struct recording r = { .header = vp_header_new() };
	add_perf_event(&r, PERF_TYPE_SOFTWARE, PERF_COUNT_SW_CPU_CLOCK, fields);
	return r;
}

struct sample {
	uint64_t time, ip;
	uint32_t pid;  /* the pid 1 is on the host; any other is a VMM's */
	uint32_t vcpu; /* its thread is pid + 1 + vcpu */
	unsigned event;
	bool is_tracepoint;
	struct vp_cursor rest; /* after the fields of fixed size */
};

static inline void add_sample(struct recording *r, struct sample s)
{
	const struct vp_sample_offsets at =
		((struct vp_evsel *)r->header->events->pdata[s.event])->at;
	size_t start = r->records.len;
	vp_buffer_zeros(&r->records, at.end);
	vp_buffer_put(&r->records, s.rest.at, s.rest.left);
	uint8_t *out = r->records.data + start;
	vp_store(out + at.id, FIRST_ID + s.event, 8);
	vp_store(out + at.ip, s.ip, 8);
	vp_store(out + at.tid, s.pid | (uint64_t)(s.pid + 1 + s.vcpu) << 32, 8);
	vp_store(out + at.time, s.time, 8);
	uint16_t mode = s.pid == 1 || s.is_tracepoint ? PERF_RECORD_MISC_KERNEL
						      : PERF_RECORD_MISC_GUEST_KERNEL;
	vp_store(out, vp_record_header(PERF_RECORD_SAMPLE, mode, r->records.len - start), 8);
}

#define SAMPLE(recording, when, address, ...) \
	add_sample(recording, (struct sample){ .time = (when), .ip = (address), __VA_ARGS__ })

/* Adds a kernel record of the first event that is no sample. */
static inline void add_record(struct recording *r, uint32_t type, uint16_t misc, uint64_t time,
			      const void *body, size_t len)
{
	const struct vp_evsel *event = r->header->events->pdata[0];
	vp_buffer_le64(&r->records, vp_record_header(type, misc, 8 + len + event->trailer_size));
	vp_buffer_put(&r->records, body, len);
	vp_trailer_put(event->attr.sample_type, &(struct vp_origin){ .time = time, .id = FIRST_ID },
		       &r->records);
}

static inline void end_round(struct recording *r)
{
	vp_buffer_le64(&r->records, vp_record_header(VP_RECORD_FINISHED_ROUND, 0, 8));
}

static inline void write_recording(const struct recording *r, bool as_pipe, struct vp_buffer *out)
{
	struct vp_error err;
	VP_AUTO(vp_writer_freep)
	struct vp_writer *w = vp_writer_new_memory(
		r->header, &(struct vp_writer_options){ .stream = as_pipe }, out);
	vp_writer_put_records(w, r->records.data, r->records.len);
	assert_int_equal(vp_writer_finish(w, &err), 0);
}

static inline struct vp_reader *open_recording(const struct recording *r, bool as_pipe)
{
	VP_AUTO_BUFFER bytes = { 0 };
	struct vp_error err;
	write_recording(r, as_pipe, &bytes);
	struct vp_reader *reader = NULL;
	assert_int_equal(vp_reader_open_memory("in", vp_buffer_cursor(&bytes), &reader, &err), 0);
	return reader;
}

static inline void *save_stream(void *read_end)
{
	VP_AUTO(vp_closep) int in = GPOINTER_TO_INT(read_end);
	VP_AUTO(vp_closep) int out = open("out", O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0600);
	while (splice(in, NULL, out, NULL, 1 << 20, 0) > 0)
		continue;
	return NULL;
}

/* Injects into "out", a stream by way of a pipe. `stats` may be NULL. */
static inline int inject(struct vp_reader *reader, struct vp_model *model,
			 struct vp_profile_options options, struct vp_stats *stats,
			 struct vp_error *err)
{
	VP_AUTO(vp_stats_freep) struct vp_stats *unused = vp_stats_new();
	stats = stats ? stats : unused;
	vp_remove_tree("out");
	options.output = "out";
	if (options.layout != VP_LAYOUT_STREAM)
		return vp_profile_create(reader, model, &options, stats, err);
	int ends[2];
	assert_int_equal(pipe2(ends, O_CLOEXEC), 0);
	GThread *saver = g_thread_new("saver", save_stream, GINT_TO_POINTER(ends[0]));
	g_autofree char *path = g_strdup_printf("/proc/self/fd/%d", ends[1]);
	options.output = path;
	int r = vp_profile_create(reader, model, &options, stats, err);
	close(ends[1]);
	g_thread_join(saver);
	return r;
}

static inline void inject_recording(const struct recording *r, struct vp_model *model,
				    struct vp_profile_options options, struct vp_stats *stats)
{
	VP_AUTO(vp_reader_freep)
	struct vp_reader *reader = open_recording(r, options.layout == VP_LAYOUT_STREAM);
	struct vp_error err;
	if (inject(reader, model, options, stats, &err) < 0)
		fail_msg("%s", err.message);
}
