#include "host/source/source.h"

#include "common/messages.h"
#include "host/source/relay.h"

#include <sys/eventfd.h>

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
		.history = g_new0(struct vp_source_history, 1),
		.gives = VP_GIVES_ALL,
		.wake_fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK),
	};
}

void vp_source_context_clear(struct vp_source_context *context)
{
	vp_watchdog_free(context->watchdog);
	vp_rate_limits_free(context->limits);
	vp_fetch_queue_free(context->fetches);
	g_free(context->history);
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

struct vp_wants vp_source_wants(const struct vp_source_context *context)
{
	if (context->relay)
		return vp_relay_wants(context->relay);
	const struct vp_collect_options *options = &context->options;
	bool tasks = options->follow && !options->kernel_only;
	return (struct vp_wants){ tasks, options->whole_files, tasks ? options->stack_hz : 0 };
}

void vp_source_claim(struct vp_source_context *context)
{
	if (context->claim)
		context->claim(context);
	vp_fetch_queue_begin_connection(
		context->fetches, vp_capture_connections(context->capture, context->number) + 1);
}

void vp_source_offer_text(const struct vp_source_context *context, uint8_t status)
{
	if (!vp_source_wants(context).binaries)
		return;
	VP_AUTO_BUFFER payload = { 0 };
	vp_text_piece_encode(&(struct vp_text_piece){ .status = status }, &payload);
	vp_capture_put(context->capture, context->number, VP_MSG_TEXT, payload.data, payload.len);
}
