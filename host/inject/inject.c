/* This is the one pass over a recording. A record that needs no change is copied out together with
 * its neighbours. */
#include "host/inject/inject.h"

#include "host/inject/samples.h"
#include "host/inject/stacks.h"
#include "host/perfdata/copy.h"
#include "host/perfdata/header_out.h"

struct injector {
	const struct vp_injection *setup;
	struct vp_reader *reader;
	struct vp_header *header;
	struct vp_event_stream *stream;
	const struct vp_rounds *rounds;

	struct vp_host_symbols *host; /* NULL unless the output is a directory */
	struct vp_stacks *stacks;     /* NULL if there are none */
	struct vp_samples *samples;
	struct vp_emitter *emitter;

	struct vp_writer *writer;
	struct vp_rewriter rewriter;
	struct vp_spare_ids *spare_ids; /* NULL unless the output is a stream */
	guint evsels_written;
	const uint8_t *run; /* the first record of the batch that is not written yet */
};

/* Writes all that has to come before the end of the present round. */
static int complete_round(struct injector *inj, struct vp_error *err)
{
	struct vp_span due = { vp_samples_earliest(inj->samples),
			       vp_add_sat(inj->rounds->newest, 1) };
	if (inj->stacks)
		VP_TRY(vp_stacks_write(inj->stacks, inj->emitter, inj->writer, due, err));
	/* The consumers go before the emitter, since they can wait for a live guest, and so learn
	 * that some of its kernel code has gone. */
	VP_TRY(vp_event_stream_flush(inj->stream, inj->rounds->newest_before, err));
	if (vp_emitter_end_round(inj->emitter))
		vp_model_touch(inj->setup->model);
	return 0;
}

static int keep_up_with_guests(struct injector *inj, struct vp_error *err)
{
	const struct vp_live_guests *live = inj->setup->live;
	if (!live)
		return 0;
	int has_pruned = live->end_round(live->context, inj->rounds->delivered, err);
	VP_TRY(has_pruned);
	if (has_pruned)
		vp_emitter_prune(inj->emitter);
	return 0;
}

static int end_round(struct injector *inj, const struct vp_record *record, struct vp_error *err)
{
	VP_TRY(complete_round(inj, err));
	VP_TRY(vp_event_stream_take(inj->stream, record, NULL, err));
	vp_writer_put_tool_record(inj->writer, record);
	if (inj->setup->is_pipeline) {
		vp_writer_flush(inj->writer);
		vp_event_stream_prune(inj->stream, inj->rounds->delivered);
	}
	return keep_up_with_guests(inj, err);
}

static void write_new_evsels(struct injector *inj)
{
	for (; inj->evsels_written < inj->header->events->len; inj->evsels_written++) {
		struct vp_evsel *evsel = inj->header->events->pdata[inj->evsels_written];
		vp_spare_ids_reserve(inj->spare_ids, inj->header, evsel);
		VP_AUTO_BUFFER bytes = { 0 };
		vp_header_put_attr_record(inj->header, evsel, &bytes);
		vp_writer_put_payload(inj->writer, bytes.data, bytes.len);
	}
}

static int take_tool_record(struct injector *inj, const struct vp_record *record,
			    struct vp_error *err)
{
	if (record->type == VP_RECORD_FINISHED_ROUND)
		return end_round(inj, record, err);
	VP_TRY(vp_event_stream_take(inj->stream, record, NULL, err));
	bool to_stream = inj->spare_ids;
	if (!vp_record_is_in_header(inj->header, record) ||
	    (to_stream && record->type != VP_RECORD_ATTR))
		return vp_copy_tool_record(inj->reader, record, inj->writer, err);
	if (to_stream)
		write_new_evsels(inj);
	return 0;
}

/* Writes the records that have stayed as they are, so that something else can take the place of the
 * one that follows them. */
static void break_run(struct injector *inj, const struct vp_record *replaced)
{
	vp_writer_put_records(inj->writer, inj->run, (size_t)(replaced->data - inj->run));
	inj->run = replaced->data + replaced->size;
}

static int add_fields(struct injector *inj, const struct vp_evsel *evsel,
		      const struct vp_record *record, struct vp_error *err)
{
	break_run(inj, record);
	return vp_rewrite_with_added_fields(&inj->rewriter, evsel, record, err);
}

static int take_sample(struct injector *inj, const struct vp_record *sample, struct vp_error *err)
{
	const struct vp_id_owner *owner = vp_header_owner(inj->header, sample);
	const struct vp_evsel *evsel = owner->event;
	if (sample->size < evsel->at.end)
		return vp_reader_damaged(inj->reader, sample, err);
	if (owner->machine_pid) {
		vp_stats_add_injected(inj->setup->stats);
	} else if (vp_record_is_guest(sample)) {
		struct vp_attribution attribution;
		break_run(inj, sample);
		VP_TRY(vp_samples_attribute(inj->samples, evsel, sample, &attribution, err));
		return vp_rewrite_guest_sample(&inj->rewriter, evsel, sample, &attribution, err);
	}
	VP_TRY(vp_samples_note(inj->samples, evsel, sample, err));
	bool grows = vp_header_output_type(inj->header, evsel) != evsel->attr.sample_type;
	return grows ? add_fields(inj, evsel, sample, err) : 0;
}

static int take_other(struct injector *inj, const struct vp_record *record, struct vp_error *err)
{
	const struct vp_injection *setup = inj->setup;
	const struct vp_id_owner owner = *vp_header_owner(inj->header, record);
	VP_TRY(vp_event_stream_take(inj->stream, record, NULL, err));
	if (inj->host)
		vp_host_symbols_note(inj->host, record);
	if (setup->edit && owner.machine_pid)
		VP_TRY(setup->edit(record, setup->edit_context, err));
	/* The maps of `perf kvm record` would lead perf to the host's kallsyms, so they are
	 * dropped. */
	if (vp_record_is_guest(record) && !owner.machine_pid &&
	    (record->type == PERF_RECORD_MMAP || record->type == PERF_RECORD_MMAP2)) {
		break_run(inj, record);
		return 0;
	}
	return inj->header->adds_identifier ? add_fields(inj, owner.event, record, err) : 0;
}

static int take_batch(struct injector *inj, struct vp_cursor batch, struct vp_error *err)
{
	inj->run = batch.at;
	vp_samples_pass(inj->samples, &batch);
	for (struct vp_record record; vp_batch_next(&batch, &record);) {
		if (record.type == PERF_RECORD_SAMPLE) {
			VP_TRY(take_sample(inj, &record, err));
		} else if (record.type < VP_RECORD_FIRST_OF_TOOL) {
			VP_TRY(take_other(inj, &record, err));
		} else {
			break_run(inj, &record);
			VP_TRY(take_tool_record(inj, &record, err));
		}
		vp_samples_pass(inj->samples, &batch);
	}
	vp_writer_put_records(inj->writer, inj->run, (size_t)(batch.at - inj->run));
	return 0;
}

static int read_to_end(struct injector *inj, struct vp_error *err)
{
	const struct vp_reader_info *input = vp_reader_info(inj->reader);
	for (;;) {
		struct vp_cursor batch;
		VP_TRY(vp_reader_next(inj->reader, &batch, err));
		if (!batch.left)
			return 0;
		VP_TRY(take_batch(inj, batch, err));
		VP_TRY(vp_writer_check(inj->writer, err));
		if (input->rereadable)
			vp_progress(NULL, "reading the recording", vp_reader_progress(inj->reader),
				    input->size, VP_UNIT_BYTES);
	}
}

/* A recording without guests is not given ids, so that it passes through as it is. */
static int decide_on_identifier(struct injector *inj, struct vp_error *err)
{
	const struct vp_evsel *first = inj->header->events->pdata[0];
	if (first->at.identifier || first->at.id || !first->attr.sample_id_all)
		return 0;
	int needs_ids = inj->stacks ? 1 : vp_guest_check_may_have_samples(inj->setup->check, err);
	if (needs_ids <= 0)
		return needs_ids;
	inj->header->adds_identifier = true;
	VP_EACH(struct vp_evsel, evsel, inj->header->events)
		if (!evsel->ids->len)
			vp_ids_append(inj->header, evsel);
	return 0;
}

/* A stream's header goes out here, so its evsels and ids must be settled by now. */
static void start_writing(struct injector *inj)
{
	const struct vp_output *output = inj->setup->output;
	bool to_stream = output->layout == VP_LAYOUT_STREAM;
	inj->spare_ids = to_stream ? vp_spare_ids_new() : NULL;
	VP_EACH(struct vp_evsel, evsel, inj->header->events)
		if (to_stream)
			vp_spare_ids_reserve(inj->spare_ids, inj->header, evsel);
	inj->evsels_written = inj->header->events->len;
	const char *name = strcmp(output->path, "-") != 0 ? output->path : "standard output";
	inj->writer =
		vp_writer_new(inj->header, &(struct vp_writer_options){ output->fd, name, to_stream,
									inj->setup->compress });
	inj->rewriter = (struct vp_rewriter){ .reader = inj->reader,
					      .header = inj->header,
					      .writer = inj->writer };
	inj->emitter = vp_emitter_new(&(struct vp_emitter_setup){
		.header = inj->header,
		.writer = inj->writer,
		.output = output,
		.rounds = inj->rounds,
		.spare_ids = inj->spare_ids,
		.input = vp_reader_info(inj->reader)->name,
		.is_live = inj->setup->live,
	});
	inj->samples = vp_samples_new(inj->setup, inj->emitter, inj->host);
}

static void clear_injector(struct injector *inj)
{
	vp_progress_done(NULL);
	vp_samples_free(inj->samples);
	vp_host_symbols_free(inj->host);
	vp_stacks_free(inj->stacks);
	vp_emitter_free(inj->emitter);
	vp_buffer_clear(&inj->rewriter.record);
	vp_spare_ids_free(inj->spare_ids);
	vp_writer_free(inj->writer);
}

int vp_inject(const struct vp_injection *injection, struct vp_span *times, struct vp_error *err)
{
	VP_AUTO(clear_injector)
	struct injector inj = { .setup = injection,
				.reader = injection->reader,
				.header = vp_reader_header(injection->reader),
				.stream = injection->stream,
				.rounds = vp_event_stream_rounds(injection->stream) };
	inj.host = vp_host_symbols_new(inj.reader, injection->output, injection->kallsyms);
	inj.stacks = vp_stacks_new(&(struct vp_stacks_setup){ injection->model,
							      vp_event_stream_resolver(inj.stream),
							      injection->stats, inj.header });
	VP_TRY(decide_on_identifier(&inj, err));
	start_writing(&inj);

	VP_TRY(read_to_end(&inj, err));
	VP_TRY(complete_round(&inj, err));
	VP_TRY(keep_up_with_guests(&inj, err));
	VP_TRY(vp_event_stream_flush(inj.stream, VP_FOREVER, err));
	VP_TRY(vp_model_check(injection->model, err));
	if (inj.host)
		VP_TRY(vp_host_symbols_save(inj.host, err));
	*times = (struct vp_span){ vp_samples_earliest(inj.samples), inj.rounds->newest };
	return vp_writer_finish(inj.writer, err);
}
