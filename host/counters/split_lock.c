/* Counts the vCPUs that sleep in split_lock_warn(). Since Linux 5.19 the host makes each locked
 * access across two cache lines sleep there for 10 ms, and no counter records that. */
#include "host/base/files.h"
#include "host/base/words.h"
#include "host/counters/reader.h"

/* The state says whether the host can detect such locks. */
static void begin(struct vp_poll *poll)
{
	if (poll->state)
		return;
	g_autofree char *flags = vp_cpu_flags(poll->root);
	bool detects = vp_words_have(flags, "split_lock_detect");
	poll->state = g_memdup2(&detects, sizeof(detects));
}

static bool sleeps_for_split_lock(const char *proc, uint32_t tid)
{
	g_autofree char *task = g_strdup_printf("%s/task/%u", proc, tid);
	/* The innermost function is cheaper to read than the stack, and rules out a halt. */
	g_autofree char *innermost = vp_read_text(task, "wchan");
	if (!vp_words_match("msleep* *down* split_lock_warn*", innermost))
		return false;
	g_autofree char *stack = vp_read_text(task, "stack");
	return stack && strstr(stack, "split_lock");
}

static void read_vm(struct vp_poll *poll, const struct vp_polled_vm *vm, void **state)
{
	(void)state;
	if (!*(bool *)poll->state)
		return;
	if (geteuid() && !poll->root[0]) {
		vp_poll_unread(poll, vm->pid, VP_AREA_CPU,
			       "only root can see whether its vCPUs sleep for split locks");
		return;
	}
	uint64_t sleeping = 0;
	for (guint i = 0; i < vm->vcpu_tids->len; i++)
		sleeping +=
			sleeps_for_split_lock(vm->proc, g_array_index(vm->vcpu_tids, uint32_t, i));
	vp_reading_put(poll->reading, VP_OF_VM(vm->pid), VP_COUNTER_SPLIT_LOCKED, sleeping);
}

const struct vp_counter_reader vp_split_lock_reader = { .name = "split_lock",
							.pace = VP_PACE_FAST,
							.begin = begin,
							.read_vm = read_vm,
							.free_state = g_free };
