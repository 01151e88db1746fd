#include "host/recorder/exports.h"

#include "host/base/files.h"

#include <sys/stat.h>

#define METRICS_START "# HELP virt_perf_"
#define PPROF_FILES "cpu-+([0-9])-+([0-9]).+([0-9])Z.pb.gz"
#define PPROF_FILES_KEPT 1000
#define GZIP_MAGIC "\x1f\x8b"

struct vp_pprof_spool {
	char *directory;
	GQueue paths; /* oldest first, which their names do not show once the clock was set back */
};

int vp_metrics_file_check(const char *path, struct vp_error *err)
{
	g_autofree char *directory = g_path_get_dirname(path);
	struct stat st;
	bool is_writable = access(directory, W_OK | X_OK) == 0;
	bool exists = lstat(path, &st) == 0;
	if (!is_writable || vp_is_stream(path) || (exists && !S_ISREG(st.st_mode)))
		return vp_error_set(err, EINVAL,
				    "cannot keep the metrics in %s; give a regular file in the "
				    "directory of node_exporter's textfile collector",
				    path);
	if (exists && st.st_size && !vp_file_begins_with(path, METRICS_START))
		return vp_error_set(err, EEXIST,
				    "%s holds something other than a monitor's metrics; give "
				    "--metrics a file of its own",
				    path);
	return 0;
}

int vp_metrics_file_write(const char *path, const GString *text, struct vp_error *err)
{
	VP_TRY(vp_metrics_file_check(path, err));
	return vp_publish_file(path, text->str, text->len, 0644, err);
}

void vp_metrics_file_remove(const char *path)
{
	if (vp_file_begins_with(path, METRICS_START))
		unlink(path);
}

static char *path_for(const struct vp_pprof_spool *spool, uint64_t real_time)
{
	g_autoptr(GDateTime) time = g_date_time_new_from_unix_utc((gint64)(real_time / VP_SECOND));
	g_autofree char *second = g_date_time_format(time, "%Y%m%d-%H%M%S");
	g_autofree char *name = g_strdup_printf("cpu-%s.%03uZ.pb.gz", second,
						(unsigned)(real_time % VP_SECOND / VP_MS));
	return g_build_filename(spool->directory, name, NULL);
}

struct vp_pprof_spool *vp_pprof_spool_new(const char *directory)
{
	struct vp_pprof_spool *spool = g_new0(struct vp_pprof_spool, 1);
	spool->directory = g_strdup(directory);
	g_autoptr(GPtrArray) paths = vp_list_matching(directory, PPROF_FILES);
	VP_EACH(const char, path, paths)
		if (vp_file_begins_with(path, GZIP_MAGIC))
			g_queue_push_tail(&spool->paths, g_strdup(path));
	return spool;
}

void vp_pprof_spool_free(struct vp_pprof_spool *spool)
{
	if (!spool)
		return;
	g_queue_clear_full(&spool->paths, g_free);
	g_free(spool->directory);
	g_free(spool);
}

static bool delete_oldest(struct vp_pprof_spool *spool)
{
	g_autofree char *path = g_queue_pop_head(&spool->paths);
	if (path && vp_file_begins_with(path, GZIP_MAGIC))
		unlink(path);
	return path != NULL;
}

int vp_pprof_spool_add(struct vp_pprof_spool *spool, uint64_t real_time,
		       const struct vp_buffer *pprof, struct vp_error *err)
{
	g_autofree char *path = path_for(spool, real_time);
	for (struct stat st; lstat(path, &st) == 0;) {
		g_free(path);
		real_time += VP_MS;
		path = path_for(spool, real_time);
	}
	int r = vp_publish_file(path, pprof->data, pprof->len, 0640, err);
	/* One at a time, so that a disk which others have filled does not cost all of them at once.
	 */
	if (r == -ENOSPC && delete_oldest(spool))
		r = vp_publish_file(path, pprof->data, pprof->len, 0640, err);
	VP_TRY(r);
	g_queue_push_tail(&spool->paths, g_steal_pointer(&path));
	while (spool->paths.length > PPROF_FILES_KEPT)
		delete_oldest(spool);
	return 0;
}
