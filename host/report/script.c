#include "host/report/script.h"

#include "host/base/files.h"
#include "host/base/perf_tool.h"
#include "host/report/script_text.h"

#include <stdio.h>
#include <stdlib.h>
#include <sys/wait.h>

/* The profile's own copy lacks the host's programs, so it is used only where it has to be. */
static char *cache_to_use(const char *directory)
{
	if (!directory)
		return NULL;
	g_autofree char *own = g_build_filename(directory, ".debug/virt-perf", NULL);
	g_autoptr(GDir) entries = g_dir_open(own, 0, NULL);
	g_autofree char *usual = vp_perf_cache_dir();
	for (const char *id; entries && (id = g_dir_read_name(entries));) {
		g_autofree char *cached = g_build_filename(usual, "virt-perf", id, NULL);
		if (access(cached, F_OK) < 0)
			return g_build_filename(directory, ".debug", NULL);
	}
	return NULL;
}

static int start_perf(const char *profile, const struct vp_reader *reader, bool has_time,
		      int complaints, GPid *pid, int *output, struct vp_error *err)
{
	g_autofree char *perf = NULL;
	VP_TRY(vp_perf_find(&perf, err));
	g_autofree char *cache = cache_to_use(vp_reader_info(reader)->directory);
	const char *fields = has_time ? VP_SCRIPT_FIELDS ",time" : VP_SCRIPT_FIELDS;
	const char *const script[] = { "script", "--force", "--ns", "--no-inline", "-i",
				       profile,	 "-F",	    fields, NULL };
	const char *argv[3 + VP_COUNT(script)] = { perf, "--buildid-dir", cache };
	memcpy(&argv[cache ? 3 : 1], script, sizeof(script));
	g_autoptr(GError) error = NULL;
	if (!g_spawn_async_with_pipes_and_fds(NULL, argv, NULL, G_SPAWN_DO_NOT_REAP_CHILD, NULL,
					      NULL, -1, -1, complaints, NULL, NULL, 0, pid, NULL,
					      output, NULL, &error))
		return vp_error_set(err, ENOEXEC, "%s", error->message);
	return 0;
}

static void parse_output(int fd, struct vp_script_parser *parser)
{
	FILE *text = fdopen(fd, "r");
	char *line = NULL;
	for (size_t capacity = 0; text && getline(&line, &capacity, text) > 0;)
		vp_script_parser_line(parser, line);
	free(line);
	vp_script_parser_finish(parser);
	if (text)
		fclose(text);
}

static int by_first(const void *a, const void *b, void *name)
{
	return !g_strcmp0((*(struct vp_tree_event *const *)b)->name, name) -
	       !g_strcmp0((*(struct vp_tree_event *const *)a)->name, name);
}

int vp_script_read(const char *profile, struct vp_stack_tree **out, struct vp_error *err)
{
	VP_AUTO(vp_reader_freep) struct vp_reader *reader = NULL;
	VP_AUTO(vp_census_freep) struct vp_census *census = NULL;
	if (vp_is_stream(profile))
		return vp_error_set(err, ESPIPE, "%s can be read only once; save the profile first",
				    profile);
	VP_TRY(vp_reader_open(profile, &reader, err));
	VP_TRY(vp_census_take(reader, &census, err));
	if (census->not_injected)
		return vp_error_set(err, EINVAL,
				    "%s has guest samples that perf would drop; run 'virt-perf "
				    "inject' on it first",
				    profile);
	bool has_time = true;
	VP_EACH(const struct vp_event, event, vp_reader_header(reader)->events)
		has_time &= event->at.time != 0;

	VP_AUTO(vp_closep) int complaints = vp_scratch_file(err);
	VP_TRY(complaints);
	GPid pid;
	int output, status = -1;
	VP_TRY(start_perf(profile, reader, has_time, complaints, &pid, &output, err));
	VP_AUTO(vp_stack_tree_freep) struct vp_stack_tree *tree = vp_stack_tree_new();
	parse_output(output, vp_script_parser_new(census, has_time, tree));
	waitpid(pid, &status, 0);
	if (status) {
		char text[400] = "";
		if (pread(complaints, text, sizeof(text) - 1, 0) <= 0)
			g_strlcpy(text, "it gave no reason", sizeof(text));
		return vp_error_set(err, EIO,
				    "perf script cannot read %s (it takes perf 6.0 or later): %s",
				    profile, g_strstrip(g_strdelimit(text, "\n", ' ')));
	}
	g_ptr_array_sort_with_data(tree->events, by_first, census->event);
	*out = g_steal_pointer(&tree);
	return 0;
}
