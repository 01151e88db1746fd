#include "host/vm/recorded.h"

void vp_vms_refuse_unrecorded(const GPtrArray *vms, const char *host, uint64_t begun_by)
{
	VP_EACH(struct vp_vm, vm, vms) {
		bool can_refuse = (vm->uuid || vm->is_known_by_pid) && !vm->refusal;
		if (can_refuse && host[0] && strcmp(host, g_get_host_name()) != 0)
			vm->refusal =
				g_strdup_printf("the recording is from the host %.64s, so this "
						"is not the VM that was recorded",
						host);
		else if (can_refuse && begun_by && vm->started.real_time > begun_by)
			vm->refusal =
				g_strdup("it was started after the recording, so it is not the "
					 "VM that was recorded");
		if (vm->role != VP_VM_CHOSEN && vm->refusal)
			vm->role = VP_VM_BYSTANDER;
		if (vm->role == VP_VM_BYSTANDER)
			g_clear_pointer(&vm->refusal, g_free);
	}
}
