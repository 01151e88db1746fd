#include "host/capture/guest_decoder.h"

#include "host/capture/file_decoder.h"
#include "host/capture/kernel_decoder.h"

/* A time is mapped best between two clock pairs, so messages wait for the next pair, up to this. */
#define MAX_DEFERRED_BYTES (512U << 10)
/* The host notes its own clock each second, so no honest time is this far beyond the last note. */
#define MAX_LEAD (10 * VP_SECOND)
#define MAX_STACK_PERIODS 64

struct vp_guest_decoder {
	const struct vp_capture_context *context;
	struct vp_guest *guest;
	struct vp_dso_handle handle; /* of the last file that was reported */
	bool is_rejected;
	struct vp_boot *handed_over; /* the boot that the next connection goes on with, or NULL */
	GHashTable *index_of_id;     /* KVM's id of a vCPU to its index + 1; may be empty */

	/* The end of this capture's last NESTED record, on the raw clock and on the recording's. */
	uint64_t nested_raw, nested_until;

	/* These describe the present connection. */
	struct vp_boot *boot;	   /* NULL if there is none */
	struct vp_welcome welcome; /* without its strings */
	uint64_t heard;		   /* everything before this time has been applied */
	uint64_t last_beat; /* the guest's time in the last heartbeat, which may be deferred */
	uint64_t asked_at;  /* of the next FETCHED; 0 if the capture does not say */
	bool has_clock, has_started, ended_well;
	struct vp_clock *own_clock; /* in place of the boot's, if the host took the times itself */
	struct vp_buffer deferred;  /* type, length and payload of each message */
	GArray *stack_periods;
	struct vp_kernel_decoder kernel;
	struct vp_file_decoder files;
};

struct vp_guest_decoder *vp_guest_decoder_new(const struct vp_capture_context *context,
					      struct vp_guest *guest)
{
	struct vp_guest_decoder *d = g_new0(struct vp_guest_decoder, 1);
	d->context = context;
	d->guest = guest;
	d->index_of_id = g_hash_table_new(NULL, NULL);
	d->stack_periods = g_array_new(FALSE, FALSE, sizeof(struct vp_stack_period));
	return d;
}

static void forget_connection(struct vp_guest_decoder *d)
{
	d->boot = NULL;
	d->heard = d->last_beat = d->asked_at = 0;
	g_clear_pointer(&d->own_clock, vp_clock_free);
	d->has_clock = d->has_started = d->ended_well = false;
	vp_buffer_clear(&d->deferred);
	g_array_set_size(d->stack_periods, 0);
	vp_kernel_decoder_clear(&d->kernel);
	vp_file_decoder_clear(&d->files);
}

void vp_guest_decoder_free(struct vp_guest_decoder *d)
{
	forget_connection(d);
	g_array_unref(d->stack_periods);
	g_hash_table_unref(d->index_of_id);
	g_free(d);
}

struct vp_guest *vp_guest_decoder_guest(const struct vp_guest_decoder *d)
{
	return d->guest;
}

void vp_guest_decoder_begin(struct vp_guest_decoder *d, uint32_t number)
{
	d->handle = (struct vp_dso_handle){ .vm = number };
	d->nested_raw = d->nested_until = 0;
	/* This capture may get what an earlier one could not. */
	const struct vp_boot *boot = vp_guest_last_boot(d->guest);
	if (!d->is_rejected && (!boot || !vp_kernel_core(vp_boot_kernel(boot))))
		vp_guest_clear_problem(d->guest);
}

void vp_guest_decoder_set_vcpu_ids(struct vp_guest_decoder *d, struct vp_cursor ids)
{
	/* The indexes are those of the guest's first VM record, and so of its first ids. */
	if (g_hash_table_size(d->index_of_id))
		return;
	for (uint32_t index = 0; index < VP_MAX_CPUS && ids.left >= sizeof(uint32_t); index++)
		g_hash_table_insert(d->index_of_id, GUINT_TO_POINTER(vp_cursor_le32(&ids)),
				    GUINT_TO_POINTER(index + 1));
}

void vp_guest_decoder_reject(struct vp_guest_decoder *d, const char *why)
{
	if (d->is_rejected)
		return;
	d->is_rejected = true;
	vp_guest_add_problem(d->guest, VP_PROBLEM_SYMBOLS, "%s", why);
	VP_EACH(const struct vp_boot, boot, vp_guest_boots(d->guest))
		vp_boot_info(boot)->is_rejected = true;
	vp_guest_info(d->guest)->known.until = VP_FOREVER;
	d->boot = NULL;
}

static void reject_malformed(struct vp_guest_decoder *d, const char *message)
{
	g_autofree char *why =
		g_strdup_printf("it was dropped: it sent a malformed %s message", message);
	vp_guest_decoder_reject(d, why);
}

static const struct vp_clock *clock_of(const struct vp_guest_decoder *d)
{
	return d->own_clock ? d->own_clock : vp_boot_clock(d->boot);
}

static uint64_t host_time(const struct vp_guest_decoder *d, uint64_t guest_time)
{
	return vp_clock_map(clock_of(d), guest_time);
}

/* perf's default clock keeps only roughly in step with the raw one. */
static uint64_t slack(const struct vp_guest_decoder *d)
{
	return d->context->options.timebase.known ? 0 : 5 * VP_SECOND + d->context->now.raw / 1000;
}

static void hear(struct vp_guest_decoder *d, uint64_t time)
{
	struct vp_span *watched = &vp_boot_info(d->boot)->watched;
	d->heard = MAX(d->heard, time);
	vp_boot_apply_events(d->boot, d->heard);
	if (d->context->is_foreign)
		return;
	if (!watched->until)
		watched->from = d->heard;
	watched->until = MAX(watched->until, MAX(d->heard, 1));
}

static bool can_check_times(const struct vp_guest_decoder *d)
{
	return d->context->now.raw && !vp_clock_is_empty(vp_boot_clock(d->boot));
}

static void note_clock_step(struct vp_guest_decoder *d)
{
	struct vp_boot_info *info = vp_boot_info(d->boot);
	if (info->clock_has_stepped)
		return;
	info->clock_has_stepped = true;
	vp_boot_stop_following(d->boot, d->heard);
	vp_guest_add_problem(d->guest, VP_PROBLEM_TASKS,
			     "its clock steps or differs between its CPUs, so its processes stay "
			     "unnamed on this connection");
}

/* Returns true for a mapped time that has not come yet. It would hold back all later events. */
static bool is_in_the_future(struct vp_guest_decoder *d, uint64_t time)
{
	if (!can_check_times(d) || time <= d->context->now.chosen + MAX_LEAD)
		return false;
	note_clock_step(d);
	return true;
}

static bool apply_welcome(struct vp_guest_decoder *d, struct vp_cursor c)
{
	(void)c;
	hear(d, host_time(d, d->welcome.now));
	return true;
}

static bool apply_heartbeat(struct vp_guest_decoder *d, struct vp_cursor c)
{
	struct vp_heartbeat beat;
	if (!vp_heartbeat_decode(&c, &beat))
		return false;
	uint64_t time = host_time(d, beat.time);
	time = is_in_the_future(d, time) ? d->heard : time;
	hear(d, time);
	if (beat.flags & VP_HEARTBEAT_SAME_KERNEL)
		vp_kernel_confirm(vp_boot_kernel(d->boot), time);
	d->has_started = true;
	d->ended_well = beat.flags & VP_HEARTBEAT_LAST;
	d->handed_over = d->own_clock && beat.flags & VP_HEARTBEAT_SAME_BOOT ? d->boot : NULL;
	return true;
}

static bool apply_started(struct vp_guest_decoder *d, struct vp_cursor c)
{
	struct vp_boot_info *info = vp_boot_info(d->boot);
	struct vp_started started;
	vp_started_decode(&c, &started);
	d->has_started = true;
	if (!(started.flags & VP_START_TASKS) || d->context->is_foreign)
		return true;
	if (!info->is_timed) {
		vp_guest_add_problem(
			d->guest, VP_PROBLEM_TASKS,
			"the recording has no clock to join the guest's on; give 'perf "
			"record' the option -k CLOCK_MONOTONIC_RAW");
	} else if (!vp_clock_is_empty(vp_boot_clock(d->boot))) {
		vp_timeline_set_cpus(vp_boot_timeline(d->boot), d->welcome.cpus);
		info->stack_period = MAX(info->stack_period, started.stack_period);
		const struct vp_stack_period first = { 0, started.stack_period };
		if (d->stack_periods->len < MAX_STACK_PERIODS)
			g_array_prepend_val(d->stack_periods, first);
	}
	return true;
}

static bool apply_tasks(struct vp_guest_decoder *d, struct vp_cursor c)
{
	for (struct vp_task_event event; c.left;) {
		if (!vp_task_event_decode(&c, &event))
			return false;
		event.time = host_time(d, event.time);
		if (is_in_the_future(d, event.time) || vp_boot_info(d->boot)->clock_has_stepped)
			continue;
		vp_boot_add_event(d->boot, &event,
				  vp_dsos_numbered(vp_boot_dsos(d->boot), event.file));
	}
	return true;
}

static bool apply_switches(struct vp_guest_decoder *d, struct vp_cursor c)
{
	uint64_t cpu;
	if (!vp_switches_cpu_decode(&c, &cpu))
		return false;
	struct vp_timeline *timeline = vp_boot_timeline(d->boot);
	/* A switch before this span shows that the agent's clock is ahead of the kernel's, which
	 * times the switches.
	 */
	const struct vp_span credible =
		can_check_times(d) ? (struct vp_span){ vp_sub_sat(d->heard, MAX_LEAD),
						       d->context->now.chosen + MAX_LEAD }
				   : VP_ALWAYS;
	struct vp_clock_line line = { 0 };
	struct vp_switch batch[VP_SWITCHES_AT_ONCE];
	for (struct vp_switch next = { 0 }; c.left;) {
		size_t count = 0;
		bool has_stepped = false;
		while (c.left && count < VP_COUNT(batch) && !has_stepped) {
			if (!vp_switch_decode(&c, &next))
				return false;
			if (!vp_span_has(line.times, next.time))
				line = vp_clock_line_at(clock_of(d), next.time);
			uint64_t time = vp_clock_line_map(&line, next.time);
			has_stepped = time < credible.from || time > credible.until;
			batch[count] = (struct vp_switch){ time, next.tid };
			count += !has_stepped;
		}
		if (!vp_boot_info(d->boot)->clock_has_stepped)
			vp_timeline_add_switches(timeline, cpu, batch, count);
		if (has_stepped)
			note_clock_step(d);
	}
	return true;
}

static bool apply_stack_period(struct vp_guest_decoder *d, struct vp_cursor c)
{
	struct vp_stack_period change;
	if (!vp_stack_period_decode(&c, &change))
		return false;
	if (d->stack_periods->len >= MAX_STACK_PERIODS)
		g_array_remove_index(d->stack_periods, 0);
	g_array_append_val(d->stack_periods, change);
	return true;
}

static bool apply_stacks(struct vp_guest_decoder *d, struct vp_cursor c)
{
	const struct vp_stack_period *periods = (void *)d->stack_periods->data;
	for (struct vp_stack stack; c.left;) {
		if (!vp_stack_decode(&c, &stack))
			return false;
		size_t earlier = vp_upper_bound(periods, d->stack_periods->len, sizeof(*periods),
						stack.time);
		stack.time = host_time(d, stack.time);
		if (earlier && periods[earlier - 1].period)
			vp_timeline_add_stack(vp_boot_timeline(d->boot), &stack,
					      periods[earlier - 1].period);
	}
	return true;
}

static int by_apic_id(const void *a, const void *b)
{
	return vp_compare(((const struct vp_cpu_report *)a)->apic_id,
			  ((const struct vp_cpu_report *)b)->apic_id);
}

/* APIC ids rise with the VMM's index, so with all vCPUs in view their rank gives the index. */
static void index_by_apic_id(GArray *cpus, const GArray *vcpu_tids)
{
	g_autoptr(GArray) indexes = g_array_new(FALSE, FALSE, sizeof(uint32_t));
	for (uint32_t index = 0; index < vcpu_tids->len; index++)
		if (g_array_index(vcpu_tids, uint32_t, index))
			g_array_append_val(indexes, index);
	g_array_sort(cpus, by_apic_id);
	struct vp_cpu_report *sorted = &g_array_index(cpus, struct vp_cpu_report, 0);
	if (indexes->len != cpus->len || sorted[cpus->len - 1].apic_id == VP_CPU_ID_UNKNOWN)
		return;
	for (guint i = 0; i < cpus->len; i++)
		sorted[i].firmware_index = g_array_index(indexes, uint32_t, i);
}

static uint32_t index_of_id(const struct vp_guest_decoder *d, uint32_t id)
{
	void *found = g_hash_table_lookup(d->index_of_id, GUINT_TO_POINTER(id));
	return found ? GPOINTER_TO_UINT(found) - 1 : VP_CPU_ID_UNKNOWN;
}

static bool apply_cpus(struct vp_guest_decoder *d, struct vp_cursor c)
{
	g_autoptr(GArray) cpus = g_array_new(FALSE, FALSE, sizeof(struct vp_cpu_report));
	bool has_indexes = false;
	for (struct vp_cpu_report cpu; c.left && cpus->len < VP_MAX_CPUS;) {
		if (!vp_cpu_report_decode(&c, &cpu))
			return false;
		if (g_hash_table_size(d->index_of_id))
			cpu.firmware_index = index_of_id(d, cpu.apic_id);
		has_indexes |= cpu.firmware_index != VP_CPU_ID_UNKNOWN;
		g_array_append_val(cpus, cpu);
	}
	if (cpus->len && !has_indexes)
		index_by_apic_id(cpus, vp_guest_info(d->guest)->vcpu_tids);
	struct vp_timeline *timeline = vp_boot_timeline(d->boot);
	uint64_t from = vp_timeline_cpus(timeline) ? d->heard : 0;
	for (guint i = 0; i < cpus->len; i++) {
		const struct vp_cpu_report *cpu = &g_array_index(cpus, struct vp_cpu_report, i);
		vp_timeline_number_vcpu(timeline, cpu->firmware_index, cpu->cpu, from);
		if (vp_timeline_cpus(timeline))
			vp_timeline_set_cpus(timeline, cpu->cpu + 1);
	}
	return true;
}

static bool apply_vmms(struct vp_guest_decoder *d, struct vp_cursor c)
{
	struct vp_vmm_list list;
	if (!vp_vmm_list_decode(&c, &list))
		return false;
	g_autoptr(GArray) pids = g_array_new(FALSE, FALSE, sizeof(uint32_t));
	for (uint32_t pid; c.left;) {
		if (pids->len == VP_MAX_VMMS || !vp_vmm_decode(&c, &pid))
			return false;
		g_array_append_val(pids, pid);
	}
	if (!vp_boot_info(d->boot)->is_timed)
		return true;
	uint64_t from = host_time(d, MAX(list.from, d->welcome.now));
	vp_nesting_set_vmms(vp_guest_nesting(d->guest), from,
			    vp_clock_error(clock_of(d), from, &VP_ALWAYS), g_steal_pointer(&pids),
			    list.is_complete);
	return true;
}

static bool apply_kallsyms(struct vp_guest_decoder *d, struct vp_cursor c)
{
	vp_kernel_decoder_add_text(&d->kernel, c);
	return true;
}

static bool apply_kernel(struct vp_guest_decoder *d, struct vp_cursor c)
{
	return vp_kernel_decoder_apply(&d->kernel, c, clock_of(d), d->guest, d->boot,
				       vp_model_symbol_pool(d->context->model),
				       d->context->options.keep_kallsyms);
}

static bool apply_file(struct vp_guest_decoder *d, struct vp_cursor c)
{
	struct vp_file_report file;
	if (!vp_file_report_decode(&c, &file) || file.number != ++d->handle.file)
		return false;
	if (!vp_dsos_add(vp_boot_dsos(d->boot), MIN(file.kind, VP_FILE_GONE), file.path, &file.id,
			 d->handle))
		vp_guest_add_problem(
			d->guest, VP_PROBLEM_TASKS,
			"it is past the limit of %d files, so code in later ones stays "
			"unnamed; record for a shorter time",
			VP_MAX_FILES);
	return true;
}

static bool apply_released(struct vp_guest_decoder *d, struct vp_cursor c)
{
	struct vp_dsos *dsos = vp_boot_dsos(d->boot);
	for (uint32_t file; c.left;) {
		if (!vp_released_decode(&c, &file))
			return false;
		struct vp_dso *dso = vp_dsos_numbered(dsos, file);
		if (dso)
			vp_dsos_release(dsos, dso, d->heard);
	}
	return true;
}

static bool apply_symbols(struct vp_guest_decoder *d, struct vp_cursor c)
{
	vp_file_decoder_add_symbols(&d->files, c);
	return true;
}

static bool apply_code_loads(struct vp_guest_decoder *d, struct vp_cursor c)
{
	vp_file_decoder_add_loads(&d->files, c);
	return true;
}

static bool apply_binary(struct vp_guest_decoder *d, struct vp_cursor c)
{
	vp_file_decoder_add_content(&d->files, c, d->context->model, d->guest);
	return true;
}

void vp_guest_decoder_set_asked(struct vp_guest_decoder *d, uint64_t time)
{
	d->asked_at = time;
}

/* Where a capture does not say when a file was asked for, the heartbeat before it comes closest. */
static bool apply_fetched(struct vp_guest_decoder *d, struct vp_cursor c)
{
	uint64_t asked_at = d->asked_at || !d->last_beat ? d->asked_at : host_time(d, d->last_beat);
	d->asked_at = 0;
	return vp_file_decoder_apply(&d->files, c, asked_at, d->context->model, d->guest, d->boot);
}

static bool apply_stopped(struct vp_guest_decoder *d, struct vp_cursor c)
{
	return vp_agent_cost_decode(&c, &vp_guest_info(d->guest)->cost);
}

static bool apply_notice(struct vp_guest_decoder *d, struct vp_cursor c)
{
	const char *text;
	vp_notice_decode(&c, &text);
	vp_guest_add_problem(d->guest, VP_PROBLEM_TASKS, "the agent says: %.400s", text);
	return true;
}

static bool apply_text(struct vp_guest_decoder *d, struct vp_cursor c)
{
	struct vp_text_piece piece;
	if (!vp_text_piece_decode(&c, &piece))
		return false;
	struct vp_guest_text *text = &vp_guest_info(d->guest)->text;
	*text = (struct vp_guest_text){ true, piece.status, d->handle, text->bytes };
	if (text->bytes >> 20 < VP_MAX_TEXT_MIB)
		text->bytes += vp_kernel_add_text(vp_boot_kernel(d->boot), piece.start, piece.bytes,
						  vp_model_scratch(d->context->model));
	return true;
}

static bool apply_os_release(struct vp_guest_decoder *d, struct vp_cursor c)
{
	return vp_os_release_decode(&c, &vp_guest_info(d->guest)->os);
}

enum order {
	AT_ONCE,  /* it has no time, and no message with one depends on its absence */
	DEFERRED, /* until the next clock pair */
	IN_TURN,  /* at once, but after all that is deferred */
};

static const struct message_handler {
	const char *name;
	bool (*apply)(struct vp_guest_decoder *d, struct vp_cursor payload);
	enum order order;
} messages[VP_MSG_AGENT_END - VP_MSG_WELCOME] = {
#define MESSAGE(name, apply, order) [VP_MSG_##name - VP_MSG_WELCOME] = { #name, apply, order }
	MESSAGE(WELCOME, apply_welcome, DEFERRED),
	MESSAGE(KALLSYMS, apply_kallsyms, AT_ONCE),
	MESSAGE(KERNEL, apply_kernel, IN_TURN),
	MESSAGE(STARTED, apply_started, DEFERRED),
	MESSAGE(HEARTBEAT, apply_heartbeat, DEFERRED),
	MESSAGE(TASKS, apply_tasks, DEFERRED),
	MESSAGE(SWITCHES, apply_switches, DEFERRED),
	MESSAGE(STACKS, apply_stacks, DEFERRED),
	MESSAGE(FILE, apply_file, AT_ONCE),
	MESSAGE(SYMBOLS, apply_symbols, AT_ONCE),
	MESSAGE(BINARY, apply_binary, AT_ONCE),
	MESSAGE(FETCHED, apply_fetched, AT_ONCE),
	MESSAGE(STOPPED, apply_stopped, IN_TURN),
	MESSAGE(NOTICE, apply_notice, AT_ONCE),
	MESSAGE(CPUS, apply_cpus, DEFERRED),
	MESSAGE(RELEASED, apply_released, DEFERRED),
	MESSAGE(STACK_PERIOD, apply_stack_period, DEFERRED),
	MESSAGE(CODE_LOADS, apply_code_loads, AT_ONCE),
	MESSAGE(TEXT, apply_text, AT_ONCE),
	MESSAGE(OS_RELEASE, apply_os_release, AT_ONCE),
	MESSAGE(VMMS, apply_vmms, DEFERRED),
#undef MESSAGE
};

static void say_what_overflowed(struct vp_guest_decoder *d)
{
	if (vp_boot_overflowed(d->boot))
		vp_guest_add_problem(
			d->guest, VP_PROBLEM_TASKS,
			"it is past the limit of %d threads, processes and maps, so its "
			"later processes stay unnamed; record for a shorter time",
			VP_MAX_TASK_OBJECTS);
	if (vp_kernel_overflowed(vp_boot_kernel(d->boot)))
		vp_guest_add_problem(
			d->guest, VP_PROBLEM_TASKS,
			"it is past the limit of %d modules and BPF programs, so later "
			"ones stay unnamed; record for a shorter time",
			VP_MAX_REGIONS);
	if (vp_timeline_overflowed(vp_boot_timeline(d->boot)))
		vp_guest_add_problem(
			d->guest, VP_PROBLEM_TASKS,
			"it is past the limit of %d MiB of switches and stacks ahead of "
			"the samples, so some of its processes stay unnamed",
			VP_MAX_TIMELINE_MIB);
}

static void apply(struct vp_guest_decoder *d, const struct message_handler *message,
		  struct vp_cursor payload)
{
	if (d->boot && !message->apply(d, payload))
		reject_malformed(d, message->name);
}

static void apply_deferred(struct vp_guest_decoder *d)
{
	if (!d->deferred.len)
		return;
	for (struct vp_cursor c = vp_buffer_cursor(&d->deferred); c.left;) {
		const struct message_handler *message = &messages[vp_cursor_u8(&c)];
		uint32_t len = vp_cursor_le32(&c);
		apply(d, message, vp_cursor_over(vp_cursor_bytes(&c, len), len));
	}
	d->deferred.len = 0;
	if (d->boot)
		say_what_overflowed(d);
}

static void disconnect(struct vp_guest_decoder *d)
{
	apply_deferred(d);
	if (d->boot) {
		vp_boot_stop_following(d->boot, d->heard);
		vp_nesting_set_vmms(vp_guest_nesting(d->guest), d->heard, 0, NULL, false);
		vp_dsos_release_all(vp_boot_dsos(d->boot), d->heard);
		/* A capture that ended in order is taken to hold afterwards too. */
		struct vp_boot_info *info = vp_boot_info(d->boot);
		if (!d->ended_well && !d->context->is_foreign)
			info->life.until = vp_add_sat(info->watched.until, slack(d));
	}
	forget_connection(d);
	vp_guest_info(d->guest)->known.until = VP_FOREVER;
}

/* The last boot with that id counts, since a reverted guest has several. */
static struct vp_boot *find_boot(const struct vp_guest_decoder *d, const char *boot_id)
{
	struct vp_boot *found = NULL;
	VP_EACH(struct vp_boot, boot, vp_guest_boots(d->guest))
		if (!g_strcmp0(vp_boot_info(boot)->boot_id, boot_id))
			found = boot;
	return found;
}

/* RAM may show no id for a boot, or not yet. The boot then takes the one that its agent gives. */
static struct vp_boot *take_over_boot(struct vp_guest_decoder *d, const char *boot_id)
{
	struct vp_boot *boot = g_steal_pointer(&d->handed_over), *known = find_boot(d, boot_id);
	if (known || !boot)
		return known;
	g_free(vp_boot_info(boot)->boot_id);
	vp_boot_info(boot)->boot_id = g_strdup(boot_id);
	return boot;
}

static struct vp_boot *add_boot(struct vp_guest_decoder *d, const struct vp_welcome *welcome)
{
	struct vp_boot *boot = vp_guest_add_boot(d->guest);
	struct vp_boot_info *info = vp_boot_info(boot);
	info->boot_id = vp_printable(welcome->boot_id, VP_MAX_ID);
	info->release = vp_printable(welcome->release, VP_MAX_ID);
	info->arch = vp_printable(welcome->arch, VP_MAX_ID);
	/* While a guest boots, modules come and go at the same addresses. */
	if (vp_guest_info(d->guest)->boots_seen > 1)
		vp_kernel_distrust_past(vp_boot_kernel(boot));
	return boot;
}

/* Without a clock in common, a sample cannot be given to one of several boots. */
static void check_boots_are_distinct(struct vp_guest_decoder *d)
{
	if (vp_guest_info(d->guest)->boots_seen < 2)
		return;
	if (!d->context->options.timebase.known)
		vp_guest_decoder_reject(d,
					"it rebooted, and the recording has no clock to tell when; "
					"give 'perf record' the option -k CLOCK_MONOTONIC_RAW");
	VP_EACH(const struct vp_boot, boot, vp_guest_boots(d->guest))
		if (!vp_boot_info(boot)->is_timed)
			vp_guest_decoder_reject(d,
						"the capture has several boots of it, and is from "
						"another host or boot than the recording");
}

static void connect_to_boot(struct vp_guest_decoder *d, struct vp_cursor c)
{
	disconnect(d);
	struct vp_welcome welcome;
	if (!vp_welcome_decode(&c, &welcome))
		reject_malformed(d, "WELCOME");
	if (d->is_rejected)
		return;
	d->welcome = (struct vp_welcome){ .cpus = welcome.cpus, .now = welcome.now };
	d->handle.connection++;
	d->handle.file = 0;
	VP_EACH(const struct vp_boot, boot, vp_guest_boots(d->guest))
		vp_boot_info(boot)->life.until = vp_boot_info(boot)->watched.until;

	g_autofree char *boot_id = vp_printable(welcome.boot_id, VP_MAX_ID);
	struct vp_boot *known = take_over_boot(d, boot_id);
	if (!vp_guest_has_room_for(d->guest, known)) {
		vp_guest_add_problem(
			d->guest, VP_PROBLEM_SYMBOLS,
			"it is past the limit of %d boots or %d MiB for them, so later "
			"ones stay unnamed",
			VP_MAX_BOOTS, VP_MAX_OTHER_BOOTS_MIB);
		return;
	}
	d->boot = known ? known : add_boot(d, &welcome);
	vp_guest_resume_boot(d->guest, d->boot);
	struct vp_boot_info *info = vp_boot_info(d->boot);
	info->life.until = VP_FOREVER;
	info->clock_has_stepped = false;
	info->is_timed &= d->context->options.timebase.known && !d->context->is_foreign;
	/* The VM may have been migrated or restored, so its symbols count as copied files do. */
	if (d->context->is_foreign)
		vp_guest_add_problem(
			d->guest, VP_PROBLEM_TASKS,
			"the capture is from another host, or another boot of the host, "
			"than the recording. Only its kernel symbols are used, if the "
			"samples fit them");
	check_boots_are_distinct(d);
}

void vp_guest_decoder_feed(struct vp_guest_decoder *d, uint16_t type, struct vp_cursor payload)
{
	if (type == VP_MSG_WELCOME)
		connect_to_boot(d, payload);
	size_t index = (size_t)type - VP_MSG_WELCOME;
	if (!d->boot || index >= VP_COUNT(messages) || !messages[index].apply)
		return;
	struct vp_heartbeat beat;
	if (type == VP_MSG_HEARTBEAT && vp_heartbeat_decode((struct vp_cursor[]){ payload }, &beat))
		d->last_beat = beat.time;
	const struct message_handler *message = &messages[index];
	if (message->order == DEFERRED && d->deferred.len + payload.left < MAX_DEFERRED_BYTES) {
		vp_buffer_u8(&d->deferred, index);
		vp_buffer_le32(&d->deferred, payload.left);
		vp_buffer_put(&d->deferred, payload.at, payload.left);
		return;
	}
	if (message->order != AT_ONCE)
		apply_deferred(d);
	apply(d, message, payload);
	if (d->boot && message->order != AT_ONCE)
		say_what_overflowed(d);
}

/* A boot began when its clock read 0. */
static void date_boot(struct vp_guest_decoder *d)
{
	const struct vp_capture_context *context = d->context;
	const struct vp_timebase *timebase = &context->options.timebase;
	uint64_t began = host_time(d, 0);
	vp_boot_info(d->boot)->life.from = vp_sub_sat(began, slack(d));
	if (!timebase->known && timebase->written_at && began &&
	    began + context->now.real > timebase->written_at + context->now.raw)
		vp_guest_decoder_reject(d,
					"the guest has booted since the recording was written, so "
					"its symbols have moved");
}

/* Pairs that the host took itself say nothing of the guest's clock, which an agent may yet join in
 * the same boot. */
static void set_own_clock(struct vp_guest_decoder *d, const struct vp_clock_record *pair)
{
	bool is_new = !d->own_clock && !vp_boot_info(d->boot)->watched.until;
	vp_clock_free(d->own_clock);
	d->own_clock = vp_clock_new();
	vp_clock_add(d->own_clock, pair->guest_time, pair->host_time, 0);
	if (is_new && !d->context->is_foreign)
		date_boot(d);
	apply_deferred(d);
}

/* A guest that was reverted to a snapshot keeps its boot id, and lives its past again. */
static void branch_boot(struct vp_guest_decoder *d, uint64_t time)
{
	struct vp_boot_info *old = vp_boot_info(d->boot);
	old->life.until = old->watched.until;
	if (!vp_guest_has_room_for(d->guest, NULL)) {
		d->boot = NULL;
		return;
	}
	d->boot = add_boot(d, &(struct vp_welcome){ .boot_id = old->boot_id,
						    .release = old->release,
						    .arch = old->arch });
	struct vp_boot_info *info = vp_boot_info(d->boot);
	info->life = (struct vp_span){ time, VP_FOREVER };
	info->is_timed = old->is_timed;
}

/* /proc/uptime is another clock than the agent's, and so proves nothing. */
static bool is_reverted(const struct vp_guest_decoder *d, const struct vp_clock_record *pair)
{
	return pair->source != VP_CLOCK_UPTIME && vp_boot_info(d->boot)->is_timed &&
	       vp_clock_has_gone_back(vp_boot_clock(d->boot), pair->guest_time, pair->host_time,
				      vp_add_sat(pair->error, VP_SECOND));
}

void vp_guest_decoder_add_clock(struct vp_guest_decoder *d, const struct vp_clock_record *pair)
{
	static const char *const sources[] = { "round trips", "ptp_kvm", "/proc/uptime",
					       "TSC offset" };
	if (!d->boot)
		return;
	if (pair->source == VP_CLOCK_HOST) {
		set_own_clock(d, pair);
		return;
	}
	bool is_first = vp_clock_is_empty(vp_boot_clock(d->boot));
	if (is_reverted(d, pair)) {
		if (d->has_clock)
			note_clock_step(d);
		else
			branch_boot(d, pair->host_time);
	}
	if (!d->boot)
		return;
	d->has_clock = true;
	struct vp_clock *clock = vp_boot_clock(d->boot);
	vp_clock_add(clock, pair->guest_time, pair->host_time, pair->error);
	vp_boot_info(d->boot)->clock_source =
		pair->source < VP_COUNT(sources) ? sources[pair->source] : "unknown";
	if (is_first && !d->context->is_foreign)
		date_boot(d);
	apply_deferred(d);
}

/* Without a clock in common, all that counts is whether the VM has ever run a nested guest. */
void vp_guest_decoder_add_nested_runs(struct vp_guest_decoder *d, struct vp_nested_runs runs,
				      const struct vp_clock *raw)
{
	/* A time that is mapped again after a later pair of clocks could move, and leave a gap. */
	const struct vp_span mapped = { runs.times.from == d->nested_raw
						? d->nested_until
						: vp_clock_map(raw, runs.times.from),
					vp_clock_map(raw, runs.times.until) };
	d->nested_raw = runs.times.until;
	d->nested_until = mapped.until;
	bool is_timed = d->context->options.timebase.known && !d->context->is_foreign;
	runs.times = is_timed ? mapped : (struct vp_span){ 0, 0 };
	vp_nesting_add_runs(vp_guest_nesting(d->guest), &runs);
}

void vp_guest_decoder_catch_up(struct vp_guest_decoder *d, int64_t lead)
{
	if (!d->boot)
		return;
	/* An agent's clock is measured before it is put to work. */
	if (d->has_started || !vp_clock_is_empty(vp_boot_clock(d->boot)))
		apply_deferred(d);
	if (!d->boot)
		return;
	uint64_t heard = d->nested_until ? MIN(d->heard, d->nested_until) : d->heard;
	uint64_t watermark = vp_boot_info(d->boot)->is_timed ? heard
			     : lead < 0			     ? vp_add_sat(heard, -(uint64_t)lead)
							     : vp_sub_sat(heard, (uint64_t)lead);
	vp_guest_info(d->guest)->known.until = d->has_started ? watermark : 0;
}

void vp_guest_decoder_end(struct vp_guest_decoder *d)
{
	disconnect(d);
	d->handed_over = NULL;
}
