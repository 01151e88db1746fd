#include "host/symbols/aliases.h"

#include "common/elf_file.h"
#include "common/text.h"

#include <glib.h>

struct alias_choice {
	uint32_t rank; /* 0 while there is none */
	uint32_t name;
};

/* perf prefers, in this order, a name that is not weak, is global, has few leading underscores, and
 * is long.
 */
static uint32_t rank_of(const GElf_Sym *symbol, const char *name, size_t len)
{
	uint32_t binding = GELF_ST_BIND(symbol->st_info), underscores = 0;
	while (underscores < MIN(len, 255) && name[underscores] == '_')
		underscores++;
	return (uint32_t)(binding != STB_WEAK) << 25 | (uint32_t)(binding == STB_GLOBAL) << 24 |
	       (255 - underscores) << 16 | (uint32_t)len;
}

static void rename_symbol(struct vp_symtab *table, size_t index, const char *name, size_t len)
{
	size_t at = table->names.len;
	if (at + len >= VP_SYMTAB_MAX_BYTES)
		return;
	vp_buffer_put(&table->names, name, len);
	vp_buffer_u8(&table->names, 0);
	vp_text_defuse((char *)table->names.data + at, len);
	vp_symtab_at(table, index)->name = at & INT32_MAX;
}

void vp_choose_perf_aliases(struct vp_symtab *table, int fd)
{
	VP_AUTO(vp_elf_endp) Elf *elf = vp_elf_open(fd);
	GElf_Shdr header;
	Elf_Scn *section = vp_elf_section_of_type(elf, SHT_SYMTAB, &header);
	section = section ? section : vp_elf_section_of_type(elf, SHT_DYNSYM, &header);
	if (!section || header.sh_size > VP_ELF_MAX_PART || !vp_symtab_count(table))
		return;
	Elf_Data *symbols = elf_getdata(section, NULL);
	struct vp_cursor names = vp_elf_section_bytes(elf_getscn(elf, header.sh_link));
	struct alias_choice *choices = g_new0(struct alias_choice, vp_symtab_count(table));
	const uint64_t mask = vp_elf_function_mask(elf);
	GElf_Sym symbol;
	size_t len;
	for (int i = 0; gelf_getsym(symbols, i, &symbol); i++) {
		int type = GELF_ST_TYPE(symbol.st_info);
		symbol.st_value &= mask;
		const struct vp_symbol *known = vp_symtab_find(table, symbol.st_value);
		if ((type != STT_FUNC && type != STT_GNU_IFUNC) || !symbol.st_size ||
		    symbol.st_shndx == SHN_UNDEF || !known || known->start != symbol.st_value)
			continue;
		const char *name = vp_elf_string(names, symbol.st_name, VP_SYMBOL_NAME_MAX, &len);
		struct alias_choice *best = &choices[known - vp_symtab_at(table, 0)];
		uint32_t rank = len && len < VP_SYMBOL_NAME_MAX ? rank_of(&symbol, name, len) : 0;
		if (rank > best->rank)
			*best = (struct alias_choice){ rank, symbol.st_name };
	}
	for (size_t i = 0; i < vp_symtab_count(table); i++) {
		if (!choices[i].rank)
			continue;
		const char *name = vp_elf_string(names, choices[i].name, VP_SYMBOL_NAME_MAX, &len);
		const char *present = vp_symtab_name(table, vp_symtab_at(table, i));
		if (strncmp(present, name, len) != 0 || present[len])
			rename_symbol(table, i, name, len);
	}
	g_free(choices);
}
