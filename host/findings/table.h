/* The one table of findings, and what a rule is written with. The rows are in rules.def, and
 * docs/findings.md describes each.
 *
 * A rule is a pure function of one VM's figures, so it is tested without a VM. It may give several
 * findings, such as one for each disk. It may also say what the VM is bound by, and what it could
 * not examine. */
#pragma once

#include "host/findings/figures.h"
#include "host/findings/verdict.h"

enum vp_rule_id {
#define RULE(id, ...) VP_RULE_##id,
#include "host/findings/rules.def"
	VP_RULES
};

/* The bit of a row in `follows`. */
#define AFTER(id) (UINT64_C(1) << VP_RULE_##id)

struct vp_finding_rule;

/* One rule at work on one VM. */
struct vp_judging {
	const struct vp_figures *figures;
	const struct vp_finding_rule *rule;
	struct vp_verdict *verdict;
};

typedef void vp_judge_fn(const struct vp_figures *f, struct vp_judging *j);

#define RULE(id, kind, judge, ...) vp_judge_fn judge;
#include "host/findings/rules.def"

struct vp_finding_rule {
	const char *kind; /* the word of the JSON and the metrics; several rules can give one */
	vp_judge_fn *judge;
	enum vp_area area;
	/* The rules of which this one's finding is only a symptom, if they give one too. */
	uint64_t follows;

	/* These are for vp_judge_traced_exits(). */
	const char *category, *what, *advice;
	double least_rate;
};

extern const struct vp_finding_rule vp_finding_rules[VP_RULES];

/* Applies every rule, folds the symptoms into their causes, and ranks the rest. The caller frees
 * the result. */
struct vp_verdict *vp_judge(const struct vp_figures *f);

/* Adds a finding that cost the VM that much time, and returns it. The evidence is what follows the
 * VM's name in a sentence: "waits for vda for 81% of the time". */
struct vp_vm_finding *VP_PRINTF(3)
	vp_found(struct vp_judging *j, double lost_ns, const char *evidence, ...);
/* Sets one of a finding's texts, as in vp_say(&finding->cause, "its limit is %d", limit). */
void VP_PRINTF(2) vp_say(char **text, const char *format, ...);
/* Adds a command to a finding's remedy. Put every name in it through vp_shell_word(). */
void VP_PRINTF(2) vp_remedy(struct vp_vm_finding *finding, const char *format, ...);
/* Adds "virsh -c URI SUBCOMMAND DOMAIN ARGUMENTS" for `vm`, which is the VM itself or a neighbour.
 * Adds nothing and returns false unless this host's libvirt manages that VM. */
bool VP_PRINTF(4) vp_remedy_virsh(struct vp_vm_finding *finding, const struct vp_instance *vm,
				  const char *subcommand, const char *arguments, ...);
/* Does the same with "virt-xml --connect URI DOMAIN ARGUMENTS". */
bool VP_PRINTF(3) vp_remedy_virt_xml(struct vp_vm_finding *finding, const struct vp_instance *vm,
				     const char *arguments, ...);
/* Returns a text as one word of the shell, quoted if need be. It lasts as long as the finding. */
const char *vp_shell_word(struct vp_vm_finding *finding, const char *text);

/* Says that the VM works the rule's area flat out for that part of the time, from 0 to 1. That is
 * no finding. The text names what it is bound by: "its disk vda". The largest part wins. */
void VP_PRINTF(3) vp_bound_by(struct vp_judging *j, double part, const char *what, ...);
/* Says what could not be examined of the rule's area: "vda lies on network storage, whose own times
 * are unknown". */
void VP_PRINTF(2) vp_unexamined(struct vp_judging *j, const char *why, ...);

/* Returns whether the host or its VMs depend on a unit or a program of that name, which may be
 * NULL. No remedy may limit one. */
bool vp_is_infrastructure(const char *name);

/* Returns a count of the whole window as a rate for each second. */
double vp_each_second(const struct vp_figures *f, double count);
/* Returns `part` in percent of `whole`, and at most 100. */
double vp_percent_of(double part, double whole);
/* Returns whether a loss is large both against `whole` and against one CPU. */
bool vp_stands_out(const struct vp_figures *f, double lost_ns, double whole);
/* Returns a copy of a list such as "2,5" of up to `count` host CPUs that were mostly idle and that
 * the VM may use. It prefers the VM's own NUMA node, and whole cores. Returns NULL unless there are
 * at least `least`. */
char *vp_idle_cpus(const struct vp_figures *f, unsigned least, unsigned count);

/* Returns a text such as "port 0x608 (ACPI timer)" for the device that a storm of counted exits is
 * for, or NULL if that is unknown. The caller frees it. */
char *vp_counted_device(const struct vp_figures *f);

/* These rates are for each second of a busy vCPU. Its tick sets the timer up to 1,000 times. With
 * the timer's expiry, the end of that interrupt and the host's own tick, it makes four times as
 * many exits. */
#define VP_ABOVE_A_TICK 1200
#define VP_ABOVE_ALL_OF_A_TICK 4500
