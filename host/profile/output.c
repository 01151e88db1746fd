#include "host/profile/output.h"

#include "host/base/files.h"

#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>

char *vp_path_without_slash(const char *path)
{
	size_t len = strlen(path);
	while (len > 1 && path[len - 1] == '/')
		len--;
	return g_strndup(path, len);
}

bool vp_is_companion(const char *name)
{
	return g_str_has_prefix(name, "kcore_dir") || !strcmp(name, ".debug") ||
	       !strcmp(name, VP_EXITS_TABLE) || !strcmp(name, VP_VMS_TABLE);
}

/* The name of something in a directory that no profile would hold, or NULL. */
static char *stranger_in(const char *path)
{
	g_autoptr(GDir) dir =
		g_file_test(path, G_FILE_TEST_IS_SYMLINK) ? NULL : g_dir_open(path, 0, NULL);
	for (const char *name; dir && (name = g_dir_read_name(dir));)
		if (!vp_is_companion(name) &&
		    !g_regex_match_simple("^data(\\.[0-9]+)?$", name, 0, 0))
			return g_strdup(name);
	return NULL;
}

static bool holds(const char *outer, const char *inner)
{
	g_autofree char *parent = g_path_get_dirname(inner);
	return vp_same_file(outer, inner) || vp_same_file(outer, parent);
}

int vp_output_check(const char *given, const char *input, struct vp_error *err)
{
	if (vp_is_stream(given)) {
		if (strcmp(given, "-") != 0)
			return 0;
		if (isatty(STDOUT_FILENO))
			return vp_error_set(
				err, EINVAL,
				"standard output is a terminal; pipe it into 'perf report -i -'");
		if (input && g_file_test(input, G_FILE_TEST_IS_REGULAR) &&
		    vp_same_file(input, "/dev/stdout"))
			return vp_error_set(err, EINVAL,
					    "standard output is the input %s; use -o FILE", input);
		return 0;
	}
	g_autofree char *path = vp_path_without_slash(given);
	g_autofree char *old = g_strconcat(path, ".old", NULL);
	g_autofree char *parent = g_path_get_dirname(path);
	if (access(parent, W_OK | X_OK) < 0)
		return vp_error_errno(err, "cannot create %s in %s", path, parent);
	if (!g_file_test(path, G_FILE_TEST_EXISTS))
		return 0;
	if (input && holds(old, input) && !holds(path, input))
		return vp_error_set(err, EEXIST,
				    "keeping the present %s as %s would replace the input; "
				    "choose another name with -o",
				    path, old);
	const char *const replaced[] = { path, old };
	for (size_t i = 0; i < VP_COUNT(replaced); i++) {
		g_autofree char *stranger = stranger_in(replaced[i]);
		if (stranger)
			return vp_error_set(err, EEXIST,
					    "%s holds '%s', so it is not a profile that can be "
					    "replaced; choose another name with -o",
					    replaced[i], stranger);
	}
	return 0;
}

static int create(struct vp_output *o, struct vp_error *err)
{
	if (o->layout == VP_LAYOUT_STREAM) {
		o->fd = vp_open_stream(o->path, err);
		return MIN(o->fd, 0);
	}
	g_autofree char *staging = g_strconcat(o->path, ".partial-XXXXXX", NULL);
	if (o->layout == VP_LAYOUT_FILE) {
		o->fd = g_mkstemp_full(staging, O_RDWR | O_CLOEXEC, 0600);
		if (o->fd >= 0)
			o->staging = g_steal_pointer(&staging);
	} else if (mkdtemp(staging)) {
		o->staging = g_steal_pointer(&staging);
		g_autofree char *data = g_build_filename(o->staging, "data", NULL);
		o->fd = open(data, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
	}
	return o->fd < 0 ? vp_error_errno(err, "cannot create %s", o->path) : 0;
}

int vp_output_open(const char *path, enum vp_layout layout, struct vp_output **out,
		   struct vp_error *err)
{
	struct vp_output *o = g_new0(struct vp_output, 1);
	o->fd = -1;
	o->layout = !path ? VP_LAYOUT_NOWHERE : vp_is_stream(path) ? VP_LAYOUT_STREAM : layout;
	o->path = vp_path_without_slash(path ? path : "");
	int r = path ? create(o, err) : 0;
	if (r < 0)
		vp_output_free(o);
	else
		*out = o;
	return r;
}

static int keep_old(const char *path, struct vp_error *err)
{
	struct stat st;
	if (lstat(path, &st) < 0)
		return 0;
	g_autofree char *old = g_strconcat(path, ".old", NULL);
	g_autofree char *stranger = stranger_in(old);
	if (!stranger)
		vp_remove_tree(old);
	return rename(path, old) < 0 ? vp_error_errno(err, "cannot keep %s as %s", path, old) : 0;
}

int vp_output_commit(struct vp_output *o, struct vp_error *err)
{
	if (o->fd >= 0 && close(vp_take_fd(&o->fd)) < 0)
		return vp_error_errno(err, "cannot write %s", o->path);
	if (!o->staging)
		return 0;
	VP_TRY(keep_old(o->path, err));
	if (rename(o->staging, o->path) < 0)
		return vp_error_errno(err, "cannot create %s", o->path);
	g_clear_pointer(&o->staging, g_free);
	return 0;
}

void vp_output_free(struct vp_output *o)
{
	if (!o)
		return;
	vp_closep(&o->fd);
	if (o->staging)
		vp_remove_tree(o->staging);
	g_free(o->staging);
	g_free(o->path);
	g_free(o);
}
