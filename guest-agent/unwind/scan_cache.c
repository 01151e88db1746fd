#include "guest-agent/unwind/scan_cache.h"

#include "common/buffer.h"

#define SETS 1024
#define WAYS 4
#define COMPARED_BYTES 32

struct cached_scan {
	uint64_t code_id, key, entry;
	uint64_t valid_from, checked_at, used_at;
	uint8_t bytes[COMPARED_BYTES];
	struct vp_scanned_frame frame;
};

struct vp_scan_cache {
	uint64_t uses;
	struct cached_scan sets[SETS][WAYS];
};

static const struct vp_scanned_frame nothing = { .kind = VP_SCAN_NOTHING };

struct vp_scan_cache *vp_scan_cache_new(void)
{
	return vp_alloc(sizeof(struct vp_scan_cache));
}

/* Returns the entry with a key, or else the one to replace. */
static struct cached_scan *find_entry(struct vp_scan_cache *cache, const struct vp_scan_query *q,
				      uint64_t key)
{
	struct cached_scan *set =
		cache->sets[((key + q->code_id + q->entry) * 0x9e3779b97f4a7c15 >> 32) % SETS];
	struct cached_scan *oldest = set;
	for (struct cached_scan *e = set; e < set + WAYS; e++) {
		if (e->used_at && e->key == key && e->code_id == q->code_id && e->entry == q->entry)
			return e;
		oldest = e->used_at < oldest->used_at ? e : oldest;
	}
	oldest->used_at = 0;
	return oldest;
}

static struct vp_scanned_frame scan(const struct vp_scan_query *q)
{
	const struct vp_scanned_frame frame =
		vp_scan_frame(q->arch, &q->code, q->pc, q->interrupted);
	return q->entry && vp_scan_refutes(q->arch, &q->code, q->entry, q->pc, q->interrupted,
					   &frame)
		       ? nothing
		       : frame;
}

const struct vp_scanned_frame *vp_scan_cache_find(struct vp_scan_cache *cache,
						  const struct vp_scan_query *q)
{
	const uint64_t key = q->pc << 1 | q->interrupted;
	struct cached_scan *e = find_entry(cache, q, key);
	const bool is_known = e->used_at;
	bool has_changed = false;
	uint8_t bytes[COMPARED_BYTES] = { 0 };
	if (!q->code.image.left && (!is_known || e->checked_at < q->sampled_at)) {
		const bool is_there = vp_code_read(&q->code, q->pc, bytes, sizeof(bytes));
		has_changed = is_known && is_there && memcmp(bytes, e->bytes, sizeof(bytes)) != 0;
		e->checked_at = q->now;
	}
	if (!is_known || has_changed) {
		const struct vp_scanned_frame frame = scan(q);
		/* A garbage collector rewrites the constants in code, which leaves the frame as it
		 * was. */
		if (!is_known)
			e->valid_from = 0;
		else if (e->frame.kind != frame.kind ||
			 memcmp(e->frame.restored, frame.restored, sizeof(frame.restored)) != 0)
			e->valid_from = q->now;
		e->code_id = q->code_id;
		e->key = key;
		e->entry = q->entry;
		e->frame = frame;
		memcpy(e->bytes, bytes, sizeof(bytes));
	}
	e->used_at = ++cache->uses;
	return q->sampled_at < e->valid_from ? &nothing : &e->frame;
}
