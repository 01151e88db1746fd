#include "host/inject/inject.h"

#include "host/base/progress.h"
#include "host/capture/file.h"
#include "host/inject/companions.h"
#include "host/inject/exits.h"
#include "host/inject/fast_lane.h"
#include "host/inject/ids.h"
#include "host/inject/kernel_names.h"
#include "host/inject/rewrite.h"
#include "host/inject/stacks.h"
#include "host/perfdata/header_out.h"

struct run {
	struct vp_injector inj;
	struct vp_stacks *stacks;
	struct vp_exits *exits;
	guint events_written;
};

struct vp_timebase vp_recording_timebase(const struct vp_reader *reader)
{
	static const clockid_t readable[] = VP_HOST_CLOCKS;
	const struct vp_header *h = vp_reader_header(reader);
	const struct vp_event *first = h->events->pdata[0];
	struct vp_timebase t = { .clock = first->attr.clockid,
				 .written_at = vp_reader_info(reader)->mtime_ns };
	for (size_t i = 0; i < VP_COUNT(readable); i++)
		t.known |= first->attr.use_clockid && first->at.time && readable[i] == t.clock;
	struct vp_cursor c = vp_header_feature(h, VP_FEATURE_CLOCK_DATA);
	vp_cursor_le64(&c); /* version and clock */
	t.reference_real = vp_cursor_le64(&c);
	t.reference_clock = vp_cursor_le64(&c);
	return t;
}

static int end_round(struct run *run, struct vp_error *err)
{
	if (run->stacks)
		VP_TRY(vp_stacks_write(run->stacks, run->inj.first_sample, err));
	vp_kernel_announce_endings(&run->inj);
	vp_rounds_finish(&run->inj.rounds);
	if (run->exits)
		vp_exits_settle(run->exits, run->inj.rounds.delivered);
	return 0;
}

static int copy_payload(struct vp_injector *inj, uint64_t size, struct vp_error *err)
{
	static const uint8_t zeros[4096];
	while (size) {
		struct vp_cursor piece;
		VP_TRY(vp_reader_payload(inj->reader, &piece, err));
		if (!piece.left)
			break;
		vp_writer_put_payload(inj->writer, piece.at, piece.left);
		size -= piece.left;
	}
	if (size > UINT32_MAX)
		return vp_error_set(err, EBADMSG,
				    "%s is damaged: a trace that ends at offset %" PRIu64
				    " claims to go on for gigabytes",
				    vp_reader_info(inj->reader)->name,
				    vp_reader_progress(inj->reader));
	/* The recording was cut inside the payload, whose size is already written. */
	for (size_t step; size; size -= step) {
		step = MIN(size, sizeof(zeros));
		vp_writer_put_payload(inj->writer, zeros, step);
	}
	return 0;
}

static void write_new_events(struct run *run)
{
	struct vp_injector *inj = &run->inj;
	for (; run->events_written < inj->header->events->len; run->events_written++) {
		struct vp_event *event = inj->header->events->pdata[run->events_written];
		vp_ids_reserve(inj, event);
		VP_AUTO_BUFFER bytes = { 0 };
		vp_header_put_attr_record(inj->header, event, &bytes);
		vp_writer_put_payload(inj->writer, bytes.data, bytes.len);
	}
}

static int on_tool_record(struct run *run, const struct vp_record *record, struct vp_error *err)
{
	struct vp_injector *inj = &run->inj;
	bool to_stream = inj->output->layout == VP_LAYOUT_STREAM;
	/* The reader has put these into the header, which a file gets last. */
	bool in_header = record->type == VP_RECORD_ATTR || record->type == VP_RECORD_FEATURE ||
			 record->type == VP_RECORD_BUILD_ID;
	if (in_header && inj->header->from_pipe && (!to_stream || record->type == VP_RECORD_ATTR)) {
		if (to_stream)
			write_new_events(run);
		return 0;
	}
	if (record->type == VP_RECORD_FINISHED_ROUND)
		VP_TRY(end_round(run, err));
	vp_writer_put_tool_record(inj->writer, record);
	if (record->type == VP_RECORD_FINISHED_ROUND && to_stream &&
	    !vp_reader_info(inj->reader)->rereadable)
		vp_writer_flush(inj->writer);
	return copy_payload(inj, vp_record_payload_size(record), err);
}

/* Returns 1 if the record has to be written anew or left out, and 0 if it stays as it is. */
static inline int inspect(struct run *run, const struct vp_record *record, struct vp_event **event,
			  struct vp_error *err)
{
	struct vp_injector *inj = &run->inj;
	const struct vp_id_owner *owner = vp_header_owner(inj->header, record);
	*event = owner->event;
	bool of_a_guest = vp_record_is_guest(record);
	if (record->type != PERF_RECORD_SAMPLE) {
		vp_rounds_see(&inj->rounds, vp_trailer_origin(*event, record).time);
		if (record->type == PERF_RECORD_COMM)
			vp_survey_note(&inj->survey, record);
		of_a_guest &= record->type == PERF_RECORD_MMAP || record->type == PERF_RECORD_MMAP2;
		return inj->header->adds_identifier || (of_a_guest && !owner->machine_pid);
	}
	if (record->size < (*event)->at.end)
		return vp_reader_damaged(inj->reader, record, err);
	uint64_t time = (*event)->at.time ? vp_load64(record->data + (*event)->at.time) : 0;
	vp_rounds_see(&inj->rounds, time);
	inj->first_sample = MIN(inj->first_sample, time);
	if (owner->machine_pid) {
		inj->tally->injected_before++;
		return 0;
	}
	if (run->exits && (*event)->attr.type == PERF_TYPE_TRACEPOINT)
		VP_TRY(vp_exits_note(run->exits, *event, record, err));
	return of_a_guest || inj->header->adds_identifier;
}

static int rewrite(struct vp_injector *inj, struct vp_event *event, const struct vp_record *record,
		   struct vp_error *err)
{
	if (vp_record_is_guest(record) && record->type == PERF_RECORD_SAMPLE)
		return vp_rewrite_guest_sample(inj, event, record, err);
	/* The maps of `perf kvm record` would lead perf to the host's kallsyms. */
	if (vp_record_is_guest(record) &&
	    (record->type == PERF_RECORD_MMAP || record->type == PERF_RECORD_MMAP2))
		return 0;
	return vp_rewrite_with_identifier(inj, event, record, err);
}

static int on_batch(struct run *run, struct vp_cursor batch, struct vp_error *err)
{
	const uint8_t *unchanged = batch.at;
	for (struct vp_record record; vp_batch_next(&batch, &record);
	     vp_fast_lane(&run->inj, &batch)) {
		struct vp_event *event = NULL;
		int changes = record.type >= VP_RECORD_FIRST_OF_TOOL
				      ? 1
				      : inspect(run, &record, &event, err);
		if (changes <= 0) {
			VP_TRY(changes);
			continue;
		}
		if (unchanged != record.data)
			vp_writer_put_records(run->inj.writer, unchanged,
					      (size_t)(record.data - unchanged));
		unchanged = batch.at;
		VP_TRY(event ? rewrite(&run->inj, event, &record, err)
			     : on_tool_record(run, &record, err));
	}
	vp_writer_put_records(run->inj.writer, unchanged, (size_t)(batch.at - unchanged));
	return 0;
}

static int read_to_end(struct run *run, struct vp_error *err)
{
	struct vp_injector *inj = &run->inj;
	const struct vp_reader_info *input = vp_reader_info(inj->reader);
	VP_AUTO(vp_progress_end) struct vp_progress progress = vp_progress_start();
	for (;;) {
		struct vp_cursor batch;
		VP_TRY(vp_reader_next(inj->reader, &batch, err));
		if (!batch.left)
			return end_round(run, err);
		if (inj->options->watch)
			VP_TRY(vp_watch_update(inj->options->watch, err));
		VP_TRY(on_batch(run, batch, err));
		VP_TRY(vp_writer_check(inj->writer, err));
		if (input->rereadable)
			vp_progress_show(&progress, vp_reader_progress(inj->reader), input->size);
	}
}

/* A recording without guests is not given ids, so that it passes through as it is. */
static int decide_on_identifier(struct run *run, struct vp_error *err)
{
	struct vp_injector *inj = &run->inj;
	const struct vp_event *first = inj->header->events->pdata[0];
	if (first->at.identifier || first->at.id || !first->attr.sample_id_all)
		return 0;
	if (!inj->survey.has_guest_samples)
		VP_TRY(vp_survey_complete(&inj->survey, inj->reader, err));
	inj->header->adds_identifier =
		inj->survey.has_guest_samples || !inj->survey.complete || run->stacks;
	VP_EACH(struct vp_event, event, inj->header->events)
		if (inj->header->adds_identifier && !event->ids->len)
			vp_ids_append(inj->header, event);
	return 0;
}

static int begin(struct run *run, struct vp_error *err)
{
	struct vp_injector *inj = &run->inj;
	inj->survey.facts.has_clock = vp_recording_timebase(inj->reader).known;
	VP_TRY(vp_survey_start(&inj->survey, inj->reader, err));
	VP_TRY(vp_companions_carry_over(inj, err));
	run->stacks = vp_stacks_new(inj);
	run->exits = inj->output->layout == VP_LAYOUT_DIRECTORY || vp_injector_is_dry(inj)
			     ? vp_exits_new(inj)
			     : NULL;
	VP_TRY(decide_on_identifier(run, err));
	bool to_stream = inj->output->layout == VP_LAYOUT_STREAM;
	VP_EACH(struct vp_event, event, inj->header->events)
		if (to_stream)
			vp_ids_reserve(inj, event);
	run->events_written = inj->header->events->len;
	const char *name =
		strcmp(inj->output->path, "-") != 0 ? inj->output->path : "standard output";
	inj->writer = vp_writer_new(inj->header,
				    &(struct vp_writer_options){ inj->output->fd, name, to_stream,
								 inj->options->compress });
	return 0;
}

static int finish(struct run *run, struct vp_error *err)
{
	struct vp_injector *inj = &run->inj;
	if (run->exits)
		vp_exits_settle(run->exits, VP_FOREVER);
	VP_TRY(vp_guests_check(inj->guests, err));
	VP_TRY(vp_writer_finish(inj->writer, err));
	if (inj->output->layout == VP_LAYOUT_DIRECTORY) {
		VP_TRY(vp_companions_save_vms(inj, err));
		g_autofree char *earlier =
			g_build_filename(inj->output->staging, VP_EXITS_TABLE, NULL);
		if (run->exits && access(earlier, F_OK) < 0)
			VP_TRY(vp_exits_save(run->exits, inj->output->staging, err));
	}
	return vp_output_commit(inj->output, err);
}

static void clear_run(struct run *run)
{
	struct vp_injector *inj = &run->inj;
	vp_exits_free(run->exits);
	vp_stacks_free(run->stacks);
	vp_writer_free(inj->writer);
	vp_symbol_store_free(inj->store);
	vp_output_free(inj->output);
	vp_survey_clear(&inj->survey);
	vp_machines_clear(inj);
	vp_ids_clear(inj);
	vp_tally_free(inj->tally);
	g_array_unref(inj->symbol_endings);
	vp_buffer_clear(&inj->scratch);
}

int vp_inject(struct vp_reader *reader, struct vp_guests *guests,
	      const struct vp_inject_options *options, struct vp_tally **tally,
	      struct vp_error *err)
{
	struct vp_output *output = NULL;
	VP_TRY(vp_output_open(options->output, options->layout, &output, err));
	VP_AUTO(clear_run)
	struct run run = {
		.inj = { .options = options,
			 .reader = reader,
			 .header = vp_reader_header(reader),
			 .output = output,
			 .guests = guests,
			 .tally = vp_tally_new(),
			 .store = vp_symbol_store_new(output),
			 .symbol_endings = vp_symbol_endings_new(),
			 .first_sample = VP_FOREVER },
	};
	vp_machines_start(&run.inj);
	vp_ids_start(&run.inj);
	VP_TRY(begin(&run, err));
	VP_TRY(read_to_end(&run, err));
	VP_TRY(finish(&run, err));
	*tally = g_steal_pointer(&run.inj.tally);
	return 0;
}
