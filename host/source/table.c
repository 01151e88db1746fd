/* The table of sources, and the questions about a VM that its rows answer without touching it. */
#include "host/source/table.h"

const struct vp_source *const vp_sources[] = {
	&vp_relay_source,  &vp_running_agent_source, &vp_deployed_agent_source,
	&vp_memory_source, &vp_qga_source,	     NULL,
};

#define EACH_ROW(row) \
	for (const struct vp_source *const *row = vp_sources; *row; row++) /* NOLINT */

const struct vp_source *vp_source_find(enum vp_source_route route, unsigned gives)
{
	const struct vp_source *found = NULL;
	EACH_ROW(row)
	if ((*row)->route == route && ((*row)->gives & gives) == gives)
		found = *row;
	return found;
}

/* These routes change nothing in a guest that its owner has not set up for them. */
static bool serves_unchosen_vms(const struct vp_source *source)
{
	return source->route == VP_VIA_RELAY || source->route == VP_VIA_AGENT;
}

static struct vp_probe probe_row(const struct vp_source *source, const struct vp_vm *vm,
				 const struct vp_domain_facts *facts,
				 const struct vp_collect_options *options)
{
	if (facts->paused && (source->route == VP_VIA_AGENT || source->route == VP_VIA_QGA))
		return (struct vp_probe){ .availability = VP_NOT_RUNNING, .reason = "paused" };
	return source->probe(vm, facts, options);
}

bool vp_source_is_permitted(const struct vp_source *source, const struct vp_source_context *context)
{
	if (source->route == VP_VIA_RELAY)
		return true;
	return (context->vm->role == VP_VM_CHOSEN || serves_unchosen_vms(source)) &&
	       !context->options.touches_no_guest && !vp_connection_is_relayed(context->connection);
}

struct vp_probe vp_source_probe(const struct vp_source *source,
				const struct vp_source_context *context)
{
	if (!vp_source_is_permitted(source, context))
		return (struct vp_probe){ .availability = VP_NOT_ALLOWED, .reason = "not chosen" };
	return probe_row(source, context->vm, vp_connection_facts(context->connection),
			 &context->options);
}

const char *vp_sources_hint(const struct vp_vm *vm, const struct vp_collect_options *options)
{
	const char *hint = NULL;
	EACH_ROW(row)
	hint = hint ? hint : probe_row(*row, vm, &vm->facts, options).hint;
	return hint;
}

bool vp_vm_is_asked(const struct vp_vm *vm)
{
	if (vm->refusal || vm->role == VP_VM_BYSTANDER)
		return false;
	const struct vp_collect_options plain = { 0 };
	bool is_asked = vm->role == VP_VM_CHOSEN;
	EACH_ROW(row)
	is_asked = is_asked || (serves_unchosen_vms(*row) &&
				(*row)->probe(vm, &vm->facts, &plain).availability == VP_AVAILABLE);
	return is_asked;
}

static void add_step(struct vp_access *access, const char *steps)
{
	bool first = !access->steps[0];
	g_strlcat(access->steps, first ? "" : " If that fails, ", sizeof(access->steps));
	g_strlcat(access->steps, steps, sizeof(access->steps));
	access->steps[0] = g_ascii_toupper(access->steps[0]);
}

struct vp_access vp_access_for(const struct vp_vm *vm, const struct vp_collect_options *options)
{
	struct vp_access access = { 0 };
	const char *reason = vm->refusal && vm->role == VP_VM_CHOSEN ? vm->refusal : NULL;
	const char *hazard = NULL;
	bool taints = false;
	for (const struct vp_source *const *row = reason ? NULL : vp_sources; row && *row; row++) {
		struct vp_probe probe = probe_row(*row, vm, &vm->facts, options);
		reason = access.source ? reason : probe.reason;
		hazard = probe.availability == VP_UNSAFE ? probe.reason : hazard;
		if (probe.availability != VP_AVAILABLE)
			continue;
		access.source = access.source ? access.source : *row;
		taints |= probe.taints;
		add_step(&access, probe.steps);
		if ((*row)->route == VP_VIA_RELAY ||
		    (vm->role == VP_VM_IF_AGENT && serves_unchosen_vms(*row)))
			break;
	}
	g_strlcpy(access.summary, reason, sizeof(access.summary));
	if (!access.source)
		add_step(&access, "nothing. Its samples stay unnamed.");
	size_t len = strlen(access.steps);
	if (hazard)
		len += (size_t)g_snprintf(access.steps + len, sizeof(access.steps) - len,
					  " No channel is hot-plugged, since %s.", hazard);
	if (access.source)
		g_strlcpy(access.steps + len,
			  taints ? " Through qemu-ga, libvirt marks the domain as tainted "
				   "(custom-ga-command) in its log until the VM stops; nothing "
				   "else lasts."
				 : " Nothing lasts.",
			  sizeof(access.steps) - len);
	return access;
}
