/* A worker waits for an agent that is not there, while a second thread reads RAM in this process.
 */
#include "host/source/stand_in.h"
#include "host/source/worker.h"
#include "tests/unit/made_up_ram.h"
#include "tests/unit/unit.h"

#include <sys/socket.h>
#include <sys/un.h>

struct run {
	struct vp_vm *vm;
	int fd;
	struct vp_capture *capture;
	uint32_t number;
	struct vp_collect_options options;
};

static struct run begin(void)
{
	struct run r = {
		vp_vm_new("guest", (uint32_t)getpid(), VP_VM_CHOSEN), memfd_create("capture", 0),
		.options = { .follow = true, .may_read_memory = true, .timeout = 60 * VP_SECOND }
	};
	r.capture = vp_capture_new(dup(r.fd), "capture");
	r.number = vp_source_add_vm(r.capture, r.vm);
	return r;
}

static void end(struct run *r)
{
	assert_int_equal(vp_capture_close(r->capture, &(struct vp_error){ "" }), 0);
	vp_capture_free(r->capture);
	vp_vm_free(r->vm);
	close(r->fd);
}

static bool has_stored(const struct run *r, const char *words)
{
	const size_t len = (size_t)lseek(r->fd, 0, SEEK_CUR);
	g_autofree char *bytes = g_malloc(len + 1);
	assert_int_equal(vp_pread_all(r->fd, bytes, len, 0), 0);
	return memmem(bytes, len, words, strlen(words));
}

static void a_search_for_a_new_boot_leaves_the_workers_wait_alone(void **state)
{
	MADE_UP_RAM(m, .prefix = "old");
	struct run r = begin();
	struct vp_source_context context;
	struct vp_failure failure;
	vp_source_context_init(&context, r.vm, &r.options, r.capture, r.number);
	assert_int_equal(vp_connection_open(r.vm, context.watchdog, true, NULL, &context.connection,
					    &failure),
			 0);
	struct vp_stand_in *stand_in = vp_stand_in_start(&context);
	assert_non_null(stand_in);
	vp_watchdog_begin(context.watchdog, "waiting for its agent", 0);
	const off_t first_boot = lseek(r.fd, 0, SEEK_CUR);

	m->recipe.prefix = "new";
	m->recipe.image_at += 32 * VP_MIB;
	boot_kernel(m);
	for (uint64_t uptime = 1; lseek(r.fd, 0, SEEK_CUR) < first_boot * 3 / 2; uptime += VP_MS) {
		store(m, m->recipe.text + AT_CLOCK, uptime);
		vp_watchdog_count(context.watchdog, 0, 0, NULL);
		g_usleep(1000);
	}
	vp_memory_source.close(vp_stand_in_end(stand_in));
	assert_true(vp_watchdog_check(context.watchdog, &failure) < 0);
	assert_non_null(strstr(failure.error.message, "timed out while waiting for its agent"));
	vp_connection_close(context.connection);
	vp_source_context_clear(&context);
	end(&r);
}

static void an_agent_that_never_answers_is_not_called_late(void **state)
{
	G_GNUC_UNUSED MADE_UP_RAM(m, .layout = LIKE_7_2);
	g_autofree char *folder = g_dir_make_tmp("vp-XXXXXX", NULL);
	struct sockaddr_un address = { .sun_family = AF_UNIX };
	g_snprintf(address.sun_path, sizeof(address.sun_path), "%s/agent", folder);
	VP_AUTO(vp_closep) int silent = socket(AF_UNIX, SOCK_STREAM, 0);
	assert_int_equal(bind(silent, (struct sockaddr *)&address, sizeof(address)), 0);
	assert_int_equal(listen(silent, 1), 0);
	struct run r = begin();
	r.vm->socket = vp_socket_new(address.sun_path, VP_LISTENER_ANY, 0);
	struct vp_worker *worker =
		vp_worker_start(r.vm, r.capture, r.number, &r.options, NULL, NULL);
	while (!vp_worker_late_at(worker) && vp_worker_stage(worker) == VP_STAGE_OPENING)
		g_usleep(1000);
	vp_worker_ask(worker, VP_STAGE_DRAINED);
	vp_worker_free(worker);
	assert_true(has_stored(
		&r, "its RAM, for kernel names only (no agent answered before the end)"));
	unlink(address.sun_path);
	rmdir(folder);
	end(&r);
}

RUN_TESTS(cmocka_unit_test(a_search_for_a_new_boot_leaves_the_workers_wait_alone),
	  cmocka_unit_test(an_agent_that_never_answers_is_not_called_late))
