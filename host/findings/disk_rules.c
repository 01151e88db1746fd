/* A guest that works a healthy disk flat out waits for it all the time, just like one on bad
 * storage. So a wait is a finding only if something else is to blame: nothing completes, a job or
 * another user makes most of the traffic, a layer adds most of the time, or the device does less
 * than any healthy one would. Otherwise the guest is bound by its disk. */
#include "host/counters/io_cgroup.h"
#include "host/counters/stuck_threads.h"
#include "host/findings/io_rules.h"

/* A guest whose vCPUs never idle is bound by them, however its disk does. */
#define LEAST_IDLE 0.1
/* What the slowest healthy storage of each sort needs for a request and for a byte. */
#define ROTATING_NS (25.0 * VP_MS)
#define NETWORK_NS (15.0 * VP_MS)
#define SOLID_NS (8.0 * VP_MS)
#define BYTE_NS 50.0
#define MIB 1048576.0

static bool is_held_up(const struct vp_figures *f, const struct vp_disk_wait *wait)
{
	return wait->held >= VP_HELD_UP * f->window && vp_idle_time(f) >= LEAST_IDLE * f->window;
}

static double load_of(const struct vp_instance *instance, enum vp_counter requests,
		      enum vp_counter bytes)
{
	return vp_io_load(vp_instance_rate(instance, requests), vp_instance_rate(instance, bytes));
}

static const char *job_in_words(const char *job)
{
	return !strcmp(job, "copy")    ? "block copy"
	       : !strcmp(job, "pull")  ? "block pull"
	       : strstr(job, "commit") ? "block commit"
				       : job;
}

static bool share_a_device(const struct vp_disk_wait *a, const struct vp_disk_wait *b)
{
	for (size_t i = 0; i < a->device_count; i++)
		for (size_t k = 0; k < b->device_count; k++)
			if (a->devices[i] == b->devices[k])
				return true;
	return false;
}

/* Returns the disk whose job competes with the requests to this one, or NULL. */
static const struct vp_instance *disk_with_job(const struct vp_figures *f,
					       const struct vp_disk_wait *wait)
{
	if (vp_known(wait->disk, VP_COUNTER_DISK_JOB) >= VP_HELD_UP)
		return wait->disk;
	VP_EACH(const struct vp_instance, disk, vp_instance_list(f->vm, VP_SCOPE_DISK)) {
		if (vp_known(disk, VP_COUNTER_DISK_JOB) < VP_HELD_UP)
			continue;
		struct vp_disk_wait other = vp_disk_wait_of(f, disk);
		if (share_a_device(wait, &other))
			return disk;
	}
	return NULL;
}

static void judge_job(const struct vp_figures *f, struct vp_judging *j,
		      const struct vp_disk_wait *wait, const struct vp_instance *disk)
{
	/* libvirt's statistics leave a job's requests out, and those of the process include them.
	 */
	double of_job = vp_instance_rate(f->vm, VP_COUNTER_VMM_IO_BYTES) -
			vp_instance_rate(f->vm, VP_COUNTER_DISK_BYTES);
	double of_guest = load_of(wait->disk, VP_COUNTER_DISK_REQUESTS, VP_COUNTER_DISK_BYTES);
	double lost = fmin(wait->held, vp_known(disk, VP_COUNTER_DISK_JOB) * f->window);
	if (!(of_job >= 0.75 * of_guest) || lost < wait->held / 2)
		return;
	const char *job = vp_instance_text(disk, VP_COUNTER_DISK_JOB);
	struct vp_vm_finding *finding = vp_found_disk_wait(j, wait, lost);
	vp_say(&finding->cause, "a %s of %s reads and writes %s/s beside it", job_in_words(job),
	       vp_instance_name(disk), vp_amount(VP_AS_BYTES, of_job).text);
	if (!strcmp(job, "backup") || !strcmp(job, "snapshot")) {
		/* Each first write waits until the old data has been copied, at any bandwidth. */
		vp_say(&finding->advice,
		       "run it at a quieter time or to faster storage, or end it");
		vp_remedy_virsh(finding, f->vm, "domjobabort", "%s", "");
	} else if (!strcmp(vp_setting(disk, VP_COUNTER_DISK_JOB_READY), "yes")) {
		/* QEMU no longer applies the bandwidth to a mirror that is ready. */
		vp_say(&finding->advice,
		       "it has caught up and now repeats each write, so end it, with "
		       "--pivot in place of --abort if the disk is to move");
		vp_remedy_virsh(finding, f->vm, "blockjob", "%s --abort",
				vp_shell_word(finding, vp_instance_name(disk)));
	} else {
		vp_say(&finding->advice, "slow the job down");
		vp_remedy_virsh(finding, f->vm, "blockjob", "%s --bandwidth %.0f",
				vp_shell_word(finding, vp_instance_name(disk)),
				fmax(of_job / MIB / 20, 1));
	}
}

void vp_judge_disk_job(const struct vp_figures *f, struct vp_judging *j)
{
	VP_EACH(const struct vp_instance, disk, vp_instance_list(f->vm, VP_SCOPE_DISK)) {
		struct vp_disk_wait wait = vp_disk_wait_of(f, disk);
		const struct vp_instance *busy =
			is_held_up(f, &wait) ? disk_with_job(f, &wait) : NULL;
		if (busy)
			judge_job(f, j, &wait, busy);
	}
}

/* Returns the time in which a device had requests and completed none. */
static double time_without_progress(const struct vp_instance *device)
{
	g_autoptr(GArray) steps = vp_instance_steps(device, VP_COUNTER_DEVICE_READS);
	double ns = 0;
	for (guint i = 0; i < steps->len; i++) {
		struct vp_span step = g_array_index(steps, struct vp_span, i);
		if (vp_instance_value_in(device, VP_COUNTER_DEVICE_IN_FLIGHT, step) >= 1 &&
		    vp_instance_value_in(device, VP_COUNTER_DEVICE_READS, step) <= 0 &&
		    vp_instance_value_in(device, VP_COUNTER_DEVICE_WRITES, step) <= 0)
			ns += vp_length_of(step);
	}
	return ns;
}

static void advise_on_device(struct vp_vm_finding *finding, const struct vp_instance *device)
{
	const char *label = vp_setting(device, VP_COUNTER_DEVICE_LABEL);
	vp_say(&finding->advice,
	       "repair that device or move the disk to faster storage; first see %s",
	       *label ? "what it is made of" : "what the kernel says of it");
	if (*label)
		vp_remedy(finding, "dmsetup table %s", vp_shell_word(finding, label));
	else
		vp_remedy(finding, "dmesg | grep -w %s; lsblk -s -o +MODEL,ROTA,SCHED %s",
			  vp_shell_word(finding, vp_instance_name(device)),
			  vp_device_path(finding, device));
}

static bool judge_stalled_device(const struct vp_figures *f, struct vp_judging *j,
				 const struct vp_disk_wait *wait, const struct vp_instance *device)
{
	const char *label = vp_setting(device, VP_COUNTER_DEVICE_LABEL);
	double suspended = vp_known(device, VP_COUNTER_DEVICE_SUSPENDED) * f->window;
	double stalled = fmax(suspended, time_without_progress(device));
	/* The requests of a device that is the disk itself can only be the guest's. */
	bool is_the_disk =
		device == wait->devices[0] && !*vp_setting(wait->disk, VP_COUNTER_DISK_FILESYSTEM);
	double lost =
		is_the_disk || vp_own_load(f, device) > 0 ? stalled : fmin(stalled, wait->held);
	if (lost < fmax(VP_HELD_UP * f->window, VP_SECOND))
		return false;
	struct vp_vm_finding *finding = vp_found_disk_wait(j, wait, lost);
	if (suspended >= stalled / 2 && *label) {
		vp_say(&finding->cause, "the host's device %s is suspended", label);
		vp_say(&finding->advice, "resume it");
		vp_remedy(finding, "dmsetup resume %s", vp_shell_word(finding, label));
	} else {
		vp_say(&finding->cause, "the host's device %s completes none of its requests",
		       *label ? label : vp_instance_name(device));
		advise_on_device(finding, device);
	}
	return true;
}

static bool judge_stall(const struct vp_figures *f, struct vp_judging *j,
			const struct vp_disk_wait *wait)
{
	double stuck = vp_known(wait->disk, VP_COUNTER_DISK_STUCK);
	const char *function = vp_setting(wait->disk, VP_COUNTER_DISK_STUCK_IN);
	const char *mount = vp_setting(wait->disk, VP_COUNTER_DISK_MOUNT);
	bool is_stuck = stuck >= VP_HELD_UP * f->window;
	if (is_stuck && *mount && vp_waits_for_thaw(function)) {
		struct vp_vm_finding *finding = vp_found_disk_wait(j, wait, stuck);
		vp_say(&finding->cause, "the host's filesystem %s is frozen", mount);
		vp_say(&finding->advice, "thaw it");
		vp_remedy(finding, "fsfreeze --unfreeze %s", vp_shell_word(finding, mount));
		return true;
	}
	for (size_t i = wait->device_count; i--;)
		if (judge_stalled_device(f, j, wait, wait->devices[i]))
			return true;
	/* One long flush to a device that is hard at work is no stall. */
	if (!is_stuck || wait->busy > stuck / 2 || (isnan(wait->busy) && stuck < 0.6 * f->window))
		return false;
	struct vp_vm_finding *finding = vp_found_disk_wait(j, wait, stuck);
	const char *remote = vp_setting(wait->disk, VP_COUNTER_DISK_REMOTE);
	const char *source = vp_setting(wait->disk, VP_COUNTER_DISK_SOURCE);
	vp_say(&finding->cause, "its VMM hangs in %s%s on %s", *function ? function : "a request",
	       *function ? "()" : "", *source ? source : wait->name);
	vp_say(&finding->advice, "check %s",
	       *remote ? "the server and the way to it" : "that storage");
	vp_remedy(finding, "findmnt %s; dmesg | tail",
		  vp_shell_word(finding, *mount ? mount : "/dev"));
	return true;
}

/* A filesystem's journal and the workers of device-mapper run in the root cgroup, on the VM's
 * behalf. So a cgroup that contains the VM is another user only if a program of it is named. */
static bool is_another_user(const struct vp_figures *f, const struct vp_instance *user)
{
	const char *own = vp_setting(f->vm, VP_COUNTER_IO_CGROUP);
	const char *its = vp_setting(user, VP_COUNTER_USER_CGROUP);
	double pid = vp_instance_last(user, VP_COUNTER_USER_PID);
	if (!*own || !*its || pid == g_ascii_strtod(vp_instance_name(f->vm), NULL))
		return false;
	bool contains =
		g_str_has_prefix(own, its) && (!own[strlen(its)] || own[strlen(its)] == '/');
	return !contains || pid > 0;
}

static char *name_of_user(const struct vp_instance *user)
{
	const char *vm = vp_setting(user, VP_COUNTER_USER_VM);
	const char *program = vp_setting(user, VP_COUNTER_USER_PROGRAM);
	const char *unit = vp_setting(user, VP_COUNTER_USER_UNIT);
	if (*vm)
		return g_strconcat("the VM ", vm, NULL);
	if (!*program)
		return g_strconcat("the cgroup ", vp_instance_text(user, VP_COUNTER_USER_CGROUP),
				   NULL);
	return g_strdup_printf("%s (pid %.0f%s%s)", program,
			       vp_instance_last(user, VP_COUNTER_USER_PID), *unit ? " in " : "",
			       unit);
}

/* A limit on bytes slows requests of any size alike, as long as that size stays. */
static void limit_user(const struct vp_figures *f, struct vp_vm_finding *finding,
		       const struct vp_instance *user, const struct vp_instance *device)
{
	double bytes = fmax(vp_instance_rate(user, VP_COUNTER_USER_BYTES) / 10, 65536);
	double pid = vp_instance_last(user, VP_COUNTER_USER_PID);
	const char *path = vp_device_path(finding, device);
	const char *cgroup = vp_instance_text(user, VP_COUNTER_USER_CGROUP);
	const char *unit = vp_setting(user, VP_COUNTER_USER_UNIT);
	if (!*unit && (g_str_has_suffix(cgroup, ".service") || g_str_has_suffix(cgroup, ".scope")))
		unit = strrchr(cgroup, '/') + 1;
	if (vp_is_infrastructure(unit) ||
	    vp_is_infrastructure(vp_setting(user, VP_COUNTER_USER_PROGRAM))) {
		vp_say(&finding->advice,
		       "others depend on that service, so move one of the two to another device");
		return;
	}
	vp_say(&finding->advice, "limit that I/O, or move one of the two to another device");
	if (*vp_setting(user, VP_COUNTER_USER_VM) && pid > 0 &&
	    vp_remedy_virsh(
		    finding, vp_rollup_get(f->rollup, (uint32_t)pid), "blkiotune",
		    "--device-read-bytes-sec %s,%.0f --device-write-bytes-sec %s,%.0f --live", path,
		    bytes, path, bytes))
		return;
	if (*unit)
		vp_remedy(finding,
			  "systemctl set-property --runtime %s IOReadBandwidthMax=%s\\ %.0f "
			  "IOWriteBandwidthMax=%s\\ %.0f",
			  vp_shell_word(finding, unit), path, bytes, path, bytes);
	else if (pid > 0)
		vp_remedy(finding, "ionice --class idle --pid %.0f", pid);
}

/* A neighbour on a device with room to spare does no harm, however much it does. */
static bool is_slowed(const struct vp_disk_wait *wait)
{
	double ns = 0, requests = 0;
	for (size_t i = 0; i < 3; i++) {
		ns += vp_instance_start(wait->disk, vp_counter_rows[VP_COUNTER_DISK_NS].of[i]);
		requests += vp_instance_start(wait->disk,
					      vp_counter_rows[VP_COUNTER_DISK_REQUESTS].of[i]);
	}
	double latency = vp_instance_value(wait->disk, VP_COUNTER_DISK_LATENCY);
	if (isnan(latency))
		latency = vp_instance_value(wait->devices[0], VP_COUNTER_DEVICE_LATENCY);
	return latency >= VP_MS || latency >= 2 * ns / requests;
}

static bool judge_neighbours(const struct vp_figures *f, struct vp_judging *j,
			     const struct vp_disk_wait *wait, const struct vp_instance *device)
{
	const struct vp_instance *heaviest = NULL;
	double others = 0, most = 0, seconds = 0;
	VP_EACH(const struct vp_instance, user, vp_instance_list(f->host, VP_SCOPE_DEVICE_USER)) {
		double total = vp_io_load(vp_known(user, VP_COUNTER_USER_REQUESTS),
					  vp_known(user, VP_COUNTER_USER_BYTES));
		if (total <= 0 ||
		    strcmp(vp_setting(user, VP_COUNTER_USER_DEVICE), vp_instance_name(device)) !=
			    0 ||
		    !is_another_user(f, user))
			continue;
		others += total;
		seconds = fmax(seconds, total / load_of(user, VP_COUNTER_USER_REQUESTS,
							VP_COUNTER_USER_BYTES));
		if (total > most) {
			most = total;
			heaviest = user;
		}
	}
	/* The users are known only while the device is contended, so they are compared by rates. */
	double all = load_of(device, VP_COUNTER_DEVICE_REQUESTS, VP_COUNTER_DEVICE_BYTES);
	double own = fmax(vp_own_load(f, device), 0);
	if (!heaviest || seconds * VP_SECOND < 0.2 * wait->held ||
	    others / seconds < fmax(all / 2, 2.5 * own) || !is_slowed(wait) ||
	    vp_known(device, VP_COUNTER_DEVICE_BUSY) < 0.6 * wait->held)
		return false;
	struct vp_vm_finding *finding = vp_found_disk_wait(j, wait, wait->held);
	g_autofree char *name = name_of_user(heaviest);
	vp_say(&finding->cause,
	       "%s keeps the host's device %s busy with %s/s in %s requests a second", name,
	       vp_instance_name(device),
	       vp_amount(VP_AS_BYTES, vp_instance_rate(heaviest, VP_COUNTER_USER_BYTES)).text,
	       vp_amount(VP_AS_COUNT, vp_instance_rate(heaviest, VP_COUNTER_USER_REQUESTS)).text);
	limit_user(f, finding, heaviest, device);
	return true;
}

/* A long queue makes each request slow on any device, so this goes by the time that the device is
 * busy for each. One that serves many requests at once can still hide a long delay from that. */
static bool is_too_slow(double busy, double requests, double bytes, double latency,
			double request_ns)
{
	double for_each = (busy - bytes * BYTE_NS) / requests;
	return for_each > request_ns ||
	       (request_ns < ROTATING_NS && for_each > request_ns / 4 && latency > 5 * request_ns);
}

/* Returns the longest latency among the devices that a device is made of, if they are mostly idle.
 */
static double latency_of_idle_parts(const struct vp_figures *f, const struct vp_instance *device)
{
	const char *text = vp_setting(device, VP_COUNTER_DEVICE_BELOW);
	if (!*text || strcmp(vp_setting(device, VP_COUNTER_DEVICE_KIND), "dm") != 0)
		return NAN;
	g_auto(GStrv) names = g_strsplit(text, " ", -1);
	double latency = 0;
	for (char **name = names; *name; name++) {
		const struct vp_instance *part =
			vp_instance_find(f->host, VP_SCOPE_HOST_DEVICE, *name);
		if (!(vp_instance_value(part, VP_COUNTER_DEVICE_BUSY) <
		      0.7 * vp_known(device, VP_COUNTER_DEVICE_BUSY)))
			return NAN;
		latency = fmax(latency, vp_instance_value(part, VP_COUNTER_DEVICE_LATENCY));
	}
	return latency;
}

static double healthy_request_ns(const struct vp_instance *device)
{
	const char *kind = vp_setting(device, VP_COUNTER_DEVICE_KIND);
	if (!strcmp(kind, "network") || !strcmp(kind, "virtual"))
		return NETWORK_NS;
	return strcmp(kind, "rotating") ? SOLID_NS : ROTATING_NS;
}

static bool judge_slow_device(const struct vp_figures *f, struct vp_judging *j,
			      const struct vp_disk_wait *wait, const struct vp_instance *device)
{
	double busy = vp_known(device, VP_COUNTER_DEVICE_BUSY), request_ns = 0;
	double latency = vp_instance_value(device, VP_COUNTER_DEVICE_LATENCY);
	double requests = vp_instance_value(device, VP_COUNTER_DEVICE_REQUESTS);
	double below = latency_of_idle_parts(f, device);
	for (size_t i = 0; i < wait->device_count; i++)
		request_ns = fmax(request_ns, healthy_request_ns(wait->devices[i]));
	bool adds_time = latency > 4 * below && latency - below > VP_MS;
	if (busy < 0.6 * wait->held ||
	    !(adds_time || is_too_slow(busy, requests, vp_known(device, VP_COUNTER_DEVICE_BYTES),
				       latency, request_ns)))
		return false;
	struct vp_vm_finding *finding = vp_found_disk_wait(j, wait, fmin(busy, wait->held));
	const char *label = vp_setting(device, VP_COUNTER_DEVICE_LABEL);
	const char *name = *label ? label : vp_instance_name(device);
	if (adds_time)
		vp_say(&finding->cause,
		       "the host's device %s takes %s for a request, and %s below it only %s", name,
		       vp_amount(VP_AS_NS, latency).text,
		       vp_instance_text(device, VP_COUNTER_DEVICE_BELOW),
		       vp_amount(VP_AS_NS, below).text);
	else
		vp_say(&finding->cause,
		       "the host's device %s is slow: it is busy for %.0f%% of the time with only "
		       "%s "
		       "requests and %s a second",
		       name, vp_percent_of(busy, f->window),
		       vp_amount(VP_AS_COUNT, vp_instance_rate(device, VP_COUNTER_DEVICE_REQUESTS))
			       .text,
		       vp_amount(VP_AS_BYTES, vp_instance_rate(device, VP_COUNTER_DEVICE_BYTES))
			       .text);
	advise_on_device(finding, device);
	return true;
}

static bool judge_devices(const struct vp_figures *f, struct vp_judging *j,
			  const struct vp_disk_wait *wait)
{
	if (!(wait->on_device >= 0.3 || wait->pressure >= wait->held / 2))
		return false;
	/* A device passes its slowness on to those above it, so the lowest is to blame. */
	for (size_t i = wait->device_count; i--;)
		if (judge_neighbours(f, j, wait, wait->devices[i]))
			return true;
	for (size_t i = wait->device_count; i--;)
		if (judge_slow_device(f, j, wait, wait->devices[i]))
			return true;
	return false;
}

static bool judge_network_storage(struct vp_judging *j, const struct vp_disk_wait *wait,
				  const char *remote)
{
	const struct vp_instance *disk = wait->disk;
	const char *mount = vp_setting(disk, VP_COUNTER_DISK_MOUNT);
	const char *source = vp_setting(disk, VP_COUNTER_DISK_SOURCE);
	if (!is_too_slow(wait->held, vp_instance_value(disk, VP_COUNTER_DISK_REQUESTS),
			 vp_known(disk, VP_COUNTER_DISK_BYTES),
			 vp_instance_value(disk, VP_COUNTER_DISK_LATENCY), NETWORK_NS))
		return false;
	struct vp_vm_finding *finding = vp_found_disk_wait(j, wait, wait->held);
	vp_say(&finding->cause, "its %s storage%s%s serves only %s requests a second", remote,
	       *source ? " " : "", source,
	       vp_amount(VP_AS_COUNT, vp_instance_rate(disk, VP_COUNTER_DISK_REQUESTS)).text);
	vp_say(&finding->advice,
	       "check the server and the way to it, whose times are unknown here");
	if (*mount)
		vp_remedy(finding, "findmnt %s", vp_shell_word(finding, mount));
	else
		vp_remedy_virsh(finding, j->figures->vm, "dumpxml",
				"| grep -A3 '<source protocol'");
	/* Nothing here tells the server's time from that of a VMM without a CPU. */
	finding->follows |= AFTER(IO_THREAD);
	return true;
}

void vp_judge_disk_latency(const struct vp_figures *f, struct vp_judging *j)
{
	VP_EACH(const struct vp_instance, disk, vp_instance_list(f->vm, VP_SCOPE_DISK)) {
		struct vp_disk_wait wait = vp_disk_wait_of(f, disk);
		const char *remote = vp_setting(disk, VP_COUNTER_DISK_REMOTE);
		if (*remote)
			vp_unexamined(j, "%s lies on %s storage, whose own times are unknown",
				      wait.name, remote);
		else if (isnan(wait.busy) && *vp_setting(disk, VP_COUNTER_DISK_SOURCE) &&
			 strcmp(vp_setting(disk, VP_COUNTER_DISK_FILESYSTEM), "tmpfs") != 0)
			vp_unexamined(j, "no device with statistics is found below %s", wait.name);
		if (judge_stall(f, j, &wait) || !is_held_up(f, &wait) ||
		    judge_devices(f, j, &wait) ||
		    (*remote && judge_network_storage(j, &wait, remote)))
			continue;
		if (wait.held >= f->window / 2)
			vp_bound_by(j, wait.held / f->window, "its disk %s", wait.name);
	}
}
