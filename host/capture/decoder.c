#include "host/capture/decoder.h"

#include "host/capture/guest_decoder.h"

#define MAX_VMS 4096
/* More than a host's clocks drift apart in a year, less than most uptimes. */
#define SAME_HOST_BOOT (600 * VP_SECOND)
/* A guest's clock pair is stored within seconds of its measurement. */
#define HOST_PAIRS_KEPT (60 * VP_SECOND)

struct vp_decoder {
	struct vp_capture_context context;
	GPtrArray *guests; /* vp_guest_decoder */

	/* These describe the present capture. */
	GPtrArray *numbered;
	struct vp_clock *raw_to_recording;
};

struct vp_decoder *vp_decoder_new(struct vp_model *model, const struct vp_decoder_options *options)
{
	struct vp_decoder *d = g_new(struct vp_decoder, 1);
	*d = (struct vp_decoder){
		.context = { .model = model, .options = *options },
		.guests = g_ptr_array_new_with_free_func((GDestroyNotify)vp_guest_decoder_free),
		.numbered = g_ptr_array_new(),
		.raw_to_recording = vp_clock_new(),
	};
	return d;
}

void vp_decoder_free(struct vp_decoder *d)
{
	if (!d)
		return;
	g_ptr_array_unref(d->guests);
	g_ptr_array_unref(d->numbered);
	vp_clock_free(d->raw_to_recording);
	g_free(d);
}

static struct vp_guest_decoder *decoder_of(struct vp_decoder *d, const struct vp_vm_record *vm)
{
	const struct vp_guest *known = vp_model_find(d->context.model, vm->pid);
	VP_EACH(struct vp_guest_decoder, decoder, d->guests)
		if (vp_guest_decoder_guest(decoder) == known)
			return decoder;
	struct vp_guest *guest = vp_model_add_guest(d->context.model, vm->pid, vm->name);
	vp_guest_info(guest)->uuid = vm->uuid[0] ? vp_printable(vm->uuid, VP_MAX_ID) : NULL;
	g_array_append_vals(vp_guest_info(guest)->vcpu_tids, vm->tids, MIN(vm->vcpus, VP_MAX_CPUS));
	struct vp_guest_decoder *decoder = vp_guest_decoder_new(&d->context, guest);
	g_ptr_array_add(d->guests, decoder);
	return decoder;
}

static void on_vm(struct vp_decoder *d, struct vp_cursor payload)
{
	if (d->numbered->len >= MAX_VMS)
		return;
	struct vp_vm_record vm = vp_vm_record_decode(payload);
	struct vp_guest_decoder *decoder = decoder_of(d, &vm);
	g_ptr_array_add(d->numbered, decoder);
	vp_guest_decoder_begin(decoder, d->numbered->len);
}

static struct vp_host_times host_times(const struct vp_timebase *t, struct vp_cursor payload)
{
	return vp_host_times_decode(payload, t->known ? t->clock : CLOCK_MONOTONIC_RAW);
}

static bool is_foreign(const struct vp_timebase *t, struct vp_host_times now)
{
	uint64_t a = t->reference_real + now.chosen, b = now.real + t->reference_clock;
	return t->known && t->reference_real && MAX(a, b) - MIN(a, b) > SAME_HOST_BOOT;
}

static void on_host_clocks(struct vp_decoder *d, struct vp_cursor payload)
{
	const struct vp_timebase *timebase = &d->context.options.timebase;
	struct vp_host_times now = d->context.now = host_times(timebase, payload);
	if (vp_clock_is_empty(d->raw_to_recording))
		d->context.is_foreign = is_foreign(timebase, now);
	vp_clock_add(d->raw_to_recording, now.raw, now.chosen, 0);
	vp_clock_prune(d->raw_to_recording, vp_sub_sat(now.chosen, HOST_PAIRS_KEPT));
}

static struct vp_guest_decoder *numbered(const struct vp_decoder *d, uint32_t vm)
{
	return vm && vm <= d->numbered->len ? d->numbered->pdata[vm - 1] : NULL;
}

static void feed_guest(struct vp_decoder *d, struct vp_guest_decoder *decoder, uint16_t type,
		       struct vp_cursor c)
{
	struct vp_guest *guest = vp_guest_decoder_guest(decoder);
	if (type == VP_CAPTURE_CLOCK) {
		struct vp_clock_record pair = vp_clock_record_decode(c);
		pair.host_time = vp_clock_map(d->raw_to_recording, pair.host_time);
		vp_guest_decoder_add_clock(decoder, &pair);
	} else if (type == VP_CAPTURE_ASKED) {
		vp_guest_decoder_set_asked(decoder,
					   vp_clock_map(d->raw_to_recording, vp_cursor_le64(&c)));
	} else if (type == VP_CAPTURE_NESTED) {
		vp_guest_decoder_add_nested_runs(decoder, vp_nested_runs_decode(c),
						 d->raw_to_recording);
	} else if (type == VP_CAPTURE_VCPU_IDS) {
		vp_guest_decoder_set_vcpu_ids(decoder, c);
	} else if (type == VP_CAPTURE_ACCESS) {
		g_free(vp_guest_info(guest)->source);
		vp_guest_info(guest)->source =
			vp_printable(vp_cursor_string(&c), sizeof(struct vp_error));
	} else if (type == VP_CAPTURE_PROBLEM) {
		vp_guest_add_problem(guest, VP_PROBLEM_SYMBOLS, "%s", vp_cursor_string(&c));
	} else if (type == VP_CAPTURE_DROPPED) {
		vp_guest_decoder_reject(decoder, vp_cursor_string(&c));
	} else {
		vp_guest_decoder_feed(decoder, type, c);
	}
}

void vp_decoder_feed(struct vp_decoder *d, uint32_t vm, uint16_t type, struct vp_cursor payload)
{
	vp_model_touch(d->context.model);
	if (type == VP_CAPTURE_VM)
		on_vm(d, payload);
	else if (type == VP_CAPTURE_HOST_CLOCKS)
		on_host_clocks(d, payload);
	else if (numbered(d, vm))
		feed_guest(d, numbered(d, vm), type, payload);
}

static void feed_frame(struct vp_deframer *deframer, const struct vp_frame *frame, void *context)
{
	struct vp_decoder *d = context;
	struct vp_guest_decoder *decoder = numbered(d, frame->vm);
	struct vp_cursor payload;
	struct vp_error err;
	if (vp_deframer_unpack(deframer, frame, &payload, &err) == 0) {
		vp_decoder_feed(d, frame->vm, frame->type, payload);
	} else if (decoder) {
		vp_error_prepend(&err, "it was dropped");
		vp_guest_decoder_reject(decoder, err.message);
		vp_model_touch(d->context.model);
	}
	if (decoder && (frame->type == VP_MSG_SWITCHES || frame->type == VP_MSG_TASKS))
		vp_guest_info(vp_guest_decoder_guest(decoder))->event_bytes +=
			VP_FRAME_HEADER_SIZE + frame->stored_len;
}

int vp_decoder_read(struct vp_decoder *d, struct vp_capture_reader *reader, struct vp_error *err)
{
	VP_TRY(vp_capture_reader_read(reader, feed_frame, d, err));
	return vp_model_check(d->context.model, err);
}

void vp_decoder_catch_up(struct vp_decoder *d, int64_t lead)
{
	VP_EACH(struct vp_guest_decoder, decoder, d->numbered)
		vp_guest_decoder_catch_up(decoder, lead);
	vp_model_touch(d->context.model);
}

void vp_decoder_end(struct vp_decoder *d)
{
	VP_EACH(struct vp_guest_decoder, decoder, d->numbered)
		vp_guest_decoder_end(decoder);
	g_ptr_array_set_size(d->numbered, 0);
	vp_clock_free(d->raw_to_recording);
	d->raw_to_recording = vp_clock_new();
	d->context.is_foreign = false;
	vp_model_touch(d->context.model);
}

struct dated_input {
	const struct vp_capture_input *input;
	const struct vp_timebase *timebase;
	uint64_t began;	     /* real time */
	uint64_t first_pair; /* raw time; 0 if it has none, or is foreign */
	bool is_foreign;
	struct vp_capture_reader *reader;
};

static void find_date(struct vp_deframer *deframer, const struct vp_frame *frame, void *context)
{
	struct dated_input *file = context;
	struct vp_cursor payload;
	struct vp_error ignored;
	if ((frame->type != VP_CAPTURE_HOST_CLOCKS && frame->type != VP_CAPTURE_CLOCK) ||
	    vp_deframer_unpack(deframer, frame, &payload, &ignored) < 0)
		return;
	if (frame->type == VP_CAPTURE_HOST_CLOCKS) {
		file->is_foreign = is_foreign(file->timebase, host_times(file->timebase, payload));
		return;
	}
	file->first_pair = file->is_foreign ? 0 : vp_clock_record_decode(payload).host_time;
	vp_capture_reader_stop(file->reader);
}

/* The real time can be set back, so it only decides where the raw clock cannot. */
static int by_date(const void *left, const void *right)
{
	const struct dated_input *a = left, *b = right;
	return a->first_pair != b->first_pair ? vp_compare(a->first_pair, b->first_pair)
					      : vp_compare(a->began, b->began);
}

static int load_file(struct vp_decoder *d, const struct vp_capture_input *input,
		     struct vp_error *err)
{
	VP_AUTO(vp_capture_reader_freep)
	struct vp_capture_reader *reader = vp_capture_reader_new(input);
	VP_TRY(vp_decoder_read(d, reader, err));
	vp_decoder_end(d);
	uint64_t good_up_to = vp_capture_reader_good_up_to(reader);
	if (good_up_to != VP_FOREVER)
		vp_warn("%s is cut short or damaged at offset %" PRIu64
			"; what comes before is used",
			input->name, good_up_to);
	return vp_model_check(d->context.model, err);
}

int vp_decoder_load(struct vp_decoder *d, const struct vp_capture_input *inputs, size_t count,
		    struct vp_error *err)
{
	g_autoptr(GArray) files = g_array_new(FALSE, FALSE, sizeof(struct dated_input));
	for (size_t i = 0; i < count; i++) {
		VP_AUTO(vp_capture_reader_freep)
		struct vp_capture_reader *reader = vp_capture_reader_new(&inputs[i]);
		struct dated_input file = { .input = &inputs[i],
					    .timebase = &d->context.options.timebase,
					    .reader = reader };
		VP_TRY(vp_capture_check(&inputs[i], &file.began, err));
		if (count > 1)
			VP_TRY(vp_capture_reader_read(reader, find_date, &file, err));
		g_array_append_val(files, file);
	}
	g_array_sort(files, by_date);
	for (guint i = 0; i < files->len; i++)
		VP_TRY(load_file(d, g_array_index(files, struct dated_input, i).input, err));
	return 0;
}

int vp_capture_load(const struct vp_capture_input *inputs, size_t count,
		    const struct vp_decoder_options *options, struct vp_model *model,
		    struct vp_error *err)
{
	struct vp_decoder *d = vp_decoder_new(model, options);
	int r = vp_decoder_load(d, inputs, count, err);
	vp_decoder_free(d);
	return r;
}
