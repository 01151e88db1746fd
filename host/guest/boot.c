#include "host/guest/boot.h"

#include "host/perfdata/rounds.h"

#include "host/guest/budget.h"

#define SWITCH_SIZE 12 /* time, tid */

struct vp_boot *vp_boot_new(struct vp_scratch *scratch)
{
	struct vp_boot *boot = g_new0(struct vp_boot, 1);
	boot->life = VP_ALWAYS;
	boot->trusted_until = VP_FOREVER;
	boot->clock = vp_clock_new();
	boot->kernel = vp_kernel_new();
	boot->tasks = vp_tasks_new();
	boot->files = g_ptr_array_new_with_free_func((GDestroyNotify)vp_file_free);
	boot->cpus = g_array_new(FALSE, FALSE, sizeof(struct vp_cpu));
	boot->ran = g_hash_table_new(NULL, NULL);
	boot->scratch = scratch;
	return boot;
}

static struct vp_cpu *cpu_at(const struct vp_boot *boot, uint64_t cpu)
{
	return cpu < boot->cpus->len ? &g_array_index(boot->cpus, struct vp_cpu, cpu) : NULL;
}

void vp_boot_free(struct vp_boot *boot)
{
	for (guint i = 0; i < boot->cpus->len; i++) {
		vp_spool_free(g_array_index(boot->cpus, struct vp_cpu, i).switches);
		vp_spool_free(g_array_index(boot->cpus, struct vp_cpu, i).stacks);
	}
	g_array_unref(boot->cpus);
	g_hash_table_unref(boot->ran);
	g_ptr_array_unref(boot->files);
	vp_tasks_free(boot->tasks);
	vp_kernel_free(boot->kernel);
	vp_clock_free(boot->clock);
	g_free(boot->id);
	g_free(boot->release);
	g_free(boot->arch);
	g_free(boot);
}

bool vp_boot_has_id(const struct vp_boot *boot, const char *id)
{
	g_autofree char *printable = vp_printable(id, VP_MAX_ID);
	return !g_strcmp0(boot->id, printable);
}

bool vp_boot_trusts(const struct vp_boot *boot, uint64_t address, uint64_t time)
{
	const struct vp_region *region = vp_kernel_find(boot->kernel, address, time);
	return time < boot->trusted_until && (!region || time < region->trusted_until);
}

void vp_boot_set_cpus(struct vp_boot *boot, uint32_t count)
{
	while (boot->cpus->len < count) {
		struct vp_cpu cpu = { .switches = vp_spool_new(boot->scratch),
				      .stacks = vp_spool_new(boot->scratch) };
		g_array_append_val(boot->cpus, cpu);
	}
}

struct vp_file *vp_boot_add_file(struct vp_boot *boot, enum vp_file_kind kind, const char *path)
{
	struct vp_file *file = vp_file_new(kind, path);
	g_ptr_array_add(boot->files, file);
	return file;
}

void vp_boot_add_switch(struct vp_boot *boot, uint64_t cpu_number, uint64_t time, uint32_t tid)
{
	struct vp_cpu *cpu = cpu_at(boot, cpu_number);
	if (!cpu)
		return;
	cpu->last_switch = MAX(cpu->last_switch, time);
	uint8_t entry[SWITCH_SIZE];
	vp_store(entry, cpu->last_switch, 8);
	vp_store(entry + 8, tid, 4);
	vp_spool_append(cpu->switches, cpu->last_switch, entry, sizeof(entry));
	if (tid < VP_PID_LIMIT)
		g_hash_table_add(boot->ran, GUINT_TO_POINTER(tid));
}

void vp_boot_add_stack(struct vp_boot *boot, struct vp_stack *stack)
{
	struct vp_cpu *cpu = cpu_at(boot, stack->cpu);
	if (!cpu)
		return;
	stack->time = cpu->last_stack = MAX(cpu->last_stack, stack->time);
	VP_AUTO_BUFFER encoded = { 0 };
	vp_stack_encode(stack, &encoded);
	vp_spool_append(cpu->stacks, stack->time, encoded.data, encoded.len);
	if (stack->tid < VP_PID_LIMIT)
		g_hash_table_add(boot->ran, GUINT_TO_POINTER(stack->tid));
}

void vp_boot_apply(struct vp_boot *boot, const struct vp_task_event *event, struct vp_file *file)
{
	if (event->kind == VP_TASK_KSYMBOL_ADD)
		vp_kernel_add_generated(boot->kernel, event->name, event->start, event->len,
					event->time);
	else if (event->kind == VP_TASK_KSYMBOL_REMOVE)
		vp_kernel_remove_generated(boot->kernel, event->start, event->time);
	else if (event->kind == VP_TASK_RESET)
		vp_kernel_forget_generated(boot->kernel, event->time);
	vp_tasks_apply(boot->tasks, event, file);
}

static void apply_waiting(const void *item, void *boot)
{
	const struct vp_waiting_event *waiting = item;
	vp_boot_apply(boot, &waiting->event, waiting->file);
}

void vp_boot_apply_up_to(struct vp_boot *boot, GArray *waiting, uint64_t time)
{
	vp_rounds_deliver(waiting, time, apply_waiting, boot);
}

void vp_boot_stop_following(struct vp_boot *boot, uint64_t time)
{
	vp_tasks_apply(boot->tasks, &(struct vp_task_event){ .kind = VP_TASK_RESET, .time = time },
		       NULL);
	for (guint cpu = 0; cpu < boot->cpus->len; cpu++)
		vp_boot_add_switch(boot, cpu, time, VP_TID_UNKNOWN);
}

static size_t switches_up_to(struct vp_cursor block, uint64_t time, size_t guess)
{
	size_t count = block.left / SWITCH_SIZE;
	if (guess && guess < count && vp_load64(block.at + (guess - 1) * SWITCH_SIZE) <= time)
		for (size_t at = guess; at < MIN(count, guess + 4); at++)
			if (vp_load64(block.at + at * SWITCH_SIZE) > time)
				return at;
	return vp_upper_bound(block.at, count, SWITCH_SIZE, time);
}

uint32_t vp_boot_running(const struct vp_boot *boot, uint32_t cpu_number, uint64_t time,
			 struct vp_span *same)
{
	struct vp_cpu *cpu = cpu_at(boot, cpu_number);
	if (!cpu)
		return VP_TID_UNKNOWN;
	size_t blocks = cpu->recent_blocks;
	if (!blocks || time < vp_spool_block_key(cpu->switches, blocks - 1) ||
	    time >= vp_spool_block_key(cpu->switches, blocks))
		blocks = cpu->recent_blocks = vp_spool_blocks_up_to(cpu->switches, time);
	same->until = MIN(same->until, vp_spool_block_key(cpu->switches, blocks));
	struct vp_cursor block =
		blocks ? vp_spool_block(cpu->switches, blocks - 1) : vp_cursor_over(NULL, 0);
	size_t count = block.left / SWITCH_SIZE;
	size_t earlier = cpu->recent_switches = switches_up_to(block, time, cpu->recent_switches);
	if (!earlier)
		return VP_TID_UNKNOWN;
	const uint8_t *entry = block.at + (earlier - 1) * SWITCH_SIZE;
	vp_span_narrow(same, (struct vp_span){ vp_load64(entry),
					       earlier < count ? vp_load64(entry + SWITCH_SIZE)
							       : VP_FOREVER });
	return vp_load32(entry + 8);
}

void vp_boot_want_files_that_ran(const struct vp_boot *boot)
{
	GHashTableIter each;
	g_hash_table_iter_init(&each, boot->ran);
	for (void *tid; g_hash_table_iter_next(&each, &tid, NULL);)
		vp_tasks_want_files(boot->tasks, GPOINTER_TO_UINT(tid));
}
