#include "host/inject/inject.h"
#include "host/report/waits.h"
#include "tests/fuzz/fuzz.h"

const char *__lsan_default_suppressions(void); /* NOLINT */

/* It leaks parts of a format that it cannot parse. */
const char *__lsan_default_suppressions(void) /* NOLINT */
{
	return "leak:libtraceevent.so";
}

static int inject(const char *input, const char *output, enum vp_layout layout, bool compress)
{
	VP_AUTO(vp_reader_freep) struct vp_reader *reader = NULL;
	VP_AUTO(vp_guests_freep) struct vp_guests *guests = vp_guests_new();
	VP_AUTO(vp_tally_freep) struct vp_tally *tally = NULL;
	struct vp_error err;
	VP_TRY(vp_reader_open(input, &reader, &err));
	return vp_inject(reader, guests,
			 &(struct vp_inject_options){ output, layout, compress, NULL, NULL },
			 &tally, &err);
}

static void summarise(const char *input)
{
	VP_AUTO(vp_reader_freep) struct vp_reader *reader = NULL;
	VP_AUTO(vp_accounting_freep) struct vp_accounting *accounting = NULL;
	struct vp_error err;
	if (vp_reader_open(input, &reader, &err) == 0 &&
	    vp_accounting_read(reader, &accounting, &err) == 0)
		vp_waits_add(reader, accounting, &err);
}

static void read_as_guest_data(char *input)
{
	VP_AUTO(vp_guests_freep) struct vp_guests *guests = vp_guests_new();
	struct vp_guest *guest = vp_guests_add(guests, 1, NULL);
	struct vp_error err;
	vp_guest_data_load(&(struct vp_guest_data){ input, 1, -5, 1 }, &(struct vp_time_conv){ 0 },
			   guest, vp_guest_add_boot(guests, guest), &err);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	VP_AUTO(memory_file_close) struct memory_file file = memory_file_of(data, size);
	if (size % 2)
		inject(file.path, NULL, VP_LAYOUT_NOWHERE, false);
	else
		inject(file.path, "/dev/null", VP_LAYOUT_STREAM, size % 16 == 2);
	summarise(file.path);
	read_as_guest_data(file.path);
	return 0;
}
