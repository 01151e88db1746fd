/* The source that needs nothing in the guest but qemu-ga, and names only the kernel. */
#include "host/source/qga_files.h"
#include "host/source/qga_kernel.h"
#include "host/source/table.h"

#define CHECK_INTERVAL (2 * VP_SECOND)

struct qga_reader {
	const struct vp_source_context *context;
	struct vp_qga *qga;
	struct vp_qga_kernel *kernel;
	uint64_t check_at;
};

static struct vp_probe probe(const struct vp_vm *vm, const struct vp_domain_facts *facts,
			     const struct vp_collect_options *options)
{
	(void)options;
	struct vp_probe result = vp_probe_qga(vm, facts);
	if (result.availability == VP_AVAILABLE) {
		result.reason = "qemu-ga, for kernel names";
		result.steps = "read the kernel's files through qemu-ga, which changes nothing in "
			       "the guest.";
	}
	return result;
}

static int open_reader(struct vp_source_context *context, void **state, struct vp_failure *failure)
{
	struct vp_qga *qga = NULL;
	VP_TRY(vp_connection_qga(context->connection, &qga, failure));
	if (vp_qga_require(qga, vp_qga_reading, failure) < 0) {
		struct vp_error why_no_files = failure->error;
		return vp_fail(failure, VP_DEGRADE,
			       "no agent could be started (%.300s) and no file read (%.300s). "
			       "Install the package virt-perf-agent in the guest, or allow these "
			       "commands; see 'virt-perf doctor'",
			       context->why_no_better, why_no_files.message);
	}
	context->access_method = "qemu-ga alone";
	struct qga_reader *r = g_new(struct qga_reader, 1);
	*r = (struct qga_reader){ context, qga,
				  vp_qga_kernel_new(qga, context->capture, context->number), 0 };
	vp_qga_kernel_count_time(r->kernel, context->setup_time);
	if (context->options.names_as_it_goes)
		vp_qga_kernel_follow_without_end(r->kernel);
	*state = r;
	return 0;
}

/* Others, such as backups, need the socket in between. */
static int rest(struct qga_reader *r, int result)
{
	vp_qga_release(r->qga);
	r->check_at = vp_now() + CHECK_INTERVAL;
	return result;
}

static int snapshot(void *state, struct vp_failure *failure)
{
	struct qga_reader *r = state;
	int result =
		rest(r, vp_qga_kernel_snapshot(r->kernel, !r->context->options.follow, failure));
	return result < 0 ? vp_error_prefix(&failure->error, result,
					    "cannot read its kernel's symbols")
			  : 0;
}

/* A check that fails only widens the gap between two sightings of the modules. */
static int poll_reader(void *state, struct vp_failure *failure)
{
	struct qga_reader *r = state;
	vp_wait_for_fd(-1, 0, r->check_at, r->context->wake_fd);
	if (vp_now() < r->check_at)
		return 0;
	int result = vp_connection_refresh(r->context->connection, failure);
	if (result < 0 && failure->recovery == VP_DROP)
		return result;
	if (rest(r, result < 0 ? result : vp_qga_kernel_check(r->kernel, failure)) < 0)
		vp_detail_vm(r->context->vm->name, "%s", failure->error.message);
	return 0;
}

/* Modules and BPF programs keep their names only if they are the same at both ends. */
static int stop(void *state, struct vp_failure *failure)
{
	struct qga_reader *r = state;
	if (!r->context->options.follow)
		return 0;
	int result = rest(r, vp_qga_kernel_snapshot(r->kernel, true, failure));
	return result < 0 ? vp_error_prefix(&failure->error, result,
					    "what it had sent is used, but then")
			  : 0;
}

static void close_reader(void *state)
{
	struct qga_reader *r = state;
	vp_qga_kernel_free(r->kernel);
	vp_qga_release(r->qga);
	g_free(r);
}

const struct vp_source vp_qga_source = {
	.name = "qemu-ga",
	.gives = VP_GIVES_KERNEL,
	.route = VP_VIA_QGA,
	.probe = probe,
	.open = open_reader,
	.snapshot = snapshot,
	.poll = poll_reader,
	.stop = stop,
	.close = close_reader,
};
