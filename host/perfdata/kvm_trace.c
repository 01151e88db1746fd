#include "host/perfdata/kvm_trace.h"

#include "host/perfdata/trace_format.h"

#include <stdio.h>

#define MAGIC_SIZE 10
#define MAX_REASON 64
/* Naming a reason takes a call to the helper, and no CPU has this many reasons. */
#define MAX_NAMED_REASONS 512

/* What x86's kvm_exit holds for an NMI. Intel gives exceptions the same reason. */
#define ISA_VMX 1
#define ISA_SVM 2
#define VMX_EXIT_EXCEPTION_NMI 0
#define VMX_INTERRUPT_TYPE_MASK 0x700
#define VMX_INTERRUPT_TYPE_NMI 0x200
#define SVM_EXIT_NMI 0x61

#define RECENT_REASONS 251
#define MMIO_WRITE 2
#define MAX_NUMBER_FIELDS 5

static const struct tracepoint {
	const char *system, *name;
	enum vp_kvm_event kind;
	const char *number[MAX_NUMBER_FIELDS]; /* several are joined, four bits for each */
	const char *direction;
	uint64_t write; /* the direction's value for a write */
} tracepoints[] = {
	{ "kvm", "kvm_exit", VP_KVM_EXIT, { "info1" }, NULL, 1 },
	{ "kvm", "kvm_entry", VP_KVM_ENTRY, { NULL }, NULL, 1 },
	{ "kvm", "kvm_msr", VP_KVM_MSR, { "ecx" }, "write", 1 },
	{ "kvm", "kvm_mmio", VP_KVM_MMIO, { "gpa" }, "type", MMIO_WRITE },
	{ "kvm", "kvm_fast_mmio", VP_KVM_FAST_MMIO, { "gpa" }, NULL, 0 }, /* always a write */
	{ "kvm",
	  "kvm_sys_access",
	  VP_KVM_SYSREG,
	  { "Op0", "Op1", "CRn", "CRm", "Op2" },
	  "is_write",
	  1 },
	{ "kvm", "kvm_hypercall", VP_KVM_HYPERCALL, { "nr" }, NULL, 1 },
	{ "kvm", "kvm_userspace_exit", VP_KVM_USERSPACE_EXIT, { "reason" }, NULL, 1 },
	{ "kvm", "kvm_wfx_arm64", VP_KVM_WFX, { "is_wfe" }, NULL, 1 },
	{ "sched", "sched_wakeup", VP_KVM_WAKEUP, { "pid" }, NULL, 1 },
};

/* A tracepoint as the recorded kernel laid it out. */
struct format {
	const struct tracepoint *tracepoint;
	struct vp_trace_layout *layout;
	const struct vp_trace_field *number[MAX_NUMBER_FIELDS], *direction, *cpu;
};

struct vp_kvm_trace {
	uint8_t long_size;
	struct format formats[VP_COUNT(tracepoints)];
	size_t format_count;
	const struct vp_trace_layout *exit; /* may be NULL */
	struct vp_buffer exit_format;
	const struct vp_trace_field *address, *reason, *family, *interrupt;
	bool is_x86, samples_by_nmi;
	size_t raw_size;
	GHashTable *names; /* by reason and family */
	struct recent_reason {
		uint64_t key;
		const char *name;
	} recent[RECENT_REASONS];
};

static struct vp_cursor take_text(struct vp_cursor *c)
{
	return vp_cursor_take(c, vp_cursor_le64(c));
}

static const struct tracepoint *tracepoint_of(const char *system, struct vp_cursor text)
{
	for (size_t i = 0; i < VP_COUNT(tracepoints); i++) {
		char line[64];
		size_t len =
			(size_t)snprintf(line, sizeof(line), "name: %s\n", tracepoints[i].name);
		if (!strcmp(system, tracepoints[i].system) && text.at && text.left > len &&
		    !memcmp(text.at, line, len))
			return &tracepoints[i];
	}
	return NULL;
}

static void add_format(struct vp_kvm_trace *trace, const struct tracepoint *tracepoint,
		       struct vp_cursor text)
{
	struct vp_trace_layout *layout = vp_format_parse(text, trace->long_size);
	if (!layout)
		return;
	struct format *format = &trace->formats[trace->format_count++];
	*format = (struct format){ .tracepoint = tracepoint,
				   .layout = layout,
				   .cpu = vp_trace_layout_find(layout, "target_cpu") };
	for (size_t i = 0; i < MAX_NUMBER_FIELDS && tracepoint->number[i]; i++)
		format->number[i] = vp_trace_layout_find(layout, tracepoint->number[i]);
	if (tracepoint->direction)
		format->direction = vp_trace_layout_find(layout, tracepoint->direction);
	if (tracepoint->kind == VP_KVM_EXIT) {
		trace->exit = layout;
		vp_buffer_put(&trace->exit_format, text.at, text.left);
	}
}

static void parse_formats(struct vp_kvm_trace *trace, struct vp_cursor c)
{
	bool is_seen[VP_COUNT(tracepoints)] = { 0 };
	vp_cursor_bytes(&c, MAGIC_SIZE);
	vp_cursor_string(&c); /* version */
	vp_cursor_u8(&c);     /* byte order */
	trace->long_size = vp_cursor_u8(&c);
	vp_cursor_le32(&c); /* page size */
	for (int header = 0; header < 2; header++) {
		vp_cursor_string(&c);
		take_text(&c);
	}
	for (uint32_t ftrace_formats = vp_cursor_le32(&c); ftrace_formats && !c.overrun;
	     ftrace_formats--)
		take_text(&c);
	for (uint32_t systems = vp_cursor_le32(&c); systems && !c.overrun; systems--) {
		const char *system = vp_cursor_string(&c);
		for (uint32_t formats = vp_cursor_le32(&c); formats && !c.overrun; formats--) {
			struct vp_cursor text = take_text(&c);
			const struct tracepoint *tracepoint = tracepoint_of(system, text);
			if (!tracepoint || is_seen[tracepoint - tracepoints])
				continue;
			is_seen[tracepoint - tracepoints] = true;
			add_format(trace, tracepoint, text);
		}
	}
}

/* A field's name differs between architectures, and between kernels. */
static const struct vp_trace_field *field(const struct vp_trace_layout *layout, const char *name,
					  const char *other_name)
{
	const struct vp_trace_field *found = vp_trace_layout_find(layout, name);
	return found ? found : vp_trace_layout_find(layout, other_name);
}

static void find_exit_fields(struct vp_kvm_trace *trace, const struct vp_header *h)
{
	trace->address = field(trace->exit, "guest_rip", "vcpu_pc");
	trace->reason = field(trace->exit, "exit_reason", "esr_ec");
	trace->family = field(trace->exit, "isa", "ret");
	trace->interrupt = field(trace->exit, "intr_info", "info2");
	trace->is_x86 = vp_trace_layout_find(trace->exit, "isa");
	VP_EACH(const struct vp_evsel, event, h->events)
		trace->samples_by_nmi |=
			vp_kvm_trace_samples_by_nmi(trace, event) && !event->attr.exclude_guest;
	for (size_t i = 0; i < trace->exit->field_count; i++) {
		const struct vp_trace_field *f = &trace->exit->fields[i];
		trace->raw_size = MAX(trace->raw_size, (size_t)f->offset + f->size);
	}
}

struct vp_kvm_trace *vp_kvm_trace_new(const struct vp_header *h)
{
	if (!h->features[VP_FEATURE_TRACING_DATA])
		return NULL;
	struct vp_kvm_trace *trace = g_new0(struct vp_kvm_trace, 1);
	trace->names = g_hash_table_new_full(g_int64_hash, g_int64_equal, g_free, NULL);
	parse_formats(trace, vp_header_feature(h, VP_FEATURE_TRACING_DATA));
	if (!trace->format_count) {
		vp_kvm_trace_free(trace);
		return NULL;
	}
	if (trace->exit)
		find_exit_fields(trace, h);
	return trace;
}

void vp_kvm_trace_free(struct vp_kvm_trace *trace)
{
	if (!trace)
		return;
	for (size_t i = 0; i < trace->format_count; i++)
		g_free(trace->formats[i].layout);
	vp_buffer_clear(&trace->exit_format);
	g_hash_table_unref(trace->names);
	g_free(trace);
}

static const struct format *format_of(const struct vp_kvm_trace *trace,
				      const struct vp_evsel *event)
{
	for (size_t i = 0; event->attr.type == PERF_TYPE_TRACEPOINT && i < trace->format_count; i++)
		if (trace->formats[i].layout->id == event->attr.config)
			return &trace->formats[i];
	return NULL;
}

enum vp_kvm_event vp_kvm_trace_kind(const struct vp_kvm_trace *trace, const struct vp_evsel *event)
{
	const struct format *format = format_of(trace, event);
	return format ? format->tracepoint->kind : VP_KVM_OTHER;
}

static inline uint64_t value_of(const struct vp_trace_field *f, struct vp_cursor raw)
{
	if (!f || !f->size || f->size > 8 || (size_t)f->offset + f->size > raw.left)
		return 0;
	/* A load of a fixed size is far faster, and fits all but a record's last field. */
	if (raw.left - f->offset >= 8)
		return vp_load64(raw.at + f->offset) & UINT64_MAX >> (64 - 8 * f->size);
	vp_cursor_bytes(&raw, f->offset);
	return vp_cursor_uint(&raw, f->size);
}

struct vp_kvm_fields vp_kvm_trace_fields(const struct vp_kvm_trace *trace,
					 const struct vp_evsel *event, struct vp_cursor raw)
{
	const struct format *format = format_of(trace, event);
	struct vp_kvm_fields fields = { .cpu = (uint32_t)value_of(format->cpu, raw),
					.is_write = value_of(format->direction, raw) ==
						    format->tracepoint->write };
	for (size_t i = 0; i < MAX_NUMBER_FIELDS && format->number[i]; i++)
		fields.number = fields.number << 4 | value_of(format->number[i], raw);
	return fields;
}

/* The tracepoint's own print format holds the names of the reasons. */
static char *printed_reason(struct vp_kvm_trace *trace, struct vp_cursor raw)
{
	static const char *const patterns[] = { "reason (.+?) *rip ", "^TRAP: .*\\((.+)\\), PC",
						"^(\\w+): HSR_EC" };
	if (raw.left < trace->raw_size || raw.left < 8 ||
	    g_hash_table_size(trace->names) >= MAX_NAMED_REASONS)
		return NULL;
	g_autofree char *text =
		vp_format_print(vp_buffer_cursor(&trace->exit_format), trace->long_size, raw);
	for (size_t i = 0; text && i < VP_COUNT(patterns); i++) {
		g_autoptr(GRegex) pattern = g_regex_new(patterns[i], 0, 0, NULL);
		g_autoptr(GMatchInfo) match = NULL;
		if (g_regex_match(pattern, text, 0, &match))
			return g_match_info_fetch(match, 1);
	}
	return NULL;
}

static const char *reason_name(struct vp_kvm_trace *trace, struct vp_cursor raw, uint64_t reason,
			       uint64_t key)
{
	const char *name = g_hash_table_lookup(trace->names, &key);
	if (name)
		return name;
	g_autofree char *printed = printed_reason(trace, raw);
	g_autofree char *text =
		printed ? vp_printable(printed, MAX_REASON) : g_strdup_printf("0x%" PRIx64, reason);
	name = g_intern_string(text);
	g_hash_table_insert(trace->names, g_memdup2(&key, sizeof(key)), (char *)name);
	return name;
}

const char *vp_kvm_trace_exit(struct vp_kvm_trace *trace, struct vp_cursor raw, uint64_t *address)
{
	*address = value_of(trace->address, raw);
	uint64_t reason = value_of(trace->reason, raw);
	uint64_t key = reason ^ value_of(trace->family, raw) << 56;
	struct recent_reason *recent = &trace->recent[key % RECENT_REASONS];
	if (!recent->name || recent->key != key)
		*recent = (struct recent_reason){ key, reason_name(trace, raw, reason, key) };
	return recent->name;
}

bool vp_kvm_trace_samples_by_nmi(const struct vp_kvm_trace *trace, const struct vp_evsel *event)
{
	return trace->is_x86 && vp_evsel_samples_cpu(event) && !vp_evsel_is_clock(event);
}

bool vp_kvm_trace_is_profiler_exit(const struct vp_kvm_trace *trace, struct vp_cursor raw)
{
	if (!trace->samples_by_nmi)
		return false;
	uint64_t isa = value_of(trace->family, raw), reason = value_of(trace->reason, raw);
	if (isa == ISA_SVM)
		return reason == SVM_EXIT_NMI;
	return isa == ISA_VMX && (reason & 0xffff) == VMX_EXIT_EXCEPTION_NMI &&
	       (value_of(trace->interrupt, raw) & VMX_INTERRUPT_TYPE_MASK) ==
		       VMX_INTERRUPT_TYPE_NMI;
}
