/* The input is an ELF file or a jitdump. It is also the memory of a JIT. Its last bytes also serve
 * as a stack, and as the places to start from.
 */
#include "guest-agent/unwind/unwind.h"
#include "tests/fuzz/fuzz.h"

#include <sys/mman.h>

#define FILE_AT 0x10000ULL
#define JIT_AT 0x1000ULL
#define STACK_AT 0x8000ULL
#define STACK_WORDS 256
#define STARTS 32

static bool find_table(void *table, uint64_t file, struct vp_unwind_table **out)
{
	*out = table;
	return file == 1;
}

/* Most values lead somewhere, or the walk would end at its first step. */
static uint64_t plausible(uint16_t choice, size_t size)
{
	const uint64_t offset = choice >> 2;
	const uint64_t values[] = { FILE_AT + offset % size, STACK_AT + offset % STACK_WORDS * 8,
				    JIT_AT + offset, offset * 0x9e3779b97f4a7c15 };
	return values[choice & 3];
}

static void walk_from_everywhere(const struct vp_unwind_arch *arch, const uint8_t *data,
				 size_t size, int fd, struct vp_unwind_jit *jit)
{
	struct vp_unwind_table *table = vp_unwind_table_new(vp_cursor_over(data, size), arch);
	uint16_t choices[STACK_WORDS] = { 0 };
	size_t len = MIN(size, sizeof(choices));
	memcpy(choices, data + size - len, len);
	VP_AUTO_BUFFER stack = { 0 };
	for (size_t i = 0; i < STACK_WORDS; i++)
		vp_buffer_uint(&stack, plausible(choices[i], size), arch->word_size);
	const struct vp_unwind_map maps[] = { { JIT_AT, 2 * JIT_AT, 0, 0 },
					      { 2 * JIT_AT, 3 * JIT_AT, 0, 2 },
					      { FILE_AT, FILE_AT + size, 0, 1 } };
	g_autofree struct vp_scan_cache *scans = vp_scan_cache_new();
	for (size_t start = 0; start < STARTS; start++) {
		uint64_t sampled[VP_UNWIND_REGISTERS];
		for (size_t i = 0; i < arch->perf_count; i++) {
			sampled[i] = plausible(choices[start + i], size);
			if (arch->from_perf[i] == arch->sp)
				sampled[i] = STACK_AT + start % 2 * 8;
			if (arch->from_perf[i] == arch->pc)
				sampled[i] =
					!table ? JIT_AT + choices[start] % JIT_AT
					       : FILE_AT + choices[STACK_WORDS - 1 - start] % size;
		}
		struct vp_unwound out;
		vp_unwind(&(struct vp_unwind_input){ arch,
						     sampled,
						     vp_buffer_cursor(&stack),
						     maps,
						     VP_COUNT(maps),
						     find_table,
						     table,
						     jit,
						     vp_buffer_cursor(&stack),
						     { .fd = fd, .id = 3 },
						     scans },
			  &out);
		g_assert(out.depth >= 1 && out.depth <= VP_UNWIND_MAX_FRAMES);
		for (size_t i = 0; i < out.depth; i++)
			g_assert(out.frames[i] - FILE_AT <= size ||
				 out.frames[i] - JIT_AT < 2 * JIT_AT);
	}
	vp_unwind_table_free(table);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	if (!size)
		return 0;
	int fd = memfd_create("input", 0);
	g_assert(write(fd, data, size) == (ssize_t)size);
	struct vp_unwind_jit *jit = vp_unwind_jit_new(fd);
	const struct vp_unwind_arch *const all[] = { &vp_unwind_x86_64, &vp_unwind_i386,
						     &vp_unwind_arm64 };
	for (size_t i = 0; i < VP_COUNT(all); i++) {
		while (!vp_unwind_jit_catch_up(jit))
			continue;
		walk_from_everywhere(all[i], data, size, fd, jit);
		vp_unwind_jit_shrink(jit);
	}
	vp_unwind_jit_free(jit);
	return 0;
}
