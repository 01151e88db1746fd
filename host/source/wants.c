#include "host/source/wants.h"

#include "common/messages.h"
#include "host/capture/file.h"

struct vp_wants vp_wants_merge(struct vp_wants a, struct vp_wants b)
{
	return (struct vp_wants){ a.tasks || b.tasks, a.binaries || b.binaries,
				  MAX(a.stack_hz, b.stack_hz) };
}

bool vp_wants_exceed(struct vp_wants a, struct vp_wants b)
{
	return (a.tasks && !b.tasks) || (a.binaries && !b.binaries) || a.stack_hz > b.stack_hz;
}

static bool is_wanted(struct vp_wants wants, uint16_t type)
{
	switch (type) {
	case VP_MSG_STACKS:
	case VP_MSG_STACK_PERIOD:
		return wants.stack_hz;
	case VP_MSG_BINARY:
	case VP_MSG_TEXT:
		return wants.binaries;
	case VP_MSG_SWITCHES:
	case VP_MSG_FILE:
	case VP_MSG_SYMBOLS:
	case VP_MSG_CODE_LOADS:
	case VP_MSG_FETCHED:
	case VP_MSG_RELEASED:
	case VP_CAPTURE_ASKED:
		return wants.tasks;
	default:
		return true;
	}
}

/* This and the next two return false for a malformed payload, which is left to the decoder. */
static bool narrow_started(struct vp_wants wants, struct vp_cursor c, struct vp_buffer *out)
{
	struct vp_started started;
	vp_started_decode(&c, &started);
	started.flags &= wants.tasks ? UINT32_MAX : VP_START_FOLLOW;
	started.stack_period = wants.stack_hz ? started.stack_period : 0;
	vp_started_encode(&started, out);
	return true;
}

static bool drop_binary(struct vp_cursor c, struct vp_buffer *out)
{
	struct vp_fetched fetched;
	if (!vp_fetched_decode(&c, &fetched))
		return false;
	fetched.whole = false;
	vp_fetched_encode(&fetched, out);
	return true;
}

static bool keep_kernel_events(struct vp_cursor c, struct vp_buffer *out)
{
	for (struct vp_task_event event; c.left;) {
		if (!vp_task_event_decode(&c, &event))
			return false;
		if (event.kind == VP_TASK_KSYMBOL_ADD || event.kind == VP_TASK_KSYMBOL_REMOVE ||
		    event.kind == VP_TASK_RESET)
			vp_task_event_encode(&event, out);
	}
	return true;
}

void vp_wants_narrow(struct vp_wants wants, struct vp_deframer *deframer,
		     const struct vp_frame *frame, struct vp_buffer *out)
{
	if (!is_wanted(wants, frame->type))
		return;
	bool may_change = frame->type == VP_MSG_STARTED ||
			  (frame->type == VP_MSG_FETCHED && !wants.binaries) ||
			  (frame->type == VP_MSG_TASKS && !wants.tasks);
	VP_AUTO_BUFFER narrowed = { 0 };
	struct vp_cursor payload;
	struct vp_error ignored;
	bool is_narrowed =
		may_change && vp_deframer_unpack(deframer, frame, &payload, &ignored) == 0 &&
		(frame->type == VP_MSG_STARTED	 ? narrow_started(wants, payload, &narrowed)
		 : frame->type == VP_MSG_FETCHED ? drop_binary(payload, &narrowed)
						 : keep_kernel_events(payload, &narrowed));
	if (!is_narrowed)
		vp_frame_put(out, frame);
	else if (narrowed.len)
		vp_frame_pack(out, frame->type, frame->vm, narrowed.data, narrowed.len);
}
