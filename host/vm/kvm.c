#include "host/vm/kvm.h"

#include "host/vm/process.h"

#include <stdlib.h>

char *vp_kvm_directory(const char *debugfs, uint32_t pid)
{
	g_autoptr(GArray) threads = vp_process_threads(pid);
	g_autoptr(GDir) dir = g_dir_open(debugfs, 0, NULL);
	g_autofree char *found = NULL;
	/* The name is TID-FD, after the thread that made the VM. That need not be the first. */
	for (const char *name; dir && (name = g_dir_read_name(dir));) {
		char *end;
		unsigned long tid = strtoul(name, &end, 10);
		for (guint i = 0; i < threads->len && *end == '-'; i++) {
			if (g_array_index(threads, uint32_t, i) != tid)
				continue;
			if (found)
				return NULL;
			found = g_build_filename(debugfs, name, NULL);
		}
	}
	return g_steal_pointer(&found);
}

static int by_value(const void *a, const void *b)
{
	return vp_compare(*(const uint32_t *)a, *(const uint32_t *)b);
}

GArray *vp_kvm_vcpu_ids(const char *directory)
{
	GArray *ids = g_array_new(FALSE, FALSE, sizeof(uint32_t));
	g_autoptr(GDir) dir = directory ? g_dir_open(directory, 0, NULL) : NULL;
	for (const char *name; dir && (name = g_dir_read_name(dir));) {
		guint64 id;
		if (g_str_has_prefix(name, "vcpu") &&
		    g_ascii_string_to_unsigned(name + strlen("vcpu"), 10, 0, INT32_MAX, &id, NULL))
			g_array_append_vals(ids, &(uint32_t){ (uint32_t)id }, 1);
	}
	g_array_sort(ids, by_value);
	return ids;
}

/* A negative number wraps, as an offset should. */
bool vp_kvm_counter(const char *directory, const char *name, uint64_t *out)
{
	g_autofree char *path = directory ? g_build_filename(directory, name, NULL) : NULL;
	VP_AUTO_BUFFER text = { 0 };
	if (!path || vp_read_file(path, 32, &text) < 0 || !text.len)
		return false;
	*out = strtoull(vp_buffer_text(&text), NULL, 10);
	return true;
}

static bool read_number(const char *directory, uint32_t id, const char *file, uint64_t *out)
{
	g_autofree char *name = g_strdup_printf("vcpu%u/%s", id, file);
	return vp_kvm_counter(directory, name, out);
}

uint32_t vp_kvm_vcpu_tid(const char *directory, uint32_t id, uint32_t pid)
{
	uint64_t tid;
	/* A vCPU that was unplugged stays in KVM, and keeps the tid of its dead thread. */
	return read_number(directory, id, "pid", &tid) && vp_process_of_thread((uint32_t)tid) == pid
		       ? (uint32_t)tid
		       : 0;
}

bool vp_kvm_vcpu_tsc(const char *directory, uint32_t id, struct vp_kvm_tsc *out)
{
	struct vp_kvm_tsc tsc = { .ratio = 1 };
	if (!read_number(directory, id, "tsc-offset", &tsc.offset))
		return false;
	/* The other two files exist only where the CPU can scale. */
	if (read_number(directory, id, "tsc-scaling-ratio", &tsc.ratio) &&
	    !read_number(directory, id, "tsc-scaling-ratio-frac-bits", &tsc.fraction_bits))
		return false;
	if (!tsc.ratio || tsc.fraction_bits >= 64)
		return false;
	*out = tsc;
	return true;
}
