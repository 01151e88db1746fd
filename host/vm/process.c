#include "host/vm/process.h"

#include "host/base/vcpu_name.h"

#include <stdlib.h>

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

static unsigned count_descriptors(uint32_t pid, const char *prefix)
{
	g_autofree char *directory = g_strdup_printf("/proc/%u/fd", pid);
	g_autoptr(GArray) fds = numbers_in(directory);
	unsigned count = 0;
	for (guint i = 0; i < fds->len; i++) {
		g_autofree char *link =
			g_strdup_printf("%s/%u", directory, g_array_index(fds, uint32_t, i));
		g_autofree char *target = g_file_read_link(link, NULL);
		count += target && g_str_has_prefix(target, prefix);
	}
	return count;
}

unsigned vp_process_vcpu_count(uint32_t pid)
{
	return count_descriptors(pid, "anon_inode:kvm-vcpu:");
}

GArray *vp_kvm_processes(void)
{
	GArray *found = g_array_new(FALSE, FALSE, sizeof(uint32_t));
	if (access("/sys/module/kvm", F_OK) < 0)
		return found;
	g_autoptr(GArray) all = numbers_in("/proc");
	for (guint i = 0; i < all->len; i++)
		if (count_descriptors(g_array_index(all, uint32_t, i), "anon_inode:kvm-vm"))
			g_array_append_val(found, g_array_index(all, uint32_t, i));
	return found;
}

uint32_t vp_process_of_thread(uint32_t tid)
{
	g_autofree char *path = g_strdup_printf("/proc/%u/status", tid);
	VP_AUTO_BUFFER status = { 0 };
	vp_read_file(path, 1 << 20, &status);
	const char *line = strstr(vp_buffer_text(&status), "\nTgid:");
	return line ? (uint32_t)strtoul(line + strlen("\nTgid:"), NULL, 10) : 0;
}

char *vp_process_option(uint32_t pid, const char *option)
{
	g_autofree char *path = g_strdup_printf("/proc/%u/cmdline", pid);
	VP_AUTO_BUFFER line = { 0 };
	vp_read_file(path, 1 << 20, &line);
	for (struct vp_cursor c = vp_buffer_cursor(&line); c.left;)
		if (!strcmp(vp_cursor_string(&c), option))
			return g_strdup(vp_cursor_string(&c));
	return NULL;
}

uint32_t vp_process_with_option(const char *option, const char *value)
{
	g_autoptr(GArray) all = numbers_in("/proc");
	uint32_t found = 0;
	for (guint i = 0; i < all->len; i++) {
		g_autofree char *given = vp_process_option(g_array_index(all, uint32_t, i), option);
		if (g_strcmp0(given, value) != 0)
			continue;
		if (found)
			return 0;
		found = g_array_index(all, uint32_t, i);
	}
	return found;
}

char *vp_process_vm_name(uint32_t pid)
{
	g_autofree char *option = vp_process_option(pid, "-name");
	g_auto(GStrv) parts = g_strsplit(option ? option : "", ",", -1);
	for (char **part = parts; *part; part++) {
		if (g_str_has_prefix(*part, "guest="))
			return vp_printable(*part + strlen("guest="), 255);
		if (part == parts && !strchr(*part, '='))
			return vp_printable(*part, 255);
	}
	return NULL;
}

void vp_process_vcpu_tids(uint32_t pid, GArray *tids)
{
	g_autofree char *directory = g_strdup_printf("/proc/%u/task", pid);
	g_autoptr(GArray) threads = numbers_in(directory);
	for (guint i = 0; i < threads->len; i++) {
		uint32_t tid = g_array_index(threads, uint32_t, i), number;
		g_autofree char *path = g_strdup_printf("%s/%u/comm", directory, tid);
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
