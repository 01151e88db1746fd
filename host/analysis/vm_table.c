#include "host/analysis/vm_table.h"

static void free_entry(void *pointer)
{
	struct vp_vm_entry *entry = pointer;
	g_free(entry->name);
	g_free(entry->uuid);
	g_free(entry->comm);
	g_array_unref(entry->vcpu_tids);
	g_clear_pointer(&entry->idle_code, g_array_unref);
	g_free(entry);
}

GPtrArray *vp_vm_table_new(void)
{
	return g_ptr_array_new_with_free_func(free_entry);
}

struct vp_vm_entry *vp_vm_table_add(GPtrArray *table, uint32_t pid, const char *name,
				    const char *uuid, const char *comm)
{
	struct vp_vm_entry *entry = g_new(struct vp_vm_entry, 1);
	*entry = (struct vp_vm_entry){ .pid = pid,
				       .name = g_strdup(name),
				       .uuid = g_strdup(uuid),
				       .comm = g_strdup(comm),
				       .vcpu_tids = g_array_new(FALSE, FALSE, sizeof(uint32_t)) };
	g_ptr_array_add(table, entry);
	return entry;
}

struct vp_vm_entry *vp_vm_table_add_guest(GPtrArray *table, const struct vp_guest *guest)
{
	const struct vp_guest_info *info = vp_guest_info(guest);
	struct vp_vm_entry *entry =
		vp_vm_table_add(table, info->pid, info->given_name ? info->given_name : info->name,
				info->uuid, info->name);
	g_array_append_vals(entry->vcpu_tids, info->vcpu_tids->data, info->vcpu_tids->len);
	return entry;
}
