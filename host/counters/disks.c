/* The reader of what lies below a VM's disks: the host's devices, the limits of its cgroups, and
 * the other users of those devices. The guest's own requests come from the libvirt reader. */
#include "host/base/files.h"
#include "host/base/string_hash.h"
#include "host/counters/io_users.h"
#include "host/counters/rollup.h"
#include "host/counters/stuck_threads.h"
#include "host/counters/vm_disks.h"

#include <sys/sysmacros.h>

#define CGROUP_REFRESH_NS (30 * VP_SECOND)

struct device {
	char *name;
	dev_t number;
	bool is_known, is_contended;
	uint64_t read_at;
	struct vp_block_stats stats;
	GArray *disks;		/* the vp_owner of each disk above it, during a reading */
	double load, busy_part; /* since the reading before */
};

struct host_state {
	GHashTable *devices; /* by name */
	GHashTable *limits;  /* of this reading, by the cgroup's directory */
	struct vp_io_users *users;
	uint64_t readings, scanned_in;
};

struct vm_disks {
	struct vp_vm_disks *disks;
	struct vp_stuck_threads *threads;
	struct vp_io_cgroup cgroup;
	bool is_alone; /* in that cgroup, so that the cgroup's figures are the VM's */
	GArray *traffic;
	uint64_t read_at, refresh_at;
};

double vp_disk_in_flight(const struct vp_instance *instance)
{
	return vp_instance_rate(instance, VP_COUNTER_DISK_NS) / VP_SECOND;
}

static void free_device(void *device)
{
	g_free(((struct device *)device)->name);
	g_array_unref(((struct device *)device)->disks);
	g_free(device);
}

static void free_amounts(void *amounts)
{
	if (amounts)
		g_array_unref(amounts);
}

static void free_state(void *item)
{
	struct host_state *host = item;
	g_hash_table_unref(host->devices);
	g_hash_table_unref(host->limits);
	vp_io_users_free(host->users);
	g_free(host);
}

static void free_vm_state(void *item)
{
	struct vm_disks *state = item;
	vp_vm_disks_free(state->disks);
	vp_stuck_threads_free(state->threads);
	vp_io_cgroup_clear(&state->cgroup);
	free_amounts(state->traffic);
	g_free(state);
}

static void begin(struct vp_poll *poll)
{
	if (poll->state)
		return;
	struct host_state host = {
		.devices = g_hash_table_new_full(vp_string_hash, g_str_equal, NULL, free_device),
		.limits = g_hash_table_new_full(vp_string_hash, g_str_equal, g_free, free_amounts),
	};
	poll->state = g_memdup2(&host, sizeof host);
}

/* Names of files and devices are whatever their makers chose. */
static void put_text(struct vp_poll *poll, struct vp_owner owner, enum vp_counter counter,
		     const char *text)
{
	g_autofree char *printable = text ? vp_printable(text, PATH_MAX) : NULL;
	if (printable)
		vp_reading_put_text(poll->reading, owner, counter, printable);
}

static uint64_t requests_of(struct vp_io_amounts amounts)
{
	return amounts.of[VP_IO_READS] + amounts.of[VP_IO_WRITES];
}

static uint64_t bytes_of(struct vp_io_amounts amounts)
{
	return amounts.of[VP_IO_READ_BYTES] + amounts.of[VP_IO_WRITE_BYTES];
}

static double load_of(const struct vp_block_stats *stats)
{
	return vp_io_load((double)(stats->reads + stats->writes),
			  (double)(stats->read_bytes + stats->write_bytes));
}

static void put_device(struct vp_poll *poll, const struct vp_block_device *device,
		       const struct vp_block_stats *stats)
{
	struct vp_reading *reading = poll->reading;
	struct vp_owner owner = VP_OF_NAME(0, device->name);
	g_autofree char *number =
		g_strdup_printf("%u:%u", major(device->number), minor(device->number));
	put_text(poll, owner, VP_COUNTER_DEVICE_NUMBER, number);
	put_text(poll, owner, VP_COUNTER_DEVICE_LABEL, device->label);
	put_text(poll, owner, VP_COUNTER_DEVICE_KIND, device->kind);
	put_text(poll, owner, VP_COUNTER_DEVICE_BELOW, device->below->str);
	if (!stats)
		return;
	vp_reading_put(reading, owner, VP_COUNTER_DEVICE_READS, stats->reads);
	vp_reading_put(reading, owner, VP_COUNTER_DEVICE_WRITES, stats->writes);
	vp_reading_put(reading, owner, VP_COUNTER_DEVICE_READ_BYTES, stats->read_bytes);
	vp_reading_put(reading, owner, VP_COUNTER_DEVICE_WRITE_BYTES, stats->write_bytes);
	vp_reading_put(reading, owner, VP_COUNTER_DEVICE_READ_NS, stats->read_ns);
	vp_reading_put(reading, owner, VP_COUNTER_DEVICE_WRITE_NS, stats->write_ns);
	vp_reading_put(reading, owner, VP_COUNTER_DEVICE_BUSY, stats->busy_ns);
	vp_reading_put(reading, owner, VP_COUNTER_DEVICE_IN_FLIGHT, stats->in_flight);
	if (stats->has_flushes) {
		vp_reading_put(reading, owner, VP_COUNTER_DEVICE_FLUSHES, stats->flushes);
		vp_reading_put(reading, owner, VP_COUNTER_DEVICE_FLUSH_NS, stats->flush_ns);
	}
	if (device->label)
		vp_reading_put(reading, owner, VP_COUNTER_DEVICE_SUSPENDED, stats->is_suspended);
}

/* Reads a device and puts its counters, unless another disk has led to it in this reading. */
static struct device *read_device(struct vp_poll *poll, const struct vp_block_device *found)
{
	struct host_state *host = poll->state;
	struct device *device = g_hash_table_lookup(host->devices, found->name);
	uint64_t now = poll->reading->time;
	if (device && device->read_at == now)
		return device;
	if (!device) {
		device = g_new0(struct device, 1);
		device->name = g_strdup(found->name);
		device->disks = g_array_new(FALSE, FALSE, sizeof(struct vp_owner));
		g_hash_table_insert(host->devices, device->name, device);
	}
	struct device before = *device;
	*device = (struct device){ .name = before.name,
				   .disks = g_array_set_size(before.disks, 0),
				   .number = found->number,
				   .read_at = now };
	device->is_known = vp_block_device_stats(poll->root, found, &device->stats);
	if (device->is_known && before.is_known) {
		device->load = load_of(&device->stats) - load_of(&before.stats);
		device->busy_part =
			(double)vp_sub_sat(device->stats.busy_ns, before.stats.busy_ns) /
			(double)(now - before.read_at);
	}
	put_device(poll, found, device->is_known ? &device->stats : NULL);
	return device;
}

static void put_top_device(struct vp_reading *reading, struct vp_owner disk,
			   const struct vp_block_stats *stats)
{
	vp_reading_put(reading, disk, VP_COUNTER_DISK_DEVICE_READS, stats->reads);
	vp_reading_put(reading, disk, VP_COUNTER_DISK_DEVICE_READ_NS, stats->read_ns);
	vp_reading_put(reading, disk, VP_COUNTER_DISK_DEVICE_WRITES, stats->writes);
	vp_reading_put(reading, disk, VP_COUNTER_DISK_DEVICE_WRITE_NS, stats->write_ns);
	if (!stats->has_flushes)
		return;
	vp_reading_put(reading, disk, VP_COUNTER_DISK_DEVICE_FLUSHES, stats->flushes);
	vp_reading_put(reading, disk, VP_COUNTER_DISK_DEVICE_FLUSH_NS, stats->flush_ns);
}

/* Adds the devices below the disk to `devices`. */
static void put_disk(struct vp_poll *poll, const struct vp_polled_vm *vm,
		     const struct vp_vm_disk *disk, GPtrArray *devices)
{
	struct vp_owner owner = VP_OF_NAME(vm->pid, disk->name);
	const struct vp_storage *storage = disk->storage;
	/* A snapshot is a job of the whole domain. So is a backup, if its block jobs are unknown.
	 */
	bool has_domain_job = disk->job && !*disk->job && vm->job_name &&
			      (!strcmp(vm->job_name, "snapshot") ||
			       (!strcmp(vm->job_name, "backup") && !vm->uri));
	put_text(poll, owner, VP_COUNTER_DISK_JOB, has_domain_job ? vm->job_name : disk->job);
	put_text(poll, owner, VP_COUNTER_DISK_SOURCE, disk->source);
	put_text(poll, owner, VP_COUNTER_DISK_GROUP, disk->group);
	put_text(poll, owner, VP_COUNTER_DISK_REMOTE,
		 storage && storage->network ? storage->network : disk->protocol);
	for (guint i = 0; i < disk->limits->len; i++) {
		struct vp_counter_value limit =
			g_array_index(disk->limits, struct vp_counter_value, i);
		vp_reading_put(poll->reading, owner, limit.counter, limit.number);
	}
	if (!storage)
		return;
	vp_reading_put(poll->reading, owner, VP_COUNTER_DISK_STUCK, disk->stuck_ns);
	put_text(poll, owner, VP_COUNTER_DISK_FILESYSTEM, storage->filesystem);
	put_text(poll, owner, VP_COUNTER_DISK_MOUNT, storage->mount_point);
	g_autoptr(GString) names = g_string_new(NULL);
	VP_EACH(const struct vp_block_device, found, storage->devices) {
		struct device *device = read_device(poll, found);
		if (!g_ptr_array_find(devices, device, NULL))
			g_ptr_array_add(devices, device);
		if (!names->len && device->is_known)
			put_top_device(poll->reading, owner, &device->stats);
		g_array_append_val(device->disks, owner);
		g_string_append_printf(names, "%s%s", names->len ? " " : "", found->name);
	}
	put_text(poll, owner, VP_COUNTER_DISK_DEVICES, names->str);
}

/* The worker of an io_uring and a call of io_submit() name no file. A thread that waits for a
 * frozen filesystem is then still the disk's, if only one filesystem holds images. */
static bool is_stuck_on(const struct vp_stuck_thread *thread, const struct vp_vm_disk *disk,
			const GPtrArray *disks)
{
	if (thread->file || !vp_waits_for_thaw(thread->function))
		return thread->file && !g_strcmp0(thread->file, disk->file);
	const char *mount = disk->storage ? disk->storage->mount_point : NULL;
	VP_EACH(const struct vp_vm_disk, other, disks)
		if (other->storage && other->storage->mount_point &&
		    g_strcmp0(other->storage->mount_point, mount) != 0)
			return false;
	return mount != NULL;
}

static void count_stuck_time(struct vp_poll *poll, uint32_t pid, struct vm_disks *state,
			     const GPtrArray *disks)
{
	g_autoptr(GArray) threads = vp_stuck_threads_poll(state->threads);
	VP_EACH(struct vp_vm_disk, disk, disks)
		for (guint i = 0; i < threads->len; i++) {
			const struct vp_stuck_thread *thread =
				&g_array_index(threads, struct vp_stuck_thread, i);
			if (!is_stuck_on(thread, disk, disks))
				continue;
			disk->stuck_ns += poll->reading->time - state->read_at;
			put_text(poll, VP_OF_NAME(pid, disk->name), VP_COUNTER_DISK_STUCK_IN,
				 thread->function);
			break;
		}
}

/* A manager gives each VM a cgroup, in which its helpers may run too. */
static bool is_alone_in(const struct vp_io_cgroup *cgroup, uint32_t pid)
{
	const char *path = cgroup->directory + strlen(cgroup->mount);
	g_autofree char *processes = vp_read_text(cgroup->directory, "cgroup.procs");
	g_autofree char *itself = g_strdup_printf("%u\n", pid);
	return strstr(path, "/machine-qemu") || strstr(path, ".libvirt-qemu") ||
	       strstr(path, "/qemu.slice/") || !g_strcmp0(processes, itself);
}

static void put_share(struct vp_poll *poll, uint32_t pid, struct vm_disks *state,
		      const GPtrArray *devices)
{
	g_autoptr(GArray) before = state->traffic;
	state->traffic = state->is_alone ? vp_io_cgroup_traffic(state->cgroup.directory,
								state->cgroup.is_version_1)
					 : NULL;
	VP_EACH(struct device, device, devices) {
		struct vp_io_amounts now = vp_io_amounts_of(state->traffic, device->number);
		struct vp_io_amounts then = vp_io_amounts_of(before, device->number);
		double own = vp_io_load((double)vp_sub_sat(requests_of(now), requests_of(then)),
					(double)vp_sub_sat(bytes_of(now), bytes_of(then)));
		device->is_contended |= device->busy_part > 0.25 && 2 * own < device->load;
		if (!state->traffic)
			continue;
		struct vp_owner owner = VP_OF_NAME(pid, device->name);
		vp_reading_put(poll->reading, owner, VP_COUNTER_SHARE_REQUESTS, requests_of(now));
		vp_reading_put(poll->reading, owner, VP_COUNTER_SHARE_BYTES, bytes_of(now));
	}
}

static void put_limits_of(struct vp_poll *poll, uint32_t pid, const char *directory,
			  bool is_version_1, const GPtrArray *devices)
{
	struct host_state *host = poll->state;
	if (!g_hash_table_contains(host->limits, directory))
		g_hash_table_insert(host->limits, g_strdup(directory),
				    vp_io_cgroup_limits(directory, is_version_1));
	const GArray *limits = g_hash_table_lookup(host->limits, directory);
	VP_EACH(const struct device, device, devices) {
		struct vp_io_amounts most = vp_io_amounts_of(limits, device->number);
		if (!requests_of(most) && !bytes_of(most))
			continue;
		g_autoptr(GArray) traffic = vp_io_cgroup_traffic(directory, is_version_1);
		struct vp_io_amounts done = vp_io_amounts_of(traffic, device->number);
		g_autofree char *name = g_strjoin(" ", device->name, directory, NULL);
		struct vp_owner owner = VP_OF_NAME(pid, name);
		put_text(poll, owner, VP_COUNTER_LIMIT_CGROUP, directory);
		put_text(poll, owner, VP_COUNTER_LIMIT_DEVICE, device->name);
		/* The rows are in the order of vp_io_measure. */
		for (unsigned i = 0; i < VP_IO_MEASURES; i++) {
			if (most.of[i])
				vp_reading_put(poll->reading, owner,
					       VP_COUNTER_LIMIT_MAX_READ_BYTES + i, most.of[i]);
			if (traffic)
				vp_reading_put(poll->reading, owner,
					       VP_COUNTER_LIMIT_READ_BYTES + i, done.of[i]);
		}
	}
}

static void put_cgroup(struct vp_poll *poll, uint32_t pid, struct vm_disks *state,
		       const GPtrArray *devices)
{
	struct host_state *host = poll->state;
	struct vp_io_cgroup *cgroup = &state->cgroup;
	if (poll->reading->time >= state->refresh_at) {
		vp_io_cgroup_clear(cgroup);
		state->is_alone =
			vp_io_cgroup_find(poll->root, pid, cgroup) && is_alone_in(cgroup, pid);
		state->refresh_at = poll->reading->time + CGROUP_REFRESH_NS;
	}
	if (!cgroup->directory)
		return;
	uint64_t pressure;
	put_text(poll, VP_OF_VM(pid), VP_COUNTER_IO_CGROUP, cgroup->directory);
	if (state->is_alone && vp_io_cgroup_pressure(cgroup, &pressure))
		vp_reading_put(poll->reading, VP_OF_VM(pid), VP_COUNTER_IO_PRESSURE, pressure);
	if (!devices->len)
		return;
	if (!host->users)
		host->users = vp_io_users_new(poll->root, cgroup);
	put_share(poll, pid, state, devices);
	/* In version 1 a limit does not apply to the cgroups below. */
	g_autofree char *directory = g_strdup(cgroup->directory);
	do {
		put_limits_of(poll, pid, directory, cgroup->is_version_1, devices);
		*strrchr(directory, '/') = '\0';
	} while (!cgroup->is_version_1 && strlen(directory) > strlen(cgroup->mount));
}

static void read_vm(struct vp_poll *poll, const struct vp_polled_vm *vm, void **vm_state)
{
	if (!*vm_state) {
		struct vm_disks fresh = { .disks = vp_vm_disks_new(),
					  .threads = vp_stuck_threads_new(poll->root, vm->pid) };
		*vm_state = g_memdup2(&fresh, sizeof fresh);
	}
	struct vm_disks *state = *vm_state;
	struct vp_owner owner = VP_OF_VM(vm->pid);
	const GPtrArray *disks = vp_vm_disks_get(state->disks, poll->root, vm, poll->reading->time);
	if (!disks || (!disks->len && !vm->xml)) {
		vp_poll_unread(poll, vm->pid, VP_AREA_DISK, "%s",
			       disks	 ? "its VMM has no image open"
			       : vm->uri ? "libvirt gave no XML of it"
					 : "its VMM's descriptors cannot be read");
		return;
	}
	vp_reading_put(poll->reading, owner, VP_COUNTER_DISKS, disks->len);
	if (!disks->len)
		return;
	count_stuck_time(poll, vm->pid, state, disks);
	g_autoptr(GPtrArray) devices = g_ptr_array_new();
	VP_EACH(const struct vp_vm_disk, disk, disks)
		put_disk(poll, vm, disk, devices);
	put_cgroup(poll, vm->pid, state, devices);
	uint64_t on_storage, in_all;
	if (vp_process_io_bytes(poll->root, vm->pid, &on_storage, &in_all))
		vp_reading_put(poll->reading, owner, VP_COUNTER_VMM_IO_BYTES, in_all);
	state->read_at = poll->reading->time;
}

static void put_other_users(struct vp_poll *poll, struct vp_owner disk, const GPtrArray *users)
{
	g_autoptr(GString) names = g_string_new(NULL);
	VP_EACH(const struct vp_io_user, user, users)
		if (user->pid && user->pid != disk.pid)
			g_string_append_printf(names, "%s%s", names->len ? ", " : "",
					       user->vm ? user->vm : user->program);
	if (names->len)
		put_text(poll, disk, VP_COUNTER_DISK_OTHER_USERS, names->str);
}

static void put_users(struct vp_poll *poll, const struct device *device)
{
	struct host_state *host = poll->state;
	g_autoptr(GPtrArray) users = vp_io_users_of(host->users, device->number);
	for (guint i = 0; i < device->disks->len; i++)
		put_other_users(poll, g_array_index(device->disks, struct vp_owner, i), users);
	VP_EACH(const struct vp_io_user, user, users) {
		g_autofree char *name = g_strjoin(" ", device->name, user->directory, NULL);
		g_autofree char *printable = vp_printable(name, PATH_MAX);
		struct vp_owner owner = VP_OF_NAME(0, printable);
		struct vp_io_amounts done = vp_io_amounts_of(user->traffic, device->number);
		put_text(poll, owner, VP_COUNTER_USER_DEVICE, device->name);
		put_text(poll, owner, VP_COUNTER_USER_CGROUP, user->directory);
		vp_reading_put(poll->reading, owner, VP_COUNTER_USER_REQUESTS, requests_of(done));
		vp_reading_put(poll->reading, owner, VP_COUNTER_USER_BYTES, bytes_of(done));
		if (!user->pid)
			continue;
		vp_reading_put(poll->reading, owner, VP_COUNTER_USER_PID, user->pid);
		put_text(poll, owner, VP_COUNTER_USER_PROGRAM, user->program);
		put_text(poll, owner, VP_COUNTER_USER_UNIT, user->unit);
		put_text(poll, owner, VP_COUNTER_USER_VM, user->vm ? user->vm : "");
	}
}

/* The cgroups are scanned only while a device is contended, and at the first reading, so that a
 * short recording has a start to compare with. */
static void end(struct vp_poll *poll)
{
	struct host_state *host = poll->state;
	g_hash_table_remove_all(host->limits);
	g_autoptr(GPtrArray) contended = g_ptr_array_new();
	bool has_requests = false;
	GHashTableIter each;
	g_hash_table_iter_init(&each, host->devices);
	for (void *item; g_hash_table_iter_next(&each, NULL, &item);) {
		const struct device *device = item;
		has_requests |= device->stats.in_flight > 0;
		if (device->read_at != poll->reading->time)
			g_hash_table_iter_remove(&each);
		else if (device->is_contended)
			g_ptr_array_add(contended, item);
	}
	host->readings++;
	if (!host->users || (host->scanned_in && !contended->len))
		return;
	if (host->scanned_in && host->scanned_in + 1 == host->readings)
		vp_io_users_scan(host->users);
	else
		vp_io_users_start(host->users, contended->len || has_requests);
	host->scanned_in = host->readings;
	VP_EACH(const struct device, device, contended)
		put_users(poll, device);
}

const struct vp_counter_reader vp_disks_reader = {
	.name = "disks",
	.begin = begin,
	.read_vm = read_vm,
	.end = end,
	.free_state = free_state,
	.free_vm_state = free_vm_state,
};
