/* A capture is a history, in which a message can only be understood after those before it. But
 * most of its bytes are switches, heartbeats and clocks, and of those only the last still matters.
 * So the frames before the horizon are walked from the newest to the oldest, and these stay:
 *
 *   - all that the last connection has said of its kernel, tasks and files
 *   - its last switches on each CPU, its last answer for each file, and its last list of VMMs
 *   - the last heartbeat and clocks before each of those, which give them their times
 *
 * Task events add up for as long as a connection lasts. Only a new connection is rid of them. */
#include "host/capture/compact.h"

#include "common/messages.h"
#include "host/base/files.h"

#include <fcntl.h>

/* The host's clocks come up to a second before the frames that they date. */
#define MARGIN (2 * VP_SECOND)

struct compacted_entry {
	struct vp_span bytes;
	uint32_t subject; /* the CPU of SWITCHES, or the file of FETCHED */
	uint16_t type;
	bool stays;
};

struct capture_index {
	struct vp_capture_reader *reader;
	uint64_t horizon, now, connected_at, end;
	GArray *entries;
};

struct capture_walk {
	GHashTable *cpus, *files; /* of which something newer stays */
	const struct compacted_entry
		*answer; /* the FETCHED that ends the pieces which are met now */
	bool answer_is_outdated, is_in_old_connection;
	bool needs_heartbeat, needs_clock, needs_host_clocks, needs_nested_runs, needs_vmms;
};

static void add_entry(struct vp_deframer *deframer, const struct vp_frame *frame, void *context)
{
	struct capture_index *index = context;
	struct vp_cursor payload = vp_cursor_over(NULL, 0);
	struct vp_error ignored;
	uint64_t subject = 0;
	if (frame->type == VP_CAPTURE_HOST_CLOCKS || frame->type == VP_MSG_SWITCHES ||
	    frame->type == VP_MSG_FETCHED)
		vp_deframer_unpack(deframer, frame, &payload, &ignored);
	if (frame->type == VP_CAPTURE_HOST_CLOCKS)
		index->now = vp_host_times_decode(payload, CLOCK_MONOTONIC_RAW).raw;
	else if (frame->type == VP_MSG_SWITCHES)
		vp_switches_cpu_decode(&payload, &subject);
	else if (frame->type == VP_MSG_FETCHED)
		subject = vp_cursor_le32(&payload);
	if (index->now + MARGIN >= index->horizon) {
		vp_capture_reader_stop(index->reader);
		return;
	}
	if (frame->type == VP_MSG_WELCOME)
		index->connected_at = index->now;
	const struct compacted_entry entry = {
		.bytes = { index->end, index->end + VP_FRAME_HEADER_SIZE + frame->stored_len },
		.subject = (uint32_t)subject,
		.type = frame->type,
	};
	g_array_append_val(index->entries, entry);
	index->end = entry.bytes.until;
}

static bool take(bool *need)
{
	bool was_needed = *need;
	*need = false;
	return was_needed;
}

static bool is_still_needed(struct capture_walk *w, const struct compacted_entry *e)
{
	switch (e->type) {
	case VP_MSG_SWITCHES:
		return g_hash_table_add(w->cpus, GUINT_TO_POINTER(e->subject));
	case VP_MSG_FETCHED:
		w->answer = e;
		w->answer_is_outdated =
			g_hash_table_contains(w->files, GUINT_TO_POINTER(e->subject));
		return !w->answer_is_outdated;
	case VP_MSG_SYMBOLS:
		/* An answer without symbols leaves a perf map the names that it had. */
		if (w->answer)
			g_hash_table_add(w->files, GUINT_TO_POINTER(w->answer->subject));
		return !w->answer_is_outdated;
	case VP_MSG_VMMS:
		return take(&w->needs_vmms);
	case VP_MSG_CODE_LOADS:
	case VP_CAPTURE_ASKED:
		return !w->answer_is_outdated;
	default:
		return e->type != VP_MSG_STACKS && e->type != VP_MSG_PROGRESS;
	}
}

static bool stays(struct capture_walk *w, const struct compacted_entry *e)
{
	if (e->type == VP_CAPTURE_HOST_CLOCKS)
		return take(&w->needs_host_clocks);
	if (e->type == VP_CAPTURE_NESTED)
		return take(&w->needs_nested_runs);
	if (e->type >= VP_CAPTURE_VM && e->type != VP_CAPTURE_CLOCK && e->type != VP_CAPTURE_ASKED)
		return true;
	if (w->is_in_old_connection)
		return false;
	bool is_kept = e->type == VP_CAPTURE_CLOCK   ? take(&w->needs_clock)
		       : e->type == VP_MSG_HEARTBEAT ? take(&w->needs_heartbeat)
						     : is_still_needed(w, e);
	w->needs_host_clocks |= is_kept;
	w->needs_clock |= is_kept && e->type != VP_CAPTURE_CLOCK;
	w->needs_heartbeat |= is_kept && e->type != VP_CAPTURE_CLOCK && e->type != VP_MSG_HEARTBEAT;
	w->is_in_old_connection = e->type == VP_MSG_WELCOME;
	return is_kept;
}

static void choose(GArray *entries)
{
	g_autoptr(GHashTable) cpus = g_hash_table_new(NULL, NULL);
	g_autoptr(GHashTable) files = g_hash_table_new(NULL, NULL);
	struct capture_walk w = { .cpus = cpus,
				  .files = files,
				  .needs_heartbeat = true,
				  .needs_clock = true,
				  .needs_nested_runs = true,
				  .needs_vmms = true,
				  .needs_host_clocks = true };
	for (guint i = entries->len; i--;) {
		struct compacted_entry *entry = &g_array_index(entries, struct compacted_entry, i);
		entry->stays = stays(&w, entry);
	}
}

static int copy_what_stays(int from, const GArray *entries, int to)
{
	struct vp_span run = { 0, VP_CAPTURE_HEADER_SIZE };
	for (guint i = 0; i < entries->len; i++) {
		const struct compacted_entry *entry =
			&g_array_index(entries, struct compacted_entry, i);
		if (!entry->stays)
			continue;
		if (entry->bytes.from != run.until) {
			VP_TRY(vp_copy_range(from, run, to));
			run.from = entry->bytes.from;
		}
		run.until = entry->bytes.until;
	}
	return vp_copy_range(from, run, to);
}

int vp_capture_compact(struct vp_capture *capture, const char *path, uint64_t horizon,
		       struct vp_compaction *out, struct vp_error *err)
{
	VP_AUTO(vp_closep) int from = open(path, O_RDONLY | O_CLOEXEC);
	if (from < 0)
		return vp_error_errno(err, "cannot open %s", path);
	VP_AUTO(vp_capture_reader_freep)
	struct vp_capture_reader *reader =
		vp_capture_reader_new(&(struct vp_capture_input){ from, path });
	g_autoptr(GArray) entries = g_array_new(FALSE, FALSE, sizeof(struct compacted_entry));
	struct capture_index index = { .reader = reader,
				       .horizon = horizon,
				       .end = VP_CAPTURE_HEADER_SIZE,
				       .entries = entries };
	VP_TRY(vp_capture_reader_read(reader, add_entry, &index, err));
	choose(entries);

	g_autofree char *partial = g_strconcat(path, ".partial", NULL);
	VP_AUTO(vp_closep) int to = open(partial, O_RDWR | O_CREAT | O_TRUNC | O_CLOEXEC, 0600);
	int r = to < 0 ? vp_negative(errno) : copy_what_stays(from, entries, to);
	uint64_t lasting = (uint64_t)lseek(to, 0, SEEK_CUR);
	r = r < 0 ? vp_error_set(err, -r, "cannot write %s: %s", partial, g_strerror(-r))
		  : vp_capture_move(capture, index.end, to, partial, err);
	if (r < 0) {
		unlink(partial);
		return r;
	}
	vp_take_fd(&to);
	*out = (struct vp_compaction){ lasting, index.connected_at };
	return 0;
}
