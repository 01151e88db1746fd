#include "host/vm/vm.h"

#include "host/vm/kvm.h"
#include "host/vm/process.h"

/* KVM does not know the VMM's vCPU index. Its ids rise with that index, and identify the guest's
 * CPUs also where hot-plugging has left gaps.
 */
static void number_vcpus_by_kvm(struct vp_vm *vm)
{
	g_autoptr(GArray) ids = vp_kvm_vcpu_ids(vm->kvm_directory);
	for (guint i = 0; i < ids->len; i++) {
		uint32_t id = g_array_index(ids, uint32_t, i);
		uint32_t tid = vp_kvm_vcpu_tid(vm->kvm_directory, id, vm->pid);
		if (!tid)
			continue;
		g_array_set_size(vm->vcpu_tids, i + 1);
		g_array_index(vm->vcpu_tids, uint32_t, i) = tid;
	}
	if (vm->vcpu_tids->len)
		g_array_append_vals(vm->vcpu_ids, ids->data, ids->len);
}

struct vp_vm *vp_vm_new(const char *name, uint32_t pid, enum vp_vm_role role)
{
	struct vp_vm *vm = g_new(struct vp_vm, 1);
	*vm = (struct vp_vm){ .name = vp_printable(name, 255),
			      .pid = pid,
			      .role = role,
			      .pod_daemon = -1,
			      .vcpu_ids = g_array_new(FALSE, FALSE, sizeof(uint32_t)),
			      .vcpu_tids = g_array_new(FALSE, TRUE, sizeof(uint32_t)) };
	vm->pid_is_local = vp_process_start_read(pid, &vm->started);
	vm->kvm_directory = vp_kvm_directory(VP_KVM_DEBUGFS, pid);
	vp_process_vcpu_tids(pid, vm->vcpu_tids);
	if (!vm->vcpu_tids->len)
		number_vcpus_by_kvm(vm);
	vm->vcpus = vp_process_vcpu_count(pid);
	return vm;
}

struct vp_vm *vp_vm_ref(struct vp_vm *vm)
{
	vm->further_owners++;
	return vm;
}

void vp_vm_free(struct vp_vm *vm)
{
	if (vm->further_owners--)
		return;
	char *const texts[] = { vm->name, vm->refusal, vm->kvm_directory, vm->uri, vm->uuid };
	for (size_t i = 0; i < VP_COUNT(texts); i++)
		g_free(texts[i]);
	vp_socket_free(vm->socket);
	vp_socket_free(vm->qga_socket);
	vp_vsock_free(vm->vsock);
	vp_closep(&vm->pod_daemon);
	g_array_unref(vm->vcpu_ids);
	g_array_unref(vm->vcpu_tids);
	g_free(vm);
}

struct vp_vm_identity vp_vm_identity_of(const void *vm)
{
	const struct vp_vm *v = vm;
	return (struct vp_vm_identity){
		.pid = v->pid, .name = v->name, .uuid = v->uuid, .comm = v->name
	};
}
