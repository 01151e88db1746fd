#include "host/vm/vmm_memory.h"

#include "host/vm/process.h"
#include "host/vm/ram_mappings.h"

#include <fcntl.h>
#include <sys/utsname.h>

#define EMULATOR "/qemu-system-"
#define NO_RAM "process %u maps nothing that could be a guest's RAM"
#define MAX_MAPS (64 * VP_MIB)
#define PAGEMAP_PRESENT (1ULL << 63)
#define PAGEMAP_SWAPPED (1ULL << 62)
#define PAGEMAP_BATCH 512

/* The descriptors stay with the process, so a pid that is used again cannot mislead. */
struct vp_vmm_memory {
	uint32_t pid;
	int maps_fd, pagemap_fd, mem_fd;
	uint64_t page_size;
	bool is_qemu;
	bool loads_on_demand; /* it has a userfaultfd, as during a lazy restore or a postcopy
				 migration */
	struct vp_ram_mappings *mappings;
	struct vp_ram *ram;
	struct utsname machine;
};

/* Reads pages that all have this state in the pagemap. Reading one through the VMM that is not
 * resident would allocate it, or bring it back from swap. process_vm_readv() would also pin the
 * pages, which gives the VMM its own copy of those that KSM shares. */
static int read_alike(const struct vp_vmm_memory *m, uint64_t state, uint64_t address, void *out,
		      size_t len)
{
	if (state & PAGEMAP_PRESENT)
		return vp_pread_all(m->mem_fd, out, len, address) < 0 ? -EFAULT : 0;
	if (state & PAGEMAP_SWAPPED || m->loads_on_demand)
		return -EAGAIN;
	return vp_ram_mappings_read_file(m->mappings, address, out, len);
}

static uint64_t state_of(uint64_t entry)
{
	return entry & (PAGEMAP_PRESENT | PAGEMAP_SWAPPED);
}

static int read_memory(void *context, uint64_t address, void *out, size_t len)
{
	const struct vp_vmm_memory *m = context;
	const uint64_t end = address + len, end_page = (end - 1) / m->page_size + 1;
	uint64_t entries[PAGEMAP_BATCH];
	for (uint64_t at = address; at < end;) {
		const uint64_t page = at / m->page_size;
		const size_t count = MIN(end_page - page, PAGEMAP_BATCH);
		if (vp_pread_all(m->pagemap_fd, entries, count * sizeof(*entries),
				 page * sizeof(*entries)) < 0)
			return -EFAULT;
		for (size_t i = 0; i < count; i++) {
			if (i + 1 < count && state_of(entries[i + 1]) == state_of(entries[i]))
				continue;
			const uint64_t until = MIN(end, (page + i + 1) * m->page_size);
			VP_TRY(read_alike(m, state_of(entries[i]), at,
					  (uint8_t *)out + (at - address), until - at));
			at = until;
		}
	}
	return 0;
}

/* Fails with -ESRCH if the VMM has ended. */
static int refresh(struct vp_vmm_memory *m, struct vp_error *err)
{
	VP_AUTO_BUFFER maps = { 0 };
	if (lseek(m->maps_fd, 0, SEEK_SET) < 0 || vp_read_fd(m->maps_fd, MAX_MAPS, &maps) < 0 ||
	    !maps.len)
		return vp_error_set(err, ESRCH, NO_RAM, m->pid);
	vp_ram_mappings_free(m->mappings);
	/* QEMU puts a guard page after each block, so none of its blocks is merged. */
	m->mappings = vp_ram_mappings_new(m->pid, vp_buffer_text(&maps), !m->is_qemu);
	m->loads_on_demand = vp_process_descriptors(m->pid, "anon_inode:[userfaultfd]");
	vp_ram_set_blocks(m->ram, vp_ram_mappings_blocks(m->mappings));
	return vp_ram_block_count(m->ram) ? vp_ram_mappings_check(m->mappings, err)
					  : vp_error_set(err, ENOENT, NO_RAM, m->pid);
}

bool vp_vmm_memory_refresh(struct vp_vmm_memory *m)
{
	return refresh(m, &(struct vp_error){ "" }) != -ESRCH;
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
static struct utsname machine_of(const char *program)
{
	struct utsname machine = { 0 };
	uname(&machine);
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
	g_autofree char *link = g_strdup_printf("/proc/%u/exe", pid);
	g_autofree char *program = g_file_read_link(link, NULL);
	*m = (struct vp_vmm_memory){ pid,
				     -1,
				     -1,
				     -1,
				     (uint64_t)getpagesize(),
				     .is_qemu = program &&
						g_str_has_prefix(strrchr(program, '/'), "/qemu"),
				     .ram = vp_ram_new(read_memory, m),
				     .machine = machine_of(program) };
	VP_TRY(open_file(pid, "mem", &m->mem_fd, err));
	VP_TRY(open_file(pid, "pagemap", &m->pagemap_fd, err));
	VP_TRY(open_file(pid, "maps", &m->maps_fd, err));
	VP_TRY(refresh(m, err));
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
	vp_ram_mappings_free(m->mappings);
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
