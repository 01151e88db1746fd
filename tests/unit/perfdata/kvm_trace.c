#include "host/perfdata/kvm_trace.h"

#include "tests/unit/perfdata/made_up.h"

#define FIELD(name, offset) "\tfield:u64 " name ";\toffset:" #offset ";\tsize:8;\tsigned:0;\n"
#define EXIT(reason, isa, interrupt) \
	vp_cursor_over((uint64_t[]){ 9, reason, 0x1234, isa, interrupt }, 5 * sizeof(uint64_t))

static const char format[] =
	"name: kvm_exit\nID: 9\nformat:\n"
	"\tfield:unsigned short common_type;\toffset:0;\tsize:2;\tsigned:0;\n\n" FIELD(
		"exit_reason", 8) FIELD("guest_rip", 16) FIELD("isa", 24)
		FIELD("intr_info",
		      32) "\nprint fmt: \"reason %s rip %lx\", "
			  "__print_symbolic(REC->exit_reason, { 12, \"HLT\" }), REC->guest_rip\n";

static struct vp_kvm_trace *trace_of(struct vp_header *h)
{
	struct vp_buffer *data = vp_header_edit_feature(h, VP_FEATURE_TRACING_DATA);
	data->len = 0;
	vp_buffer_zeros(data, 10 + 1 + 1); /* magic, version and byte order */
	vp_buffer_u8(data, 8);
	vp_buffer_zeros(data, 4 + 2 * 9 + 4); /* page size, two headers and ftrace's formats */
	vp_buffer_le32(data, 1);
	vp_buffer_string(data, "kvm");
	vp_buffer_le32(data, 1);
	vp_buffer_le64(data, strlen(format));
	vp_buffer_put(data, format, strlen(format));
	return vp_kvm_trace_new(h);
}

static void an_exit_is_named_by_the_recordings_own_format(void **state)
{
	VP_AUTO(vp_header_freep) struct vp_header *h = made_up_header(1);
	assert_null(vp_kvm_trace_new(h));
	struct vp_kvm_trace *trace = trace_of(h);
	const struct vp_evsel tracepoint = { .attr = { .type = PERF_TYPE_TRACEPOINT,
						       .config = 9 } };
	assert_int_equal(vp_kvm_trace_kind(trace, &tracepoint), VP_KVM_EXIT);
	assert_int_equal(vp_kvm_trace_kind(trace, h->events->pdata[0]), VP_KVM_OTHER);
	uint64_t address;
	assert_string_equal(vp_kvm_trace_exit(trace, EXIT(12, 1, 0), &address), "HLT");
	assert_int_equal(address, 0x1234);
	vp_kvm_trace_free(trace);
}

static void nmis_are_the_profilers_only_with_a_pmu(void **state)
{
	VP_AUTO(vp_header_freep) struct vp_header *h = made_up_header(1);
	struct vp_kvm_trace *trace = trace_of(h);
	assert_true(vp_kvm_trace_is_profiler_exit(trace, EXIT(0, 1, 0x80000202)));
	assert_true(vp_kvm_trace_is_profiler_exit(trace, EXIT(0x61, 2, 0)));
	assert_false(vp_kvm_trace_is_profiler_exit(trace, EXIT(0, 1, 0x80000b0e))); /* a fault */
	vp_kvm_trace_free(trace);
	((struct vp_evsel *)h->events->pdata[0])->attr.type = PERF_TYPE_SOFTWARE;
	trace = trace_of(h);
	assert_false(vp_kvm_trace_is_profiler_exit(trace, EXIT(0x61, 2, 0)));
	vp_kvm_trace_free(trace);
}

RUN_TESTS(cmocka_unit_test(an_exit_is_named_by_the_recordings_own_format),
	  cmocka_unit_test(nmis_are_the_profilers_only_with_a_pmu))
