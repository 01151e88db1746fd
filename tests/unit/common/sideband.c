#include "common/sideband.h"

#include "tests/unit/unit.h"

#include <linux/perf_event.h>
#include <sys/mman.h>

struct mmap2 {
	uint32_t pid, tid;
	uint64_t start, len, offset;
	uint32_t major, minor;
	uint64_t inode, generation;
	uint32_t protection, flags;
	char name[8];
};

static struct vp_task_event event;
static struct vp_file_identity identity;

#define PARSE(type, misc, body)                                                                    \
	vp_sideband_parse(PERF_RECORD_##type, misc, vp_cursor_over(&(body), sizeof(body)), &event, \
			  &identity)

static void a_map_gives_its_files_identity_or_its_build_id(void **state)
{
	struct mmap2 map = { 1, 2, 0x3000, 0x400, 0x50, 2, 0xbbaa, 8, 9, PROT_EXEC, 0, "/bin/a" };
	assert_true(PARSE(MMAP2, 0, map));
	assert_true(event.kind == VP_TASK_MAP && event.pid == 1 && event.tid == 2);
	assert_true(event.start == 0x3000 && event.len == 0x400 && event.offset == 0x50);
	assert_true(identity.major == 2 && identity.minor == 0xbbaa && identity.inode == 8 &&
		    identity.generation == 9);
	assert_string_equal(event.name, "/bin/a");
	assert_true(PARSE(MMAP2, PERF_RECORD_MISC_MMAP_BUILD_ID, map));
	assert_string_equal(vp_buildid_hex(&identity.id).text, "aabb");
	assert_int_equal(identity.inode, 0);
}

static void data_damage_and_other_records_give_no_event(void **state)
{
	struct mmap2 map = { .protection = PROT_EXEC };
	assert_false(PARSE(MMAP2, PERF_RECORD_MISC_MMAP_DATA, map));
	assert_false(PARSE(SAMPLE, 0, map));
	assert_false(PARSE(FORK, 0, map.name));
	memset(map.name, 'x', sizeof(map.name));
	assert_false(PARSE(MMAP2, 0, map));
	map = (struct mmap2){ .protection = PROT_READ };
	assert_false(PARSE(MMAP2, 0, map));
}

static void an_exec_is_told_from_a_new_name(void **state)
{
	const struct {
		uint32_t pid, tid;
		char name[8];
	} comm = { 1, 2, "sh" };
	assert_true(PARSE(COMM, 0, comm) && event.kind == VP_TASK_COMM);
	assert_true(PARSE(COMM, PERF_RECORD_MISC_COMM_EXEC, comm) && event.kind == VP_TASK_EXEC);
	assert_true(event.pid == 1 && event.tid == 2 && !strcmp(event.name, "sh"));
}

static void a_fork_and_an_exit_give_both_tasks(void **state)
{
	const uint32_t task[] = { 1, 2, 3, 4 };
	assert_true(PARSE(EXIT, 0, task) && event.kind == VP_TASK_EXIT);
	assert_true(PARSE(FORK, 0, task) && event.kind == VP_TASK_FORK);
	assert_true(event.pid == 1 && event.parent_pid == 2 && event.tid == 3 &&
		    event.parent_tid == 4);
}

static void kernel_code_comes_and_goes(void **state)
{
	struct {
		uint64_t start;
		uint32_t len;
		uint16_t type, flags;
		char name[8];
	} symbol = { 0x1000, 32, PERF_RECORD_KSYMBOL_TYPE_BPF, 0, "prog" };
	assert_true(PARSE(KSYMBOL, 0, symbol) && event.kind == VP_TASK_KSYMBOL_ADD);
	assert_true(event.start == 0x1000 && event.len == 32 && !strcmp(event.name, "prog"));
	symbol.flags = PERF_RECORD_KSYMBOL_FLAGS_UNREGISTER;
	assert_true(PARSE(KSYMBOL, 0, symbol) && event.kind == VP_TASK_KSYMBOL_REMOVE);
}

static void the_kernels_marks_in_a_maps_name_are_understood(void **state)
{
	assert_true(vp_map_is_anonymous("") && vp_map_is_anonymous("//anon") &&
		    vp_map_is_anonymous("/dev/zero (deleted)"));
	assert_false(vp_map_is_anonymous("[vdso]") || vp_map_is_anonymous("/bin/sh"));
	assert_int_equal(vp_path_len_undeleted("/a (deleted)"), 2);
	assert_int_equal(vp_path_len_undeleted("/a (deleted)/b"), 14);
}

RUN_TESTS(cmocka_unit_test(a_map_gives_its_files_identity_or_its_build_id),
	  cmocka_unit_test(data_damage_and_other_records_give_no_event),
	  cmocka_unit_test(an_exec_is_told_from_a_new_name),
	  cmocka_unit_test(a_fork_and_an_exit_give_both_tasks),
	  cmocka_unit_test(kernel_code_comes_and_goes),
	  cmocka_unit_test(the_kernels_marks_in_a_maps_name_are_understood))
