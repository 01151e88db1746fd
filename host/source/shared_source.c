/* The source for a guest that a `monitor` or `top` follows. An agent serves one host program at a
 * time, so this copies the other run's capture as it grows, and asks that run for files. */
#include "host/source/shared_source.h"

#include "common/messages.h"
#include "host/source/source.h"
#include "host/vm/lock.h"

#include <fcntl.h>

#define LOOK_INTERVAL (100 * VP_MS)
#define FETCHES_AHEAD 16

struct copier {
	struct vp_source_context *context;
	char *path;
	struct vp_capture_reader *reader;
	int requests;
	GHashTable *awaited; /* files */
	bool serves_early;
	uint64_t heartbeats;
	struct vp_heartbeat last_beat;
	bool has_stopped;
};

static struct vp_probe probe(const struct vp_vm *vm, const struct vp_domain_facts *facts,
			     const struct vp_collect_options *options)
{
	(void)facts, (void)options;
	g_autofree char *path = vp_vm_shared_capture(vm);
	if (!path)
		return (struct vp_probe){ .availability = VP_NOT_RUNNING,
					  .reason = "no other virt-perf follows it" };
	return (struct vp_probe){ .availability = VP_AVAILABLE,
				  .reason = "the monitor or top that follows it",
				  .steps = "share what another virt-perf learns of it." };
}

static void close_copier(void *state)
{
	struct copier *c = state;
	vp_capture_reader_free(c->reader);
	vp_closep(&c->requests);
	g_hash_table_unref(c->awaited);
	g_free(c->path);
	g_free(c);
}

static int other_has_ended(struct vp_failure *failure)
{
	return vp_fail(failure, VP_RETRY, "the other virt-perf has stopped following it");
}

static int open_copier(struct vp_source_context *context, void **state, struct vp_failure *failure)
{
	struct copier *c = g_new(struct copier, 1);
	*c = (struct copier){ .context = context,
			      .path = vp_vm_shared_capture(context->vm),
			      .requests = -1,
			      .awaited = g_hash_table_new(NULL, NULL) };
	if (!c->path || vp_capture_reader_open(c->path, &c->reader, &failure->error) < 0) {
		close_copier(c);
		return other_has_ended(failure);
	}
	g_autofree char *directory = g_path_get_dirname(c->path);
	g_autofree char *pipe = g_build_filename(directory, VP_REQUESTS_PIPE, NULL);
	c->requests = open(pipe, O_WRONLY | O_NONBLOCK | O_CLOEXEC);
	g_strlcpy(context->access_method, "the monitor or top that follows it",
		  sizeof(context->access_method));
	if (context->options.stack_hz || context->options.whole_files)
		vp_warn_vm(context->vm->name,
			   "a monitor or top follows it, so it gives no stacks and no binaries; "
			   "stop that for these");
	*state = c;
	return 0;
}

static void note_message(struct copier *c, uint16_t type, struct vp_cursor payload)
{
	struct vp_welcome welcome;
	if (type == VP_MSG_FETCHED) {
		g_hash_table_remove(c->awaited, GUINT_TO_POINTER(vp_cursor_le32(&payload)));
		return;
	}
	if (type == VP_MSG_HEARTBEAT) {
		c->heartbeats += vp_heartbeat_decode(&payload, &c->last_beat);
		return;
	}
	c->has_stopped = false;
	c->serves_early =
		vp_welcome_decode(&payload, &welcome) && welcome.features & VP_AGENT_SERVES_EARLY;
	c->heartbeats = 0;
	g_hash_table_remove_all(c->awaited);
	if (c->context->before_welcome)
		c->context->before_welcome(c->context->worker);
	vp_fetch_queue_next_connection(c->context->fetches);
}

/* The other run goes on, but this one's capture has to show that it has ended in order. */
static void put_last_heartbeat(const struct copier *c)
{
	VP_AUTO_BUFFER payload = { 0 };
	vp_heartbeat_encode(
		&(struct vp_heartbeat){ c->last_beat.time, c->last_beat.flags | VP_HEARTBEAT_LAST },
		&payload);
	vp_capture_put(c->context->capture, c->context->number, VP_MSG_HEARTBEAT, payload.data,
		       payload.len);
}

static void copy_frame(struct vp_deframer *deframer, const struct vp_frame *frame, void *state)
{
	struct copier *c = state;
	struct vp_cursor payload;
	struct vp_error ignored;
	if ((frame->type == VP_MSG_WELCOME || frame->type == VP_MSG_FETCHED ||
	     frame->type == VP_MSG_HEARTBEAT) &&
	    vp_deframer_unpack(deframer, frame, &payload, &ignored) == 0)
		note_message(c, frame->type, payload);
	if (frame->type >= VP_CAPTURE_VM && frame->type != VP_CAPTURE_CLOCK &&
	    frame->type != VP_CAPTURE_ASKED && frame->type != VP_CAPTURE_PROBLEM &&
	    frame->type != VP_CAPTURE_DROPPED)
		return;
	vp_watchdog_feed(c->context->watchdog);
	if (c->has_stopped && frame->type == VP_MSG_HEARTBEAT)
		put_last_heartbeat(c);
	else
		vp_capture_put_frame(c->context->capture, c->context->number, frame);
}

static void pass_on_requests(struct copier *c)
{
	struct vp_fetch_request next;
	while (g_hash_table_size(c->awaited) < FETCHES_AHEAD &&
	       vp_fetch_queue_take(c->context->fetches, &next)) {
		const struct vp_shared_request request = { c->context->vm->pid, next.file,
							   next.priority };
		if (c->serves_early && !next.text_size &&
		    vp_write_all(c->requests, &request, sizeof(request)) == 0)
			g_hash_table_add(c->awaited, GUINT_TO_POINTER(next.file));
	}
}

static int take_in(struct copier *c, struct vp_failure *failure)
{
	pass_on_requests(c);
	uint64_t before = vp_capture_reader_good_up_to(c->reader);
	if (vp_capture_reader_read(c->reader, copy_frame, c, &failure->error) < 0)
		return vp_failure_set(failure, VP_RETRY);
	uint64_t after = vp_capture_reader_good_up_to(c->reader);
	if (after != before && after != VP_FOREVER)
		return 0;
	/* A run that was killed has written no end, but has let go of the lock. */
	g_autofree char *path = vp_vm_shared_capture(c->context->vm);
	return after == VP_FOREVER || g_strcmp0(path, c->path) != 0 ? other_has_ended(failure) : 0;
}

static int poll_copier(void *state, struct vp_failure *failure)
{
	struct copier *c = state;
	vp_wait_for_fd(-1, 0, vp_now() + LOOK_INTERVAL, c->context->wake_fd);
	return take_in(c, failure);
}

static int await(struct copier *c, struct vp_failure *failure)
{
	VP_TRY(vp_watchdog_check(c->context->watchdog, failure));
	return poll_copier(c, failure);
}

static int snapshot(void *state, struct vp_failure *failure)
{
	struct copier *c = state;
	vp_watchdog_begin(c->context->watchdog, "waiting for the virt-perf that follows it", 2);
	VP_TRY(take_in(c, failure));
	while (!c->heartbeats)
		VP_TRY(await(c, failure));
	return 0;
}

/* The next heartbeat may have been under way already. The one after it covers the present. */
static int stop(void *state, struct vp_failure *failure)
{
	struct copier *c = state;
	if (c->context->options.shared_as)
		return 0;
	vp_watchdog_begin(c->context->watchdog, "waiting for its last reports", 1);
	VP_TRY(take_in(c, failure));
	for (uint64_t before = c->heartbeats; c->heartbeats - before < 2;)
		VP_TRY(await(c, failure));
	c->has_stopped = true;
	put_last_heartbeat(c);
	return 0;
}

static int fetch(void *state, struct vp_failure *failure)
{
	struct copier *c = state;
	pass_on_requests(c);
	if (g_hash_table_size(c->awaited))
		vp_watchdog_begin(c->context->watchdog, "fetching the symbols of its programs", 2);
	for (; g_hash_table_size(c->awaited); pass_on_requests(c))
		VP_TRY(await(c, failure));
	return 0;
}

const struct vp_source vp_shared_source = {
	.name = "shared",
	.works_while_paused = true,
	.needs_no_choice = true,
	.probe = probe,
	.open = open_copier,
	.snapshot = snapshot,
	.poll = poll_copier,
	.stop = stop,
	.fetch = fetch,
	.close = close_copier,
};
