#include "host/perfdata/header.h"

#define ID_INDEX_ENTRY_SIZE 32
#define ID_INDEX_TID_AT 24
#define ID_INDEX_GUEST_SIZE 16
#define ID_INDEX_VCPU_AT 8
#define EVENT_UPDATE_NAME 2

struct vp_header *vp_header_new(void)
{
	struct vp_header *h = g_new0(struct vp_header, 1);
	h->events = g_ptr_array_new_with_free_func((GDestroyNotify)vp_evsel_free);
	h->owners = g_hash_table_new_full(g_int64_hash, g_int64_equal, g_free, NULL);
	h->vcpu_threads = g_hash_table_new_full(g_int64_hash, g_int64_equal, g_free, NULL);
	return h;
}

void vp_header_free(struct vp_header *h)
{
	for (unsigned feature = 0; feature < VP_FEATURE_COUNT; feature++)
		vp_header_drop_feature(h, feature);
	vp_buffer_clear(&h->event_types);
	g_ptr_array_unref(h->events);
	g_hash_table_unref(h->owners);
	g_hash_table_unref(h->vcpu_threads);
	g_free(h);
}

void vp_header_add_event(struct vp_header *h, struct vp_evsel *event)
{
	event->index = h->events->len;
	g_ptr_array_add(h->events, event);
	for (guint i = 0; i < event->ids->len; i++) {
		struct vp_id_owner owner = { .id = g_array_index(event->ids, uint64_t, i),
					     .event = event };
		g_hash_table_add(h->owners, g_memdup2(&owner, sizeof(owner)));
		h->highest_id = MAX(h->highest_id, owner.id);
		h->recent[owner.id % VP_ID_CACHE_SIZE].event = NULL;
	}
}

const struct vp_id_owner *vp_header_find_owner(struct vp_header *h, uint64_t id)
{
	const struct vp_id_owner *known = g_hash_table_lookup(h->owners, &id);
	struct vp_id_owner *recent = &h->recent[id % VP_ID_CACHE_SIZE];
	*recent = known ? *known : (struct vp_id_owner){ .id = id, .event = h->events->pdata[0] };
	return recent;
}

struct vp_buffer *vp_header_edit_feature(struct vp_header *h, unsigned feature)
{
	if (!h->features[feature])
		h->features[feature] = g_new0(struct vp_buffer, 1);
	return h->features[feature];
}

struct vp_cursor vp_header_feature(const struct vp_header *h, unsigned feature)
{
	return h->features[feature] ? vp_buffer_cursor(h->features[feature])
				    : vp_cursor_over(NULL, 0);
}

void vp_header_drop_feature(struct vp_header *h, unsigned feature)
{
	if (h->features[feature])
		vp_buffer_clear(h->features[feature]);
	g_clear_pointer(&h->features[feature], g_free);
}

static void name_event(struct vp_evsel *event, const uint8_t *name, size_t len)
{
	g_free(event->name);
	event->name = g_strndup((const char *)name, strnlen((const char *)name, len));
}

void vp_header_name_events(struct vp_header *h)
{
	struct vp_cursor c = vp_header_feature(h, VP_FEATURE_EVENT_DESC);
	uint32_t count = vp_cursor_le32(&c);
	uint32_t attr_size = vp_cursor_le32(&c);
	for (uint32_t i = 0; i < count && i < h->events->len; i++) {
		vp_cursor_bytes(&c, attr_size);
		uint32_t id_count = vp_cursor_le32(&c);
		uint32_t name_size = vp_cursor_le32(&c);
		const uint8_t *name = vp_cursor_bytes(&c, name_size);
		vp_cursor_array(&c, id_count, 8);
		if (name && !c.overrun)
			name_event(h->events->pdata[i], name, name_size);
	}
}

static bool absorb_attr(struct vp_header *h, struct vp_cursor c)
{
	uint32_t size = c.left >= 8 ? vp_load32(c.at + 4) : 0;
	size = size ? size : PERF_ATTR_SIZE_VER0;
	const uint8_t *attr = vp_cursor_bytes(&c, size);
	if (!attr || size < PERF_ATTR_SIZE_VER0)
		return false;
	vp_header_add_event(h, vp_evsel_new(attr, size, c));
	return true;
}

static bool absorb_feature(struct vp_header *h, struct vp_cursor c)
{
	uint64_t feature = vp_cursor_le64(&c);
	if (c.overrun || feature >= VP_FEATURE_COUNT)
		return false;
	if (!c.left && feature > VP_FEATURE_STAT) {
		h->end_marker = (unsigned)feature;
		return true;
	}
	struct vp_buffer *stored = vp_header_edit_feature(h, (unsigned)feature);
	stored->len = 0;
	vp_buffer_put(stored, c.at, c.left);
	return true;
}

/* A VM's further machines, as for a later boot, have its pid plus a multiple of the limit, and that
 * for their tid. Their vCPUs are still the threads of its first machine. */
static uint32_t thread_of_vcpu(struct vp_header *h, const struct vp_id_owner *owner, uint32_t vcpu)
{
	uint64_t key = (uint64_t)(owner->machine_pid % VP_PID_LIMIT) << 32 | vcpu;
	if (owner->machine_pid >= VP_PID_LIMIT)
		return GPOINTER_TO_UINT(g_hash_table_lookup(h->vcpu_threads, &key));
	if (owner->tid && g_hash_table_size(h->vcpu_threads) < g_hash_table_size(h->owners))
		g_hash_table_insert(h->vcpu_threads, g_memdup2(&key, sizeof(key)),
				    GUINT_TO_POINTER(owner->tid));
	return owner->tid;
}

static bool absorb_id_index(struct vp_header *h, struct vp_cursor c)
{
	uint64_t count = vp_cursor_le64(&c);
	const uint8_t *entries = vp_cursor_array(&c, count, ID_INDEX_ENTRY_SIZE);
	if (c.overrun)
		return false;
	const uint8_t *guests = vp_cursor_array(&c, count, ID_INDEX_GUEST_SIZE);
	for (uint64_t i = 0; entries && guests && i < count; i++) {
		uint64_t id = vp_load64(entries + i * ID_INDEX_ENTRY_SIZE);
		struct vp_id_owner *owner = g_hash_table_lookup(h->owners, &id);
		if (!owner)
			continue;
		owner->machine_pid = vp_load32(guests + i * ID_INDEX_GUEST_SIZE);
		owner->tid = vp_load32(entries + i * ID_INDEX_ENTRY_SIZE + ID_INDEX_TID_AT);
		if (owner->machine_pid)
			owner->tid = thread_of_vcpu(
				h, owner,
				vp_load32(guests + i * ID_INDEX_GUEST_SIZE + ID_INDEX_VCPU_AT));
		h->has_guest_ids |= owner->machine_pid != 0;
		h->recent[id % VP_ID_CACHE_SIZE].event = NULL;
	}
	return true;
}

uint32_t vp_id_index_machine(const struct vp_record *record)
{
	struct vp_cursor c = vp_record_body(record);
	if (record->type != VP_RECORD_ID_INDEX || vp_cursor_le64(&c) != 1)
		return 0;
	vp_cursor_bytes(&c, ID_INDEX_ENTRY_SIZE);
	return vp_cursor_le32(&c);
}

static void absorb_event_update(struct vp_header *h, struct vp_cursor c)
{
	uint64_t what = vp_cursor_le64(&c);
	uint64_t id = vp_cursor_le64(&c);
	struct vp_id_owner *owner = g_hash_table_lookup(h->owners, &id);
	if (owner && what == EVENT_UPDATE_NAME && c.left)
		name_event(owner->event, c.at, c.left);
}

bool vp_header_absorb(struct vp_header *h, const struct vp_record *record)
{
	struct vp_cursor body = vp_record_body(record);
	switch (record->type) {
	case VP_RECORD_ATTR:
		return !h->from_pipe || absorb_attr(h, body);
	case VP_RECORD_FEATURE:
		return !h->from_pipe || absorb_feature(h, body);
	case VP_RECORD_BUILD_ID:
		vp_buffer_put(vp_header_edit_feature(h, VP_FEATURE_BUILD_ID), record->data,
			      record->size);
		return true;
	case VP_RECORD_ID_INDEX:
		return absorb_id_index(h, body);
	case VP_RECORD_EVENT_UPDATE:
		absorb_event_update(h, body);
		return true;
	default:
		return true;
	}
}

bool vp_build_id_next(struct vp_cursor *table, struct vp_build_id_entry *entry,
		      struct vp_record *record)
{
	if (table->left < VP_RECORD_HEADER_SIZE)
		return false;
	*record = vp_record_at(table->at);
	if (record->size < VP_RECORD_HEADER_SIZE || !vp_cursor_bytes(table, record->size))
		return false;
	struct vp_cursor c = vp_record_body(record);
	entry->cpumode = (uint16_t)vp_record_cpumode(record);
	entry->pid = vp_cursor_le32(&c);
	const uint8_t *id = vp_cursor_bytes(&c, VP_BUILDID_MAX);
	uint8_t len = (uint8_t)vp_cursor_le32(&c);
	entry->id = vp_buildid_of(id, record->misc & VP_MISC_BUILD_ID_SIZE ? len : VP_BUILDID_MAX);
	entry->name = vp_cursor_string(&c);
	return true;
}

void vp_build_id_put(const struct vp_build_id_entry *entry, struct vp_buffer *out)
{
	size_t name_size = strlen(entry->name) + 1, padding = -(name_size + 4) & 7;
	size_t size = VP_RECORD_HEADER_SIZE + 4 + VP_BUILDID_MAX + 4 + name_size + padding;
	vp_buffer_le64(out, vp_record_header(VP_RECORD_BUILD_ID,
					     entry->cpumode | VP_MISC_BUILD_ID_SIZE, size));
	vp_buffer_le32(out, entry->pid);
	vp_buffer_put(out, entry->id.bytes, VP_BUILDID_MAX);
	vp_buffer_le32(out, entry->id.len);
	vp_buffer_string(out, entry->name);
	vp_buffer_zeros(out, padding);
}
