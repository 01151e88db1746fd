#include "host/vm/counters.h"

#include "host/base/files.h"
#include "host/profile/counters.h"
#include "host/vm/cgroup.h"
#include "host/vm/kvm.h"

#define FIRST_INTERVAL (50 * VP_MS)
/* At this many, every other reading is dropped and the interval doubles. */
#define MAX_READINGS 256
/* On a large host the interval grows, so that reading takes at most this part of one CPU. */
#define COST_DIVISOR 100

static const char *const kvm_counters[] = { VP_COUNTER_EXITS, VP_COUNTER_POLL_SUCCESS,
					    VP_COUNTER_POLL_FAIL, VP_COUNTER_IO_EXITS,
					    VP_COUNTER_MMIO_EXITS };

struct series {
	uint32_t pid, tid;
	const char *name;
	GArray *values;
};

struct watched_vm {
	const struct vp_vm *vm;
	GPtrArray *quotas;
	uint64_t in_swap, swapped_in;
};

struct vp_counter_reader {
	GArray *vms;
	GPtrArray *series; /* in the order in which a reading meets them; the first is the time */
	guint next;	   /* of the series, within a reading */
	guint readings;

	GThread *thread;
	GAsyncQueue *stop;
};

static void free_series(void *series)
{
	g_array_unref(((struct series *)series)->values);
	g_free(series);
}

static void put(struct vp_counter_reader *r, uint32_t pid, uint32_t tid, const char *name,
		bool is_known, uint64_t value)
{
	if (r->next == r->series->len) {
		const struct series series = { pid, tid, name,
					       g_array_new(FALSE, FALSE, sizeof(uint64_t)) };
		g_ptr_array_add(r->series, g_memdup2(&series, sizeof(series)));
	}
	struct series *series = r->series->pdata[r->next++];
	if (is_known && series->values->len == r->readings)
		g_array_append_val(series->values, value);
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
	g_auto(GStrv) words = text ? g_strsplit(text, " ", (int)index + 2) : NULL;
	if (!words || g_strv_length(words) <= index)
		return false;
	*out = g_ascii_strtoull(words[index], NULL, 10);
	return true;
}

static void read_vcpu(struct vp_counter_reader *r, uint32_t pid, uint32_t tid)
{
	g_autofree char *text = read_proc(pid, tid, "schedstat");
	uint64_t run = 0, wait = 0;
	/* A kernel that keeps no such statistics gives zeros. */
	bool is_known = number_at(text, 0, &run) && number_at(text, 1, &wait) && run;
	put(r, pid, tid, VP_COUNTER_RUN, is_known, run);
	put(r, pid, tid, VP_COUNTER_WAIT, is_known, wait);
}

/* KVM brings a page back in a worker thread, whose faults are not the VMM's. Only what is left in
 * swap shows those. */
static void read_memory(struct vp_counter_reader *r, struct watched_vm *w)
{
	uint32_t pid = w->vm->pid;
	g_autofree char *stat = read_proc(pid, 0, "stat");
	g_autofree char *status = read_proc(pid, 0, "status");
	uint64_t faults = 0;
	bool has_faults = stat && number_at(strrchr(stat, ')'), 10, &faults);
	put(r, pid, 0, VP_COUNTER_MAJOR_FAULTS, has_faults, faults);
	const char *line = status ? strstr(status, "\nVmSwap:") : NULL;
	uint64_t in_swap = line ? g_ascii_strtoull(line + strlen("\nVmSwap:"), NULL, 10) << 10 : 0;
	w->swapped_in += vp_sub_sat(w->in_swap, in_swap);
	w->in_swap = in_swap;
	put(r, pid, 0, VP_COUNTER_SWAPPED_IN, line, w->swapped_in);
}

static void read_vm(struct vp_counter_reader *r, struct watched_vm *w)
{
	const struct vp_vm *vm = w->vm;
	for (guint i = 0; i < vm->vcpu_tids->len; i++)
		if (g_array_index(vm->vcpu_tids, uint32_t, i))
			read_vcpu(r, vm->pid, g_array_index(vm->vcpu_tids, uint32_t, i));
	uint64_t throttled = 0;
	bool has_throttled = w->quotas && vp_cgroup_throttled(w->quotas, &throttled);
	put(r, vm->pid, 0, VP_COUNTER_THROTTLED, has_throttled, throttled);
	read_memory(r, w);
	for (size_t i = 0; i < VP_COUNT(kvm_counters); i++) {
		uint64_t value = 0;
		bool is_known = vp_kvm_counter(vm->kvm_directory, kvm_counters[i], &value);
		put(r, vm->pid, 0, kvm_counters[i], is_known, value);
	}
}

static void read_all(struct vp_counter_reader *r)
{
	r->next = 0;
	put(r, 0, 0, VP_COUNTER_TIME, true, vp_now());
	for (guint i = 0; i < r->vms->len; i++)
		read_vm(r, &g_array_index(r->vms, struct watched_vm, i));
	r->readings++;
}

/* A series that has ended must stay short of the others, or it would go on at the wrong time. */
static void thin_out(struct vp_counter_reader *r)
{
	VP_EACH(struct series, series, r->series) {
		guint kept = series->values->len / 2;
		for (guint i = 0; i < kept; i++)
			g_array_index(series->values, uint64_t, i) =
				g_array_index(series->values, uint64_t, 2 * (size_t)i);
		g_array_set_size(series->values, kept);
	}
	r->readings /= 2;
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
			thin_out(r);
			interval = 2 * MAX(interval, cost * COST_DIVISOR);
		}
	}
	return NULL;
}

struct vp_counter_reader *vp_counter_reader_start(const GPtrArray *vms)
{
	struct vp_counter_reader *r = g_new(struct vp_counter_reader, 1);
	*r = (struct vp_counter_reader){ .vms = g_array_new(FALSE, FALSE,
							    sizeof(struct watched_vm)),
					 .series = g_ptr_array_new_with_free_func(free_series),
					 .stop = g_async_queue_new() };
	VP_EACH(const struct vp_vm, vm, vms) {
		if (!vm->pid_is_local)
			continue;
		const struct watched_vm watched = {
			.vm = vm, .quotas = vp_cgroup_quotas("", vm->pid, vm->vcpu_tids)
		};
		g_array_append_val(r->vms, watched);
	}
	read_all(r);
	if (r->vms->len)
		r->thread = g_thread_new("counters", keep_reading, r);
	return r;
}

static json_object *series_json(const struct series *series, uint64_t offset)
{
	json_object *row = json_object_new_object(), *values = json_object_new_array();
	vp_json_set_number(row, "pid", series->pid);
	vp_json_set_number(row, "tid", series->tid);
	vp_json_set_text(row, "name", series->name);
	json_object_object_add(row, "values", values);
	for (guint i = 0; i < series->values->len; i++)
		json_object_array_add(values,
				      json_object_new_uint64(
					      g_array_index(series->values, uint64_t, i) + offset));
	return row;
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
	if (!r->vms->len)
		return NULL;
	json_object *rows = json_object_new_array();
	uint64_t offset = clock == CLOCK_MONOTONIC_RAW ? 0 : vp_clock_ns(clock) - vp_now();
	VP_EACH(const struct series, series, r->series)
		if (series->values->len)
			json_object_array_add(rows, series_json(series, series->pid ? 0 : offset));
	return rows;
}

void vp_counter_reader_free(struct vp_counter_reader *r)
{
	if (!r)
		return;
	for (guint i = 0; i < r->vms->len; i++)
		g_clear_pointer(&g_array_index(r->vms, struct watched_vm, i).quotas,
				g_ptr_array_unref);
	g_array_unref(r->vms);
	g_ptr_array_unref(r->series);
	g_async_queue_unref(r->stop);
	g_free(r);
}
