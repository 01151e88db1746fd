/* Reads which of the host's CPUs share a core or a NUMA node. */
#include "host/base/files.h"
#include "host/counters/reader.h"

static void read_cpu(struct vp_poll *poll, const char *directory, bool has_nodes)
{
	struct vp_owner cpu = VP_OF_HOST_CPU(vp_number_at(strrchr(directory, 'u') + 1, 0));
	g_autofree char *siblings = vp_read_text(directory, "topology/thread_siblings_list");
	if (siblings && strpbrk(siblings, ",-"))
		vp_reading_put(poll->reading, cpu, VP_COUNTER_CPU_CORE, vp_number_at(siblings, 0));
	g_autoptr(GPtrArray) links = has_nodes ? vp_list_matching(directory, "node+([0-9])") : NULL;
	if (links && links->len)
		vp_reading_put(poll->reading, cpu, VP_COUNTER_CPU_NODE,
			       vp_number_at(strrchr(links->pdata[0], 'e') + 1, 0));
}

static void begin(struct vp_poll *poll)
{
	g_autofree char *system = g_strconcat(poll->root, "/sys/devices/system", NULL);
	g_autofree char *nodes = vp_read_text(system, "node/online");
	g_autofree char *smt = vp_read_text(system, "cpu/smt/active");
	bool has_nodes = nodes && strpbrk(nodes, ",-");
	if (!has_nodes && smt && smt[0] == '0')
		return;
	g_autofree char *folder = g_build_filename(system, "cpu", NULL);
	g_autoptr(GPtrArray) cpus = vp_list_matching(folder, "cpu+([0-9])");
	VP_EACH(const char, directory, cpus)
		read_cpu(poll, directory, has_nodes);
}

const struct vp_counter_reader vp_topology_reader = { .name = "topology",
						      .pace = VP_PACE_RARE,
						      .begin = begin };
