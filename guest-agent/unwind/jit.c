#include "guest-agent/unwind/jit.h"

#include "common/jitdump.h"

#include <stdlib.h>
#include <unistd.h>

#define RECORD_HEAD 16
#define UNWINDING_HEAD (RECORD_HEAD + 24)
#define LONGEST_HEAD 64 /* of the file or a record */
#define RECORDS_AT_ONCE 256
#define MAX_FUNCTIONS 32768
#define MAX_EH_FRAME (64U << 10) /* of one function */

struct function {
	uint64_t start, eh_frame_at;
	uint32_t size, eh_frame_size;
	struct vp_unwind_table *table; /* NULL until it is needed */
};

struct vp_unwind_jit {
	int fd;
	uint64_t next;		    /* the offset of the first record that is unread, or 0 */
	struct function pending;    /* the information comes before the load that it is for */
	struct vp_buffer functions; /* in the order of their addresses, without overlaps */
};

static struct vp_cursor read_at(int fd, uint64_t offset, uint8_t *into, size_t size)
{
	ssize_t len = pread(fd, into, size, (off_t)offset);
	return vp_cursor_over(into, len > 0 ? (size_t)len : 0);
}

struct vp_unwind_jit *vp_unwind_jit_new(int fd)
{
	struct vp_unwind_jit *jit = vp_alloc(sizeof(*jit));
	jit->fd = fd;
	return jit;
}

static struct function *functions_of(const struct vp_unwind_jit *jit, size_t *count)
{
	*count = jit->functions.len / sizeof(struct function);
	return (struct function *)(void *)jit->functions.data;
}

void vp_unwind_jit_shrink(struct vp_unwind_jit *jit)
{
	size_t count = 0;
	for (struct function *f = jit ? functions_of(jit, &count) : NULL; count; count--, f++) {
		vp_unwind_table_free(f->table);
		f->table = NULL;
	}
}

void vp_unwind_jit_free(struct vp_unwind_jit *jit)
{
	if (!jit)
		return;
	vp_unwind_jit_shrink(jit);
	vp_buffer_clear(&jit->functions);
	close(jit->fd);
	free(jit);
}

/* Returns the index of the first function that ends above an address. */
static size_t find(const struct vp_unwind_jit *jit, uint64_t address)
{
	size_t low = 0, high;
	const struct function *functions = functions_of(jit, &high);
	while (low < high) {
		size_t middle = low + (high - low) / 2;
		if (functions[middle].start + functions[middle].size > address)
			high = middle;
		else
			low = middle + 1;
	}
	return low;
}

/* Code without information only removes what lay at its addresses. */
static void put_function(struct vp_unwind_jit *jit, struct function new, uint64_t start,
			 uint64_t size)
{
	if (!size || size > UINT32_MAX || start > UINT64_MAX - size)
		return;
	new.start = start;
	new.size = (uint32_t)size;
	vp_buffer_room(&jit->functions, sizeof(new));
	size_t count, first = find(jit, start), end = first;
	struct function *functions = functions_of(jit, &count);
	for (; end < count && functions[end].start < start + size; end++)
		vp_unwind_table_free(functions[end].table);
	size_t added = new.eh_frame_size &&count - (end - first) < MAX_FUNCTIONS;
	if (first + added != end)
		memmove(functions + first + added, functions + end, (count - end) * sizeof(new));
	if (added)
		functions[first] = new;
	jit->functions.len = (count - (end - first) + added) * sizeof(new);
}

static void move_function(struct vp_unwind_jit *jit, const struct vp_jitdump_code *code)
{
	size_t count, index = find(jit, code->moved_from);
	const struct function *functions = functions_of(jit, &count);
	struct function moved = { 0 };
	if (index < count && functions[index].start == code->moved_from)
		moved = functions[index];
	moved.table = NULL;
	put_function(jit, (struct function){ 0 }, code->moved_from, code->size);
	put_function(jit, moved, code->start, code->size);
}

/* `c` is at the record's timestamp. */
static void take_record(struct vp_unwind_jit *jit, uint32_t kind, uint32_t size, struct vp_cursor c)
{
	struct vp_jitdump_code code;
	if (kind == VP_JITDUMP_UNWINDING) {
		vp_cursor_le64(&c);
		/* .eh_frame comes first and its header last, as perf reads them. */
		uint64_t both = vp_cursor_le64(&c), len = both - vp_cursor_le64(&c);
		bool fits = len <= MAX_EH_FRAME && UNWINDING_HEAD + len <= size;
		jit->pending = (struct function){ .eh_frame_at = jit->next + UNWINDING_HEAD,
						  .eh_frame_size = fits ? (uint32_t)len : 0 };
	} else if (kind == VP_JITDUMP_LOAD) {
		if (vp_jitdump_code_decode(&c, kind, &code))
			put_function(jit, jit->pending, code.start, code.size);
		jit->pending.eh_frame_size = 0;
	} else if (kind == VP_JITDUMP_MOVE && vp_jitdump_code_decode(&c, kind, &code)) {
		move_function(jit, &code);
	}
}

bool vp_unwind_jit_catch_up(struct vp_unwind_jit *jit)
{
	uint8_t head[LONGEST_HEAD];
	if (!jit->next) {
		struct vp_jitdump_header header;
		if (!vp_jitdump_header_decode(read_at(jit->fd, 0, head, sizeof(head)), &header))
			return true;
		jit->next = header.size;
	}
	const off_t end = lseek(jit->fd, 0, SEEK_END);
	for (size_t i = 0; i < RECORDS_AT_ONCE; i++) {
		if (end < 0 || jit->next + RECORD_HEAD > (uint64_t)end)
			return true;
		struct vp_cursor c = read_at(jit->fd, jit->next, head, sizeof(head));
		uint32_t kind = vp_cursor_le32(&c), size = vp_cursor_le32(&c);
		if (c.overrun || size < RECORD_HEAD || jit->next + size > (uint64_t)end)
			return true;
		take_record(jit, kind, size, c);
		jit->next += size;
	}
	return false;
}

const struct vp_unwind_row *vp_unwind_jit_row(struct vp_unwind_jit *jit,
					      const struct vp_unwind_arch *arch, uint64_t address)
{
	size_t count, index = find(jit, address);
	struct function *functions = functions_of(jit, &count);
	if (index == count || functions[index].start > address)
		return NULL;
	struct function *f = &functions[index];
	if (!f->table) {
		VP_AUTO_BUFFER bytes = { 0 };
		f->table = vp_unwind_table_new_for_jit(
			read_at(jit->fd, f->eh_frame_at, vp_buffer_room(&bytes, f->eh_frame_size),
				f->eh_frame_size),
			f->size, arch);
	}
	return vp_unwind_table_arch(f->table) == arch
		       ? vp_unwind_table_row(f->table, address - f->start)
		       : NULL;
}
