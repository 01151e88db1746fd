#include "common/perf_map.h"

#include <ctype.h>
#include <stdio.h>
#include <stdlib.h>

#define LONGEST_DEMANGLED 1024 /* by libiberty */

struct perf_map_entry {
	uint64_t start, end;
	const char *name;
	bool contested;
};

static int by_start(const void *left, const void *right)
{
	const struct perf_map_entry *a = left, *b = right;
	return a->start < b->start ? -1 : a->start > b->start;
}

static bool parse_line(char *line, struct perf_map_entry *entry)
{
	char *after_start, *after_size;
	entry->start = strtoull(line, &after_start, 16);
	entry->end = entry->start + strtoull(after_start, &after_size, 16);
	entry->name = after_size + strspn(after_size, " ");
	return after_start != line && *after_size == ' ' && entry->end > entry->start;
}

/* The file has no times, so where a JIT reused an address, neither name can be trusted. */
static void mark_contested(struct perf_map_entry *entries, size_t count)
{
	for (size_t first = 0, next = 0; first < count; first = next) {
		uint64_t end = entries[first].end;
		bool contested = false;
		for (next = first + 1; next < count && entries[next].start < end; next++) {
			contested |= strcmp(entries[next].name, entries[first].name) != 0;
			end = entries[next].end > end ? entries[next].end : end;
		}
		for (size_t i = first; i < next; i++)
			entries[i].contested = contested;
	}
}

/* perf's demangler for Java takes any name that has these characters in this order. */
static bool passes_for_java(const char *name)
{
	for (const char *mark = "L;()"; name && *mark; mark++)
		name = strchr(name, *mark);
	return name;
}

/* perf shows the names of a perf map as they are, but it gets these in an ELF file, whose names it
 * demangles. One that it would garble becomes the C++ name that demangles to just that text. */
static void add_entry(struct vp_symtab *t, const struct perf_map_entry *e)
{
	char quoted[LONGEST_DEMANGLED];
	const char *name = e->name;
	if (passes_for_java(name) && !isdigit((unsigned char)name[0]) &&
	    snprintf(quoted, sizeof(quoted), "_Z%zu%s", strlen(name), name) < (int)sizeof(quoted))
		name = quoted;
	vp_symtab_add(t, e->start, e->end - e->start, name, strlen(name));
}

struct vp_symtab *vp_perf_map_parse(char *text)
{
	VP_AUTO_BUFFER list = { 0 };
	size_t count = 0;
	while (count <= VP_SYMTAB_MAX_SYMBOLS) {
		char *line = strsep(&text, "\r\n");
		if (!text)
			break; /* an unfinished last line is still being written */
		struct perf_map_entry entry = { 0 };
		if (parse_line(line, &entry)) {
			vp_buffer_put(&list, &entry, sizeof(entry));
			count++;
		}
	}
	struct vp_symtab *t = vp_symtab_new();
	/* The lines that were not read could conflict with any name. */
	t->truncated = count > VP_SYMTAB_MAX_SYMBOLS;
	if (!count || t->truncated)
		return t;
	struct perf_map_entry *entries = (struct perf_map_entry *)(void *)list.data;
	qsort(entries, count, sizeof(*entries), by_start);
	mark_contested(entries, count);
	uint64_t end = 0;
	for (const struct perf_map_entry *e = entries; e < entries + count; e++) {
		if (!e->contested)
			add_entry(t, e);
		end = e->end > end ? e->end : end;
	}
	t->segments[0] =
		(struct vp_segment){ entries->start, entries->start, end - entries->start };
	t->segment_count = 1;
	vp_symtab_finish(t);
	return t;
}
