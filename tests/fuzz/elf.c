#include "common/elf_symbols.h"
#include "tests/fuzz/fuzz.h"

/* Each symbol of a finished table can be found at both its ends, and has a name that is harmless.
 */
static void assert_sound(const struct vp_symtab *t)
{
	for (size_t i = 0; i < vp_symtab_count(t); i++) {
		const struct vp_symbol *symbol = vp_symtab_at(t, i);
		g_assert(vp_symtab_find(t, symbol->start) == symbol);
		g_assert(vp_symtab_find(t, symbol->start + symbol->size - 1) == symbol);
		assert_harmless(vp_symtab_name(t, symbol));
	}
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	VP_AUTO(memory_file_close) struct memory_file file = memory_file_of(data, size);
	VP_AUTO(vp_symtab_freep) struct vp_symtab *read = NULL;
	VP_AUTO(vp_symtab_freep) struct vp_symtab *received = NULL;
	struct vp_error err;
	vp_buildid_from_notes(data, size);
	vp_elf_address_of(file.fd, "_text");
	if (vp_elf_read_symbols(file.fd, &(struct vp_debug_search){ "/bin/x", { -1, -1 }, NULL },
				&read, &err) < 0)
		return 0;
	VP_AUTO_BUFFER encoded = { 0 };
	vp_symtab_encode(read, VP_SYMTAB_MAX_BYTES, &encoded);
	g_assert(vp_symtab_decode(vp_buffer_cursor(&encoded), &received, &err) == 0);
	g_assert(vp_symtab_count(received) == vp_symtab_count(read));
	assert_sound(read);
	/* Any file with a build-id passes for its own debug file. */
	vp_elf_add_debug_file(received, file.fd);
	assert_sound(received);
	return 0;
}
