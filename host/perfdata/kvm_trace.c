#include "host/perfdata/kvm_trace.h"

#include <event-parse.h>

#define MAGIC_SIZE 10
#define MAX_REASON 64

/* What x86's kvm_exit holds for an NMI. Intel gives exceptions the same reason. */
#define ISA_VMX 1
#define ISA_SVM 2
#define VMX_EXIT_EXCEPTION_NMI 0
#define VMX_INTERRUPT_TYPE_MASK 0x700
#define VMX_INTERRUPT_TYPE_NMI 0x200
#define SVM_EXIT_NMI 0x61

struct vp_kvm_trace {
	struct tep_handle *tep;
	struct tep_event *exit, *entry;
	struct tep_format_field *address, *reason, *family, *interrupt;
	bool samples_by_nmi;
	size_t raw_size;
	GHashTable *names; /* by reason and family */
};

static struct vp_cursor take_text(struct vp_cursor *c)
{
	uint64_t size = vp_cursor_le64(c);
	const uint8_t *text = vp_cursor_bytes(c, size);
	return vp_cursor_over(text, text ? size : 0);
}

static bool is_format_of(struct vp_cursor text, const char *first_line)
{
	return text.left > strlen(first_line) && !memcmp(text.at, first_line, strlen(first_line));
}

static void parse_formats(struct tep_handle *tep, struct vp_cursor c)
{
	vp_cursor_bytes(&c, MAGIC_SIZE);
	vp_cursor_string(&c); /* version */
	vp_cursor_u8(&c);     /* byte order */
	tep_set_long_size(tep, vp_cursor_u8(&c));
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
			if (!strcmp(system, "kvm") && (is_format_of(text, "name: kvm_exit\n") ||
						       is_format_of(text, "name: kvm_entry\n")))
				tep_parse_event(tep, (const char *)text.at, text.left, system);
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

struct vp_kvm_trace *vp_kvm_trace_new(const struct vp_header *h)
{
	if (!h->features[VP_FEATURE_TRACING_DATA])
		return NULL;
	struct vp_kvm_trace *trace = g_new0(struct vp_kvm_trace, 1);
	trace->names = g_hash_table_new_full(g_int64_hash, g_int64_equal, g_free, NULL);
	trace->tep = tep_alloc();
	tep_set_loglevel(TEP_LOG_NONE);
	parse_formats(trace->tep, vp_header_feature(h, VP_FEATURE_TRACING_DATA));
	trace->exit = tep_find_event_by_name(trace->tep, "kvm", "kvm_exit");
	trace->entry = tep_find_event_by_name(trace->tep, "kvm", "kvm_entry");
	if (!trace->exit) {
		vp_kvm_trace_free(trace);
		return NULL;
	}
	trace->address = field(trace->exit, "guest_rip", "vcpu_pc");
	trace->reason = field(trace->exit, "exit_reason", "esr_ec");
	trace->family = field(trace->exit, "isa", "ret");
	trace->interrupt = field(trace->exit, "intr_info", "info2");
	VP_EACH(const struct vp_event, event, h->events)
		trace->samples_by_nmi |= vp_event_samples_cpu(event) && !vp_event_is_clock(event) &&
					 !event->attr.exclude_guest &&
					 tep_find_field(trace->exit, "isa");
	for (const struct tep_format_field *f = trace->exit->format.fields; f; f = f->next)
		trace->raw_size =
			MAX(trace->raw_size, (size_t)(unsigned)f->offset + (unsigned)f->size);
	return trace;
}

void vp_kvm_trace_free(struct vp_kvm_trace *trace)
{
	if (!trace)
		return;
	tep_free(trace->tep);
	g_hash_table_unref(trace->names);
	g_free(trace);
}

enum vp_kvm_event vp_kvm_trace_kind(const struct vp_kvm_trace *trace, const struct vp_event *event)
{
	if (event->attr.type != PERF_TYPE_TRACEPOINT)
		return VP_KVM_OTHER;
	if (event->attr.config == (uint64_t)trace->exit->id)
		return VP_KVM_EXIT;
	return trace->entry && event->attr.config == (uint64_t)trace->entry->id ? VP_KVM_ENTRY
										: VP_KVM_OTHER;
}

static uint64_t value_of(const struct tep_format_field *f, struct vp_cursor raw)
{
	if (!f || f->size < 0 || f->size > 8)
		return 0;
	vp_cursor_bytes(&raw, (unsigned)f->offset);
	return vp_cursor_uint(&raw, (size_t)f->size);
}

/* The tracepoint's own print format holds the names of the reasons. */
static char *printed_reason(struct vp_kvm_trace *trace, struct vp_cursor raw)
{
	static const char *const patterns[] = { "reason (.+?) *rip ", "^TRAP: .*\\((.+)\\), PC",
						"^(\\w+): HSR_EC" };
	if (raw.left < trace->raw_size || raw.left < 8 ||
	    (unsigned)trace->exit->flags & TEP_EVENT_FL_FAILED)
		return NULL;
	struct trace_seq line;
	trace_seq_init(&line);
	struct tep_record record = { .data = (void *)raw.at, .size = (int)raw.left };
	tep_print_event(trace->tep, &line, &record, "%s", TEP_PRINT_INFO);
	trace_seq_terminate(&line);
	g_autofree char *text = vp_printable(line.buffer, 1024);
	trace_seq_destroy(&line);
	for (size_t i = 0; i < VP_COUNT(patterns); i++) {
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
