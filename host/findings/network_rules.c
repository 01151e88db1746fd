/* The host cannot see a guest wait for the network. It sees packets wait and get lost, and these
 * rules count the time in which that went on while the guest used the interface. */
#include "host/findings/io_rules.h"

/* TCP notices the loss of a last packet only after its shortest timeout. */
#define LOSS_NS (200.0 * VP_MS)
#define LOSSY 0.005
#define REACHED 0.85
#define USUAL_QUEUE_LENGTH 1000

/* The rows for tx are in the same order as those for rx. */
#define OF(direction, name)                                                \
	((enum vp_counter)((direction)->first + VP_COUNTER_NET_RX_##name - \
			   VP_COUNTER_NET_RX_PACKETS))

static const struct direction {
	enum vp_counter first;
	const char *verb, *option;
} directions[] = {
	{ VP_COUNTER_NET_RX_PACKETS, "receives", "inbound" },
	{ VP_COUNTER_NET_TX_PACKETS, "sends", "outbound" },
};

/* An idle guest still gets its network's broadcasts, but does not answer them. */
static bool is_in_use(const struct vp_instance *interface)
{
	return vp_instance_rate(interface, VP_COUNTER_NET_TX_PACKETS) >= 1.5 ||
	       vp_instance_rate(interface, VP_COUNTER_NET_RX_PACKETS) >= 100;
}

/* Returns the time that the drops of a step have cost. */
static double cost_of_drops(const struct vp_instance *interface, const struct direction *direction,
			    enum vp_counter counter, struct vp_span step)
{
	double drops = vp_instance_value_in(interface, counter, step);
	double packets = vp_instance_value_in(interface, OF(direction, PACKETS), step);
	if (!(drops >= LOSSY * packets && drops > 0))
		return 0;
	/* When losses follow each other, the timeout doubles, and few packets are left to count. */
	return fmin(vp_length_of(step), drops * LOSS_NS * (drops >= packets / 5 ? 4 : 1));
}

static double time_with_drops(const struct vp_instance *interface,
			      const struct direction *direction, enum vp_counter counter)
{
	g_autoptr(GArray) steps = vp_instance_steps(interface, counter);
	double ns = 0;
	for (guint i = 0; vp_known(interface, counter) >= 4 && i < steps->len; i++)
		ns += cost_of_drops(interface, direction, counter,
				    g_array_index(steps, struct vp_span, i));
	return ns;
}

static double time_at_rate(const struct vp_instance *interface, const struct direction *direction)
{
	g_autoptr(GArray) steps = vp_instance_steps(interface, OF(direction, BYTES));
	double ns = 0;
	for (guint i = 0; i < steps->len; i++) {
		struct vp_span step = g_array_index(steps, struct vp_span, i);
		double most = vp_instance_value_in(interface, OF(direction, LIMIT), step) *
			      vp_length_of(step) / VP_SECOND;
		if (vp_instance_value_in(interface, OF(direction, BYTES), step) >= REACHED * most)
			ns += vp_length_of(step);
	}
	return ns;
}

static char *drops_in_words(const struct vp_instance *interface, const struct direction *direction,
			    enum vp_counter counter, bool are_counted_as_packets)
{
	double drops = vp_known(interface, counter);
	double packets = vp_known(interface, OF(direction, PACKETS));
	return g_strdup_printf("loses %.3g%% of the packets that it %s on %s",
			       vp_percent_of(drops, packets + (are_counted_as_packets ? 0 : drops)),
			       direction->verb, vp_instance_name(interface));
}

/* Returns what a command needs in front in order to run in the VMM's network namespace. */
static char *entering(const struct vp_figures *f)
{
	double pid = vp_instance_last(f->vm, VP_COUNTER_NET_NAMESPACE);
	return pid > 0 ? g_strdup_printf("nsenter --net --target %.0f ", pid) : g_strdup("");
}

static void remove_qdisc(const struct vp_figures *f, struct vp_vm_finding *finding,
			 const char *qdisc)
{
	g_auto(GStrv) words = g_strsplit(qdisc ? qdisc : "", " ", 2);
	g_autofree char *prefix = entering(f);
	if (g_strv_length(words) != 2)
		return;
	const char *device = vp_shell_word(finding, words[0]);
	/* Other filters there may be a firewall or the VM's only link, so the user has to choose.
	 */
	if (!strcmp(words[1], "filters"))
		vp_remedy(finding,
			  "for hook in ingress egress; do %stc -s filter show dev %s $hook; done",
			  prefix, device);
	else
		vp_remedy(finding, "%stc qdisc del dev %s %s", prefix, device,
			  vp_shell_word(finding, words[1]));
}

static void explain_limit(const struct vp_figures *f, struct vp_vm_finding *finding,
			  const struct vp_instance *interface, const struct direction *direction)
{
	const char *name = vp_instance_name(interface);
	const char *limiter = vp_instance_text(interface, OF(direction, LIMITER));
	const char *qdisc = vp_setting(interface, OF(direction, QDISC));
	double rate = vp_instance_last(interface, OF(direction, LIMIT));
	double delay = vp_instance_last(interface, OF(direction, DELAY));
	bool is_libvirts = *vp_setting(interface, OF(direction, TUNED)) &&
			   (!strcmp(limiter, "htb") || !strcmp(limiter, "police"));
	g_autofree char *setting =
		is_libvirts ? g_strdup_printf("libvirt's %s bandwidth", direction->option)
			    : g_strdup_printf("tc's %s on %s", limiter, *qdisc ? qdisc : name);
	if (rate > 0)
		vp_say(&finding->cause, "%s allows %s/s", setting,
		       vp_amount(VP_AS_BYTES, rate).text);
	else if (delay > 0)
		vp_say(&finding->cause, "%s adds %s to each packet", setting,
		       vp_amount(VP_AS_NS, delay).text);
	else
		vp_say(&finding->cause, "%s %s them", setting,
		       strcmp(limiter, "hfsc") ? "drops" : "shapes");
	vp_say(&finding->advice, "%s", rate > 0 ? "raise that limit, or lift it" : "remove it");
	vp_say(&finding->instance, "%s", name);
	if (!is_libvirts || !vp_remedy_virsh(finding, f->vm, "domiftune", "%s --%s 0 --live",
					     vp_shell_word(finding, name), direction->option))
		remove_qdisc(f, finding, qdisc);
}

static void judge_limit(const struct vp_figures *f, struct vp_judging *j,
			const struct vp_instance *interface, const struct direction *direction)
{
	if (!*vp_setting(interface, OF(direction, LIMITER)))
		return;
	double delay = vp_known(interface, OF(direction, DELAY));
	double queued = vp_known(interface, OF(direction, QUEUED)) * f->window;
	/* Traffic above the rate that neither waits nor is dropped is spending the burst. */
	bool bites = queued > 0 || vp_known(interface, OF(direction, QDISC_DROPS)) > 0;
	double shaped = bites ? time_at_rate(interface, direction) : 0, dropping = 0, delayed = 0;
	if (is_in_use(interface)) {
		dropping = time_with_drops(interface, direction, OF(direction, QDISC_DROPS));
		/* Each exchange pays the delay, and hurts only if the guest has nothing else to do.
		 */
		double exchanges = fmin(vp_known(interface, VP_COUNTER_NET_RX_PACKETS),
					vp_known(interface, VP_COUNTER_NET_TX_PACKETS));
		delayed = fmin(fmin(exchanges * delay, vp_idle_time(f)), f->window);
		shaped = fmax(shaped, delay > 0 ? 0 : queued);
	}
	double lost = fmax(shaped, fmax(dropping, delayed));
	if (lost < VP_HELD_UP * f->window)
		return;
	const char *name = vp_instance_name(interface);
	const char *qdisc = vp_instance_text(interface, OF(direction, QDISC));
	/* A link counts what it receives before its ingress filters see it. */
	g_autofree char *drops = drops_in_words(
		interface, direction, OF(direction, QDISC_DROPS),
		qdisc && !(g_str_has_prefix(qdisc, name) && g_str_has_suffix(qdisc, " root")));
	struct vp_vm_finding *finding =
		dropping >= lost / 2
			? vp_found(j, lost, "%s", drops)
			: vp_found(j, lost,
				   "has the packets that it %s on %s held back for %.0f%% of the "
				   "time",
				   direction->verb, name, vp_percent_of(lost, f->window));
	explain_limit(f, finding, interface, direction);
}

void vp_judge_network_limit(const struct vp_figures *f, struct vp_judging *j)
{
	VP_EACH(const struct vp_instance, interface, vp_instance_list(f->vm, VP_SCOPE_INTERFACE))
		for (size_t i = 0; i < VP_COUNT(directions); i++)
			judge_limit(f, j, interface, &directions[i]);
}

static void judge_tap_drops(const struct vp_figures *f, struct vp_judging *j,
			    const struct vp_instance *interface)
{
	const struct direction *in = &directions[0];
	double lost = time_with_drops(interface, in, VP_COUNTER_NET_RX_DROPS);
	double length = vp_instance_last(interface, VP_COUNTER_NET_QUEUE_LENGTH);
	double taken = vp_instance_rate(interface, VP_COUNTER_NET_RX_PACKETS);
	/* The tap of a guest that has left the interface down drops every broadcast. */
	if (lost < VP_HELD_UP * f->window ||
	    !(is_in_use(interface) || vp_instance_rate(interface, VP_COUNTER_NET_RX_DROPS) >= 200))
		return;
	const char *name = vp_instance_name(interface);
	g_autofree char *drops = drops_in_words(interface, in, VP_COUNTER_NET_RX_DROPS, false);
	g_autofree char *prefix = entering(f);
	struct vp_vm_finding *finding = vp_found(j, lost, "%s", drops);
	vp_say(&finding->instance, "%s", name);
	if (2 * length < USUAL_QUEUE_LENGTH) {
		vp_say(&finding->cause, "the tap's queue holds only %.0f packets (txqueuelen)",
		       length);
		vp_say(&finding->advice, "lengthen it");
		/* So short a queue overflows even if nothing else is wrong. */
		finding->follows = 0;
	} else {
		vp_say(&finding->cause,
		       "it takes only %s packets a second, and the tap's queue of %.0f is full",
		       vp_amount(VP_AS_COUNT, taken).text, length);
		vp_say(&finding->advice,
		       "give the guest more CPU time or send it less; a longer queue "
		       "helps against bursts");
	}
	vp_remedy(finding, "%sip link set dev %s txqueuelen %.0f", prefix,
		  vp_shell_word(finding, name), 4 * fmax(length, USUAL_QUEUE_LENGTH));
}

/* A qdisc that limits nothing still drops what its own queue cannot hold. */
static void judge_qdisc_drops(const struct vp_figures *f, struct vp_judging *j,
			      const struct vp_instance *interface,
			      const struct direction *direction)
{
	const char *qdisc = vp_setting(interface, OF(direction, QDISC));
	if (!*qdisc || !g_str_has_suffix(qdisc, " root") || !is_in_use(interface) ||
	    *vp_setting(interface, OF(direction, LIMITER)))
		return;
	double lost = time_with_drops(interface, direction, OF(direction, QDISC_DROPS));
	if (lost < VP_HELD_UP * f->window)
		return;
	g_autofree char *drops =
		drops_in_words(interface, direction, OF(direction, QDISC_DROPS), false);
	struct vp_vm_finding *finding = vp_found(j, lost, "%s", drops);
	vp_say(&finding->instance, "%s", vp_instance_name(interface));
	vp_say(&finding->cause, "the qdisc on %s drops them", qdisc);
	vp_say(&finding->advice, "give it a longer queue, or remove it");
	remove_qdisc(f, finding, qdisc);
}

void vp_judge_network_drops(const struct vp_figures *f, struct vp_judging *j)
{
	VP_EACH(const struct vp_instance, interface, vp_instance_list(f->vm, VP_SCOPE_INTERFACE)) {
		judge_tap_drops(f, j, interface);
		for (size_t i = 0; i < VP_COUNT(directions); i++)
			judge_qdisc_drops(f, j, interface, &directions[i]);
	}
}

static const struct vp_instance *busiest(const struct vp_figures *f, enum vp_scope scope,
					 enum vp_counter by, const char *role)
{
	const struct vp_instance *found = NULL;
	VP_EACH(const struct vp_instance, instance, vp_instance_list(f->vm, scope))
		if ((!role || !strcmp(vp_setting(instance, VP_COUNTER_THREAD_ROLE), role)) &&
		    vp_known(instance, by) > vp_known(found, by))
			found = instance;
	return found;
}

/* libvirt cannot change these settings of a running interface. */
static void redefine(const struct vp_figures *f, struct vp_vm_finding *finding,
		     const struct vp_instance *interface, const char *advice)
{
	const char *mac = vp_setting(interface, VP_COUNTER_NET_MAC);
	double queues = fmin(vp_known(f->vm, VP_COUNTER_VCPUS), 8);
	vp_say(&finding->instance, "%s", vp_instance_name(interface));
	vp_say(&finding->advice, "%s, and restart the VM", advice);
	if (*mac)
		vp_remedy_virt_xml(
			finding, f->vm,
			"--edit mac=%s --network model=virtio,driver.name=vhost,driver.queues=%.0f",
			vp_shell_word(finding, mac), fmax(queues, 1));
}

/* An emulated NIC does its work in the vCPU that touches its registers, and in the main loop. */
static bool judge_emulated_nic(const struct vp_figures *f, struct vp_judging *j,
			       const struct vp_instance *interface, double main_loop)
{
	const char *model = vp_setting(interface, VP_COUNTER_NET_MODEL);
	double packets = vp_known(interface, VP_COUNTER_NET_PACKETS);
	/* A packet takes a few exits and little of the main loop. What exceeds that is not the
	 * NIC's. */
	double exits = fmin(fmax(f->device_exits, 0), 30 * packets);
	double on_exits = f->exits > 0 ? fmax(f->on_host, 0) * fmin(exits / f->exits, 1) : 0;
	double cost = fmin(main_loop, packets * VP_MS) + on_exits;
	if (!*model || g_str_has_prefix(model, "virtio") || cost < VP_HELD_UP * f->window ||
	    !vp_stands_out(f, cost, f->running + main_loop))
		return false;
	struct vp_vm_finding *finding = vp_found(
		j, cost, "costs the host %.0f%% of a CPU for %s packets a second on %s",
		100 * cost / f->window,
		vp_amount(VP_AS_COUNT, vp_instance_rate(interface, VP_COUNTER_NET_PACKETS)).text,
		vp_instance_name(interface));
	vp_say(&finding->cause, "QEMU emulates that interface as the model %s", model);
	redefine(f, finding, interface, "make it a virtio device");
	return true;
}

void vp_judge_network_queue(const struct vp_figures *f, struct vp_judging *j)
{
	const struct vp_instance *interface =
		busiest(f, VP_SCOPE_INTERFACE, VP_COUNTER_NET_PACKETS, NULL);
	double packets = vp_known(interface, VP_COUNTER_NET_PACKETS);
	bool has_vhost = !strcmp(vp_setting(interface, VP_COUNTER_NET_BACKEND), "vhost");
	/* The main loop serves disks too, and a request costs it more than a packet does. */
	if (packets < 100 * f->window / VP_SECOND ||
	    (!has_vhost && packets < 4 * vp_known(f->vm, VP_COUNTER_DISK_REQUESTS)))
		return;
	const struct vp_instance *thread =
		busiest(f, VP_SCOPE_THREAD, VP_COUNTER_THREAD_RUN, has_vhost ? "vhost" : "main");
	double run = vp_known(thread, VP_COUNTER_THREAD_RUN);
	double wanted = run + vp_known(thread, VP_COUNTER_THREAD_WAIT);
	if (judge_emulated_nic(f, j, interface, has_vhost ? 0 : run))
		return;

	const char *name = vp_instance_name(interface);
	double vcpus = vp_known(f->vm, VP_COUNTER_VCPUS);
	bool is_saturated = wanted >= 0.8 * f->window && run >= 0.6 * wanted;
	/* Large packets are those of a few bulk streams, which more queues would not spread. */
	bool needs_queues = vcpus > 1 && vp_instance_last(interface, VP_COUNTER_NET_QUEUES) < 2 &&
			    vp_known(interface, VP_COUNTER_NET_BYTES) < 4096 * packets &&
			    vp_idle_time(f) >= 0.3 * vcpus * f->window;
	bool lacks_vhost = !strcmp(vp_setting(interface, VP_COUNTER_NET_BACKEND), "vmm");
	if (!is_saturated || !(lacks_vhost || (has_vhost && needs_queues))) {
		if (wanted >= f->window / 2)
			vp_bound_by(j, fmin(wanted / f->window, 1), "its network on %s", name);
		return;
	}
	struct vp_vm_finding *finding = vp_found(
		j, run, "saturates %s with %s packets a second on %s",
		has_vhost ? "a vhost thread" : "its VMM's main loop",
		vp_amount(VP_AS_COUNT, vp_instance_rate(interface, VP_COUNTER_NET_PACKETS)).text,
		name);
	if (has_vhost)
		vp_say(&finding->cause, "that interface has one queue for %.0f vCPUs", vcpus);
	else
		vp_say(&finding->cause, "that interface does not use vhost");
	redefine(f, finding, interface,
		 has_vhost ? "give it a queue for each vCPU" : "turn vhost on");
}
