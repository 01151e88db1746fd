#include "host/events/guest_check.h"

#include "host/events/prescan.h"

#define CONTRADICTIONS_TO_REJECT 16
/* If so many addresses say nothing of the boot, reading the recording twice is unlikely to help. */
#define AMPLE_EVIDENCE 1024
#define TIME_TO_REBOOT (10 * VP_SECOND)

struct checked_vm {
	struct vp_guest *guest;
	/* These count the present run of contradictions, and the named kernel samples before it. */
	uint64_t contradictions, named_before;
};

struct vp_guest_check {
	struct vp_guest_check_setup setup;
	struct vp_prescan *prescan;
	GHashTable *vms; /* by pid */
};

int vp_guest_check_start(const struct vp_guest_check_setup *setup, struct vp_guest_check **out,
			 struct vp_error *err)
{
	struct vp_guest_check check = { .setup = *setup };
	VP_TRY(vp_prescan_start(setup->reader, &check.prescan, err));
	check.vms = g_hash_table_new_full(NULL, NULL, NULL, g_free);
	*out = g_memdup2(&check, sizeof(check));
	return 0;
}

void vp_guest_check_free(struct vp_guest_check *c)
{
	if (!c)
		return;
	vp_prescan_free(c->prescan);
	g_hash_table_unref(c->vms);
	g_free(c);
}

int vp_guest_check_may_have_samples(struct vp_guest_check *c, struct vp_error *err)
{
	if (!vp_prescan_has_guests(c->prescan))
		VP_TRY(vp_prescan_complete(c->prescan, err));
	return vp_prescan_has_guests(c->prescan) || !vp_prescan_is_complete(c->prescan);
}

static void reject(struct vp_guest_check *c, struct vp_guest *guest, const struct vp_boot *boot)
{
	vp_boot_info(boot)->is_rejected = true;
	vp_model_touch(c->setup.model);
	vp_guest_add_problem(
		guest, VP_PROBLEM_SYMBOLS,
		"its kernel symbols are from another boot or another VM: its samples do "
		"not fit that kernel. Take them while the guest is up in the recorded boot");
}

void vp_guest_check_note_unnamed(struct vp_guest_check *c, uint32_t pid, const struct vp_boot *boot,
				 uint64_t ip, uint64_t time)
{
	if (!vp_boot_contradicts(boot, ip, time))
		return;
	struct checked_vm *vm = g_hash_table_lookup(c->vms, GUINT_TO_POINTER(pid));
	uint64_t named = vp_stats_of(c->setup.stats, vm->guest)->kernel[VP_NAMED];
	if (!vp_boot_is_refuted(CONTRADICTIONS_TO_REJECT, named - vm->named_before)) {
		vm->contradictions = 0;
		vm->named_before = named;
	}
	if (++vm->contradictions >= CONTRADICTIONS_TO_REJECT) {
		vm->contradictions = 0;
		reject(c, vm->guest, boot);
	}
}

static int refuse_unassigned_file(struct vp_guest_check *c, uint32_t new_pid, struct vp_error *err)
{
	const char *file = vp_copied_unassigned(c->setup.copied);
	if (!file)
		return 0;
	VP_TRY(vp_prescan_complete(c->prescan, err));
	g_autoptr(GArray) pids = vp_prescan_vms(c->prescan);
	if (pids->len <= 1 && !g_hash_table_size(c->vms))
		return 0;
	if (pids->len <= 1) {
		g_autoptr(GList) earlier = g_hash_table_get_keys(c->vms);
		const uint32_t both[] = { earlier ? GPOINTER_TO_UINT(earlier->data) : 0, new_pid };
		g_array_set_size(pids, 0);
		g_array_append_vals(pids, both, 2);
	}
	g_autoptr(GString) list = g_string_new(NULL);
	for (guint i = 0; i < pids->len; i++)
		g_string_append_printf(list, "%s%u", i ? ", " : "",
				       g_array_index(pids, uint32_t, i));
	return vp_error_set(
		err, EINVAL,
		"%s has several VMs, and %s is from one. Say which, as in %s,%u. Their pids: %s",
		vp_reader_info(c->setup.reader)->name, file, file, g_array_index(pids, uint32_t, 0),
		list->str);
}

/* Returns whether only the samples can show that a boot is the recorded one. A capture's clock, or
 * the guest's own recording, shows it too, but not for the time after the capture has ended. */
static bool is_assumed(const struct vp_guest_check *c, const struct vp_guest *guest,
		       const struct vp_boot *boot)
{
	const struct vp_boot_info *info = vp_boot_info(boot);
	if (!info->watched.until)
		return !vp_timeline_cpus(vp_boot_timeline(boot));
	uint64_t began = vp_prescan_first_time(c->prescan);
	bool has_ended = vp_guest_info(guest)->known.until == VP_FOREVER;
	return has_ended && info->is_timed && vp_span_has(info->life, began) &&
	       began > vp_add_sat(info->watched.until, TIME_TO_REBOOT);
}

static int check_boot(struct vp_guest_check *c, struct vp_guest *guest, uint32_t pid,
		      const struct vp_boot *boot, struct vp_error *err)
{
	struct vp_prescan *prescan = c->prescan;
	enum vp_fit fit = vp_prescan_check(prescan, pid, boot);
	bool needs_proof = is_assumed(c, guest, boot) && vp_kernel_core(vp_boot_kernel(boot));
	/* The guest may have been idle or in user code at the start of the recording. */
	if (fit == VP_FIT_UNPROVEN && needs_proof &&
	    vp_prescan_kernel_addresses(prescan, pid, boot) < AMPLE_EVIDENCE) {
		VP_TRY(vp_prescan_complete(prescan, err));
		fit = vp_prescan_check(prescan, pid, boot);
	}
	if (fit == VP_FIT_FOREIGN)
		reject(c, guest, boot);
	else if (fit == VP_FIT_UNPROVEN && needs_proof)
		vp_stats_of(c->setup.stats, guest)->boot_is_unproven = true;
	return 0;
}

static int prepare(void *check, uint32_t pid, struct vp_error *err)
{
	struct vp_guest_check *c = check;
	if (g_hash_table_contains(c->vms, GUINT_TO_POINTER(pid)))
		return 0;
	struct vp_guest *guest = vp_model_find(c->setup.model, pid);
	if (!guest)
		guest = vp_model_add_guest(c->setup.model, pid, NULL);
	if (!vp_guest_last_boot(guest) && c->setup.copied) {
		VP_TRY(refuse_unassigned_file(c, pid, err));
		const struct vp_recording_facts facts = vp_prescan_facts(c->prescan, pid);
		VP_TRY(vp_copied_load(c->setup.copied, &facts, c->setup.model, guest, err));
	}
	VP_EACH(const struct vp_boot, boot, vp_guest_boots(guest))
		VP_TRY(check_boot(c, guest, pid, boot, err));
	const struct checked_vm vm = { .guest = guest };
	g_hash_table_insert(c->vms, GUINT_TO_POINTER(pid), g_memdup2(&vm, sizeof(vm)));
	return 0;
}

static int list_vcpus(void *check, uint32_t pid, bool needs_all, GArray **tids,
		      struct vp_error *err)
{
	struct vp_guest_check *c = check;
	if (needs_all)
		VP_TRY(vp_prescan_complete(c->prescan, err));
	*tids = vp_prescan_vcpus(c->prescan, pid);
	return 0;
}

static int wait_for_guest(void *check, const struct vp_guest *guest,
			  const struct vp_location *location, uint64_t time, struct vp_error *err)
{
	const struct vp_live_guests *live = ((struct vp_guest_check *)check)->setup.live;
	return live->wait(live->context, guest, location, time, err);
}

struct vp_guest_source vp_guest_check_source(struct vp_guest_check *c)
{
	return (struct vp_guest_source){ .model = c->setup.model,
					 .resolver = c->setup.resolver,
					 .prepare = prepare,
					 .list_vcpus = list_vcpus,
					 .wait = c->setup.live ? wait_for_guest : NULL,
					 .context = c };
}
