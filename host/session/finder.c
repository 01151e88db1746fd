#include "host/session/finder.h"

#include "host/base/within.h"

#define FIRST_PAUSE (2 * VP_SECOND)
/* A look reads the descriptors of every process, and the XML of every domain. */
#define LONGEST_PAUSE (300 * VP_SECOND)

/* Owns all that it uses, since it may outlive the finder. */
struct look {
	struct vp_targets targets;
	uint64_t timeout;
	bool is_first;
	GPtrArray *vms;
	int result;
	struct vp_error error;
};

struct vp_finder {
	struct vp_targets targets;
	uint64_t timeout;
	struct vp_job *job; /* NULL between looks */
	struct look *look;
	uint64_t ended_at, pause;
	bool is_in_doubt;
	GHashTable *starts; /* of each pid that a target names, at the first look */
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

static void free_look(void *pointer)
{
	struct look *look = pointer;
	vp_targets_clear(&look->targets);
	g_clear_pointer(&look->vms, g_ptr_array_unref);
	g_free(look);
}

static void add_found(struct look *look, const struct vp_targets *targets, bool with_bystanders)
{
	GPtrArray *found = NULL;
	if (vp_vms_find(targets, with_bystanders, look->timeout, &found, &look->error) == 0)
		g_ptr_array_extend_and_steal(look->vms, found);
}

/* A target that has gone for good must not hide the others. */
static void find_one_by_one(struct look *look)
{
	const struct vp_targets *all = &look->targets;
	look->vms = g_ptr_array_new_with_free_func((GDestroyNotify)vp_vm_free);
	for (char **name = all->domains; name && *name; name++)
		add_found(look,
			  &(struct vp_targets){ .uri = all->uri,
						.domains = (char *[]){ *name, NULL } },
			  false);
	add_found(look,
		  &(struct vp_targets){ .sockets = all->sockets,
					.qga_sockets = all->qga_sockets,
					.vsocks = all->vsocks },
		  false);
	add_found(look, &(struct vp_targets){ 0 }, true);
}

static void find(void *pointer)
{
	struct look *look = pointer;
	if (!look->is_first)
		vp_diagnostic_mute_thread();
	look->result = vp_vms_find(&look->targets, true, look->timeout, &look->vms, &look->error);
	if (look->result < 0 && !look->is_first) {
		look->result = 0;
		find_one_by_one(look);
	}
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

static void begin_look(struct vp_finder *f)
{
	forget_ended(f, f->targets.processes, true);
	forget_ended(f, f->targets.sockets, false);
	forget_ended(f, f->targets.qga_sockets, false);
	forget_ended(f, f->targets.vsocks, false);
	f->look = g_new(struct look, 1);
	*f->look = (struct look){ .targets = copy_of(&f->targets),
				  .timeout = f->timeout,
				  .is_first = !f->ended_at };
	f->job = vp_job_start(find, f->look, free_look);
	f->is_in_doubt = false;
}

struct vp_finder *vp_finder_new(const struct vp_targets *targets, uint64_t timeout)
{
	struct vp_finder *f = g_new(struct vp_finder, 1);
	*f = (struct vp_finder){ .targets = copy_of(targets),
				 .timeout = timeout,
				 .starts = g_hash_table_new_full(NULL, NULL, NULL, g_free) };
	begin_look(f);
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

void vp_finder_doubt(struct vp_finder *f)
{
	f->is_in_doubt = true;
}

void vp_finder_encourage(struct vp_finder *f)
{
	f->pause = 0;
	f->is_in_doubt = true;
}

int vp_finder_poll(struct vp_finder *f, GPtrArray **vms, struct vp_error *err)
{
	uint64_t pause = f->is_in_doubt ? MAX(f->pause, FIRST_PAUSE) : LONGEST_PAUSE;
	if (!f->job && vp_now() >= f->ended_at + pause) {
		f->pause = f->is_in_doubt ? MIN(2 * pause, LONGEST_PAUSE) : 0;
		begin_look(f);
	}
	if (!f->job || !vp_job_wait(f->job, 0))
		return 0;
	int r = f->look->result;
	*err = f->look->error;
	*vms = g_steal_pointer(&f->look->vms);
	g_clear_pointer(&f->job, vp_job_release);
	f->ended_at = vp_now();
	return r;
}
