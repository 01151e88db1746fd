#include "guest-agent/kernel/kcore.h"

#include "common/cleanup.h"
#include "common/elf_file.h"
#include "common/io.h"
#include "guest-agent/base/sysfs.h"

#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>

#define SMALLEST_PAGE 4096

void vp_kcore_clear(struct vp_kcore *k)
{
	vp_buffer_clear(&k->ranges);
	vp_buffer_clear(&k->data_symbols);
	k->current = (struct vp_text_range){ 0 };
}

/* Returns 0 unless the module has finished loading, since until then it has code that is about to
 * be freed. A module that is loaded again gets new sysfs inodes. */
static uint64_t instance_of(const struct vp_kcore *k, const char *module)
{
	char path[PATH_MAX], state[16];
	struct stat st;
	snprintf(path, sizeof(path), "%s/sys/module/%s/initstate", k->root ? k->root : "", module);
	vp_read_small(state, sizeof(state), "%s", path);
	return !strcmp(state, "live") && stat(path, &st) == 0 ? st.st_ino : 0;
}

/* A live patch keeps the symbols of its freed init code, as any module does for a moment. Between
 * that and its other code lies whatever the kernel has put there. */
static bool spans_init_code(const struct vp_kcore *k, const struct vp_text_range *range)
{
	char text[32];
	vp_read_small(text, sizeof(text), "%s/sys/module/%s/sections/.init.text",
		      k->root ? k->root : "", range->module);
	uint64_t init = strtoull(text, NULL, 16);
	return init / SMALLEST_PAGE >= range->start / SMALLEST_PAGE && init < range->end;
}

/* kallsyms has no sizes. The last function is sure to be text only to the end of its first page. */
static void end_module(struct vp_kcore *k)
{
	struct vp_text_range range = k->current;
	range.end = (range.end | (SMALLEST_PAGE - 1)) + 1;
	for (struct vp_cursor c = vp_buffer_cursor(&k->data_symbols); c.left;) {
		uint64_t address = vp_cursor_le64(&c);
		if (address >= range.start && address < range.end)
			range.end = address;
	}
	if (range.instance && range.start < range.end && !spans_init_code(k, &range))
		vp_buffer_put(&k->ranges, &range, sizeof(range));
	k->data_symbols.len = 0;
	k->current = (struct vp_text_range){ 0 };
}

void vp_kcore_note_line(struct vp_kcore *k, const char *line)
{
	const char *name = strrchr(line, '[');
	if (!name)
		return;
	char *type, module[VP_MODULE_NAME_SIZE] = "";
	uint64_t address = strtoull(line, &type, 16);
	if (!address || *type++ != ' ')
		return;
	snprintf(module, sizeof(module), "%.*s", (int)strcspn(name + 1, "]"), name + 1);
	struct vp_text_range *range = &k->current;
	if (strcmp(module, range->module) != 0) {
		end_module(k);
		*range = (struct vp_text_range){ .start = UINT64_MAX,
						 .instance = instance_of(k, module) };
		memcpy(range->module, module, sizeof(module));
	}
	if (*type == 't' || *type == 'T') {
		range->start = address < range->start ? address : range->start;
		range->end = address > range->end ? address : range->end;
	} else if (*type != 'w' && *type != 'W') { /* a weak function */
		vp_buffer_le64(&k->data_symbols, address);
	}
}

void vp_kcore_end_snapshot(struct vp_kcore *k, uint64_t text_start, uint64_t text_end)
{
	end_module(k);
	const struct vp_text_range core = { .start = text_start, .end = text_end };
	if (text_start)
		vp_buffer_put(&k->ranges, &core, sizeof(core));
}

static const struct vp_text_range *range_at(const struct vp_kcore *k, uint64_t address)
{
	const struct vp_text_range *ranges = (const void *)k->ranges.data;
	for (size_t i = 0; i < k->ranges.len / sizeof(*ranges); i++)
		if (address >= ranges[i].start && address < ranges[i].end)
			return &ranges[i];
	return NULL;
}

static enum vp_kernel_text_status read_memory(const struct vp_kcore *k, uint64_t start, size_t size,
					      struct vp_buffer *out)
{
	char path[PATH_MAX];
	snprintf(path, sizeof(path), "%s/proc/kcore", k->root ? k->root : "");
	VP_AUTO(vp_closep) int fd = open(path, O_RDONLY | O_CLOEXEC);
	if (fd < 0)
		return errno == ENOENT ? VP_KERNEL_TEXT_NO_KCORE : VP_KERNEL_TEXT_DENIED;
	VP_AUTO(vp_elf_endp) Elf *elf = vp_elf_open(fd);
	/* A container's runtime puts /dev/null in the place of /proc/kcore. */
	if (elf_kind(elf) != ELF_K_ELF)
		return VP_KERNEL_TEXT_NO_KCORE;
	GElf_Phdr load;
	for (int i = 0; size && gelf_getphdr(elf, i, &load); i++) {
		uint64_t into = start - load.p_vaddr;
		if (load.p_type != PT_LOAD || into >= load.p_filesz || size > load.p_filesz - into)
			continue;
		if (vp_pread_all(fd, vp_buffer_room(out, size), size, load.p_offset + into) < 0)
			return VP_KERNEL_TEXT_DENIED;
		out->len += size;
		break;
	}
	return VP_KERNEL_TEXT_OK;
}

void vp_kcore_answer(const struct vp_kcore *k, const struct vp_text_request *request,
		     struct vp_buffer *out)
{
	const struct vp_text_range *range = range_at(k, request->start);
	uint64_t size = request->size < VP_CHUNK_SIZE ? request->size : VP_CHUNK_SIZE;
	uint64_t left = range ? range->end - request->start : 0;
	VP_AUTO_BUFFER bytes = { 0 };
	struct vp_text_piece piece = { .start = request->start };
	piece.status = (uint8_t)read_memory(k, piece.start, size < left ? size : left, &bytes);
	/* The module is checked after the read, since anything can take the place of a module that
	 * has gone. */
	if (range && (!range->module[0] || instance_of(k, range->module) == range->instance))
		piece.bytes = vp_buffer_cursor(&bytes);
	vp_text_piece_encode(&piece, out);
}
