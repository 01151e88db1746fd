#include "common/elf_symbols.h"

#include "common/io.h"

#include <gelf.h>
#include <limits.h>
#include <lzma.h>
#include <stdio.h>
#include <sys/stat.h>
#include <zlib.h>

#define MAX_MINI_DEBUG_BYTES (64U << 20)
#define RANKS 3

static void elf_endp(Elf **elf)
{
	elf_end(*elf);
}

static Elf *open_elf(int fd)
{
	elf_version(EV_CURRENT);
	return elf_begin(fd, ELF_C_READ, NULL);
}

static Elf_Scn *section_of_type(Elf *elf, uint32_t type, GElf_Shdr *header)
{
	for (Elf_Scn *section = NULL; (section = elf_nextscn(elf, section));)
		if (gelf_getshdr(section, header) && header->sh_type == type)
			return section;
	return NULL;
}

static struct vp_cursor section_named(Elf *elf, const char *wanted)
{
	size_t names = 0;
	elf_getshdrstrndx(elf, &names);
	for (Elf_Scn *section = NULL; (section = elf_nextscn(elf, section));) {
		GElf_Shdr header;
		const char *name = gelf_getshdr(section, &header)
					   ? elf_strptr(elf, names, header.sh_name)
					   : NULL;
		Elf_Data *data = name && !strcmp(name, wanted) ? elf_rawdata(section, NULL) : NULL;
		if (data && data->d_buf)
			return vp_cursor_over(data->d_buf, data->d_size);
	}
	return vp_cursor_over(NULL, 0);
}

uint64_t vp_elf_address_of(int fd, const char *name)
{
	VP_AUTO(elf_endp) Elf *elf = open_elf(fd);
	GElf_Shdr header;
	Elf_Scn *section = section_of_type(elf, SHT_SYMTAB, &header);
	Elf_Data *data = section ? elf_getdata(section, NULL) : NULL;
	GElf_Sym symbol;
	for (int i = 0; data && gelf_getsym(data, i, &symbol); i++) {
		const char *found = elf_strptr(elf, header.sh_link, symbol.st_name);
		if (found && !strcmp(found, name))
			return symbol.st_value;
	}
	return 0;
}

/* Among names for one address the highest rank stays: sized functions, public names first. */
static int rank(const GElf_Sym *symbol, const char *name)
{
	if (!symbol->st_size)
		return 0;
	return name[0] != '_' && GELF_ST_BIND(symbol->st_info) != STB_LOCAL ? 2 : 1;
}

/* How far a symbol reaches, or 0 if it is not code. */
static uint64_t extent(Elf *elf, const GElf_Sym *symbol, const char *name, bool complete)
{
	int type = GELF_ST_TYPE(symbol->st_info);
	bool label = type == STT_NOTYPE && name[0] != '$' && name[0] != '.';
	GElf_Shdr section;
	if ((type != STT_FUNC && type != STT_GNU_IFUNC && !label) ||
	    symbol->st_shndx == SHN_UNDEF ||
	    !gelf_getshdr(elf_getscn(elf, symbol->st_shndx), &section) ||
	    !(section.sh_flags & SHF_EXECINSTR) ||
	    symbol->st_value - section.sh_addr >= section.sh_size)
		return 0;
	if (symbol->st_size)
		return symbol->st_size;
	/* A symbol without a size reaches to the next one, unless that may have been stripped. */
	return complete ? section.sh_addr + section.sh_size - symbol->st_value : 0;
}

static bool add_symbols(struct vp_symtab *t, Elf *elf, uint32_t section_type, bool complete)
{
	GElf_Shdr header;
	Elf_Scn *section = section_of_type(elf, section_type, &header);
	Elf_Data *data = section ? elf_getdata(section, NULL) : NULL;
	size_t before = vp_symtab_count(t);
	GElf_Sym symbol;
	for (int pass = 0; data && pass < RANKS; pass++) {
		for (int i = 0; gelf_getsym(data, i, &symbol); i++) {
			const char *name = elf_strptr(elf, header.sh_link, symbol.st_name);
			if (name && rank(&symbol, name) == pass &&
			    !vp_symtab_add(t, symbol.st_value, extent(elf, &symbol, name, complete),
					   name, strnlen(name, VP_SYMBOL_NAME_MAX)))
				return true;
		}
	}
	return vp_symtab_count(t) > before;
}

/* `strip -x` leaves a .symtab without the local functions. */
static bool has_local_symbols(Elf *elf)
{
	GElf_Shdr header;
	return section_of_type(elf, SHT_SYMTAB, &header) && header.sh_info > 1;
}

static void add_mini_debug_info(struct vp_symtab *t, Elf *elf)
{
	struct vp_cursor packed = section_named(elf, ".gnu_debugdata");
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
	VP_AUTO(elf_endp) Elf *mini = elf_memory((char *)image.data, image.len);
	add_symbols(t, mini, SHT_SYMTAB, false);
}

static bool add_full_table(struct vp_symtab *t, int fd)
{
	VP_AUTO(elf_endp) Elf *elf = open_elf(fd);
	if (!add_symbols(t, elf, SHT_SYMTAB, has_local_symbols(elf)))
		return false;
	t->partial = false;
	vp_symtab_finish(t);
	return true;
}

bool vp_elf_add_debug_file(struct vp_symtab *t, int fd)
{
	struct vp_buildid id = vp_buildid_from_elf(fd);
	return vp_buildid_equal(&id, &t->id) && add_full_table(t, fd);
}

static uint32_t file_checksum(int fd)
{
	uint8_t block[1 << 15];
	uLong sum = 0;
	for (ssize_t n; (n = read(fd, block, sizeof(block))) > 0;)
		sum = crc32(sum, block, (uInt)n);
	return (uint32_t)sum;
}

static bool try_debug_path(struct vp_symtab *t, const struct vp_debug_search *search,
			   const char *path, uint32_t checksum)
{
	for (size_t i = 0; i < VP_COUNT(search->roots); i++) {
		VP_AUTO(vp_closep)
		int fd = search->roots[i] < 0 ? -1 : vp_open_in_root(search->roots[i], path);
		struct stat st;
		if (fd < 0 || fstat(fd, &st) < 0 || (uint64_t)st.st_size > VP_ELF_MAX_BYTES)
			continue;
		if (t->id.len ? vp_elf_add_debug_file(t, fd)
			      : file_checksum(fd) == checksum && add_full_table(t, fd))
			return true;
	}
	return false;
}

static bool add_debug_file(struct vp_symtab *t, Elf *elf, const struct vp_debug_search *search)
{
	char path[PATH_MAX];
	struct vp_buildid_hex hex = vp_buildid_hex(&t->id);
	snprintf(path, sizeof(path), "/usr/lib/debug/.build-id/%.2s/%s.debug", hex.text,
		 hex.text + 2);
	if (t->id.len && try_debug_path(t, search, path, 0))
		return true;

	struct vp_cursor link = section_named(elf, ".gnu_debuglink");
	const char *name = vp_cursor_string(&link);
	vp_cursor_bytes(&link, -(strlen(name) + 1) & 3);
	uint32_t checksum = vp_cursor_le32(&link);
	const char *slash = strrchr(search->path, '/');
	if (link.overrun || !slash || strchr(name, '/'))
		return false;
	static const char *const places[][2] = { { "", "" },
						 { "", "/.debug" },
						 { "/usr/lib/debug", "" } };
	for (size_t i = 0; i < VP_COUNT(places); i++) {
		snprintf(path, sizeof(path), "%s%.*s%s/%s", places[i][0],
			 (int)(slash - search->path), search->path, places[i][1], name);
		if (try_debug_path(t, search, path, checksum))
			return true;
	}
	return false;
}

int vp_elf_read_symbols(int fd, const struct vp_debug_search *search, struct vp_symtab **out,
			struct vp_error *err)
{
	VP_AUTO(elf_endp) Elf *elf = open_elf(fd);
	size_t segment_count = 0;
	if (elf_kind(elf) != ELF_K_ELF || elf_getphdrnum(elf, &segment_count) < 0)
		return vp_error_set(err, ENOEXEC, "not an ELF file");

	struct vp_symtab *t = vp_symtab_new();
	t->id = vp_buildid_from_elf(fd);
	GElf_Phdr segment;
	for (size_t i = 0; i < segment_count && gelf_getphdr(elf, (int)i, &segment); i++)
		if (segment.p_type == PT_LOAD && segment.p_flags & PF_X &&
		    t->segment_count < VP_SYMTAB_MAX_SEGMENTS)
			t->segments[t->segment_count++] =
				(struct vp_segment){ segment.p_vaddr, segment.p_offset,
						     segment.p_filesz };

	if (!add_symbols(t, elf, SHT_SYMTAB, has_local_symbols(elf)) &&
	    !(search && add_debug_file(t, elf, search))) {
		t->partial = true;
		add_mini_debug_info(t, elf);
		add_symbols(t, elf, SHT_DYNSYM, false);
	}
	vp_symtab_finish(t);
	*out = t;
	return 0;
}
