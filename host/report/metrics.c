/* A label's values are the VMs that run and their devices, or come from a short list. The one text
 * that a guest chooses is its kernel's release, and that is taken once, so no guest can multiply
 * the series. */
#include "host/report/metrics.h"

#include "host/analysis/parties.h"
#include "host/base/string_hash.h"
#include "host/counters/reading.h"
#include "host/counters/rollup.h"
#include "host/findings/verdict.h"

struct series {
	const struct vp_verdict *verdict; /* of the latest interval */
	char *label, *kernel;		  /* as they are written */
};

struct vp_metrics {
	GHashTable *by_pid;
	GHashTable *totals; /* the vp_counter_value of each sum so far, which owns its name */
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

static void free_total(void *total)
{
	g_free((char *)((struct vp_counter_value *)total)->owner.name);
	g_free(total);
}

static GHashTable *new_totals(void)
{
	return g_hash_table_new_full(vp_counter_value_hash, vp_counter_value_equal, free_total,
				     NULL);
}

struct vp_metrics *vp_metrics_new(void)
{
	return g_memdup2(&(struct vp_metrics){ new_table(), new_totals(), 0 },
			 sizeof(struct vp_metrics));
}

void vp_metrics_free(struct vp_metrics *m)
{
	if (!m)
		return;
	g_hash_table_unref(m->by_pid);
	g_hash_table_unref(m->totals);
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

/* Returns the series of the VMs that run, and forgets the others. The caller frees the array. */
static GPtrArray *update_series(struct vp_metrics *m, const struct vp_watch *watch,
				const GPtrArray *verdicts)
{
	g_autoptr(GHashTable) before = m->by_pid;
	GPtrArray *all = g_ptr_array_new();
	m->by_pid = new_table();
	VP_EACH(const struct vp_verdict, verdict, verdicts) {
		const struct vp_vm_times *vm = verdict->vm;
		void *key = GUINT_TO_POINTER(vm->vm->pid), *known = NULL;
		/* Only samples show this one so far, and it may have another name soon. */
		if (vm->source == VP_TIMES_UNKNOWN &&
		    isnan(vp_instance_value(vm->counters, VP_COUNTER_MAJOR_FAULTS)))
			continue;
		g_hash_table_steal_extended(before, key, NULL, &known);
		struct series *series = known ? known : g_new0(struct series, 1);
		series->verdict = verdict;
		g_free(series->label);
		series->label = label_value(vm->vm->label);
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

/* Returns the name of a row's metric, which the caller frees, or NULL if it has none. */
static char *metric_of(const struct vp_counter_row *row)
{
	if (row->metric)
		return row->metric[0] ? g_strdup(row->metric) : NULL;
	if (row->is_hidden || !vp_scope_rows[row->scope].has_metrics)
		return NULL;
	int len =
		(int)(strlen(row->name) - (g_str_has_suffix(row->name, "_ns") ? strlen("_ns") : 0));
	return g_strdup_printf("%.*s%s%s", len, row->name,
			       row->kind != VP_KIND_TEXT && row->unit == VP_AS_NS ? "_seconds" : "",
			       row->kind == VP_KIND_SUM	   ? "_total"
			       : row->kind == VP_KIND_TEXT ? "_info"
							   : "");
}

/* What writes the lines of one row. */
struct family {
	enum vp_counter counter;
	const char *name;
	GHashTable *before, *totals;
	GString *out;
};

/* Returns a sum's total with its latest growth, or NULL if it has never been known. */
static const struct vp_counter_value *add_growth(const struct family *f, struct vp_owner owner,
						 double grown)
{
	struct vp_counter_value key = { owner, f->counter, 0, NULL };
	void *known = NULL;
	if (!g_hash_table_steal_extended(f->before, &key, &known, NULL) && isnan(grown))
		return NULL;
	if (!known)
		key.owner.name = g_strdup(owner.name);
	struct vp_counter_value *total = known ? known : g_memdup2(&key, sizeof(key));
	total->number += (uint64_t)fmin(fmax(grown, 0), 0x1p63);
	g_hash_table_add(f->totals, total);
	return total;
}

/* `vm` is NULL for the host. */
static void put_instance(const struct family *f, const struct series *vm,
			 const struct vp_instance *instance)
{
	const struct vp_counter_row *row = &vp_counter_rows[f->counter];
	const struct vp_owner owner =
		VP_OF_NAME(vm ? vm->verdict->vm->vm->pid : 0, vp_instance_name(instance));
	double value = row->kind == VP_KIND_LEVEL ? vp_instance_last(instance, f->counter)
						  : vp_instance_value(instance, f->counter);
	const struct vp_counter_value *total =
		row->kind == VP_KIND_SUM ? add_growth(f, owner, value) : NULL;
	if (!total && (!isfinite(value) || (row->kind == VP_KIND_TEXT && value <= 0)))
		return;
	g_autoptr(GString) labels = g_string_new(NULL);
	g_autofree char *name = label_value(owner.name);
	if (vm)
		g_string_append_printf(labels, ",vm=\"%s\"", vm->label);
	if (row->scope != VP_SCOPE_VM && row->scope != VP_SCOPE_HOST)
		g_string_append_printf(labels, ",%s=\"%s\"", vp_scope_rows[row->scope].name, name);
	if (row->metric_label)
		g_string_append_printf(labels, ",%s", row->metric_label);
	if (row->kind == VP_KIND_TEXT) {
		g_autofree char *text = label_value(vp_instance_text(instance, f->counter));
		g_string_append_printf(labels, ",value=\"%s\"", text);
		value = 1;
	}
	g_string_append_printf(f->out, labels->len ? "virt_perf_%s{%s}" : "virt_perf_%s%s", f->name,
			       labels->str + (labels->len > 0));
	char number[G_ASCII_DTOSTR_BUF_SIZE];
	if (total)
		put_number(f->out, f->name, total->number);
	else
		g_string_append_printf(
			f->out, " %s\n",
			g_ascii_formatd(number, sizeof(number), "%.15g",
					strstr(f->name, "_seconds") ? value / VP_SECOND : value));
}

static void put_owner(const struct family *f, const struct series *vm,
		      const struct vp_instance *owner)
{
	enum vp_scope scope = vp_counter_rows[f->counter].scope;
	const GPtrArray *instances = vp_instance_list(owner, scope);
	if (scope == (vm ? VP_SCOPE_VM : VP_SCOPE_HOST))
		put_instance(f, vm, owner);
	VP_EACH(const struct vp_instance, instance, instances)
		put_instance(f, vm, instance);
}

/* The totals of instances that have gone are forgotten. */
static void put_counters(struct vp_metrics *m, const GPtrArray *all, const struct vp_times *times,
			 GString *out)
{
	g_autoptr(GHashTable) before = m->totals;
	m->totals = new_totals();
	g_autofree char *last = NULL;
	VP_EACH_COUNTER(counter)
	{
		char *name = metric_of(&vp_counter_rows[counter]);
		if (!name)
			continue;
		if (g_strcmp0(name, last) != 0)
			put_family(out, name, vp_counter_rows[counter].help);
		g_free(last);
		last = name;
		const struct family f = { counter, name, before, m->totals, out };
		put_owner(&f, NULL, vp_rollup_get(times->rollup, 0));
		VP_EACH(const struct series, series, all)
			put_owner(&f, series, series->verdict->vm->counters);
	}
}

/* A VM can have one kind for each of several disks, and a series must not come twice. */
static void put_findings_of(const struct series *series, GString *out, GString *neighbours)
{
	g_autoptr(GHashTable) seen =
		g_hash_table_new_full(vp_string_hash, g_str_equal, g_free, NULL);
	VP_EACH(const struct vp_vm_finding, finding, series->verdict->findings) {
		if (g_hash_table_add(seen, g_strdup(finding->kind)))
			put_flag(out, "finding", series, "kind", finding->kind);
		if (!finding->neighbour)
			continue;
		/* The names of the host's programs have no bound. */
		g_autofree char *value = label_value(
			finding->neighbour->vm ? finding->neighbour->name : VP_HOST_LABEL);
		if (g_hash_table_add(seen, g_strconcat("/", value, NULL)))
			put_flag(neighbours, "neighbour_info", series, "neighbour", value);
	}
}

static void put_verdicts(const GPtrArray *all, GString *out)
{
	g_autoptr(GString) neighbours = g_string_new(NULL);
	put_family(out, "finding", "Is 1 for each kind of finding that the last interval gave.");
	put_family(neighbours, "neighbour_info", "Whom a VM with that finding waits behind.");
	VP_EACH(const struct series, series, all)
		put_findings_of(series, out, neighbours);
	g_string_append(out, neighbours->str);
	put_family(out, "bound",
		   "Is 1 for the area that a VM works flat out, which is no finding.");
	VP_EACH(const struct series, series, all)
		if (series->verdict->bound_by)
			put_flag(out, "bound", series, "area",
				 vp_area_name(series->verdict->bound_area));
	put_family(out, "examined", "Is 1 for each area in which findings were looked for.");
	VP_EACH(const struct series, series, all)
		for (enum vp_area area = 0; area < VP_AREAS; area++)
			if (series->verdict->is_examined[area])
				put_flag(out, "examined", series, "area", vp_area_name(area));
}

static void put_facts(const GPtrArray *all, const struct vp_watch *watch, GString *out)
{
	put_family(out, "guest_named", "Whether the code in a chosen VM can be named.");
	VP_EACH(const struct series, series, all) {
		enum vp_names names = vp_watch_names(watch, series->verdict->vm->vm->pid);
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
	const struct vp_interval *interval = vp_watch_latest(watch);
	g_autoptr(GPtrArray) verdicts = vp_verdicts(interval->times);
	g_autoptr(GPtrArray) all = update_series(m, watch, verdicts);
	put_counters(m, all, interval->times, out);
	put_verdicts(all, out);
	put_facts(all, watch, out);
	m->lost_records += interval->times->accounting->lost_records;
	put_own(out, "lost_records_total", "Records that perf could not write in time.",
		m->lost_records);
	put_own(out, "profiles_total", "Profiles that triggers have led to.", profiles);
	put_own(out, "ring_size_bytes", "What the kept time takes on disk.",
		vp_recorder_bytes(recorder));
	put_own(out, "ring_kept_seconds", "How far back a profile would reach.",
		vp_recorder_kept(recorder));
	put_own(out, "last_interval_timestamp_seconds", "When the last interval ended.",
		interval->real_until);
}
