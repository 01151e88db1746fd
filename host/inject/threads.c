#include "host/inject/threads.h"

#define RECENT_THREADS 1024
#define CONTRADICTIONS_TO_REJECT 16
/* If so many addresses say nothing of the boot, reading the recording twice is unlikely to help. */
#define AMPLE_EVIDENCE 1024
#define TIME_TO_REBOOT (10 * VP_SECOND)

struct vm {
	struct vp_guest *guest;
	GHashTable *indexes; /* that its threads have been given */
	/* The present run of contradictions, and the named kernel samples before it. */
	uint64_t contradictions, named_before;
};

struct vp_threads {
	struct vp_vcpu_thread *recent[RECENT_THREADS];
	struct vp_threads_setup setup;
	GHashTable *threads, *vms;
};

static void free_vm(void *vm)
{
	g_hash_table_unref(((struct vm *)vm)->indexes);
	g_free(vm);
}

struct vp_threads *vp_threads_new(const struct vp_threads_setup *setup)
{
	struct vp_threads *t = g_new0(struct vp_threads, 1);
	t->setup = *setup;
	t->threads = g_hash_table_new_full(g_int64_hash, g_int64_equal, g_free, NULL);
	t->vms = g_hash_table_new_full(NULL, NULL, NULL, free_vm);
	return t;
}

void vp_threads_free(struct vp_threads *t)
{
	if (!t)
		return;
	g_hash_table_unref(t->threads);
	g_hash_table_unref(t->vms);
	g_free(t);
}

static void reject(struct vp_threads *t, struct vp_guest *guest, const struct vp_boot *boot)
{
	vp_boot_info(boot)->is_rejected = true;
	vp_model_touch(t->setup.model);
	vp_guest_add_problem(
		guest, VP_PROBLEM_SYMBOLS,
		"its kernel symbols are from another boot or another VM: its samples do "
		"not fit that kernel. Take them while the guest is up in the recorded boot");
}

void vp_threads_note_unnamed(struct vp_threads *t, const struct vp_vcpu_thread *thread,
			     const struct vp_boot *boot, uint64_t ip, uint64_t time)
{
	if (!vp_boot_contradicts(boot, ip, time))
		return;
	struct vm *vm = g_hash_table_lookup(t->vms, GUINT_TO_POINTER(thread->key >> 32));
	uint64_t named = thread->stats->kernel[VP_NAMED];
	if (!vp_boot_is_refuted(CONTRADICTIONS_TO_REJECT, named - vm->named_before)) {
		vm->contradictions = 0;
		vm->named_before = named;
	}
	if (++vm->contradictions >= CONTRADICTIONS_TO_REJECT) {
		vm->contradictions = 0;
		reject(t, vm->guest, boot);
	}
}

static int refuse_unassigned_file(struct vp_threads *t, uint32_t new_pid, struct vp_error *err)
{
	const char *file = vp_copied_unassigned(t->setup.copied);
	if (!file)
		return 0;
	VP_TRY(vp_prescan_complete(t->setup.prescan, err));
	g_autoptr(GArray) pids = vp_prescan_vms(t->setup.prescan);
	if (pids->len <= 1 && !g_hash_table_size(t->vms))
		return 0;
	if (pids->len <= 1) {
		g_autoptr(GList) earlier = g_hash_table_get_keys(t->vms);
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
		t->setup.input, file, file, g_array_index(pids, uint32_t, 0), list->str);
}

/* Returns whether only the samples can show that a boot is the recorded one. A capture's clock, or
 * the guest's own recording, shows it too, but not for the time after the capture has ended. */
static bool is_assumed(const struct vp_threads *t, const struct vp_guest *guest,
		       const struct vp_boot *boot)
{
	const struct vp_boot_info *info = vp_boot_info(boot);
	if (!info->watched.until)
		return !vp_timeline_cpus(vp_boot_timeline(boot));
	uint64_t began = vp_prescan_first_time(t->setup.prescan);
	bool has_ended = vp_guest_info(guest)->known.until == VP_FOREVER;
	return has_ended && info->is_timed && vp_span_has(info->life, began) &&
	       began > vp_add_sat(info->watched.until, TIME_TO_REBOOT);
}

static int check_boot(struct vp_threads *t, struct vp_guest *guest, uint32_t pid,
		      const struct vp_boot *boot, struct vp_error *err)
{
	struct vp_prescan *prescan = t->setup.prescan;
	enum vp_fit fit = vp_prescan_check(prescan, pid, boot);
	bool needs_proof = is_assumed(t, guest, boot) && vp_kernel_core(vp_boot_kernel(boot));
	/* The guest may have been idle or in user code at the start of the recording. */
	if (fit == VP_FIT_UNPROVEN && needs_proof &&
	    vp_prescan_kernel_addresses(prescan, pid, boot) < AMPLE_EVIDENCE) {
		VP_TRY(vp_prescan_complete(prescan, err));
		fit = vp_prescan_check(prescan, pid, boot);
	}
	if (fit == VP_FIT_FOREIGN)
		reject(t, guest, boot);
	else if (fit == VP_FIT_UNPROVEN && needs_proof)
		vp_stats_of(t->setup.stats, guest)->boot_is_unproven = true;
	return 0;
}

static int vm_of(struct vp_threads *t, uint32_t pid, struct vm **out, struct vp_error *err)
{
	*out = g_hash_table_lookup(t->vms, GUINT_TO_POINTER(pid));
	if (*out)
		return 0;
	struct vp_guest *guest = vp_model_find(t->setup.model, pid);
	if (!guest)
		guest = vp_model_add_guest(t->setup.model, pid, NULL);
	if (!vp_guest_last_boot(guest) && t->setup.copied) {
		VP_TRY(refuse_unassigned_file(t, pid, err));
		const struct vp_recording_facts facts = vp_prescan_facts(t->setup.prescan, pid);
		VP_TRY(vp_copied_load(t->setup.copied, &facts, t->setup.model, guest, err));
	}
	VP_EACH(const struct vp_boot, boot, vp_guest_boots(guest))
		VP_TRY(check_boot(t, guest, pid, boot, err));
	*out = g_new(struct vm, 1);
	**out = (struct vm){ .guest = guest, .indexes = g_hash_table_new(NULL, NULL) };
	g_hash_table_insert(t->vms, GUINT_TO_POINTER(pid), *out);
	return 0;
}

static uint32_t followed_cpus(const struct vp_guest *guest)
{
	uint32_t count = 0;
	VP_EACH(const struct vp_boot, boot, vp_guest_boots(guest))
		count = MAX(count, vp_timeline_cpus(vp_boot_timeline(boot)));
	return count;
}

/* A VMM starts its vCPU threads in order, so with all of them in view their rank is their index. */
static int index_by_rank(struct vp_threads *t, struct vm *vm, struct vp_vcpu_thread *thread,
			 bool *is_sure, struct vp_error *err)
{
	uint32_t cpus = followed_cpus(vm->guest);
	if (cpus > 1)
		VP_TRY(vp_prescan_complete(t->setup.prescan, err));
	g_autoptr(GArray) tids = vp_prescan_vcpus(t->setup.prescan, (uint32_t)(thread->key >> 32));
	thread->index = cpus == 1 ? 0 : vp_vcpu_index_in(tids, thread->tid);
	*is_sure = cpus == 1 || (tids->len == cpus && thread->index != VP_NO_CPU);
	if (*is_sure)
		return 0;
	if (thread->index == VP_NO_CPU ||
	    g_hash_table_contains(vm->indexes, GUINT_TO_POINTER(thread->index)))
		for (thread->index = 0;
		     thread->index < VP_MAX_CPUS &&
		     g_hash_table_contains(vm->indexes, GUINT_TO_POINTER(thread->index));)
			thread->index++;
	if (cpus > 1)
		vp_guest_add_problem(vm->guest, VP_PROBLEM_TASKS,
				     "it is unknown which thread is which vCPU, so its processes "
				     "stay unnamed; start QEMU with -name NAME,debug-threads=on");
	return 0;
}

static int add_thread(struct vp_threads *t, uint32_t pid, uint32_t tid, struct vp_vcpu_thread **out,
		      struct vp_error *err)
{
	struct vm *vm = NULL;
	VP_TRY(vm_of(t, pid, &vm, err));
	struct vp_vcpu_thread thread = {
		.key = (uint64_t)pid << 32 | tid,
		.tid = tid,
		.index = vp_vcpu_index_in(vp_guest_info(vm->guest)->vcpu_tids, tid),
		.guest = vm->guest,
		.stats = vp_stats_of(t->setup.stats, vm->guest),
	};
	bool is_sure = true;
	if (thread.index == VP_NO_CPU)
		thread.index = vp_prescan_vcpu_index(t->setup.prescan, tid);
	if (thread.index == VP_NO_CPU)
		VP_TRY(index_by_rank(t, vm, &thread, &is_sure, err));
	thread.vcpu = vp_resolver_add_vcpu(t->setup.resolver, vm->guest,
					   is_sure ? thread.index : VP_NO_CPU);
	g_hash_table_add(vm->indexes, GUINT_TO_POINTER(thread.index));
	*out = g_memdup2(&thread, sizeof(thread));
	g_hash_table_add(t->threads, *out);
	return 0;
}

struct vp_vcpu_thread *vp_threads_recent(const struct vp_threads *t, uint32_t pid, uint32_t tid)
{
	struct vp_vcpu_thread *thread = t->recent[tid % RECENT_THREADS];
	return thread && thread->key == ((uint64_t)pid << 32 | tid) ? thread : NULL;
}

int vp_threads_get(struct vp_threads *t, uint32_t pid, uint32_t tid, struct vp_vcpu_thread **out,
		   struct vp_error *err)
{
	uint64_t key = (uint64_t)pid << 32 | tid;
	struct vp_vcpu_thread *thread = vp_threads_recent(t, pid, tid);
	thread = thread ? thread : g_hash_table_lookup(t->threads, &key);
	if (!thread)
		VP_TRY(add_thread(t, pid, tid, &thread, err));
	*out = t->recent[tid % RECENT_THREADS] = thread;
	return 0;
}
