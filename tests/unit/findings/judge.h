/* Made-up figures of one VM for the tests of rules, and a check of what is found in them. */
#pragma once

#include "host/findings/table.h"
#include "tests/unit/unit.h"

#define SECOND 1e9
#define JUDGED_PID 100

/* The figures borrow from the rollup. Declare it with VP_AUTO(clear_subject). */
struct subject {
	struct vp_figures f;
	struct vp_instance *vm, *host;
};

static inline void clear_subject(struct subject *s)
{
	vp_rollup_free(s->f.rollup);
}

/* Returns libvirt's VM "web", whose one vCPU runs for that part of one second and else sleeps. */
static inline struct subject subject_running(double part)
{
	struct vp_rollup *rollup = vp_rollup_new(NULL, &(struct vp_span){ 0, VP_SECOND }, 1);
	struct vp_instance *vm = vp_rollup_get(rollup, JUDGED_PID),
			   *host = vp_rollup_get(rollup, 0);
	vp_instance_set_text(vm, VP_COUNTER_DOMAIN, "web");
	vp_instance_set_text(vm, VP_COUNTER_URI, "qemu:///system");
	vp_instance_set(vm, VP_COUNTER_VCPUS, 1);
	vp_instance_set(vm, VP_COUNTER_VCPU_TIME, SECOND);
	vp_instance_set(vm, VP_COUNTER_IN_GUEST, part * SECOND);
	vp_instance_set(vm, VP_COUNTER_ON_HOST, 0);
	vp_instance_set(vm, VP_COUNTER_STEAL, 0);
	vp_instance_set(vm, VP_COUNTER_ASLEEP, (1 - part) * SECOND);
	const struct vp_figures f = { .vm = vm,
				      .host = host,
				      .rollup = rollup,
				      .window = SECOND,
				      .running = part * SECOND,
				      .demand = part * SECOND,
				      .busiest_part = part,
				      .worst_part = 1,
				      .became_resident_bytes = NAN };
	return (struct subject){ f, vm, host };
}

/* Makes a host CPU idle for the whole second. */
static inline void add_idle_cpu(struct subject *s, const char *cpu)
{
	vp_instance_set(vp_instance_add(s->host, VP_SCOPE_HOST_CPU, cpu), VP_COUNTER_CPU_IDLE,
			SECOND);
}

/* The pattern has to match all findings. Each is a line "KIND: web SENTENCE", which " $ REMEDY"
 * follows if it has one. */
static inline void expect(const struct vp_figures *f, const char *pattern)
{
	g_autoptr(GString) text = g_string_new(NULL);
	VP_AUTO(vp_verdict_freep) struct vp_verdict *verdict = vp_judge(f);
	VP_EACH(const struct vp_vm_finding, finding, verdict->findings) {
		g_autofree char *sentence = vp_finding_sentence(finding, "web");
		g_string_append_printf(text, "%s: %s%s%s\n", finding->kind, sentence,
				       finding->remedy ? " $ " : "",
				       finding->remedy ? finding->remedy : "");
	}
	g_autofree char *whole = g_strconcat("\\A", pattern, "\\n?\\z", NULL);
	if (!g_regex_match_simple(whole, text->str, 0, 0))
		fail_msg("'%s' does not match: %s", pattern, text->str);
}
