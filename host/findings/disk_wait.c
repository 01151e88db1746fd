/* Nothing on the host counts the time in which a guest waits for a disk, so three things stand in
 * for it, and the largest counts. The times of the completed requests say the most, but stand still
 * while nothing completes. The cgroup's I/O pressure moves meanwhile, but only where a thread waits
 * in the block layer. A thread that hangs above that layer is seen by itself. */
#include "host/counters/io_cgroup.h"
#include "host/findings/io_rules.h"

static double sum_in(const struct vp_instance *disk, enum vp_counter figure, struct vp_span step)
{
	double sum = 0;
	for (size_t i = 0; i < VP_MAX_TERMS && vp_counter_rows[figure].of[i]; i++)
		sum += fmax(vp_instance_value_in(disk, vp_counter_rows[figure].of[i], step), 0);
	return sum;
}

/* Requests overlap, so those of a step cover no more than the step, and the time before it in which
 * they were already waiting. */
static double time_with_requests(const struct vp_instance *disk)
{
	g_autoptr(GArray) steps = vp_instance_steps(disk, VP_COUNTER_DISK_READ_NS);
	double covered = 0;
	for (guint i = 0; i < steps->len; i++) {
		struct vp_span step = g_array_index(steps, struct vp_span, i);
		double ns = sum_in(disk, VP_COUNTER_DISK_NS, step);
		double requests = sum_in(disk, VP_COUNTER_DISK_REQUESTS, step);
		covered += fmin(ns, vp_length_of(step) + ns / fmax(requests, 1));
	}
	return covered;
}

static bool lies_on(const struct vp_instance *disk, const char *device)
{
	const char *text = vp_instance_text(disk, VP_COUNTER_DISK_DEVICES);
	g_auto(GStrv) names = g_strsplit(text ? text : "", " ", -1);
	return g_strv_contains((const char *const *)names, device);
}

double vp_own_load(const struct vp_figures *f, const struct vp_instance *device)
{
	const char *name = vp_instance_name(device);
	const struct vp_instance *share = vp_instance_find(f->vm, VP_SCOPE_DEVICE_SHARE, name);
	double load = vp_io_load(vp_instance_rate(share, VP_COUNTER_SHARE_REQUESTS),
				 vp_instance_rate(share, VP_COUNTER_SHARE_BYTES));
	if (!isnan(load))
		return load;
	load = 0;
	VP_EACH(const struct vp_instance, disk, vp_instance_list(f->vm, VP_SCOPE_DISK))
		if (lies_on(disk, name))
			load += vp_io_load(vp_instance_rate(disk, VP_COUNTER_DISK_REQUESTS),
					   vp_instance_rate(disk, VP_COUNTER_DISK_BYTES));
	return load;
}

static const struct vp_instance *top_device(const struct vp_figures *f,
					    const struct vp_instance *disk)
{
	const char *text = vp_setting(disk, VP_COUNTER_DISK_DEVICES);
	g_autofree char *name = *text ? g_strndup(text, strcspn(text, " ")) : NULL;
	return name ? vp_instance_find(f->host, VP_SCOPE_HOST_DEVICE, name) : NULL;
}

/* Pressure is counted for the whole VM. It goes to the disk that has been waited for the most, or
 * without libvirt to that whose device the VM uses the most. */
static const struct vp_instance *disk_under_pressure(const struct vp_figures *f)
{
	const struct vp_instance *chosen = NULL;
	double most = 0;
	VP_EACH(const struct vp_instance, disk, vp_instance_list(f->vm, VP_SCOPE_DISK)) {
		const struct vp_instance *device = top_device(f, disk);
		double weight = vp_instance_value(disk, VP_COUNTER_DISK_NS);
		if (isnan(weight) && device)
			weight = vp_own_load(f, device);
		weight = fmax(weight, 0) + vp_known(disk, VP_COUNTER_DISK_STUCK);
		if (weight > most) {
			most = weight;
			chosen = disk;
		}
	}
	return chosen;
}

struct vp_disk_wait vp_disk_wait_of(const struct vp_figures *f, const struct vp_instance *disk)
{
	struct vp_disk_wait wait = { .disk = disk, .name = vp_instance_name(disk), .busy = NAN };
	const char *text = vp_instance_text(disk, VP_COUNTER_DISK_DEVICES);
	g_auto(GStrv) names = g_strsplit(text ? text : "", " ", -1);
	for (char **name = names; *name && wait.device_count < VP_MOST_DEVICES; name++) {
		const struct vp_instance *device =
			vp_instance_find(f->host, VP_SCOPE_HOST_DEVICE, *name);
		if (!device)
			continue;
		wait.devices[wait.device_count++] = device;
		wait.busy = fmax(wait.busy, vp_instance_value(device, VP_COUNTER_DEVICE_BUSY));
	}

	/* The VMM's threads also wait for a job's requests and for swap, which are not the disk's.
	 */
	bool has_job = vp_known(disk, VP_COUNTER_DISK_JOB) > 0;
	bool swaps = f->major_faults > vp_known(f->vm, VP_COUNTER_DISK_REQUESTS) &&
		     f->swapped_in_bytes > 0;
	if (!has_job && !swaps && disk == disk_under_pressure(f))
		wait.pressure = vp_known(f->vm, VP_COUNTER_IO_PRESSURE);
	wait.held = fmax(time_with_requests(disk), wait.pressure);
	if (!has_job)
		wait.held = fmax(wait.held, vp_known(disk, VP_COUNTER_DISK_STUCK));

	const struct vp_instance *top = wait.devices[0];
	const struct vp_instance *share =
		top ? vp_instance_find(f->vm, VP_SCOPE_DEVICE_SHARE, vp_instance_name(top)) : NULL;
	double own = vp_instance_value(share, VP_COUNTER_SHARE_REQUESTS);
	double latency = vp_instance_value(top, VP_COUNTER_DEVICE_LATENCY);
	double ns = vp_instance_value(disk, VP_COUNTER_DISK_NS);
	/* Asynchronous I/O makes no pressure, so without libvirt the device's own times have to do.
	 */
	if (isnan(ns))
		wait.held =
			fmax(wait.held, isnan(own * latency) ? 0 : fmin(own * latency, wait.busy));
	wait.held = fmin(wait.held, f->window);
	wait.on_device = isnan(wait.busy)
				 ? NAN
				 : fmax(latency, 0) *
					   fmax(own, vp_known(disk, VP_COUNTER_DISK_REQUESTS)) /
					   fmax(ns, wait.held);
	return wait;
}

struct vp_vm_finding *vp_found_disk_wait(struct vp_judging *j, const struct vp_disk_wait *wait,
					 double lost_ns)
{
	double latency = vp_instance_value(wait->disk, VP_COUNTER_DISK_LATENCY);
	double on_device = vp_instance_value(wait->disk, VP_COUNTER_DISK_DEVICE_LATENCY);
	g_autoptr(GString) layers = g_string_new(NULL);
	/* Those times say nothing if the requests that were waited for have not completed. */
	if (2 * vp_known(wait->disk, VP_COUNTER_DISK_NS) >= lost_ns && latency > 0) {
		g_string_printf(layers, ", and a request takes %s in the VMM",
				vp_amount(VP_AS_NS, latency).text);
		if (!isnan(on_device))
			g_string_append_printf(layers, " and %s on the host's device",
					       vp_amount(VP_AS_NS, on_device).text);
	}
	struct vp_vm_finding *finding =
		vp_found(j, lost_ns, "waits for %s for %.0f%% of the time%s", wait->name,
			 vp_percent_of(lost_ns, j->figures->window), layers->str);
	vp_say(&finding->instance, "%s", wait->name);
	return finding;
}

const char *vp_device_path(struct vp_vm_finding *finding, const struct vp_instance *device)
{
	const char *label = vp_setting(device, VP_COUNTER_DEVICE_LABEL);
	g_autofree char *path = *label ? g_strconcat("/dev/mapper/", label, NULL)
				       : g_strconcat("/dev/", vp_instance_name(device), NULL);
	/* sysfs writes the slash of a name such as cciss/c0d0 as an exclamation mark. */
	return vp_shell_word(finding, *label ? path : g_strdelimit(path, "!", '/'));
}
