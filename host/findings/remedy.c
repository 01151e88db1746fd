/* Builds the commands with which a finding is mended. They are pasted into a root shell, and a VM's
 * name or a path may hold anything. */
#include "host/base/string_hash.h"
#include "host/base/words.h"
#include "host/findings/table.h"

/* A CPU that is idle for this part of the time has room for another thread. */
#define MOSTLY_IDLE 0.7
/* One that is idle for this part is still better than CPUs that are idle for less than the next. */
#define PARTLY_IDLE 0.35
#define FULL 0.1
#define RANKS 5

const char *vp_shell_word(struct vp_vm_finding *finding, const char *text)
{
	static const char plain[] = G_CSET_a_2_z G_CSET_A_2_Z G_CSET_DIGITS "_./:,=+-@%";
	g_ptr_array_add(finding->words, text[0] && !text[strspn(text, plain)]
						? g_strdup(text)
						: g_shell_quote(text));
	return finding->words->pdata[finding->words->len - 1];
}

void vp_remedy(struct vp_vm_finding *finding, const char *format, ...)
{
	va_list arguments;
	va_start(arguments, format);
	g_autofree char *command = g_strdup_vprintf(format, arguments);
	va_end(arguments);
	vp_say(&finding->remedy, "%s%s%s", finding->remedy ? finding->remedy : "",
	       finding->remedy ? " && " : "", command);
}

/* Gives the two as words of the shell. */
static bool name_domain(struct vp_vm_finding *finding, const struct vp_instance *vm,
			const char **uri, const char **domain)
{
	*uri = vp_instance_text(vm, VP_COUNTER_URI);
	*domain = vp_instance_text(vm, VP_COUNTER_DOMAIN);
	if (!*uri || !*domain || !**uri || !**domain)
		return false;
	*uri = vp_shell_word(finding, *uri);
	*domain = vp_shell_word(finding, *domain);
	return true;
}

bool vp_remedy_virsh(struct vp_vm_finding *finding, const struct vp_instance *vm,
		     const char *subcommand, const char *arguments, ...)
{
	const char *uri, *domain;
	if (!name_domain(finding, vm, &uri, &domain))
		return false;
	va_list list;
	va_start(list, arguments);
	g_autofree char *rest = g_strdup_vprintf(arguments, list);
	va_end(list);
	vp_remedy(finding, "virsh -c %s %s %s%s%s", uri, subcommand, domain, rest[0] ? " " : "",
		  rest);
	return true;
}

bool vp_remedy_virt_xml(struct vp_vm_finding *finding, const struct vp_instance *vm,
			const char *arguments, ...)
{
	const char *uri, *domain;
	if (!name_domain(finding, vm, &uri, &domain))
		return false;
	va_list list;
	va_start(list, arguments);
	g_autofree char *rest = g_strdup_vprintf(arguments, list);
	va_end(list);
	vp_remedy(finding, "virt-xml --connect %s %s %s", uri, domain, rest);
	return true;
}

bool vp_is_infrastructure(const char *name)
{
	static const char *const patterns[] = {
		"ceph*",     "gluster*", "nfs*",      "rpc*",	       "ganesha*",   "smb*",
		"drbd*",     "linstor*", "tgt*",      "iscsi*",	       "multipath*", "ovs*",
		"libvirt*",  "virt*d*",	 "qemu-nbd*", "qemu-storage*", "nbd*",	     "etcd*",
		"corosync*", "pve*",	 "kubelet*",  "containerd*",   "systemd*",   "init.scope"
	};
	for (size_t i = 0; name && i < VP_COUNT(patterns); i++)
		if (g_pattern_match_simple(patterns[i], name))
			return true;
	return false;
}

static bool is_idle(const struct vp_instance *cpu)
{
	return vp_instance_rate(cpu, VP_COUNTER_CPU_IDLE) >= MOSTLY_IDLE * VP_SECOND;
}

/* Returns the names of the CPUs to which another VM has pinned a vCPU alone. */
static GHashTable *dedicated_cpus(const struct vp_figures *f)
{
	GHashTable *names = g_hash_table_new(vp_string_hash, g_str_equal);
	g_autoptr(GList) owners = f->rollup ? vp_rollup_owners(f->rollup) : NULL;
	for (const GList *owner = owners; owner; owner = owner->next)
		VP_EACH(const struct vp_instance, vcpu,
			vp_instance_list(owner->data, VP_SCOPE_VCPU)) {
			const char *cpus = vp_instance_text(vcpu, VP_COUNTER_VCPU_CPUS);
			if (cpus && owner->data != f->vm)
				g_hash_table_add(names, (char *)cpus);
		}
	return names;
}

/* Returns the node that has most of the VM's RAM, or NAN. */
static double home_node(const struct vp_figures *f)
{
	double node = NAN, most = 0;
	VP_EACH(const struct vp_instance, each, vp_instance_list(f->vm, VP_SCOPE_NODE))
		if (vp_instance_last(each, VP_COUNTER_NODE_BYTES) > most) {
			most = vp_instance_last(each, VP_COUNTER_NODE_BYTES);
			node = g_ascii_strtod(vp_instance_name(each), NULL);
		}
	return node;
}

/* Returns the number plus one of a CPU's core, or 0 where a core has only one CPU. */
static void *core_of(const struct vp_instance *cpu)
{
	return GUINT_TO_POINTER((guint)fmax(vp_instance_last(cpu, VP_COUNTER_CPU_CORE) + 1, 0));
}

/* Returns whether the CPUs on which the VM's vCPUs may run are known, and none has time to spare.
 */
static bool own_cpus_are_full(const struct vp_figures *f)
{
	const GPtrArray *vcpus = vp_instance_list(f->vm, VP_SCOPE_VCPU);
	VP_EACH(const struct vp_instance, vcpu, vcpus)
		VP_EACH(const struct vp_instance, cpu, vp_instance_list(f->host, VP_SCOPE_HOST_CPU))
			if (vp_instance_rate(cpu, VP_COUNTER_CPU_IDLE) >= FULL * VP_SECOND &&
			    vp_cpu_list_allows(vp_instance_text(vcpu, VP_COUNTER_VCPU_CPUS),
					       g_ascii_strtoull(vp_instance_name(cpu), NULL, 10)))
				return false;
	return vcpus->len;
}

/* Lists the CPUs that may be offered, by rank: near the VM's RAM on an idle core, near it beside a
 * busy sibling, the same two far from it, and those that are partly idle. CPU 0 is left out, since
 * hosts keep it for their own housekeeping. */
static void rank_cpus(const struct vp_figures *f, GPtrArray *ranks[RANKS])
{
	const GPtrArray *cpus = vp_instance_list(f->host, VP_SCOPE_HOST_CPU);
	g_autoptr(GHashTable) dedicated = dedicated_cpus(f);
	g_autoptr(GHashTable) busy_cores = g_hash_table_new(NULL, NULL);
	VP_EACH(const struct vp_instance, cpu, cpus)
		if (core_of(cpu) && !is_idle(cpu))
			g_hash_table_add(busy_cores, core_of(cpu));
	const char *isolated = vp_instance_text(f->host, VP_COUNTER_ISOLATED_CPUS);
	double home = home_node(f), least_idle = own_cpus_are_full(f) ? PARTLY_IDLE : MOSTLY_IDLE;
	VP_EACH(struct vp_instance, cpu, cpus) {
		uint64_t number = g_ascii_strtoull(vp_instance_name(cpu), NULL, 10);
		if (!number ||
		    !(vp_instance_rate(cpu, VP_COUNTER_CPU_IDLE) >= least_idle * VP_SECOND) ||
		    g_hash_table_contains(dedicated, vp_instance_name(cpu)) ||
		    !vp_cpu_list_allows(vp_instance_text(f->vm, VP_COUNTER_CPUSET), number) ||
		    (isolated && isolated[0] && vp_cpu_list_allows(isolated, number)))
			continue;
		bool is_far = islessgreater(vp_instance_last(cpu, VP_COUNTER_CPU_NODE), home);
		g_ptr_array_add(
			ranks[!is_idle(cpu) ? RANKS - 1
					    : 2 * is_far + g_hash_table_contains(busy_cores,
										 core_of(cpu))],
			cpu);
	}
}

/* A worse rank only makes up for what the better ones lack of `least`. */
char *vp_idle_cpus(const struct vp_figures *f, unsigned least, unsigned count)
{
	GPtrArray *ranks[RANKS];
	for (size_t i = 0; i < RANKS; i++)
		ranks[i] = g_ptr_array_new();
	rank_cpus(f, ranks);
	g_autoptr(GString) list = g_string_new(NULL);
	unsigned found = 0;
	for (size_t i = 0; i < RANKS; i++) {
		unsigned wanted = found ? MIN(least, count) : count;
		for (guint at = 0; at < ranks[i]->len && found < wanted; at++)
			g_string_append_printf(list, "%s%s", found++ ? "," : "",
					       vp_instance_name(ranks[i]->pdata[at]));
		g_ptr_array_unref(ranks[i]);
	}
	return found && found >= least ? g_strdup(list->str) : NULL;
}
