#include "common/elf_debug.h"

#include "common/io.h"
#include "common/text.h"

#include <lzma.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>

#define MAX_MINI_DEBUG_BYTES (64U << 20)

void vp_elf_add_mini_debug_info(struct vp_symtab *t, Elf *elf, const struct vp_symtab *bounds)
{
	GElf_Shdr header;
	struct vp_cursor packed =
		vp_elf_section_bytes(vp_elf_section_named(elf, ".gnu_debugdata", &header));
	lzma_stream xz = { .next_in = packed.at, .avail_in = packed.left };
	if (!packed.left ||
	    lzma_stream_decoder(&xz, 2 * (uint64_t)MAX_MINI_DEBUG_BYTES, 0) != LZMA_OK)
		return;
	VP_AUTO_BUFFER image = { 0 };
	lzma_ret status = LZMA_OK;
	while (status == LZMA_OK && image.len < MAX_MINI_DEBUG_BYTES) {
		xz.avail_out = 1 << 16;
		xz.next_out = vp_buffer_room(&image, xz.avail_out);
		status = lzma_code(&xz, LZMA_FINISH);
		image.len = xz.total_out;
	}
	lzma_end(&xz);
	if (status != LZMA_STREAM_END)
		return;
	VP_AUTO(vp_elf_endp) Elf *mini = elf_memory((char *)image.data, image.len);
	vp_elf_add_symtab(t, mini, SHT_SYMTAB, bounds);
}

/* Keeps the first problem, since the likeliest place is tried first. */
static void note_problem(struct vp_symtab *t, const char *which, const char *reason)
{
	if (t->debug_problem)
		return;
	if (asprintf(&t->debug_problem, "the debug file %s cannot be used: %s", which, reason) < 0)
		t->debug_problem = NULL;
	else
		vp_text_defuse(t->debug_problem, strlen(t->debug_problem));
}

static uint32_t file_checksum(int fd)
{
	uint8_t block[1 << 15];
	uint32_t sum = 0;
	for (ssize_t n, at = 0; (n = pread(fd, block, sizeof(block), at)) > 0; at += n)
		sum = lzma_crc32(block, (size_t)n, sum);
	return sum;
}

static void swap_buffers(struct vp_buffer *a, struct vp_buffer *b)
{
	struct vp_buffer first = *a;
	*a = *b;
	*b = first;
}

/* Puts a debug file's symbols before those of the table. Returns NULL, or why it cannot. */
static const char *use_debug_file(struct vp_symtab *t, int fd, uint32_t checksum,
				  const struct vp_symtab *bounds)
{
	VP_AUTO(vp_elf_endp) Elf *elf = vp_elf_open(fd);
	if (elf_kind(elf) != ELF_K_ELF)
		return "it is not an ELF file";
	struct vp_buildid id = vp_buildid_from_elf(fd);
	if (t->id.len ? !vp_buildid_equal(&id, &t->id) : file_checksum(fd) != checksum)
		return "it is damaged, or belongs to another build";
	VP_AUTO(vp_symtab_freep) struct vp_symtab *full = vp_symtab_new();
	enum vp_elf_coverage coverage = vp_elf_add_symtab(full, elf, SHT_SYMTAB, bounds);
	if (!vp_symtab_count(full))
		return "it is damaged, or has no symbols";
	vp_symtab_fill_gaps(full, t);
	swap_buffers(&t->symbols, &full->symbols);
	swap_buffers(&t->names, &full->names);
	swap_buffers(&t->slices, &full->slices);
	t->slice_shift = full->slice_shift;
	t->truncated = full->truncated;
	t->partial = coverage == VP_ELF_STRIPPED;
	free(t->debug_problem);
	t->debug_problem = NULL;
	return NULL;
}

const char *vp_elf_add_debug_file(struct vp_symtab *t, int fd)
{
	return t->id.len ? use_debug_file(t, fd, 0, t) : "the program has no build-id";
}

struct vp_debug_link vp_elf_debug_link(Elf *elf, int fd)
{
	struct vp_debug_link link = { .id = vp_buildid_from_elf(fd) };
	GElf_Shdr header;
	struct vp_cursor c =
		vp_elf_section_bytes(vp_elf_section_named(elf, ".gnu_debuglink", &header));
	const char *name = vp_cursor_string(&c);
	const size_t len = strlen(name);
	vp_cursor_bytes(&c, -(len + 1) & 3);
	link.checksum = vp_cursor_le32(&c);
	if (!c.overrun && len < sizeof(link.name))
		memcpy(link.name, name, len);
	return link;
}

bool vp_debug_place(const struct vp_debug_link *link, const char *program, size_t place,
		    char path[PATH_MAX])
{
	/* These prefixes and suffixes surround the program's directory. The first place goes by
	 * build-id. */
	static const char *const around[VP_DEBUG_PLACES][2] = { [1] = { "", "" },
								{ "", "/.debug" },
								{ "/usr/lib/debug", "" } };
	if (place == 0) {
		const struct vp_buildid_hex hex = vp_buildid_hex(&link->id);
		snprintf(path, PATH_MAX, "/usr/lib/debug/.build-id/%.2s/%s.debug", hex.text,
			 hex.text + 2);
		return link->id.len;
	}
	const char *slash = strrchr(program, '/');
	return slash && link->name[0] && !strchr(link->name, '/') &&
	       snprintf(path, PATH_MAX, "%s%.*s%s/%s", around[place][0], (int)(slash - program),
			program, around[place][1], link->name) < PATH_MAX;
}

int vp_debug_file_open(int root, const char *path, int program_fd)
{
	VP_AUTO(vp_closep) int found = vp_find_in_root(root, path);
	if (found < 0)
		return errno == EACCES || errno == EIO ? -errno : -ENOENT;
	struct stat st, program;
	/* A link often has the program's own name, and so leads to the program first. */
	if (fstat(found, &st) < 0 || (fstat(program_fd, &program) == 0 &&
				      st.st_dev == program.st_dev && st.st_ino == program.st_ino))
		return -ENOENT;
	return S_ISREG(st.st_mode) && (uint64_t)st.st_size > VP_ELF_MAX_BYTES
		       ? -EFBIG
		       : vp_reopen_regular(found);
}

/* `fd` is a result of vp_debug_file_open(). */
static void try_file(struct vp_symtab *t, const char *path, int fd, uint32_t checksum,
		     const struct vp_symtab *bounds)
{
	if (fd == -ENOENT)
		return;
	const char *problem = fd >= 0	      ? use_debug_file(t, fd, checksum, bounds)
			      : fd == -EINVAL ? "it is not a regular file"
			      : fd == -EFBIG  ? "it is larger than 4 GiB"
					      : strerror(-fd);
	if (problem)
		note_problem(t, path, problem);
}

void vp_elf_search_debug_file(struct vp_symtab *t, Elf *elf, int fd,
			      const struct vp_debug_search *search, const struct vp_symtab *bounds)
{
	const struct vp_debug_link link = vp_elf_debug_link(elf, fd);
	char path[PATH_MAX];
	for (size_t place = 0; place < VP_DEBUG_PLACES && t->partial; place++) {
		if (!vp_debug_place(&link, search->path, place, path))
			continue;
		if (search->opened)
			try_file(t, path, search->opened[place], link.checksum, bounds);
		for (size_t i = 0; i < VP_COUNT(search->roots) && t->partial; i++) {
			VP_AUTO(vp_closep)
			int debug = search->roots[i] < 0
					    ? -ENOENT
					    : vp_debug_file_open(search->roots[i], path, fd);
			try_file(t, path, debug, link.checksum, bounds);
		}
	}
}
