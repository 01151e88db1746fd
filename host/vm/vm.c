#include "host/vm/vm.h"

#include "host/vm/process.h"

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
