#include "guest-agent/trace/map_tracker.h"

#include "common/io.h"
#include "common/jitdump.h"
#include "guest-agent/files/mapped.h"
#include "guest-agent/files/proc_maps.h"

static void emit_map(struct vp_map_tracker *t, uint32_t pid, const struct vp_tracee_map *map)
{
	vp_task_event_encode(
		&(struct vp_task_event){ .kind = VP_TASK_MAP,
					 .time = map->time,
					 .pid = pid,
					 .tid = pid,
					 .file = map->file ? map->file->number : 0,
					 .start = map->start,
					 .len = map->end - map->start,
					 .offset = map->start - (map->anonymous ? 0 : map->base) },
		t->out);
}

/* Gives all of a process's anonymous code to `file`, from `time` on. */
static void remap_jit(struct vp_map_tracker *t, struct vp_tracee *p, struct vp_held_file *file,
		      uint64_t time)
{
	for (size_t i = 0; i < vp_tracee_map_count(p); i++) {
		struct vp_tracee_map *map = vp_tracee_map_at(p, i);
		if (!map->anonymous)
			continue;
		vp_file_unref(map->file);
		map->file = vp_file_ref(file);
		map->time = time > map->time ? time : map->time + 1;
		emit_map(t, p->pid, map);
	}
}

static void set_jit(struct vp_tracee *p, struct vp_held_file *file)
{
	vp_file_unref(p->jit);
	p->jit = vp_file_ref(file);
}

static enum vp_perf_map_change check_perf_map(struct vp_held_file *jit)
{
	return jit ? vp_perf_map_check(jit->perf_map, vp_file_directory(jit), &jit->fd)
		   : VP_PERF_MAP_KEPT;
}

/* A perf map may have been replaced at any time since the last check, so that span gets no names.
 * Neither does any span in which the map cannot be checked. */
static void check_jit(struct vp_map_tracker *t, struct vp_tracee *p, bool goes_on)
{
	uint64_t now = vp_now();
	enum vp_perf_map_change change = check_perf_map(p->jit);
	if (change != VP_PERF_MAP_KEPT && !p->jit_is_unverified) {
		remap_jit(t, p, NULL, p->jit_checked_at);
		p->jit_is_unverified = true;
	}
	if (change == VP_PERF_MAP_REPLACED && goes_on) {
		set_jit(p, vp_files_renew_jit(t->files, p->jit));
		change = check_perf_map(p->jit);
	}
	if (change == VP_PERF_MAP_KEPT && p->jit_is_unverified) {
		remap_jit(t, p, p->jit, vp_now());
		p->jit_is_unverified = false;
	}
	p->jit_checked_at = now;
}

void vp_map_tracker_check_jit(struct vp_map_tracker *t, struct vp_tracee *p)
{
	check_jit(t, p, true);
	if (p->jit && p->jit->jitdump.fd >= 0)
		vp_jitdump_file_tick();
}

void vp_map_tracker_end_program(struct vp_map_tracker *t, struct vp_tracee *p)
{
	if (p->jit) {
		check_jit(t, p, false);
		vp_jitdump_file_end(&p->jit->jitdump);
	}
	p->jit_is_unverified = p->has_inherited_code = false;
	vp_tracee_clear(p);
}

static struct vp_held_file *file_of_anonymous_code(const struct vp_tracee *p)
{
	return p->jit_is_unverified ? NULL : p->jit;
}

/* Returns true if the process had no JIT file yet. */
static bool start_jit(struct vp_map_tracker *t, struct vp_tracee *p, uint32_t tid)
{
	if (p->jit)
		return false;
	set_jit(p, vp_files_add_jit(t->files, p->pid, tid, p->started));
	p->jit_checked_at = vp_now();
	check_jit(t, p, true);
	if (p->has_inherited_code)
		remap_jit(t, p, file_of_anonymous_code(p), p->started + 1);
	p->has_inherited_code = false;
	return true;
}

void vp_map_tracker_adopt_code(struct vp_map_tracker *t, struct vp_tracee *p)
{
	if (p->has_inherited_code)
		start_jit(t, p, p->pid);
}

/* A forked child still has its parent's jitdump mapped, whose name bears the parent's pid. */
static void start_jitdump(struct vp_map_tracker *t, struct vp_tracee *p,
			  const struct vp_map_query *query)
{
	if (!start_jit(t, p, query->map.tid))
		check_jit(t, p, true);
	struct vp_jitdump_file dump;
	if (!p->jit || !vp_jitdump_is_named_for(query->map.name, p->jit->perf_map->own_pid) ||
	    (p->jit->jitdump.fd >= 0 && p->jit->jitdump.state.inode == query->identity.inode) ||
	    !vp_jitdump_file_find(query, p->jit->perf_map, &dump))
		return;
	set_jit(p, vp_files_add_jitdump(t->files, p->jit, query->map.name, &dump));
	check_jit(t, p, true);
	remap_jit(t, p, file_of_anonymous_code(p), query->map.time);
}

/* Takes back the names of maps that were replaced while their files were being looked up. */
static void retract(struct vp_map_tracker *t, const struct vp_tracee *p, uint64_t start,
		    uint64_t end, uint64_t time)
{
	for (size_t i = vp_tracee_find_map(p, start); i < vp_tracee_map_count(p); i++) {
		struct vp_tracee_map map = *vp_tracee_map_at(p, i);
		if (map.start >= end)
			break;
		map.file = NULL;
		map.time++;
		if (time < map.unsure_until)
			emit_map(t, p->pid, &map);
	}
}

void vp_map_tracker_retract_all(struct vp_map_tracker *t, const struct vp_tracee *p, uint64_t time)
{
	retract(t, p, 0, UINT64_MAX, time);
}

static void put_map(struct vp_map_tracker *t, struct vp_tracee *p, const struct vp_tracee_map *map)
{
	retract(t, p, map->start, map->end, map->time);
	vp_tracee_add_map(p, map);
	emit_map(t, p->pid, map);
}

static bool put_anonymous(struct vp_map_tracker *t, struct vp_tracee *p, uint32_t tid,
			  struct vp_tracee_map map)
{
	if (map.start == map.end)
		return false;
	bool looked_up = start_jit(t, p, tid);
	map.anonymous = true;
	map.file = file_of_anonymous_code(p);
	put_map(t, p, &map);
	return looked_up;
}

/* Returns the file of which anonymous memory in a map's place could be a copy, or NULL. */
static struct vp_held_file *origin_of(const struct vp_tracee_map *map)
{
	return map->file && map->file->kind == VP_FILE_ELF ? map->file : map->origin;
}

/* `piece` is anonymous memory where its origin's text was. While it can be written it may yet
 * become a copy, so it keeps the origin. */
static void put_over_text(struct vp_map_tracker *t, struct vp_tracee *p,
			  const struct vp_map_query *query, struct vp_tracee_map piece)
{
	struct vp_held_file *origin = vp_file_ref(piece.origin);
	const uint64_t end = piece.end;
	struct vp_text_copies copies = { 0 };
	if (!query->identity.is_writable) {
		copies = vp_text_copies_find(query->map.tid,
					     (struct vp_address_range){ piece.start, end }, origin,
					     piece.base);
		piece.origin = NULL;
	}
	uint64_t compared_at = vp_now();
	for (const struct vp_address_range *copy = copies.ranges;
	     copy < copies.ranges + copies.count; copy++) {
		piece.end = copy->start;
		put_anonymous(t, p, query->map.tid, piece);
		put_map(t, p,
			&(struct vp_tracee_map){ .start = copy->start,
						 .end = copy->end,
						 .time = piece.time,
						 .base = piece.base,
						 .unsure_until = compared_at,
						 .file = origin });
		piece.start = copy->end;
	}
	piece.end = end;
	put_anonymous(t, p, query->map.tid, piece);
	vp_file_unref(origin);
}

/* A JIT makes a record at every change of protection, and most of those records add nothing. */
static bool is_known_jit_range(const struct vp_tracee *p, const struct vp_map_query *query)
{
	uint64_t at = query->map.start, end = at + query->map.len;
	for (size_t i = vp_tracee_find_map(p, at); at < end; i++) {
		if (i == vp_tracee_map_count(p))
			return false;
		const struct vp_tracee_map *known = vp_tracee_map_at(p, i);
		if (known->start > at || !known->anonymous ||
		    known->file != file_of_anonymous_code(p) ||
		    (known->origin && !query->identity.is_writable))
			return false;
		at = known->end;
	}
	return true;
}

/* Returns the first part of a range that lies over a file's text, or an empty one at its end. */
static struct vp_tracee_map next_over_text(const struct vp_tracee *p, uint64_t start, uint64_t end)
{
	for (size_t i = vp_tracee_find_map(p, start); i < vp_tracee_map_count(p); i++) {
		const struct vp_tracee_map *old = vp_tracee_map_at(p, i);
		if (old->start >= end)
			break;
		if (origin_of(old))
			return (struct vp_tracee_map){ .start = old->start > start ? old->start
										   : start,
						       .end = old->end < end ? old->end : end,
						       .base = old->base,
						       .origin = origin_of(old) };
	}
	return (struct vp_tracee_map){ .start = end, .end = end };
}

static bool add_anonymous(struct vp_map_tracker *t, struct vp_tracee *p,
			  const struct vp_map_query *query)
{
	if (is_known_jit_range(p, query))
		return false;
	const struct vp_task_event *event = &query->map;
	bool looked_up = false;
	for (uint64_t at = event->start, end = at + event->len; at < end;) {
		struct vp_tracee_map piece = next_over_text(p, at, end);
		piece.time = event->time;
		looked_up |= put_anonymous(t, p, event->tid,
					   (struct vp_tracee_map){ .start = at,
								   .end = piece.start,
								   .time = event->time });
		if (piece.origin)
			put_over_text(t, p, query, piece);
		looked_up |= piece.origin != NULL;
		at = piece.end;
	}
	return looked_up;
}

static bool is_memory_file(struct vp_map_tracker *t, const struct vp_map_query *query)
{
	const struct vp_file_identity *identity = &query->identity;
	if (!vp_map_is_deleted(query->map.name))
		return false;
	struct vp_deleted_file *known = &t->deleted[identity->inode % VP_COUNT(t->deleted)];
	if (known->identity.inode == identity->inode && known->identity.major == identity->major &&
	    known->identity.minor == identity->minor &&
	    known->identity.generation == identity->generation)
		return !known->is_elf;
	bool is_elf;
	if (!vp_mapped_file_is_elf(query, &is_elf))
		return false;
	*known = (struct vp_deleted_file){ *identity, is_elf };
	return !is_elf;
}

bool vp_map_tracker_add(struct vp_map_tracker *t, struct vp_tracee *p,
			const struct vp_map_query *query)
{
	const struct vp_task_event *event = &query->map;
	struct vp_tracee_map map = { .start = event->start,
				     .end = event->start + event->len,
				     .base = event->start - event->offset,
				     .time = event->time };
	if (vp_map_is_anonymous(event->name))
		return add_anonymous(t, p, query);
	bool looked_up = vp_jitdump_is_named_for(event->name, 0);
	if (looked_up)
		start_jitdump(t, p, query);
	else if (is_memory_file(t, query))
		return add_anonymous(t, p, query);
	else
		map.file = vp_files_identify(t->files, query, &looked_up);
	if (looked_up && map.file && !vp_file_settled_by(&map.file->state, map.time))
		map.unsure_until = vp_now();
	put_map(t, p, &map);
	return looked_up;
}

void vp_map_tracker_add_origin(struct vp_map_tracker *t, struct vp_tracee *p,
			       const struct vp_text_origin *origin, uint64_t time)
{
	struct vp_map_query query = origin->query;
	query.map.name = origin->path;
	query.map.time = time;
	struct vp_held_file *file = vp_files_identify(t->files, &query, &(bool){ false });
	if (file && file->kind == VP_FILE_ELF)
		vp_tracee_add_map(p, &(struct vp_tracee_map){ .start = origin->copy.start,
							      .end = origin->copy.end,
							      .time = time,
							      .base = origin->base,
							      .origin = file });
}

void vp_map_tracker_fork(struct vp_tracee *child, const struct vp_tracee *parent)
{
	for (size_t i = 0; parent && i < vp_tracee_map_count(parent); i++) {
		struct vp_tracee_map map = *vp_tracee_map_at(parent, i);
		map.unsure_until = 0;
		child->has_inherited_code |= map.anonymous;
		/* The child can put other code into anonymous memory, and has a perf map of its
		 * own. */
		map.file = map.anonymous ? NULL : map.file;
		vp_tracee_add_map(child, &map);
	}
}
