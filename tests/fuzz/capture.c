#include "host/capture/decoder.h"
#include "host/resolve/resolver.h"
#include "host/symbols/minimal_elf.h"
#include "tests/fuzz/fuzz.h"

static void question(const struct vp_model *model, const struct vp_guest *guest)
{
	VP_AUTO(vp_resolver_freep)
	struct vp_resolver *resolver = vp_resolver_new(model, &(struct vp_resolver_options){ 0 });
	struct vp_vcpu *vcpu = vp_resolver_add_vcpu(resolver, guest, 0);
	for (uint64_t time = 0; time < 4000; time += 250) {
		struct vp_location l;
		vp_resolve(vcpu, time, time % 500 ? 0x401000 : 0xffffffffc0001000, &l);
		assert_harmless(l.task ? l.task->name : "");
		assert_harmless(l.function ? l.function : "");
	}
	VP_EACH(const struct vp_boot, boot, vp_guest_boots(guest)) {
		VP_EACH(const struct vp_dso, dso, vp_dsos_list(vp_boot_dsos(boot))) {
			VP_AUTO_BUFFER elf = { 0 };
			assert_harmless(dso->path);
			if (dso->symbols)
				vp_minimal_elf(dso->symbols->table, 0, &elf);
		}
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
							 .vm = 1,
							 .stored = vp_cursor_bytes(&c, len),
							 .stored_len = len });
	}
	VP_AUTO(memory_file_close) struct memory_file file = memory_file_of(bytes.data, bytes.len);
	VP_AUTO(vp_model_freep) struct vp_model *model = vp_model_new();
	const struct vp_decoder_options options = { .timebase = { .known = size % 4,
								  .clock = CLOCK_MONOTONIC_RAW },
						    .keep_kallsyms = true };
	struct vp_error err;
	const struct vp_capture_input input = { file.fd, "input" };
	VP_AUTO(vp_decoder_freep) struct vp_decoder *decoder = vp_decoder_new(model, &options);
	VP_AUTO(vp_capture_reader_freep)
	struct vp_capture_reader *reader = vp_capture_reader_new(&input);
	g_assert(vp_decoder_read(decoder, reader, &err) == 0);
	/* As a live capture, then pruned, and then as a finished one. */
	vp_decoder_catch_up(decoder, 0);
	for (uint64_t step = 0; step < 3; step++) {
		VP_EACH(const struct vp_guest, guest, vp_model_guests(model)) {
			assert_harmless(vp_guest_info(guest)->name);
			question(model, guest);
		}
		if (step)
			vp_decoder_end(decoder);
		else
			vp_model_prune(model, size % 3 * 1000);
	}
	return 0;
}
