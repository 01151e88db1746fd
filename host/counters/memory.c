/* Reads where a VM's RAM lies, what limits it, and whether the host gives out huge pages.
 *
 * The placement comes from the cgroup's statistics. /proc/PID/numa_maps would walk all of the VMM's
 * page tables under a lock for which its vCPUs' faults can wait. */
#include "host/base/files.h"
#include "host/counters/reader.h"

#define MAX_NODES 1024

/* The file lists the modes, with the chosen one in brackets. */
static void read_thp_mode(struct vp_poll *poll, const char *file, enum vp_counter counter)
{
	g_autofree char *folder =
		g_strconcat(poll->root, "/sys/kernel/mm/transparent_hugepage", NULL);
	g_autofree char *modes = vp_read_text(folder, file);
	char *chosen = modes ? strchr(modes, '[') : NULL;
	if (!chosen)
		return;
	chosen[strcspn(chosen, "]")] = '\0';
	vp_reading_put_text(poll->reading, VP_OF_HOST, counter, chosen + 1);
}

static void begin(struct vp_poll *poll)
{
	read_thp_mode(poll, "enabled", VP_COUNTER_HOST_THP);
	read_thp_mode(poll, "shmem_enabled", VP_COUNTER_HOST_SHMEM_THP);
}

/* Adds up the words N0=BYTES N1=BYTES of one line, and returns how many nodes that names. */
static size_t add_nodes(const char *line, uint64_t bytes[MAX_NODES])
{
	size_t count = 0;
	g_autofree char *own = line ? g_strndup(line, strcspn(line + 1, "\n") + 1) : NULL;
	for (const char *word = own; word && (word = strstr(word, " N")); word++) {
		uint64_t node = vp_number_at(word + 2, 0);
		const char *equals = strchr(word, '=');
		if (!equals || node >= MAX_NODES)
			continue;
		bytes[node] += vp_number_at(equals + 1, 0);
		count = MAX(count, node + 1);
	}
	return count;
}

/* Returns whether the host has several nodes. */
static bool read_nodes(struct vp_poll *poll, const struct vp_polled_vm *vm)
{
	uint64_t bytes[MAX_NODES] = { 0 }, total = 0, resident = 0, huge = 0;
	g_autofree char *stat = vp_read_text(vm->cgroup, "memory.numa_stat");
	size_t count = stat ? add_nodes(stat, bytes) : 0;
	if (count < 2)
		return false;
	add_nodes(strstr(stat, "\nshmem "), bytes);
	g_autoptr(GPtrArray) sizes = vp_list_matching(vm->cgroup, "hugetlb.*B.numa_stat");
	VP_EACH(const char, path, sizes) {
		g_autofree char *text = vp_read_text("/", path);
		/* The first line leaves out the cgroups below. */
		const char *below = text ? strstr(text, "\nhierarchical_total=") : NULL;
		add_nodes(below ? below : text, bytes);
	}
	for (size_t node = 0; node < count; node++)
		total += bytes[node];
	g_autofree char *status = vp_read_text(vm->proc, "status");
	vp_text_number(status, "VmRSS", &resident);
	vp_text_number(status, "HugetlbPages", &huge);
	/* A VMM that was started by hand shares its cgroup with other programs. */
	uint64_t own = (resident + huge) << 10;
	if (total < own / 2 || total > own + own / 4) {
		vp_poll_unread(poll, vm->pid, VP_AREA_MEMORY,
			       "its cgroup does not say on which NUMA nodes its RAM lies");
		return true;
	}
	for (size_t node = 0; node < count; node++) {
		char name[24];
		g_snprintf(name, sizeof(name), "%zu", node);
		vp_reading_put(poll->reading, VP_OF_NAME(vm->pid, name), VP_COUNTER_NODE_BYTES,
			       bytes[node]);
	}
	return true;
}

/* The scheduler keeps a count that decays, so it is a level. */
static void read_numa_faults(struct vp_poll *poll, const struct vp_polled_vm *vm)
{
	uint64_t faults = 0;
	for (guint i = 0; i < vm->vcpu_tids->len; i++) {
		g_autofree char *name =
			g_strdup_printf("task/%u/sched", g_array_index(vm->vcpu_tids, uint32_t, i));
		g_autofree char *text = vp_read_text(vm->proc, name);
		const char *line = text ? strstr(text, "\ntotal_numa_faults") : NULL;
		if (!line || !strchr(line, ':'))
			return;
		faults += g_ascii_strtoull(strchr(line, ':') + 1, NULL, 10);
	}
	vp_reading_put(poll->reading, VP_OF_VM(vm->pid), VP_COUNTER_NUMA_FAULTS, faults);
}

static bool read_number(const char *cgroup, const char *file, uint64_t *out)
{
	g_autofree char *text = vp_read_text(cgroup, file);
	return vp_text_number(text, NULL, out);
}

static void read_limit(struct vp_poll *poll, const struct vp_polled_vm *vm)
{
	static const char *const files[] = { "memory.max", "memory.high" };
	uint64_t nearest = 0, its_use = 0, limit, used;
	g_autofree char *found = NULL, *cgroup = g_strdup(vm->cgroup);
	for (char *end = strchr(cgroup, '\0'); end && end > cgroup; end = strrchr(cgroup, '/')) {
		*end = '\0';
		for (size_t i = 0; i < VP_COUNT(files); i++) {
			if (!read_number(cgroup, files[i], &limit) ||
			    !read_number(cgroup, "memory.current", &used) ||
			    (found && vp_sub_sat(limit, used) >= vp_sub_sat(nearest, its_use)))
				continue;
			nearest = limit;
			its_use = used;
			g_free(found);
			found = g_build_filename(cgroup, files[i], NULL);
		}
	}
	vp_reading_put_text(poll->reading, VP_OF_VM(vm->pid), VP_COUNTER_MEMORY_LIMIT_FILE,
			    found ? found : "");
	if (!found)
		return;
	vp_reading_put(poll->reading, VP_OF_VM(vm->pid), VP_COUNTER_MEMORY_MAX, nearest);
	vp_reading_put(poll->reading, VP_OF_VM(vm->pid), VP_COUNTER_MEMORY_USED, its_use);
}

static void read_vm(struct vp_poll *poll, const struct vp_polled_vm *vm, void **state)
{
	(void)state;
	uint64_t used;
	if (!vm->cgroup || !read_number(vm->cgroup, "memory.current", &used)) {
		vp_poll_unread(poll, vm->pid, VP_AREA_MEMORY,
			       "it has no memory cgroup of version 2, which tells its limit and "
			       "its NUMA nodes");
		return;
	}
	if (read_nodes(poll, vm))
		read_numa_faults(poll, vm);
	read_limit(poll, vm);
}

const struct vp_counter_reader vp_memory_reader = {
	.name = "memory", .pace = VP_PACE_RARE, .begin = begin, .read_vm = read_vm
};
