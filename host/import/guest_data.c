#include "host/import/guest_data.h"

#include "host/import/recorded_files.h"
#include "host/model/limits.h"
#include "host/perfdata/reader.h"

struct cpu_state {
	uint32_t tid;
	uint64_t last_time; /* 0 before the CPU's first record */
	bool lost;
};

struct importer {
	const struct vp_guest_data *data;
	const struct vp_time_conv *host_conv;
	struct vp_time_conv guest_conv;
	struct vp_reader *reader;
	struct vp_boot *boot;
	struct vp_recorded_files *files;
	GArray *cpus;
	struct vp_span covered;
	uint64_t switches, lost;
};

static uint64_t host_time(const struct importer *im, uint64_t time)
{
	if (!time)
		return 0;
	uint64_t ticks = vp_time_to_ticks(&im->guest_conv, time) - (uint64_t)im->data->offset;
	if ((int64_t)ticks < 0)
		return 0;
	if (im->data->scale != 1)
		ticks = (uint64_t)MIN((long double)ticks / im->data->scale, (long double)INT64_MAX);
	return vp_time_from_ticks(im->host_conv, ticks);
}

static struct cpu_state *cpu_state(struct importer *im, uint32_t cpu)
{
	if (cpu >= im->cpus->len)
		g_array_set_size(im->cpus, cpu + 1);
	vp_timeline_set_cpus(vp_boot_timeline(im->boot), cpu + 1);
	return &g_array_index(im->cpus, struct cpu_state, cpu);
}

static void set_running(struct importer *im, uint32_t cpu, uint64_t time, uint32_t tid)
{
	struct cpu_state *state = cpu_state(im, cpu);
	if (!state->last_time || state->tid != tid)
		vp_timeline_add_switch(vp_boot_timeline(im->boot), cpu, time, tid);
	state->tid = tid;
	state->last_time = MAX(time, 1);
}

static void on_switch(struct importer *im, const struct vp_record *record,
		      const struct vp_origin *origin)
{
	struct vp_cursor c = vp_record_body(record);
	bool out = record->misc & PERF_RECORD_MISC_SWITCH_OUT;
	bool cpu_wide = record->type == PERF_RECORD_SWITCH_CPU_WIDE;
	vp_cursor_le32(&c);
	uint32_t next = cpu_wide ? vp_cursor_le32(&c) : VP_TID_UNKNOWN;
	/* The first task to leave a CPU has had it since the recording began. */
	if (out && cpu_wide && !cpu_state(im, origin->cpu)->last_time)
		set_running(im, origin->cpu, im->covered.from, origin->tid);
	set_running(im, origin->cpu, origin->time, out ? next : origin->tid);
	im->switches++;
}

/* The gap may hold an exec or a map, and perf does not read /proc again. */
static void on_lost(struct importer *im, const struct vp_record *record,
		    const struct vp_origin *origin)
{
	struct vp_cursor c = vp_record_body(record);
	vp_cursor_le64(&c);
	im->lost += vp_cursor_le64(&c);
	uint64_t since = cpu_state(im, origin->cpu)->last_time;
	set_running(im, origin->cpu, since, VP_TID_UNKNOWN);
	vp_boot_add_event(im->boot, &(struct vp_task_event){ .kind = VP_TASK_RESET, .time = since },
			  NULL);
	vp_boot_add_event(im->boot,
			  &(struct vp_task_event){ .kind = VP_TASK_RESET, .time = origin->time },
			  NULL);
}

static void on_sideband(struct importer *im, const struct vp_record *record, uint64_t time,
			bool made_up)
{
	struct vp_task_event event;
	struct vp_file_identity identity;
	if (!vp_sideband_parse(record->type, record->misc, vp_record_body(record), &event,
			       &identity))
		return;
	event.time = time;
	/* perf's own FORK records, for what already ran, hand no maps down. */
	if ((event.kind == VP_TASK_MAP && vp_record_cpumode(record) != PERF_RECORD_MISC_USER) ||
	    (event.kind == VP_TASK_FORK && made_up))
		return;
	vp_boot_add_event(im->boot, &event,
			  event.kind == VP_TASK_MAP
				  ? vp_recorded_files_get(im->files, &event, &identity, made_up)
				  : NULL);
}

static int import_record(const struct vp_record *record, void *context, struct vp_error *err)
{
	struct importer *im = context;
	if (record->type == VP_RECORD_TIME_CONV)
		im->guest_conv = vp_time_conv_parse(record);
	if (record->type >= VP_RECORD_FIRST_OF_TOOL)
		return 0;
	const struct vp_evsel *event = vp_header_owner(vp_reader_header(im->reader), record)->event;
	struct vp_origin origin = vp_record_origin(event, record);
	bool made_up = !origin.time,
	     has_cpu = !made_up && event->at.cpu && origin.cpu < VP_MAX_CPUS;
	origin.time = host_time(im, origin.time);
	if (!made_up)
		im->covered = (struct vp_span){ MIN(im->covered.from, origin.time),
						MAX(im->covered.until, origin.time) };

	if (has_cpu &&
	    (record->type == PERF_RECORD_SWITCH_CPU_WIDE || record->type == PERF_RECORD_SWITCH))
		on_switch(im, record, &origin);
	else if (has_cpu && record->type == PERF_RECORD_LOST)
		on_lost(im, record, &origin);
	else
		on_sideband(im, record, origin.time, made_up);
	if (vp_boot_overflowed(im->boot))
		return vp_error_set(
			err, EFBIG,
			"%s is past the limit of %d threads, processes and maps; record "
			"for a shorter time",
			im->data->path, VP_MAX_TASK_OBJECTS);
	return 0;
}

int vp_guest_data_load(const struct vp_guest_data *data, const struct vp_time_conv *host_conv,
		       struct vp_guest *guest, struct vp_boot *boot, struct vp_error *err)
{
	VP_AUTO(vp_reader_freep) struct vp_reader *reader = NULL;
	VP_TRY(vp_reader_open(data->path, &reader, err));
	VP_AUTO(vp_recorded_files_freep)
	struct vp_recorded_files *files =
		vp_recorded_files_new(boot, vp_guest_info(guest)->mount_fd);
	g_autoptr(GArray) cpus = g_array_new(FALSE, TRUE, sizeof(struct cpu_state));
	struct importer im = { .data = data,
			       .host_conv = host_conv,
			       .reader = reader,
			       .boot = boot,
			       .files = files,
			       .cpus = cpus,
			       .covered = { VP_FOREVER, 0 } };
	VP_TRY(vp_reader_each(reader, import_record, &im, err));
	if (!im.switches)
		return vp_error_set(
			err, ENODATA,
			"%s has no context switches with their CPU; record it in the guest with: "
			"perf record -a -e dummy --switch-events -k CLOCK_MONOTONIC_RAW",
			data->path);

	struct vp_cursor cpu_counts =
		vp_header_feature(vp_reader_header(reader), VP_FEATURE_NRCPUS);
	vp_cursor_le32(&cpu_counts);
	uint32_t online = vp_cursor_le32(&cpu_counts);
	vp_timeline_set_cpus(vp_boot_timeline(boot), online);
	vp_recorded_files_finish(files, vp_reader_header(reader));
	vp_boot_stop_following(boot, im.covered.until);
	vp_guest_info(guest)->cost.lost_records = im.lost;
	return 0;
}

static void scan_for_hints(struct vp_cursor batch, struct vp_kernel_hints *hints, bool *has_ticks)
{
	for (struct vp_record record; vp_batch_next(&batch, &record);) {
		struct vp_task_event event;
		struct vp_file_identity identity;
		*has_ticks |= record.type == VP_RECORD_TIME_CONV &&
			      vp_time_conv_parse(&record).multiplier;
		if (vp_record_cpumode(&record) == PERF_RECORD_MISC_KERNEL &&
		    vp_sideband_parse(record.type, record.misc, vp_record_body(&record), &event,
				      &identity) &&
		    event.kind == VP_TASK_MAP &&
		    vp_kernel_hints_from_mmap(event.name, event.offset, hints))
			hints->id = identity.id;
	}
}

int vp_guest_data_hints(const struct vp_guest_data *data, struct vp_kernel_hints *hints,
			bool *has_ticks, struct vp_error *err)
{
	VP_AUTO(vp_reader_freep) struct vp_reader *reader = NULL;
	VP_TRY(vp_reader_open(data->path, &reader, err));
	struct vp_cursor batch;
	do {
		VP_TRY(vp_reader_peek(reader, &batch, err));
		scan_for_hints(batch, hints, has_ticks);
	} while (batch.left);
	return 0;
}
