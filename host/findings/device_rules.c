/* The rules on exits for emulated devices: a clock that the guest reads, and any other device. */
#include "host/analysis/exit_cause.h"
#include "host/base/words.h"
#include "host/findings/code_match.h"
#include "host/findings/table.h"

#define CLOCKSOURCE "/sys/devices/system/clocksource/clocksource0/current_clocksource"

/* Returns the one place that a counter of a vCPU showed at most of its readings, or NAN. */
static double steady_place(const struct vp_figures *f, const struct vp_instance *vcpu,
			   enum vp_counter counter)
{
	double last = vp_instance_last(vcpu, counter), agreeing = 0;
	g_autoptr(GArray) steps = vp_instance_steps(vcpu, counter);
	for (guint i = 0; i < steps->len; i++) {
		struct vp_span step = g_array_index(steps, struct vp_span, i);
		if (vp_instance_value_in(vcpu, counter, step) == last)
			agreeing += (double)(step.until - step.from);
	}
	return agreeing > f->window / 2 ? last : NAN;
}

char *vp_counted_device(const struct vp_figures *f)
{
	/* Exits that KVM handles itself, as for a doorbell, leave an older one in kvm_run. */
	if (!(vp_instance_value(f->vm, VP_COUNTER_HOST_RELOADS) >= f->device_exits / 2) ||
	    f->device_exits < f->exits / 4)
		return NULL;
	const struct vp_instance *busiest = NULL;
	VP_EACH(const struct vp_instance, vcpu, vp_instance_list(f->vm, VP_SCOPE_VCPU))
		if (!(vp_instance_value(vcpu, VP_COUNTER_RUN) <=
		      vp_instance_value(busiest, VP_COUNTER_RUN)))
			busiest = vcpu;
	bool is_port = vp_instance_value(f->vm, VP_COUNTER_IO_EXITS) >= f->device_exits / 2;
	double place = busiest ? steady_place(f, busiest,
					      is_port ? VP_COUNTER_LAST_PORT : VP_COUNTER_LAST_MMIO)
			       : NAN;
	return isnan(place) ? NULL
			    : vp_cause_describe_place(is_port ? VP_CAUSE_PORT : VP_CAUSE_MMIO,
						      (uint64_t)place);
}

/* An exit to the VMM takes several times as long as one that KVM handles. */
static double time_of_device_exits(const struct vp_figures *f)
{
	const struct vp_exit_figures *traced = vp_traced_exits(f, VP_CATEGORY_DEVICE);
	double weight = 3 * f->device_exits, others = MAX(f->exits - f->device_exits, 1);
	return traced ? traced->lost : f->on_host * weight / (weight + others);
}

void vp_judge_clocksource(const struct vp_figures *f, struct vp_judging *j)
{
	static const struct vp_code_patterns timers = {
		.kernel = "acpi_pm_read* read_hpet hpet_readl i8253_read"
	};
	const struct vp_exit_figures *traced = vp_traced_exits(f, VP_CATEGORY_DEVICE);
	struct vp_hot_match hot = vp_hot_match(f, &timers);
	g_autofree char *device = traced ? g_strdup(traced->cause) : vp_counted_device(f);
	/* A program that reads the port itself would go on with any clocksource. */
	bool is_direct =
		traced && (traced->in_program || !g_strcmp0(traced->function, "read_port"));
	bool reads_timer = vp_words_match("*(ACPI?timer) *(HPET)", device) && !is_direct;
	double lost = time_of_device_exits(f) + hot.ns;
	if (!(reads_timer || (!device && hot.hottest)) || !vp_stands_out(f, lost, f->running))
		return;
	const char *clocks = vp_setting(f->vm, VP_COUNTER_CLOCKS);
	bool is_hpet = strstr(device ? device : hot.hottest, device ? "HPET" : "hpet"),
	     is_known = vp_setting(f->vm, VP_COUNTER_CPU_MODEL)[0],
	     is_linux = hot.hottest || vp_has_function_names(f),
	     is_windows = !is_linux && vp_setting(f->vm, VP_COUNTER_WINDOWS)[0];
	struct vp_vm_finding *finding = vp_found(
		j, lost,
		"spends about %.0f%% of its running time reading the %s, %.0f times a second",
		vp_percent_of(lost, f->running), is_hpet ? "HPET" : "ACPI timer",
		vp_each_second(f, traced ? traced->count : f->device_exits));
	bool lacks_kvmclock = is_known && !is_windows && !vp_words_have(clocks, "kvmclock");
	if (lacks_kvmclock || (is_windows && !vp_words_have(clocks, "hv-time"))) {
		vp_say(&finding->cause, "it is not offered %s",
		       is_windows ? "Hyper-V's clock" : "kvmclock");
		vp_say(&finding->advice, "offer that, and then shut it down and start it");
		vp_remedy_virt_xml(finding, f->vm,
				   is_windows ? "--edit --clock hypervclock_present=yes"
					      : "--edit --clock kvmclock_present=yes");
		if (!is_windows && !strcmp(vp_setting(f->vm, VP_COUNTER_KVM_HIDDEN), "on"))
			vp_remedy_virt_xml(finding, f->vm,
					   "--edit --features kvm.hidden.state=off");
		return;
	}
	vp_say(&finding->cause, "the guest has chosen that as its clocksource");
	vp_say(&finding->advice,
	       is_windows ? "have Windows choose again, and restart it"
	       : is_linux || vp_words_have(clocks, "hv-time")
		       ? "choose kvm-clock, and take clocksource= off its kernel's command line"
		       : "choose kvm-clock in Linux, or offer Windows the timer hypervclock");
	vp_remedy(finding, is_windows ? "bcdedit /deletevalue useplatformclock"
				      : "echo kvm-clock > " CLOCKSOURCE);
	finding->remedy_in_guest = true;
}
