/* A qemu-ga that keeps handles and positions as the real one does, and counts the lines that the
 * real one logs. The libvirt lab checks that against the real one. */
#include "host/source/qga_kernel.h"

#include "host/base/files.h"
#include "tests/unit/made_up_agent.h"

#include <fcntl.h>

#define BOOT_ID "/proc/sys/kernel/random/boot_id"
#define NOTES "/sys/module/m/notes/.note.gnu.build-id"
#define BPF_LINE "ffffffffc0100000 t bpf_prog_1_filter\t[bpf]\n"
#define MAX_HANDLES 4096
#define CHECKS_IN_AN_HOUR 1800

struct handle {
	char *path; /* NULL once it is closed */
	size_t position;
	bool is_dead; /* its module has gone */
};

struct guest {
	struct vp_transport transport;
	GString *replies;
	GHashTable *files;
	struct handle handles[MAX_HANDLES];
	unsigned handles_given, lines, frozen_for;
	bool refuses_seeks;
	uint64_t booted_at;

	struct vp_vm *vm;
	struct vp_watchdog *watchdog;
	struct vp_qga *qga;
	struct vp_capture_input file;
	struct vp_capture *capture;
	struct vp_qga_kernel *kernel;
	struct vp_model *model;
};

static void put_file(struct guest *g, const char *path, const void *data, size_t len)
{
	g_hash_table_insert(g->files, (void *)path, g_bytes_new(data, len));
}

static void put_text(struct guest *g, const char *path, const char *text)
{
	put_file(g, path, text, strlen(text));
}

static char *read_handle(struct guest *g, struct handle *h, size_t count)
{
	char uptime[32];
	g_snprintf(uptime, sizeof(uptime), "%.6f 0\n", (double)(vp_now() - g->booted_at) / 1e9);
	put_text(g, "/proc/uptime", uptime);
	gsize size;
	const guchar *data = g_bytes_get_data(g_hash_table_lookup(g->files, h->path), &size);
	size_t len = MIN(count, size - h->position);
	g_autofree char *encoded = g_base64_encode(data + h->position, len);
	h->position += len;
	return g_strdup_printf("{\"count\":%zu,\"buf-b64\":\"%s\",\"eof\":%s}", len, encoded,
			       len < count ? "true" : "false");
}

static char *open_handle(struct guest *g, const char *path)
{
	g->lines++;
	if (!g_hash_table_contains(g->files, path))
		return NULL;
	g->lines++;
	assert_true(g->handles_given < MAX_HANDLES);
	g->handles[g->handles_given] = (struct handle){ .path = g_strdup(path) };
	return g_strdup_printf("%u", g->handles_given++);
}

/* Returns the command's result, or NULL if it fails. */
static char *run(struct guest *g, const char *command, json_object *arguments)
{
	if (!strcmp(command, "guest-file-open"))
		return open_handle(g, vp_json_text(arguments, "path"));
	struct handle *h = &g->handles[vp_json_number(arguments, "handle")];
	if (!strcmp(command, "guest-file-close")) {
		g->lines++;
		g_clear_pointer(&h->path, g_free);
		return g_strdup("{}");
	}
	if (!h->path || h->is_dead)
		return NULL;
	if (!strcmp(command, "guest-file-read"))
		return read_handle(g, h, vp_json_number(arguments, "count"));
	if (g->refuses_seeks)
		return NULL;
	h->position = vp_json_number(arguments, "whence") ? h->position : 0;
	return g_strdup_printf("{\"position\":%zu}", h->position);
}

static int take_request(struct vp_transport *transport, const void *data, size_t len,
			uint64_t deadline)
{
	struct guest *g = (struct guest *)transport;
	g_autofree char *line = g_strndup(data, len);
	g_autoptr(json_object) request = json_tokener_parse(strchr(line, '{'));
	json_object *arguments = vp_json_member(request, "arguments", json_type_object);
	if (line[0] != '{') {
		g_string_append_printf(g->replies, "\xff{\"return\":%" PRIu64 "}\n",
				       vp_json_number(arguments, "id"));
	} else if (g->frozen_for) {
		g->frozen_for--;
		g_string_append(g->replies, "{\"error\":{\"desc\":\"in frozen state\"}}\n");
	} else {
		g_autofree char *result = run(g, vp_json_text(request, "execute"), arguments);
		g_string_append_printf(g->replies, "{\"%s\":%s}\n", result ? "return" : "error",
				       result ? result : "{\"desc\":\"no\"}");
	}
	return (int)len;
}

static int give_reply(struct vp_transport *transport, void *data, size_t capacity,
		      uint64_t deadline, int wake_fd)
{
	GString *replies = ((struct guest *)transport)->replies;
	size_t len = MIN(capacity, replies->len);
	memcpy(data, replies->str, len);
	g_string_erase(replies, 0, (gssize)len);
	return (int)len;
}

static void keep(struct vp_transport *transport)
{
}

/* Each build of the module has the same address and size. */
static void load_module(struct guest *g, const char *function)
{
	g_autofree char *kallsyms = g_strdup_printf(CORE MODULE_WITH("%s") BPF_LINE, function);
	put_text(g, "/proc/kallsyms", kallsyms);
	put_text(g, "/proc/modules", "m 4096 0 - Live 0xffffffffc0000000\n");
	const uint32_t note[] = { 4, 4, 3, 0x554e47, g_str_hash(function) };
	put_file(g, NOTES, note, sizeof(note));
	for (unsigned i = 0; i < g->handles_given; i++)
		g->handles[i].is_dead |= !g_strcmp0(g->handles[i].path, NOTES);
}

/* Returns how many were open. */
static unsigned close_all(struct guest *g)
{
	unsigned count = 0;
	for (unsigned i = 0; i < g->handles_given; i++) {
		count += g->handles[i].path != NULL;
		g_clear_pointer(&g->handles[i].path, g_free);
	}
	g->handles_given = 0;
	return count;
}

static void boot(struct guest *g, const char *id, const char *function)
{
	close_all(g);
	g->booted_at = vp_now();
	put_text(g, BOOT_ID, id);
	put_text(g, "/proc/uptime", "");
	load_module(g, function);
}

static int set_up(void **state)
{
	struct guest *g = *state = g_new0(struct guest, 1);
	struct vp_error err;
	g->transport = (struct vp_transport){ take_request, give_reply, keep };
	g->replies = g_string_new(NULL);
	g->files =
		g_hash_table_new_full(g_str_hash, g_str_equal, NULL, (GDestroyNotify)g_bytes_unref);
	boot(g, "one\n", "old");
	g->vm = vp_vm_new("web", 0, VP_VM_CHOSEN);
	g->watchdog = vp_watchdog_new(g->vm, 60 * VP_SECOND);
	g->qga = vp_qga_on_transport(&g->transport, g->watchdog);
	g->file = (struct vp_capture_input){ vp_scratch_file(&err), "capture" };
	g->capture = vp_capture_new(fcntl(g->file.fd, F_DUPFD_CLOEXEC, 3), g->file.name);
	vp_capture_keep_time(g->capture);
	g->kernel = vp_qga_kernel_new(g->qga, g->capture,
				      vp_capture_add_vm(g->capture, 100, "web", g->vm->vcpu_tids));
	g->model = vp_model_new();
	return 0;
}

static int tear_down(void **state)
{
	struct guest *g = *state;
	close_all(g);
	vp_model_free(g->model);
	vp_capture_free(g->capture);
	close(g->file.fd);
	vp_qga_free(g->qga);
	vp_watchdog_free(g->watchdog);
	vp_vm_free(g->vm);
	g_hash_table_unref(g->files);
	g_string_free(g->replies, TRUE);
	g_free(g);
	return 0;
}

/* The clocks are paired within this time, so what lies farther apart cannot be confused. */
static uint64_t a_moment_later(void)
{
	g_usleep(30000);
	uint64_t time = vp_now();
	g_usleep(30000);
	return time;
}

static void snapshot(struct guest *g)
{
	struct vp_failure failure;
	assert_int_equal(vp_qga_kernel_snapshot(g->kernel, false, &failure), 0);
}

static void check(struct guest *g, unsigned count)
{
	struct vp_failure failure;
	while (count--)
		assert_int_equal(vp_qga_kernel_check(g->kernel, &failure), 0);
}

static void finish(struct guest *g)
{
	struct vp_error err;
	vp_qga_kernel_free(g->kernel);
	assert_int_equal(vp_capture_close(g->capture, &err), 0);
	assert_int_equal(
		vp_capture_load(&g->file, 1,
				&(struct vp_decoder_options){ .timebase = VP_RAW_TIMEBASE },
				g->model, &err),
		0);
}

static void a_guest_that_does_not_change_gets_no_line_in_its_log(void **state)
{
	struct guest *g = *state;
	snapshot(g);
	unsigned at_start = g->lines;
	assert_in_range(at_start, 1, 12);
	check(g, CHECKS_IN_AN_HOUR);
	assert_int_equal(g->lines, at_start);
	uint64_t time = a_moment_later();
	check(g, 1);
	finish(g);
	assert_string_equal(function_at(g->model, time, MODULE), "old");
	assert_string_equal(function_at(g->model, time, BPF), "bpf_prog_1_filter");
	assert_int_equal(close_all(g), 0);
}

static void a_module_that_is_rebuilt_in_place_loses_its_old_names(void **state)
{
	struct guest *g = *state;
	snapshot(g);
	load_module(g, "new");
	uint64_t unnoticed = a_moment_later();
	check(g, 1);
	uint64_t noticed = a_moment_later();
	check(g, 1);
	finish(g);
	assert_string_equal(function_at(g->model, unnoticed, MODULE), "");
	assert_string_equal(function_at(g->model, noticed, MODULE), "new");
	assert_int_equal(close_all(g), 0);
}

static void after_a_reboot_the_handles_of_another_client_are_left_alone(void **state)
{
	struct guest *g = *state;
	snapshot(g);
	boot(g, "two\n", "new");
	put_text(g, "/backup", "some data");
	const unsigned others = 8;
	for (unsigned i = 0; i < others; i++) {
		g_free(open_handle(g, "/backup"));
		g->handles[i].position = 2;
	}
	check(g, 1);
	uint64_t time = a_moment_later();
	check(g, 1);
	finish(g);
	assert_int_equal(vp_guest_info(vp_model_find(g->model, 100))->boots_seen, 2);
	assert_string_equal(function_at(g->model, time, MODULE), "new");
	for (unsigned i = 0; i < others; i++)
		assert_int_equal(g->handles[i].position, 2);
	assert_int_equal(close_all(g), others);
}

static void without_seeks_the_log_is_bounded_and_only_the_modules_pay(void **state)
{
	struct guest *g = *state;
	g->refuses_seeks = true;
	snapshot(g);
	uint64_t early = a_moment_later();
	check(g, CHECKS_IN_AN_HOUR);
	assert_in_range(g->lines, 1, 350);
	load_module(g, "new");
	uint64_t late = a_moment_later();
	check(g, 1);
	finish(g);
	assert_string_equal(function_at(g->model, early, MODULE), "old");
	assert_string_equal(function_at(g->model, late, MODULE), "");
	assert_string_equal(function_at(g->model, late, TEXT), "start");
	assert_int_equal(close_all(g), 0);
}

static void a_reboot_is_noticed_also_when_the_budget_is_used_up(void **state)
{
	struct guest *g = *state;
	g->refuses_seeks = true;
	snapshot(g);
	check(g, CHECKS_IN_AN_HOUR);
	boot(g, "two\n", "new");
	check(g, 1);
	finish(g);
	assert_int_equal(vp_guest_info(vp_model_find(g->model, 100))->boots_seen, 2);
	assert_int_equal(close_all(g), 0);
}

static void a_guest_that_reloads_a_module_without_end_gets_a_bounded_log(void **state)
{
	struct guest *g = *state;
	snapshot(g);
	for (unsigned i = 0; i < CHECKS_IN_AN_HOUR; i++) {
		load_module(g, i % 2 ? "odd" : "even");
		check(g, 1);
	}
	assert_in_range(g->lines, 1, 350);
	uint64_t time = a_moment_later();
	check(g, 1);
	finish(g);
	assert_string_equal(function_at(g->model, time, MODULE), "");
	assert_string_equal(function_at(g->model, time, TEXT), "start");
}

static void a_run_without_end_names_no_bpf_program(void **state)
{
	struct guest *g = *state;
	vp_qga_kernel_follow_without_end(g->kernel);
	snapshot(g);
	uint64_t time = a_moment_later();
	check(g, 1);
	finish(g);
	assert_string_equal(function_at(g->model, time, MODULE), "old");
	assert_string_equal(function_at(g->model, time, BPF), "");
}

static void a_guest_has_no_names_while_its_own_kvm_is_in_use(void **state)
{
	struct guest *g = *state;
	static const char *const lists[] = { "kvm_amd 4096 0 - Live 0xffffffffc0200000\n",
					     "kvm_amd 4096 2 - Live 0xffffffffc0200000\n",
					     "kvm_amd 4096 0 - Live 0xffffffffc0200000\n" };
	uint64_t times[VP_COUNT(lists)];
	snapshot(g);
	for (size_t i = 0; i < VP_COUNT(lists); i++) {
		put_text(g, "/proc/modules", lists[i]);
		check(g, 1);
		times[i] = a_moment_later();
		check(g, 1);
	}
	finish(g);
	for (size_t i = 0; i < VP_COUNT(lists); i++)
		assert_int_equal(resolve_on(g->model, 100, 0, times[i], TEXT).outcome,
				 i == 1 ? VP_UNNAMED_NESTED : VP_NAMED);
}

static void a_backup_that_freezes_the_guest_in_between_is_waited_out(void **state)
{
	struct guest *g = *state;
	g->frozen_for = 2;
	snapshot(g);
	finish(g);
	assert_non_null(vp_guest_last_boot(vp_model_find(g->model, 100)));
}

RUN_TESTS(
	cmocka_unit_test_setup_teardown(a_guest_that_does_not_change_gets_no_line_in_its_log,
					set_up, tear_down),
	cmocka_unit_test_setup_teardown(a_module_that_is_rebuilt_in_place_loses_its_old_names,
					set_up, tear_down),
	cmocka_unit_test_setup_teardown(after_a_reboot_the_handles_of_another_client_are_left_alone,
					set_up, tear_down),
	cmocka_unit_test_setup_teardown(without_seeks_the_log_is_bounded_and_only_the_modules_pay,
					set_up, tear_down),
	cmocka_unit_test_setup_teardown(
		a_guest_that_reloads_a_module_without_end_gets_a_bounded_log, set_up, tear_down),
	cmocka_unit_test_setup_teardown(a_reboot_is_noticed_also_when_the_budget_is_used_up, set_up,
					tear_down),
	cmocka_unit_test_setup_teardown(a_run_without_end_names_no_bpf_program, set_up, tear_down),
	cmocka_unit_test_setup_teardown(a_guest_has_no_names_while_its_own_kvm_is_in_use, set_up,
					tear_down),
	cmocka_unit_test_setup_teardown(a_backup_that_freezes_the_guest_in_between_is_waited_out,
					set_up, tear_down))
