#include "host/counters/io_cgroup.h"

#include "common/text.h"
#include "host/base/files.h"

#include <stdlib.h>
#include <sys/sysmacros.h>

#define MOUNT "/sys/fs/cgroup"

static bool is_threaded(const char *directory)
{
	g_autofree char *type = vp_read_text(directory, "cgroup.type");
	return !g_strcmp0(type, "threaded\n");
}

/* libvirt spreads a VM's threads over threaded cgroups, in a child "libvirt" of systemd's scope. */
static char *whole_process(const char *mount, const char *path)
{
	char *directory = g_strconcat(mount, strcmp(path, "/") ? path : "", NULL);
	while (strlen(directory) > strlen(mount) && is_threaded(directory))
		*strrchr(directory, '/') = '\0';
	g_autofree char *stat = g_build_filename(directory, "io.stat", NULL);
	g_autofree char *blkio = g_build_filename(directory, "blkio.reset_stats", NULL);
	if (g_str_has_suffix(directory, ".scope/libvirt") && access(stat, F_OK) < 0 &&
	    access(blkio, F_OK) < 0)
		*strrchr(directory, '/') = '\0';
	return directory;
}

bool vp_io_cgroup_find(const char *root, uint32_t pid, struct vp_io_cgroup *out)
{
	g_autofree char *process = g_strdup_printf("%s/proc/%u", root, pid);
	g_autofree char *text = vp_read_text(process, "cgroup");
	g_auto(GStrv) lines = g_strsplit(text ? text : "", "\n", -1);
	g_autofree char *unified = g_strconcat(root, MOUNT "/unified", NULL);
	if (access(unified, F_OK) < 0)
		*strrchr(unified, '/') = '\0';
	*out = (struct vp_io_cgroup){ 0 };
	for (char **line = lines; *line; line++) {
		g_auto(GStrv) fields = g_strsplit(*line, ":", 3);
		/* A cgroup outside of virt-perf's own cgroup namespace cannot be reached. */
		if (g_strv_length(fields) < 3 || g_str_has_prefix(fields[2], "/.."))
			continue;
		if (!fields[1][0] && !out->pressure) {
			out->pressure = whole_process(unified, fields[2]);
		} else if (!strcmp(fields[1], "blkio") && !out->mount) {
			out->mount = g_strconcat(root, MOUNT "/blkio", NULL);
			out->directory = whole_process(out->mount, fields[2]);
			out->is_version_1 = true;
		}
	}
	if (!out->mount && out->pressure) {
		out->mount = g_strdup(unified);
		out->directory = g_strdup(out->pressure);
	}
	/* The root's pressure is that of the whole host. */
	if (!g_strcmp0(out->pressure, unified))
		g_clear_pointer(&out->pressure, g_free);
	return out->directory != NULL;
}

void vp_io_cgroup_clear(struct vp_io_cgroup *cgroup)
{
	g_free(cgroup->mount);
	g_free(cgroup->directory);
	g_free(cgroup->pressure);
	*cgroup = (struct vp_io_cgroup){ 0 };
}

/* The lines of one device follow each other, so the search starts at the end. */
struct vp_io_amounts *vp_io_amounts_add(GArray *amounts, dev_t device)
{
	for (guint i = amounts->len; i--;)
		if (g_array_index(amounts, struct vp_io_amounts, i).device == device)
			return &g_array_index(amounts, struct vp_io_amounts, i);
	g_array_append_vals(amounts, &(struct vp_io_amounts){ .device = device }, 1);
	return &g_array_index(amounts, struct vp_io_amounts, amounts->len - 1);
}

/* Each line is a device's number, and then values that follow their keys. "max" reads as 0. */
static bool add_file(GArray *amounts, const char *directory, const char *name,
		     const char *const keys[VP_IO_MEASURES])
{
	g_autofree char *text = vp_read_text(directory, name);
	char *rest = text;
	for (char *line; (line = strsep(&rest, "\n"));) {
		char *after;
		unsigned major = (unsigned)strtoul(line, &after, 10);
		if (*after != ':')
			continue;
		dev_t device = makedev(major, (unsigned)strtoul(after + 1, &after, 10));
		for (size_t i = 0; i < VP_IO_MEASURES; i++) {
			const char *key = keys[i] ? strstr(after, keys[i]) : NULL;
			if (key)
				vp_io_amounts_add(amounts, device)->of[i] =
					g_ascii_strtoull(key + strlen(keys[i]), NULL, 10);
		}
	}
	return text != NULL;
}

GArray *vp_io_cgroup_traffic(const char *directory, bool is_version_1)
{
	static const char *const stat[] = { " rbytes=", " wbytes=", " rios=", " wios=" };
	static const char *const bytes[] = { " Read ", " Write ", NULL, NULL };
	static const char *const requests[] = { NULL, NULL, " Read ", " Write " };
	g_autoptr(GArray) traffic = g_array_new(FALSE, FALSE, sizeof(struct vp_io_amounts));
	bool is_known = is_version_1
				? add_file(traffic, directory,
					   "blkio.throttle.io_service_bytes_recursive", bytes) &&
					  add_file(traffic, directory,
						   "blkio.throttle.io_serviced_recursive", requests)
				: add_file(traffic, directory, "io.stat", stat);
	return is_known ? g_steal_pointer(&traffic) : NULL;
}

GArray *vp_io_cgroup_limits(const char *directory, bool is_version_1)
{
	static const char *const max[] = { " rbps=", " wbps=", " riops=", " wiops=" };
	static const char *const files[] = { "blkio.throttle.read_bps_device",
					     "blkio.throttle.write_bps_device",
					     "blkio.throttle.read_iops_device",
					     "blkio.throttle.write_iops_device" };
	g_autoptr(GArray) limits = g_array_new(FALSE, FALSE, sizeof(struct vp_io_amounts));
	bool is_known = is_version_1 || add_file(limits, directory, "io.max", max);
	for (size_t i = 0; is_version_1 && i < VP_IO_MEASURES; i++) {
		const char *keys[VP_IO_MEASURES] = { 0 };
		keys[i] = " ";
		is_known &= add_file(limits, directory, files[i], keys);
	}
	return is_known ? g_steal_pointer(&limits) : NULL;
}

struct vp_io_amounts vp_io_amounts_of(const GArray *amounts, dev_t device)
{
	for (guint i = 0; amounts && i < amounts->len; i++)
		if (g_array_index(amounts, struct vp_io_amounts, i).device == device)
			return g_array_index(amounts, struct vp_io_amounts, i);
	return (struct vp_io_amounts){ .device = device };
}

bool vp_io_cgroup_pressure(const struct vp_io_cgroup *cgroup, uint64_t *ns)
{
	g_autofree char *text =
		cgroup->pressure ? vp_read_text(cgroup->pressure, "io.pressure") : NULL;
	const char *total = text ? strstr(text, " total=") : NULL;
	if (total)
		*ns = g_ascii_strtoull(total + strlen(" total="), NULL, 10) * 1000;
	return total != NULL;
}

static uint64_t field(const char *text, const char *label)
{
	const char *line = strstr(text, label);
	return line ? g_ascii_strtoull(line + strlen(label), NULL, 10) : 0;
}

bool vp_process_io_bytes(const char *root, uint32_t pid, uint64_t *on_storage, uint64_t *in_all)
{
	g_autofree char *process = g_strdup_printf("%s/proc/%u", root, pid);
	g_autofree char *text = vp_read_text(process, "io");
	if (!text)
		return false;
	uint64_t read = field(text, "\nread_bytes:"), written = field(text, "\nwrite_bytes:");
	*on_storage = read + written;
	/* The first two count what the page cache serves as well, but no asynchronous I/O. */
	if (in_all)
		*in_all = MAX(field(text, "rchar:"), read) + MAX(field(text, "wchar:"), written);
	return true;
}
