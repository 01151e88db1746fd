/* The one pass over a recording. A record that needs no change is copied out with its neighbours.
 */
#include "host/inject/inject.h"

#include "host/inject/stacks.h"
#include "host/inject/vcpus.h"
#include "host/perfdata/copy.h"
#include "host/perfdata/header_out.h"
#include "host/perfdata/provenance.h"
#include "host/symbols/loader.h"

struct injector {
	const struct vp_inject_options *options;
	struct vp_reader *reader;
	struct vp_header *header;
	struct vp_model *model;
	struct vp_stats *stats;

	struct vp_prescan *prescan;
	struct vp_resolver *resolver;
	struct vp_sample_context samples;
	struct vp_stacks *stacks;   /* NULL if there are none */
	struct vp_vcpus *vcpus;	    /* NULL unless the output is a directory */

	const struct vp_output *output;
	struct vp_writer *writer;
	struct vp_rewriter rewriter;
	struct vp_spare_ids *spare_ids; /* NULL unless the output is a stream */
	guint events_written;

	struct vp_rounds rounds;
	uint64_t first_sample; /* the earliest time so far */
};

static int keep_up_with_guests(struct injector *inj, struct vp_error *err)
{
	if (vp_model_prune_behind(inj->model, inj->rounds.delivered))
		vp_emitter_prune(inj->samples.emitter);
	return inj->options->feed->poll(inj->options->feed, err);
}

static int end_round(struct injector *inj, struct vp_error *err)
{
	struct vp_span due = { inj->first_sample, vp_add_sat(inj->rounds.newest, 1) };
	if (inj->stacks)
		VP_TRY(vp_stacks_write(inj->stacks, inj->samples.emitter, inj->writer, due, err));
	/* Before the emitter's turn, since counting can feed the model, and so end kernel code. */
	if (inj->vcpus)
		VP_TRY(vp_vcpus_settle(inj->vcpus, inj->rounds.newest_before, err));
	if (vp_emitter_end_round(inj->samples.emitter))
		vp_model_touch(inj->model);
	vp_rounds_finish(&inj->rounds);
	return inj->options->feed ? keep_up_with_guests(inj, err) : 0;
}

static void write_new_events(struct injector *inj)
{
	for (; inj->events_written < inj->header->events->len; inj->events_written++) {
		struct vp_evsel *event = inj->header->events->pdata[inj->events_written];
		vp_spare_ids_reserve(inj->spare_ids, inj->header, event);
		VP_AUTO_BUFFER bytes = { 0 };
		vp_header_put_attr_record(inj->header, event, &bytes);
		vp_writer_put_payload(inj->writer, bytes.data, bytes.len);
	}
}

static int on_tool_record(struct injector *inj, const struct vp_record *record,
			  struct vp_error *err)
{
	bool to_stream = inj->output->layout == VP_LAYOUT_STREAM;
	if (vp_record_is_in_header(inj->header, record) &&
	    (!to_stream || record->type == VP_RECORD_ATTR)) {
		if (to_stream)
			write_new_events(inj);
		return 0;
	}
	if (record->type != VP_RECORD_FINISHED_ROUND)
		return vp_copy_tool_record(inj->reader, record, inj->writer, err);
	VP_TRY(end_round(inj, err));
	vp_writer_put_tool_record(inj->writer, record);
	if (to_stream && !vp_reader_info(inj->reader)->rereadable)
		vp_writer_flush(inj->writer);
	return 0;
}

enum fate {
	COPY,
	DROP,
	ADD_FIELDS,
	ATTRIBUTE, /* to a guest */
};

static int fate_of_sample(struct injector *inj, const struct vp_id_owner *owner,
			  const struct vp_record *sample, struct vp_error *err)
{
	const struct vp_evsel *event = owner->event;
	if (sample->size < event->at.end)
		return vp_reader_damaged(inj->reader, sample, err);
	uint64_t time = event->at.time ? vp_load64(sample->data + event->at.time) : 0;
	vp_rounds_see(&inj->rounds, time);
	inj->first_sample = MIN(inj->first_sample, time);
	if (inj->samples.host && !vp_record_is_guest(sample))
		vp_host_symbols_see(inj->samples.host, event, sample);

	bool has_machine = owner->machine_pid;
	if (has_machine)
		vp_stats_add_injected(inj->stats);
	else if (inj->vcpus)
		VP_TRY(vp_vcpus_note(inj->vcpus, owner, sample, err));
	if (vp_record_is_guest(sample) && !has_machine)
		return ATTRIBUTE;
	return vp_header_output_type(inj->header, event) != event->attr.sample_type ? ADD_FIELDS
										    : COPY;
}

/* Takes note of a kernel record, and returns its fate or an error. */
static int fate_of(struct injector *inj, const struct vp_id_owner *owner,
		   const struct vp_record *record, struct vp_error *err)
{
	if (record->type == PERF_RECORD_SAMPLE)
		return fate_of_sample(inj, owner, record, err);
	vp_rounds_see(&inj->rounds, vp_trailer_origin(owner->event, record).time);
	if (inj->samples.host)
		vp_host_symbols_note(inj->samples.host, record);
	if (record->type == PERF_RECORD_COMM)
		vp_prescan_note(inj->prescan, record);
	if (inj->vcpus)
		VP_TRY(vp_vcpus_note(inj->vcpus, owner, record, err));
	if (inj->options->edit && owner->machine_pid)
		VP_TRY(inj->options->edit(record, inj->options->edit_context, err));
	/* The maps of `perf kvm record` would lead perf to the host's kallsyms. */
	if (vp_record_is_guest(record) && !owner->machine_pid &&
	    (record->type == PERF_RECORD_MMAP || record->type == PERF_RECORD_MMAP2))
		return DROP;
	return inj->header->adds_identifier ? ADD_FIELDS : COPY;
}

static int rewrite(struct injector *inj, enum fate fate, struct vp_evsel *event,
		   const struct vp_record *record, struct vp_error *err)
{
	if (fate == ADD_FIELDS)
		return vp_rewrite_with_added_fields(&inj->rewriter, event, record, err);
	if (fate == DROP)
		return 0;
	struct vp_attribution attribution;
	VP_TRY(vp_attribute_sample(&inj->samples, event, record, &attribution, err));
	return vp_rewrite_guest_sample(&inj->rewriter, event, record, &attribution, err);
}

static void pass_samples(struct injector *inj, struct vp_cursor *batch)
{
	if (!inj->vcpus || !vp_vcpus_has_exits(inj->vcpus))
		vp_pass_samples(&inj->samples, inj->header, batch, &inj->rounds,
				&inj->first_sample);
}

static int on_batch(struct injector *inj, struct vp_cursor batch, struct vp_error *err)
{
	const uint8_t *unchanged = batch.at;
	for (struct vp_record record; vp_batch_next(&batch, &record); pass_samples(inj, &batch)) {
		const struct vp_id_owner *owner = record.type < VP_RECORD_FIRST_OF_TOOL
							  ? vp_header_owner(inj->header, &record)
							  : NULL;
		struct vp_evsel *event = owner ? owner->event : NULL;
		int fate = owner ? fate_of(inj, owner, &record, err) : DROP;
		VP_TRY(fate);
		if (fate == COPY)
			continue;
		if (unchanged != record.data)
			vp_writer_put_records(inj->writer, unchanged,
					      (size_t)(record.data - unchanged));
		unchanged = batch.at;
		VP_TRY(event ? rewrite(inj, (enum fate)fate, event, &record, err)
			     : on_tool_record(inj, &record, err));
	}
	vp_writer_put_records(inj->writer, unchanged, (size_t)(batch.at - unchanged));
	return 0;
}

static int read_to_end(struct injector *inj, struct vp_error *err)
{
	const struct vp_reader_info *input = vp_reader_info(inj->reader);
	for (;;) {
		struct vp_cursor batch;
		VP_TRY(vp_reader_next(inj->reader, &batch, err));
		if (!batch.left)
			return end_round(inj, err);
		VP_TRY(on_batch(inj, batch, err));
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
	if (!vp_prescan_has_guests(inj->prescan))
		VP_TRY(vp_prescan_complete(inj->prescan, err));
	inj->header->adds_identifier = vp_prescan_has_guests(inj->prescan) ||
				       !vp_prescan_is_complete(inj->prescan) || inj->stacks;
	VP_EACH(struct vp_evsel, event, inj->header->events)
		if (inj->header->adds_identifier && !event->ids->len)
			vp_ids_append(inj->header, event);
	return 0;
}

/* A stream's header goes out here, so its events and ids must be settled by now. */
static void start_writing(struct injector *inj)
{
	const struct vp_output *output = inj->output;
	bool to_stream = output->layout == VP_LAYOUT_STREAM;
	inj->spare_ids = to_stream ? vp_spare_ids_new() : NULL;
	VP_EACH(struct vp_evsel, event, inj->header->events)
		if (to_stream)
			vp_spare_ids_reserve(inj->spare_ids, inj->header, event);
	inj->events_written = inj->header->events->len;
	const char *name = strcmp(output->path, "-") != 0 ? output->path : "standard output";
	inj->writer =
		vp_writer_new(inj->header, &(struct vp_writer_options){ output->fd, name, to_stream,
									inj->options->compress });
	inj->rewriter = (struct vp_rewriter){ .reader = inj->reader,
					      .header = inj->header,
					      .writer = inj->writer };
	inj->samples.emitter = vp_emitter_new(&(struct vp_emitter_setup){
		.header = inj->header,
		.writer = inj->writer,
		.output = output,
		.rounds = &inj->rounds,
		.spare_ids = inj->spare_ids,
		.input = vp_reader_info(inj->reader)->name,
		.is_live = inj->options->feed,
	});
}

static int begin(struct injector *inj, struct vp_error *err)
{
	const struct vp_inject_options *options = inj->options;
	const struct vp_reader_info *input = vp_reader_info(inj->reader);
	VP_TRY(vp_prescan_start(inj->reader, vp_recording_timebase(inj->reader).known,
				&inj->prescan, err));

	inj->resolver = vp_resolver_new(
		inj->model, &(struct vp_resolver_options){
				    { vp_load_symbols, options->debug_files }, options->no_cache });
	inj->samples.feed = options->feed;
	inj->samples.host = vp_host_symbols_new(inj->reader, inj->output, options->kallsyms);
	inj->samples.threads = vp_threads_new(
		&(struct vp_threads_setup){ inj->prescan, options->copied, inj->model,
					    inj->resolver, inj->stats, input->name });
	inj->stacks = vp_stacks_new(
		&(struct vp_stacks_setup){ inj->model, inj->resolver, inj->stats, inj->header });
	if (inj->output->layout == VP_LAYOUT_DIRECTORY)
		inj->vcpus = vp_vcpus_new(inj->reader, &inj->samples);
	VP_TRY(decide_on_identifier(inj, err));
	start_writing(inj);
	return 0;
}

static int finish(struct injector *inj, struct vp_error *err)
{
	if (inj->vcpus)
		VP_TRY(vp_vcpus_settle(inj->vcpus, VP_FOREVER, err));
	VP_TRY(vp_model_check(inj->model, err));
	if (inj->samples.host)
		VP_TRY(vp_host_symbols_save(inj->samples.host, err));
	VP_TRY(vp_writer_finish(inj->writer, err));
	return inj->vcpus ? vp_vcpus_save(inj->vcpus, inj->output->staging, err) : 0;
}

static void clear_injector(struct injector *inj)
{
	vp_progress_done(NULL);
	vp_host_symbols_free(inj->samples.host);
	vp_vcpus_free(inj->vcpus);
	vp_stacks_free(inj->stacks);
	vp_emitter_free(inj->samples.emitter);
	vp_threads_free(inj->samples.threads);
	vp_resolver_free(inj->resolver);
	vp_prescan_free(inj->prescan);
	vp_buffer_clear(&inj->rewriter.record);
	vp_spare_ids_free(inj->spare_ids);
	vp_writer_free(inj->writer);
}

int vp_inject(struct vp_reader *reader, struct vp_model *model,
	      const struct vp_inject_options *options, struct vp_stats *stats, struct vp_span *times, struct vp_error *err)
{
	VP_AUTO(clear_injector)
	struct injector inj = { .options = options,
				.reader = reader,
				.header = vp_reader_header(reader),
				.model = model,
.output = options->output,
				.stats = stats,
				.first_sample = VP_FOREVER };
	VP_TRY(begin(&inj, err));
	VP_TRY(read_to_end(&inj, err));
	*times = (struct vp_span){ inj.first_sample, inj.rounds.newest };
	return finish(&inj, err);
}
