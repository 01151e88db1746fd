#include "host/guest/attribute.h"
#include "host/guest/capture_load.h"
#include "host/guest/watch.h"
#include "host/inject/minimal_elf.h"
#include "tests/fuzz/fuzz.h"

static void question(struct vp_boot *boot)
{
	vp_boot_want_files_that_ran(boot);
	for (uint64_t time = 0; time < 4000; time += 500) {
		struct vp_attribution a = vp_attribute(boot, 0, time, 0x401000, false);
		if (a.task && a.task->name)
			assert_harmless(a.task->name);
		vp_kernel_find(boot->kernel, 0xffffffffc0001000, time);
	}
	VP_EACH(const struct vp_file, file, boot->files) {
		VP_AUTO_BUFFER elf = { 0 };
		assert_harmless(file->path);
		if (file->symbols)
			vp_minimal_elf(file->symbols, 0, &elf);
	}
}

/* The input is items of type, length and payload, which get the checksums that a fuzzer cannot
 * guess. */
int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	VP_AUTO_BUFFER bytes = { 0 };
	vp_buffer_put(&bytes, "VPCAPTUR\1", 9);
	vp_buffer_zeros(&bytes, 15);
	for (struct vp_cursor c = vp_cursor_over(data, size); c.left;) {
		uint16_t type = vp_cursor_le16(&c), len = vp_cursor_le16(&c);
		len = (uint16_t)MIN(len, c.left);
		vp_frame_put(&bytes, &(struct vp_frame){ .type = type,
							 .channel = 1,
							 .stored = vp_cursor_bytes(&c, len),
							 .stored_len = len });
	}
	VP_AUTO(memory_file_close) struct memory_file file = memory_file_of(bytes.data, bytes.len);
	VP_AUTO(vp_guests_freep) struct vp_guests *guests = vp_guests_new();
	const struct vp_load_options options = { .timebase = { .known = size % 4,
							       .clock = CLOCK_MONOTONIC_RAW },
						 .keep_kallsyms = true };
	struct vp_error err;
	const struct vp_capture_input input = { file.fd, "input" };
	g_assert(vp_capture_load(&input, 1, &options, guests, &err) == 0);
	VP_AUTO(vp_watch_freep)
	struct vp_watch *watch = vp_watch_new(&input, guests, &options.timebase, VP_SECOND);
	g_assert(vp_watch_update(watch, &err) == 0);
	VP_EACH(const struct vp_guest, guest, guests->list) {
		assert_harmless(guest->name);
		VP_EACH(struct vp_boot, boot, guest->boots)
			question(boot);
	}
	return 0;
}
