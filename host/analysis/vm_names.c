#include "host/analysis/vm_names.h"

#include "host/base/string_hash.h"
#include "host/model/model.h"

#define MAX_NAME 255
/* A VM without a name is called this, with its pid behind it. */
#define UNNAMED "vm"

struct vp_vm_names {
	GPtrArray *list;
	GHashTable *by_pid;
};

static char *with_pid_in_brackets(const struct vp_vm_identity *vm)
{
	return g_strdup_printf("%s (pid %u)", vm->name, vm->pid);
}

/* Returns the length of `text` without a final "-PID", or 0 if it does not end in that. */
static size_t length_before_pid(const char *text, uint32_t pid)
{
	char ending[16];
	size_t len = (size_t)g_snprintf(ending, sizeof(ending), "-%u", pid);
	return g_str_has_suffix(text, ending) ? strlen(text) - len : 0;
}

/* perf's command column has no slash, and a folded stack has no semicolon. */
static bool is_shown_as(const char *name, const char *word)
{
	g_autofree char *in_comm = vp_vm_name_in_comm(name);
	g_autofree char *folded = g_strdelimit(g_strdup(name), ";", ':');
	return !strcmp(word, name) || !strcmp(word, in_comm) || !strcmp(word, folded);
}

static bool is_alias(const struct vp_vm_identity *vm, const char *word)
{
	guint64 number;
	if (g_ascii_string_to_unsigned(word, 10, 1, UINT32_MAX, &number, NULL) && number == vm->pid)
		return true;
	g_autofree char *whole = with_pid_in_brackets(vm);
	g_autofree char *stem = g_strndup(word, length_before_pid(word, vm->pid));
	return (vm->uuid && !g_ascii_strcasecmp(word, vm->uuid)) || !g_strcmp0(word, vm->comm) ||
	       is_shown_as(vm->name, word) || is_shown_as(whole, word) ||
	       (stem[0] && (is_shown_as(vm->name, stem) || !strcmp(stem, UNNAMED)));
}

static bool may_be_spelling_of(const struct vp_vm_identity *vm, const char *word)
{
	g_autofree char *in_comm = vp_vm_name_in_comm(word);
	g_autofree char *with_pid = g_strdup_printf("%s-%u", in_comm, vm->pid);
	return !vm->comm && (!strcmp(vm->name, in_comm) ||
			     (!strcmp(vm->name, with_pid) && strcmp(word, UNNAMED) != 0));
}

enum vp_vm_match vp_vm_match(const struct vp_vm_identity *vm, const char *word)
{
	if (!strcmp(word, VP_HOST_LABEL))
		return VP_MATCH_NONE;
	g_autofree char *whole = with_pid_in_brackets(vm);
	return !strcmp(word, whole)	      ? VP_MATCH_NAME_AND_PID
	       : !strcmp(word, vm->name)      ? VP_MATCH_NAME
	       : is_alias(vm, word)	      ? VP_MATCH_ALIAS
	       : may_be_spelling_of(vm, word) ? VP_MATCH_GUESS
					      : VP_MATCH_NONE;
}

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
		vm->name = g_strdup_printf(UNNAMED "-%u", pid);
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
		count(counts, with_pid_in_brackets(vm));
	}
	return counts;
}

/* A comm, and a table of 0.2.0, call the second process of a name NAME-PID. */
static void drop_pids_from_names(struct vp_vm_names *names)
{
	g_autoptr(GHashTable) counts = count_names(names);
	VP_EACH(struct vp_vm_identity, vm, names->list) {
		g_autofree char *stem = g_strndup(vm->name, length_before_pid(vm->name, vm->pid));
		if (strcmp(stem, UNNAMED) != 0 && g_hash_table_contains(counts, stem))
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
		vm->label = is_shared ? with_pid_in_brackets(vm) : g_strdup(vm->name);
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
