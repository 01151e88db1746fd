#include "host/cli/copied_options.h"

#include "host/cli/cli.h"

void vp_copied_options_clear(struct vp_copied_options *options)
{
	g_free(options->mount);
	g_strfreev(options->kallsyms);
	g_strfreev(options->modules);
	g_strfreev(options->vmlinux);
	g_strfreev(options->data);
}

static int parse_files(char **arguments, const char *option, GArray *files, struct vp_error *err)
{
	for (; arguments && *arguments; arguments++) {
		struct vp_file_for_vm file;
		file.path = vp_split_pid(*arguments, &file.pid);
		g_array_append_val(files, file);
		for (guint i = 0; i + 1 < files->len; i++)
			if (g_array_index(files, struct vp_file_for_vm, i).pid == file.pid)
				return vp_usage_error(err,
						      "%s is given twice for one VM; say which "
						      "each is from, as FILE,PID",
						      option);
	}
	return 0;
}

/* An offset may be negative, or like perf's be that number modulo 2^64, in any base of C. */
static bool parse_offset(const char *text, int64_t *offset)
{
	char *end;
	errno = 0;
	*offset = (int64_t)g_ascii_strtoull(text, &end, 0);
	return !*end && !errno;
}

static bool parse_scale(const char *text, double *scale)
{
	char *end;
	*scale = g_ascii_strtod(text, &end);
	return !*end && *scale > 1e-6 && *scale < 1e6;
}

static int parse_data(const char *argument, GArray *list, struct vp_error *err)
{
	g_auto(GStrv) fields = g_strsplit(argument, ",", -1);
	guint count = g_strv_length(fields);
	guint64 pid = 0;
	struct vp_guest_data data = { .scale = 1 };
	if (count < 2 || count > 4 ||
	    !g_ascii_string_to_unsigned(fields[1], 10, 1, VP_PID_LIMIT - 1, &pid, NULL) ||
	    (count > 2 && !parse_offset(fields[2], &data.offset)) ||
	    (count > 3 && !parse_scale(fields[3], &data.scale)))
		return vp_usage_error(err, "--guest-data takes FILE,PID[,OFFSET[,SCALE]], not '%s'",
				      argument);
	for (guint i = 0; i < list->len; i++)
		if (g_array_index(list, struct vp_guest_data, i).pid == pid)
			return vp_usage_error(err, "--guest-data is given twice for pid %s",
					      fields[1]);
	data.path = g_strdup(fields[0]);
	data.pid = (uint32_t)pid;
	g_array_append_val(list, data);
	return 0;
}

int vp_copied_options_parse(const struct vp_copied_options *options, struct vp_copied *copied,
			    struct vp_error *err)
{
	copied->mount = g_strdup(options->mount);
	VP_TRY(parse_files(options->kallsyms, "--guestkallsyms", copied->kallsyms, err));
	VP_TRY(parse_files(options->modules, "--guestmodules", copied->modules, err));
	VP_TRY(parse_files(options->vmlinux, "--guestvmlinux", copied->vmlinux, err));
	for (char **data = options->data; data && *data; data++)
		VP_TRY(parse_data(*data, copied->data, err));
	return vp_copied_check(copied, err);
}
