#include "host/profile/analyse.h"
#include "host/profile/make/create.h"
#include "host/report/summary.h"
#include "tests/fuzz/fuzz.h"

static int inject(const char *input, bool compress)
{
	VP_AUTO(vp_reader_freep) struct vp_reader *reader = NULL;
	VP_AUTO(vp_model_freep) struct vp_model *model = vp_model_new();
	VP_AUTO(vp_stats_freep) struct vp_stats *stats = vp_stats_new();
	struct vp_error err;
	VP_TRY(vp_reader_open(input, &reader, &err));
	return vp_profile_create(
		reader, model,
		&(struct vp_profile_options){ .output = "/dev/null", .compress = compress }, stats,
		&err);
}

static void summarise(const char *input)
{
	VP_AUTO(vp_selection_clear) struct vp_selection all = { .profile = g_strdup(input) };
	VP_AUTO(vp_times_freep) struct vp_times *times = NULL;
	g_autoptr(GString) text = g_string_new(NULL);
	struct vp_error err;
	if (vp_times_read(&all, VP_ANALYSE_FOR_FINDINGS, &times, &err) == 0)
		vp_summary_format(times, input, text);
}

static void read_as_guest_data(char *input)
{
	VP_AUTO(vp_model_freep) struct vp_model *model = vp_model_new();
	struct vp_guest *guest = vp_model_add_guest(model, 1, NULL);
	struct vp_error err;
	vp_guest_data_load(&(struct vp_guest_data){ input, 1, -5, 1 }, &(struct vp_time_conv){ 0 },
			   guest, vp_guest_add_boot(guest), &err);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	VP_AUTO(memory_file_close) struct memory_file file = memory_file_of(data, size);
	inject(file.path, size % 16 == 2);
	summarise(file.path);
	read_as_guest_data(file.path);
	return 0;
}
