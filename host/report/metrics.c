/* A label's values are the VMs that run, or come from a short list. The one text that a guest
 * chooses is its kernel's release, and that is taken once, so no guest can multiply the series. */
#include "host/report/metrics.h"

#include "host/analysis/parties.h"
#include "host/findings/findings.h"
#include "host/findings/gauges.h"

enum total {
	/* The first four are the states of a vCPU. */
	TOTAL_POLLING = VP_VCPU_UNKNOWN,
	TOTAL_THROTTLED,
	TOTAL_OTHER_THREADS,
	TOTAL_EXITS,
	TOTALS
};

static const struct counter {
	const char *name, *help; /* no help where it is of the family before */
	const char *label;
} counters[TOTALS] = {
	[VP_VCPU_GUEST] = { "vcpu_seconds_total", "Time of a VM's vCPUs in each state.",
			    ",state=\"guest\"" },
	[VP_VCPU_HOST] = { "vcpu_seconds_total", NULL, ",state=\"host\"" },
	[VP_VCPU_WAITING] = { "vcpu_seconds_total", NULL, ",state=\"steal\"" },
	[VP_VCPU_ASLEEP] = { "vcpu_seconds_total", NULL, ",state=\"asleep\"" },
	[TOTAL_POLLING] = { "vcpu_halt_polling_seconds_total",
			    "The part of the state host in which KVM polled for a wake-up.", "" },
	[TOTAL_THROTTLED] = { "vcpu_throttled_seconds_total",
			      "The part of the state steal that a CPU quota caused.", "" },
	[TOTAL_OTHER_THREADS] = { "vmm_cpu_seconds_total",
				  "CPU time of a VM's threads other than its vCPUs.", "" },
	[TOTAL_EXITS] = { "exits_total", "Exits of a VM's vCPUs.", "" },
};

struct series {
	const struct vp_vm_times *vm; /* of the latest window */
	char *label, *kernel;	      /* as they are written */
	struct vp_figure totals[TOTALS];
};

struct vp_metrics {
	GHashTable *by_pid;
	uint64_t lost_records;
};

static void free_series(void *series)
{
	g_free(((struct series *)series)->label);
	g_free(((struct series *)series)->kernel);
	g_free(series);
}

static GHashTable *new_table(void)
{
	return g_hash_table_new_full(NULL, NULL, NULL, free_series);
}

struct vp_metrics *vp_metrics_new(void)
{
	return g_memdup2(&(struct vp_metrics){ new_table(), 0 }, sizeof(struct vp_metrics));
}

void vp_metrics_free(struct vp_metrics *m)
{
	if (m)
		g_hash_table_unref(m->by_pid);
	g_free(m);
}

/* Printable text has no newline and is valid UTF-8, without which the whole file is refused. */
static char *label_value(const char *text)
{
	g_autofree char *printable = vp_printable(text, SIZE_MAX);
	GString *value = g_string_new(printable);
	g_string_replace(value, "\\", "\\\\", 0);
	g_string_replace(value, "\"", "\\\"", 0);
	return g_string_free(value, FALSE);
}

static void add_window(struct series *series, const struct vp_times *times,
		       const struct vp_vm_times *vm)
{
	struct vp_figure grown[TOTALS] = {
		[TOTAL_POLLING] = vm->halt_polling_ns,
		[TOTAL_THROTTLED] = vm->throttled_ns,
		[TOTAL_OTHER_THREADS] = vp_other_threads_ns(times, vm),
		[TOTAL_EXITS] = vm->exits,
	};
	for (enum vp_vcpu_state state = 0; state < VP_VCPU_UNKNOWN; state++)
		grown[state] = (struct vp_figure){ vp_state_is_known(vm, state), vm->ns[state] };
	for (size_t i = 0; i < TOTALS; i++) {
		series->totals[i].is_known |= grown[i].is_known;
		series->totals[i].value += grown[i].is_known ? grown[i].value : 0;
	}
	series->vm = vm;
	g_free(series->label);
	series->label = label_value(vm->vm->label);
}

/* Returns the series of the VMs that run, and forgets the others. The caller frees the array. */
static GPtrArray *update_series(struct vp_metrics *m, const struct vp_watch *watch)
{
	const struct vp_times *times = vp_watch_latest(watch)->times;
	g_autoptr(GHashTable) before = m->by_pid;
	GPtrArray *all = g_ptr_array_new();
	m->by_pid = new_table();
	VP_EACH(const struct vp_vm_times, vm, times->vms) {
		void *key = GUINT_TO_POINTER(vm->vm->pid), *known = NULL;
		if (vm->source == VP_TIMES_UNKNOWN)
			continue;
		g_hash_table_steal_extended(before, key, NULL, &known);
		struct series *series = known ? known : g_new0(struct series, 1);
		add_window(series, times, vm);
		const struct vp_guest *guest = vp_watch_guest(watch, vm->vm->pid);
		const struct vp_boot *boot = guest ? vp_guest_last_boot(guest) : NULL;
		if (!series->kernel && boot && vp_boot_info(boot)->release)
			series->kernel = label_value(vp_boot_info(boot)->release);
		g_hash_table_insert(m->by_pid, key, series);
		g_ptr_array_add(all, series);
	}
	return all;
}

static void put_family(GString *out, const char *name, const char *help)
{
	g_string_append_printf(out, "# HELP virt_perf_%s %s\n# TYPE virt_perf_%s %s\n", name, help,
			       name, g_str_has_suffix(name, "_total") ? "counter" : "gauge");
}

static void put_number(GString *out, const char *name, uint64_t value)
{
	if (strstr(name, "_seconds"))
		g_string_append_printf(out, " %" PRIu64 ".%09" PRIu64 "\n",
				       (uint64_t)(value / VP_SECOND),
				       (uint64_t)(value % VP_SECOND));
	else
		g_string_append_printf(out, " %" PRIu64 "\n", value);
}

/* `labels` follow that of the VM. Times are given in nanoseconds. */
static void put_of_vm(GString *out, const char *name, const struct series *series,
		      const char *labels, uint64_t value)
{
	g_string_append_printf(out, "virt_perf_%s{vm=\"%s\"%s}", name, series->label, labels);
	put_number(out, name, value);
}

static void put_flag(GString *out, const char *name, const struct series *series, const char *label,
		     const char *value)
{
	g_autofree char *labels = g_strdup_printf(",%s=\"%s\"", label, value);
	put_of_vm(out, name, series, labels, 1);
}

static void put_own(GString *out, const char *name, const char *help, uint64_t value)
{
	put_family(out, name, help);
	g_string_append_printf(out, "virt_perf_%s", name);
	put_number(out, name, value);
}

static void put_findings(const struct vp_metrics *m, const struct vp_times *times, GString *out)
{
	g_autoptr(GArray) findings = vp_vm_findings(times);
	g_autoptr(GString) neighbours = g_string_new(NULL);
	put_family(out, "finding", "Is 1 for each kind of finding that the last interval gave.");
	put_family(neighbours, "neighbour_info", "Whom a VM with that finding waits behind.");
	for (guint i = 0; i < findings->len; i++) {
		const struct vp_vm_finding *finding =
			&g_array_index(findings, struct vp_vm_finding, i);
		const struct series *series =
			g_hash_table_lookup(m->by_pid, GUINT_TO_POINTER(finding->vm->vm->pid));
		if (!series)
			continue;
		put_flag(out, "finding", series, "kind", finding->kind);
		if (!finding->neighbour)
			continue;
		/* The names of the host's programs have no bound. */
		g_autofree char *value = label_value(
			finding->neighbour->vm ? finding->neighbour->name : VP_HOST_LABEL);
		put_flag(neighbours, "neighbour_info", series, "neighbour", value);
	}
	g_string_append(out, neighbours->str);
}

static void put_facts(const GPtrArray *all, const struct vp_watch *watch, GString *out)
{
	put_family(out, "vcpus", "The number of a VM's vCPUs.");
	VP_EACH(const struct series, series, all)
		put_of_vm(out, "vcpus", series, "", series->vm->vcpus->len);
	put_family(out, "guest_named", "Whether the code in a chosen VM can be named.");
	VP_EACH(const struct series, series, all) {
		enum vp_names names = vp_watch_names(watch, series->vm->vm->pid);
		if (names != VP_NAMES_NOT_ASKED)
			put_of_vm(out, "guest_named", series, "", names >= VP_NAMES_KERNEL);
	}
	put_family(out, "guest_info", "What a guest first said of itself.");
	VP_EACH(const struct series, series, all)
		if (series->kernel)
			put_flag(out, "guest_info", series, "kernel", series->kernel);
}

void vp_metrics_update(struct vp_metrics *m, const struct vp_recorder *recorder, uint64_t profiles,
		       GString *out)
{
	const struct vp_watch *watch = vp_recorder_watch(recorder);
	const struct vp_window *window = vp_watch_latest(watch);
	g_autoptr(GPtrArray) all = update_series(m, watch);
	for (size_t i = 0; i < TOTALS; i++) {
		if (counters[i].help)
			put_family(out, counters[i].name, counters[i].help);
		VP_EACH(const struct series, series, all)
			if (series->totals[i].is_known)
				put_of_vm(out, counters[i].name, series, counters[i].label,
					  series->totals[i].value);
	}
	put_findings(m, window->times, out);
	put_facts(all, watch, out);
	m->lost_records += vp_gaps_lost(window->times->accounting->gaps);
	put_own(out, "lost_records_total", "Records that perf could not write in time.",
		m->lost_records);
	put_own(out, "profiles_total", "Profiles that triggers have led to.", profiles);
	put_own(out, "ring_size_bytes", "What the kept time takes on disk.",
		vp_recorder_bytes(recorder));
	put_own(out, "ring_kept_seconds", "How far back a profile would reach.",
		vp_recorder_kept(recorder));
	put_own(out, "last_interval_timestamp_seconds", "When the last interval ended.",
		window->real_until);
}
