#include "host/source/visit.h"

#include "common/protocol.h"
#include "host/source/qga_kernel.h"

#define TICK_US 10000
#define RETRY_INTERVAL (500 * VP_MS)
#define QGA_CHECK_INTERVAL (2 * VP_SECOND)

static bool is_following(const struct vp_visit *v)
{
	return *v->asked <= VP_STAGE_FOLLOWING && v->contact.setup.start_flags & VP_START_FOLLOW;
}

/* Returns whether there is still following to do. */
static bool pause_for(const struct vp_visit *v, uint64_t ns)
{
	for (uint64_t until = vp_now() + ns; is_following(v) && vp_now() < until;)
		g_usleep(TICK_US);
	return is_following(v);
}

static bool is_outage(int result)
{
	return result == -EPIPE || result == -ETIMEDOUT || result == -EIO || result == -EBUSY ||
	       result == -ECONNREFUSED;
}

static int follow_agent(struct vp_visit *v, struct vp_error *err)
{
	struct vp_contact *c = &v->contact;
	int r = 0;
	while (is_following(v) && (r == 0 || is_outage(r) || r == -EINTR)) {
		struct vp_error later;
		if (r == 0 || r == -EINTR)
			r = vp_conversation_listen(c->conversation, err);
		else if (pause_for(v, RETRY_INTERVAL))
			r = vp_contact_reconnect(c, &later);
		if (r == -ENOENT)
			return vp_error_set(err, ENOENT,
					    "it stopped, was saved or migrated away; what it had "
					    "sent by then is used%s",
					    c->plugged
						    ? ". If it lives on, so does the hot-plugged "
						      "channel, until the next run removes it"
						    : "");
		/* The user's Ctrl-C is about to end the following, in order. */
		if (r == -EINTR && !c->conversation)
			r = -EPIPE;
		if (r == -EINTR)
			g_usleep(TICK_US);
	}
	if (r < 0 && r != -EINTR)
		return is_outage(r) ? vp_error_prefix(err, r, "what it had sent is used, but then")
				    : r;
	return vp_conversation_stop(c->conversation, err);
}

static int visit_agent(struct vp_visit *v, struct vp_error *err)
{
	VP_TRY(vp_conversation_start(v->contact.conversation, err));
	v->stage = VP_STAGE_FOLLOWING;
	VP_TRY(follow_agent(v, err));
	v->stage = VP_STAGE_STOPPED;
	while (*v->asked != VP_STAGE_DONE)
		g_usleep(TICK_US);
	for (struct vp_fetch_request next; vp_fetch_queue_take(v->contact.setup.fetches, &next);)
		g_array_append_val(v->wanted_files, next.file);
	return vp_conversation_fetch(v->contact.conversation, v->wanted_files, v->whole_files, err);
}

static int visit_files(struct vp_visit *v, struct vp_error *err)
{
	struct vp_contact *c = &v->contact;
	struct vp_qga_kernel kernel = { .qga = c->qga,
					.capture = c->setup.capture,
					.vm = c->setup.vm };
	bool follows = c->setup.start_flags & VP_START_FOLLOW;
	int r = vp_qga_kernel_snapshot(&kernel, !follows, err);
	if (r < 0 || !follows)
		return r < 0 ? vp_error_prefix(err, r, "cannot read its kernel's symbols") : 0;
	v->stage = VP_STAGE_FOLLOWING;
	for (vp_qga_release(c->qga); pause_for(v, QGA_CHECK_INTERVAL); vp_qga_release(c->qga))
		if ((c->vm->uuid &&
		     vp_domain_connect(&c->domain, c->vm->uri, c->vm->uuid, err) < 0) ||
		    vp_qga_kernel_check(&kernel, err) < 0)
			vp_detail("%s: %s", c->vm->name, err->message);
	/* Modules and BPF programs keep their names only if they are the same at both ends. */
	r = vp_qga_kernel_snapshot(&kernel, true, err);
	return r < 0 ? vp_error_prefix(err, r, "what it had sent is used, but then") : 0;
}

static int visit(struct vp_visit *v, struct vp_error *err)
{
	struct vp_contact *c = &v->contact;
	err->message[0] = '\0';
	VP_TRY(vp_contact_reach(c, err));
	vp_detail("%s: reached through %s", c->vm->name, c->route);
	vp_capture_put_text(c->setup.capture, c->setup.vm, VP_CAPTURE_ROUTE, c->route);
	return c->conversation ? visit_agent(v, err) : visit_files(v, err);
}

void *vp_visit_run(void *pointer)
{
	struct vp_visit *v = pointer;
	struct vp_error err;
	int r = visit(v, &err);
	bool misbehaved = r == -EFBIG || r == -EBADMSG;
	if (misbehaved)
		vp_error_prepend(&err, "it was dropped");
	if (r < 0 && err.message[0])
		vp_capture_put_text(v->contact.setup.capture, v->contact.setup.vm,
				    misbehaved ? VP_CAPTURE_DROPPED : VP_CAPTURE_PROBLEM,
				    err.message);
	v->stage = VP_STAGE_STOPPED;
	vp_contact_leave(&v->contact);
	v->stage = VP_STAGE_DONE;
	return NULL;
}
