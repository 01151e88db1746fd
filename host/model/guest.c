#include "host/model/guest.h"

#define MAX_TASK_PROBLEMS 32 /* room for every kind that an honest agent sends */

struct vp_guest {
	struct vp_guest_info info;
	struct vp_scratch *scratch;
	GPtrArray *boots;
	struct vp_nesting *nesting;
	char *problem;
	GPtrArray *task_problems;
};

struct vp_guest *vp_guest_new(uint32_t pid, char *name, struct vp_scratch *scratch)
{
	struct vp_guest *guest = g_new(struct vp_guest, 1);
	*guest = (struct vp_guest){
		.info = { .pid = pid,
			  .name = name,
			  .vcpu_tids = g_array_new(FALSE, FALSE, sizeof(uint32_t)),
			  .mount_fd = -1,
			  .known = VP_ALWAYS },
		.scratch = scratch,
		.boots = g_ptr_array_new_with_free_func((GDestroyNotify)vp_boot_free),
		.nesting = vp_nesting_new(),
		.task_problems = g_ptr_array_new_with_free_func(g_free),
	};
	return guest;
}

void vp_guest_free(struct vp_guest *guest)
{
	g_array_unref(guest->info.vcpu_tids);
	vp_buffer_clear(&guest->info.kallsyms);
	vp_closep(&guest->info.mount_fd);
	g_free(guest->info.name);
	g_free(guest->info.given_name);
	g_free(guest->info.uuid);
	g_free(guest->info.source);
	g_ptr_array_unref(guest->boots);
	vp_nesting_free(guest->nesting);
	g_ptr_array_unref(guest->task_problems);
	g_free(guest->problem);
	g_free(guest);
}

struct vp_guest_info *vp_guest_info(const struct vp_guest *guest)
{
	return (struct vp_guest_info *)&guest->info;
}

struct vp_vm_identity vp_guest_identity(const void *guest)
{
	const struct vp_guest_info *info = vp_guest_info(guest);
	return (struct vp_vm_identity){ .pid = info->pid,
					.name = info->given_name ? info->given_name : info->name,
					.uuid = info->uuid,
					.comm = info->name };
}

struct vp_nesting *vp_guest_nesting(const struct vp_guest *guest)
{
	return guest->nesting;
}

const GPtrArray *vp_guest_boots(const struct vp_guest *guest)
{
	return guest->boots;
}

struct vp_boot *vp_guest_last_boot(const struct vp_guest *guest)
{
	for (guint i = guest->boots->len; i--;)
		if (!vp_boot_info(guest->boots->pdata[i])->is_rejected)
			return guest->boots->pdata[i];
	return NULL;
}

const struct vp_boot *vp_guest_boot_at(const struct vp_guest *guest, uint64_t time,
				       struct vp_span *same)
{
	const struct vp_boot *found = NULL;
	unsigned claims = 0;
	VP_EACH(const struct vp_boot, boot, guest->boots) {
		if (vp_span_divide(same, vp_boot_info(boot)->life, time)) {
			found = boot;
			claims++;
		}
	}
	return claims == 1 && !vp_boot_info(found)->is_rejected ? found : NULL;
}

bool vp_guest_holds_boot(const struct vp_guest *guest, uint64_t id)
{
	VP_EACH(const struct vp_boot, boot, guest->boots)
		if (vp_boot_info(boot)->id == id)
			return true;
	return false;
}

bool vp_guest_has_room_for(const struct vp_guest *guest, const struct vp_boot *boot)
{
	uint64_t bytes = 0;
	VP_EACH(const struct vp_boot, other, guest->boots)
		bytes += other != boot ? vp_boot_bytes(other) : 0;
	return bytes >> 20 < VP_MAX_OTHER_BOOTS_MIB && (boot || guest->boots->len < VP_MAX_BOOTS);
}

uint64_t vp_guest_content_bytes(const struct vp_guest *guest)
{
	uint64_t bytes = 0;
	VP_EACH(const struct vp_boot, boot, guest->boots)
		bytes += vp_dsos_content_bytes(vp_boot_dsos(boot));
	return bytes;
}

uint64_t vp_guest_symbol_bytes(const struct vp_guest *guest)
{
	uint64_t bytes = 0;
	VP_EACH(const struct vp_boot, boot, guest->boots)
		bytes += vp_kernel_symbol_bytes(vp_boot_kernel(boot)) +
			 vp_dsos_symbol_bytes(vp_boot_dsos(boot));
	return bytes;
}

uint32_t vp_vcpu_index_in(const GArray *tids, uint32_t tid)
{
	for (guint i = 0; i < tids->len; i++)
		if (g_array_index(tids, uint32_t, i) == tid)
			return i;
	return VP_NO_CPU;
}

struct vp_boot *vp_guest_add_boot(struct vp_guest *guest)
{
	if (!vp_guest_has_room_for(guest, NULL))
		return NULL;
	struct vp_boot *boot = vp_boot_new(guest->scratch);
	g_ptr_array_add(guest->boots, boot);
	guest->info.boots_seen++;
	return boot;
}

void vp_guest_resume_boot(struct vp_guest *guest, struct vp_boot *boot)
{
	guint index;
	if (g_ptr_array_find(guest->boots, boot, &index))
		g_ptr_array_add(guest->boots, g_ptr_array_steal_index(guest->boots, index));
}

void vp_guest_prune(struct vp_guest *guest, uint64_t before)
{
	/* Samples past a late guest's watermark are still to be resolved, so their time must stay.
	 */
	before = MIN(before, guest->info.known.until);
	guest->info.known.from = MAX(guest->info.known.from, before);
	vp_nesting_prune(guest->nesting, before);
	for (guint i = guest->boots->len; i--;) {
		struct vp_boot *boot = guest->boots->pdata[i];
		if (i + 1 < guest->boots->len && vp_boot_info(boot)->life.until < before)
			g_ptr_array_remove_index(guest->boots, i);
		else
			vp_boot_prune(boot, before);
	}
}

void vp_guest_add_problem(struct vp_guest *guest, enum vp_problem_kind kind, const char *format,
			  ...)
{
	va_list args;
	va_start(args, format);
	g_autofree char *raw = g_strdup_vprintf(format, args);
	va_end(args);
	g_autofree char *text = vp_printable(raw, sizeof(struct vp_error));
	if (kind == VP_PROBLEM_SYMBOLS) {
		g_free(guest->problem);
		guest->problem = g_steal_pointer(&text);
	} else if (!g_ptr_array_find_with_equal_func(guest->task_problems, text, g_str_equal,
						     NULL)) {
		if (guest->task_problems->len == MAX_TASK_PROBLEMS)
			g_ptr_array_remove_index(guest->task_problems, 0);
		g_ptr_array_add(guest->task_problems, g_steal_pointer(&text));
	}
}

void vp_guest_clear_problem(struct vp_guest *guest)
{
	g_clear_pointer(&guest->problem, g_free);
}

void vp_guest_clear_task_problems(struct vp_guest *guest)
{
	g_ptr_array_set_size(guest->task_problems, 0);
}

const char *vp_guest_problem(const struct vp_guest *guest)
{
	return guest->problem;
}

const GPtrArray *vp_guest_task_problems(const struct vp_guest *guest)
{
	return guest->task_problems;
}
