#include "host/profile/make/rename.h"

#include "host/perfdata/copy.h"
#include "host/profile/input.h"
#include "host/profile/make/renamer.h"

#include <stdlib.h>

struct copy {
	struct vp_reader *reader;
	struct vp_renamer *renamer;
	struct vp_writer *writer;
};

char *vp_profile_own_path(const char *given)
{
	g_autofree char *last = g_path_get_basename(given);
	g_autofree char *parent = g_path_get_dirname(given);
	g_autofree char *table = g_build_filename(parent, VP_VMS_TABLE, NULL);
	bool is_inside = !strcmp(last, "data") && g_file_test(table, G_FILE_TEST_EXISTS);
	g_autofree char *path = vp_path_without_slash(is_inside ? parent : given);
	/* rename(2) would replace a link and not the profile, and cannot move ".". */
	char *real = g_str_has_suffix(path, ".") || g_file_test(path, G_FILE_TEST_IS_SYMLINK)
			     ? realpath(path, NULL)
			     : NULL;
	return real ? real : g_steal_pointer(&path);
}

static int copy_record(const struct vp_record *record, void *context, struct vp_error *err)
{
	const struct copy *copy = context;
	struct vp_header *header = vp_reader_header(copy->reader);
	if (record->type < VP_RECORD_FIRST_OF_TOOL) {
		if (record->type != PERF_RECORD_SAMPLE &&
		    vp_header_owner(header, record)->machine_pid)
			VP_TRY(vp_renamer_patch(record, copy->renamer, err));
		vp_writer_put_records(copy->writer, record->data, record->size);
		return 0;
	}
	if (vp_record_is_in_header(header, record))
		return 0;
	vp_progress(NULL, "reading the profile", vp_reader_progress(copy->reader),
		    vp_reader_info(copy->reader)->size, VP_UNIT_BYTES);
	VP_TRY(vp_writer_check(copy->writer, err));
	return vp_copy_tool_record(copy->reader, record, copy->writer, err);
}

int vp_profile_rename(struct vp_reader *profile, struct vp_debug_files *debug_files, bool compress,
		      struct vp_error *err)
{
	const struct vp_reader_info *input = vp_reader_info(profile);
	struct vp_header *header = vp_reader_header(profile);
	VP_TRY(vp_profile_check(profile, err));
	VP_AUTO(vp_output_freep) struct vp_output *output = NULL;
	VP_TRY(vp_output_open(input->name, input->directory ? VP_LAYOUT_DIRECTORY : VP_LAYOUT_FILE,
			      &output, err));
	VP_TRY(vp_output_inherit(output, input, err));

	compress |= vp_header_feature(header, VP_FEATURE_COMPRESSED).left > 0;
	VP_AUTO(vp_renamer_freep)
	struct vp_renamer *renamer = vp_renamer_new(input, output, debug_files);
	VP_AUTO(vp_writer_freep)
	struct vp_writer *writer = vp_writer_new(
		header, &(struct vp_writer_options){ output->fd, output->path, false, compress });
	int r = vp_reader_each(profile, copy_record, &(struct copy){ profile, renamer, writer },
			       err);
	vp_progress_done(NULL);
	VP_TRY(r);
	int renamed = vp_renamer_finish(renamer, true, err);
	VP_TRY(renamed);
	if (!renamed) {
		vp_note("no file got new names, so %s is left as it is", output->path);
		return 0;
	}
	VP_TRY(vp_writer_finish(writer, err));
	return vp_output_commit(output, err);
}
