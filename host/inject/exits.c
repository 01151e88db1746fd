#include "host/inject/exits.h"

#include "host/inject/machines.h"
#include "host/perfdata/kvm_trace.h"
#include "host/profile/exit_table.h"

#define MAX_WAITING (1U << 19)

/* A vCPU moves between CPUs, so its exits and entries have to be put in order. */
struct crossing {
	uint64_t time, address;
	struct vp_vcpu *vcpu;
	const char *reason; /* NULL for an entry */
};

struct absence {
	uint64_t since;
	struct vp_exit_row *row; /* NULL while the vCPU is in the guest */
};

struct vp_exits {
	struct vp_injector *inj;
	struct vp_kvm_trace *trace;
	GArray *waiting;
	GHashTable *absences; /* by vCPU */
	struct vp_exit_table *table;
};

struct vp_exits *vp_exits_new(struct vp_injector *inj)
{
	struct vp_kvm_trace *trace = vp_kvm_trace_new(inj->header);
	if (!trace)
		return NULL;
	VP_EACH(const struct vp_event, event, inj->header->events)
		if (vp_kvm_trace_kind(trace, event) == VP_KVM_EXIT &&
		    (event->attr.freq || event->attr.sample_period > 1))
			vp_warn("-F or -c made perf record only some of the exits, so their counts "
				"and times are off. "
				"Give the rate to the CPU's event alone, as in -e "
				"cycles/freq=499/HG");
	struct vp_exits *exits = g_new(struct vp_exits, 1);
	*exits = (struct vp_exits){ inj, trace, g_array_new(FALSE, FALSE, sizeof(struct crossing)),
				    g_hash_table_new_full(NULL, NULL, NULL, g_free),
				    vp_exit_table_new() };
	return exits;
}

void vp_exits_free(struct vp_exits *exits)
{
	if (!exits)
		return;
	vp_kvm_trace_free(exits->trace);
	g_array_unref(exits->waiting);
	g_hash_table_unref(exits->absences);
	vp_exit_table_free(exits->table);
	g_free(exits);
}

static void name_user_function(const struct vp_injector *inj, const struct vp_map *map,
			       uint64_t address, struct vp_exit_key *key)
{
	if (!map || !map->file)
		return;
	vp_file_want(map->file);
	const struct vp_symtab *symbols =
		vp_injector_is_dry(inj) ? NULL : vp_file_symbols(map->file);
	const struct vp_symbol *symbol =
		symbols ? vp_symtab_find_offset(symbols, address - map->start + map->offset) : NULL;
	key->function = symbol ? vp_symtab_name(symbols, symbol) : NULL;
}

static struct vp_exit_key describe(const struct vp_injector *inj, const struct crossing *exit)
{
	const struct vp_vm_state *vm = exit->vcpu->vm;
	struct vp_span same = VP_ALWAYS;
	const struct vp_boot *boot = vp_vm_boot_at(vm, exit->time, &same);
	struct vp_exit_key key = { .vm = vm->guest->name,
				   .machine_pid = vm->guest->pid,
				   .reason = exit->reason,
				   .in_kernel = vp_is_kernel_address(boot ? boot->kernel : NULL,
								     exit->address) };
	if (!boot)
		return key;
	struct vp_attribution a =
		vp_vcpu_attribute(exit->vcpu, boot, exit->time, exit->address, key.in_kernel);
	key.process = a.task ? a.task->name : NULL;
	if (!key.in_kernel) {
		name_user_function(inj, a.mapping.map, exit->address, &key);
		return key;
	}
	if (!vp_boot_trusts(boot, exit->address, exit->time))
		return key;
	const struct vp_region *region = vp_kernel_find(boot->kernel, exit->address, exit->time);
	const struct vp_symbol *symbol =
		region ? vp_symtab_find(region->symbols, exit->address) : NULL;
	key.function = symbol ? vp_symtab_name(region->symbols, symbol) : NULL;
	return key;
}

static void cross(const void *item, void *context)
{
	struct vp_exits *exits = context;
	const struct crossing *crossing = item;
	struct absence *absence = g_hash_table_lookup(exits->absences, crossing->vcpu);
	if (!absence) {
		absence = g_new0(struct absence, 1);
		g_hash_table_insert(exits->absences, crossing->vcpu, absence);
	}
	if (crossing->reason) {
		struct vp_exit_key key = describe(exits->inj, crossing);
		*absence =
			(struct absence){ crossing->time, vp_exit_table_count(exits->table, &key) };
	} else if (absence->row) {
		vp_exit_row_add_time(absence->row, vp_sub_sat(crossing->time, absence->since));
		absence->row = NULL;
	}
}

void vp_exits_settle(struct vp_exits *exits, uint64_t time)
{
	vp_rounds_deliver(exits->waiting, time, cross, exits);
}

int vp_exits_note(struct vp_exits *exits, const struct vp_event *event,
		  const struct vp_record *sample, struct vp_error *err)
{
	enum vp_kvm_event kind = vp_kvm_trace_kind(exits->trace, event);
	if (kind == VP_KVM_OTHER)
		return 0;
	struct vp_sample_parts parts;
	if (!vp_sample_split(event, sample, &parts))
		return vp_reader_damaged(exits->inj->reader, sample, err);
	struct vp_origin origin = vp_sample_origin(event, sample->data);
	struct crossing crossing = { .time = origin.time };
	VP_TRY(vp_vcpu_of(exits->inj, origin.pid, origin.tid, &crossing.vcpu, err));
	struct vp_cursor raw = vp_cursor_over(sample->data + parts.raw, parts.raw_end - parts.raw);
	vp_cursor_le32(&raw);
	if (kind == VP_KVM_EXIT)
		crossing.reason = vp_kvm_trace_exit(exits->trace, raw, &crossing.address);
	g_array_append_val(exits->waiting, crossing);
	if (exits->waiting->len >= MAX_WAITING)
		vp_exits_settle(exits, VP_FOREVER);
	return 0;
}

int vp_exits_save(struct vp_exits *exits, const char *directory, struct vp_error *err)
{
	return vp_exit_table_save(exits->table, directory, err);
}
