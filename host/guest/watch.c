#include "host/guest/watch.h"

#include "host/guest/budget.h"
#include "host/guest/kallsyms.h"

/* A heartbeat vouches for a moment that is somewhat before its arrival. */
#define MARGIN VP_SECOND

struct watched {
	struct vp_boot *boot; /* NULL if there is nothing to watch */
	bool was_greeted, is_present;
	uint64_t heard_at;	/* on the raw clock */
	uint64_t vouched_until; /* on the recording's; 0 if it has none */
	GPtrArray *standing;	/* the regions that were in every snapshot so far */
	struct vp_buffer kallsyms;
};

struct vp_watch {
	struct vp_capture_reader *reader;
	const struct vp_guests *guests;
	struct vp_timebase timebase;
	uint64_t patience;
	uint64_t raw_now, recording_now; /* as of the last HOST_CLOCKS record */
	GPtrArray *vms;			 /* by their number in the capture */
};

static void free_watched(void *pointer)
{
	struct watched *vm = pointer;
	g_ptr_array_unref(vm->standing);
	vp_buffer_clear(&vm->kallsyms);
	g_free(vm);
}

struct vp_watch *vp_watch_new(const struct vp_capture_input *input, const struct vp_guests *guests,
			      const struct vp_timebase *timebase, uint64_t patience_ns)
{
	struct vp_watch *w = g_new(struct vp_watch, 1);
	*w = (struct vp_watch){ .reader = vp_capture_reader_new(input),
				.guests = guests,
				.timebase = *timebase,
				.patience = patience_ns,
				.vms = g_ptr_array_new_with_free_func(free_watched) };
	return w;
}

void vp_watch_free(struct vp_watch *w)
{
	if (!w)
		return;
	vp_capture_reader_free(w->reader);
	g_ptr_array_unref(w->vms);
	g_free(w);
}

static void on_vm(struct vp_watch *w, struct vp_cursor c)
{
	const struct vp_guest *guest = vp_guests_find(w->guests, vp_cursor_le32(&c));
	struct watched *vm = g_new0(struct watched, 1);
	vm->boot = guest ? vp_guest_last_boot(guest) : NULL;
	vm->standing = g_ptr_array_new();
	if (vm->boot)
		g_ptr_array_extend(vm->standing, vm->boot->kernel->regions, NULL, NULL);
	g_ptr_array_add(w->vms, vm);
}

static void on_host_clocks(struct vp_watch *w, struct vp_cursor c)
{
	struct vp_host_times now = vp_host_times_decode(c, w->timebase.clock);
	w->raw_now = now.raw;
	w->recording_now = w->timebase.known ? now.chosen : 0;
}

static void on_welcome(struct vp_watch *w, struct watched *vm, struct vp_cursor c)
{
	struct vp_welcome welcome;
	vm->is_present =
		vp_welcome_decode(&c, &welcome) && vp_boot_has_id(vm->boot, welcome.boot_id);
	vm->was_greeted |= vm->is_present;
	vm->heard_at = w->raw_now;
	vm->kallsyms.len = 0;
}

static void withdraw(const struct watched *vm, struct vp_region *region)
{
	region->trusted_until = MIN(region->trusted_until, vm->vouched_until);
}

static void on_kernel(struct watched *vm, struct vp_cursor c)
{
	struct vp_kernel_report report;
	struct vp_error ignored;
	vp_kernel_report_decode(&c, &report);
	g_autoptr(GArray) parts = vp_kernel_parts_decode(c);
	VP_AUTO(vp_snapshot_freep) struct vp_snapshot *snapshot = NULL;
	g_autoptr(GHashTable) by_start = g_hash_table_new(g_int64_hash, g_int64_equal);
	if (vp_kallsyms_parse(vp_buffer_text(&vm->kallsyms), parts, &snapshot, &ignored) == 0)
		VP_EACH(struct vp_region, region, snapshot->others)
			g_hash_table_insert(by_start, &region->start, region);
	vp_buffer_clear(&vm->kallsyms);
	for (guint i = vm->standing->len; i--;) {
		struct vp_region *region = vm->standing->pdata[i];
		const struct vp_region *seen = g_hash_table_lookup(by_start, &region->start);
		if (!seen || !vp_region_is_same(region, seen))
			withdraw(vm, g_ptr_array_remove_index_fast(vm->standing, i));
	}
}

static void on_tasks(const struct watched *vm, struct vp_cursor c)
{
	for (struct vp_task_event event; c.left && vp_task_event_decode(&c, &event);) {
		struct vp_region *region = vp_kernel_present_at(vm->boot->kernel, event.start);
		/* New code inside an old region shows that its size was guessed too large. */
		if (region && (event.kind == VP_TASK_KSYMBOL_REMOVE ||
			       (event.kind == VP_TASK_KSYMBOL_ADD && event.start != region->start)))
			withdraw(vm, region);
	}
}

static void on_message(struct vp_watch *w, struct watched *vm, uint16_t type, struct vp_cursor c)
{
	if (type == VP_MSG_WELCOME)
		on_welcome(w, vm, c);
	if (!vm->is_present)
		return;
	if (type == VP_MSG_KALLSYMS && vm->kallsyms.len < VP_MAX_KALLSYMS_BYTES)
		vp_buffer_put(&vm->kallsyms, c.at, c.left);
	else if (type == VP_MSG_KERNEL)
		on_kernel(vm, c);
	else if (type == VP_MSG_TASKS)
		on_tasks(vm, c);
	if (type == VP_MSG_HEARTBEAT || type == VP_MSG_STARTED) {
		vm->heard_at = w->raw_now;
		vm->vouched_until = vp_sub_sat(w->recording_now, MARGIN);
	}
}

static void on_frame(struct vp_deframer *d, const struct vp_frame *frame, void *context)
{
	struct vp_watch *w = context;
	struct watched *vm = frame->channel && frame->channel <= w->vms->len
				     ? w->vms->pdata[frame->channel - 1]
				     : NULL;
	struct vp_cursor c;
	struct vp_error ignored;
	if (vp_deframer_unpack(d, frame, &c, &ignored) < 0)
		return;
	if (frame->type == VP_CAPTURE_VM)
		on_vm(w, c);
	else if (frame->type == VP_CAPTURE_HOST_CLOCKS)
		on_host_clocks(w, c);
	else if (vm && vm->boot)
		on_message(w, vm, frame->type, c);
}

int vp_watch_update(struct vp_watch *w, struct vp_error *err)
{
	VP_TRY(vp_capture_reader_read(w->reader, on_frame, w, err));
	uint64_t now = vp_now();
	VP_EACH(const struct watched, vm, w->vms)
		if (vm->was_greeted)
			vm->boot->trusted_until = vm->is_present && now - vm->heard_at < w->patience
							  ? VP_FOREVER
							  : vm->vouched_until;
	return 0;
}
