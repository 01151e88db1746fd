/* Reads KVM's statistics of a VM, added up over its vCPUs.
 *
 * They come from debugfs. Where that is not mounted or is locked down, they come from the
 * statistics descriptors that the VMM holds, of which QEMU keeps one for each vCPU. Only the VMM's
 * own process can ask KVM for new ones, so the statistics of the whole VM are missing unless it
 * holds those too. A copy of a descriptor would keep a VM that has ended in memory, so each is
 * taken only for a read.
 */
#include "host/counters/kvm_reader.h"

#include "host/base/string_hash.h"
#include "host/vm/kvm.h"

#include <sys/syscall.h>

#define VCPU_STATS "anon_inode:kvm-vcpu-stats:"
#define VM_STATS "anon_inode:kvm-vm-stats"
#define MAX_BYTES (1 << 16)
/* Listing a VMM's descriptors is costly, so a search that found none is seldom repeated. */
#define SEARCH_PAUSE (30 * VP_SECOND)

/* One descriptor of the VMM. */
struct descriptor {
	int number;
	char *target;
};

struct descriptors {
	GArray *list;
	uint64_t searched;
	struct vp_kvm_layout layouts[2]; /* the VM's, and that of each vCPU */
	const char *problem;
};

/* KVM's API documentation describes the header and the descriptors under KVM_GET_STATS_FD. */
bool vp_kvm_layout_read(int fd, struct vp_kvm_layout *layout)
{
	uint8_t header[24];
	if (vp_pread_all(fd, header, sizeof(header), 0) < 0)
		return false;
	uint64_t name_size = vp_load32(header + 4), count = vp_load32(header + 8);
	uint64_t size = 16 + name_size;
	g_autofree uint8_t *all = count * size <= MAX_BYTES ? g_malloc(count * size + 1) : NULL;
	if (!all || vp_pread_all(fd, all, count * size, vp_load32(header + 16)) < 0)
		return false;
	*layout = (struct vp_kvm_layout){ .data = vp_load32(header + 20), .is_known = true };
	VP_EACH_COUNTER_OF(counter, &vp_kvm_reader)
	{
		g_auto(GStrv) names = g_strsplit(vp_counter_rows[counter].key, "|", -1);
		for (const uint8_t *at = all; at < all + count * size && !layout->end_of[counter];
		     at += size) {
			g_autofree char *name = g_strndup((const char *)at + 16, name_size);
			uint32_t offset = vp_load32(at + 8);
			if (offset < MAX_BYTES && g_strv_contains((const char *const *)names, name))
				layout->end_of[counter] = offset + (uint32_t)sizeof(uint64_t);
		}
		layout->size = MAX(layout->size, layout->end_of[counter]);
	}
	return true;
}

bool vp_kvm_layout_add(const struct vp_kvm_layout *layout, int fd, uint64_t sums[VP_COUNTERS])
{
	g_autofree uint8_t *data = g_malloc(layout->size + 1);
	if (vp_pread_all(fd, data, layout->size, layout->data) < 0)
		return false;
	VP_EACH_COUNTER(counter)
	if (layout->end_of[counter])
		sums[counter] += vp_load64(data + layout->end_of[counter] - sizeof(uint64_t));
	return true;
}

static void clear_descriptor(void *descriptor)
{
	g_free(((struct descriptor *)descriptor)->target);
}

static void free_descriptors(void *descriptors)
{
	g_array_unref(((struct descriptors *)descriptors)->list);
	g_free(descriptors);
}

/* A VMM may hold the same statistics twice. */
static void search(struct descriptors *d, const struct vp_polled_vm *vm)
{
	g_autofree char *directory = g_build_filename(vm->proc, "fd", NULL);
	g_autoptr(GDir) dir = g_dir_open(directory, 0, NULL);
	g_autoptr(GHashTable) seen = g_hash_table_new(vp_string_hash, g_str_equal);
	for (const char *name; dir && (name = g_dir_read_name(dir));) {
		g_autofree char *link = g_build_filename(directory, name, NULL);
		struct descriptor found = { (int)vp_number_at(name, 0),
					    g_file_read_link(link, NULL) };
		if (found.target && !g_hash_table_contains(seen, found.target) &&
		    (g_str_has_prefix(found.target, VCPU_STATS) ||
		     !strcmp(found.target, VM_STATS))) {
			g_hash_table_add(seen, found.target);
			g_array_append_val(d->list, found);
		} else {
			g_free(found.target);
		}
	}
	d->problem = dir ? "the VMM holds no statistics descriptors"
			 : "it takes root to see the VMM's statistics descriptors";
}

/* The number can stand for another file by now, which must not be read. */
static bool add_descriptor(struct descriptors *d, int process, const struct descriptor *descriptor,
			   uint64_t sums[VP_COUNTERS])
{
	VP_AUTO(vp_closep) int fd = (int)syscall(SYS_pidfd_getfd, process, descriptor->number, 0);
	if (fd < 0 && errno == EPERM)
		d->problem = "the kernel refuses to share the VMM's statistics descriptors";
	g_autofree char *link = g_strdup_printf("/proc/self/fd/%d", fd);
	g_autofree char *target = g_file_read_link(link, NULL);
	struct vp_kvm_layout *layout =
		&d->layouts[g_str_has_prefix(descriptor->target, VCPU_STATS)];
	return !g_strcmp0(target, descriptor->target) &&
	       (layout->is_known || vp_kvm_layout_read(fd, layout)) &&
	       vp_kvm_layout_add(layout, fd, sums);
}

static bool read_descriptors(struct vp_poll *poll, const struct vp_polled_vm *vm,
			     struct descriptors *d)
{
	if (!d->list->len && (!d->searched || poll->reading->time >= d->searched + SEARCH_PAUSE)) {
		d->searched = poll->reading->time;
		search(d, vm);
	}
	if (!d->list->len)
		return false;
	VP_AUTO(vp_closep) int process = (int)syscall(SYS_pidfd_open, vm->pid, 0);
	uint64_t sums[VP_COUNTERS] = { 0 };
	for (guint i = 0; i < d->list->len; i++)
		if (!add_descriptor(d, process, &g_array_index(d->list, struct descriptor, i),
				    sums)) {
			g_array_set_size(d->list, 0);
			memset(d->layouts, 0, sizeof(d->layouts));
			return false;
		}
	VP_EACH_COUNTER(counter)
	if (d->layouts[0].end_of[counter] || d->layouts[1].end_of[counter])
		vp_poll_put(poll, VP_OF_VM(vm->pid), counter, sums[counter]);
	return true;
}

static bool read_debugfs(struct vp_poll *poll, const struct vp_polled_vm *vm)
{
	guint before = poll->reading->values->len;
	VP_EACH_COUNTER_OF(counter, &vp_kvm_reader)
	{
		g_auto(GStrv) names = g_strsplit(vp_counter_rows[counter].key, "|", -1);
		uint64_t value;
		for (char **name = names; *name; name++)
			if (vp_kvm_counter(vm->kvm_directory, *name, &value)) {
				vp_poll_put(poll, VP_OF_VM(vm->pid), counter, value);
				break;
			}
		/* Every KVM has the first row. Under lockdown each further try would be logged. */
		if (poll->reading->values->len == before)
			return false;
	}
	return true;
}

static void read_vm(struct vp_poll *poll, const struct vp_polled_vm *vm, void **state)
{
	struct descriptors *d = *state;
	if ((!d || !d->list->len) && read_debugfs(poll, vm))
		return;
	if (!d) {
		*state = d = g_new0(struct descriptors, 1);
		d->list = g_array_new(FALSE, FALSE, sizeof(struct descriptor));
		g_array_set_clear_func(d->list, clear_descriptor);
	}
	if (!read_descriptors(poll, vm, d))
		vp_poll_unread(poll, vm->pid, VP_AREA_CPU,
			       "KVM has no counters of it in debugfs, and %s", d->problem);
}

const struct vp_counter_reader vp_kvm_reader = {
	.name = "kvm",
	.pace = VP_PACE_FAST,
	.read_vm = read_vm,
	.free_vm_state = free_descriptors,
};
