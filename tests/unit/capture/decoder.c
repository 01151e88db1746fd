/* Capture files, from the writer to the model. */
#include "tests/unit/made_up_agent.h"

#include <sys/mman.h>

#define S VP_SECOND

/* Begins a capture of "web" in memory. */
static struct agent begin_capture(struct vp_capture_input *input)
{
	*input = (struct vp_capture_input){ memfd_create("capture", MFD_CLOEXEC), "the capture" };
	struct agent a = { .capture = vp_capture_new(dup(input->fd), input->name) };
	g_autoptr(GArray) tids = g_array_new(FALSE, FALSE, sizeof(uint32_t));
	g_array_append_vals(tids, &(uint32_t){ 101 }, 1);
	a.vm = vp_capture_add_vm(a.capture, 100, "web", tids);
	return a;
}

static void end_capture(struct agent *a)
{
	assert_int_equal(vp_capture_close(a->capture, &(struct vp_error){ "" }), 0);
	vp_capture_free(a->capture);
}

/* A capture of ten seconds from `time` on. */
static struct vp_capture_input capture_at(uint64_t time, const char *kallsyms)
{
	struct vp_capture_input input;
	struct agent a = begin_capture(&input);
	vp_capture_put_text(a.capture, a.vm, VP_CAPTURE_ACCESS, "a socket");
	send_welcome(&a, "one", 1, time);
	vp_capture_put_clock(a.capture, a.vm, time, time, 0, VP_CLOCK_ROUND_TRIPS);
	send_kernel(&a, kallsyms, time);
	send_heartbeat(&a, time + 10 * S, VP_HEARTBEAT_LAST);
	end_capture(&a);
	return input;
}

static struct vp_model *load(struct vp_capture_input *inputs, size_t count,
			     struct vp_timebase timebase)
{
	struct vp_model *model = vp_model_new();
	const struct vp_decoder_options options = { .timebase = timebase };
	assert_int_equal(vp_capture_load(inputs, count, &options, model, &(struct vp_error){ "" }),
			 0);
	while (count--)
		close(inputs[count].fd);
	return model;
}

static void captures_are_read_in_the_order_in_which_they_were_made(void **state)
{
	struct vp_capture_input inputs[] = { capture_at(50 * S, CORE MODULE_WITH("new")),
					     capture_at(10 * S, CORE MODULE_WITH("old")) };
	VP_AUTO(vp_model_freep) struct vp_model *model = load(inputs, 2, VP_RAW_TIMEBASE);
	assert_int_equal(vp_model_guests(model)->len, 1);
	assert_string_equal(function_at(model, 15 * S, MODULE), "old");
	assert_string_equal(function_at(model, 30 * S, MODULE), "");
	assert_string_equal(function_at(model, 55 * S, MODULE), "new");
}

static void modules_lose_their_names_long_after_the_capture(void **state)
{
	struct vp_capture_input input = capture_at(100 * S, CORE MODULE_WITH("f"));
	VP_AUTO(vp_model_freep) struct vp_model *model = load(&input, 1, VP_RAW_TIMEBASE);
	assert_int_equal(resolve_on(model, 100, 0, 10 * S, MODULE).outcome, VP_NAMED_ASSUMED);
	assert_int_equal(resolve_on(model, 100, 0, 120 * S, MODULE).outcome, VP_NAMED);
	assert_int_equal(resolve_on(model, 100, 0, 500 * S, MODULE).outcome, VP_NAMED_LATE);
	assert_int_equal(resolve_on(model, 100, 0, 4000 * S, MODULE).outcome, VP_UNNAMED_STALE);
	assert_string_equal(function_at(model, 4000 * S, TEXT), "start");
}

static void a_capture_from_another_host_gives_only_kernel_symbols(void **state)
{
	struct vp_capture_input input = capture_at(100 * S, CORE);
	struct vp_timebase elsewhere = VP_RAW_TIMEBASE;
	elsewhere.reference_real = 1;
	VP_AUTO(vp_model_freep) struct vp_model *model = load(&input, 1, elsewhere);
	const struct vp_guest *guest = vp_model_find(model, 100);
	assert_true(has_problem(guest, "from another host"));
	assert_false(vp_boot_is_proven_at(vp_guest_last_boot(guest), 105 * S));
	assert_string_equal(function_at(model, 105 * S, TEXT), "start");
}

static void keep_text(const struct vp_diagnostic *diagnostic, void *text)
{
	g_string_append(text, diagnostic->text);
}

static void a_capture_that_is_cut_short_is_used_up_to_there(void **state)
{
	struct vp_capture_input input = capture_at(100 * S, CORE);
	assert_int_equal(ftruncate(input.fd, lseek(input.fd, 0, SEEK_END) - 1), 0);
	g_autoptr(GString) said = g_string_new(NULL);
	vp_diagnostic_set_handler(keep_text, said);
	VP_AUTO(vp_model_freep) struct vp_model *model = load(&input, 1, VP_RAW_TIMEBASE);
	vp_diagnostic_set_handler(NULL, NULL);
	assert_non_null(strstr(said->str, "the capture is cut short or damaged at offset"));
	assert_string_equal(function_at(model, 105 * S, TEXT), "start");
}

static void a_frame_that_does_not_unpack_drops_its_guest(void **state)
{
	struct vp_capture_input input;
	struct agent a = begin_capture(&input);
	send_boot(&a, "one", 1, 0, CORE);
	vp_capture_put_frame(a.capture, a.vm,
			     &(struct vp_frame){ .type = VP_MSG_TASKS,
						 .compressed = true,
						 .stored = (const uint8_t *)"junk",
						 .stored_len = 4 });
	end_capture(&a);
	VP_AUTO(vp_model_freep) struct vp_model *model = load(&input, 1, VP_RAW_TIMEBASE);
	assert_true(has_problem(vp_model_find(model, 100), "it was dropped"));
	assert_string_equal(function_at(model, 1, TEXT), "");
}

static void another_file_or_a_later_format_is_refused(void **state)
{
	struct vp_capture_input input = capture_at(S, CORE);
	struct vp_error err;
	uint64_t began;
	assert_int_equal(pwrite(input.fd, "\2", 1, 8), 1);
	assert_int_equal(vp_capture_check(&input, &began, &err), -ENOTSUP);
	assert_non_null(strstr(err.message, "upgrade"));
	assert_int_equal(pwrite(input.fd, "x", 1, 0), 1);
	assert_int_equal(vp_capture_check(&input, &began, &err), -EBADMSG);
	assert_non_null(strstr(err.message, "the capture is not a capture file"));
	close(input.fd);
}

RUN_TESTS(cmocka_unit_test(captures_are_read_in_the_order_in_which_they_were_made),
	  cmocka_unit_test(modules_lose_their_names_long_after_the_capture),
	  cmocka_unit_test(a_capture_from_another_host_gives_only_kernel_symbols),
	  cmocka_unit_test(a_capture_that_is_cut_short_is_used_up_to_there),
	  cmocka_unit_test(a_frame_that_does_not_unpack_drops_its_guest),
	  cmocka_unit_test(another_file_or_a_later_format_is_refused))
