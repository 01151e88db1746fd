#include "host/model/vm_identity.h"

#define MAX_NAME_IN_COMM 64

char *vp_vm_name_in_comm(const char *name)
{
	return g_strdelimit(vp_printable(name, MAX_NAME_IN_COMM), "/", '_');
}

char *vp_vm_name_and_pid(const struct vp_vm_identity *vm)
{
	return g_strdup_printf("%s (pid %u)", vm->name, vm->pid);
}

size_t vp_vm_length_before_pid(const char *text, uint32_t pid)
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
	g_autofree char *whole = vp_vm_name_and_pid(vm);
	g_autofree char *stem = g_strndup(word, vp_vm_length_before_pid(word, vm->pid));
	return (vm->uuid && !g_ascii_strcasecmp(word, vm->uuid)) || !g_strcmp0(word, vm->comm) ||
	       is_shown_as(vm->name, word) || is_shown_as(whole, word) ||
	       (stem[0] && (is_shown_as(vm->name, stem) || !strcmp(stem, VP_UNNAMED_VM)));
}

static bool may_be_spelling_of(const struct vp_vm_identity *vm, const char *word)
{
	g_autofree char *in_comm = vp_vm_name_in_comm(word);
	g_autofree char *with_pid = g_strdup_printf("%s-%u", in_comm, vm->pid);
	return !vm->comm && (!strcmp(vm->name, in_comm) ||
			     (!strcmp(vm->name, with_pid) && strcmp(word, VP_UNNAMED_VM) != 0));
}

enum vp_vm_match vp_vm_match(const struct vp_vm_identity *vm, const char *word)
{
	g_autofree char *whole = vp_vm_name_and_pid(vm);
	return !strcmp(word, whole)	      ? VP_MATCH_NAME_AND_PID
	       : !strcmp(word, vm->name)      ? VP_MATCH_NAME
	       : is_alias(vm, word)	      ? VP_MATCH_ALIAS
	       : may_be_spelling_of(vm, word) ? VP_MATCH_GUESS
					      : VP_MATCH_NONE;
}

GPtrArray *vp_vm_best_matches(const GPtrArray *items,
			      struct vp_vm_identity (*identity_of)(const void *item),
			      const char *word, enum vp_vm_match least)
{
	GPtrArray *best = g_ptr_array_new();
	VP_EACH(void, item, items) {
		const struct vp_vm_identity vm = identity_of(item);
		enum vp_vm_match match = vp_vm_match(&vm, word);
		if (match > least)
			g_ptr_array_set_size(best, 0);
		if (match >= least)
			g_ptr_array_add(best, item);
		least = MAX(least, match);
	}
	return best;
}
