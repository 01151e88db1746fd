#include "host/counters/cgroup.h"

#include "host/base/files.h"
#include "host/base/string_hash.h"
#include "host/counters/reader.h"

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

char *vp_cgroup_of_vm(const char *root, uint32_t pid)
{
	g_autofree char *process = g_strdup_printf("%s/proc/%u", root, pid);
	g_autofree char *text = vp_read_text(process, "cgroup");
	const char *line = !text			   ? NULL
			   : g_str_has_prefix(text, "0::") ? text
							   : strstr(text, "\n0::");
	if (!line)
		return NULL;
	line = strstr(line, "::") + 2;
	g_autofree char *path = g_strndup(line, strcspn(line, "\n"));
	/* libvirt puts the main thread into a cgroup of its own, inside one that it keeps from
	 * systemd.
	 */
	static const char *const inner[] = { "/emulator", "/libvirt" };
	for (size_t i = 0; i < VP_COUNT(inner); i++)
		if (g_str_has_suffix(path, inner[i]))
			*strrchr(path, '/') = '\0';
	/* Beside hierarchies of version 1, that of version 2 is mounted further down. */
	g_autofree char *unified = g_strconcat(root, MOUNT "/unified/cgroup.procs", NULL);
	bool is_hybrid = access(unified, F_OK) == 0;
	return strlen(path) > 1 ? g_strconcat(root, MOUNT, is_hybrid ? "/unified" : "", path, NULL)
				: NULL;
}

/* Without a quota, the files hold "max" and -1. */
bool vp_cgroup_quota(const char *directory, uint64_t *quota_ns, uint64_t *period_ns)
{
	g_autofree char *max = vp_read_text(directory, "cpu.max");
	g_autofree char *quota = max ? NULL : vp_read_text(directory, "cpu.cfs_quota_us");
	if (!vp_text_number(max ? max : quota, NULL, quota_ns))
		return false;
	g_autofree char *period = max ? NULL : vp_read_text(directory, "cpu.cfs_period_us");
	*quota_ns *= 1000;
	*period_ns = 1000 * (max ? vp_number_at(max, 1) : vp_number_at(period, 0));
	return true;
}

GPtrArray *vp_cgroup_quotas(const char *root, uint32_t pid, const GArray *tids)
{
	g_autoptr(GPtrArray) quotas = g_ptr_array_new_with_free_func(g_free);
	g_autoptr(GHashTable) seen =
		g_hash_table_new_full(vp_string_hash, g_str_equal, g_free, NULL);
	uint64_t quota_ns, period_ns;
	for (guint i = 0; i < tids->len; i++) {
		uint32_t tid = g_array_index(tids, uint32_t, i);
		g_autofree char *directory = tid ? cgroup_of(root, pid, tid) : NULL;
		if (!directory || !g_file_test(directory, G_FILE_TEST_IS_DIR))
			continue;
		for (; strlen(directory) >= strlen(root) + strlen(MOUNT) &&
		       g_hash_table_add(seen, g_strdup(directory));
		     *strrchr(directory, '/') = '\0')
			if (vp_cgroup_quota(directory, &quota_ns, &period_ns))
				g_ptr_array_add(quotas, g_strdup(directory));
	}
	return g_hash_table_size(seen) ? g_steal_pointer(&quotas) : NULL;
}

bool vp_cgroup_throttled(const char *directory, uint64_t *ns)
{
	g_autofree char *stat = vp_read_text(directory, "cpu.stat");
	if (!vp_text_number(stat, "throttled_usec", ns))
		return vp_text_number(stat, "throttled_time", ns);
	*ns *= 1000;
	return true;
}

/* The outermost unit is the one that the system's manager knows. */
char *vp_cgroup_unit(const char *process)
{
	g_autofree char *cgroups = vp_read_text(process, "cgroup");
	g_auto(GStrv) parts = g_strsplit_set(cgroups ? cgroups : "", "/\n", -1);
	for (char **part = parts; *part; part++)
		if (g_str_has_suffix(*part, ".service") || g_str_has_suffix(*part, ".scope"))
			return g_strdup(*part);
	return g_strdup("");
}
