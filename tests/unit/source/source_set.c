/* Made-up rows show how sources combine. A worker then runs the real ones, on RAM in this process.
 */
#include "host/source/source_set.h"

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

/* What the made-up rows have done, as "open:agent=3f ". Only the test's thread adds to it. */
static GString *calls;
static struct {
	bool agent_opens, agent_is_lost;
	atomic_bool ram_is_lost;
} script;

struct made_up {
	const char *name;
	struct vp_source_context *context;
};

static struct vp_probe is_available(const struct vp_vm *vm, const struct vp_domain_facts *facts,
				    const struct vp_collect_options *options)
{
	return (struct vp_probe){ .availability = VP_AVAILABLE };
}

static int open_as(const char *name, struct vp_source_context *context, void **state)
{
	g_string_append_printf(calls, "open:%s=%x ", name, context->gives);
	context->access_method = name;
	*state = g_memdup2(&(struct made_up){ name, context }, sizeof(struct made_up));
	return 0;
}

static int open_agent(struct vp_source_context *context, void **state, struct vp_failure *failure)
{
	if (!script.agent_opens)
		return vp_fail(failure, VP_DEGRADE, "no answer");
	vp_source_claim(context);
	return open_as("agent", context, state);
}

static int open_ram(struct vp_source_context *context, void **state, struct vp_failure *failure)
{
	return open_as("ram", context, state);
}

static int open_qga(struct vp_source_context *context, void **state, struct vp_failure *failure)
{
	return open_as("qga", context, state);
}

static int succeed(void *state, struct vp_failure *failure)
{
	return 0;
}

static int poll_agent(void *state, struct vp_failure *failure)
{
	return script.agent_is_lost ? vp_fail(failure, VP_RETRY, "it rebooted") : 0;
}

/* It begins a phase, which must not replace that of the test's thread. */
static int poll_ram(void *state, struct vp_failure *failure)
{
	const struct made_up *m = state;
	vp_watchdog_begin(m->context->watchdog, "reading its RAM", 1);
	vp_wait_for_fd(-1, 0, vp_now() + VP_MS, m->context->wake_fd);
	return script.ram_is_lost ? vp_fail(failure, VP_DROP, "it stopped") : 0;
}

static int note_stop(void *state, struct vp_failure *failure)
{
	g_string_append_printf(calls, "stop:%s ", ((struct made_up *)state)->name);
	return 0;
}

static void note_close(void *state)
{
	g_string_append_printf(calls, "close:%s ", ((struct made_up *)state)->name);
	g_free(state);
}

#define ROW(name, gives, route, open, poll)                                                      \
	{                                                                                        \
		name, gives, route, is_available, open, succeed, poll, NULL, note_stop, succeed, \
			note_close                                                               \
	}

static const struct vp_source agent = ROW("agent", VP_GIVES_ALL, VP_VIA_AGENT, open_agent,
					  poll_agent),
			      lesser_agent = ROW("agent", VP_GIVES_KERNEL, VP_VIA_AGENT, open_agent,
						 poll_agent),
			      ram = ROW("ram", VP_GIVES_KERNEL | VP_GIVES_KERNEL_TEXT, VP_VIA_VMM,
					open_ram, poll_ram),
			      qga = ROW("qga", VP_GIVES_KERNEL | VP_GIVES_COUNTERS, VP_VIA_QGA,
					open_qga, succeed);

struct rig {
	struct run run;
	struct vp_source_context context;
	struct vp_source_set *set;
	struct vp_failure failure;
	atomic_uint polls;
};

static void count_poll(void *rig)
{
	((struct rig *)rig)->polls++;
}

static struct rig *start(const struct vp_source *first, bool agent_opens)
{
	struct rig *r = g_new0(struct rig, 1);
	calls = g_string_new(NULL);
	script.agent_opens = agent_opens;
	script.agent_is_lost = false;
	script.ram_is_lost = false;
	r->run = begin();
	struct vp_source_context *c = &r->context;
	vp_source_context_init(c, r->run.vm, &r->run.options, r->run.capture, r->run.number);
	assert_int_equal(
		vp_connection_open(c->vm, c->watchdog, true, false, &c->connection, &r->failure),
		0);
	r->set = vp_source_set_new((const struct vp_source *[]){ first, &ram, &qga, NULL }, c,
				   count_poll, r);
	assert_true(vp_source_set_start_fallbacks(r->set));
	return r;
}

static void rig_free(struct rig *r)
{
	vp_source_set_free(r->set);
	vp_connection_close(r->context.connection);
	vp_source_context_clear(&r->context);
	end(&r->run);
	g_string_free(calls, TRUE);
	g_free(r);
}
VP_DEFINE_FREEP(rig)

static void assert_calls(const char *expected)
{
	assert_string_equal(calls->str, expected);
	g_string_truncate(calls, 0);
}

static void a_source_that_gives_all_ends_the_fallback_before_it_stores(void **state)
{
	VP_AUTO(rig_freep) struct rig *r = start(&agent, true);
	assert_int_equal(vp_source_set_open(r->set, 0, &r->failure), 0);
	assert_calls("open:ram=3 stop:ram close:ram open:agent=3f ");
	assert_false(vp_source_set_start_fallbacks(r->set));
}

static void two_lesser_sources_each_give_their_part(void **state)
{
	VP_AUTO(rig_freep) struct rig *r = start(&agent, false);
	assert_int_equal(vp_source_set_open(r->set, 0, &r->failure), 0);
	assert_int_equal(vp_source_set_poll(r->set, &r->failure), 0);
	assert_int_equal(vp_source_set_stop(r->set, &r->failure), 0);
	assert_calls("open:ram=3 open:qga=20 stop:ram stop:qga ");
	g_autofree char *text = vp_source_set_describe(r->set);
	assert_string_equal(text, "ram and qga, for kernel names only (no answer)");
}

static void a_fallback_keeps_what_the_better_source_cannot_give(void **state)
{
	VP_AUTO(rig_freep) struct rig *r = start(&lesser_agent, true);
	assert_int_equal(vp_source_set_open(r->set, 0, &r->failure), 0);
	assert_calls("open:ram=3 open:agent=1 ");
	assert_int_equal(vp_source_set_gives(r->set), VP_GIVES_KERNEL | VP_GIVES_KERNEL_TEXT);
}

static void only_a_source_that_gives_as_much_replaces_a_lost_one(void **state)
{
	VP_AUTO(rig_freep) struct rig *r = start(&agent, true);
	assert_int_equal(vp_source_set_open(r->set, 0, &r->failure), 0);
	g_string_truncate(calls, 0);
	script.agent_is_lost = true;
	script.agent_opens = false;
	assert_true(vp_source_set_poll(r->set, &r->failure) < 0);
	unsigned required = vp_source_set_close_lost(r->set);
	assert_true(vp_source_set_start_fallbacks(r->set));
	assert_true(vp_source_set_open(r->set, required, &r->failure) < 0);
	assert_calls("close:agent open:ram=3 ");
	assert_int_equal(vp_source_set_gives(r->set), 0);
	assert_true(vp_source_set_adopt_fallbacks(r->set, "it stays away"));
	assert_int_equal(vp_source_set_gives(r->set), ram.gives);
}

static void a_failure_on_a_sources_own_thread_comes_to_the_caller(void **state)
{
	VP_AUTO(rig_freep) struct rig *r = start(&agent, false);
	assert_true(vp_source_set_adopt_fallbacks(r->set, ""));
	script.ram_is_lost = true;
	while (vp_source_set_poll(r->set, &r->failure) == 0)
		continue;
	assert_string_equal(r->failure.error.message, "it stopped");
}

static void a_fallback_leaves_the_callers_wait_alone(void **state)
{
	VP_AUTO(rig_freep) struct rig *r = start(&agent, false);
	vp_watchdog_begin(r->context.watchdog, "waiting for its agent", 0);
	for (unsigned before = r->polls; r->polls < before + 2;)
		g_thread_yield();
	assert_true(vp_watchdog_check(r->context.watchdog, &r->failure) < 0);
	assert_non_null(strstr(r->failure.error.message, "timed out while waiting for its agent"));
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

RUN_TESTS(cmocka_unit_test(a_source_that_gives_all_ends_the_fallback_before_it_stores),
	  cmocka_unit_test(two_lesser_sources_each_give_their_part),
	  cmocka_unit_test(a_fallback_keeps_what_the_better_source_cannot_give),
	  cmocka_unit_test(only_a_source_that_gives_as_much_replaces_a_lost_one),
	  cmocka_unit_test(a_failure_on_a_sources_own_thread_comes_to_the_caller),
	  cmocka_unit_test(a_fallback_leaves_the_callers_wait_alone),
	  cmocka_unit_test(an_agent_that_never_answers_is_not_called_late))
