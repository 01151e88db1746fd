#include "host/vm/counters.h"

#include "host/base/files.h"
#include "host/vm/cgroup.h"
#include "host/vm/kvm.h"

#define FIRST_INTERVAL (50 * VP_MS)
/* At this many, every other reading is dropped and the interval doubles. */
#define MAX_READINGS 257
/* On a large host the interval grows, so that reading takes at most this part of one CPU. */
#define COST_DIVISOR 100
/* A quota can be set at any time. It is looked for again once the vCPUs have waited this long. */
#define WAIT_OF_NEW_QUOTA (250 * VP_MS)

struct vp_vm_counters {
	const struct vp_vm *vm;
	GPtrArray *quotas; /* NULL if the cgroups cannot be read */
	uint64_t waited_at_last_look;
	uint64_t in_swap, swapped_in;
};

struct vp_counter_reader {
	GPtrArray *vms;
	struct vp_counters *counters;
	guint readings;

	GThread *thread;
	GAsyncQueue *stop;
};

struct vp_vm_counters *vp_vm_counters_new(const struct vp_vm *vm)
{
	struct vp_vm_counters *c = g_new(struct vp_vm_counters, 1);
	*c = (struct vp_vm_counters){ .vm = vm,
				      .quotas = vp_cgroup_quotas("", vm->pid, vm->vcpu_tids) };
	return c;
}

void vp_vm_counters_free(struct vp_vm_counters *c)
{
	if (c && c->quotas)
		g_ptr_array_unref(c->quotas);
	g_free(c);
}

static void put(GArray *reading, uint32_t pid, uint32_t tid, enum vp_counter counter,
		uint64_t value)
{
	g_array_append_vals(reading, &(struct vp_counter_value){ pid, tid, counter, value }, 1);
}

GArray *vp_reading_new(void)
{
	GArray *reading = g_array_new(FALSE, FALSE, sizeof(struct vp_counter_value));
	put(reading, 0, 0, VP_COUNTER_TIME, vp_now());
	return reading;
}

static char *read_proc(uint32_t pid, uint32_t tid, const char *file)
{
	g_autofree char *directory = tid ? g_strdup_printf("/proc/%u/task/%u", pid, tid)
					 : g_strdup_printf("/proc/%u", pid);
	return vp_read_text(directory, file);
}

/* Gives a number among words that single spaces part. */
static bool number_at(const char *text, unsigned index, uint64_t *out)
{
	for (; text && index; index--)
		text = strchr(text + 1, ' ');
	if (text)
		*out = g_ascii_strtoull(text, NULL, 10);
	return text;
}

/* Returns how long the thread has waited. */
static uint64_t read_vcpu(GArray *reading, uint32_t pid, uint32_t tid)
{
	g_autofree char *text = read_proc(pid, tid, "schedstat");
	uint64_t run = 0, wait = 0;
	/* A kernel that keeps no such statistics gives zeros. */
	if (!text || !text[0] || !number_at(text, 0, &run) || !number_at(text, 1, &wait) || !run)
		return 0;
	put(reading, pid, tid, VP_COUNTER_RUN, run);
	put(reading, pid, tid, VP_COUNTER_WAIT, wait);
	return wait;
}

/* KVM brings a page back in a worker thread, whose faults are not the VMM's. Only what is left in
 * swap shows those. */
static void read_memory(struct vp_vm_counters *c, GArray *reading)
{
	uint32_t pid = c->vm->pid;
	g_autofree char *stat = read_proc(pid, 0, "stat");
	g_autofree char *status = read_proc(pid, 0, "status");
	uint64_t faults = 0;
	if (stat && number_at(strrchr(stat, ')'), 10, &faults))
		put(reading, pid, 0, VP_COUNTER_MAJOR_FAULTS, faults);
	const char *line = status ? strstr(status, "\nVmSwap:") : NULL;
	if (!line)
		return;
	uint64_t in_swap = g_ascii_strtoull(line + strlen("\nVmSwap:"), NULL, 10) << 10;
	c->swapped_in += vp_sub_sat(c->in_swap, in_swap);
	c->in_swap = in_swap;
	put(reading, pid, 0, VP_COUNTER_SWAPPED_IN, c->swapped_in);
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
		put(reading, c->vm->pid, 0, VP_COUNTER_THROTTLED, throttled);
		return;
	}
	g_ptr_array_set_size(c->quotas, 0);
	add_new_quotas(c);
}

void vp_vm_counters_read(struct vp_vm_counters *c, GArray *reading)
{
	const struct vp_vm *vm = c->vm;
	uint64_t waited = 0, value;
	for (guint i = 0; i < vm->vcpu_tids->len; i++)
		if (g_array_index(vm->vcpu_tids, uint32_t, i))
			waited += read_vcpu(reading, vm->pid,
					    g_array_index(vm->vcpu_tids, uint32_t, i));
	if (c->quotas)
		read_throttling(c, waited, reading);
	read_memory(c, reading);
	for (enum vp_counter counter = VP_COUNTER_EXITS; counter <= VP_COUNTER_MMIO_EXITS;
	     counter++)
		if (vp_kvm_counter(vm->kvm_directory, vp_counter_name(counter), &value))
			put(reading, vm->pid, 0, counter, value);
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
