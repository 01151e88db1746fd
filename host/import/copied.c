#include "host/import/copied.h"

#include <fcntl.h>

static void clear_path(void *item)
{
	g_free(*(char **)item);
}

static GArray *new_list(size_t item_size)
{
	GArray *list = g_array_new(FALSE, FALSE, (guint)item_size);
	g_array_set_clear_func(list, clear_path);
	return list;
}

struct vp_copied *vp_copied_new(void)
{
	struct vp_copied *copied = g_new0(struct vp_copied, 1);
	copied->kallsyms = new_list(sizeof(struct vp_file_for_vm));
	copied->modules = new_list(sizeof(struct vp_file_for_vm));
	copied->vmlinux = new_list(sizeof(struct vp_file_for_vm));
	copied->data = new_list(sizeof(struct vp_guest_data));
	return copied;
}

void vp_copied_free(struct vp_copied *copied)
{
	g_array_unref(copied->kallsyms);
	g_array_unref(copied->modules);
	g_array_unref(copied->vmlinux);
	g_array_unref(copied->data);
	g_free(copied->mount);
	g_free(copied);
}

/* Lists the files of all options. The paths are borrowed. */
static GArray *all_files(const struct vp_copied *copied)
{
	GArray *all = g_array_new(FALSE, FALSE, sizeof(struct vp_file_for_vm));
	const GArray *const lists[] = { copied->kallsyms, copied->modules, copied->vmlinux };
	for (size_t i = 0; i < VP_COUNT(lists); i++)
		g_array_append_vals(all, lists[i]->data, lists[i]->len);
	for (guint i = 0; i < copied->data->len; i++) {
		const struct vp_guest_data *data =
			&g_array_index(copied->data, struct vp_guest_data, i);
		struct vp_file_for_vm file = { data->path, data->pid };
		g_array_append_val(all, file);
	}
	return all;
}

static const char *file_for(const GArray *list, uint32_t pid)
{
	const char *path = NULL;
	for (guint i = 0; i < list->len; i++) {
		const struct vp_file_for_vm *file = &g_array_index(list, struct vp_file_for_vm, i);
		if (file->pid == pid || (!file->pid && !path))
			path = file->path;
	}
	return path;
}

bool vp_copied_is_empty(const struct vp_copied *copied)
{
	g_autoptr(GArray) all = all_files(copied);
	return !copied->mount && !all->len;
}

const char *vp_copied_unassigned(const struct vp_copied *copied)
{
	g_autoptr(GArray) all = all_files(copied);
	return file_for(all, 0);
}

int vp_copied_check(const struct vp_copied *copied, struct vp_error *err)
{
	if (copied->mount && !g_file_test(copied->mount, G_FILE_TEST_IS_DIR))
		return vp_error_set(
			err, ENOTDIR,
			"--guestmount %s is not a directory; it should hold PID/proc/kallsyms "
			"for the pid of each VM's process",
			copied->mount);
	g_autoptr(GArray) all = all_files(copied);
	for (guint i = 0; i < all->len; i++)
		if (access(g_array_index(all, struct vp_file_for_vm, i).path, R_OK) < 0)
			return vp_error_errno(err, "cannot read %s",
					      g_array_index(all, struct vp_file_for_vm, i).path);
	return 0;
}

void vp_copied_warn_unused(const struct vp_copied *copied, const struct vp_model *model)
{
	g_autoptr(GArray) all = all_files(copied);
	for (guint i = 0; i < all->len; i++) {
		const struct vp_file_for_vm *file = &g_array_index(all, struct vp_file_for_vm, i);
		if (file->pid && !vp_model_find(model, file->pid))
			vp_warn("%s is not used: the recording has no guest samples of pid %u",
				file->path, file->pid);
	}
}

static const struct vp_guest_data *data_for(const struct vp_copied *copied, uint32_t pid)
{
	for (guint i = 0; i < copied->data->len; i++)
		if (g_array_index(copied->data, struct vp_guest_data, i).pid == pid)
			return &g_array_index(copied->data, struct vp_guest_data, i);
	return NULL;
}

static int load_tasks(const struct vp_guest_data *data, bool has_ticks,
		      const struct vp_recording_facts *facts, struct vp_guest *guest,
		      struct vp_boot *boot, struct vp_error *err)
{
	if (!data)
		return 0;
	if (facts->has_clock || (facts->conv.multiplier && has_ticks))
		return vp_guest_data_load(data, &facts->conv, guest, boot, err);
	vp_guest_add_problem(guest, VP_PROBLEM_TASKS,
			     "the recording has no clock to join %s on; give 'perf record' "
			     "the option -k CLOCK_MONOTONIC_RAW",
			     data->path);
	return 0;
}

int vp_copied_load(const struct vp_copied *copied, const struct vp_recording_facts *facts,
		   struct vp_model *model, struct vp_guest *guest, struct vp_error *err)
{
	struct vp_guest_info *info = vp_guest_info(guest);
	g_autofree char *tree =
		copied->mount ? g_strdup_printf("%s/%u", copied->mount, info->pid) : NULL;
	info->mount_fd = tree ? open(tree, O_PATH | O_DIRECTORY | O_CLOEXEC) : -1;
	if (info->mount_fd >= 0 && !info->os.id[0])
		info->os = vp_os_release_read(info->mount_fd);
	const struct vp_kernel_files files = { .kallsyms = file_for(copied->kallsyms, info->pid),
					       .modules = file_for(copied->modules, info->pid),
					       .vmlinux = file_for(copied->vmlinux, info->pid),
					       .tree = info->mount_fd >= 0 ? tree : NULL,
					       .tree_fd = info->mount_fd };
	const struct vp_guest_data *data = data_for(copied, info->pid);
	/* `perf kvm record` only copied these from some kallsyms, so they cannot overrule one. */
	struct vp_kernel_hints hints =
		files.kallsyms || files.tree ? (struct vp_kernel_hints){ 0 } : facts->hints;
	bool has_ticks = false;
	if (data)
		VP_TRY(vp_guest_data_hints(data, &hints, &has_ticks, err));
	VP_AUTO(vp_snapshot_freep) struct vp_snapshot *snapshot = NULL;
	VP_TRY(vp_copied_kernel_load(&files, &hints, &snapshot, err));

	if (snapshot->core)
		vp_guest_clear_problem(guest);
	else if (tree)
		vp_guest_add_problem(guest, VP_PROBLEM_SYMBOLS,
				     "there is no %s/proc/kallsyms; copy the guest's there", tree);
	if (!snapshot->core && !snapshot->others->len && !data)
		return 0;
	struct vp_boot *boot = vp_guest_add_boot(guest);
	if (!boot)
		return 0;
	vp_model_touch(model);
	vp_kernel_apply(vp_boot_kernel(boot), snapshot, (struct vp_span){ 0, 0 });
	VP_TRY(load_tasks(data, has_ticks, facts, guest, boot, err));
	return vp_model_check(model, err);
}
