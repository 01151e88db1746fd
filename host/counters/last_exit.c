/* Reads for which port or address each vCPU last returned to its VMM.
 *
 * KVM counts the exits for devices, and only a trace tells them apart. But it leaves the last one
 * in the vCPU's `struct kvm_run`, which the VMM has mapped, and in a storm that is nearly always
 * the device of the storm. This reads the head of that structure, and none of the guest's RAM. */
#include "host/base/files.h"
#include "host/counters/reader.h"

#include <linux/kvm.h>
#include <sys/uio.h>

#define MAPPING "anon_inode:kvm-vcpu:"
#define HEAD_SIZE (offsetof(struct kvm_run, mmio.phys_addr) + sizeof(uint64_t))

struct exit_mapping {
	uint64_t id, address;
};

struct vcpus {
	GArray *mappings; /* by KVM's ids, which rise as the VMM's numbers do */
	guint plugged;
};

static int by_id(const void *a, const void *b)
{
	return vp_compare(((const struct exit_mapping *)a)->id,
			  ((const struct exit_mapping *)b)->id);
}

static void find_mappings(const char *proc, GArray *mappings)
{
	g_autofree char *maps = vp_read_text(proc, "maps");
	g_array_set_size(mappings, 0);
	for (const char *name = maps; name && (name = strstr(name, MAPPING)); name++) {
		const char *end_before = memrchr(maps, '\n', (size_t)(name - maps));
		struct exit_mapping mapping = { vp_number_at(name + strlen(MAPPING), 0),
						g_ascii_strtoull(end_before ? end_before : maps,
								 NULL, 16) };
		g_array_append_val(mappings, mapping);
	}
	g_array_sort(mappings, by_id);
}

static void read_vcpu(struct vp_poll *poll, struct vp_owner vcpu, uint64_t address)
{
	struct kvm_run run = { 0 };
	// NOLINTNEXTLINE(performance-no-int-to-ptr)
	const struct iovec local = { &run, HEAD_SIZE }, remote = { (void *)address, HEAD_SIZE };
	if (process_vm_readv((pid_t)vcpu.pid, &local, 1, &remote, 1, 0) != HEAD_SIZE)
		return;
	if (run.exit_reason == KVM_EXIT_IO)
		vp_reading_put(poll->reading, vcpu, VP_COUNTER_LAST_PORT, run.io.port);
	else if (run.exit_reason == KVM_EXIT_MMIO)
		vp_reading_put(poll->reading, vcpu, VP_COUNTER_LAST_MMIO, run.mmio.phys_addr);
}

static void read_vm(struct vp_poll *poll, const struct vp_polled_vm *vm, void **state)
{
	struct vcpus *vcpus = *state;
	if (!vcpus) {
		vcpus = *state = g_new0(struct vcpus, 1);
		vcpus->mappings = g_array_new(FALSE, FALSE, sizeof(struct exit_mapping));
	}
	const uint32_t *tids = (const void *)vm->vcpu_tids->data;
	guint plugged = 0;
	for (guint i = 0; i < vm->vcpu_tids->len; i++)
		plugged += tids[i] != 0;
	if (plugged != vcpus->plugged)
		find_mappings(vm->proc, vcpus->mappings);
	vcpus->plugged = plugged;
	if (vcpus->mappings->len != plugged)
		return;
	const struct exit_mapping *mapping = (const void *)vcpus->mappings->data;
	for (guint i = 0; i < vm->vcpu_tids->len; i++)
		if (tids[i])
			read_vcpu(poll, VP_OF_TID(vm->pid, tids[i]), mapping++->address);
}

static void free_vcpus(void *vcpus)
{
	g_array_unref(((struct vcpus *)vcpus)->mappings);
	g_free(vcpus);
}

const struct vp_counter_reader vp_last_exit_reader = {
	.name = "last_exit", .pace = VP_PACE_STEADY, .read_vm = read_vm, .free_vm_state = free_vcpus
};
