#include "host/counters/cgroup.h"

#include "host/base/files.h"
#include "host/base/string_hash.h"

#define MOUNT "/sys/fs/cgroup"

/* Returns the directory of a thread's cgroup. A hierarchy of version 1 with the CPU controller
 * takes that controller away from version 2. */
static char *cgroup_of(const char *root, uint32_t pid, uint32_t tid)
{
	g_autofree char *task = g_strdup_printf("%s/proc/%u/task/%u", root, pid, tid);
	g_autofree char *text = vp_read_text(task, "cgroup");
	g_auto(GStrv) lines = g_strsplit(text ? text : "", "\n", -1);
	g_autofree char *unified = NULL;
	for (char **line = lines; *line; line++) {
		g_auto(GStrv) fields = g_strsplit(*line, ":", 3);
		if (g_strv_length(fields) < 3)
			continue;
		g_auto(GStrv) controllers = g_strsplit(fields[1], ",", -1);
		if (g_strv_contains((const char *const *)controllers, "cpu"))
			return g_strconcat(root, MOUNT "/cpu", fields[2], NULL);
		if (!fields[1][0] && !unified)
			unified = g_strconcat(root, MOUNT, fields[2], NULL);
	}
	return g_steal_pointer(&unified);
}

/* Without a quota, the files hold "max" and -1. */
static bool has_quota(const char *directory)
{
	g_autofree char *max = vp_read_text(directory, "cpu.max");
	g_autofree char *quota = max ? NULL : vp_read_text(directory, "cpu.cfs_quota_us");
	return (max && g_ascii_isdigit(max[0])) || (quota && g_ascii_isdigit(quota[0]));
}

GPtrArray *vp_cgroup_quotas(const char *root, uint32_t pid, const GArray *tids)
{
	g_autoptr(GPtrArray) quotas = g_ptr_array_new_with_free_func(g_free);
	g_autoptr(GHashTable) seen =
		g_hash_table_new_full(vp_string_hash, g_str_equal, g_free, NULL);
	for (guint i = 0; i < tids->len; i++) {
		uint32_t tid = g_array_index(tids, uint32_t, i);
		g_autofree char *directory = tid ? cgroup_of(root, pid, tid) : NULL;
		if (!directory || !g_file_test(directory, G_FILE_TEST_IS_DIR))
			continue;
		for (; strlen(directory) >= strlen(root) + strlen(MOUNT) &&
		       g_hash_table_add(seen, g_strdup(directory));
		     *strrchr(directory, '/') = '\0')
			if (has_quota(directory))
				g_ptr_array_add(quotas, g_strdup(directory));
	}
	return g_hash_table_size(seen) ? g_steal_pointer(&quotas) : NULL;
}

bool vp_cgroup_throttled(const GPtrArray *quotas, uint64_t *ns)
{
	*ns = 0;
	VP_EACH(const char, directory, quotas) {
		g_autofree char *stat = vp_read_text(directory, "cpu.stat");
		const char *line = stat ? strstr(stat, "\nthrottled_") : NULL;
		const char *value = line ? strchr(line, ' ') : NULL;
		if (!value)
			return false;
		*ns += g_ascii_strtoull(value, NULL, 10) *
		       (g_str_has_prefix(line, "\nthrottled_usec") ? 1000 : 1);
	}
	return true;
}
