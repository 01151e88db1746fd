/* KVM announces each VM that is made or destroyed with a uevent, which names the thread that made
 * it. The VMs that were there before show as descriptors in /proc. */
#include "guest-agent/trace/vmms.h"

#include "common/cleanup.h"
#include "common/io.h"
#include "common/messages.h"
#include "guest-agent/base/sysfs.h"

#include <dirent.h>
#include <linux/netlink.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/socket.h>

#define KVM_UEVENT "change@/devices/virtual/misc/kvm"
#define KERNEL_GROUP 1
#define SOCKET_BUFFER (1 << 20)
/* A user can open any number of descriptors. */
#define SCAN_TIME (2 * VP_SECOND)

struct nested_vm {
	uint32_t pid;
	uint32_t maker; /* the thread; 0 for a VM that was there before */
	bool is_destroyed;
};

struct vp_vmms {
	int uevents;
	struct nested_vm vms[VP_MAX_VMMS];
	size_t count;
	uint64_t checked_at;
	bool has_news, lacks_some;
};

static void add(struct vp_vmms *v, uint32_t pid, uint32_t maker)
{
	if (v->count == VP_MAX_VMMS)
		v->lacks_some = true;
	else
		v->vms[v->count++] = (struct nested_vm){ pid, maker, false };
	v->has_news = true;
}

/* Each VM holds a reference to KVM's module. A kernel that has KVM built in shows no such count. */
static bool may_have_vms(void)
{
	static const char *const vendors[] = { "kvm_intel", "kvm_amd" };
	char references[16];
	for (size_t i = 0; i < VP_COUNT(vendors); i++)
		if (vp_read_small(references, sizeof(references), "/sys/module/%s/refcnt",
				  vendors[i]))
			return strcmp(references, "0") != 0;
	return access("/sys/class/misc/kvm", F_OK) == 0;
}

static bool has_vm(uint32_t pid, uint64_t deadline)
{
	static const char vm_or_vcpu[] = "anon_inode:kvm-v";
	char path[32], target[sizeof(vm_or_vcpu) - 1];
	snprintf(path, sizeof(path), "/proc/%u/fd", pid);
	DIR *fds = opendir(path);
	bool found = false;
	for (const struct dirent *fd; fds && !found && vp_now() < deadline && (fd = readdir(fds));)
		found = readlinkat(dirfd(fds), fd->d_name, target, sizeof(target)) ==
				sizeof(target) &&
			!memcmp(target, vm_or_vcpu, sizeof(target));
	if (fds)
		closedir(fds);
	return found;
}

static void scan(struct vp_vmms *v)
{
	uint64_t deadline = vp_now() + SCAN_TIME;
	DIR *proc = may_have_vms() ? opendir("/proc") : NULL;
	for (const struct dirent *entry; proc && (entry = readdir(proc));) {
		uint32_t pid = vp_pid_of_entry(entry->d_name);
		if (pid && has_vm(pid, deadline))
			add(v, pid, 0);
	}
	if (proc)
		closedir(proc);
	v->lacks_some |= vp_now() >= deadline;
}

struct vp_vmms *vp_vmms_new(void)
{
	struct vp_vmms *v = vp_alloc(sizeof(*v));
	v->uevents = socket(AF_NETLINK, SOCK_DGRAM | SOCK_NONBLOCK | SOCK_CLOEXEC,
			    NETLINK_KOBJECT_UEVENT);
	setsockopt(v->uevents, SOL_SOCKET, SO_RCVBUFFORCE, &(int){ SOCKET_BUFFER }, sizeof(int));
	const struct sockaddr_nl address = { .nl_family = AF_NETLINK, .nl_groups = KERNEL_GROUP };
	v->lacks_some = bind(v->uevents, (const struct sockaddr *)&address, sizeof(address)) < 0;
	scan(v);
	return v;
}

void vp_vmms_free(struct vp_vmms *v)
{
	if (v)
		vp_closep(&v->uevents);
	free(v);
}

/* Returns the thread itself if it is gone. The host then finds it among the threads. */
static uint32_t process_of(uint32_t tid)
{
	static const char label[] = "\nTgid:";
	char status[1024];
	vp_read_small(status, sizeof(status), "/proc/%u/status", tid);
	const char *line = strstr(status, label);
	return line ? (uint32_t)strtoul(line + strlen(label), NULL, 10) : tid;
}

static void on_uevent(struct vp_vmms *v, const char *fields, size_t len)
{
	uint32_t maker = 0;
	bool is_made = false;
	for (const char *field = fields; field < fields + len; field += strlen(field) + 1) {
		is_made |= !strcmp(field, "EVENT=create");
		if (!strncmp(field, "PID=", strlen("PID=")))
			maker = (uint32_t)strtoul(field + strlen("PID="), NULL, 10);
	}
	if (maker && is_made)
		add(v, process_of(maker), maker);
	for (size_t i = 0; maker && !is_made && i < v->count; i++) {
		if (v->vms[i].maker == maker && !v->vms[i].is_destroyed) {
			v->vms[i].is_destroyed = true;
			break;
		}
	}
}

static void take_uevents(struct vp_vmms *v)
{
	for (;;) {
		char fields[4096];
		struct sockaddr_nl sender = { 0 };
		ssize_t len = recvfrom(v->uevents, fields, sizeof(fields) - 1, 0,
				       (struct sockaddr *)&sender, &(socklen_t){ sizeof(sender) });
		if (len < 0 && errno != ENOBUFS)
			return;
		if (len < 0) {
			v->has_news |= v->count && !v->lacks_some;
			v->lacks_some = true;
			continue;
		}
		fields[len] = '\0';
		if (!sender.nl_pid && !strcmp(fields, KVM_UEVENT))
			on_uevent(v, fields, (size_t)len);
	}
}

static void send_list(const struct vp_vmms *v, uint64_t from, struct vp_port *port)
{
	VP_AUTO_BUFFER message = { 0 };
	vp_vmm_list_encode(&(struct vp_vmm_list){ from, !v->lacks_some }, &message);
	for (size_t i = 0; i < v->count; i++)
		vp_vmm_encode(v->vms[i].pid, &message);
	vp_port_flush(port, VP_MSG_VMMS, &message);
}

/* A new VM counts from the previous check, and a VM that has gone counts up to this check. */
void vp_vmms_send(struct vp_vmms *v, struct vp_port *port)
{
	if (!v)
		return;
	uint64_t now = vp_now();
	take_uevents(v);
	if (v->has_news)
		send_list(v, v->checked_at, port);
	v->has_news = false;
	v->checked_at = now;
	size_t before = v->count;
	for (size_t i = v->count; i--;)
		if (v->vms[i].is_destroyed || (kill((pid_t)v->vms[i].pid, 0) < 0 && errno == ESRCH))
			v->vms[i] = v->vms[--v->count];
	if (v->count != before)
		send_list(v, vp_now(), port);
}
