#include "guest-agent/base/watchdog.h"

#include "common/io.h"
#include "tests/unit/unit.h"

#include <stdatomic.h>

#define ROOT 0
#define NO_FILE 0

struct job {
	uint64_t device;
	bool blocks, ran;
};

/* A job that blocks reads from this pipe, which is closed after the test. */
static int stuck[2];
static atomic_int blocked;

static void run(void *pointer)
{
	struct job *job = pointer;
	if (job->device && !vp_watchdog_enter_filesystem(job->device))
		return;
	blocked += job->blocks;
	job->ran = !job->blocks || read(stuck[0], &(char){ 0 }, 1) == 0;
}

static void discard(void *pointer)
{
	blocked -= ((struct job *)pointer)->ran;
}

static bool attempt(uid_t user, uint32_t pid, uint64_t device, bool blocks)
{
	static const struct vp_job_type type = { run, discard, sizeof(struct job) };
	struct job job = { device, blocks, false };
	return vp_watchdog_run((struct vp_account){ user, pid, pid, false }, &type, &job) &&
	       job.ran;
}

static int set_up(void **state)
{
	return pipe(stuck);
}

static int tear_down(void **state)
{
	vp_watchdog_set_idle_work(NULL, NULL);
	vp_closep(&stuck[1]);
	while (blocked)
		usleep(1000);
	return close(stuck[0]);
}

static void count_own_jobs(void *count)
{
	*(unsigned *)count += attempt(ROOT, 99, NO_FILE, false);
}

static void a_blocked_process_stops_only_its_own_jobs_until_it_is_back(void **state)
{
	unsigned meanwhile = 0;
	uint64_t failures = vp_watchdog_failures();
	vp_watchdog_set_idle_work(count_own_jobs, &meanwhile);
	assert_false(attempt(1000, 10, NO_FILE, true));
	assert_true(meanwhile >= 20);
	assert_false(attempt(1000, 10, NO_FILE, false));
	assert_true(attempt(1000, 11, NO_FILE, false));
	assert_int_equal(vp_watchdog_failures() - failures, 2);
	assert_int_equal(vp_watchdog_take_skipped(), 10);
	assert_int_equal(vp_watchdog_take_skipped(), 0);
	vp_closep(&stuck[1]);
	while (!attempt(1000, 10, NO_FILE, false))
		usleep(1000);
}

static void a_hung_filesystem_takes_two_threads_however_many_processes_use_it(void **state)
{
	for (uint32_t pid = 100; pid < 300; pid++)
		assert_false(attempt(ROOT, pid, 7, true));
	assert_int_equal(blocked, 2);
	assert_true(attempt(ROOT, 100, 8, false));
	assert_true(attempt(1001, 300, 7, false));
}

static void a_user_has_four_threads_to_lose(void **state)
{
	for (uint32_t pid = 100; pid < 300; pid++)
		assert_false(attempt(1002, pid, pid, true));
	assert_int_equal(blocked, 4);
	assert_true(attempt(1003, 300, 100, false));
	assert_true(attempt(ROOT, 301, 100, false));
}

RUN_TESTS(cmocka_unit_test_setup_teardown(
		  a_blocked_process_stops_only_its_own_jobs_until_it_is_back, set_up, tear_down),
	  cmocka_unit_test_setup_teardown(
		  a_hung_filesystem_takes_two_threads_however_many_processes_use_it, set_up,
		  tear_down),
	  cmocka_unit_test_setup_teardown(a_user_has_four_threads_to_lose, set_up, tear_down))
