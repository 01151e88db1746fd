#include "host/vm/vmm_memory.h"

#include <fcntl.h>
#include <stdio.h>
#include <sys/utsname.h>

/* Smaller mappings are stacks, ROMs and video memory. */
#define MIN_BLOCK (32 * VP_MIB)
#define EMULATOR "/qemu-system-"
#define MAX_BLOCKS 1024
#define MAX_MAPS (64 * VP_MIB)
#define PAGEMAP_PRESENT (1ULL << 63)
#define PAGEMAP_SWAPPED (1ULL << 62)
#define PAGEMAP_BATCH 512

/* The descriptors stay with the process, so a pid that is used again cannot mislead. */
struct vp_vmm_memory {
	int maps_fd, pagemap_fd, mem_fd;
	uint64_t page_size;
	struct vp_ram *ram;
	struct utsname machine;
};

/* Reading a page that is not resident would allocate it, or bring it back from swap. */
static int check_resident(const struct vp_vmm_memory *m, uint64_t address, size_t len)
{
	uint64_t entries[PAGEMAP_BATCH];
	uint64_t page = address / m->page_size, end = (address + len - 1) / m->page_size + 1;
	for (size_t count; page < end; page += count) {
		count = MIN(end - page, PAGEMAP_BATCH);
		if (vp_pread_all(m->pagemap_fd, entries, count * sizeof(*entries),
				 page * sizeof(*entries)) < 0)
			return -EFAULT;
		for (size_t i = 0; i < count; i++)
			if (!(entries[i] & PAGEMAP_PRESENT))
				return entries[i] & PAGEMAP_SWAPPED ? -EAGAIN : -EFAULT;
	}
	return 0;
}

/* process_vm_readv() would pin the pages, which gives the VMM its own copy of those that KSM
 * shares.
 */
static int read_memory(void *context, uint64_t address, void *out, size_t len)
{
	const struct vp_vmm_memory *m = context;
	VP_TRY(check_resident(m, address, len));
	return vp_pread_all(m->mem_fd, out, len, address) < 0 ? -EFAULT : 0;
}

/* Reading the registers of a device that is passed through could act on it. */
static bool is_device(const char *path)
{
	return g_str_has_prefix(path, "anon_inode:") || g_str_has_prefix(path, "/dev/vfio") ||
	       g_str_has_prefix(path, "/sys/");
}

static bool parse_block(const char *line, struct vp_ram_block *block)
{
	char *rest;
	block->address = g_ascii_strtoull(line, &rest, 16);
	block->size = *rest == '-' ? g_ascii_strtoull(rest + 1, &rest, 16) - block->address : 0;
	int path = 0;
	return block->size >= MIN_BLOCK && g_str_has_prefix(rest, " rw-") &&
	       sscanf(rest, "%*s %*s %*s %*s %n", &path) == 0 && !is_device(rest + path) &&
	       strcmp(rest + path, "[heap]") != 0;
}

bool vp_vmm_memory_refresh(struct vp_vmm_memory *m)
{
	VP_AUTO_BUFFER maps = { 0 };
	if (lseek(m->maps_fd, 0, SEEK_SET) < 0 || vp_read_fd(m->maps_fd, MAX_MAPS, &maps) < 0 ||
	    !maps.len)
		return false;
	g_autoptr(GArray) blocks = g_array_new(FALSE, FALSE, sizeof(struct vp_ram_block));
	for (char *text = vp_buffer_text(&maps); text && blocks->len < MAX_BLOCKS;) {
		struct vp_ram_block block;
		if (parse_block(strsep(&text, "\n"), &block))
			g_array_append_val(blocks, block);
	}
	vp_ram_set_blocks(m->ram, blocks);
	return true;
}

static int open_file(uint32_t pid, const char *name, int *fd, struct vp_error *err)
{
	g_autofree char *path = g_strdup_printf("/proc/%u/%s", pid, name);
	*fd = open(path, O_RDONLY | O_CLOEXEC);
	if (*fd < 0 && (errno == EACCES || errno == EPERM))
		return vp_error_set(err, EACCES,
				    "this user may not read %s; run as root, with CAP_SYS_PTRACE",
				    path);
	return *fd < 0 ? vp_error_errno(err, "cannot open %s", path) : 0;
}

/* A KVM guest has the host's architecture. An emulator has its own in its name. */
static struct utsname machine_of(uint32_t pid)
{
	struct utsname machine = { 0 };
	uname(&machine);
	g_autofree char *link = g_strdup_printf("/proc/%u/exe", pid);
	g_autofree char *program = g_file_read_link(link, NULL);
	const char *emulator = program ? g_strrstr(program, EMULATOR) : NULL;
	if (emulator) {
		const char *name = emulator + strlen(EMULATOR);
		g_strlcpy(machine.machine, name,
			  MIN(strspn(name, G_CSET_a_2_z G_CSET_DIGITS "_") + 1,
			      sizeof(machine.machine)));
	}
	return machine;
}

int vp_vmm_memory_open(uint32_t pid, struct vp_vmm_memory **out, struct vp_error *err)
{
	VP_AUTO(vp_vmm_memory_freep) struct vp_vmm_memory *m = g_new(struct vp_vmm_memory, 1);
	*m = (struct vp_vmm_memory){
		-1, -1, -1, (uint64_t)getpagesize(), vp_ram_new(read_memory, m), machine_of(pid)
	};
	VP_TRY(open_file(pid, "mem", &m->mem_fd, err));
	VP_TRY(open_file(pid, "pagemap", &m->pagemap_fd, err));
	VP_TRY(open_file(pid, "maps", &m->maps_fd, err));
	if (!vp_vmm_memory_refresh(m) || !vp_ram_block_count(m->ram))
		return vp_error_set(err, ENOENT,
				    "process %u maps nothing that could be a guest's RAM", pid);
	*out = g_steal_pointer(&m);
	return 0;
}

void vp_vmm_memory_free(struct vp_vmm_memory *m)
{
	if (!m)
		return;
	vp_closep(&m->maps_fd);
	vp_closep(&m->pagemap_fd);
	vp_closep(&m->mem_fd);
	vp_ram_free(m->ram);
	g_free(m);
}

struct vp_ram *vp_vmm_memory_ram(const struct vp_vmm_memory *m)
{
	return m->ram;
}

const char *vp_vmm_memory_architecture(const struct vp_vmm_memory *m)
{
	return m->machine.machine;
}
