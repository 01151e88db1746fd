/* The table of findings. A rule is a pure function of one VM's figures, and
 * virt-perf-summary(1) describes each. */
#pragma once

#include "host/findings/figures.h"

struct vp_verdict {
	char *text; /* what follows the VM's name, or NULL if there is no finding; the caller frees
		       it */
	double lost_ns;
	const struct vp_party *neighbour; /* that explains most of a wait, or NULL */
};

struct vp_finding_rule;
typedef struct vp_verdict vp_judge_fn(const struct vp_figures *f,
				      const struct vp_finding_rule *rule);

struct vp_finding_rule {
	const char *kind; /* the word of the JSON and the metrics; several rules can give one */
	vp_judge_fn *judge;
	/* The kinds of earlier rows, parted by blanks, of which this one would only be a symptom.
	 */
	const char *follows;

	/* These are for vp_judge_traced_exits(). */
	const char *category, *what, *remedy;
	double least_rate;
};

/* It ends with a row without a kind. */
extern const struct vp_finding_rule vp_finding_rules[];

typedef void (*vp_verdict_fn)(const char *kind, const struct vp_verdict *verdict, void *context);
/* Applies every row, and gives `found` each verdict that is a finding. */
void vp_judge(const struct vp_figures *f, vp_verdict_fn found, void *context);

/* In wait_rules.c. */
vp_judge_fn vp_judge_quota, vp_judge_crowding, vp_judge_neighbours;
/* In exit_rules.c. */
vp_judge_fn vp_judge_polling, vp_judge_traced_exits, vp_judge_other_traced_exits, vp_judge_swapping,
	vp_judge_counted_devices, vp_judge_counted_exits;

/* These rates are for each second of a busy vCPU. Its tick sets the timer up to 1,000 times. With
 * the timer's expiry, the end of that interrupt and the host's own tick, it makes four times as
 * many exits. */
#define VP_ABOVE_A_TICK 1200
#define VP_ABOVE_ALL_OF_A_TICK 4500

/* Returns `part` in percent of `whole`, and at most 100. */
double vp_percent_of(double part, double whole);
/* Returns whether a loss is large both against `whole` and against one CPU. */
bool vp_stands_out(const struct vp_figures *f, double lost_ns, double whole);
/* Returns a finding. */
struct vp_verdict VP_PRINTF(2) vp_verdict(double lost_ns, const char *format, ...);
