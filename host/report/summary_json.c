/* The summary for programs. virt-perf-summary(1) gives the fields. */
#include "host/analysis/ranking.h"
#include "host/report/counters.h"
#include "host/report/summary.h"
#include "host/report/verdicts.h"

#define HOST_USERS_LISTED 10

/* `field` is the offset of a number in struct vp_use. */
static json_object *shares_json(const struct vp_times *times, const struct vp_vm_times *vm,
				size_t field)
{
	static const char *const names[VP_SHARES] = { "guest_kernel", "guest_user", "vcpu_host",
						      "vhost", "other" };
	json_object *shares = json_object_new_object();
	vp_json_set_number(shares, "total", G_STRUCT_MEMBER(uint64_t, &vm->vm->total, field));
	for (enum vp_share share = 0; share < VP_SHARES; share++)
		vp_json_set_number_if(shares, names[share],
				      field != offsetof(struct vp_use, ns) ||
					      vp_share_is_known(times, vm, share),
				      G_STRUCT_MEMBER(uint64_t, &vm->vm->use[share], field));
	return shares;
}

static json_object *users_json(const GArray *users, guint limit)
{
	json_object *list = json_object_new_array();
	for (guint i = 0; i < MIN(users->len, limit); i++) {
		json_object *user = json_object_new_object();
		vp_json_set_text(user, "name", g_array_index(users, struct vp_ranked, i).name);
		vp_json_set_number(user, "time_ns", g_array_index(users, struct vp_ranked, i).ns);
		json_object_array_add(list, user);
	}
	return list;
}

static json_object *waits_json(const struct vp_vm_times *vm)
{
	g_autoptr(GArray) culprits = vp_rank_ahead_of(vm);
	json_object *waits = json_object_new_object();
	vp_json_set_number(waits, "time_ns", vm->ns[VP_VCPU_WAITING]);
	json_object_object_add(waits, "behind", users_json(culprits, G_MAXUINT));
	return waits;
}

static json_object *states_json(const struct vp_vm_times *vm, const uint64_t ns[VP_VCPU_STATES])
{
	if (vm->source == VP_TIMES_UNKNOWN)
		return NULL;
	json_object *states = json_object_new_object();
	vp_json_set_number_if(states, "guest", vm->has_guest_time, ns[VP_VCPU_GUEST]);
	vp_json_set_number_if(states, "host", vm->has_guest_time, ns[VP_VCPU_HOST]);
	vp_json_set_number(states, "waiting", ns[VP_VCPU_WAITING]);
	vp_json_set_number_if(states, "asleep", vp_state_is_known(vm, VP_VCPU_ASLEEP),
			      ns[VP_VCPU_ASLEEP]);
	return states;
}

static json_object *vcpus_json(const struct vp_vm_times *vm)
{
	json_object *list = json_object_new_array();
	VP_EACH(const struct vp_vcpu_times, vcpu, vm->vcpus) {
		json_object *row = json_object_new_object();
		vp_json_set_number(row, "tid", vcpu->thread->tid);
		json_object_object_add(row, "vcpu_ns", states_json(vm, vcpu->ns));
		json_object_array_add(list, row);
	}
	return list;
}

static json_object *profiling_json(const struct vp_vm_times *vm)
{
	json_object *cost = json_object_new_object();
	vp_json_set_number_if(cost, "exits", vm->exits.is_known, vm->profiler_exits);
	vp_json_set_number_if(cost, "waiting_ns", vm->source != VP_TIMES_UNKNOWN,
			      vm->profiler_wait_ns);
	return cost;
}

static void set_samples(json_object *row, const struct vp_times *times,
			const struct vp_vm_times *vm)
{
	const struct vp_accounting *accounting = times->accounting;
	vp_json_set_text(row, "vm", vm->vm->name);
	vp_json_set_number(row, "machine_pid", vm->vm->pid);
	vp_json_set_text(row, "event", accounting->event);
	json_object_object_add(row, "samples",
			       shares_json(times, vm, offsetof(struct vp_use, samples)));
	json_object_object_add(row, "time_ns",
			       vp_sampled_time_is_known(times, vm)
				       ? shares_json(times, vm, offsetof(struct vp_use, ns))
				       : NULL);
	json_object_object_add(row, "waiting", vm->behind ? waits_json(vm) : NULL);
	json_object_object_add(row, "period",
			       shares_json(times, vm, offsetof(struct vp_use, period)));
	vp_json_set_number(row, "lost_records", accounting->lost_records);
	vp_json_set_number_if(row, "agent_ns",
			      vp_sampled_time_is_known(times, vm) && accounting->sees_guests &&
				      !accounting->not_injected,
			      vm->vm->agent.ns);
	json_object_object_add(row, "profiling", profiling_json(vm));
	g_autoptr(GArray) roles = vp_rank_roles(vm->vm);
	json_object_object_add(row, "other_threads", users_json(roles, G_MAXUINT));
}

static void set_states(json_object *row, const struct vp_times *times, const struct vp_vm_times *vm)
{
	static const char *const sources[] = { [VP_TIMES_SWITCHES] = "switches",
					       [VP_TIMES_COUNTERS] = "counters",
					       [VP_TIMES_TRACE] = "trace" };
	bool is_known = vm->source != VP_TIMES_UNKNOWN;
	vp_json_set_number(row, "window_ns", times->window_ns);
	json_object_object_add(row, "vcpu_ns", states_json(vm, vm->ns));
	vp_json_set_text(row, "vcpu_source", sources[vm->source]);
	vp_json_set_number_if(row, "unrecorded_ns", is_known, vm->ns[VP_VCPU_UNKNOWN]);
	json_object_object_add(
		row, "steal_percent",
		vp_has_states(vm)
			? json_object_new_double(100 * vp_vm_times_share(vm, VP_VCPU_WAITING))
			: NULL);
	vp_json_set_number_if(row, "halt_polling_ns", vm->halt_polling_ns.is_known,
			      vm->halt_polling_ns.value);
	vp_json_set_number_if(row, "idle_in_guest_ns", vm->idle_in_guest_ns.is_known,
			      vm->idle_in_guest_ns.value);
	vp_json_set_number_if(row, "throttled_ns", vm->throttled_ns.is_known,
			      vm->throttled_ns.value);
	vp_json_set_number_if(row, "exits", vm->exits.is_known, vm->exits.value);
	json_object_object_add(row, "vcpus", vcpus_json(vm));
}

json_object *vp_summary_json(const struct vp_times *times)
{
	json_object *rows = json_object_new_array();
	g_autoptr(GPtrArray) verdicts = vp_verdicts(times);
	g_autoptr(GArray) programs = vp_rank_host_programs(times->accounting);
	VP_EACH(const struct vp_verdict, verdict, verdicts) {
		const struct vp_vm_times *vm = verdict->vm;
		json_object *row = json_object_new_object();
		set_samples(row, times, vm);
		set_states(row, times, vm);
		json_object_object_add(
			row, "host_programs",
			users_json(programs, times->has_host ? HOST_USERS_LISTED : 0));
		vp_counters_set_json(row, vm->counters, vp_rollup_get(times->rollup, 0));
		vp_verdict_set_json(row, verdict);
		json_object_array_add(rows, row);
	}
	return rows;
}
