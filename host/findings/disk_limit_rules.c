/* A limit explains a wait if the traffic stands at that limit. But both QEMU and the kernel save up
 * only a tenth of a second's allowance. So a guest that works in spurts, or whose VMM runs late, is
 * held back although its mean stays below the limit. The less of the wait the device and the VMM's
 * threads can explain, the further below it the mean may be. */
#include "host/findings/io_rules.h"

#define REACHED 0.9
#define REACHED_IN_SPURTS 0.3

/* One limit, and the traffic that it applies to. */
struct limit {
	const struct vp_instance *instance;
	enum vp_counter most, burst;
	const GPtrArray *users;	    /* the instances whose traffic is added up */
	enum vp_counter traffic[2]; /* of each user */
	enum vp_counter bytes[2];   /* if a large request counts as several */
};

struct usage {
	double at_limit; /* the time for which the traffic stood at it */
	double mean;	 /* of the traffic, as a part of the limit */
	bool is_burst;
};

static double traffic_in(const struct limit *limit, const enum vp_counter counters[2],
			 struct vp_span step)
{
	double sum = 0;
	VP_EACH(const struct vp_instance, user, limit->users)
		for (size_t i = 0; i < 2 && counters[i]; i++)
			sum += fmax(vp_instance_value_in(user, counters[i], step), 0);
	return sum;
}

static struct usage usage_of(const struct limit *limit)
{
	struct usage usage = { 0 };
	if (!(vp_instance_peak(limit->instance, limit->most) > 0))
		return usage;
	double burst = limit->burst ? vp_instance_peak(limit->instance, limit->burst) : NAN;
	double size = limit->bytes[0] ? vp_known(limit->instance, VP_COUNTER_DISK_IOPS_SIZE) : 0;
	double done = 0, allowed = 0, time = 0, at_burst = 0;
	g_autoptr(GArray) steps = vp_instance_steps(limit->instance, limit->traffic[0]);
	for (guint i = 0; i < steps->len; i++) {
		struct vp_span step = g_array_index(steps, struct vp_span, i);
		double length = vp_length_of(step), seconds = length / VP_SECOND;
		double most = vp_instance_value_in(limit->instance, limit->most, step) * seconds;
		double traffic = traffic_in(limit, limit->traffic, step);
		if (size > 0)
			traffic = fmax(traffic, traffic_in(limit, limit->bytes, step) / size);
		if (!(most > 0))
			continue;
		done += traffic;
		allowed += most;
		time += length;
		/* Between the two limits, the guest is still spending its allowance for bursts. */
		if (traffic >= REACHED * burst * seconds)
			at_burst += length;
		else if (traffic >= REACHED * most && !(burst > 0 && REACHED * traffic > most))
			usage.at_limit += length;
	}
	usage.mean = allowed > 0 ? done / allowed : 0;
	usage.is_burst = at_burst > usage.at_limit;
	usage.at_limit += at_burst;
	/* Single steps are uneven: large requests complete rarely, and readings come late. */
	if (usage.mean >= REACHED && !(burst > 0 && REACHED * usage.mean > 1))
		usage.at_limit = time;
	return usage;
}

/* `otherwise` is the time that something besides the device and the VMM's threads explains. */
static void count_spurts(struct usage *usage, const struct vp_figures *f,
			 const struct vp_disk_wait *wait, double otherwise)
{
	double in_vmm = vp_known(f->vm, VP_COUNTER_VMM_CPU);
	VP_EACH(const struct vp_instance, thread, vp_instance_list(f->vm, VP_SCOPE_THREAD))
		if (strcmp(vp_setting(thread, VP_COUNTER_THREAD_ROLE), "vhost") != 0)
			in_vmm = fmax(in_vmm, vp_known(thread, VP_COUNTER_THREAD_RUN) +
						      vp_known(thread, VP_COUNTER_THREAD_WAIT));
	double explained = fmax(fmax(wait->busy, otherwise), in_vmm) / wait->held;
	if (!isnan(wait->busy) && usage->mean <= 1 &&
	    usage->mean >= REACHED_IN_SPURTS + 0.75 * explained)
		usage->at_limit = fmax(usage->at_limit, usage->mean * f->window);
}

static struct vp_amount per_second(const struct vp_instance *instance, enum vp_counter limit)
{
	struct vp_amount amount =
		vp_amount(vp_counter_rows[limit].unit, vp_instance_peak(instance, limit));
	g_strlcat(amount.text, vp_counter_rows[limit].unit == VP_AS_BYTES ? "/s" : " IOPS",
		  sizeof amount.text);
	return amount;
}

static GPtrArray *group_of(const struct vp_figures *f, const struct vp_instance *disk)
{
	GPtrArray *disks = g_ptr_array_new();
	const char *group = vp_setting(disk, VP_COUNTER_DISK_GROUP);
	VP_EACH(struct vp_instance, other, vp_instance_list(f->vm, VP_SCOPE_DISK))
		if (other == disk ||
		    (*group && !strcmp(vp_setting(other, VP_COUNTER_DISK_GROUP), group)))
			g_ptr_array_add(disks, other);
	return disks;
}

static void add_option(GString *options, enum vp_counter limit, double value)
{
	g_autofree char *name = g_strdelimit(g_strdup(vp_counter_rows[limit].key), "_", '-');
	g_string_append_printf(options, " --%s %.0f", name, value);
}

/* libvirt sets the limits on total, read and write together, and clears those that are left out. A
 * burst cannot stay without its limit, nor a length without its burst. */
static char *options_to_lift(const struct limit *three, const struct limit *lifted)
{
	GString *options = g_string_new(NULL);
	for (const struct limit *limit = three; limit < three + 3; limit++) {
		/* The rows of the lengths are in the same order as those of the bursts. */
		enum vp_counter all[] = { limit->most, limit->burst,
					  limit->burst - VP_COUNTER_DISK_BURST_BYTES +
						  VP_COUNTER_DISK_SECONDS_BYTES };
		for (size_t i = 0; i < VP_COUNT(all); i++) {
			double value = vp_instance_last(limit->instance, all[i]);
			if (value > 0)
				add_option(options, all[i], limit == lifted ? 0 : value);
		}
	}
	return g_string_free(options, FALSE);
}

static void report_iotune(struct vp_judging *j, const struct vp_disk_wait *wait, double lost,
			  const struct limit *three, const struct limit *limit, bool is_burst)
{
	struct vp_vm_finding *finding = vp_found_disk_wait(j, wait, lost);
	enum vp_counter cited = is_burst ? limit->burst : limit->most;
	const char *group = vp_setting(wait->disk, VP_COUNTER_DISK_GROUP);
	bool has_filter = vp_known(wait->disk, VP_COUNTER_DISK_HAS_FILTER) > 0 && *group;
	g_autofree char *shared = limit->users->len > 1 || has_filter
					  ? g_strdup_printf(" for the disks of the group %s", group)
					  : g_strdup("");
	g_autofree char *options = options_to_lift(three, limit);
	vp_say(&finding->cause, "libvirt's iotune allows %s%s (%s)",
	       per_second(wait->disk, cited).text, shared, vp_counter_rows[cited].key);
	vp_say(&finding->advice, "raise that limit, or lift it");
	vp_remedy_virsh(finding, j->figures->vm,
			has_filter ? "domthrottlegroupset" : "blkdeviotune", "%s%s --live",
			vp_shell_word(finding, has_filter ? group : wait->name), options);
}

static bool judge_iotune(const struct vp_figures *f, struct vp_judging *j,
			 const struct vp_disk_wait *wait)
{
#define ROW(name) VP_COUNTER_DISK_##name
	g_autoptr(GPtrArray) group = group_of(f, wait->disk);
	const struct vp_instance *disk = wait->disk;
	const struct limit limits[] = {
		{ disk,
		  ROW(MAX_BYTES),
		  ROW(BURST_BYTES),
		  group,
		  { ROW(READ_BYTES), ROW(WRITE_BYTES) },
		  { 0 } },
		{ disk,
		  ROW(MAX_READ_BYTES),
		  ROW(BURST_READ_BYTES),
		  group,
		  { ROW(READ_BYTES) },
		  { 0 } },
		{ disk,
		  ROW(MAX_WRITE_BYTES),
		  ROW(BURST_WRITE_BYTES),
		  group,
		  { ROW(WRITE_BYTES) },
		  { 0 } },
		{ disk,
		  ROW(MAX_IOPS),
		  ROW(BURST_IOPS),
		  group,
		  { ROW(READS), ROW(WRITES) },
		  { ROW(READ_BYTES), ROW(WRITE_BYTES) } },
		{ disk,
		  ROW(MAX_READ_IOPS),
		  ROW(BURST_READ_IOPS),
		  group,
		  { ROW(READS) },
		  { ROW(READ_BYTES) } },
		{ disk,
		  ROW(MAX_WRITE_IOPS),
		  ROW(BURST_WRITE_IOPS),
		  group,
		  { ROW(WRITES) },
		  { ROW(WRITE_BYTES) } },
	};
#undef ROW
	/* QEMU's times include the wait for its limit, and the device's do not. */
	if (wait->on_device > 0.7 && wait->busy > 0.7 * wait->held)
		return false;
	const struct limit *tightest = NULL;
	struct usage worst = { 0 };
	for (const struct limit *limit = limits; limit < limits + VP_COUNT(limits); limit++) {
		struct usage usage = usage_of(limit);
		count_spurts(&usage, f, wait, wait->pressure);
		if (usage.at_limit > worst.at_limit ||
		    (usage.at_limit == worst.at_limit && usage.mean > worst.mean)) {
			worst = usage;
			tightest = limit;
		}
	}
	double lost = fmin(worst.at_limit, wait->held);
	if (!tightest || lost < VP_HELD_UP * f->window || lost < wait->held / 3)
		return false;
	report_iotune(j, wait, lost, limits + (tightest - limits) / 3 * 3, tightest,
		      worst.is_burst);
	return true;
}

/* The names of the four limits, in the order of their rows. */
static const struct {
	const char *key, *file, *option;
} io_max[] = {
	{ "rbps", "blkio.throttle.read_bps_device", "--device-read-bytes-sec" },
	{ "wbps", "blkio.throttle.write_bps_device", "--device-write-bytes-sec" },
	{ "riops", "blkio.throttle.read_iops_device", "--device-read-iops-sec" },
	{ "wiops", "blkio.throttle.write_iops_device", "--device-write-iops-sec" },
};

static void report_io_max(struct vp_judging *j, const struct vp_disk_wait *wait, double lost,
			  const struct vp_instance *limit, unsigned which)
{
	const struct vp_figures *f = j->figures;
	const char *cgroup = vp_instance_text(limit, VP_COUNTER_LIMIT_CGROUP);
	const char *name = vp_instance_text(limit, VP_COUNTER_LIMIT_DEVICE);
	const struct vp_instance *device = vp_instance_find(f->host, VP_SCOPE_HOST_DEVICE, name);
	const char *number = vp_setting(device, VP_COUNTER_DEVICE_NUMBER);
	bool is_version_1 = cgroup && g_str_has_prefix(cgroup, "/sys/fs/cgroup/blkio");
	struct vp_vm_finding *finding = vp_found_disk_wait(j, wait, lost);
	g_autofree char *file =
		g_build_filename(cgroup, is_version_1 ? io_max[which].file : "io.max", NULL);
	vp_say(&finding->cause, "%s allows %s on %s (%s)", file,
	       per_second(limit, VP_COUNTER_LIMIT_MAX_READ_BYTES + which).text, name,
	       io_max[which].key);
	vp_say(&finding->advice, "raise that limit, or lift it");
	/* libvirt knows the device by the path with which it was given. */
	const char *tuned = vp_setting(f->vm, VP_COUNTER_BLKIOTUNE);
	const char *path = vp_device_path(finding, device);
	if (!g_strcmp0(tuned, path) &&
	    !g_strcmp0(vp_setting(f->vm, VP_COUNTER_IO_CGROUP), cgroup) &&
	    vp_remedy_virsh(finding, f->vm, "blkiotune", "%s %s,0 --live", io_max[which].option,
			    path))
		return;
	g_autofree char *line = is_version_1
					? g_strconcat(number, " 0", NULL)
					: g_strconcat(number, " ", io_max[which].key, "=max", NULL);
	if (*number)
		vp_remedy(finding, "echo %s >%s", vp_shell_word(finding, line),
			  vp_shell_word(finding, file));
}

static bool is_below(const struct vp_disk_wait *wait, const struct vp_instance *limit)
{
	for (size_t i = 0; i < wait->device_count; i++)
		if (!strcmp(vp_setting(limit, VP_COUNTER_LIMIT_DEVICE),
			    vp_instance_name(wait->devices[i])))
			return *vp_setting(limit, VP_COUNTER_LIMIT_CGROUP);
	return false;
}

static void judge_io_max(const struct vp_figures *f, struct vp_judging *j,
			 const struct vp_disk_wait *wait)
{
	const struct vp_instance *tightest = NULL;
	unsigned which = 0;
	struct usage worst = { 0 };
	VP_EACH(struct vp_instance, instance, vp_instance_list(f->vm, VP_SCOPE_IO_LIMIT)) {
		g_autoptr(GPtrArray) cgroup = g_ptr_array_new();
		g_ptr_array_add(cgroup, instance);
		for (unsigned i = 0; is_below(wait, instance) && i < VP_COUNT(io_max); i++) {
			struct usage usage = usage_of(&(struct limit){
				.instance = instance,
				.most = VP_COUNTER_LIMIT_MAX_READ_BYTES + i,
				.users = cgroup,
				.traffic = { VP_COUNTER_LIMIT_READ_BYTES + i },
			});
			count_spurts(&usage, f, wait, 0);
			if (usage.at_limit > worst.at_limit ||
			    (usage.at_limit == worst.at_limit && usage.mean > worst.mean)) {
				worst = usage;
				tightest = instance;
				which = i;
			}
		}
	}
	double lost = fmin(worst.at_limit, wait->held);
	if (tightest && lost >= VP_HELD_UP * f->window && lost >= wait->held / 3)
		report_io_max(j, wait, lost, tightest, which);
}

void vp_judge_disk_limit(const struct vp_figures *f, struct vp_judging *j)
{
	VP_EACH(const struct vp_instance, disk, vp_instance_list(f->vm, VP_SCOPE_DISK)) {
		struct vp_disk_wait wait = vp_disk_wait_of(f, disk);
		if (wait.held >= VP_HELD_UP * f->window && !judge_iotune(f, j, &wait))
			judge_io_max(f, j, &wait);
	}
}
