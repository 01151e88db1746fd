/* The source that needs nothing in the guest: it reads the kernel out of the VMM's memory.
 *
 * A kernel stays in RAM after a reset, until the next one has got some way. Finding a kernel thus
 * does not show that the samples are its own, so a boot is validated only while its clock runs. A
 * paused, hung or panicked guest has no running clock. Its boot is validated a few seconds late,
 * and only as long as no firmware has run. Where firmware leaves no trace, as on arm64, the boot is
 * validated up to the last search that found no other kernel. */
#include "common/protocol.h"
#include "host/source/memory_writer.h"
#include "host/source/table.h"
#include "host/vm/vmm_memory.h"

#define CHECK_INTERVAL (100 * VP_MS)
/* A check of the guest is followed by a rest this many times as long as it took. */
#define REST_FACTOR 50
#define SEARCH_REST_FACTOR 10
#define LONGEST_REST (2 * VP_SECOND)
/* No kernel runs sooner than this after the last tick of the one before it. */
#define QUICKEST_RESTART (150 * VP_MS)
#define STALLED_DELAY (3 * VP_SECOND)
#define TICK_WAIT (30 * VP_MS)
/* Nothing signals a change in a guest's RAM, so its clock is read at this interval. */
#define TICK_STEP_US 5000
/* A list that the guest is changing looks broken for a moment. */
#define FAULTS_TO_REPORT 10
#define SOME_UNNAMED "some of its modules and BPF programs stay unnamed: "

struct memory_reader {
	struct vp_source_context *context;
	bool follows_other_source;
	struct vp_vmm_memory *memory;
	struct vp_memory_writer *writer;
	uint64_t check_at, search_at;
	unsigned boots;

	/* These describe the present boot. */
	struct vp_ram_kernel *kernel;	   /* NULL while none is found */
	struct vp_kallsyms_table *symbols; /* NULL once they are stored */
	struct vp_code_set *code;	   /* NULL until the symbols are stored */
	struct vp_vital_signs signs;
	struct vp_digest firmware; /* as it was before the last tick */
	uint64_t checked_at, ran_at, valid_until;
	uint64_t alone_at; /* when the last search began that found only this kernel */
	bool is_alone;	   /* the last search found only this kernel */
	unsigned faults;
};

static struct vp_probe probe(const struct vp_vm *vm, const struct vp_domain_facts *facts,
			     const struct vp_collect_options *options)
{
	if (!vm->pid_is_local)
		return (struct vp_probe){ .availability = VP_NO_CHANNEL,
					  .reason = "its process is not on this machine" };
	if (facts->protected_guest)
		return (struct vp_probe){ .availability = VP_NO_CHANNEL,
					  .reason = "it is a protected guest, whose RAM the host "
						    "cannot read" };
	if (!options->may_read_memory)
		return (struct vp_probe){
			.availability = VP_NOT_ALLOWED,
			.reason = "--read-memory was not given",
			.hint = "--read-memory names a Linux guest's kernel with nothing inside it"
		};
	return (struct vp_probe){ .availability = VP_AVAILABLE,
				  .reason = "its RAM, for kernel names",
				  .steps =
					  "read the kernel's symbols out of its RAM, which neither "
					  "changes nor pauses it." };
}

static void forget_boot(struct memory_reader *r)
{
	g_clear_pointer(&r->code, vp_code_set_free);
	g_clear_pointer(&r->symbols, vp_kallsyms_table_free);
	g_clear_pointer(&r->kernel, vp_ram_kernel_free);
	r->ran_at = r->faults = 0;
}

static void close_reader(void *state)
{
	struct memory_reader *r = state;
	forget_boot(r);
	vp_memory_writer_free(r->writer);
	vp_vmm_memory_free(r->memory);
	g_free(r);
}

/* Returns false if the boot is no longer in RAM. */
static bool check_signs(struct memory_reader *r)
{
	struct vp_vital_signs signs;
	uint64_t now = vp_now();
	if (!vp_ram_kernel_check(r->kernel, &signs))
		return false;
	if (signs.uptime != r->signs.uptime) {
		r->ran_at = r->checked_at;
		r->firmware = r->signs.firmware;
		r->is_alone = true;
	}
	r->signs = signs;
	r->checked_at = now;
	return true;
}

static bool may_be_reset(const struct memory_reader *r)
{
	return !vp_digest_equal(&r->signs.firmware, &r->firmware) || !r->is_alone;
}

/* Gives a running guest the time to show that it runs. */
static bool await_tick(struct memory_reader *r)
{
	uint64_t began = vp_now();
	bool is_there = check_signs(r);
	while (is_there && r->signs.uptime && r->ran_at < began && vp_now() < began + TICK_WAIT) {
		g_usleep(TICK_STEP_US);
		is_there = check_signs(r);
	}
	return is_there;
}

static bool show_progress(void *context, uint64_t done, uint64_t total)
{
	struct vp_watchdog *watchdog = context;
	vp_watchdog_feed(watchdog);
	vp_watchdog_count(watchdog, done / VP_MIB, total / VP_MIB, "MiB");
	return vp_watchdog_check(watchdog, &(struct vp_failure){ 0 }) == 0;
}

/* Returns the thread's CPU time, for end_search(). */
static uint64_t begin_search(struct memory_reader *r)
{
	vp_watchdog_begin(r->context->watchdog, "reading its RAM", 1);
	vp_ram_set_progress(vp_vmm_memory_ram(r->memory), show_progress, r->context->watchdog);
	return vp_clock_ns(CLOCK_THREAD_CPUTIME_ID);
}

/* A search can read every page, so its rest has no upper bound. */
static void end_search(struct memory_reader *r, uint64_t began)
{
	r->search_at =
		vp_now() + SEARCH_REST_FACTOR * (vp_clock_ns(CLOCK_THREAD_CPUTIME_ID) - began);
}

/* Returns false if another kernel has come since the clock stopped, over `stall` ago. */
static bool is_only_kernel(struct memory_reader *r, uint64_t stall)
{
	if (vp_ram_kernel_info(r->kernel)->shows_resets || vp_now() < r->search_at ||
	    r->checked_at <= MAX(r->ran_at, r->alone_at) + stall)
		return true;
	uint64_t began = begin_search(r);
	int result = vp_ram_kernel_check_alone(r->kernel);
	end_search(r, began);
	r->is_alone = result == 0;
	r->alone_at = r->is_alone ? r->checked_at : r->alone_at;
	return result != -ENOTUNIQ && check_signs(r);
}

static int find_kernel(struct memory_reader *r, struct vp_error *err)
{
	r->alone_at = vp_now();
	r->is_alone = true;
	uint64_t began = begin_search(r);
	int result = vp_ram_kernel_find(vp_vmm_memory_ram(r->memory),
					vp_vmm_memory_architecture(r->memory), &r->kernel,
					&r->symbols, err);
	if (result < 0) {
		end_search(r, began);
		return result;
	}
	r->checked_at = vp_now();
	if (vp_ram_kernel_check(r->kernel, &r->signs)) {
		r->firmware = r->signs.firmware;
		if (await_tick(r))
			return 0;
	}
	forget_boot(r);
	return vp_error_set(err, EAGAIN, "it restarted while its RAM was read; try again");
}

static int open_reader(struct vp_source_context *context, void **state, struct vp_failure *failure)
{
	struct memory_reader *r = g_new0(struct memory_reader, 1);
	r->context = context;
	r->follows_other_source = context->history->has_stored;
	r->writer = vp_memory_writer_new(context->capture, context->number);
	if (vp_vmm_memory_open(context->vm->pid, &r->memory, &failure->error) < 0 ||
	    find_kernel(r, &failure->error) < 0) {
		close_reader(r);
		return vp_failure_set(failure, VP_DEGRADE);
	}
	context->access_method = "its RAM";
	*state = r;
	return 0;
}

static void say_problem(const struct memory_reader *r, const char *what, const struct vp_error *why)
{
	g_autofree char *text = g_strconcat(what, why->message, NULL);
	vp_capture_put_text(r->context->capture, r->context->number, VP_CAPTURE_PROBLEM, text);
}

static void say_fault(const struct memory_reader *r)
{
	say_problem(r, SOME_UNNAMED, &r->code->fault);
}

static void say_unknown_list(const struct memory_reader *r, const char *list)
{
	struct vp_error why;
	vp_error_format(&why, "its kernel's list '%s' has an unknown layout; use an agent", list);
	say_problem(r, SOME_UNNAMED, &why);
}

/* A clock that stands still is behind by any time, which matters only if no boot came before. */
static uint64_t start_of_boot(const struct memory_reader *r)
{
	if (!r->ran_at && !r->boots && !r->follows_other_source)
		return 0;
	return MAX(vp_sub_sat(r->checked_at, r->signs.uptime), r->valid_until);
}

static void store_boot(struct memory_reader *r)
{
	const struct vp_ram_kernel_info *info = vp_ram_kernel_info(r->kernel);
	g_autofree char *made_up_id = g_strdup_printf("ram-%016" PRIx64 "-%u",
						      vp_load64(info->placement.bytes), r->boots);
	r->code = vp_ram_kernel_read_code(r->kernel, NULL);
	vp_source_claim(r->context);
	vp_memory_writer_begin(r->writer, info, info->boot_id[0] ? info->boot_id : made_up_id,
			       start_of_boot(r), r->symbols, r->code);
	g_clear_pointer(&r->symbols, vp_kallsyms_table_free);
	vp_source_offer_text(r->context, VP_KERNEL_TEXT_OK);
	r->valid_until = r->code->seen_at;
	vp_memory_writer_validate(r->writer, r->valid_until, 0);
	if (info->without_lists.message[0])
		say_problem(r, "its RAM names no modules or BPF programs: ", &info->without_lists);
	if (info->unknown_list)
		say_unknown_list(r, info->unknown_list);
	if (r->code->fault.message[0] && !r->context->options.follow)
		say_fault(r);
	r->boots++;
}

/* What is left of the last boot can look whole, so a later one has to show that it runs. */
static bool has_shown_life(const struct memory_reader *r)
{
	return r->ran_at || !vp_ram_kernel_info(r->kernel)->has_clock;
}

static int snapshot(void *state, struct vp_failure *failure)
{
	struct memory_reader *r = state;
	/* The source before this one may have been lost in a reset. */
	if (!r->follows_other_source || has_shown_life(r) ||
	    vp_digest_equal(&r->firmware, &r->context->history->firmware))
		store_boot(r);
	r->check_at = vp_now() + CHECK_INTERVAL;
	return vp_memory_writer_check(r->writer, failure);
}

static void update_code(struct memory_reader *r)
{
	struct vp_code_set *code = vp_ram_kernel_read_code(r->kernel, r->code);
	vp_memory_writer_update(r->writer, r->code, code);
	vp_code_set_free(r->code);
	r->code = code;
	r->faults = code->fault.message[0] && !may_be_reset(r) ? r->faults + 1 : 0;
	if (r->faults == FAULTS_TO_REPORT)
		say_fault(r);
	/* The guest may have been given a DIMM. */
	if (r->faults)
		vp_vmm_memory_refresh(r->memory);
}

static void validate(struct memory_reader *r, uint8_t flags)
{
	uint64_t until = MIN(r->checked_at, r->ran_at + QUICKEST_RESTART);
	if (!vp_ram_kernel_info(r->kernel)->shows_resets)
		until = MAX(until, r->alone_at);
	else if (!may_be_reset(r))
		until = MAX(until, vp_sub_sat(r->checked_at, STALLED_DELAY));
	if (until <= r->valid_until && !flags)
		return;
	r->valid_until = MAX(r->valid_until, until);
	vp_memory_writer_validate(r->writer, r->valid_until, flags);
}

/* `is_there` says whether the kernel that was found last still is. */
static int catch_up(struct memory_reader *r, bool is_there, struct vp_failure *failure)
{
	if (!is_there) {
		forget_boot(r);
		if (!vp_vmm_memory_refresh(r->memory))
			return vp_fail(
				failure, VP_DROP,
				"it stopped, was saved or migrated away; what its RAM showed by "
				"then is used");
		struct vp_error why;
		if (vp_now() < r->search_at || find_kernel(r, &why) < 0)
			return 0;
	}
	if (r->code)
		update_code(r);
	else if (has_shown_life(r))
		store_boot(r);
	return 0;
}

/* Call this just after a check of the guest, since a module's text goes with the module. */
static void serve_text(struct memory_reader *r)
{
	VP_AUTO_BUFFER bytes = { 0 };
	struct vp_fetch_request next;
	while (vp_memory_writer_has_room(r->writer) &&
	       vp_fetch_queue_take(r->context->fetches, &next)) {
		if (!r->code || !next.text_size)
			continue;
		vp_ram_kernel_read_text(r->kernel, next.text_start,
					MIN(next.text_size, VP_CHUNK_SIZE), &bytes);
		vp_memory_writer_put_text(r->writer, next.text_start, vp_buffer_cursor(&bytes));
	}
}

static int poll_reader(void *state, struct vp_failure *failure)
{
	struct memory_reader *r = state;
	vp_wait_for_fd(-1, 0, MIN(r->check_at, vp_now() + CHECK_INTERVAL), r->context->wake_fd);
	if (vp_now() < r->check_at)
		return 0;
	uint64_t began = vp_clock_ns(CLOCK_THREAD_CPUTIME_ID);
	bool is_there = r->kernel && check_signs(r) && is_only_kernel(r, STALLED_DELAY);
	bool is_routine = is_there && r->code;
	VP_TRY(catch_up(r, is_there, failure));
	if (r->code)
		validate(r, 0);
	serve_text(r);
	uint64_t rest = (is_routine ? REST_FACTOR : SEARCH_REST_FACTOR) *
			(vp_clock_ns(CLOCK_THREAD_CPUTIME_ID) - began);
	r->check_at = vp_now() + CLAMP(rest, CHECK_INTERVAL, LONGEST_REST);
	return vp_memory_writer_check(r->writer, failure);
}

static int stop(void *state, struct vp_failure *failure)
{
	struct memory_reader *r = state;
	r->search_at = 0;
	if (r->context->options.follow)
		VP_TRY(catch_up(r,
				r->kernel && await_tick(r) && is_only_kernel(r, QUICKEST_RESTART),
				failure));
	if (!r->code)
		return 0;
	vp_memory_writer_settle(r->writer, r->code);
	r->context->history->firmware = r->firmware;
	if (r->faults && r->faults < FAULTS_TO_REPORT && !r->ran_at)
		say_fault(r);
	validate(r, may_be_reset(r) ? 0 : VP_HEARTBEAT_LAST | VP_HEARTBEAT_SAME_BOOT);
	return vp_memory_writer_check(r->writer, failure);
}

static int fetch(void *state, struct vp_failure *failure)
{
	struct memory_reader *r = state;
	if (!vp_fetch_queue_length(r->context->fetches))
		return 0;
	if (r->code && check_signs(r))
		update_code(r);
	else
		forget_boot(r);
	serve_text(r);
	return vp_memory_writer_check(r->writer, failure);
}

const struct vp_source vp_memory_source = {
	.name = "memory",
	.gives = VP_GIVES_KERNEL | VP_GIVES_KERNEL_TEXT,
	.route = VP_VIA_VMM,
	.probe = probe,
	.open = open_reader,
	.snapshot = snapshot,
	.poll = poll_reader,
	.stop = stop,
	.fetch = fetch,
	.close = close_reader,
};
