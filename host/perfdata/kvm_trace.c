#include "host/perfdata/kvm_trace.h"

#include "host/perfdata/print_format.h"

#include <event-parse.h>
#include <stdio.h>

#define MAGIC_SIZE 10
#define MAX_REASON 64
/* Naming one takes a process, and no CPU has this many. */
#define MAX_NAMED_REASONS 512

/* What x86's kvm_exit holds for an NMI. Intel gives exceptions the same reason. */
#define ISA_VMX 1
#define ISA_SVM 2
#define VMX_EXIT_EXCEPTION_NMI 0
#define VMX_INTERRUPT_TYPE_MASK 0x700
#define VMX_INTERRUPT_TYPE_NMI 0x200
#define SVM_EXIT_NMI 0x61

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
	uint64_t id;
	struct tep_format_field *number[MAX_NUMBER_FIELDS], *direction, *cpu;
};

struct vp_kvm_trace {
	struct tep_handle *tep;
	struct format formats[VP_COUNT(tracepoints)];
	size_t format_count;
	struct tep_event *exit; /* may be NULL */
	struct vp_buffer exit_format;
	struct tep_format_field *address, *reason, *family, *interrupt;
	bool is_x86, samples_by_nmi;
	size_t raw_size;
	GHashTable *names; /* by reason and family */
};

static struct vp_cursor take_text(struct vp_cursor *c)
{
	uint64_t size = vp_cursor_le64(c);
	const uint8_t *text = vp_cursor_bytes(c, size);
	return vp_cursor_over(text, text ? size : 0);
}

static bool is_wanted(const char *system, struct vp_cursor text)
{
	for (size_t i = 0; i < VP_COUNT(tracepoints); i++) {
		char line[64];
		size_t len =
			(size_t)snprintf(line, sizeof(line), "name: %s\n", tracepoints[i].name);
		if (!strcmp(system, tracepoints[i].system) && text.at && text.left > len &&
		    !memcmp(text.at, line, len))
			return true;
	}
	return false;
}

static void parse_format(struct vp_kvm_trace *trace, const char *system, struct vp_cursor text)
{
	g_autofree char *fields = vp_format_without_print(text);
	tep_parse_event(trace->tep, fields, strlen(fields), system);
	if (g_str_has_prefix(fields, "name: kvm_exit\n") && !trace->exit_format.len)
		vp_buffer_put(&trace->exit_format, text.at, text.left);
}

static void parse_formats(struct vp_kvm_trace *trace, struct vp_cursor c)
{
	vp_cursor_bytes(&c, MAGIC_SIZE);
	vp_cursor_string(&c); /* version */
	vp_cursor_u8(&c);     /* byte order */
	tep_set_long_size(trace->tep, vp_cursor_u8(&c));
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
			if (is_wanted(system, text))
				parse_format(trace, system, text);
		}
	}
}

/* A field's name differs between architectures, and between kernels. */
static struct tep_format_field *field(struct tep_event *event, const char *name,
				      const char *other_name)
{
	struct tep_format_field *found = tep_find_field(event, name);
	return found ? found : tep_find_field(event, other_name);
}

static void add_format(struct vp_kvm_trace *trace, const struct tracepoint *tracepoint)
{
	struct tep_event *event =
		tep_find_event_by_name(trace->tep, tracepoint->system, tracepoint->name);
	if (!event)
		return;
	struct format *format = &trace->formats[trace->format_count++];
	*format = (struct format){ .tracepoint = tracepoint,
				   .id = (uint64_t)event->id,
				   .cpu = tep_find_field(event, "target_cpu") };
	for (size_t i = 0; i < MAX_NUMBER_FIELDS && tracepoint->number[i]; i++)
		format->number[i] = tep_find_field(event, tracepoint->number[i]);
	if (tracepoint->direction)
		format->direction = tep_find_field(event, tracepoint->direction);
	if (tracepoint->kind == VP_KVM_EXIT)
		trace->exit = event;
}

static void find_exit_fields(struct vp_kvm_trace *trace, const struct vp_header *h)
{
	trace->address = field(trace->exit, "guest_rip", "vcpu_pc");
	trace->reason = field(trace->exit, "exit_reason", "esr_ec");
	trace->family = field(trace->exit, "isa", "ret");
	trace->interrupt = field(trace->exit, "intr_info", "info2");
	trace->is_x86 = tep_find_field(trace->exit, "isa");
	VP_EACH(const struct vp_evsel, event, h->events)
		trace->samples_by_nmi |=
			vp_kvm_trace_samples_by_nmi(trace, event) && !event->attr.exclude_guest;
	for (const struct tep_format_field *f = trace->exit->format.fields; f; f = f->next)
		trace->raw_size =
			MAX(trace->raw_size, (size_t)(unsigned)f->offset + (unsigned)f->size);
}

struct vp_kvm_trace *vp_kvm_trace_new(const struct vp_header *h)
{
	if (!h->features[VP_FEATURE_TRACING_DATA])
		return NULL;
	struct vp_kvm_trace *trace = g_new0(struct vp_kvm_trace, 1);
	trace->names = g_hash_table_new_full(g_int64_hash, g_int64_equal, g_free, NULL);
	trace->tep = tep_alloc();
	tep_set_loglevel(TEP_LOG_NONE);
	parse_formats(trace, vp_header_feature(h, VP_FEATURE_TRACING_DATA));
	for (size_t i = 0; i < VP_COUNT(tracepoints); i++)
		add_format(trace, &tracepoints[i]);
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
	tep_free(trace->tep);
	vp_buffer_clear(&trace->exit_format);
	g_hash_table_unref(trace->names);
	g_free(trace);
}

static const struct format *format_of(const struct vp_kvm_trace *trace,
				      const struct vp_evsel *event)
{
	for (size_t i = 0; event->attr.type == PERF_TYPE_TRACEPOINT && i < trace->format_count; i++)
		if (trace->formats[i].id == event->attr.config)
			return &trace->formats[i];
	return NULL;
}

enum vp_kvm_event vp_kvm_trace_kind(const struct vp_kvm_trace *trace, const struct vp_evsel *event)
{
	const struct format *format = format_of(trace, event);
	return format ? format->tracepoint->kind : VP_KVM_OTHER;
}

static uint64_t value_of(const struct tep_format_field *f, struct vp_cursor raw)
{
	if (!f || f->size < 0 || f->size > 8)
		return 0;
	vp_cursor_bytes(&raw, (unsigned)f->offset);
	return vp_cursor_uint(&raw, (size_t)f->size);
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
	g_autofree char *text = vp_format_print(vp_buffer_cursor(&trace->exit_format),
						tep_get_long_size(trace->tep), raw);
	for (size_t i = 0; text && i < VP_COUNT(patterns); i++) {
		g_autoptr(GRegex) pattern = g_regex_new(patterns[i], 0, 0, NULL);
		g_autoptr(GMatchInfo) match = NULL;
		if (g_regex_match(pattern, text, 0, &match))
			return g_match_info_fetch(match, 1);
	}
	return NULL;
}

const char *vp_kvm_trace_exit(struct vp_kvm_trace *trace, struct vp_cursor raw, uint64_t *address)
{
	*address = value_of(trace->address, raw);
	uint64_t reason = value_of(trace->reason, raw);
	uint64_t key = reason ^ value_of(trace->family, raw) << 56;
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
