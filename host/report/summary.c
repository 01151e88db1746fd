#include "host/report/summary.h"

#include "host/base/json.h"
#include "host/base/table.h"
#include "host/report/waits.h"

#define CULPRITS_SHOWN 3

static const char *const share_names[VP_SHARES] = { "guest_kernel", "guest_user", "vcpu_host",
						    "vhost", "other" };

static int take(const char *profile, struct vp_accounting **accounting, struct vp_error *err)
{
	VP_AUTO(vp_reader_freep) struct vp_reader *reader = NULL;
	VP_TRY(vp_reader_open(profile, &reader, err));
	VP_TRY(vp_accounting_read(reader, accounting, err));
	if (vp_gaps_lost((*accounting)->gaps))
		vp_warn("perf lost %" PRIu64 " records of %s, so samples and waiting time are "
			"missing. Record with a larger -m",
			vp_gaps_lost((*accounting)->gaps), profile);
	return vp_waits_add(reader, *accounting, err);
}

static uint64_t waited_for(const struct vp_vm_account *vm, const char *culprit)
{
	return *(const uint64_t *)g_hash_table_lookup(vm->waited_for, culprit);
}

static int by_wait(const void *a, const void *b, void *vm)
{
	int order = vp_compare(waited_for(vm, b), waited_for(vm, a));
	return order ? order : strcmp(a, b);
}

static GList *culprits_of(const struct vp_vm_account *vm)
{
	return g_list_sort_with_data(g_hash_table_get_keys(vm->waited_for), by_wait, (void *)vm);
}

static double percent(uint64_t part, uint64_t whole)
{
	return whole ? 100.0 * (double)part / (double)whole : 0;
}

static void add_waits(struct vp_table *table, const struct vp_vm_account *vm)
{
	g_autoptr(GList) culprits = culprits_of(vm);
	g_autoptr(GString) text = g_string_new(NULL);
	unsigned shown = 0;
	for (const GList *c = culprits;
	     c && shown < CULPRITS_SHOWN &&
	     (!shown || percent(waited_for(vm, c->data), vm->waited_ns) >= 1);
	     c = c->next)
		g_string_append_printf(text, "%s%s %.0f%%", shown++ ? ", " : "", (char *)c->data,
				       percent(waited_for(vm, c->data), vm->waited_ns));
	vp_table_add_duration(table, vm->waited_ns);
	vp_table_add(table, "%s", text->len ? text->str : "-");
}

int vp_summary_format(const char *profile, GString *out, struct vp_error *err)
{
	VP_AUTO(vp_accounting_freep) struct vp_accounting *accounting = NULL;
	VP_TRY(take(profile, &accounting, err));
	if (!accounting->vms->len) {
		vp_note("%s shows no VM", profile);
		return 0;
	}
	if (!accounting->event)
		vp_warn("%s has no event that samples the CPU; record cycles:HG or cpu-clock:HG "
			"too",
			profile);
	g_autofree char *headings = g_strconcat(
		"VM\t>PID\t>SAMPLES\t>CPU\t>GUEST-KERNEL\t>GUEST-USER\t>VCPU-HOST\t>VHOST\t>OTHER",
		accounting->has_switches ? "\t>WAITED\tBEHIND" : "", NULL);
	VP_AUTO(vp_table_freep) struct vp_table *table = vp_table_new(headings);
	VP_EACH(const struct vp_vm_account, vm, accounting->vms) {
		vp_table_add(table, "%s", vm->name);
		vp_table_add(table, "%u", vm->pid);
		vp_table_add(table, "%" PRIu64, vm->total.samples);
		if (accounting->has_time)
			vp_table_add_duration(table, vm->total.ns);
		else
			vp_table_add(table, "-");
		for (unsigned share = 0; share < VP_SHARES; share++)
			vp_table_add(table, "%.1f%%",
				     percent(vm->use[share].period, vm->total.period));
		if (accounting->has_switches)
			add_waits(table, vm);
	}
	vp_table_format(table, out);
	return 0;
}

/* `field` is the offset of a number in struct vp_use. */
static json_object *shares_json(const struct vp_vm_account *vm, size_t field)
{
	json_object *shares = json_object_new_object();
	vp_json_set_number(shares, "total", G_STRUCT_MEMBER(uint64_t, &vm->total, field));
	for (unsigned share = 0; share < VP_SHARES; share++)
		vp_json_set_number(shares, share_names[share],
				   G_STRUCT_MEMBER(uint64_t, &vm->use[share], field));
	return shares;
}

static json_object *waits_json(const struct vp_vm_account *vm)
{
	json_object *waits = json_object_new_object(), *behind = json_object_new_array();
	vp_json_set_number(waits, "time_ns", vm->waited_ns);
	json_object_object_add(waits, "behind", behind);
	g_autoptr(GList) culprits = culprits_of(vm);
	for (const GList *c = culprits; c; c = c->next) {
		json_object *culprit = json_object_new_object();
		vp_json_set_text(culprit, "name", c->data);
		vp_json_set_number(culprit, "time_ns", waited_for(vm, c->data));
		json_object_array_add(behind, culprit);
	}
	return waits;
}

int vp_summary_json(const char *profile, json_object **out, struct vp_error *err)
{
	VP_AUTO(vp_accounting_freep) struct vp_accounting *accounting = NULL;
	VP_TRY(take(profile, &accounting, err));
	g_autoptr(json_object) rows = json_object_new_array();
	VP_EACH(const struct vp_vm_account, vm, accounting->vms) {
		json_object *row = json_object_new_object();
		vp_json_set_text(row, "vm", vm->name);
		vp_json_set_number(row, "machine_pid", vm->pid);
		vp_json_set_text(row, "event", accounting->event);
		json_object_object_add(row, "samples",
				       shares_json(vm, offsetof(struct vp_use, samples)));
		json_object_object_add(
			row, "time_ns",
			accounting->has_time ? shares_json(vm, offsetof(struct vp_use, ns)) : NULL);
		json_object_object_add(row, "waiting",
				       accounting->has_switches ? waits_json(vm) : NULL);
		json_object_object_add(row, "period",
				       shares_json(vm, offsetof(struct vp_use, period)));
		vp_json_set_number(row, "lost_records", vp_gaps_lost(accounting->gaps));
		json_object_array_add(rows, row);
	}
	*out = g_steal_pointer(&rows);
	return 0;
}
