#include "host/session/finder.h"

#include "host/base/within.h"

#include <stdatomic.h>

#define FIRST_PAUSE (2 * VP_SECOND)
/* A search reads the descriptors of every process, and the XML of every domain. */
#define LONGEST_PAUSE (300 * VP_SECOND)

/* Owns all that it uses, since it may outlive the finder. */
struct search {
	struct vp_targets targets;
	uint64_t timeout;
	bool is_first;
	struct vp_handler *on_end;
	atomic_bool has_ended;
	GPtrArray *vms;
	int result;
	struct vp_error error;
};

struct vp_finder {
	struct vp_targets targets;
	uint64_t timeout;
	struct vp_handler *on_end;
	struct vp_job *job; /* NULL between searches */
	struct search *search;
	uint64_t ended_at, pause;
	bool is_out_of_date;
	GHashTable *starts; /* of each pid that a target names, at the first search */
};

static struct vp_targets copy_of(const struct vp_targets *t)
{
	return (struct vp_targets){ .uri = g_strdup(t->uri),
				    .all = t->all,
				    .domains = g_strdupv(t->domains),
				    .processes = g_strdupv(t->processes),
				    .sockets = g_strdupv(t->sockets),
				    .qga_sockets = g_strdupv(t->qga_sockets),
				    .vsocks = g_strdupv(t->vsocks) };
}

static void free_search(void *pointer)
{
	struct search *search = pointer;
	vp_targets_clear(&search->targets);
	g_clear_pointer(&search->vms, g_ptr_array_unref);
	vp_handler_unref(search->on_end);
	g_free(search);
}

static void add_found(struct search *search, const struct vp_targets *targets, bool with_bystanders)
{
	GPtrArray *found = NULL;
	if (vp_vms_find(targets, with_bystanders, search->timeout, &found, &search->error) == 0)
		g_ptr_array_extend_and_steal(search->vms, found);
}

/* A target that has gone for good must not hide the others. */
static void find_one_by_one(struct search *search)
{
	const struct vp_targets *all = &search->targets;
	search->vms = g_ptr_array_new_with_free_func((GDestroyNotify)vp_vm_free);
	for (char **name = all->domains; name && *name; name++) {
		g_auto(GStrv) one = g_strdupv((char *[]){ *name, NULL });
		add_found(search, &(struct vp_targets){ .uri = all->uri, .domains = one }, false);
	}
	add_found(search,
		  &(struct vp_targets){ .sockets = all->sockets,
					.qga_sockets = all->qga_sockets,
					.vsocks = all->vsocks },
		  false);
	add_found(search, &(struct vp_targets){ 0 }, true);
}

static void find(void *pointer)
{
	struct search *search = pointer;
	if (!search->is_first)
		vp_diagnostic_mute_thread();
	search->result =
		vp_vms_find(&search->targets, true, search->timeout, &search->vms, &search->error);
	if (search->result < 0 && !search->is_first) {
		search->result = 0;
		find_one_by_one(search);
	}
	search->has_ended = true;
	vp_handler_wake(search->on_end);
}

static bool is_same_process(struct vp_finder *f, uint32_t pid)
{
	struct vp_process_start start = { 0 };
	vp_process_start_read(pid, &start);
	if (!f->ended_at)
		g_hash_table_insert(f->starts, GUINT_TO_POINTER(pid),
				    g_memdup2(&start, sizeof(start)));
	const struct vp_process_start *first =
		g_hash_table_lookup(f->starts, GUINT_TO_POINTER(pid));
	return start.ticks == first->ticks;
}

/* Over weeks a pid is reused, and must not then choose another VM. */
static void forget_ended(struct vp_finder *f, char **targets, bool are_pids)
{
	char **kept = targets;
	for (char **target = targets; target && *target; target++) {
		uint32_t pid = (uint32_t)g_ascii_strtoull(*target, NULL, 10);
		if (!are_pids)
			g_free(vp_split_pid(*target, &pid));
		if (!pid || is_same_process(f, pid))
			*kept++ = *target;
		else
			g_free(*target);
	}
	if (kept)
		*kept = NULL;
}

static void begin_search(struct vp_finder *f)
{
	forget_ended(f, f->targets.processes, true);
	forget_ended(f, f->targets.sockets, false);
	forget_ended(f, f->targets.qga_sockets, false);
	forget_ended(f, f->targets.vsocks, false);
	f->search = g_new(struct search, 1);
	*f->search = (struct search){ .targets = copy_of(&f->targets),
				      .timeout = f->timeout,
				      .is_first = !f->ended_at,
				      .on_end = vp_handler_ref(f->on_end) };
	f->job = vp_job_start(find, f->search, free_search);
	f->is_out_of_date = false;
}

struct vp_finder *vp_finder_new(const struct vp_targets *targets, uint64_t timeout,
				struct vp_handler *on_end)
{
	struct vp_finder *f = g_new(struct vp_finder, 1);
	*f = (struct vp_finder){ .targets = copy_of(targets),
				 .timeout = timeout,
				 .on_end = on_end,
				 .starts = g_hash_table_new_full(NULL, NULL, NULL, g_free) };
	begin_search(f);
	return f;
}

void vp_finder_free(struct vp_finder *f)
{
	if (!f)
		return;
	g_clear_pointer(&f->job, vp_job_release);
	vp_targets_clear(&f->targets);
	g_hash_table_unref(f->starts);
	g_free(f);
}

void vp_finder_search_again(struct vp_finder *f)
{
	f->is_out_of_date = true;
}

void vp_finder_search_soon(struct vp_finder *f)
{
	f->pause = 0;
	f->is_out_of_date = true;
}

int vp_finder_poll(struct vp_finder *f, uint64_t now, GPtrArray **vms, struct vp_error *err)
{
	uint64_t pause = f->is_out_of_date ? MAX(f->pause, FIRST_PAUSE) : LONGEST_PAUSE;
	if (!f->job && now >= f->ended_at + pause) {
		f->pause = f->is_out_of_date ? MIN(2 * pause, LONGEST_PAUSE) : 0;
		begin_search(f);
	}
	if (!f->job || !f->search->has_ended)
		return 0;
	vp_job_wait(f->job, VP_FOREVER);
	/* The search has put what outlasts a restart in place of the ids. */
	g_strfreev(f->targets.domains);
	f->targets.domains = g_steal_pointer(&f->search->targets.domains);
	int r = f->search->result;
	*err = f->search->error;
	*vms = g_steal_pointer(&f->search->vms);
	g_clear_pointer(&f->job, vp_job_release);
	f->ended_at = now;
	return r;
}
