#include "common/elf_file.h"

/* A real program has a few dozen program headers. The kernel refuses to run one with more than
 * about a thousand. */
#define MAX_PROGRAM_HEADERS 2048
#define MAX_DYNAMIC_BYTES (64U << 10)

Elf *vp_elf_open(int fd)
{
	elf_version(EV_CURRENT);
	/* A mapping would end in SIGBUS if the file were cut short while it is read. */
	return elf_begin(fd, ELF_C_READ, NULL);
}

size_t vp_elf_word_size(Elf *elf)
{
	return gelf_getclass(elf) == ELFCLASS32 ? 4 : 8;
}

uint64_t vp_elf_function_mask(Elf *elf)
{
	GElf_Ehdr header;
	return gelf_getehdr(elf, &header) && header.e_machine == EM_ARM ? ~1ULL : ~0ULL;
}

Elf_Scn *vp_elf_section_of_type(Elf *elf, uint32_t type, GElf_Shdr *header)
{
	for (Elf_Scn *section = NULL; (section = elf_nextscn(elf, section));)
		if (gelf_getshdr(section, header) && header->sh_type == type)
			return section;
	return NULL;
}

Elf_Scn *vp_elf_section_named(Elf *elf, const char *name, GElf_Shdr *header)
{
	size_t index = 0, len;
	elf_getshdrstrndx(elf, &index);
	struct vp_cursor names = vp_elf_section_bytes(elf_getscn(elf, index));
	for (Elf_Scn *section = NULL; (section = elf_nextscn(elf, section));) {
		if (!gelf_getshdr(section, header))
			continue;
		const char *found = vp_elf_string(names, header->sh_name, strlen(name) + 1, &len);
		if (len == strlen(name) && !memcmp(found, name, len))
			return section;
	}
	return NULL;
}

static struct vp_cursor bytes_of(const Elf_Data *data)
{
	return data && data->d_buf ? vp_cursor_over(data->d_buf, data->d_size)
				   : vp_cursor_over(NULL, 0);
}

struct vp_cursor vp_elf_section_bytes(Elf_Scn *section)
{
	GElf_Shdr header;
	bool fits = gelf_getshdr(section, &header) && header.sh_size <= VP_ELF_MAX_PART;
	return bytes_of(fits ? elf_rawdata(section, NULL) : NULL);
}

bool vp_elf_segment_of_type(Elf *elf, uint32_t type, GElf_Phdr *header)
{
	for (int i = 0; i < MAX_PROGRAM_HEADERS && gelf_getphdr(elf, i, header); i++)
		if (header->p_type == type)
			return true;
	return false;
}

Elf_Data *vp_elf_data_at(Elf *elf, uint64_t address, uint64_t size, Elf_Type type)
{
	GElf_Phdr load;
	for (int i = 0; i < MAX_PROGRAM_HEADERS && gelf_getphdr(elf, i, &load); i++) {
		uint64_t into = address - load.p_vaddr, offset = load.p_offset + into;
		if (load.p_type != PT_LOAD || into >= load.p_filesz)
			continue;
		size = size < load.p_filesz - into ? size : load.p_filesz - into;
		if (!size || size > VP_ELF_MAX_PART || offset > INT64_MAX)
			return NULL;
		return elf_getdata_rawchunk(elf, (int64_t)offset, (size_t)size, type);
	}
	return NULL;
}

struct vp_cursor vp_elf_bytes_at(Elf *elf, uint64_t address, uint64_t size)
{
	return bytes_of(vp_elf_data_at(elf, address, size, ELF_T_BYTE));
}

uint64_t vp_elf_dynamic_value(Elf *elf, int64_t tag)
{
	GElf_Phdr dynamic;
	if (!vp_elf_segment_of_type(elf, PT_DYNAMIC, &dynamic) ||
	    dynamic.p_filesz > MAX_DYNAMIC_BYTES)
		return 0;
	size_t word = vp_elf_word_size(elf);
	for (struct vp_cursor c = vp_elf_bytes_at(elf, dynamic.p_vaddr, dynamic.p_filesz);
	     c.left;) {
		uint64_t found = vp_cursor_uint(&c, word), value = vp_cursor_uint(&c, word);
		if (found == (uint64_t)tag)
			return value;
		if (found == DT_NULL)
			break;
	}
	return 0;
}
