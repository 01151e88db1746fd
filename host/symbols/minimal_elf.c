#include "host/symbols/minimal_elf.h"

#include "common/elf_file.h"
#include "host/base/demangle.h"

#include <elf.h>
#include <glib.h>
#include <inttypes.h>

#if defined(__aarch64__)
#define MACHINE EM_AARCH64
#elif defined(__riscv)
#define MACHINE EM_RISCV
#else
#define MACHINE EM_X86_64
#endif

enum {
	NOTE_SECTION = 1,
	SYMBOL_SECTION,
	NAME_SECTION,
	BUILD_SECTION,
	SECTION_NAME_SECTION,
	FIRST_TEXT_SECTION
};

#define BUILD_SECTION_NAME ".virt_perf.build"

static const char section_names[] =
	"\0.note.gnu.build-id\0.symtab\0.strtab\0" BUILD_SECTION_NAME "\0.shstrtab\0.text";

/* The names are in the order of the sections. */
static Elf64_Word name_of(unsigned section)
{
	size_t at = 0;
	while (section--)
		at += strlen(section_names + at) + 1;
	return (Elf64_Word)at;
}

static Elf64_Shdr section_since(size_t start, unsigned section, Elf64_Word type,
				struct vp_buffer *out)
{
	Elf64_Shdr header = { .sh_name = name_of(section),
			      .sh_type = type,
			      .sh_offset = start,
			      .sh_size = out->len - start,
			      .sh_addralign = 1 };
	vp_buffer_align(out, 8);
	return header;
}

/* perf demangles most names itself, and only those that it shows. */
static void put_name(const char *name, struct vp_buffer *names)
{
	g_autofree char *plain = vp_demangle_is_beyond_perf(name) ? vp_demangle(name) : NULL;
	vp_buffer_string(names, plain ? plain : name);
}

static void put_symbols(const struct vp_symtab *t, uint64_t base, struct vp_buffer *out,
			struct vp_buffer *names)
{
	vp_buffer_zeros(out, sizeof(Elf64_Sym));
	vp_buffer_u8(names, 0);
	for (size_t i = 0; i < vp_symtab_count(t); i++) {
		const struct vp_symbol *symbol = vp_symtab_at(t, i);
		size_t segment = 0;
		while (segment < t->segment_count &&
		       symbol->start - t->segments[segment].address >= t->segments[segment].size)
			segment++;
		if (segment == t->segment_count)
			continue;
		const Elf64_Sym entry = { .st_name = (Elf64_Word)names->len,
					  .st_info = ELF64_ST_INFO(STB_GLOBAL, STT_FUNC),
					  .st_shndx = (Elf64_Section)(FIRST_TEXT_SECTION + segment),
					  .st_value = symbol->start - base,
					  .st_size = symbol->size };
		vp_buffer_put(out, &entry, sizeof(entry));
		put_name(vp_symtab_name(t, symbol), names);
	}
}

/* perf passes over absolute symbols, and objdump uses them. */
static void put_imports(const struct vp_symtab *t, struct vp_buffer *out, struct vp_buffer *names)
{
	for (size_t i = 0; t && i < vp_symtab_count(t); i++) {
		const Elf64_Sym entry = { .st_name = (Elf64_Word)names->len,
					  .st_info = ELF64_ST_INFO(STB_GLOBAL, STT_FUNC),
					  .st_shndx = SHN_ABS,
					  .st_value = vp_symtab_at(t, i)->start };
		vp_buffer_put(out, &entry, sizeof(entry));
		put_name(vp_symtab_name(t, vp_symtab_at(t, i)), names);
	}
}

/* Each run is a section of its own, so that objdump shows nothing where the code is unknown. The
 * symbols stay in the section without bytes, from whose offset perf places a module. */
static void put_code(const struct vp_minimal_elf_code *code, Elf64_Shdr *sections,
		     struct vp_buffer *out)
{
	size_t offset = out->len;
	vp_buffer_put(out, code->bytes.at, code->bytes.left);
	vp_buffer_align(out, 8);
	for (guint i = 0; i < code->runs->len; offset += sections[i++].sh_size) {
		struct vp_span run = g_array_index(code->runs, struct vp_span, i);
		sections[i] = (Elf64_Shdr){ .sh_name = name_of(FIRST_TEXT_SECTION),
					    .sh_type = SHT_PROGBITS,
					    .sh_flags = SHF_ALLOC | SHF_EXECINSTR,
					    .sh_addr = run.from,
					    .sh_offset = offset,
					    .sh_size = run.until - run.from,
					    .sh_addralign = 1 };
	}
}

static void put_header(const struct vp_symtab *t, size_t section_table, size_t section_count,
		       struct vp_buffer *out)
{
	const Elf64_Ehdr header = {
		.e_ident = { ELFMAG0, ELFMAG1, ELFMAG2, ELFMAG3, ELFCLASS64, ELFDATA2LSB,
			     EV_CURRENT },
		.e_type = ET_DYN,
		.e_machine = MACHINE,
		.e_version = EV_CURRENT,
		.e_phoff = sizeof(Elf64_Ehdr),
		.e_shoff = section_table,
		.e_ehsize = sizeof(Elf64_Ehdr),
		.e_phentsize = sizeof(Elf64_Phdr),
		.e_phnum = (Elf64_Half)t->segment_count,
		.e_shentsize = sizeof(Elf64_Shdr),
		.e_shnum = (Elf64_Half)section_count,
		.e_shstrndx = SECTION_NAME_SECTION,
	};
	memcpy(out->data, &header, sizeof(header));
}

size_t vp_minimal_elf(const struct vp_symtab *t, uint64_t base, struct vp_buffer *out)
{
	return vp_minimal_elf_with_code(t, base, NULL, out);
}

size_t vp_minimal_elf_with_code(const struct vp_symtab *t, uint64_t base,
				const struct vp_minimal_elf_code *code, struct vp_buffer *out)
{
	size_t count = FIRST_TEXT_SECTION + t->segment_count + (code ? code->runs->len : 0);
	VP_AUTO_BUFFER table = { 0 };
	vp_buffer_zeros(&table, count * sizeof(Elf64_Shdr));
	Elf64_Shdr *sections = (void *)table.data;
	vp_buffer_zeros(out, sizeof(Elf64_Ehdr));
	for (size_t i = 0; i < t->segment_count; i++) {
		const struct vp_segment *s = &t->segments[i];
		const Elf64_Phdr load = { .p_type = PT_LOAD,
					  .p_flags = PF_R | PF_X,
					  .p_offset = s->offset,
					  .p_vaddr = s->address - base,
					  .p_filesz = s->size,
					  .p_memsz = s->size,
					  .p_align = 1 };
		vp_buffer_put(out, &load, sizeof(load));
		sections[FIRST_TEXT_SECTION + i] =
			(Elf64_Shdr){ .sh_name = name_of(FIRST_TEXT_SECTION),
				      .sh_type = SHT_NOBITS,
				      .sh_flags = SHF_ALLOC | SHF_EXECINSTR,
				      .sh_addr = load.p_vaddr,
				      .sh_offset = s->offset,
				      .sh_size = s->size,
				      .sh_addralign = 1 };
	}

	size_t start = out->len;
	const Elf64_Nhdr note = { sizeof(ELF_NOTE_GNU), VP_BUILDID_MAX, NT_GNU_BUILD_ID };
	vp_buffer_put(out, &note, sizeof(note));
	vp_buffer_string(out, ELF_NOTE_GNU);
	size_t id_offset = out->len;
	vp_buffer_zeros(out, VP_BUILDID_MAX);
	sections[NOTE_SECTION] = section_since(start, NOTE_SECTION, SHT_NOTE, out);
	sections[NOTE_SECTION].sh_addralign = 4;

	VP_AUTO_BUFFER names = { 0 };
	start = out->len;
	put_symbols(t, base, out, &names);
	put_imports(code ? code->imports : NULL, out, &names);
	sections[SYMBOL_SECTION] = section_since(start, SYMBOL_SECTION, SHT_SYMTAB, out);
	sections[SYMBOL_SECTION].sh_link = NAME_SECTION;
	sections[SYMBOL_SECTION].sh_info = 1;
	sections[SYMBOL_SECTION].sh_entsize = sizeof(Elf64_Sym);

	start = out->len;
	vp_buffer_put(out, names.data, names.len);
	sections[NAME_SECTION] = section_since(start, NAME_SECTION, SHT_STRTAB, out);
	start = out->len;
	vp_buildid_encode(&t->id, out);
	vp_buffer_u8(out, t->partial);
	sections[BUILD_SECTION] = section_since(start, BUILD_SECTION, SHT_PROGBITS, out);
	start = out->len;
	vp_buffer_put(out, section_names, sizeof(section_names));
	sections[SECTION_NAME_SECTION] =
		section_since(start, SECTION_NAME_SECTION, SHT_STRTAB, out);

	if (code)
		put_code(code, sections + FIRST_TEXT_SECTION + t->segment_count, out);
	put_header(t, out->len, count, out);
	vp_buffer_put(out, table.data, table.len);
	return id_offset;
}

static bool read_symbols(Elf *elf, struct vp_symtab *t)
{
	GElf_Shdr header;
	Elf_Scn *section = vp_elf_section_of_type(elf, SHT_SYMTAB, &header);
	if (!section)
		return false;
	struct vp_cursor names = vp_elf_section_bytes(elf_getscn(elf, header.sh_link));
	struct vp_cursor c = vp_elf_section_bytes(section);
	if (!c.left || !names.left)
		return false;
	while (c.left) {
		size_t len;
		const char *name =
			vp_elf_string(names, vp_cursor_le32(&c), VP_SYMBOL_NAME_MAX, &len);
		vp_cursor_le32(&c); /* its type and section */
		uint64_t start = vp_cursor_le64(&c), size = vp_cursor_le64(&c);
		char generated[32];
		if (len == (size_t)g_snprintf(generated, sizeof(generated), "fun_%" PRIx64,
					      start) &&
		    !memcmp(name, generated, len))
			vp_symtab_add_generated(t, start, size);
		else
			vp_symtab_add(t, start, size, name, len);
	}
	vp_symtab_finish(t);
	return !c.overrun;
}

struct vp_symtab *vp_minimal_elf_read(int fd, bool *has_build)
{
	VP_AUTO(vp_elf_endp) Elf *elf = vp_elf_open(fd);
	VP_AUTO(vp_symtab_freep) struct vp_symtab *t = vp_symtab_new();
	if (!read_symbols(elf, t))
		return NULL;
	GElf_Phdr load;
	for (int i = 0; i < VP_SYMTAB_MAX_SEGMENTS && gelf_getphdr(elf, i, &load); i++)
		t->segments[t->segment_count++] =
			(struct vp_segment){ load.p_vaddr, load.p_offset, load.p_filesz };
	GElf_Shdr header;
	struct vp_cursor build =
		vp_elf_section_bytes(vp_elf_section_named(elf, BUILD_SECTION_NAME, &header));
	t->id = vp_buildid_decode(&build);
	t->partial = vp_cursor_u8(&build);
	*has_build = !build.overrun;
	return g_steal_pointer(&t);
}
