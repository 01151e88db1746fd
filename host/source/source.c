#include "host/source/source.h"

#include "common/messages.h"

#include <sys/eventfd.h>

const struct vp_source *const vp_sources[] = {
	&vp_shared_source, &vp_running_agent_source, &vp_deployed_agent_source,
	&vp_memory_source, &vp_qga_source,	     NULL,
};

void vp_source_context_init(struct vp_source_context *context, const struct vp_vm *vm,
			    const struct vp_collect_options *options, struct vp_capture *capture,
			    uint32_t number)
{
	*context = (struct vp_source_context){
		.vm = vm,
		.options = *options,
		.watchdog = vp_watchdog_new(vm, options->timeout),
		.capture = capture,
		.number = number,
		.limits = vp_rate_limits_new(),
		.fetches = vp_fetch_queue_new(),
		.wake_fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK),
	};
}

void vp_source_context_clear(struct vp_source_context *context)
{
	vp_watchdog_free(context->watchdog);
	vp_rate_limits_free(context->limits);
	vp_fetch_queue_free(context->fetches);
	vp_closep(&context->wake_fd);
}

struct vp_probe vp_probe_qga(const struct vp_vm *vm, const struct vp_domain_facts *facts)
{
	if (vm->qga_socket || facts->qga == VP_CHANNEL_OPEN)
		return (struct vp_probe){ .availability = VP_AVAILABLE, .taints = !vm->qga_socket };
	if (facts->qga == VP_CHANNEL_CLOSED)
		return (struct vp_probe){ .availability = VP_NOT_RUNNING,
					  .reason = "no agent, and qemu-ga is not running" };
	return (struct vp_probe){ .availability = VP_NO_CHANNEL,
				  .reason = vm->uuid ? "no agent and no qemu-ga channel"
						     : "no known socket of an agent or qemu-ga" };
}

static struct vp_probe probe_row(const struct vp_source *source, const struct vp_vm *vm,
				 const struct vp_domain_facts *facts,
				 const struct vp_collect_options *options)
{
	if (facts->paused && !source->works_while_paused)
		return (struct vp_probe){ .availability = VP_NOT_RUNNING, .reason = "paused" };
	return source->probe(vm, facts, options);
}

struct vp_probe vp_source_probe(const struct vp_source *source,
				const struct vp_source_context *context)
{
	bool touches_guest = source != &vp_shared_source;
	if ((!source->needs_no_choice && context->vm->role != VP_VM_CHOSEN) ||
	    (touches_guest && context->options.touches_no_guest))
		return (struct vp_probe){ .availability = VP_NOT_ALLOWED, .reason = "not chosen" };
	if (touches_guest && vp_connection_is_shared(context->connection))
		return (struct vp_probe){ .availability = VP_NOT_ALLOWED,
					  .reason = "another virt-perf is at work on it" };
	return probe_row(source, context->vm, vp_connection_facts(context->connection),
			 &context->options);
}

bool vp_memory_would_serve(const struct vp_vm *vm, const struct vp_collect_options *options)
{
	return vp_memory_source.probe(vm, &vm->facts, options).availability == VP_NOT_ALLOWED;
}

bool vp_vm_is_asked(const struct vp_vm *vm)
{
	if (vm->refusal || vm->role == VP_VM_BYSTANDER)
		return false;
	bool is_asked = vm->role == VP_VM_CHOSEN;
	for (const struct vp_source *const *row = vp_sources; !is_asked && (*row)->needs_no_choice;
	     row++)
		is_asked = (*row)->probe(vm, &vm->facts, &(struct vp_collect_options){ 0 })
				   .availability == VP_AVAILABLE;
	return is_asked;
}

static int none_is_available(const struct vp_vm *vm, const struct vp_probe *last,
			     struct vp_failure *failure)
{
	if (vm->facts.paused)
		return vp_fail(failure, VP_DROP, VP_PAUSED, vm->name);
	if (last->availability == VP_NOT_RUNNING)
		return vp_fail(failure, VP_DEGRADE,
			       "qemu-ga does not run in it. Wait if it is booting, else install "
			       "and start qemu-guest-agent there");
	if (!vm->uuid)
		return vp_fail(failure, VP_DEGRADE,
			       "it has %s; give one, as 'virt-perf doctor --process %u' shows",
			       last->reason, vm->pid);
	return vp_fail(failure, VP_DEGRADE,
		       "it has %s; 'virt-perf doctor --vm %s' shows how to add one", last->reason,
		       vm->name);
}

int vp_sources_open(struct vp_source_context *context, const struct vp_source *last,
		    const struct vp_source **source, void **state, struct vp_failure *failure)
{
	const struct vp_vm *vm = context->vm;
	struct vp_error why = { "" };
	struct vp_probe probe = { 0 };
	bool tried = false;
	last = vm->role == VP_VM_CHOSEN ? last : &vp_running_agent_source;
	last = vp_connection_is_shared(context->connection) ? &vp_shared_source : last;
	for (const struct vp_source *const *row = vp_sources; *row; row++) {
		probe = vp_source_probe(*row, context);
		if (probe.availability == VP_AVAILABLE) {
			context->why_no_better = why.message;
			int r = (*row)->open(context, state, failure);
			context->why_no_better = NULL;
			if (r == 0)
				*source = *row;
			else
				vp_setup_time_end(context->setup_time);
			if (r == 0 || failure->recovery != VP_DEGRADE)
				return r;
			/* The RAM's failure does not say why the agent has failed before it. */
			if (*row == &vp_memory_source)
				vp_error_prepend(&failure->error,
						 "no agent (%.400s), and no names from its RAM",
						 why.message);
			why = failure->error;
			tried = true;
		} else if (*row != &vp_memory_source) {
			vp_error_format(&why, "%s", probe.reason);
		}
		if (*row == last)
			return tried ? vp_failure_set(failure, VP_DEGRADE)
				     : vp_fail(failure, VP_DEGRADE, "%s", why.message);
	}
	return tried ? vp_failure_set(failure, VP_DEGRADE) : none_is_available(vm, &probe, failure);
}

static void add_step(struct vp_plan *plan, const char *steps)
{
	bool first = !plan->steps[0];
	g_strlcat(plan->steps, first ? "" : " If that fails, ", sizeof(plan->steps));
	g_strlcat(plan->steps, steps, sizeof(plan->steps));
	plan->steps[0] = g_ascii_toupper(plan->steps[0]);
}

struct vp_plan vp_plan_for(const struct vp_vm *vm, const struct vp_collect_options *options)
{
	struct vp_plan plan = { 0 };
	const char *reason = vm->refusal && vm->role == VP_VM_CHOSEN ? vm->refusal : NULL;
	const char *hazard = NULL;
	bool taints = false;
	for (const struct vp_source *const *row = reason ? NULL : vp_sources; row && *row; row++) {
		struct vp_probe probe = probe_row(*row, vm, &vm->facts, options);
		reason = plan.source ? reason : probe.reason;
		hazard = probe.availability == VP_UNSAFE ? probe.reason : hazard;
		if (probe.availability != VP_AVAILABLE)
			continue;
		plan.source = plan.source ? plan.source : *row;
		taints |= probe.taints;
		add_step(&plan, probe.steps);
		if (*row == &vp_shared_source ||
		    (vm->role == VP_VM_IF_AGENT && (*row)->needs_no_choice))
			break;
	}
	g_strlcpy(plan.summary, reason, sizeof(plan.summary));
	if (!plan.source)
		add_step(&plan, "nothing. Its samples stay unnamed.");
	size_t len = strlen(plan.steps);
	if (hazard)
		len += (size_t)g_snprintf(plan.steps + len, sizeof(plan.steps) - len,
					  " No channel is hot-plugged, since %s.", hazard);
	if (plan.source)
		g_strlcpy(plan.steps + len,
			  taints ? " Through qemu-ga, libvirt marks the domain as tainted "
				   "(custom-ga-command) in its log until the VM stops; nothing "
				   "else lasts."
				 : " Nothing lasts.",
			  sizeof(plan.steps) - len);
	return plan;
}

uint32_t vp_source_add_vm(struct vp_capture *capture, const struct vp_vm *vm)
{
	uint32_t number = vm->uuid ? vp_capture_add_domain(capture, vm->pid, vm->name,
							   vm->vcpu_tids, vm->uuid)
				   : vp_capture_add_vm(capture, vm->pid, vm->name, vm->vcpu_tids);
	if (vm->vcpu_ids->len)
		vp_capture_put(capture, number, VP_CAPTURE_VCPU_IDS, vm->vcpu_ids->data,
			       vm->vcpu_ids->len * sizeof(uint32_t));
	if (vm->refusal)
		vp_capture_put_text(capture, number, VP_CAPTURE_PROBLEM, vm->refusal);
	return number;
}

void vp_source_offer_text(const struct vp_source_context *context, uint8_t status)
{
	if (!context->options.whole_files)
		return;
	VP_AUTO_BUFFER payload = { 0 };
	vp_text_piece_encode(&(struct vp_text_piece){ .status = status }, &payload);
	vp_capture_put(context->capture, context->number, VP_MSG_TEXT, payload.data, payload.len);
}
