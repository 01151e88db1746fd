/* Linkers differ in the order and size of the stubs, so neither is assumed. Each stub is decoded to
 * find the slot of the global offset table (GOT) that it jumps through, and the relocation of that
 * slot says which function it calls. */
#include "common/elf_plt.h"

#include <stdlib.h>

#define MAX_STUBS 1000000
/* Each implicit addend takes a read of its own. The C library has about forty. */
#define MAX_IMPLICIT_ADDENDS 1024
#define SUFFIX "@plt"

#define X86_STUB_SIZE 16
#define X86_SHORT_STUB_SIZE 8
#define X86_PUSH 0x68
#define ARM64_BTI_C 0xd503245fU
#define ARM64_BR_X17 0xd61f0220U

struct stub {
	uint64_t slot, start;
	uint32_t size;
	bool named;
};

struct plt {
	Elf *elf;
	unsigned machine;
	size_t word_size;
	uint64_t got; /* what %ebx holds in i386 code */
	struct vp_cursor lazy_relocations;
	struct vp_buffer stubs;
	size_t unnamed, implicit_addends;
	Elf_Data *symbols;
	struct vp_cursor names;
	const struct vp_symtab *functions;
	struct vp_symtab *out;
};

static void add_stub(struct plt *p, uint64_t slot, uint64_t start, uint64_t size)
{
	if (p->unnamed == MAX_STUBS)
		return;
	struct stub stub = { p->word_size == 4 ? (uint32_t)slot : slot, start, (uint32_t)size,
			     false };
	vp_buffer_put(&p->stubs, &stub, sizeof(stub));
	p->unnamed++;
}

/* Steps over an instruction's first bytes, if they are these. */
static bool accept(struct vp_cursor *c, const char *bytes)
{
	size_t len = strlen(bytes);
	return c->left >= len && !memcmp(c->at, bytes, len) && vp_cursor_bytes(c, len);
}

/* Only i386 has relocations without an addend. */
static size_t relocation_size(const struct plt *p)
{
	return p->word_size * (p->machine == EM_386 ? 2 : 3);
}

/* Decodes the stub that `c` starts with, and returns its size. */
static size_t decode_x86(struct plt *p, struct vp_cursor c, uint64_t address)
{
	size_t before = c.left;
	bool has_endbr = accept(&c, "\xf3\x0f\x1e\xfa") || accept(&c, "\xf3\x0f\x1e\xfb");
	if (has_endbr && accept(&c, "\x68")) {
		/* With IBT, the half of a stub that binds lazily has no jump through its slot. It
		 * only pushes the index of its relocation. */
		struct vp_cursor relocation = p->lazy_relocations;
		vp_cursor_array(&relocation, vp_cursor_le32(&c),
				p->machine == EM_386 ? 1 : relocation_size(p));
		add_stub(p, vp_cursor_uint(&relocation, p->word_size), address, X86_STUB_SIZE);
		return X86_STUB_SIZE;
	}
	if (accept(&c, "\x41\xbb")) /* mold's mov $index, %r11d */
		vp_cursor_le32(&c);
	accept(&c, "\xf2"); /* bnd */
	bool from_ebx = p->machine == EM_386 && accept(&c, "\xff\xa3");
	if (!from_ebx && !accept(&c, "\xff\x25"))
		return X86_STUB_SIZE;
	uint64_t slot = (uint64_t)(int32_t)vp_cursor_le32(&c);
	size_t used = before - c.left;
	if (p->machine == EM_X86_64)
		slot += address + used;
	else if (from_ebx)
		slot += p->got;
	bool is_short = used <= X86_SHORT_STUB_SIZE && vp_cursor_u8(&c) != X86_PUSH;
	size_t size = is_short ? X86_SHORT_STUB_SIZE : X86_STUB_SIZE;
	add_stub(p, slot, address, size < before ? size : before);
	return size;
}

/* A stub is [bti c] adrp x16; ldr x17, [x16, #offset]; add x16; [autia1716] br x17. */
static size_t decode_arm64(struct plt *p, struct vp_cursor c, uint64_t address)
{
	size_t before = c.left;
	uint32_t adrp = vp_cursor_le32(&c);
	if (adrp == ARM64_BTI_C)
		adrp = vp_cursor_le32(&c);
	uint64_t page = (address + (before - c.left) - 4) & ~0xfffULL;
	uint32_t ldr = vp_cursor_le32(&c);
	vp_cursor_le32(&c);
	uint32_t branch = vp_cursor_le32(&c);
	if (branch != ARM64_BR_X17)
		branch = vp_cursor_le32(&c);
	if ((adrp & 0x9f00001f) != 0x90000010 || (ldr & 0xffc003ff) != 0xf9400211 ||
	    branch != ARM64_BR_X17)
		return 4;
	uint64_t pages = (adrp >> 5 & 0x7ffff) << 2 | (adrp >> 29 & 3), sign = 1 << 20;
	page += ((pages ^ sign) - sign) << 12;
	add_stub(p, page + 8ULL * (ldr >> 10 & 0xfff), address, before - c.left);
	return before - c.left;
}

static void find_stubs(struct plt *p, const char *section_name)
{
	GElf_Shdr header = { 0 };
	Elf_Scn *section = vp_elf_section_named(p->elf, section_name, &header);
	if (header.sh_size > (uint64_t)MAX_STUBS * X86_STUB_SIZE)
		return;
	struct vp_cursor c = vp_elf_section_bytes(section);
	for (uint64_t address = header.sh_addr; c.left;) {
		size_t size = p->machine == EM_AARCH64 ? decode_arm64(p, c, address)
						       : decode_x86(p, c, address);
		vp_cursor_bytes(&c, size);
		address += size;
	}
}

static int by_slot(const void *left, const void *right)
{
	const struct stub *a = left, *b = right;
	return a->slot < b->slot ? -1 : a->slot > b->slot;
}

static bool is_irelative(const struct plt *p, uint64_t type)
{
	return type == (p->machine == EM_X86_64 ? R_X86_64_IRELATIVE
			: p->machine == EM_386	? R_386_IRELATIVE
						: R_AARCH64_IRELATIVE);
}

/* Returns the name of the function that a relocation binds, with *len 0 if it is unknown. */
static const char *target_of(struct plt *p, struct vp_cursor relocation, size_t *len)
{
	uint64_t slot = vp_cursor_uint(&relocation, p->word_size);
	uint64_t info = vp_cursor_uint(&relocation, p->word_size);
	uint64_t index = info >> (p->word_size == 4 ? 8 : 32);
	*len = 0;
	GElf_Sym symbol;
	if (!is_irelative(p, p->word_size == 4 ? (uint8_t)info : (uint32_t)info))
		return index <= INT32_MAX && gelf_getsym(p->symbols, (int)index, &symbol)
			       ? vp_elf_string(p->names, symbol.st_name, VP_SYMBOL_NAME_MAX, len)
			       : "";
	if (p->machine == EM_386 && p->implicit_addends++ < MAX_IMPLICIT_ADDENDS)
		relocation = vp_elf_bytes_at(p->elf, slot, p->word_size);
	uint64_t address = vp_cursor_uint(&relocation, p->word_size);
	const struct vp_symbol *resolver = vp_symtab_find(p->functions, address);
	if (!resolver || resolver->start != address || resolver->generated)
		return "";
	*len = strlen(vp_symtab_name(p->functions, resolver));
	return vp_symtab_name(p->functions, resolver);
}

static void name_stubs(struct plt *p, struct vp_cursor relocations)
{
	struct stub *stubs = (void *)p->stubs.data, *end = stubs + p->stubs.len / sizeof(*stubs);
	size_t size = relocation_size(p);
	for (const uint8_t *at; p->unnamed && (at = vp_cursor_bytes(&relocations, size));) {
		struct stub key = { .slot = p->word_size == 4 ? vp_load32(at) : vp_load64(at) };
		struct stub *stub =
			bsearch(&key, stubs, (size_t)(end - stubs), sizeof(key), by_slot);
		if (!stub || stub->named)
			continue;
		char name[VP_SYMBOL_NAME_MAX + sizeof(SUFFIX)];
		size_t len;
		const char *target = target_of(p, vp_cursor_over(at, size), &len);
		memcpy(mempcpy(name, target, len), SUFFIX, sizeof(SUFFIX));
		while (stub > stubs && stub[-1].slot == key.slot)
			stub--;
		for (; stub < end && stub->slot == key.slot; stub++, p->unnamed--) {
			stub->named = true;
			if (len)
				vp_symtab_add(p->out, stub->start, stub->size, name,
					      len + strlen(SUFFIX));
			else
				vp_symtab_add_generated(p->out, stub->start, stub->size);
		}
	}
}

static struct vp_cursor relocations_in(const struct plt *p, const char *rela, const char *rel)
{
	GElf_Shdr header;
	return vp_elf_section_bytes(
		vp_elf_section_named(p->elf, p->machine == EM_386 ? rel : rela, &header));
}

/* The relative relocations come first, are of no use here, and can be tens of megabytes. */
static struct vp_cursor eager_relocations(const struct plt *p)
{
	bool rel = p->machine == EM_386;
	GElf_Shdr header;
	uint64_t skipped =
		vp_elf_dynamic_value(p->elf, rel ? DT_RELCOUNT : DT_RELACOUNT) * relocation_size(p);
	if (!vp_elf_section_named(p->elf, rel ? ".rel.dyn" : ".rela.dyn", &header) ||
	    header.sh_type != (rel ? SHT_REL : SHT_RELA) || skipped > header.sh_size)
		return vp_cursor_over(NULL, 0);
	return vp_elf_bytes_at(p->elf, header.sh_addr + skipped, header.sh_size - skipped);
}

void vp_elf_add_plt(struct vp_symtab *t, Elf *elf)
{
	GElf_Ehdr file;
	if (!gelf_getehdr(elf, &file) || (file.e_machine != EM_X86_64 && file.e_machine != EM_386 &&
					  file.e_machine != EM_AARCH64))
		return;
	VP_AUTO(vp_symtab_freep) struct vp_symtab *out = vp_symtab_new();
	struct plt p = { .elf = elf,
			 .machine = file.e_machine,
			 .word_size = vp_elf_word_size(elf),
			 .functions = t,
			 .out = out };
	GElf_Shdr header;
	p.got = vp_elf_dynamic_value(elf, DT_PLTGOT);
	if (!p.got && (vp_elf_section_named(elf, ".got.plt", &header) ||
		       vp_elf_section_named(elf, ".got", &header)))
		p.got = header.sh_addr;
	p.lazy_relocations = relocations_in(&p, ".rela.plt", ".rel.plt");
	static const char *const sections[] = { ".plt", ".plt.sec", ".plt.got", ".plt.bnd",
						".iplt" };
	for (size_t i = 0; i < VP_COUNT(sections); i++)
		find_stubs(&p, sections[i]);
	if (!p.unnamed)
		return;
	qsort(p.stubs.data, p.unnamed, sizeof(struct stub), by_slot);

	Elf_Scn *symbols = vp_elf_section_of_type(elf, SHT_DYNSYM, &header);
	if (symbols && header.sh_size <= VP_ELF_MAX_PART) {
		p.symbols = elf_getdata(symbols, NULL);
		p.names = vp_elf_section_bytes(elf_getscn(elf, header.sh_link));
	}
	name_stubs(&p, p.lazy_relocations);
	name_stubs(&p, relocations_in(&p, ".rela.iplt", ".rel.iplt"));
	if (p.unnamed)
		name_stubs(&p, eager_relocations(&p));
	vp_buffer_clear(&p.stubs);
	vp_symtab_finish(out);
	vp_symtab_fill_gaps(t, out);
}
