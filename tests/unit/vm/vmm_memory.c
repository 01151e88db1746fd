/* This process maps a guest's RAM in the ways that VMMs do, and reads it through /proc. */
#include "host/vm/vmm_memory.h"
#include "tests/unit/made_up_ram.h"
#include "tests/unit/unit.h"

#include <fcntl.h>
#include <linux/userfaultfd.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#define ANONYMOUS (MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE)
#define NOBODY 65534

/* Returns the first function of the kernel and the first module, or why there are none. */
static char *read_guest(void)
{
	VP_AUTO(vp_vmm_memory_freep) struct vp_vmm_memory *memory = NULL;
	VP_AUTO(vp_ram_kernel_freep) struct vp_ram_kernel *kernel = NULL;
	VP_AUTO(vp_kallsyms_table_freep) struct vp_kallsyms_table *symbols = NULL;
	struct vp_error err;
	if (vp_vmm_memory_open((uint32_t)getpid(), &memory, &err) < 0 ||
	    vp_ram_kernel_find(vp_vmm_memory_ram(memory), "x86_64", &kernel, &symbols, &err) < 0)
		return g_strdup(err.message);
	VP_AUTO(vp_code_set_freep) struct vp_code_set *code = vp_ram_kernel_read_code(kernel, NULL);
	const struct vp_loaded_code *module = code->items->len ? code->items->pdata[0] : NULL;
	return g_strdup_printf("%s, %s", vp_kallsyms_table_lookup(symbols, "fn0") ? "fn0" : "?",
			       module ? module->name : code->fault.message);
}

static void assert_read(const char *words)
{
	g_autofree char *said = read_guest();
	if (!strstr(said, words))
		fail_msg("%s", said);
}

static void map_at(uint8_t *address, uint64_t size, int flags, int fd, uint64_t offset)
{
	assert_ptr_equal(
		mmap(address, size, PROT_READ | PROT_WRITE, flags | MAP_FIXED, fd, (off_t)offset),
		address);
}

/* Moves the RAM into a file, which has the regions in rising order, and maps that in its place. */
static int move_to_file(const struct made_up_ram *m, int sharing)
{
	const uint64_t size = m->recipe.nodes[0],
		       low = m->recipe.merged[0] ? m->recipe.merged[0] : size;
	uint8_t *high_at = block_start(m, 0), *low_at = high_at + (size - low);
	const int fd = memfd_create("ram", 0);
	assert_int_equal(ftruncate(fd, (off_t)size), 0);
	VP_EACH(const uint8_t, page, m->pages)
		assert_int_equal(vp_pwrite_all(fd, page, VP_PAGE,
					       page >= low_at ? (uint64_t)(page - low_at)
							      : low + (uint64_t)(page - high_at)),
				 0);
	map_at(low_at, low, sharing | MAP_NORESERVE, fd, 0);
	if (size > low)
		map_at(high_at, size - low, sharing | MAP_NORESERVE, fd, low);
	return fd;
}

static void merged_regions_are_read(void **state)
{
	MADE_UP_RAM(m, .merged = { 3 * GIB, GIB }, .heap_at = 4 * GIB);
	load_module(m, "disk", "work", MODULE_AREA);
	assert_read("fn0, disk");
}

static void a_restored_snapshot_is_read_from_its_file_and_its_changed_pages(void **state)
{
	MADE_UP_RAM(m, .merged = { 3 * GIB, GIB }, .heap_at = 4 * GIB);
	const uint64_t link = load_module(m, "disk", "work", MODULE_AREA);
	VP_AUTO(vp_closep) int fd = move_to_file(m, MAP_PRIVATE);
	/* A VMM need not keep the file open, and only root can do without that. */
	if (!geteuid())
		vp_closep(&fd);
	assert_read("fn0, disk");
	store_text(m, link - MODULE_LIST + MODULE_NAME, "changed");
	assert_read("fn0, changed");
}

static void a_snapshot_is_whole_though_a_balloon_has_replaced_parts_of_it(void **state)
{
	MADE_UP_RAM(m, .merged = { 3 * GIB, GIB }, .heap_at = 4 * GIB + 512 * VP_MIB);
	G_GNUC_UNUSED VP_AUTO(vp_closep) int fd = move_to_file(m, MAP_PRIVATE);
	const struct vp_span holes[] = { { 4 * VP_MIB, 6 * VP_MIB },
					 { 2 * GIB, 3 * GIB },
					 { 4 * GIB, 4 * GIB + 202 * VP_MIB },
					 { 5 * GIB - 50 * VP_MIB, 5 * GIB } };
	for (size_t i = 0; i < VP_COUNT(holes); i++)
		map_at(host_address(m, holes[i].from), holes[i].until - holes[i].from, ANONYMOUS,
		       -1, 0);
	for (size_t i = 0; i < VP_COUNT(holes); i++) {
		m->heap = holes[i].from;
		load_module(m, "disk", "work", MODULE_AREA + i * VP_PAGE);
		assert_read("fn0, disk");
	}
}

static void shared_ram_that_is_paged_out_still_shows_the_real_kernel(void **state)
{
	MADE_UP_RAM(m, .layout = LIKE_7_2);
	G_GNUC_UNUSED VP_AUTO(vp_closep) int fd = move_to_file(m, MAP_SHARED);
	put_trampoline(m, 0x20000, 32 * VP_MIB);
	assert_int_equal(madvise(host_address(m, TRAMPOLINE), 5 * VP_PAGE, MADV_DONTNEED), 0);
	assert_read("two kernels");
}

static void no_page_of_shared_ram_is_allocated(void **state)
{
	MADE_UP_RAM(m, .nodes = { 5 * GIB }, .image_at = 4 * GIB, .heap_at = 5 * GIB);
	load_module(m, "disk", "work", MODULE_AREA);
	VP_AUTO(vp_closep) int fd = move_to_file(m, MAP_SHARED);
	struct stat before, after;
	assert_int_equal(fstat(fd, &before), 0);
	assert_read("fn0, disk");
	assert_int_equal(fstat(fd, &after), 0);
	assert_int_equal(after.st_blocks, before.st_blocks);
}

/* Root is given up in a child. A file that the VMM has closed is then out of reach. */
static void a_user_reads_the_file_through_the_vmms_descriptor(void **state)
{
	MADE_UP_RAM(m, .layout = LIKE_7_2);
	load_module(m, "disk", "work", MODULE_AREA);
	VP_AUTO(vp_closep) int fd = move_to_file(m, MAP_SHARED);
	const pid_t child = fork();
	if (!child) {
		if (!geteuid() &&
		    (setgid(NOBODY) < 0 || setuid(NOBODY) < 0 || prctl(PR_SET_DUMPABLE, 1) < 0))
			_exit(1);
		if (strcmp(read_guest(), "fn0, disk") != 0)
			_exit(2);
		close(fd);
		_exit(strstr(read_guest(), "may not read the file behind its RAM") ? 0 : 3);
	}
	int status;
	assert_int_equal(waitpid(child, &status, 0), child);
	assert_int_equal(status, 0);
}

static void ram_that_is_loaded_on_demand_proves_no_kernel(void **state)
{
	VP_AUTO(vp_closep)
	int faults = (int)syscall(SYS_userfaultfd, O_CLOEXEC | UFFD_USER_MODE_ONLY);
	if (faults < 0)
		skip();
	G_GNUC_UNUSED MADE_UP_RAM(m, .layout = LIKE_7_2);
	assert_read("has yet to load it");
}

RUN_TESTS(cmocka_unit_test(merged_regions_are_read),
	  cmocka_unit_test(a_restored_snapshot_is_read_from_its_file_and_its_changed_pages),
	  cmocka_unit_test(a_snapshot_is_whole_though_a_balloon_has_replaced_parts_of_it),
	  cmocka_unit_test(shared_ram_that_is_paged_out_still_shows_the_real_kernel),
	  cmocka_unit_test(no_page_of_shared_ram_is_allocated),
	  cmocka_unit_test(a_user_reads_the_file_through_the_vmms_descriptor),
	  cmocka_unit_test(ram_that_is_loaded_on_demand_proves_no_kernel))
