#include "host/vm/process.h"

#include "host/base/files.h"
#include "host/base/vcpu_name.h"

#include <fcntl.h>
#include <linux/nsfs.h>
#include <stdlib.h>
#include <sys/ioctl.h>

static GArray *numbers_in(const char *directory)
{
	GArray *numbers = g_array_new(FALSE, FALSE, sizeof(uint32_t));
	g_autoptr(GDir) dir = g_dir_open(directory, 0, NULL);
	for (const char *name; dir && (name = g_dir_read_name(dir));) {
		uint32_t number = (uint32_t)strtoul(name, NULL, 10);
		if (g_ascii_isdigit(name[0]))
			g_array_append_val(numbers, number);
	}
	return numbers;
}

GArray *vp_processes(void)
{
	return numbers_in("/proc");
}

GArray *vp_process_threads(uint32_t pid)
{
	g_autofree char *directory = g_strdup_printf("/proc/%u/task", pid);
	return numbers_in(directory);
}

unsigned vp_process_descriptors(uint32_t pid, const char *pattern)
{
	g_autofree char *directory = g_strdup_printf("/proc/%u/fd", pid);
	g_autoptr(GArray) fds = numbers_in(directory);
	unsigned count = 0;
	for (guint i = 0; i < fds->len; i++) {
		g_autofree char *link =
			g_strdup_printf("%s/%u", directory, g_array_index(fds, uint32_t, i));
		g_autofree char *target = g_file_read_link(link, NULL);
		count += target && g_pattern_match_simple(pattern, target);
	}
	return count;
}

unsigned vp_process_vcpu_count(uint32_t pid)
{
	return vp_process_descriptors(pid, "anon_inode:kvm-vcpu:*");
}

GArray *vp_kvm_processes(void)
{
	GArray *found = g_array_new(FALSE, FALSE, sizeof(uint32_t));
	if (access("/sys/module/kvm", F_OK) < 0)
		return found;
	g_autoptr(GArray) all = vp_processes();
	for (guint i = 0; i < all->len; i++)
		if (vp_process_descriptors(g_array_index(all, uint32_t, i), "anon_inode:kvm-vm"))
			g_array_append_val(found, g_array_index(all, uint32_t, i));
	return found;
}

static uint32_t status_field(uint32_t pid, const char *label, uint32_t otherwise)
{
	g_autofree char *path = g_strdup_printf("/proc/%u/status", pid);
	VP_AUTO_BUFFER status = { 0 };
	vp_read_file(path, 1 << 20, &status);
	const char *line = strstr(vp_buffer_text(&status), label);
	return line ? (uint32_t)strtoul(line + strlen(label), NULL, 10) : otherwise;
}

uint32_t vp_process_of_thread(uint32_t tid)
{
	return status_field(tid, "\nTgid:", 0);
}

uint32_t vp_process_uid(uint32_t pid)
{
	return status_field(pid, "\nUid:", UINT32_MAX);
}

bool vp_processes_share_pids(uint32_t a, uint32_t b)
{
	g_autofree char *of_a = g_strdup_printf("/proc/%u/ns/pid", a);
	g_autofree char *of_b = g_strdup_printf("/proc/%u/ns/pid", b);
	return vp_same_file(of_a, of_b);
}

bool vp_process_is_contained(uint32_t pid)
{
	return !vp_processes_share_pids(pid, (uint32_t)getpid());
}

static bool is_trusted_user(uint32_t uid)
{
	return uid == 0 || uid == geteuid();
}

/* Making namespaces takes privilege, unless a user namespace is among them. The kernel remembers
 * who made that, and each one around it. */
static bool has_trusted_user_namespace(uint32_t pid)
{
	g_autofree char *path = g_strdup_printf("/proc/%u/ns/user", pid);
	VP_AUTO(vp_closep) int namespace = open(path, O_RDONLY | O_CLOEXEC);
	while (namespace >= 0) {
		g_autofree char *link = g_strdup_printf("/proc/self/fd/%d", namespace);
		if (vp_same_file(link, "/proc/self/ns/user"))
			return true;
		uid_t owner;
		if (ioctl(namespace, NS_GET_OWNER_UID, &owner) < 0 || !is_trusted_user(owner))
			return false;
		VP_AUTO(vp_closep) int child = namespace;
		namespace = ioctl(child, NS_GET_PARENT);
	}
	return false;
}

/* A setuid sandbox makes namespaces as root for any user, but stays that user's process. If it is
 * killed, init adopts the sandbox. A pod always has the process of its runtime above it. */
static bool has_trusted_starter(uint32_t pid)
{
	while (pid > 1 && vp_process_is_contained(pid))
		pid = status_field(pid, "\nPPid:", 0);
	return pid > 1 && is_trusted_user(vp_process_uid(pid));
}

bool vp_process_is_in_pod(uint32_t pid)
{
	return vp_process_is_contained(pid) && has_trusted_user_namespace(pid) &&
	       has_trusted_starter(pid);
}

char **vp_process_strings(uint32_t pid, const char *file)
{
	g_autofree char *path = g_strdup_printf("/proc/%u/%s", pid, file);
	VP_AUTO_BUFFER text = { 0 };
	vp_read_file(path, 1 << 20, &text);
	GPtrArray *strings = g_ptr_array_new();
	for (struct vp_cursor c = vp_buffer_cursor(&text); c.left;)
		g_ptr_array_add(strings, g_strdup(vp_cursor_string(&c)));
	g_ptr_array_add(strings, NULL);
	return (char **)g_ptr_array_free(strings, FALSE);
}

void vp_process_vcpu_tids(uint32_t pid, GArray *tids)
{
	g_autoptr(GArray) threads = vp_process_threads(pid);
	for (guint i = 0; i < threads->len; i++) {
		uint32_t tid = g_array_index(threads, uint32_t, i), number;
		g_autofree char *path = g_strdup_printf("/proc/%u/task/%u/comm", pid, tid);
		VP_AUTO_BUFFER name = { 0 };
		vp_read_file(path, 64, &name);
		if (!vp_vcpu_name_parse(g_strchomp(vp_buffer_text(&name)), &number))
			continue;
		g_array_set_size(tids, MAX(tids->len, number + 1));
		/* A thread that a vCPU starts inherits its name. */
		if (!g_array_index(tids, uint32_t, number))
			g_array_index(tids, uint32_t, number) = tid;
	}
}

uint64_t vp_process_demand(uint32_t pid, const GArray *tids)
{
	uint64_t sum = 0;
	for (guint i = 0; i < tids->len; i++) {
		g_autofree char *path = g_strdup_printf("/proc/%u/task/%u/schedstat", pid,
							g_array_index(tids, uint32_t, i));
		VP_AUTO_BUFFER text = { 0 };
		vp_read_file(path, 256, &text);
		char *waited;
		sum += strtoull(vp_buffer_text(&text), &waited, 10);
		sum += strtoull(waited, NULL, 10);
	}
	return sum;
}
