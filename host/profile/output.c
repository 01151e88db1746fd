#include "host/profile/output.h"

#include "host/base/files.h"
#include "host/base/symbol_cache.h"
#include "host/perfdata/reader.h"
#include "host/profile/manifest.h"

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

bool vp_is_sidecar(const char *name)
{
	return g_regex_match_simple("^kcore_dir(__.*)?$", name, G_REGEX_RAW, 0) ||
	       !strcmp(name, ".debug") || !strcmp(name, VP_EXITS_TABLE) ||
	       !strcmp(name, VP_VMS_TABLE) || !strcmp(name, VP_COUNTERS_TABLE) ||
	       !strcmp(name, VP_SITES_TABLE) || !strcmp(name, VP_SITE_CHANGES) ||
	       !strcmp(name, VP_TRIGGER_TABLE) || !strcmp(name, VP_THREADS_DATA);
}

static bool is_regular(const char *directory, const char *name)
{
	g_autofree char *path = g_build_filename(directory, name, NULL);
	struct stat st;
	return lstat(path, &st) == 0 && S_ISREG(st.st_mode);
}

static bool has_perf_data(const char *directory)
{
	if (!is_regular(directory, "data"))
		return false;
	g_autofree char *path = g_build_filename(directory, "data", NULL);
	VP_AUTO(vp_closep) int fd = open(path, O_RDONLY | O_CLOEXEC);
	char magic[8];
	return fd >= 0 && vp_pread_all(fd, magic, sizeof(magic), 0) == 0 &&
	       !memcmp(magic, VP_PERF_MAGIC, sizeof(magic));
}

/* Returns the name of something in a directory that shows it to be no profile, or NULL. Names
 * alone prove nothing, since "data" is a common one. */
static char *foreign_entry(const char *path)
{
	struct stat st;
	if (lstat(path, &st) < 0 || !S_ISDIR(st.st_mode))
		return NULL;
	g_autoptr(GDir) dir = g_dir_open(path, 0, NULL);
	if (!dir)
		return g_strdup("files that cannot be listed");
	bool has_data = has_perf_data(path);
	for (const char *name; (name = g_dir_read_name(dir));) {
		bool is_data = g_regex_match_simple("^data(\\.[0-9]+)?$", name, G_REGEX_RAW, 0);
		bool belongs = is_data || g_str_has_suffix(name, ".json")
				       ? (is_data || vp_is_sidecar(name)) && is_regular(path, name)
				       : vp_is_sidecar(name);
		if (!has_data || !belongs)
			return g_strdup(name);
	}
	return NULL;
}

bool vp_is_profile_directory(const char *path)
{
	g_autofree char *foreign = foreign_entry(path);
	return !foreign && !g_file_test(path, G_FILE_TEST_IS_SYMLINK) && has_perf_data(path);
}

void vp_remove_profile(const char *path)
{
	if (vp_is_profile_directory(path))
		vp_symbol_cache_release(path);
	vp_remove_tree(path);
}

/* Returns whether deleting a file would lose anything but a recording or a capture. */
static bool is_foreign_file(const char *path)
{
	struct stat st;
	return lstat(path, &st) == 0 && !S_ISDIR(st.st_mode) && !S_ISLNK(st.st_mode) &&
	       (st.st_size || !S_ISREG(st.st_mode)) && !vp_file_begins_with(path, VP_PERF_MAGIC) &&
	       !vp_file_begins_with(path, VP_CAPTURE_MAGIC);
}

static int spare_foreign_old(const char *path, const char *old, struct vp_error *err)
{
	if (!is_foreign_file(old))
		return 0;
	return vp_error_set(err, EEXIST,
			    "keeping the present %s would delete %s, a file of another kind, so it "
			    "is not a profile that can be replaced; choose another name with -o",
			    path, old);
}

/* Returns whether `inner` is `outer`, or lies anywhere below it. */
static bool holds(const char *outer, const char *inner)
{
	g_autofree char *path = realpath(inner, NULL);
	for (char *slash; path && (slash = strrchr(path, '/')); *slash = '\0')
		if (vp_same_file(outer, path))
			return true;
	return false;
}

int vp_output_spare_input(const char *given, const char *input, struct vp_error *err)
{
	if (input && !strcmp(given, "-") && g_file_test(input, G_FILE_TEST_IS_REGULAR) &&
	    vp_same_file(input, "/dev/stdout"))
		return vp_error_set(err, EINVAL, "standard output is the input %s; use -o FILE",
				    input);
	g_autofree char *path = vp_path_without_slash(given);
	g_autofree char *old = g_strconcat(path, ".old", NULL);
	struct stat st;
	if (!input || vp_is_stream(given) || lstat(path, &st) < 0 || !holds(old, input))
		return 0;
	return vp_error_set(err, EEXIST,
			    "keeping the present %s as %s would replace the input %s; "
			    "choose another name with -o",
			    path, old, input);
}

int vp_output_check(const char *given, const char *input, struct vp_error *err)
{
	if (!strcmp(given, "-") && isatty(STDOUT_FILENO))
		return vp_error_set(
			err, EINVAL,
			"standard output is a terminal; pipe it into 'perf report -i -'");
	VP_TRY(vp_output_spare_input(given, input, err));
	if (vp_is_stream(given))
		return 0;
	g_autofree char *path = vp_path_without_slash(given);
	g_autofree char *old = g_strconcat(path, ".old", NULL);
	g_autofree char *parent = g_path_get_dirname(path);
	if (access(parent, W_OK | X_OK) < 0)
		return vp_error_errno(err, "cannot create %s in %s", path, parent);
	struct stat st;
	if (lstat(path, &st) < 0)
		return 0;
	const char *const replaced[] = { path, old };
	for (size_t i = 0; i < VP_COUNT(replaced); i++) {
		g_autofree char *foreign = foreign_entry(replaced[i]);
		if (foreign)
			return vp_error_set(err, EEXIST,
					    "%s holds '%s', so it is not a profile that can be "
					    "replaced; choose another name with -o",
					    replaced[i], foreign);
	}
	return spare_foreign_old(path, old, err);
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
	o->layout = vp_is_stream(path) ? VP_LAYOUT_STREAM : layout;
	o->path = vp_path_without_slash(path);
	int r = create(o, err);
	if (r < 0)
		vp_output_free(o);
	else
		*out = o;
	return r;
}

int vp_output_inherit(struct vp_output *o, const struct vp_reader_info *input, struct vp_error *err)
{
	const char *from = input->directory;
	const char *to = o->layout == VP_LAYOUT_DIRECTORY ? o->staging : NULL;
	o->recorded_at = input->mtime_ns;
	if (!from)
		return 0;
	vp_symbol_cache_share(from, to);
	g_autoptr(GDir) dir = g_dir_open(from, 0, NULL);
	for (const char *name; dir && (name = g_dir_read_name(dir));) {
		if (!vp_is_sidecar(name))
			continue;
		if (to) {
			g_autofree char *source = g_build_filename(from, name, NULL);
			g_autofree char *target = g_build_filename(to, name, NULL);
			VP_TRY(vp_copy_tree(source, target, err));
		} else if (g_str_has_prefix(name, "kcore_dir")) {
			vp_warn("%s/%s has a place only in a directory, and is left out", from,
				name);
		}
	}
	return 0;
}

static int keep_old(const char *path, struct vp_error *err)
{
	struct stat st;
	if (lstat(path, &st) < 0)
		return 0;
	g_autofree char *old = g_strconcat(path, ".old", NULL);
	VP_TRY(spare_foreign_old(path, old, err));
	g_autofree char *foreign = foreign_entry(old);
	if (!foreign)
		vp_remove_profile(old);
	return rename(path, old) < 0 ? vp_error_errno(err, "cannot keep %s as %s", path, old) : 0;
}

int vp_output_commit(struct vp_output *o, struct vp_error *err)
{
	if (o->layout == VP_LAYOUT_DIRECTORY)
		VP_TRY(vp_manifest_write(o->staging, o->fd, err));
	/* Unless perf was given a clock, only the file's time shows when the recording was made. */
	const struct timespec times[] = { { .tv_nsec = UTIME_OMIT },
					  { (time_t)(o->recorded_at / VP_SECOND),
					    (long)(o->recorded_at % VP_SECOND) } };
	if (o->staging && o->recorded_at)
		futimens(o->fd, times);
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
