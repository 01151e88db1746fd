/* Reads from KVM's debugfs when a VM runs a nested guest, and stores that in the capture before
 * each of the VM's heartbeats. So it is known for every time that a source has covered. */
#pragma once

#include "host/capture/file.h"

struct vp_nested_runs_reader;

/* Starts for the VM of that number. Returns NULL where KVM has no such counters: in an old kernel,
 * on other CPUs than x86, or without debugfs. `kvm_directory` may be NULL. The caller frees the
 * result once the VM's last heartbeat is stored; vp_nested_runs_stop() accepts NULL. */
struct vp_nested_runs_reader *vp_nested_runs_start(const char *kvm_directory,
						   struct vp_capture *capture, uint32_t vm);
void vp_nested_runs_stop(struct vp_nested_runs_reader *r);
