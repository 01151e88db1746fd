#include "host/guest/capture_load.h"

#include "host/guest/budget.h"
#include "host/guest/replay.h"

#define MAX_VMS 4096
/* More than a host's clocks drift apart in a year, less than most uptimes. */
#define SAME_HOST_BOOT (600 * VP_SECOND)

struct vm {
	struct vp_guest *guest;
	struct vp_boot *boot; /* in the first pass, the one that clock pairs belong to */
	struct vp_replay *replay;
	struct vp_budget budget;
	bool dropped;
	bool is_growing; /* its last connection is in a capture that is still being written */
};

/* Two passes: the first gathers the clocks, which the second needs for every other message. */
struct loader {
	const struct vp_load_options *options;
	struct vp_guests *guests;
	GPtrArray *vms;
	GPtrArray *numbered; /* of the present file */
	bool in_growing_file;
	struct vp_clock *raw_to_recording;
	uint64_t real_now, recording_now; /* one moment of the capture on both clocks */
};

static void free_vm(void *pointer)
{
	g_clear_pointer(&((struct vm *)pointer)->replay, vp_replay_free);
	g_free(pointer);
}

static void drop(struct vm *vm, const char *why)
{
	vm->dropped = true;
	vp_guest_set_problem(&vm->guest->problem, "%s", why);
}

static struct vm *vm_of(const struct loader *l, const struct vp_frame *frame)
{
	struct vm *vm = frame->channel && frame->channel <= l->numbered->len
				? l->numbered->pdata[frame->channel - 1]
				: NULL;
	return vm && !vm->dropped ? vm : NULL;
}

static void on_vm(struct loader *l, struct vp_cursor c)
{
	uint32_t pid = vp_cursor_le32(&c);
	const char *name = vp_cursor_string(&c);
	uint32_t vcpus = vp_cursor_le32(&c);
	const uint8_t *tids = vp_cursor_array(&c, vcpus, sizeof(uint32_t));
	if (l->numbered->len >= MAX_VMS)
		return;
	struct vm *vm = g_new0(struct vm, 1);
	VP_EACH(struct vm, known, l->vms) {
		if (pid && known->guest->pid == pid) {
			g_free(vm);
			g_ptr_array_add(l->numbered, known);
			return;
		}
	}
	vm->guest = vp_guests_add(l->guests, pid, name);
	if (tids)
		g_array_append_vals(vm->guest->vcpu_tids, tids, MIN(vcpus, VP_MAX_CPUS));
	g_ptr_array_add(l->vms, vm);
	g_ptr_array_add(l->numbered, vm);
}

static void on_host_clocks(struct loader *l, struct vp_cursor c)
{
	const struct vp_timebase *t = &l->options->timebase;
	struct vp_host_times now =
		vp_host_times_decode(c, t->known ? t->clock : CLOCK_MONOTONIC_RAW);
	vp_clock_add(l->raw_to_recording, now.raw, now.chosen, 0);
	l->real_now = now.real;
	l->recording_now = now.chosen;
}

static struct vp_boot *boot_of(const struct vp_guest *guest, const struct vp_welcome *welcome)
{
	VP_EACH(struct vp_boot, boot, guest->boots)
		if (vp_boot_has_id(boot, welcome->boot_id))
			return boot;
	return NULL;
}

static void on_first_welcome(struct loader *l, struct vm *vm, struct vp_cursor c)
{
	struct vp_welcome welcome;
	if (!vp_welcome_decode(&c, &welcome) || vm->guest->boots->len >= VP_MAX_BOOTS) {
		drop(vm, "it was dropped: it sent a malformed WELCOME message, or is past the "
			 "limit of 64 boots");
		return;
	}
	vm->is_growing = l->in_growing_file;
	vm->boot = boot_of(vm->guest, &welcome);
	if (vm->boot)
		return;
	vm->boot = vp_guest_add_boot(l->guests, vm->guest);
	vm->boot->id = vp_printable(welcome.boot_id, VP_MAX_ID);
	vm->boot->release = vp_printable(welcome.release, VP_MAX_ID);
	vm->boot->arch = vp_printable(welcome.arch, VP_MAX_ID);
}

static void on_clock(struct loader *l, struct vp_boot *boot, struct vp_cursor c)
{
	static const char *const sources[] = { "round trips", "ptp_kvm", "/proc/uptime" };
	uint64_t guest_time = vp_cursor_le64(&c);
	uint64_t host_time = vp_cursor_le64(&c);
	uint64_t error = vp_cursor_le64(&c);
	uint64_t source = vp_cursor_le64(&c);
	vp_clock_add(boot->clock, guest_time, vp_clock_map(l->raw_to_recording, host_time), error);
	boot->clock_source = source < VP_COUNT(sources) ? sources[source] : "unknown";
}

static void gather_clocks(struct vp_deframer *d, const struct vp_frame *frame, void *context)
{
	struct loader *l = context;
	struct vm *vm = vm_of(l, frame);
	struct vp_cursor c;
	struct vp_error err;
	if ((frame->type < VP_CAPTURE_VM && frame->type != VP_MSG_WELCOME) ||
	    vp_deframer_unpack(d, frame, &c, &err) < 0)
		return;
	if (frame->type == VP_CAPTURE_VM)
		on_vm(l, c);
	else if (frame->type == VP_CAPTURE_HOST_CLOCKS)
		on_host_clocks(l, c);
	else if (frame->type == VP_MSG_WELCOME && vm)
		on_first_welcome(l, vm, c);
	else if (frame->type == VP_CAPTURE_CLOCK && vm && vm->boot)
		on_clock(l, vm->boot, c);
	else if (frame->type == VP_CAPTURE_DROPPED && vm)
		drop(vm, vp_cursor_string(&c));
}

static int replay_frame(struct vm *vm, struct vp_deframer *d, const struct vp_frame *frame,
			struct vp_error *err)
{
	struct vp_cursor c;
	struct vp_welcome welcome;
	VP_TRY(vp_deframer_unpack(d, frame, &c, err));
	if (frame->type == VP_CAPTURE_ROUTE)
		vp_guest_set_problem(&vm->guest->route, "%s", vp_cursor_string(&c));
	else if (frame->type == VP_CAPTURE_PROBLEM)
		vp_guest_set_problem(&vm->guest->problem, "%s", vp_cursor_string(&c));
	if (frame->type >= VP_CAPTURE_VM)
		return 0;
	VP_TRY(vp_budget_charge(&vm->budget, frame->type, c.left, err));
	if (frame->type == VP_MSG_SWITCHES || frame->type == VP_MSG_TASKS)
		vm->guest->event_bytes += VP_FRAME_HEADER_SIZE + frame->stored_len;
	if (frame->type != VP_MSG_WELCOME)
		return vp_replay_message(vm->replay, frame->type, c, err);
	struct vp_boot *boot =
		vp_welcome_decode(&c, &welcome) ? boot_of(vm->guest, &welcome) : NULL;
	if (boot)
		vp_replay_connect(vm->replay, boot, &welcome);
	return 0;
}

static void replay(struct vp_deframer *d, const struct vp_frame *frame, void *context)
{
	struct vm *vm = vm_of(context, frame);
	struct vp_error err;
	if (vm && replay_frame(vm, d, frame, &err) < 0) {
		vp_error_prepend(&err, "it was dropped");
		drop(vm, err.message);
	}
}

static bool is_other_host_boot(const struct loader *l)
{
	const struct vp_timebase *t = &l->options->timebase;
	uint64_t a = t->reference_real + l->recording_now, b = l->real_now + t->reference_clock;
	return t->known && t->reference_real && MAX(a, b) - MIN(a, b) > SAME_HOST_BOOT;
}

/* The VM may have been migrated or restored, so its symbols count as copied files do. */
static void place_without_time(struct vm *vm)
{
	if (vm->guest->boots->len > 1)
		drop(vm, "the capture has several boots of it, and is from another host or boot "
			 "than the recording");
	VP_EACH(struct vp_boot, boot, vm->guest->boots) {
		boot->life = VP_ALWAYS;
		boot->watched = (struct vp_span){ 0, 0 };
		vp_guest_set_problem(
			&vm->guest->task_problem,
			"the capture is from another host, or another boot of the host, "
			"than the recording. Only its kernel symbols are used, if the samples fit "
			"them");
	}
}

/* Bounds each boot by its start, which is when the guest's clock read 0. */
static void place_boots(const struct loader *l, struct vm *vm)
{
	const struct vp_timebase *t = &l->options->timebase;
	if (!t->known && vm->guest->boots->len > 1)
		drop(vm, "it rebooted, and the recording has no clock to tell when; give 'perf "
			 "record' the option -k CLOCK_MONOTONIC_RAW");
	VP_EACH(struct vp_boot, boot, vm->guest->boots) {
		boot->life.from = vp_clock_is_empty(boot->clock) ? 0 : vp_clock_map(boot->clock, 0);
		if (t->known)
			continue;
		if (t->written_at && boot->life.from &&
		    boot->life.from + l->real_now > t->written_at + l->recording_now)
			drop(vm, "the guest has booted since the recording was written, so its "
				 "symbols have moved");
		/* perf's default clock keeps only roughly in step with the raw one. */
		uint64_t slack = 5 * VP_SECOND + l->recording_now / 1000;
		boot->life = (struct vp_span){ vp_sub_sat(boot->life.from, slack),
					       vp_add_sat(boot->life.until, slack) };
		boot->watched = (struct vp_span){ 0, 0 };
	}
}

struct dated_input {
	uint64_t began;
	const struct vp_capture_input *input;
	GPtrArray *numbered;
};

static int by_date(const void *a, const void *b)
{
	return vp_compare(vp_load64(a), vp_load64(b));
}

static int read_all(struct loader *l, GArray *files, vp_capture_visitor visit, struct vp_error *err)
{
	for (guint i = 0; i < files->len; i++) {
		const struct dated_input *file = &g_array_index(files, struct dated_input, i);
		VP_AUTO(vp_capture_reader_freep)
		struct vp_capture_reader *reader = vp_capture_reader_new(file->input);
		l->numbered = file->numbered;
		l->in_growing_file = file->input == l->options->growing;
		VP_TRY(vp_capture_reader_read(reader, visit, l, err));
		uint64_t good_up_to = vp_capture_reader_good_up_to(reader);
		if (visit == replay && good_up_to != VP_FOREVER && !l->in_growing_file)
			vp_warn("%s is cut short or damaged at offset %" PRIu64
				"; what comes before is used",
				file->input->name, good_up_to);
	}
	return 0;
}

static void clear_dated_input(void *pointer)
{
	g_ptr_array_unref(((struct dated_input *)pointer)->numbered);
}

int vp_capture_load(const struct vp_capture_input *inputs, size_t count,
		    const struct vp_load_options *options, struct vp_guests *guests,
		    struct vp_error *err)
{
	g_autoptr(GArray) files = g_array_new(FALSE, FALSE, sizeof(struct dated_input));
	g_array_set_clear_func(files, clear_dated_input);
	for (size_t i = 0; i < count; i++) {
		struct dated_input file = { .input = &inputs[i] };
		VP_TRY(vp_capture_check(&inputs[i], &file.began, err));
		file.numbered = g_ptr_array_new();
		g_array_append_val(files, file);
	}
	g_array_sort(files, by_date);

	g_autoptr(GPtrArray) vms = g_ptr_array_new_with_free_func(free_vm);
	VP_AUTO(vp_clock_freep) struct vp_clock *host_clock = vp_clock_new();
	struct loader l = {
		.options = options, .guests = guests, .vms = vms, .raw_to_recording = host_clock
	};
	VP_TRY(read_all(&l, files, gather_clocks, err));
	bool elsewhere = is_other_host_boot(&l);
	VP_EACH(struct vm, vm, vms)
		vm->replay = vp_replay_new(vm->guest, options->timebase.known && !elsewhere,
					   options->keep_kallsyms);
	VP_TRY(read_all(&l, files, replay, err));
	VP_EACH(struct vm, vm, vms) {
		vp_replay_finish(vm->replay, vm->is_growing);
		if (!vm->dropped && elsewhere)
			place_without_time(vm);
		else if (!vm->dropped)
			place_boots(&l, vm);
		if (vm->dropped)
			g_ptr_array_set_size(vm->guest->boots, 0);
	}
	return vp_guests_check(guests, err);
}
