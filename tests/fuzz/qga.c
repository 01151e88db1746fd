#include "host/source/qga_commands.h"
#include "host/source/qga_kernel.h"
#include "tests/fuzz/fuzz.h"

#include <stdlib.h>

/* Answers the synchronisation as qemu-ga would, and everything else from the input. */
struct scripted {
	struct vp_channel channel;
	struct vp_cursor replies;
	char synchronised[48];
};

static int take_request(struct vp_channel *channel, const void *data, size_t len, uint64_t deadline)
{
	(void)deadline;
	struct scripted *s = (struct scripted *)channel;
	const char *id = memmem(data, len, "\"id\":", 5);
	if (id)
		snprintf(s->synchronised, sizeof(s->synchronised), "\xff{\"return\":%lu}\n",
			 strtoul(id + 5, NULL, 10));
	return 0;
}

static int give_reply(struct vp_channel *channel, void *data, size_t capacity, uint64_t deadline)
{
	(void)deadline;
	struct scripted *s = (struct scripted *)channel;
	size_t len = strlen(s->synchronised);
	memcpy(data, s->synchronised, len);
	s->synchronised[0] = '\0';
	if (len || !s->replies.left)
		return len ? (int)len : -EPIPE;
	len = MIN(capacity, s->replies.left);
	memcpy(data, vp_cursor_bytes(&s->replies, len), len);
	return (int)len;
}

static void keep(struct vp_channel *channel)
{
	(void)channel;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	struct scripted guest = { { take_request, give_reply, keep },
				  vp_cursor_over(data, size),
				  "" };
	VP_AUTO(vp_qga_freep) struct vp_qga *qga = vp_qga_on_channel(&guest.channel, 10 * VP_MS);
	struct vp_qga_kernel kernel = { .qga = qga, .capture = vp_capture_new(-1, ""), .vm = 1 };
	struct vp_error err = { "" };
	g_autofree char *output = NULL;
	if (vp_qga_greet(qga, &err) == 0 && !vp_qga_is_windows(qga)) {
		if (vp_qga_require(qga, vp_qga_deploying, &err) < 0)
			vp_qga_kernel_snapshot(&kernel, true, &err);
		else if (vp_qga_write_file(qga, "/x", vp_cursor_over("abc", 3), &err) == 0 &&
			 vp_qga_run_script(qga, "", "", &output, &err) == 0)
			assert_harmless(output);
	}
	assert_harmless(err.message);
	vp_capture_free(kernel.capture);
	return 0;
}
