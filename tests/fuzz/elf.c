#include "common/elf_symbols.h"
#include "tests/fuzz/fuzz.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	VP_AUTO(memory_file_close) struct memory_file file = memory_file_of(data, size);
	VP_AUTO(vp_symtab_freep) struct vp_symtab *read = NULL;
	VP_AUTO(vp_symtab_freep) struct vp_symtab *received = NULL;
	struct vp_error err;
	vp_buildid_from_notes(data, size);
	vp_elf_address_of(file.fd, "_text");
	if (vp_elf_read_symbols(file.fd, &(struct vp_debug_search){ "/bin/x", { -1, -1 } }, &read,
				&err) < 0)
		return 0;
	VP_AUTO_BUFFER encoded = { 0 };
	vp_symtab_encode(read, &encoded);
	g_assert(vp_symtab_decode(vp_buffer_cursor(&encoded), &received, &err) == 0);
	g_assert(vp_symtab_count(received) == vp_symtab_count(read));
	for (size_t i = 0; i < vp_symtab_count(received); i++)
		assert_harmless(vp_symtab_name(received, vp_symtab_at(received, i)));
	return 0;
}
