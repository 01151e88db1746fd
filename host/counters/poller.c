#include "host/counters/poller.h"

#include "host/base/files.h"
#include "host/counters/cgroup.h"
#include "host/counters/schedstat.h"
#include "host/vm/command_line.h"
#include "host/vm/kvm.h"

#define FIRST_INTERVAL (50 * VP_MS)
/* At this many, every other reading is dropped and the interval doubles. */
#define MAX_READINGS 257
/* On a large host the interval grows, so that reading takes at most this part of one CPU. */
#define COST_DIVISOR 100
/* A quota can be set at any time. It is looked for again once the vCPUs have waited this long. */
#define WAIT_OF_NEW_QUOTA (250 * VP_MS)

/* The fields of /proc/PID/stat as proc(5) numbers them. */
enum {
	STAT_STATE = 3,
	STAT_MAJOR_FAULTS = 12,
	STAT_START_TIME = 22,
	STAT_PROCESSOR = 39,
	STAT_GUEST_TIME = 43
};

struct vcpu {
	uint32_t tid; /* 0 once it has ended, since another thread can get that number */
	uint64_t started;
	uint64_t cpu, irq_ns; /* that CPU's interrupt time at the last reading */
	struct vp_schedstat times;
};

struct vp_vm_counters {
	const struct vp_vm *vm;
	GArray *vcpus;
	bool halts_in_guest;
	GPtrArray *quotas; /* NULL if the cgroups cannot be read */
	uint64_t waited_at_last_look;
	uint64_t other_threads_ns;
	struct vp_memory_use memory;
	uint64_t swapped_in;
};

struct vp_counter_reader {
	GPtrArray *vms;
	struct vp_counters *counters;
	guint readings;

	GThread *thread;
	GAsyncQueue *stop;
};

/* libvirt gives -overcommit once for each of its settings. */
static bool halts_in_guest(uint32_t pid)
{
	g_auto(GStrv) words = vp_command_line_read(pid);
	for (char **word = words; *word && word[1]; word++)
		if (g_str_has_suffix(*word, "-overcommit") &&
		    g_regex_match_simple("(^|,)cpu-pm(=(on|yes|true|y))?(,|$)", word[1],
					 G_REGEX_RAW, 0))
			return true;
	return false;
}

struct vp_vm_counters *vp_vm_counters_new(const struct vp_vm *vm)
{
	struct vp_vm_counters *c = g_new(struct vp_vm_counters, 1);
	*c = (struct vp_vm_counters){ .vm = vm,
				      .vcpus = g_array_new(FALSE, TRUE, sizeof(struct vcpu)),
				      .halts_in_guest = halts_in_guest(vm->pid),
				      .quotas = vp_cgroup_quotas("", vm->pid, vm->vcpu_tids) };
	g_array_set_size(c->vcpus, vm->vcpu_tids->len);
	for (guint i = 0; i < c->vcpus->len; i++)
		g_array_index(c->vcpus, struct vcpu, i).tid =
			g_array_index(vm->vcpu_tids, uint32_t, i);
	return c;
}

void vp_vm_counters_free(struct vp_vm_counters *c)
{
	if (!c)
		return;
	g_clear_pointer(&c->quotas, g_ptr_array_unref);
	g_array_unref(c->vcpus);
	g_free(c);
}

static uint64_t ns_of_ticks(uint64_t ticks)
{
	return ticks * (VP_SECOND / (uint64_t)sysconf(_SC_CLK_TCK));
}

/* Returns the start of a word among those that single spaces part, or "". */
static const char *word_at(const char *text, unsigned index)
{
	for (; text && *text && index; index--)
		text = strchr(text + 1, ' ');
	return text ? text + (*text == ' ') : "";
}

static uint64_t number_at(const char *text, unsigned index)
{
	return g_ascii_strtoull(word_at(text, index), NULL, 10);
}

/* The name, which is the second field, may hold anything. */
static const char *stat_field(const char *stat, unsigned number)
{
	return word_at(strrchr(stat, ')'), number - 2);
}

static uint64_t stat_number(const char *stat, unsigned number)
{
	return number_at(stat_field(stat, number), 0);
}

static uint64_t status_number(const char *status, const char *label)
{
	const char *line = status ? strstr(status, label) : NULL;
	return line ? g_ascii_strtoull(line + strlen(label), NULL, 10) : 0;
}

void vp_reading_add_host(GArray *reading, const char *stat)
{
	enum {
		IDLE = 3,
		IOWAIT,
		IRQ,
		SOFTIRQ,
		STEAL
	};
	if (!g_str_has_prefix(stat, "cpu  "))
		return;
	const char *all = stat + strlen("cpu  ");
	uint64_t cpus = 0;
	for (const char *line = stat; (line = strstr(line + 1, "\ncpu")); cpus++) {
		uint32_t cpu = (uint32_t)number_at(line + strlen("\ncpu"), 0);
		/* No tick falls into an interrupt's handler, so only CONFIG_IRQ_TIME_ACCOUNTING
		 * gives those any time. Only then is it taken from the thread that they interrupt.
		 */
		if (number_at(all, IRQ))
			vp_reading_put(reading, 0, cpu + 1, VP_COUNTER_HOST_IRQ,
				       ns_of_ticks(number_at(line, 1 + IRQ) +
						   number_at(line, 1 + SOFTIRQ)));
	}
	vp_reading_put(reading, 0, 0, VP_COUNTER_HOST_CPUS, cpus);
	vp_reading_put(
		reading, 0, 0, VP_COUNTER_HOST_IDLE,
		ns_of_ticks(number_at(all, IDLE) + number_at(all, IOWAIT) + number_at(all, STEAL)));
}

GArray *vp_reading_new(void)
{
	GArray *reading = g_array_new(FALSE, FALSE, sizeof(struct vp_counter_value));
	vp_reading_put(reading, 0, 0, VP_COUNTER_TIME, vp_now());
	g_autofree char *stat = vp_read_text("/proc", "stat");
	vp_reading_add_host(reading, stat ? stat : "");
	vp_reading_put(reading, 0, 0, VP_COUNTER_PROFILER, vp_clock_ns(CLOCK_PROCESS_CPUTIME_ID));
	return reading;
}

/* The host's values follow the time. */
static uint64_t irq_time_of(const GArray *reading, uint64_t cpu)
{
	for (guint i = 1; i < reading->len; i++) {
		const struct vp_counter_value *v =
			&g_array_index(reading, struct vp_counter_value, i);
		if (v->counter != VP_COUNTER_HOST_IRQ)
			break;
		if (v->tid == cpu + 1)
			return v->value;
	}
	return 0;
}

static void read_vcpu(struct vcpu *vcpu, uint32_t pid, GArray *reading)
{
	g_autofree char *task = g_strdup_printf("/proc/%u/task/%u", pid, vcpu->tid);
	g_autofree char *stat = vp_read_text(task, "stat");
	if (!stat || (vcpu->started && vcpu->started != stat_number(stat, STAT_START_TIME))) {
		vcpu->tid = stat || access(task, F_OK) < 0 ? 0 : vcpu->tid;
		return;
	}
	vcpu->started = stat_number(stat, STAT_START_TIME);
	bool is_runnable = *stat_field(stat, STAT_STATE) == 'R';
	/* This file costs the most, and tells nothing new of a thread that sleeps. */
	g_autofree char *status = is_runnable ? vp_read_text(task, "status") : NULL;
	g_autofree char *schedstat = vp_read_text(task, "schedstat");
	const struct vp_schedstat_reading now = {
		/* On a busy host that can be long after the reading began. */
		.time = vp_now(),
		.ns = { number_at(schedstat, 0), number_at(schedstat, 1) },
		.arrivals = number_at(schedstat, 2),
		.guest_ns = ns_of_ticks(stat_number(stat, STAT_GUEST_TIME)),
		.is_runnable = status,
		.sleeps = status_number(status, "\nvoluntary_ctxt_switches:"),
		.preemptions = status_number(status, "\nnonvoluntary_ctxt_switches:"),
		.irq_ns = vp_sub_sat(irq_time_of(reading, vcpu->cpu), vcpu->irq_ns),
	};
	/* A kernel that keeps no such statistics gives zeros. */
	if (!now.ns[VP_SCHED_RUN])
		return;
	vp_schedstat_update(&vcpu->times, &now);
	vcpu->cpu = stat_number(stat, STAT_PROCESSOR);
	vcpu->irq_ns = irq_time_of(reading, vcpu->cpu);
	vp_reading_put(reading, pid, vcpu->tid, VP_COUNTER_RUN, vcpu->times.ns[VP_SCHED_RUN]);
	vp_reading_put(reading, pid, vcpu->tid, VP_COUNTER_WAIT, vcpu->times.ns[VP_SCHED_WAIT]);
	vp_reading_put(reading, pid, vcpu->tid, VP_COUNTER_GUEST, vcpu->times.guest_ns);
	vp_reading_put(reading, pid, vcpu->tid, VP_COUNTER_CPU, vcpu->cpu);
}

/* A process's clock also counts its threads that have ended, as I/O workers soon do. */
static uint64_t process_time(uint32_t pid)
{
	clockid_t clock;
	struct timespec time;
	if (clock_getcpuclockid((pid_t)pid, &clock) != 0 || clock_gettime(clock, &time) < 0)
		return 0;
	return (uint64_t)time.tv_sec * VP_SECOND + (uint64_t)time.tv_nsec;
}

/* KVM brings a page back in a worker thread, whose faults are not the VMM's. Only what is left in
 * swap shows those. */
static void read_memory(struct vp_vm_counters *c, GArray *reading)
{
	uint32_t pid = c->vm->pid;
	g_autofree char *process = g_strdup_printf("/proc/%u", pid);
	g_autofree char *stat = vp_read_text(process, "stat");
	g_autofree char *status = vp_read_text(process, "status");
	if (stat)
		vp_reading_put(reading, pid, 0, VP_COUNTER_MAJOR_FAULTS,
			       stat_number(stat, STAT_MAJOR_FAULTS));
	if (!status || !strstr(status, "\nVmSwap:"))
		return;
	const struct vp_memory_use now = { status_number(status, "\nVmSwap:") << 10,
					   status_number(status, "\nVmRSS:") << 10 };
	c->swapped_in += vp_swapped_in(c->memory, now);
	c->memory = now;
	vp_reading_put(reading, pid, 0, VP_COUNTER_SWAPPED_IN, c->swapped_in);
	vp_reading_put(reading, pid, 0, VP_COUNTER_BECAME_RESIDENT, now.resident);
}

/* A cgroup whose quota is lifted stays in the list, so that the sum does not fall. */
static void add_new_quotas(struct vp_vm_counters *c)
{
	g_autoptr(GPtrArray) found = vp_cgroup_quotas("", c->vm->pid, c->vm->vcpu_tids);
	for (guint i = 0; found && i < found->len; i++)
		if (!g_ptr_array_find_with_equal_func(c->quotas, found->pdata[i], g_str_equal,
						      NULL))
			g_ptr_array_add(c->quotas, g_strdup(found->pdata[i]));
}

static void read_throttling(struct vp_vm_counters *c, uint64_t waited, GArray *reading)
{
	if (vp_sub_sat(waited, c->waited_at_last_look) >= WAIT_OF_NEW_QUOTA) {
		add_new_quotas(c);
		c->waited_at_last_look = waited;
	}
	uint64_t throttled;
	if (vp_cgroup_throttled(c->quotas, &throttled)) {
		vp_reading_put(reading, c->vm->pid, 0, VP_COUNTER_THROTTLED, throttled);
		return;
	}
	g_ptr_array_set_size(c->quotas, 0);
	add_new_quotas(c);
}

void vp_vm_counters_read(struct vp_vm_counters *c, GArray *reading)
{
	const struct vp_vm *vm = c->vm;
	/* The vCPUs are read later, so none of their time is left over for the other threads. */
	uint64_t others = process_time(vm->pid), waited = 0, value;
	bool has_others = others;
	for (guint i = 0; i < c->vcpus->len; i++) {
		struct vcpu *vcpu = &g_array_index(c->vcpus, struct vcpu, i);
		if (vcpu->tid)
			read_vcpu(vcpu, vm->pid, reading);
		waited += vcpu->times.ns[VP_SCHED_WAIT];
		others = vp_sub_sat(others, vcpu->times.last.ns[VP_SCHED_RUN]);
	}
	c->other_threads_ns = MAX(c->other_threads_ns, others);
	if (has_others)
		vp_reading_put(reading, vm->pid, 0, VP_COUNTER_OTHER_THREADS, c->other_threads_ns);
	if (c->halts_in_guest)
		vp_reading_put(reading, vm->pid, 0, VP_COUNTER_HALTS_IN_GUEST, 1);
	if (c->quotas)
		read_throttling(c, waited, reading);
	read_memory(c, reading);
	for (enum vp_counter counter = VP_COUNTER_EXITS; counter <= VP_COUNTER_IRQ_EXITS; counter++)
		if (vp_kvm_counter(vm->kvm_directory, vp_counter_name(counter), &value))
			vp_reading_put(reading, vm->pid, 0, counter, value);
}

static void read_all(struct vp_counter_reader *r)
{
	g_autoptr(GArray) reading = vp_reading_new();
	VP_EACH(struct vp_vm_counters, vm, r->vms)
		vp_vm_counters_read(vm, reading);
	vp_counters_add(r->counters, reading);
	r->readings++;
}

static void *keep_reading(void *reader)
{
	struct vp_counter_reader *r = reader;
	uint64_t interval = FIRST_INTERVAL, cost = 0;
	while (!g_async_queue_timeout_pop(r->stop, MAX(interval, cost * COST_DIVISOR) / 1000)) {
		uint64_t before = vp_clock_ns(CLOCK_THREAD_CPUTIME_ID);
		read_all(r);
		cost = vp_clock_ns(CLOCK_THREAD_CPUTIME_ID) - before;
		if (r->readings == MAX_READINGS) {
			vp_counters_thin_out(r->counters);
			r->readings = r->readings / 2 + 1;
			interval = 2 * MAX(interval, cost * COST_DIVISOR);
		}
	}
	return NULL;
}

struct vp_counter_reader *vp_counter_reader_start(const GPtrArray *vms)
{
	struct vp_counter_reader *r = g_new(struct vp_counter_reader, 1);
	*r = (struct vp_counter_reader){
		.vms = g_ptr_array_new_with_free_func((GDestroyNotify)vp_vm_counters_free),
		.counters = vp_counters_new(),
		.stop = g_async_queue_new(),
	};
	VP_EACH(const struct vp_vm, vm, vms)
		if (vm->pid_is_local)
			g_ptr_array_add(r->vms, vp_vm_counters_new(vm));
	read_all(r);
	if (r->vms->len)
		r->thread = g_thread_new("counters", keep_reading, r);
	return r;
}

void vp_counter_reader_stop(struct vp_counter_reader *r)
{
	if (!r->thread)
		return;
	g_async_queue_push(r->stop, r);
	g_thread_join(g_steal_pointer(&r->thread));
	read_all(r);
}

json_object *vp_counter_reader_rows(const struct vp_counter_reader *r, clockid_t clock)
{
	uint64_t offset = clock == CLOCK_MONOTONIC_RAW ? 0 : vp_clock_ns(clock) - vp_now();
	return r->vms->len ? vp_counters_rows(r->counters, offset) : NULL;
}

void vp_counter_reader_free(struct vp_counter_reader *r)
{
	if (!r)
		return;
	g_ptr_array_unref(r->vms);
	vp_counters_free(r->counters);
	g_async_queue_unref(r->stop);
	g_free(r);
}
