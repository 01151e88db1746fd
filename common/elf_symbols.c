#include "common/elf_symbols.h"

#include "common/eh_frame.h"
#include "common/elf_debug.h"
#include "common/elf_plt.h"
#include "common/go_pclntab.h"

uint64_t vp_elf_address_of(int fd, const char *name)
{
	VP_AUTO(vp_elf_endp) Elf *elf = vp_elf_open(fd);
	GElf_Shdr header;
	Elf_Scn *section = vp_elf_section_of_type(elf, SHT_SYMTAB, &header);
	Elf_Data *data = section ? elf_getdata(section, NULL) : NULL;
	GElf_Sym symbol;
	for (int i = 0; data && gelf_getsym(data, i, &symbol); i++) {
		const char *found = elf_strptr(elf, header.sh_link, symbol.st_name);
		if (found && !strcmp(found, name))
			return symbol.st_value;
	}
	return 0;
}

static void read_segments(struct vp_symtab *t, Elf *elf)
{
	GElf_Phdr segment;
	for (int i = 0; t->segment_count < VP_SYMTAB_MAX_SEGMENTS && gelf_getphdr(elf, i, &segment);
	     i++)
		if (segment.p_type == PT_LOAD && segment.p_flags & PF_X)
			t->segments[t->segment_count++] =
				(struct vp_segment){ segment.p_vaddr, segment.p_offset,
						     segment.p_filesz };
}

/* The FDE of a function that the linker dropped can stay behind, and points at no code. */
static bool is_code(const struct vp_symtab *t, const struct vp_fde *fde)
{
	for (const struct vp_segment *s = t->segments; s < t->segments + t->segment_count; s++)
		if (fde->start && fde->start - s->address < s->size &&
		    fde->size <= s->size - (fde->start - s->address))
			return true;
	return false;
}

/* Returns the functions that .eh_frame knows of, each with a generated name. */
static struct vp_symtab *read_bounds(const struct vp_symtab *t, Elf *elf)
{
	struct vp_symtab *bounds = vp_symtab_new();
	struct vp_eh_frame walk = vp_eh_frame_of(elf);
	for (struct vp_fde fde; !bounds->truncated && vp_eh_frame_next(&walk, &fde);)
		if (is_code(t, &fde))
			vp_symtab_add_generated(bounds, fde.start, fde.size);
	vp_symtab_finish(bounds);
	return bounds;
}

/* A link to a debug file shows that strip has run, and strip may have kept only a few symbols. A
 * kernel has such a link too, but keeps all its symbols. */
static bool was_split(const struct vp_symtab *t, Elf *elf)
{
	GElf_Shdr header;
	bool is_kernel = t->segments[0].address >> 63;
	return !is_kernel && vp_elf_section_named(elf, ".gnu_debuglink", &header);
}

int vp_elf_read_symbols(int fd, const struct vp_debug_search *search, struct vp_symtab **out,
			struct vp_error *err)
{
	VP_AUTO(vp_elf_endp) Elf *elf = vp_elf_open(fd);
	size_t segment_count = 0;
	if (elf_kind(elf) != ELF_K_ELF || elf_getphdrnum(elf, &segment_count) < 0)
		return vp_error_set(err, ENOEXEC, "not an ELF file");

	struct vp_symtab *t = vp_symtab_new();
	t->id = vp_buildid_from_elf(fd);
	read_segments(t, elf);
	VP_AUTO(vp_symtab_freep) struct vp_symtab *bounds = read_bounds(t, elf);
	t->partial = vp_elf_add_symtab(t, elf, SHT_SYMTAB, bounds) != VP_ELF_COMPLETE ||
		     was_split(t, elf);
	if (t->partial && search)
		vp_elf_search_debug_file(t, elf, fd, search, bounds);
	if (t->partial) {
		vp_elf_add_symtab(t, elf, SHT_DYNSYM, bounds);
		vp_elf_add_mini_debug_info(t, elf, bounds);
		vp_go_add_functions(t, elf);
	}
	vp_elf_add_plt(t, elf);
	vp_symtab_fill_gaps(t, bounds);
	*out = t;
	return 0;
}
