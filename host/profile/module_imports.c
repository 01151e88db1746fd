#include "host/profile/module_imports.h"

#if defined(__aarch64__)
/* B and BL. */
static uint64_t branch_target(uint64_t address, struct vp_cursor code)
{
	uint32_t word = vp_cursor_le32(&code);
	bool is_branch = address % 4 == 0 && (word & 0x7c000000) == 0x14000000;
	return is_branch ? address + (uint64_t)(int64_t)((int32_t)(word << 6) >> 4) : 0;
}
#else
/* CALL, JMP and Jcc with a distance of 32 bits. */
static uint64_t branch_target(uint64_t address, struct vp_cursor code)
{
	const uint8_t *start = code.at;
	uint8_t opcode = vp_cursor_u8(&code);
	if (opcode != 0xe8 && opcode != 0xe9 && (opcode != 0x0f || vp_cursor_u8(&code) >> 4 != 8))
		return 0;
	int32_t distance = (int32_t)vp_cursor_le32(&code);
	return code.overrun ? 0 : address + (uint64_t)(code.at - start + distance);
}
#endif

static void add_symbol(struct vp_symtab *to, const struct vp_region *region,
		       const struct vp_symbol *symbol)
{
	const char *name = vp_symtab_name(region->symbols, symbol);
	vp_symtab_add(to, symbol->start + region->bias, symbol->size, name, strlen(name));
}

/* Every byte is tried as an instruction. A false one can only add a symbol that is true anyway. */
struct vp_symtab *vp_module_imports(const struct vp_kernel *kernel, const struct vp_region *module,
				    struct vp_cursor bytes)
{
	struct vp_symtab *imports = vp_symtab_new();
	for (size_t i = 0; i < vp_symtab_count(module->symbols); i++)
		add_symbol(imports, module, vp_symtab_at(module->symbols, i));
	g_autoptr(GHashTable) seen = g_hash_table_new(NULL, NULL);
	const GArray *runs = vp_kernel_text_runs(module->text);
	for (guint i = 0; i < runs->len; i++) {
		struct vp_span run = g_array_index(runs, struct vp_span, i);
		for (uint64_t at = run.from; at < run.until; at++, vp_cursor_u8(&bytes)) {
			uint64_t target = branch_target(at, bytes);
			const struct vp_region *other =
				target ? vp_kernel_find(kernel, target, 0) : NULL;
			if (!other || other == module || !other->symbols ||
			    !vp_region_is_permanent(other))
				continue;
			const struct vp_symbol *symbol = vp_region_find_symbol(other, target);
			if (symbol && g_hash_table_add(seen, (void *)symbol))
				add_symbol(imports, other, symbol);
		}
	}
	vp_symtab_finish(imports);
	return imports;
}
