/* Builds the commands with which a finding is mended. They are pasted into a root shell, and a VM's
 * name or a path may hold anything. */
#include "host/base/words.h"
#include "host/findings/table.h"

/* A CPU that is idle for this part of the time has room for another thread. */
#define MOSTLY_IDLE 0.7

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

/* CPU 0 is left out, since hosts keep it for their own housekeeping. */
char *vp_idle_cpus(const struct vp_figures *f, unsigned least, unsigned count)
{
	g_autoptr(GString) list = g_string_new(NULL);
	const GPtrArray *cpus = vp_instance_list(f->host, VP_SCOPE_HOST_CPU);
	unsigned found = 0;
	VP_EACH(const struct vp_instance, cpu, cpus) {
		uint64_t number = g_ascii_strtoull(vp_instance_name(cpu), NULL, 10);
		if (found < count && number &&
		    vp_cpu_list_allows(vp_instance_text(f->vm, VP_COUNTER_CPUSET), number) &&
		    vp_instance_rate(cpu, VP_COUNTER_CPU_IDLE) >= MOSTLY_IDLE * VP_SECOND)
			g_string_append_printf(list, "%s%" PRIu64, found++ ? "," : "", number);
	}
	return found && found >= least ? g_strdup(list->str) : NULL;
}
