#include "host/vm/discover.h"

#include "common/protocol.h"
#include "host/base/within.h"
#include "host/vm/command_line.h"
#include "host/vm/process.h"

/* KubeVirt's virt-launcher has its daemon at the first path, and had it at the second before 0.59.
 */
static const char *const pod_daemons[] = { "/var/run/libvirt/virtqemud-sock",
					   "/var/run/libvirt/libvirt-sock" };

static int join_domain(struct vp_vm *vm, const char *path, const char *uuid, struct vp_error *err)
{
	VP_AUTO(vp_socket_freep)
	struct vp_socket *socket = vp_socket_new(path, VP_LISTENER_POD, vm->pid);
	VP_AUTO(vp_closep) int found = vp_socket_find(socket);
	if (found < 0)
		return vp_error_set(err, ENOENT, "its pod has no socket %s", path);
	VP_AUTO(vp_closep) int trial = vp_socket_open_found(socket, found, err);
	VP_TRY(trial);
	vp_closep(&trial);
	g_autofree char *uri = vp_libvirt_pod_uri(found);
	VP_AUTO(vp_domain_disconnect) struct vp_domain domain = { 0 };
	VP_TRY(vp_domain_connect(&domain, uri, uuid, err));
	VP_TRY(vp_domain_inspect(domain.domain, &vm->facts, err));
	vm->pod_daemon = vp_take_fd(&found);
	vm->uri = g_steal_pointer(&uri);
	vm->uuid = g_strdup(uuid);
	vm->vcpus = vm->facts.vcpus;
	return 0;
}

static void find_pod_daemon(struct vp_vm *vm, char *const *words)
{
	const char *uuid = vp_command_line_option(words, "uuid");
	if (!uuid || !g_uuid_string_is_valid(uuid) || !vp_process_is_contained(vm->pid))
		return;
	if (!vp_process_is_in_pod(vm->pid)) {
		vp_detail_vm(vm->name, "its libvirt is not asked, since a user other than root has "
				       "made its container");
		return;
	}
	struct vp_error err;
	for (size_t i = 0; i < VP_COUNT(pod_daemons); i++) {
		if (join_domain(vm, pod_daemons[i], uuid, &err) == 0)
			return;
		g_autofree char *why = vp_printable(err.message, sizeof(err.message));
		vp_detail_vm(vm->name, "%s", why);
	}
}

static struct vp_socket *find_port(uint32_t pid, char *const *words, const char *port)
{
	g_autofree char *path = vp_command_line_port_path(words, port);
	if (!path)
		return NULL;
	g_autofree char *link = g_strdup_printf("/proc/%u/cwd", pid);
	g_autofree char *cwd = g_file_read_link(link, NULL);
	g_auto(GStrv) environment = vp_process_strings(pid, "environ");
	/* With -daemonize, QEMU has left the directory in which it was started. */
	const char *const folders[] = { cwd, g_environ_getenv(environment, "PWD") };
	for (size_t i = 0; i < VP_COUNT(folders); i++) {
		g_autofree char *whole = g_build_filename(
			path[0] == '/' || !folders[i] ? "/" : folders[i], path, NULL);
		/* The path goes into messages, so it must be printable. */
		g_autofree char *printable = vp_printable(whole, PATH_MAX);
		struct vp_socket *socket = vp_socket_new(printable, VP_LISTENER_VMM, pid);
		VP_AUTO(vp_closep) int found = vp_socket_find(socket);
		if (found >= 0)
			return socket;
		vp_socket_free(socket);
	}
	return NULL;
}

static void discover(void *pointer)
{
	struct vp_vm *vm = pointer;
	g_auto(GStrv) words = vp_command_line_read(vm->pid);
	find_pod_daemon(vm, words);
	if (vm->uuid)
		return;
	vm->socket = find_port(vm->pid, words, VP_CHANNEL_NAME);
	vm->qga_socket = find_port(vm->pid, words, VP_QGA_CHANNEL_NAME);
}

void vp_vms_discover(GPtrArray *vms, guint first, uint64_t limit_ns)
{
	if (first >= vms->len)
		return;
	g_autofree bool *finished = g_new(bool, vms->len - first);
	vp_progress(NULL, "looking for the sockets of VMs", 0, 0, NULL);
	/* A pod's daemon, or its file system, can hang. */
	vp_each_within(limit_ns, discover, vms->pdata + first, vms->len - first, finished);
	vp_progress_done(NULL);
	for (guint i = first; i < vms->len; i++) {
		const struct vp_vm *stuck = vms->pdata[i];
		if (finished[i - first])
			continue;
		vp_warn_vm(stuck->name,
			   "its libvirt or its file system does not answer, so no socket "
			   "of it was found; --timeout waits longer");
		struct vp_vm *vm = vms->pdata[i] = vp_vm_new(stuck->name, stuck->pid, stuck->role);
		vm->is_known_by_pid = true;
	}
}
