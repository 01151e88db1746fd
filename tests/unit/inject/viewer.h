/* Names the samples of a profile by perf's rules, from its records and symbol files alone. It knows
 * nothing of the model. That stock perf agrees with these rules is for the tests in tests/cli. */
#pragma once

#include "common/elf_symbols.h"
#include "host/perfdata/reader.h"
#include "host/perfdata/rounds.h"
#include "host/symbols/kallsyms.h"
#include "tests/unit/unit.h"

#include <fcntl.h>

#define KERNEL_SPACE UINT32_MAX

struct shown_range {
	uint64_t start, end, offset;
	const char *function; /* in the kernel */
	const struct vp_symtab *file;
};

struct queued_record {
	uint64_t time;
	uint8_t *data;
};

struct viewer {
	const char *path;
	struct vp_header *header;
	struct vp_rounds rounds;
	GArray *queue;
	GHashTable *machines;	    /* by id */
	GHashTable *comms, *spaces; /* by machine and tid, and by machine and pid */
	GHashTable *files;	    /* by build-id */
	GStringChunk *names;
	GString *shown;
};

static inline void *key_in(uint32_t machine, uint32_t id)
{
	return GSIZE_TO_POINTER((size_t)machine << 32 | id);
}

static inline GArray *space_of(const struct viewer *v, uint32_t machine, uint32_t pid)
{
	if (!g_hash_table_contains(v->spaces, key_in(machine, pid)))
		g_hash_table_insert(v->spaces, key_in(machine, pid),
				    g_array_new(FALSE, FALSE, sizeof(struct shown_range)));
	return g_hash_table_lookup(v->spaces, key_in(machine, pid));
}

static inline bool remove_range(GArray *space, uint64_t start)
{
	for (guint i = 0; i < space->len; i++)
		if (g_array_index(space, struct shown_range, i).start == start)
			return g_array_remove_index(space, i);
	return false;
}

static inline const struct vp_symtab *file_with_id(const struct viewer *v, struct vp_buildid id)
{
	struct vp_buildid_hex hex = vp_buildid_hex(&id);
	struct vp_symtab *table = g_hash_table_lookup(v->files, hex.text);
	const char *const names[] = { "debug", "elf" };
	for (size_t i = 0; !table && i < VP_COUNT(names); i++) {
		g_autofree char *path = g_strdup_printf(".debug/.build-id/%.2s/%s/%s", hex.text,
							hex.text + 2, names[i]);
		VP_AUTO(vp_closep) int fd = open(path, O_RDONLY | O_CLOEXEC);
		if (fd >= 0 && vp_elf_read_symbols(fd, NULL, &table, &(struct vp_error){ "" }) == 0)
			g_hash_table_insert(v->files, g_strdup(hex.text), table);
	}
	return table;
}

/* Each symbol of a kallsyms reaches up to the next. */
static inline void show_kallsyms(struct viewer *v, uint32_t machine, struct shown_range map)
{
	g_autofree char *path = g_strdup_printf("%s/kcore_dir__%u/kallsyms", v->path, machine);
	g_autofree char *text = NULL;
	assert_true(g_file_get_contents(path, &text, NULL, NULL));
	char *rest = text;
	for (struct vp_kallsyms_line line; vp_kallsyms_next(&rest, &line);) {
		struct shown_range range = { line.address, map.end, 0,
					     g_string_chunk_insert_const(v->names, line.name),
					     NULL };
		if (line.type != 'A' && line.address >= map.start && line.address < map.end)
			g_array_append_val(space_of(v, machine, KERNEL_SPACE), range);
	}
}

static inline void show_map(struct viewer *v, uint32_t machine, const struct vp_record *record)
{
	struct vp_cursor c = vp_record_body(record);
	uint32_t pid = (uint32_t)vp_cursor_le64(&c);
	struct shown_range map = { .start = vp_cursor_le64(&c) };
	map.end = map.start + vp_cursor_le64(&c);
	map.offset = vp_cursor_le64(&c);
	if (vp_record_cpumode(record) == PERF_RECORD_MISC_GUEST_KERNEL) {
		show_kallsyms(v, machine, map);
		return;
	}
	/* Without an id, perf would open the path on the host. */
	assert_true(record->misc & PERF_RECORD_MISC_MMAP_BUILD_ID);
	map.file = file_with_id(v, vp_buildid_of(c.at + 4, c.at[0]));
	remove_range(space_of(v, machine, pid), map.start);
	g_array_append_val(space_of(v, machine, pid), map);
}

static inline void show_ksymbol(struct viewer *v, uint32_t machine, struct vp_cursor c)
{
	struct shown_range range = { .start = vp_cursor_le64(&c) };
	range.end = range.start + vp_cursor_le32(&c);
	bool is_removal = vp_cursor_le32(&c) >> 16 & PERF_RECORD_KSYMBOL_FLAGS_UNREGISTER;
	range.function = g_string_chunk_insert_const(v->names, vp_cursor_string(&c));
	GArray *kernel = space_of(v, machine, KERNEL_SPACE);
	/* perf does not replace a function that was not taken back. */
	assert_int_equal(remove_range(kernel, range.start), is_removal);
	if (!is_removal)
		g_array_append_val(kernel, range);
}

static inline const char *function_in(const GArray *space, uint64_t ip)
{
	for (guint i = space->len; i--;) {
		const struct shown_range *r = &g_array_index(space, struct shown_range, i);
		if (ip < r->start || ip >= r->end)
			continue;
		const struct vp_symbol *symbol =
			r->file ? vp_symtab_find_offset(r->file, ip - r->start + r->offset) : NULL;
		return symbol ? vp_symtab_name(r->file, symbol) : r->function ? r->function : "?";
	}
	return "?";
}

static inline void show_sample(struct viewer *v, uint32_t machine, const struct vp_evsel *event,
			       const struct vp_record *record)
{
	struct vp_origin origin = vp_sample_origin(event, record->data);
	const char *comm = g_hash_table_lookup(v->comms, key_in(machine, origin.tid));
	bool in_kernel = vp_record_cpumode(record) == PERF_RECORD_MISC_GUEST_KERNEL;
	g_string_append_printf(
		v->shown, "%s %s", comm ? comm : "host",
		function_in(space_of(v, machine, in_kernel ? KERNEL_SPACE : origin.pid),
			    vp_load64(record->data + event->at.ip)));
	struct vp_sample_parts parts;
	assert_true(vp_sample_split(event, record, &parts));
	for (size_t at = parts.chain + 8, depth = 0; at < parts.raw; at += 8) {
		uint64_t ip = vp_load64(record->data + at);
		if (ip >= PERF_CONTEXT_MAX)
			in_kernel = ip == PERF_CONTEXT_KERNEL;
		else if (depth++)
			g_string_append_printf(
				v->shown, "<%s",
				function_in(
					space_of(v, machine, in_kernel ? KERNEL_SPACE : origin.pid),
					ip));
	}
	g_string_append_c(v->shown, '\n');
}

static inline void deliver(const void *item, void *context)
{
	struct viewer *v = context;
	g_autofree uint8_t *data = ((const struct queued_record *)item)->data;
	const struct vp_record record = vp_record_at(data);
	const struct vp_evsel *event = vp_header_owner(v->header, &record)->event;
	uint32_t machine = GPOINTER_TO_UINT(g_hash_table_lookup(
		v->machines, GSIZE_TO_POINTER(vp_record_origin(event, &record).id)));
	if (record.type == PERF_RECORD_SAMPLE)
		show_sample(v, machine, event, &record);
	else if (record.type == PERF_RECORD_MMAP || record.type == PERF_RECORD_MMAP2)
		show_map(v, machine, &record);
	else if (record.type == PERF_RECORD_KSYMBOL)
		show_ksymbol(v, machine, vp_record_body(&record));
	else if (record.type == PERF_RECORD_COMM)
		g_hash_table_insert(v->comms, key_in(machine, vp_load32(data + 12)),
				    g_string_chunk_insert_const(v->names, (char *)data + 16));
	else if (record.type == PERF_RECORD_FORK)
		g_hash_table_remove(v->spaces, key_in(machine, vp_load32(data + 16)));
}

static inline int earliest_first(const void *a, const void *b)
{
	return vp_compare(vp_load64(a), vp_load64(b));
}

/* An item's first field is its time. */
static inline void deliver_up_to(GArray *queue, uint64_t up_to, void *viewer)
{
	size_t item_size = g_array_get_element_size(queue);
	g_array_sort(queue, earliest_first);
	size_t ready = vp_upper_bound(queue->data, queue->len, item_size, up_to);
	for (size_t i = 0; i < ready; i++)
		deliver(queue->data + i * item_size, viewer);
	if (ready)
		g_array_remove_range(queue, 0, (guint)ready);
}

static inline int read_record(const struct vp_record *record, void *context, struct vp_error *err)
{
	struct viewer *v = context;
	if (record->type == VP_RECORD_ID_INDEX) {
		g_hash_table_insert(v->machines, GSIZE_TO_POINTER(vp_load64(record->data + 16)),
				    GSIZE_TO_POINTER(vp_load64(record->data + 48)));
	} else if (record->type == VP_RECORD_FINISHED_ROUND) {
		vp_rounds_finish(&v->rounds);
		deliver_up_to(v->queue, v->rounds.delivered, v);
	} else if (record->type < VP_RECORD_FIRST_OF_TOOL) {
		const struct queued_record queued = {
			vp_record_origin(vp_header_owner(v->header, record)->event, record).time,
			g_memdup2(record->data, record->size)
		};
		/* perf would warn of events that are out of order. */
		assert_true(queued.time >= v->rounds.delivered);
		vp_rounds_see(&v->rounds, queued.time);
		g_array_append_val(v->queue, queued);
	}
	return 0;
}

/* Returns a line "COMM FUNCTION<CALLER" for each sample, in the order of time. */
static inline char *view(const char *path)
{
	VP_AUTO(vp_reader_freep) struct vp_reader *reader = NULL;
	struct vp_error err;
	assert_int_equal(vp_reader_open(path, &reader, &err), 0);
	g_autoptr(GArray) queue = g_array_new(FALSE, FALSE, sizeof(struct queued_record));
	g_autoptr(GHashTable) machines = g_hash_table_new(NULL, NULL);
	g_autoptr(GHashTable) comms = g_hash_table_new(NULL, NULL);
	g_autoptr(GHashTable) spaces =
		g_hash_table_new_full(NULL, NULL, NULL, (GDestroyNotify)g_array_unref);
	g_autoptr(GHashTable) files = g_hash_table_new_full(g_str_hash, g_str_equal, g_free,
							    (GDestroyNotify)vp_symtab_free);
	g_autoptr(GStringChunk) names = g_string_chunk_new(4096);
	struct viewer v = { .path = path,
			    .header = vp_reader_header(reader),
			    .queue = queue,
			    .machines = machines,
			    .comms = comms,
			    .spaces = spaces,
			    .files = files,
			    .names = names,
			    .shown = g_string_new(NULL) };
	assert_int_equal(vp_reader_each(reader, read_record, &v, &err), 0);
	deliver_up_to(queue, VP_FOREVER, &v);
	return g_string_free(v.shown, FALSE);
}

/* Fails with the first line that differs. */
static inline void assert_shows(const char *path, const char *expected)
{
	g_autofree char *shown = view(path);
	size_t line = 0, at = 0, number = 1;
	for (; shown[at] && shown[at] == expected[at]; at++)
		if (shown[at] == '\n')
			line = at + 1, number++;
	if (shown[at] != expected[at])
		fail_msg("sample %zu is \"%.*s\" and not \"%.*s\"", number,
			 (int)strcspn(shown + line, "\n"), shown + line,
			 (int)strcspn(expected + line, "\n"), expected + line);
}
