#include "host/vm/vm.h"

#include "host/base/unix_socket.h"
#include "host/vm/domain_list.h"
#include "host/vm/process.h"

bool vp_targets_given(const struct vp_targets *targets)
{
	return targets->all || targets->domains || targets->sockets || targets->qga_sockets;
}

void vp_targets_clear(struct vp_targets *targets)
{
	g_free(targets->uri);
	g_strfreev(targets->domains);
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

struct vp_vm *vp_vm_new(const char *name, uint32_t pid, enum vp_vm_role role)
{
	struct vp_vm *vm = g_new(struct vp_vm, 1);
	*vm = (struct vp_vm){ .name = vp_printable(name, 255),
			      .pid = pid,
			      .role = role,
			      .vcpu_tids = g_array_new(FALSE, TRUE, sizeof(uint32_t)) };
	vm->pid_is_local = vp_process_start_read(pid, &vm->started);
	vp_process_vcpu_tids(pid, vm->vcpu_tids);
	vm->vcpus = vp_process_vcpu_count(pid);
	return vm;
}

void vp_vm_free(struct vp_vm *vm)
{
	char *const texts[] = {
		vm->name, vm->refusal, vm->socket, vm->qga_socket, vm->uri, vm->uuid
	};
	for (size_t i = 0; i < VP_COUNT(texts); i++)
		g_free(texts[i]);
	g_array_unref(vm->vcpu_tids);
	g_free(vm);
}

static struct vp_vm *vm_with_pid(const GPtrArray *vms, uint32_t pid)
{
	VP_EACH(struct vp_vm, vm, vms)
		if (pid && vm->pid == pid)
			return vm;
	return NULL;
}

static int add_socket(GPtrArray *vms, const char *argument, bool is_qga, struct vp_error *err)
{
	uint32_t pid;
	g_autofree char *path = vp_split_pid(argument, &pid);
	VP_TRY(vp_socket_check(path, err));
	pid = pid ? pid : vp_socket_owner(path);
	struct vp_vm *vm = vm_with_pid(vms, pid);
	if (!vm) {
		g_autofree char *name = vp_process_vm_name(pid);
		g_autofree char *file = g_path_get_basename(path);
		file[file[0] == '.' ? strlen(file) : strcspn(file, ".")] = '\0';
		vm = vp_vm_new(name ? name : file, pid, VP_VM_CHOSEN);
		g_ptr_array_add(vms, vm);
	}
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

static void add_other_processes(GPtrArray *vms, bool all_were_chosen)
{
	g_autoptr(GArray) pids = vp_kvm_processes();
	for (guint i = 0; i < pids->len; i++) {
		uint32_t pid = g_array_index(pids, uint32_t, i);
		if (vm_with_pid(vms, pid))
			continue;
		g_autofree char *name = vp_process_vm_name(pid);
		g_autofree char *by_pid = g_strdup_printf("vm-%u", pid);
		struct vp_vm *vm = vp_vm_new(name ? name : by_pid, pid, VP_VM_BYSTANDER);
		if (all_were_chosen)
			vm->refusal = g_strdup("libvirt does not know this VM; give --socket PATH "
					       "or --qga PATH for it");
		g_ptr_array_add(vms, vm);
	}
}

int vp_vms_find(const struct vp_targets *targets, bool with_bystanders, uint64_t limit_ns,
		GPtrArray **out, struct vp_error *err)
{
	g_autoptr(GPtrArray) vms = g_ptr_array_new_with_free_func((GDestroyNotify)vp_vm_free);
	if (targets->all || targets->domains || targets->uri)
		VP_TRY(vp_domains_list(targets, limit_ns, vms, err));
	else if (!vp_targets_given(targets) && vp_domains_list(targets, limit_ns, vms, err) < 0)
		vp_detail("%s", err->message);
	for (char **socket = targets->sockets; socket && *socket; socket++)
		VP_TRY(add_socket(vms, *socket, false, err));
	for (char **socket = targets->qga_sockets; socket && *socket; socket++)
		VP_TRY(add_socket(vms, *socket, true, err));
	if (with_bystanders)
		add_other_processes(vms, targets->all);
	for (guint i = vms->len; i-- && !with_bystanders;)
		if (((struct vp_vm *)vms->pdata[i])->role == VP_VM_BYSTANDER)
			g_ptr_array_remove_index(vms, i);
	*out = g_steal_pointer(&vms);
	return 0;
}
