#include "host/vm/domain_list.h"

#include "host/base/number.h"
#include "host/base/within.h"
#include "host/vm/command_line.h"
#include "host/vm/process.h"

#include <stdlib.h>

/* This job owns all that it uses, since it may outlive the wait for it. */
struct domain_listing {
	char *uri, **wanted;
	enum vp_vm_role usual_role;
	GPtrArray *vms;
	int result;
	struct vp_error error;
};

static bool has_uuid(uint32_t pid, const char *uuid)
{
	g_auto(GStrv) words = vp_command_line_read(pid);
	return g_strcmp0(vp_command_line_option(words, "uuid"), uuid) == 0;
}

static uint32_t only_pid_with_uuid(const char *uuid)
{
	g_autoptr(GArray) all = vp_processes();
	uint32_t found = 0;
	for (guint i = 0; i < all->len; i++) {
		if (!has_uuid(g_array_index(all, uint32_t, i), uuid))
			continue;
		if (found)
			return 0;
		found = g_array_index(all, uint32_t, i);
	}
	return found;
}

static uint32_t pid_in_file(const char *folder, const char *name, const char *uuid)
{
	g_autofree char *path = g_strdup_printf("%s/%s.pid", folder, name);
	VP_AUTO_BUFFER text = { 0 };
	vp_read_file(path, 32, &text);
	uint32_t pid = (uint32_t)strtoul(vp_buffer_text(&text), NULL, 10);
	return has_uuid(pid, uuid) ? pid : 0;
}

/* libvirt has no call that gives a domain's pid, and its pid files may be unreadable. Anyone can
 * fake a command line, so one counts only if no other process claims the domain. */
static uint32_t pid_of(const char *name, const char *uuid)
{
	g_autofree char *session =
		g_build_filename(g_get_user_runtime_dir(), "libvirt/qemu/run", NULL);
	uint32_t pid = pid_in_file("/run/libvirt/qemu", name, uuid);
	pid = pid ? pid : pid_in_file(session, name, uuid);
	return pid ? pid : only_pid_with_uuid(uuid);
}

static void add_domain(struct domain_listing *l, virDomainPtr domain, const char *uri)
{
	char uuid[VIR_UUID_STRING_BUFLEN] = "";
	struct vp_domain_facts facts;
	struct vp_error ignored;
	virDomainGetUUIDString(domain, uuid);
	if (vp_domain_inspect(domain, &facts, &ignored) < 0)
		return;
	struct vp_vm *vm = vp_vm_new(virDomainGetName(domain),
				     pid_of(virDomainGetName(domain), uuid), l->usual_role);
	vm->uri = g_strdup(uri);
	vm->uuid = g_strdup(uuid);
	vm->facts = facts;
	vm->vcpus = facts.vcpus;
	g_ptr_array_add(l->vms, vm);
}

/* A word is tried as each kind of name in the order that virsh uses. */
static virDomainPtr look_up(virConnectPtr connection, const char *wanted)
{
	guint64 id;
	virDomainPtr domain = g_ascii_string_to_unsigned(wanted, 10, 0, INT32_MAX, &id, NULL)
				      ? virDomainLookupByID(connection, (int)id)
				      : NULL;
	if (!domain && strlen(wanted) == VIR_UUID_STRING_BUFLEN - 1)
		domain = virDomainLookupByUUIDString(connection, wanted);
	return domain ? domain : virDomainLookupByName(connection, wanted);
}

/* An id or a pid stands for another VM once this one has restarted, and its UUID does not. */
static void choose_running(struct vp_vm *vm, char **wanted)
{
	vm->role = VP_VM_CHOSEN;
	if (!strcmp(*wanted, vm->name))
		return;
	g_free(*wanted);
	*wanted = g_strdup(vm->uuid);
}

static int choose_by_spelling(struct domain_listing *l, const char *uri, char **wanted)
{
	g_autoptr(GPtrArray) best =
		vp_vm_best_matches(l->vms, vp_vm_identity_of, *wanted, VP_MATCH_ALIAS);
	/* A number is an id of libvirt's, and a mistyped one must not hit a pid. */
	if (best->len != 1 || !((struct vp_vm *)best->pdata[0])->uuid ||
	    vp_text_is(*wanted, "\\d+"))
		return vp_error_set(&l->error, ENOENT,
				    "%s has no VM '%s'; 'virt-perf list' shows those that run", uri,
				    *wanted);
	choose_running(best->pdata[0], wanted);
	return 0;
}

static int choose(struct domain_listing *l, virConnectPtr connection, const char *uri,
		  char **wanted)
{
	virDomainPtr domain = look_up(connection, *wanted);
	if (!domain)
		return choose_by_spelling(l, uri, wanted);
	char uuid[VIR_UUID_STRING_BUFLEN] = "";
	virDomainGetUUIDString(domain, uuid);
	g_autofree char *name = g_strdup(virDomainGetName(domain));
	virDomainFree(domain);
	VP_EACH(struct vp_vm, vm, l->vms) {
		if (!g_strcmp0(vm->uuid, uuid)) {
			choose_running(vm, wanted);
			return 0;
		}
	}
	struct vp_vm *down = vp_vm_new(name, 0, VP_VM_CHOSEN);
	down->refusal =
		g_strdup_printf("VM '%s' is not running; start it with: virsh -c %s start %s",
				*wanted, uri, *wanted);
	g_ptr_array_add(l->vms, down);
	return 0;
}

static int by_name(const void *a, const void *b)
{
	return strcmp((*(struct vp_vm *const *)a)->name, (*(struct vp_vm *const *)b)->name);
}

static void list(void *pointer)
{
	struct domain_listing *l = pointer;
	virConnectPtr connection = NULL;
	l->result = vp_libvirt_connect(l->uri, &connection, &l->error);
	if (l->result < 0) {
		g_strlcat(
			l->error.message,
			". Start libvirtd, choose it with --connect URI, or use --socket or --qga",
			sizeof(l->error.message));
		return;
	}
	g_autofree char *uri = virConnectGetURI(connection);
	virDomainPtr *domains = NULL;
	int count = virConnectListAllDomains(connection, &domains, VIR_CONNECT_LIST_DOMAINS_ACTIVE);
	if (count < 0)
		l->result = vp_libvirt_error(&l->error, "cannot list libvirt's domains");
	for (int i = 0; i < count; i++) {
		add_domain(l, domains[i], uri);
		virDomainFree(domains[i]);
	}
	free(domains);
	g_ptr_array_sort(l->vms, by_name);
	for (char **wanted = l->wanted; wanted && *wanted && l->result == 0; wanted++)
		l->result = choose(l, connection, uri, wanted);
	if (!count)
		vp_detail("%s has no running VM", uri);
	virConnectClose(connection);
}

int vp_domains_list(const char *uri, char **chosen, enum vp_vm_role usual_role, uint64_t limit_ns,
		    GPtrArray *vms, struct vp_error *err)
{
	struct domain_listing *l = g_new0(struct domain_listing, 1);
	l->uri = g_strdup(uri);
	l->wanted = g_strdupv(chosen);
	l->usual_role = usual_role;
	l->vms = g_ptr_array_new();
	bool finished;
	vp_progress(NULL, "waiting for libvirt's list of VMs", 0, 0, NULL);
	vp_each_within(3 * limit_ns, list, (void *[]){ l }, 1, &finished);
	vp_progress_done(NULL);
	if (!finished)
		return vp_error_set(err, ETIMEDOUT,
				    "libvirt does not answer; see whether 'virsh list' works");
	int result = l->result;
	*err = l->error;
	g_ptr_array_extend_and_steal(vms, l->vms);
	for (size_t i = 0; chosen && chosen[i]; i++) {
		g_free(chosen[i]);
		chosen[i] = l->wanted[i];
	}
	g_free(l->wanted);
	g_free(l->uri);
	g_free(l);
	return result;
}
