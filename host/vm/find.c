#include "host/vm/find.h"

#include "host/base/unix_socket.h"
#include "host/vm/domain_list.h"
#include "host/vm/process.h"

bool vp_targets_given(const struct vp_targets *targets)
{
	return targets->all || targets->domains || targets->processes || targets->sockets ||
	       targets->qga_sockets;
}

void vp_targets_clear(struct vp_targets *targets)
{
	g_free(targets->uri);
	g_strfreev(targets->domains);
	g_strfreev(targets->processes);
	g_strfreev(targets->sockets);
	g_strfreev(targets->qga_sockets);
}

char *vp_split_pid(const char *argument, uint32_t *pid)
{
	const char *comma = strrchr(argument, ',');
	guint64 number = 0;
	bool has_pid =
		comma &&
		g_ascii_string_to_unsigned(comma + 1, 10, 1, VP_PID_LIMIT - 1, &number, NULL) &&
		access(argument, F_OK) < 0;
	*pid = has_pid ? (uint32_t)number : 0;
	return has_pid ? g_strndup(argument, (size_t)(comma - argument)) : g_strdup(argument);
}

static struct vp_vm *vm_with_pid(const GPtrArray *vms, uint32_t pid)
{
	VP_EACH(struct vp_vm, vm, vms)
		if (pid && vm->pid == pid)
			return vm;
	return NULL;
}

static struct vp_vm *add_vm_of_process(GPtrArray *vms, uint32_t pid, enum vp_vm_role role)
{
	g_autofree char *name = vp_process_vm_name(pid);
	g_autofree char *by_pid = g_strdup_printf("vm-%u", pid);
	struct vp_vm *vm = vp_vm_new(name ? name : by_pid, pid, role);
	g_ptr_array_add(vms, vm);
	return vm;
}

static int parse_processes(char **arguments, GArray *pids, struct vp_error *err)
{
	for (; arguments && *arguments; arguments++) {
		guint64 number;
		if (!g_ascii_string_to_unsigned(*arguments, 10, 1, VP_PID_LIMIT - 1, &number, NULL))
			return vp_error_set(err, EINVAL,
					    "--process takes the pid of a VMM, not '%s'; "
					    "'virt-perf list' shows them",
					    *arguments);
		/* top and perf show a busy VM by the tid of a vCPU. */
		uint32_t pid = vp_process_of_thread((uint32_t)number);
		if (!pid)
			return vp_error_set(err, ESRCH,
					    "no process has the pid %s; 'virt-perf list' shows the "
					    "VMs that run",
					    *arguments);
		g_array_append_val(pids, pid);
	}
	return 0;
}

/* libvirt gives each of its QEMUs a -uuid. */
static bool any_may_be_a_domain(const GArray *pids)
{
	for (guint i = 0; i < pids->len; i++) {
		g_autofree char *uuid =
			vp_process_option(g_array_index(pids, uint32_t, i), "-uuid");
		if (uuid)
			return true;
	}
	return false;
}

static void choose_processes(GPtrArray *vms, const GArray *pids)
{
	for (guint i = 0; i < pids->len; i++) {
		uint32_t pid = g_array_index(pids, uint32_t, i);
		struct vp_vm *vm = vm_with_pid(vms, pid);
		vm = vm ? vm : add_vm_of_process(vms, pid, VP_VM_CHOSEN);
		vm->role = VP_VM_CHOSEN;
	}
}

static struct vp_vm *add_vm_of_socket(GPtrArray *vms, const char *path, uint32_t pid)
{
	g_autofree char *name = vp_process_vm_name(pid);
	g_autofree char *file = g_path_get_basename(path);
	file[file[0] == '.' ? strlen(file) : strcspn(file, ".")] = '\0';
	struct vp_vm *vm = vp_vm_new(name ? name : file, pid, VP_VM_CHOSEN);
	g_ptr_array_add(vms, vm);
	return vm;
}

static int add_socket(GPtrArray *vms, const char *argument, bool is_qga, struct vp_error *err)
{
	uint32_t pid;
	g_autofree char *path = vp_split_pid(argument, &pid);
	if (vp_socket_check(path, err) < 0)
		return 0;
	pid = pid ? pid : vp_socket_owner(path);
	struct vp_vm *vm = vm_with_pid(vms, pid);
	vm = vm ? vm : add_vm_of_socket(vms, path, pid);
	char **slot = is_qga ? &vm->qga_socket : &vm->socket;
	if (*slot && strcmp(*slot, path) != 0)
		return vp_error_set(
			err, EINVAL,
			"%s and %s both belong to pid %u; give each its VM's pid, as in %s,PID",
			*slot, path, pid, path);
	g_free(*slot);
	*slot = g_steal_pointer(&path);
	vm->role = VP_VM_CHOSEN;
	return 0;
}

static bool any_is_chosen(const GPtrArray *vms)
{
	VP_EACH(const struct vp_vm, vm, vms)
		if (vm->role == VP_VM_CHOSEN)
			return true;
	return false;
}

/* One VM that is down must not cost the others their recording. */
static int add_missing_sockets(GPtrArray *vms, char **arguments, struct vp_error *err)
{
	for (; arguments && *arguments; arguments++) {
		uint32_t pid;
		g_autofree char *path = vp_split_pid(*arguments, &pid);
		int r = vp_socket_check(path, err);
		if (r == 0)
			continue;
		if (!any_is_chosen(vms))
			return r;
		struct vp_vm *vm = vm_with_pid(vms, pid);
		if (vm && vm->role == VP_VM_CHOSEN) {
			vp_warn_vm(vm->name, "%s", err->message);
			continue;
		}
		vm = vm ? vm : add_vm_of_socket(vms, path, pid);
		vm->role = VP_VM_CHOSEN;
		vm->refusal = g_strdup(err->message);
	}
	return 0;
}

static void add_other_processes(GPtrArray *vms, bool all_were_chosen)
{
	g_autoptr(GArray) pids = vp_kvm_processes();
	for (guint i = 0; i < pids->len; i++) {
		uint32_t pid = g_array_index(pids, uint32_t, i);
		if (vm_with_pid(vms, pid))
			continue;
		struct vp_vm *vm = add_vm_of_process(vms, pid, VP_VM_BYSTANDER);
		if (all_were_chosen)
			vm->refusal = g_strdup("libvirt does not know this VM; give --socket PATH "
					       "or --qga PATH for it");
	}
}

int vp_vms_find(const struct vp_targets *targets, bool with_bystanders, uint64_t limit_ns,
		GPtrArray **out, struct vp_error *err)
{
	g_autoptr(GPtrArray) vms = g_ptr_array_new_with_free_func((GDestroyNotify)vp_vm_free);
	enum vp_vm_role usual_role = targets->all		 ? VP_VM_CHOSEN
				     : vp_targets_given(targets) ? VP_VM_BYSTANDER
								 : VP_VM_IF_AGENT;
	bool needs_libvirt = targets->all || targets->domains || targets->uri;
	g_autoptr(GArray) pids = g_array_new(FALSE, FALSE, sizeof(uint32_t));
	VP_TRY(parse_processes(targets->processes, pids, err));
	if (needs_libvirt || !vp_targets_given(targets) || any_may_be_a_domain(pids)) {
		int r = vp_domains_list(targets->uri, targets->domains, usual_role, limit_ns, vms,
					err);
		if (r < 0 && needs_libvirt)
			return r;
		if (r < 0)
			vp_detail("%s", err->message);
	}
	choose_processes(vms, pids);
	for (char **socket = targets->sockets; socket && *socket; socket++)
		VP_TRY(add_socket(vms, *socket, false, err));
	for (char **socket = targets->qga_sockets; socket && *socket; socket++)
		VP_TRY(add_socket(vms, *socket, true, err));
	VP_TRY(add_missing_sockets(vms, targets->sockets, err));
	VP_TRY(add_missing_sockets(vms, targets->qga_sockets, err));
	if (with_bystanders)
		add_other_processes(vms, targets->all);
	for (guint i = vms->len; i-- && !with_bystanders;)
		if (((struct vp_vm *)vms->pdata[i])->role == VP_VM_BYSTANDER)
			g_ptr_array_remove_index(vms, i);
	*out = g_steal_pointer(&vms);
	return 0;
}
