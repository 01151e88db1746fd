#include "host/guest/guest.h"

#define NAME_MAX_LEN 64

static void free_guest(void *pointer)
{
	struct vp_guest *guest = pointer;
	g_array_unref(guest->vcpu_tids);
	g_ptr_array_unref(guest->boots);
	vp_buffer_clear(&guest->kallsyms);
	vp_closep(&guest->mount_fd);
	g_free(guest->name);
	g_free(guest->route);
	g_free(guest->problem);
	g_free(guest->task_problem);
	g_free(guest);
}

struct vp_guests *vp_guests_new(void)
{
	struct vp_guests *guests = g_new0(struct vp_guests, 1);
	guests->list = g_ptr_array_new_with_free_func(free_guest);
	guests->scratch.fd = -1;
	return guests;
}

void vp_guests_free(struct vp_guests *guests)
{
	if (!guests)
		return;
	g_ptr_array_unref(guests->list);
	vp_closep(&guests->scratch.fd);
	g_free(guests);
}

struct vp_guest *vp_guests_find(const struct vp_guests *guests, uint32_t pid)
{
	VP_EACH(struct vp_guest, guest, guests->list)
		if (pid && guest->pid == pid)
			return guest;
	return NULL;
}

static char *distinct_name(const struct vp_guests *guests, uint32_t pid, const char *wanted)
{
	if (!wanted || !*wanted)
		return g_strdup_printf("vm-%u", pid);
	/* In a comm, the first slash ends the VM's name. */
	g_autofree char *name = g_strdelimit(vp_printable(wanted, NAME_MAX_LEN), "/", '_');
	VP_EACH(struct vp_guest, other, guests->list)
		if (!strcmp(other->name, name))
			return g_strdup_printf("%s-%u", name, pid ? pid : guests->list->len);
	return g_steal_pointer(&name);
}

struct vp_guest *vp_guests_add(struct vp_guests *guests, uint32_t pid, const char *name)
{
	struct vp_guest *guest = g_new0(struct vp_guest, 1);
	guest->pid = pid;
	guest->name = distinct_name(guests, pid, name);
	guest->vcpu_tids = g_array_new(FALSE, FALSE, sizeof(uint32_t));
	guest->boots = g_ptr_array_new_with_free_func((GDestroyNotify)vp_boot_free);
	guest->mount_fd = -1;
	g_ptr_array_add(guests->list, guest);
	return guest;
}

int vp_guests_check(const struct vp_guests *guests, struct vp_error *err)
{
	if (guests->scratch.status < 0)
		*err = guests->scratch.error;
	return guests->scratch.status;
}

void vp_guests_want_files_that_ran(const struct vp_guests *guests)
{
	VP_EACH(const struct vp_guest, guest, guests->list)
		VP_EACH(const struct vp_boot, boot, guest->boots)
			vp_boot_want_files_that_ran(boot);
}

struct vp_boot *vp_guest_last_boot(const struct vp_guest *guest)
{
	return guest->boots->len ? guest->boots->pdata[guest->boots->len - 1] : NULL;
}

struct vp_boot *vp_guest_add_boot(struct vp_guests *guests, struct vp_guest *guest)
{
	struct vp_boot *boot = vp_boot_new(&guests->scratch);
	g_ptr_array_add(guest->boots, boot);
	return boot;
}

void vp_guest_set_problem(char **problem, const char *format, ...)
{
	va_list args;
	va_start(args, format);
	g_autofree char *text = g_strdup_vprintf(format, args);
	va_end(args);
	g_free(*problem);
	*problem = vp_printable(text, sizeof(struct vp_error));
}
