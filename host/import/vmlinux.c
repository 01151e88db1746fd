#include "host/import/vmlinux.h"

#include "host/model/limits.h"
#include "host/symbols/elf_reader.h"

#include <fcntl.h>

/* Whether nearly all functions of the running kernel start where one of the file does. */
static bool agrees(const struct vp_symtab *linked, uint64_t shift, const struct vp_symtab *running)
{
	size_t count = vp_symtab_count(running), matches = 0;
	for (size_t i = 0; i < count; i++) {
		const struct vp_symbol *found =
			vp_symtab_find(linked, vp_symtab_at(running, i)->start - shift);
		matches += found && found->start + shift == vp_symtab_at(running, i)->start;
	}
	const size_t enough_to_judge = 100;
	return count < enough_to_judge || matches > count / 10 * 9;
}

static struct vp_region *relocate(const struct vp_symtab *linked, uint64_t text, uint64_t text_end,
				  uint64_t shift)
{
	struct vp_region *core = vp_region_new(VP_REGION_CORE, "kernel", 0, 0);
	const uint64_t largest_image = 1ULL << 29;
	for (size_t i = 0; i < vp_symtab_count(linked); i++) {
		const struct vp_symbol *symbol = vp_symtab_at(linked, i);
		const char *name = vp_symtab_name(linked, symbol);
		if (symbol->start - text >= largest_image || symbol->generated)
			continue;
		/* Up to the next symbol, as in kallsyms, unless some may be missing. */
		uint64_t size = linked->partial		   ? symbol->size
				: symbol->start < text_end ? text_end - symbol->start
							   : UINT32_MAX / 4;
		if (symbol->start == text_end && symbol->size <= 1)
			continue;
		vp_symtab_add(core->symbols, symbol->start + shift, size, name,
			      strnlen(name, VP_MAX_KERNEL_NAME));
		core->start = core->start ? core->start : symbol->start + shift;
		core->end = symbol->start + shift + symbol->size;
	}
	vp_symtab_finish(core->symbols);
	vp_region_resize(core, core->end);
	core->symbols->partial = linked->partial;
	core->text_end = text_end ? text_end + shift : VP_FOREVER;
	core->symbols->id = linked->id;
	return core;
}

static bool has_names(const struct vp_symtab *t)
{
	for (size_t i = 0; i < vp_symtab_count(t); i++)
		if (!vp_symtab_at(t, i)->generated)
			return true;
	return false;
}

int vp_vmlinux_load(const char *path, const struct vp_buildid *running,
		    struct vp_snapshot *snapshot, struct vp_error *err)
{
	VP_AUTO(vp_closep) int fd = open(path, O_RDONLY | O_CLOEXEC);
	if (fd < 0)
		return vp_error_errno(err, "cannot open %s", path);
	VP_AUTO(vp_symtab_freep) struct vp_symtab *linked = NULL;
	if (vp_elf_reader_symbols(VP_ELF_OF_GUEST, fd, -1, NULL, &linked, err) < 0 ||
	    !has_names(linked))
		return vp_error_set(err, ENOEXEC,
				    "%s is not an ELF file with symbols; give the uncompressed "
				    "vmlinux of the kernel's debug package, not vmlinuz",
				    path);
	uint64_t text = snapshot->text ? vp_elf_reader_address_of(fd, "_text") : 0,
		 base = snapshot->text;
	if (!text) {
		text = vp_elf_reader_address_of(fd, "_stext");
		base = snapshot->stext;
	}
	/* A kernel without these markers can be used only at the addresses that it was linked for.
	 */
	bool has_markers = text || vp_elf_reader_address_of(fd, "_text");
	uint64_t first = vp_symtab_at(linked, 0)->start;
	if (!has_markers && (!first || (snapshot->text != first && snapshot->stext != first)))
		return vp_error_set(
			err, ENOEXEC,
			"%s has no symbol _text or _stext, so nothing says how far it was "
			"moved. If it runs where it was linked, add --guestkallsyms with a "
			"file that holds the line: %016" PRIx64 " T _text",
			path, first);
	if (!has_markers)
		text = base = first;
	if (!text || !base)
		return vp_error_set(
			err, ENODATA,
			"%s cannot be used: KASLR moves the kernel at each boot, and nothing says "
			"where its _text was. Add --guestkallsyms with the guest's /proc/kallsyms, "
			"or with just its _text line",
			path);
	if ((running->len && linked->id.len && !vp_buildid_equal(running, &linked->id)) ||
	    (snapshot->core && !agrees(linked, base - text, snapshot->core->symbols)))
		return vp_error_set(err, ESTALE,
				    "%s is not the kernel that the guest ran: its build-id or its "
				    "symbols differ",
				    path);
	vp_region_free(snapshot->core);
	snapshot->core =
		relocate(linked, text, vp_elf_reader_address_of(fd, "_etext"), base - text);
	snapshot->has_end = true;
	return 0;
}
