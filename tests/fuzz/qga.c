#include "host/source/deploy.h"
#include "host/source/qga_kernel.h"
#include "tests/fuzz/fuzz.h"

#include <stdlib.h>

/* Answers the synchronisation as qemu-ga would, and everything else from the input. */
struct scripted {
	struct vp_transport transport;
	struct vp_cursor replies;
	char synchronised[48];
};

static int take_request(struct vp_transport *transport, const void *data, size_t len,
			uint64_t deadline)
{
	(void)deadline;
	struct scripted *s = (struct scripted *)transport;
	const char *id = memmem(data, len, "\"id\":", 5);
	if (id)
		snprintf(s->synchronised, sizeof(s->synchronised), "\xff{\"return\":%lu}\n",
			 strtoul(id + 5, NULL, 10));
	return (int)len;
}

static int give_reply(struct vp_transport *transport, void *data, size_t capacity,
		      uint64_t deadline, int wake_fd)
{
	(void)deadline, (void)wake_fd;
	struct scripted *s = (struct scripted *)transport;
	size_t len = strlen(s->synchronised);
	memcpy(data, s->synchronised, len);
	s->synchronised[0] = '\0';
	if (len || !s->replies.left)
		return len ? (int)len : -EPIPE;
	len = MIN(capacity, s->replies.left);
	memcpy(data, vp_cursor_bytes(&s->replies, len), len);
	return (int)len;
}

static void keep(struct vp_transport *transport)
{
	(void)transport;
}

static void read_kernel(struct vp_qga *qga, struct vp_failure *failure)
{
	struct vp_capture *capture = vp_capture_new(-1, "");
	struct vp_qga_kernel *kernel = vp_qga_kernel_new(qga, capture, 1);
	vp_qga_kernel_snapshot(kernel, true, failure);
	vp_qga_kernel_free(kernel);
	vp_capture_free(capture);
}

static void deploy(struct vp_qga *qga, struct vp_failure *failure)
{
	struct vp_deployment *deployment = NULL;
	g_setenv("VIRT_PERF_AGENT", "/dev/null", TRUE);
	if (vp_deployment_start(qga, false, &deployment, failure) < 0)
		return;
	for (int round = 0; round < 3; round++)
		vp_deployment_poll(deployment);
	assert_harmless(vp_deployment_complaint(deployment));
	vp_deployment_free(deployment);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	struct scripted guest = { { take_request, give_reply, keep },
				  vp_cursor_over(data, size),
				  "" };
	struct vp_vm *vm = vp_vm_new("fuzz", 0, VP_VM_CHOSEN);
	struct vp_watchdog *watchdog = vp_watchdog_new(vm, 10 * VP_MS);
	struct vp_qga *qga = vp_qga_on_transport(&guest.transport, watchdog);
	struct vp_failure failure = { 0 };
	if (vp_qga_greet(qga, &failure) == 0) {
		if (vp_qga_require(qga, vp_qga_deploying, &failure) < 0)
			read_kernel(qga, &failure);
		else
			deploy(qga, &failure);
	}
	assert_harmless(failure.error.message);
	vp_qga_free(qga);
	vp_watchdog_free(watchdog);
	vp_vm_free(vm);
	return 0;
}
