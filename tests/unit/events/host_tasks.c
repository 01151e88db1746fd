#include "host/events/host_tasks.h"

#include "common/sideband.h"
#include "tests/unit/perfdata/made_up.h"

#define PAIR(low, high) ((low) | (uint64_t)(high) << 32)
#define TRAILER(time) 0, time, FIRST_ID, 0
#define NAME(text) vp_load64((const uint8_t *)text "\0\0\0\0\0\0\0")

static void add(struct vp_buffer *records, struct vp_record record, uint16_t misc)
{
	vp_buffer_le64(records, vp_record_header(record.type, misc, record.size));
	vp_buffer_put(records, record.data + 8, record.size - 8U);
}

static void exec(struct vp_buffer *records, uint64_t time, uint32_t pid, uint64_t name)
{
	add(records, RECORD(PERF_RECORD_COMM, PAIR(pid, pid), name, TRAILER(time)),
	    PERF_RECORD_MISC_COMM_EXEC);
}

static void map(struct vp_buffer *records, uint64_t time, uint32_t pid, uint64_t file)
{
	add(records,
	    RECORD(PERF_RECORD_MMAP, PAIR(pid, pid), 0x1000, 0x1000, 0, file, TRAILER(time)),
	    PERF_RECORD_MISC_USER);
}

static void task(struct vp_buffer *records, uint32_t type, uint64_t time, uint32_t pid,
		 uint32_t parent)
{
	add(records, RECORD(type, PAIR(pid, parent), PAIR(pid, parent), time, TRAILER(time)), 0);
}

/* Feeds the records, and checks the names and maps of one process. */
static void expect(struct vp_host_tasks *t, struct vp_buffer *records, uint32_t pid,
		   const char *wanted)
{
	vp_host_tasks_feed(t, vp_buffer_cursor(records));
	records->len = 0;
	VP_AUTO_BUFFER state = { 0 };
	vp_host_tasks_put_all(t, &state);
	g_autoptr(GString) found = g_string_new(NULL);
	struct vp_cursor batch = vp_buffer_cursor(&state);
	for (struct vp_record record; vp_batch_next(&batch, &record);) {
		struct vp_task_event event;
		struct vp_file_identity identity;
		assert_true(vp_sideband_parse(record.type, record.misc, vp_record_body(&record),
					      &event, &identity));
		if (event.pid == pid)
			g_string_append_printf(found, "%s;", event.name);
	}
	assert_string_equal(found->str, wanted);
}

static void a_process_is_followed_from_its_fork_to_its_end(void **state)
{
	VP_AUTO(vp_header_freep) struct vp_header *header = made_up_header(1);
	struct vp_host_tasks *t = vp_host_tasks_new(header);
	VP_AUTO_BUFFER records = { 0 };
	exec(&records, 1, 10, NAME("sh"));
	map(&records, 2, 10, NAME("/old"));
	map(&records, 3, 10, NAME("/sh"));
	task(&records, PERF_RECORD_FORK, 4, 11, 10);
	expect(t, &records, 11, "sh;/sh;");

	/* Each CPU has its own ring, so the exec can come before the fork. */
	map(&records, 7, 12, NAME("/ls"));
	exec(&records, 6, 12, NAME("ls"));
	task(&records, PERF_RECORD_FORK, 5, 12, 10);
	task(&records, PERF_RECORD_EXIT, 8, 12, 10);
	expect(t, &records, 12, "ls;/ls;");
	expect(t, &records, 12, "");
	expect(t, &records, 10, "sh;/sh;");
	vp_host_tasks_free(t);
}

RUN_TESTS(cmocka_unit_test(a_process_is_followed_from_its_fork_to_its_end))
