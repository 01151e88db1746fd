#include "host/analysis/vm_names.h"

#include "host/base/string_hash.h"

#define MAX_NAME 255

struct vp_vm_names {
	GPtrArray *list;
	GHashTable *by_pid;
};

static void free_identity(void *pointer)
{
	struct vp_vm_identity *vm = pointer;
	g_free(vm->name);
	g_free(vm->label);
	g_free(vm->uuid);
	g_free(vm->comm);
	g_free(vm);
}

struct vp_vm_names *vp_vm_names_new(void)
{
	const struct vp_vm_names names = { g_ptr_array_new_with_free_func(free_identity),
					   g_hash_table_new(NULL, NULL) };
	return g_memdup2(&names, sizeof(names));
}

void vp_vm_names_free(struct vp_vm_names *names)
{
	if (!names)
		return;
	g_hash_table_unref(names->by_pid);
	g_ptr_array_unref(names->list);
	g_free(names);
}

static char *copy_of(const char *text)
{
	return text && *text ? vp_printable(text, MAX_NAME) : NULL;
}

static void add(struct vp_vm_names *names, uint32_t pid, const char *name, const char *uuid,
		const char *comm)
{
	if (vp_vm_names_find(names, pid))
		return;
	struct vp_vm_identity *vm = g_new(struct vp_vm_identity, 1);
	*vm = (struct vp_vm_identity){ pid, copy_of(name), NULL, copy_of(uuid), copy_of(comm) };
	if (!vm->name)
		vm->name = g_strdup_printf(VP_UNNAMED_VM "-%u", pid);
	g_ptr_array_add(names->list, vm);
	g_hash_table_insert(names->by_pid, GUINT_TO_POINTER(pid), vm);
}

void vp_vm_names_add_table(struct vp_vm_names *names, const GPtrArray *table)
{
	VP_EACH(const struct vp_vm_entry, entry, table)
		add(names, entry->pid, entry->name, entry->uuid, entry->comm);
}

void vp_vm_names_add(struct vp_vm_names *names, uint32_t pid, const char *name)
{
	add(names, pid, name, NULL, NULL);
}

static void count(GHashTable *counts, char *word)
{
	guint before = GPOINTER_TO_UINT(g_hash_table_lookup(counts, word));
	g_hash_table_insert(counts, word, GUINT_TO_POINTER(before + 1));
}

/* Returns how many processes answer to each word by their names. The caller frees the table. */
static GHashTable *count_names(const struct vp_vm_names *names)
{
	GHashTable *counts = g_hash_table_new_full(vp_string_hash, g_str_equal, g_free, NULL);
	count(counts, g_strdup(VP_HOST_LABEL));
	VP_EACH(const struct vp_vm_identity, vm, names->list) {
		count(counts, g_strdup(vm->name));
		count(counts, vp_vm_name_and_pid(vm));
	}
	return counts;
}

/* A comm, and a table of 0.2.0, call the second process of a name NAME-PID. */
static void drop_pids_from_names(struct vp_vm_names *names)
{
	g_autoptr(GHashTable) counts = count_names(names);
	VP_EACH(struct vp_vm_identity, vm, names->list) {
		g_autofree char *stem =
			g_strndup(vm->name, vp_vm_length_before_pid(vm->name, vm->pid));
		if (strcmp(stem, VP_UNNAMED_VM) != 0 && g_hash_table_contains(counts, stem))
			vm->name[strlen(stem)] = '\0';
	}
}

void vp_vm_names_finish(struct vp_vm_names *names)
{
	drop_pids_from_names(names);
	g_autoptr(GHashTable) counts = count_names(names);
	VP_EACH(struct vp_vm_identity, vm, names->list) {
		bool is_shared = GPOINTER_TO_UINT(g_hash_table_lookup(counts, vm->name)) > 1;
		g_free(vm->label);
		vm->label = is_shared ? vp_vm_name_and_pid(vm) : g_strdup(vm->name);
	}
}

const struct vp_vm_identity *vp_vm_names_find(const struct vp_vm_names *names, uint32_t pid)
{
	return g_hash_table_lookup(names->by_pid, GUINT_TO_POINTER(pid));
}

const GPtrArray *vp_vm_names_all(const struct vp_vm_names *names)
{
	return names->list;
}
