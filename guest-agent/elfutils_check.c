/* meson.build runs this program to prove that elfutils_search.c fits the installed elfutils. Both
 * libraries cache what they have read in a search tree, so a second request must return the first
 * result, and other requests must not. */
#include <elfutils/libdw.h>
#include <fcntl.h>
#include <gelf.h>
#include <stdbool.h>
#include <stdlib.h>

static bool caches_chunks(Elf *elf)
{
	const Elf_Data *first = elf_getdata_rawchunk(elf, 0, 8, ELF_T_BYTE);
	const Elf_Data *second = elf_getdata_rawchunk(elf, 8, 8, ELF_T_BYTE);
	return first && second && first != second &&
	       first == elf_getdata_rawchunk(elf, 0, 8, ELF_T_BYTE);
}

/* The program is static, so a function's address is the one in its file. */
static bool finds_frame(Dwarf_CFI *cfi, Dwarf_Addr function)
{
	Dwarf_Frame *frame = NULL;
	Dwarf_Addr start = 0;
	if (dwarf_cfi_addrframe(cfi, function, &frame) == 0)
		dwarf_frame_info(frame, &start, NULL, NULL);
	free(frame);
	return start == function;
}

int main(void)
{
	elf_version(EV_CURRENT);
	Elf *elf = elf_begin(open("/proc/self/exe", O_RDONLY), ELF_C_READ, NULL);
	Dwarf_CFI *cfi = dwarf_getcfi_elf(elf);
	bool works = caches_chunks(elf);
	for (int i = 0; i < 2; i++)
		works &=
			finds_frame(cfi, (Dwarf_Addr)main) && finds_frame(cfi, (Dwarf_Addr)elf_end);
	dwarf_cfi_end(cfi);
	return elf_end(elf) != 0 || !works;
}
