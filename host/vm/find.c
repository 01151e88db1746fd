#include "host/vm/find.h"

#include "host/base/number.h"
#include "host/base/unix_socket.h"
#include "host/vm/command_line.h"
#include "host/vm/discover.h"
#include "host/vm/domain_list.h"
#include "host/vm/process.h"

#include <sys/stat.h>

bool vp_targets_given(const struct vp_targets *targets)
{
	return targets->all || targets->domains || targets->processes || targets->sockets ||
	       targets->qga_sockets || targets->vsocks;
}

void vp_targets_clear(struct vp_targets *targets)
{
	g_free(targets->uri);
	g_strfreev(targets->domains);
	g_strfreev(targets->processes);
	g_strfreev(targets->sockets);
	g_strfreev(targets->qga_sockets);
	g_strfreev(targets->vsocks);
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

static char *name_of_process(uint32_t pid)
{
	g_auto(GStrv) words = vp_command_line_read(pid);
	return vp_command_line_vm_name(words);
}

static bool name_is_taken(const GPtrArray *vms, const char *name)
{
	VP_EACH(const struct vp_vm, vm, vms)
		if (!strcmp(vm->name, name))
			return true;
	return false;
}

static struct vp_vm *add_vm_of_process(GPtrArray *vms, uint32_t pid, enum vp_vm_role role)
{
	g_autofree char *name = name_of_process(pid);
	g_autofree char *with_pid = g_strdup_printf("%s-%u", name ? name : VP_UNNAMED_VM, pid);
	struct vp_vm *vm =
		vp_vm_new(name && !name_is_taken(vms, name) ? name : with_pid, pid, role);
	vm->is_known_by_pid = true;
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

static bool any_is_libvirts(const GArray *pids)
{
	for (guint i = 0; i < pids->len; i++) {
		uint32_t pid = g_array_index(pids, uint32_t, i);
		g_auto(GStrv) words = vp_command_line_read(pid);
		if (vp_command_line_is_libvirts(words) && !vp_process_is_contained(pid))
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
	g_autofree char *name = name_of_process(pid);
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
	struct vp_socket **slot = is_qga ? &vm->qga_socket : &vm->socket;
	if (*slot && (*slot)->listener == VP_LISTENER_ANY && strcmp((*slot)->path, path) != 0)
		return vp_error_set(
			err, EINVAL,
			"%s and %s both belong to pid %u; give each its VM's pid, as in %s,PID",
			(*slot)->path, path, pid, path);
	vp_socket_free(*slot);
	*slot = vp_socket_new(path, VP_LISTENER_ANY, 0);
	vm->role = VP_VM_CHOSEN;
	return 0;
}

static void warn_if_open_to_all(const struct vp_vm *vm, const char *path)
{
	struct stat st;
	if (stat(path, &st) == 0 && st.st_mode & S_IWOTH)
		vp_warn_vm(vm->name,
			   "%s is writable by all, so any user who can reach it can ask the agent; "
			   "use chmod o-w",
			   path);
}

static int add_vsock(GPtrArray *vms, const char *argument, struct vp_error *err)
{
	uint32_t pid;
	g_autofree char *address = vp_split_pid(argument, &pid);
	VP_AUTO(vp_vsock_freep) struct vp_vsock *vsock = NULL;
	VP_TRY(vp_vsock_parse(address, &vsock, err));
	pid = pid ? pid : vp_vsock_owner(vsock);
	if (!pid && !vsock->path)
		return vp_error_set(err, ESRCH,
				    "it is unknown which VM has the vsock CID %u; give its pid, as "
				    "in --vsock %s,PID",
				    vsock->cid, address);
	struct vp_vm *vm = vm_with_pid(vms, pid);
	if (vm && vm->vsock)
		return vp_error_set(
			err, EINVAL,
			"--vsock is given twice for pid %u; give each its VM's pid, as in %s,PID",
			pid, address);
	if (!vm)
		vm = vsock->path ? add_vm_of_socket(vms, vsock->path, pid)
				 : add_vm_of_process(vms, pid, VP_VM_CHOSEN);
	if (vsock->path)
		warn_if_open_to_all(vm, vsock->path);
	vm->vsock = g_steal_pointer(&vsock);
	vm->role = VP_VM_CHOSEN;
	return 0;
}

static bool is_down(const struct vp_vm *vm)
{
	return vm->refusal && !vm->pid;
}

static bool any_chosen_is_up(const GPtrArray *vms)
{
	VP_EACH(const struct vp_vm, vm, vms)
		if (vm->role == VP_VM_CHOSEN && !is_down(vm))
			return true;
	return false;
}

static int refuse_if_all_are_down(const GPtrArray *vms, struct vp_error *err)
{
	VP_EACH(const struct vp_vm, vm, vms)
		if (is_down(vm) && !any_chosen_is_up(vms))
			return vp_error_set(err, ESRCH, "%s", vm->refusal);
	return 0;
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
		if (!any_chosen_is_up(vms))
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

static void add_bystanders(GPtrArray *vms, const struct vp_targets *targets, uint64_t limit_ns)
{
	g_autoptr(GArray) pids = vp_kvm_processes();
	guint first = vms->len;
	for (guint i = 0; i < pids->len; i++)
		if (!vm_with_pid(vms, g_array_index(pids, uint32_t, i)))
			add_vm_of_process(vms, g_array_index(pids, uint32_t, i), VP_VM_BYSTANDER);
	/* `list` says how each could be accessed. */
	if (targets->all || !vp_targets_given(targets))
		vp_vms_discover(vms, first, limit_ns);
	for (guint i = first; i < vms->len && targets->all; i++) {
		struct vp_vm *vm = vms->pdata[i];
		vm->refusal = g_strdup_printf(
			"the libvirt of --connect does not know this VM; add --process %u",
			vm->pid);
	}
}

static int add_domains(GPtrArray *vms, const struct vp_targets *targets, const GArray *pids,
		       uint64_t limit_ns, struct vp_error *err)
{
	bool is_named = targets->domains || targets->uri, has_domains = any_is_libvirts(pids);
	if (!is_named && !has_domains && !targets->all && vp_targets_given(targets))
		return 0;
	enum vp_vm_role usual_role = targets->all		 ? VP_VM_CHOSEN
				     : vp_targets_given(targets) ? VP_VM_BYSTANDER
								 : VP_VM_IF_AGENT;
	int r = vp_domains_list(targets->uri, targets->domains, usual_role, limit_ns, vms, err);
	if (r < 0 && (is_named || (targets->all && !pids->len)))
		return r;
	if (r < 0 && has_domains)
		vp_warn("%s", err->message);
	else if (r < 0)
		vp_detail("%s", err->message);
	else if (targets->all && !vms->len && !pids->len)
		vp_warn("no VM runs under %s; --connect chooses another libvirt daemon",
			targets->uri ? targets->uri
				     : "libvirt, and none beside it that this user can see");
	return 0;
}

int vp_vms_find(const struct vp_targets *targets, bool with_bystanders, uint64_t limit_ns,
		GPtrArray **out, struct vp_error *err)
{
	g_autoptr(GPtrArray) vms = g_ptr_array_new_with_free_func((GDestroyNotify)vp_vm_free);
	/* With --connect, --all means the VMs of that daemon, which may be another host's. */
	g_autoptr(GArray) pids = targets->all && !targets->uri
					 ? vp_kvm_processes()
					 : g_array_new(FALSE, FALSE, sizeof(uint32_t));
	VP_TRY(parse_processes(targets->processes, pids, err));
	VP_TRY(add_domains(vms, targets, pids, limit_ns, err));
	guint domains = vms->len;
	choose_processes(vms, pids);
	vp_vms_discover(vms, domains, limit_ns);
	for (char **socket = targets->sockets; socket && *socket; socket++)
		VP_TRY(add_socket(vms, *socket, false, err));
	for (char **socket = targets->qga_sockets; socket && *socket; socket++)
		VP_TRY(add_socket(vms, *socket, true, err));
	for (char **vsock = targets->vsocks; vsock && *vsock; vsock++)
		VP_TRY(add_vsock(vms, *vsock, err));
	VP_TRY(add_missing_sockets(vms, targets->sockets, err));
	VP_TRY(add_missing_sockets(vms, targets->qga_sockets, err));
	VP_TRY(refuse_if_all_are_down(vms, err));
	if (with_bystanders)
		add_bystanders(vms, targets, limit_ns);
	for (guint i = vms->len; i-- && !with_bystanders;)
		if (((struct vp_vm *)vms->pdata[i])->role == VP_VM_BYSTANDER)
			g_ptr_array_remove_index(vms, i);
	*out = g_steal_pointer(&vms);
	return 0;
}

static void append_word(char ***words, char *word)
{
	guint count = *words ? g_strv_length(*words) : 0;
	*words = g_renew(char *, *words, count + 2);
	(*words)[count] = word;
	(*words)[count + 1] = NULL;
}

int vp_targets_choose(struct vp_targets *targets, const char *word, uint64_t limit_ns,
		      struct vp_error *err)
{
	g_autoptr(GPtrArray) vms = NULL;
	VP_TRY(vp_vms_find(&(struct vp_targets){ .uri = targets->uri }, true, limit_ns, &vms, err));
	/* A bare number is more often a time than a pid, and no VM must be touched by mistake. */
	g_autoptr(GPtrArray) best =
		vp_vm_best_matches(vms, vp_vm_identity_of, word,
				   vp_text_is(word, "\\d+") ? VP_MATCH_NAME : VP_MATCH_ALIAS);
	if (!best->len)
		return vp_error_set(err, ESRCH, "no running VM is called '%s'", word);
	const struct vp_vm *found = best->pdata[0];
	if (best->len > 1)
		return vp_error_set(
			err, ENOTUNIQ,
			"several VMs are called '%s'; choose with --process %u or --process %u",
			word, found->pid, ((const struct vp_vm *)best->pdata[1])->pid);
	if (found->uuid && !found->is_known_by_pid)
		append_word(&targets->domains, g_strdup(found->name));
	else
		append_word(&targets->processes, g_strdup_printf("%u", found->pid));
	return 0;
}
