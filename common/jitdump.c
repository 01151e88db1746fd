/* A load holds until another covers it, so a record that is missed leaves an old name on new code.
 * Wherever the reading ends before the log does, all names therefore end with it.
 *
 * Most JITs write through stdio, which holds the last few records back for any length of time, and
 * loses them if the process is killed. After the time of the last record in such a file, code keeps
 * its name only if it is still in the process's memory, or is a stub that CPython never frees. */
#include "common/jitdump.h"

#include "common/cleanup.h"
#include "common/io.h"
#include "common/sideband.h"
#include "common/symtab.h"
#include "common/text.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>

#define MAGIC 0x4a695444
#define LAST_VERSION 2 /* of the specification; perf and most JITs say 1 */
#define FLAG_ARCH_TIMESTAMP 1
#define HEADER_SIZE 40
#define PREFIX_SIZE 16
#define LOAD_SIZE 56 /* up to its name */
#define MOVE_SIZE 64
#define BUFFER_SIZE (64U << 10)
#define LONGEST_NAME (16U << 10)
#define MAX_RECORDS 50000000
#define MAX_ENTRIES (8UL * VP_MAX_CODE_LOADS)
#define MAX_ENCODED_BYTES (VP_SYMTAB_MAX_BYTES / 2)
/* Code is compared over this many bytes, of which a JIT may have patched a few. */
#define COMPARED_BYTES 1024
#define PATCHED_SHARE 16
#define STDIO_BLOCK 4096
#define CPYTHON_PREFIX "py::"

enum ending {
	ENDS_WHOLE,
	ENDS_IN_ZEROS, /* a JIT that writes through a map makes the file longer in advance */
	ENDS_INSIDE_RECORD,
	ENDS_DAMAGED,
	ENDS_AT_LIMIT,
};

struct jitdump_entry {
	uint64_t time, start, size;
	uint64_t index;	     /* the JIT's number for the function */
	uint64_t moved_from; /* 0 in a load */
	uint64_t code_at;    /* in the file */
	uint32_t name;	     /* in `names`, which begins with an empty one */
	uint32_t order;
};

struct jitdump_reader {
	const struct vp_jitdump_input *input;
	uint64_t file_size, buffer_at;
	struct vp_buffer buffer, entries, names;
	bool is_counter, is_timed;
	uint64_t last_time;
};

static void clear_reader(struct jitdump_reader *r)
{
	vp_buffer_clear(&r->buffer);
	vp_buffer_clear(&r->entries);
	vp_buffer_clear(&r->names);
}

static struct jitdump_entry *entries_of(const struct jitdump_reader *r, size_t *count)
{
	*count = r->entries.len / sizeof(struct jitdump_entry);
	return (struct jitdump_entry *)(void *)r->entries.data;
}

/* Gives fewer than `len` bytes where the file ends. They are valid until the next call. */
static struct vp_cursor bytes_at(struct jitdump_reader *r, uint64_t offset, size_t len)
{
	uint64_t left = offset < r->file_size ? r->file_size - offset : 0;
	len = len < left ? len : (size_t)left;
	if (len && (offset < r->buffer_at || offset + len > r->buffer_at + r->buffer.len)) {
		size_t wanted = left < BUFFER_SIZE ? (size_t)left : BUFFER_SIZE;
		r->buffer.len = 0;
		r->buffer_at = offset;
		if (vp_pread_all(r->input->fd, vp_buffer_room(&r->buffer, wanted), wanted, offset) <
		    0)
			len = 0;
		else
			r->buffer.len = wanted;
	}
	return vp_cursor_over(len ? r->buffer.data + (offset - r->buffer_at) : NULL, len);
}

bool vp_jitdump_header_decode(struct vp_cursor c, struct vp_jitdump_header *out)
{
	uint32_t magic = vp_cursor_le32(&c), version = vp_cursor_le32(&c);
	out->size = vp_cursor_le32(&c);
	vp_cursor_le64(&c); /* the machine, and padding */
	out->pid = vp_cursor_le32(&c);
	vp_cursor_le64(&c); /* a timestamp, which JITs take from various clocks */
	out->flags = vp_cursor_le64(&c);
	return !c.overrun && magic == MAGIC && version <= LAST_VERSION && out->size >= HEADER_SIZE;
}

bool vp_jitdump_code_decode(struct vp_cursor *c, uint32_t kind, struct vp_jitdump_code *out)
{
	out->timestamp = vp_cursor_le64(c);
	out->pid = vp_cursor_le32(c);
	vp_cursor_bytes(c, sizeof(uint32_t) +
				   sizeof(uint64_t)); /* the thread, and the address again */
	out->moved_from = kind == VP_JITDUMP_MOVE ? vp_cursor_le64(c) : 0;
	out->start = vp_cursor_le64(c);
	out->size = vp_cursor_le64(c);
	out->index = vp_cursor_le64(c);
	return !c->overrun && out->start + out->size > out->start;
}

/* Returns the offset of the first record, or 0 if this is not the process's jitdump. */
static uint64_t read_header(struct jitdump_reader *r)
{
	struct vp_jitdump_header header;
	bool is_valid = vp_jitdump_header_decode(bytes_at(r, 0, HEADER_SIZE), &header);
	r->is_counter = header.flags & FLAG_ARCH_TIMESTAMP;
	r->is_timed &= header.flags <= FLAG_ARCH_TIMESTAMP;
	return is_valid && header.pid == r->input->pid ? header.size : 0;
}

static uint64_t time_of(struct jitdump_reader *r, uint64_t timestamp)
{
	uint64_t time =
		r->is_timed ? r->input->to_time(r->input->context, timestamp, r->is_counter) : 0;
	r->is_timed = time;
	r->last_time = time > r->last_time ? time : r->last_time;
	return time;
}

static uint32_t add_name(struct jitdump_reader *r, const char *name, uint64_t start)
{
	if (!name[0])
		return 0;
	size_t at = r->names.len;
	char *copy = (char *)vp_buffer_room(&r->names, VP_SYMBOL_NAME_MAX);
	size_t len = vp_text_shorten(copy, VP_SYMBOL_NAME_MAX - 1, name, strlen(name), start);
	vp_text_defuse(copy, len);
	copy[len] = '\0';
	r->names.len += len + 1;
	return (uint32_t)at;
}

/* `c` is at the record's timestamp. A load whose name is missing still ends the names under it. */
static void add_entry(struct jitdump_reader *r, uint32_t kind, struct vp_cursor c, uint64_t at)
{
	struct vp_jitdump_code code;
	/* A forked child may go on writing into its parent's file. */
	if (!vp_jitdump_code_decode(&c, kind, &code) || (code.pid && code.pid != r->input->pid))
		return;
	struct jitdump_entry e = { .time = time_of(r, code.timestamp),
				   .start = code.start,
				   .size = code.size,
				   .index = code.index,
				   .moved_from = code.moved_from,
				   .order = (uint32_t)(r->entries.len / sizeof(e)) };
	if (kind == VP_JITDUMP_LOAD) {
		const char *name = vp_cursor_string(&c);
		e.name = add_name(r, name, e.start);
		e.code_at = at + LOAD_SIZE + strlen(name) + 1;
	}
	vp_buffer_put(&r->entries, &e, sizeof(e));
}

static enum ending read_records(struct jitdump_reader *r, uint64_t at)
{
	for (unsigned count = 0; at < r->file_size; count++) {
		if (count == MAX_RECORDS ||
		    r->entries.len / sizeof(struct jitdump_entry) == MAX_ENTRIES ||
		    r->names.len > VP_SYMTAB_MAX_BYTES)
			return ENDS_AT_LIMIT;
		struct vp_cursor c = bytes_at(r, at, PREFIX_SIZE);
		uint32_t kind = vp_cursor_le32(&c), size = vp_cursor_le32(&c);
		if (c.overrun)
			return ENDS_INSIDE_RECORD;
		if (!kind && !size)
			return ENDS_IN_ZEROS;
		if (size < (kind == VP_JITDUMP_LOAD   ? LOAD_SIZE
			    : kind == VP_JITDUMP_MOVE ? MOVE_SIZE
						      : PREFIX_SIZE))
			return ENDS_DAMAGED;
		if (kind <= VP_JITDUMP_MOVE) {
			c = bytes_at(r, at, size < LONGEST_NAME ? size : LONGEST_NAME);
			vp_cursor_le64(&c);
			add_entry(r, kind, c, at);
		}
		at += size;
	}
	return at == r->file_size ? ENDS_WHOLE : ENDS_INSIDE_RECORD;
}

static int compare(uint64_t left, uint64_t right, const struct jitdump_entry *a,
		   const struct jitdump_entry *b)
{
	return left != right ? (left > right) - (left < right)
			     : (a->order > b->order) - (a->order < b->order);
}

static int by_index(const void *a, const void *b)
{
	return compare(((const struct jitdump_entry *)a)->index,
		       ((const struct jitdump_entry *)b)->index, a, b);
}

static int by_start(const void *a, const void *b)
{
	return compare(((const struct jitdump_entry *)a)->start,
		       ((const struct jitdump_entry *)b)->start, a, b);
}

static int by_time(const void *a, const void *b)
{
	return compare(((const struct jitdump_entry *)a)->time,
		       ((const struct jitdump_entry *)b)->time, a, b);
}

/* A move names its function by the index, and must start where that function last lay. */
static void name_moves(struct jitdump_entry *entries, size_t count)
{
	qsort(entries, count, sizeof(*entries), by_index);
	for (struct jitdump_entry *e = entries + 1; e < entries + count; e++) {
		if (e->moved_from && e[-1].index == e->index && e[-1].start == e->moved_from) {
			e->name = e[-1].name;
			e->code_at = e[-1].code_at;
		}
	}
}

static bool reuses_addresses(struct jitdump_entry *entries, size_t count)
{
	qsort(entries, count, sizeof(*entries), by_start);
	for (size_t i = 1; i < count; i++)
		if (entries[i].start - entries[i - 1].start < entries[i - 1].size)
			return true;
	return false;
}

/* The file may hold too little of the last record's code for a comparison. That record is the
 * newest, so it is accepted. */
static bool is_in_memory(struct jitdump_reader *r, const struct jitdump_entry *e)
{
	uint8_t running[COMPARED_BYTES];
	struct vp_cursor logged = bytes_at(
		r, e->code_at, e->size < sizeof(running) ? (size_t)e->size : sizeof(running));
	if (vp_pread_all(r->input->memory, running, logged.left, e->start) < 0)
		return false;
	size_t patched = 0;
	for (size_t i = 0; i < logged.left; i++)
		patched += running[i] != logged.at[i];
	return patched <= logged.left / PATCHED_SHARE;
}

static const char *name_of(const struct jitdump_reader *r, const struct jitdump_entry *e)
{
	return (const char *)r->names.data + e->name;
}

/* The code of CPython's own JIT has the same prefix and is freed, but its size varies. */
static bool are_cpython_stubs(const struct jitdump_reader *r, const struct jitdump_entry *entries,
			      size_t count)
{
	for (const struct jitdump_entry *e = entries; e < entries + count; e++)
		if (e->size != entries->size || (e->name && strncmp(name_of(r, e), CPYTHON_PREFIX,
								    strlen(CPYTHON_PREFIX)) != 0))
			return false;
	return entries->name;
}

/* A buffered log can look complete, because a record can end just where glibc's buffer did, and
 * musl always flushes whole writes. So the log of a running JIT that is seen to reuse addresses
 * also counts as incomplete. */
static bool may_lack_records(const struct jitdump_reader *r, enum ending ending, bool reuses)
{
	return ending == ENDS_INSIDE_RECORD ||
	       (ending == ENDS_WHOLE &&
		(r->file_size % STDIO_BLOCK == 0 || (reuses && r->input->memory >= 0)));
}

static void put_load(uint64_t time, uint64_t start, uint64_t size, const char *name,
		     struct vp_buffer *loads)
{
	vp_code_load_encode(&(struct vp_code_load){ time, start, size, name }, loads);
}

/* Returns the first of the newest entries that fit the limits even if each is sent three times: a
 * move also ends the name at its old place, and code may be confirmed in memory. */
static const struct jitdump_entry *first_to_send(const struct jitdump_reader *r,
						 const struct jitdump_entry *entries, size_t count)
{
	size_t first = count, loads = 1, bytes = 0;
	for (; first; first--) {
		loads += entries[first - 1].moved_from ? 3U : 2U;
		bytes += 3 * (3 * (size_t)VP_VARINT_MAX + 1) +
			 2 * strlen(name_of(r, &entries[first - 1]));
		if (loads > VP_MAX_CODE_LOADS || bytes > MAX_ENCODED_BYTES)
			break;
	}
	return entries + first;
}

static bool put_loads(struct jitdump_reader *r, enum ending ending, struct vp_buffer *loads)
{
	size_t count;
	struct jitdump_entry *entries = entries_of(r, &count);
	bool reuses = reuses_addresses(entries, count);
	bool is_in_doubt = may_lack_records(r, ending, reuses);
	bool can_check = is_in_doubt && r->input->memory >= 0;
	bool names_end = is_in_doubt ? can_check || reuses || !are_cpython_stubs(r, entries, count)
				     : ending == ENDS_DAMAGED || ending == ENDS_AT_LIMIT;
	qsort(entries, count, sizeof(*entries), by_time);
	const struct jitdump_entry *first = first_to_send(r, entries, count);
	for (const struct jitdump_entry *e = first; e < entries + count; e++) {
		if (e->moved_from)
			put_load(e->time, e->moved_from, e->size, "", loads);
		put_load(e->time, e->start, e->size, name_of(r, e), loads);
	}
	if (names_end)
		put_load(r->last_time, 0, UINT64_MAX, "", loads);
	for (const struct jitdump_entry *e = first; can_check && e < entries + count; e++)
		if (e->name && is_in_memory(r, e))
			put_load(r->last_time, e->start, e->size, name_of(r, e), loads);
	return first == entries;
}

/* A line without a name is still written, because it makes the other names at its addresses
 * ambiguous. */
static void put_lines(const struct jitdump_reader *r, struct vp_buffer *untimed)
{
	size_t count;
	const struct jitdump_entry *entries = entries_of(r, &count);
	for (const struct jitdump_entry *e = entries; e < entries + count; e++) {
		const size_t room = VP_SYMBOL_NAME_MAX + 64;
		untimed->len += (size_t)snprintf((char *)vp_buffer_room(untimed, room), room,
						 "%" PRIx64 " %" PRIx64 " %s\n", e->start, e->size,
						 name_of(r, e));
	}
}

static size_t bytes_of_names(const struct jitdump_reader *r)
{
	size_t count, bytes = 0;
	const struct jitdump_entry *entries = entries_of(r, &count);
	for (size_t i = 0; i < count && bytes <= VP_SYMTAB_MAX_BYTES; i++)
		bytes += strlen(name_of(r, &entries[i]));
	return bytes;
}

bool vp_jitdump_read(const struct vp_jitdump_input *input, struct vp_buffer *loads,
		     struct vp_buffer *untimed)
{
	struct stat st;
	if (fstat(input->fd, &st) < 0)
		return true;
	VP_AUTO(clear_reader)
	struct jitdump_reader r = { .input = input,
				    .file_size = (uint64_t)st.st_size,
				    .is_timed = true };
	vp_buffer_u8(&r.names, 0);
	uint64_t first = read_header(&r);
	enum ending ending = first ? read_records(&r, first) : ENDS_DAMAGED;
	size_t count;
	struct jitdump_entry *entries = entries_of(&r, &count);
	if (!count)
		return true;
	name_moves(entries, count);
	if (r.is_timed)
		return put_loads(&r, ending, loads) && ending != ENDS_AT_LIMIT;
	/* Without times, a record that was not read could conflict with any name. */
	bool fits = ending != ENDS_AT_LIMIT && bytes_of_names(&r) <= VP_SYMTAB_MAX_BYTES;
	if (fits && ending != ENDS_DAMAGED)
		put_lines(&r, untimed);
	return fits;
}

bool vp_jitdump_is_named_for(const char *path, uint32_t pid)
{
	static const char prefix[] = "/jit-", suffix[] = ".dump";
	const char *name = strrchr(path, '/');
	if (!name || strncmp(name, prefix, strlen(prefix)) != 0)
		return false;
	char *end;
	unsigned long number = strtoul(name + strlen(prefix), &end, 10);
	return number && (!pid || number == pid) && !strncmp(end, suffix, strlen(suffix)) &&
	       end + strlen(suffix) == path + vp_path_len_undeleted(path);
}

void vp_code_load_encode(const struct vp_code_load *m, struct vp_buffer *out)
{
	vp_buffer_varint(out, m->time);
	vp_buffer_varint(out, m->start);
	vp_buffer_varint(out, m->size);
	vp_buffer_string(out, m->name);
}

bool vp_code_load_decode(struct vp_cursor *c, struct vp_code_load *m)
{
	m->time = vp_cursor_varint(c);
	m->start = vp_cursor_varint(c);
	m->size = vp_cursor_varint(c);
	m->name = vp_cursor_string(c);
	return !c->overrun;
}
