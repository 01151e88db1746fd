/* What /proc, /sys and the cgroups say about disks. */
#include "host/counters/storage.h"

#include "host/base/files.h"
#include "host/counters/descriptors.h"
#include "host/counters/io_users.h"
#include "host/counters/rollup.h"
#include "host/counters/series.h"
#include "host/counters/stuck_threads.h"
#include "host/counters/vm_disks.h"
#include "tests/unit/unit.h"

#include <fcntl.h>
#include <libxml/parser.h>
#include <linux/loop.h>
#include <stdio.h>
#include <sys/ioctl.h>
#include <sys/syscall.h>
#include <sys/sysmacros.h>

#define SCOPE "sys/fs/cgroup/machine.slice/machine-db.scope"

static char *root;

static int make_root(void **state)
{
	g_autofree char *made = g_dir_make_tmp(NULL, NULL);
	root = realpath(made, NULL);
	return 0;
}

static int remove_root(void **state)
{
	vp_remove_tree(root);
	free(root);
	return 0;
}

static void VP_PRINTF(2) put(const char *text, const char *format, ...)
{
	va_list arguments;
	va_start(arguments, format);
	g_autofree char *name = g_strdup_vprintf(format, arguments);
	va_end(arguments);
	g_autofree char *path = g_build_filename(root, name, NULL);
	struct vp_error err;
	assert_int_equal(vp_save_file(path, text, strlen(text), &err), 0);
}

static void link_to(const char *target, const char *directory, const char *name)
{
	g_autofree char *parent = g_build_filename(root, directory, NULL);
	g_autofree char *path = g_build_filename(parent, name, NULL);
	g_mkdir_with_parents(parent, 0700);
	assert_int_equal(symlink(target, path), 0);
}

/* `path` is "DISK" or "DISK/PARTITION", and `above` is the directory that lists it, if any. */
static void add_device(const char *path, const char *number, const char *above)
{
	g_autofree char *target = g_build_filename(root, "sys/devices", path, NULL);
	const char *name = strrchr(target, '/') + 1;
	put(number, "sys/devices/%s/dev", path);
	if (strchr(path, '/'))
		put("1", "sys/devices/%s/partition", path);
	link_to(target, "sys/dev/block", number);
	link_to(target, "sys/class/block", name);
	if (above)
		link_to(target, above, name);
}

static void assert_storage(int mount_id, const char *expected)
{
	VP_AUTO(vp_mounts_freep) struct vp_mounts *mounts = vp_mounts_new(root, 7);
	VP_AUTO(vp_storage_freep) struct vp_storage *storage = vp_storage_of_file(mounts, mount_id);
	g_autoptr(GString) text = g_string_new(storage->mount_point);
	VP_EACH(const struct vp_block_device, device, storage->devices)
		g_string_append_printf(text, " %s:%s(%s)", device->name, device->kind,
				       device->below->str);
	g_string_append(text, storage->network ? " network" : "");
	assert_string_equal(text->str, expected);
}

static void an_image_is_followed_through_every_layer(void **state)
{
	put("20 1 7:0 / /my\\040images rw master:3 - ext4 /dev/loop0 rw\n"
	    "21 1 7:1 / /remote rw - xfs /dev/loop1 rw\n"
	    "22 1 0:33 /sub /pool rw - btrfs /dev/nvme0n1p1 rw\n"
	    "23 1 0:34 / /pod rw - overlay overlay rw,lowerdir=/a,upperdir=/srv/up,workdir=/b\n"
	    "24 1 0:35 / /ram rw - tmpfs tmpfs rw\n",
	    "proc/7/mountinfo");
	put("1 0 0:9 / / rw - tmpfs none rw\n"
	    "2 1 253:0 / /srv rw - xfs /dev/mapper/safe rw\n"
	    "3 1 0:40 / /srv/n rw - nfs4 server:/ rw\n",
	    "proc/self/mountinfo");
	add_device("loop0", "7:0", NULL);
	put("/srv/nearly.img\n", "sys/devices/loop0/loop/backing_file");
	add_device("loop1", "7:1", NULL);
	put("/srv/n/far.img\n", "sys/devices/loop1/loop/backing_file");
	add_device("dm-0", "253:0", NULL);
	put("CRYPT-LUKS2-1\n", "sys/devices/dm-0/dm/uuid");
	add_device("md0", "9:0", "sys/devices/dm-0/slaves");
	put("raid1\n", "sys/devices/md0/md/level");
	add_device("sda", "8:0", NULL);
	put("1\n", "sys/devices/sda/queue/rotational");
	add_device("sda/sda1", "8:1", "sys/devices/md0/slaves");
	add_device("sda/sda2", "8:2", "sys/devices/md0/slaves");
	add_device("nvme0n1", "259:0", NULL);
	add_device("nvme0n1/nvme0n1p1", "259:1", "sys/fs/btrfs/b-b/devices");
	add_device("nbd0", "43:0", "sys/fs/btrfs/b-b/devices");
	add_device("sdc", "8:32", "sys/fs/btrfs/a-a/devices");

	assert_storage(20,
		       "/my images loop0:loop(dm-0) dm-0:crypt(md0) md0:md(sda) sda:rotating()");
	assert_storage(21, "/remote loop1:loop() network");
	assert_storage(22, "/pool nbd0:network() nvme0n1:solid-state()");
	assert_storage(23, "/pod dm-0:crypt(md0) md0:md(sda) sda:rotating()");
	assert_storage(24, "/ram");
	assert_storage(3, "/srv/n network");
	assert_storage(99, "");
}

static void a_device_without_statistics_is_unknown(void **state)
{
	struct vp_block_device device = { .name = "sda" };
	struct vp_block_stats stats;
	add_device("sda", "8:0", NULL);
	assert_false(vp_block_device_stats(root, &device, &stats));
	put("  1 0 2 3   4 0 5 6   7 8 0\n", "sys/devices/sda/stat");
	assert_true(vp_block_device_stats(root, &device, &stats));
	assert_false(stats.has_flushes);
	assert_int_equal(stats.write_bytes, 5 * 512);
	assert_int_equal(stats.in_flight, 7);
	assert_int_equal(stats.busy_ns, 8 * VP_MS);
	put("0 0 0 0 0 0 0 0 0 0 0 0 0 0 0 0 0\n", "sys/devices/sda/stat");
	put("0\n", "sys/devices/sda/queue/iostats");
	assert_false(vp_block_device_stats(root, &device, &stats));
}

static int open_sized(const char *name, int flags, off_t size)
{
	g_autofree char *path = g_build_filename(root, name, NULL);
	int fd = open(path, flags | O_CREAT, 0600);
	assert_int_equal(ftruncate(fd, size), 0);
	return fd;
}

static void images_are_found_among_the_descriptors(void **state)
{
	VP_AUTO(vp_closep) int image = open_sized("disk.img", O_RDWR, 1 << 20);
	VP_AUTO(vp_closep) int again = open_sized("disk.img", O_RDWR, 1 << 20);
	VP_AUTO(vp_closep) int log = open_sized("log", O_RDWR | O_APPEND, 1 << 20);
	VP_AUTO(vp_closep) int pid = open_sized("pid", O_RDWR, 5);
	assert_true(image >= 0 && again >= 0 && log >= 0 && pid >= 0);
	VP_AUTO(vp_descriptors_freep)
	struct vp_descriptors *found = vp_descriptors_read("", getpid());
	g_autoptr(GPtrArray) images = vp_descriptors_images(found);
	g_autoptr(GString) names = g_string_new(NULL);
	VP_EACH(const struct vp_open_file, file, images)
		if (g_str_has_prefix(file->path, root))
			g_string_append(names, file->path + strlen(root));
	assert_string_equal(names->str, "/disk.img");

	link_to(root, "", "pool");
	g_autofree char *linked = g_build_filename(root, "pool/disk.img", NULL);
	assert_string_equal(vp_descriptors_find(found, linked)->path + strlen(root), "/disk.img");
	assert_null(vp_descriptors_find(found, "/nowhere/other.img"));
}

static void a_real_loop_device_is_followed_and_counted(void **state)
{
	VP_AUTO(vp_closep) int control = open("/dev/loop-control", O_RDWR);
	if (control < 0)
		skip();
	VP_AUTO(vp_closep) int image = open_sized("disk.img", O_RDWR, 1 << 20);
	VP_AUTO(vp_closep) int loop = -1;
	char path[32];
	struct loop_config config = { .fd = image, .info.lo_flags = LO_FLAGS_AUTOCLEAR };
	/* Another process can take the free device first. */
	do {
		vp_closep(&loop);
		snprintf(path, sizeof path, "/dev/loop%d", ioctl(control, LOOP_CTL_GET_FREE));
		loop = open(path, O_RDWR);
	} while (ioctl(loop, LOOP_CONFIGURE, &config) < 0 && errno == EBUSY);

	VP_AUTO(vp_descriptors_freep)
	struct vp_descriptors *found = vp_descriptors_read("", getpid());
	VP_AUTO(vp_storage_freep)
	struct vp_storage *storage =
		vp_descriptors_storage(found, vp_descriptors_find(found, path));
	const struct vp_block_device *device = storage->devices->pdata[0];
	assert_string_equal(device->name, path + strlen("/dev/"));
	assert_string_equal(device->kind, "loop");
	struct vp_block_stats before, after;
	assert_true(vp_block_device_stats("", device, &before));
	assert_int_equal(vp_write_all(loop, (char[8192]){ 1 }, 8192), 0);
	assert_int_equal(fsync(loop), 0);
	assert_true(vp_block_device_stats("", device, &after));
	assert_int_equal(after.write_bytes - before.write_bytes, 8192);
}

static void put_written(const char *cgroup, unsigned megabytes)
{
	g_autofree char *text = g_strdup_printf("8:0 wbytes=%u000000\n", megabytes);
	put(text, "sys/fs/cgroup/%s/io.stat", cgroup);
}

static void limits_and_jobs_come_from_libvirts_files(void **state)
{
	static const char xml[] =
		"<domain><throttlegroups><throttlegroup><group_name>gold</group_name>"
		"<read_iops_sec>7</read_iops_sec></throttlegroup></throttlegroups><devices>"
		"<disk><source protocol='rbd' name='pool/a'/><target dev='vda'/>"
		"<iotune><total_bytes_sec>9</total_bytes_sec></iotune><mirror job='copy'/></disk>"
		"<disk><source file='/b'/><target dev='vdb'/>"
		"<throttlefilters><throttlefilter group='gold'/></throttlefilters></disk>"
		"<disk device='cdrom'><target dev='sda'/></disk></devices></domain>";
	struct vp_polled_vm vm = { .pid = getpid(),
				   .uri = "qemu:///system",
				   .domain = "db",
				   .xml = xmlReadMemory(xml, sizeof xml - 1, NULL, NULL, 0) };
	struct vp_vm_disks *search = vp_vm_disks_new();
	const GPtrArray *disks = vp_vm_disks_get(search, root, &vm, 1);
	assert_int_equal(disks->len, 2);
	const struct vp_vm_disk *first = disks->pdata[0], *second = disks->pdata[1];
	assert_string_equal(first->protocol, "rbd");
	assert_string_equal(first->job, "copy");
	assert_int_equal(g_array_index(first->limits, struct vp_counter_value, 0).counter,
			 VP_COUNTER_DISK_MAX_BYTES);
	assert_string_equal(second->group, "gold");
	assert_int_equal(g_array_index(second->limits, struct vp_counter_value, 0).number, 7);

	g_autofree char *status = g_strdup_printf(
		"<domstatus state='running' pid='%u'><blockjobs><blockjob type='pull'>"
		"<disk dst='vdb'/></blockjob></blockjobs></domstatus>",
		vm.pid);
	put(status, "run/libvirt/qemu/db.xml");
	vm.xml_generation++;
	disks = vp_vm_disks_get(search, root, &vm, 2);
	assert_string_equal(((struct vp_vm_disk *)disks->pdata[0])->job, "");
	assert_string_equal(((struct vp_vm_disk *)disks->pdata[1])->job, "pull");
	vp_vm_disks_free(search);
	xmlFreeDoc(vm.xml);
}

/* This process plays a VMM whose image lies on a made-up device. */
static void two_readings_name_the_user_of_a_device_and_the_limit_above_a_vm(void **state)
{
	VP_AUTO(vp_closep) int image = open_sized("disk.img", O_RDWR, 1 << 20);
	assert_true(image >= 0);
	struct vp_polled_vm vm = { .pid = getpid() };
	VP_AUTO(vp_descriptors_freep) struct vp_descriptors *open = vp_descriptors_read("", vm.pid);
	g_autofree char *path = g_build_filename(root, "disk.img", NULL);
	g_autofree char *mounts = g_strdup_printf("%d 1 8:0 / / rw - ext4 /dev/sda rw\n",
						  vp_descriptors_find(open, path)->mount_id);
	put(mounts, "proc/%u/mountinfo", vm.pid);
	add_device("sda", "8:0", NULL);
	put("0::/machine.slice/machine-qemu-db.scope\n", "proc/%u/cgroup", vm.pid);
	put("8:0 wiops=40\n", "sys/fs/cgroup/machine.slice/io.max");
	put("12\n", "sys/fs/cgroup/backup.service/cgroup.procs");
	put("tar\n", "proc/12/comm");
	put("tar", "proc/12/cmdline");

	VP_AUTO(vp_counters_freep) struct vp_counters *counters = vp_counters_new();
	struct vp_poll poll = { .reader = &vp_disks_reader, .root = root };
	void *vm_state = NULL;
	for (unsigned second = 1; second <= 2; second++) {
		g_autofree char *stat = g_strdup_printf("0 0 0 0 %u00 0 %u00000 %u000 1 %u000 0\n",
							second, second, second, second);
		g_autofree char *io =
			g_strdup_printf("rchar: 0\nwrite_bytes: %u000000\n", 50 * second);
		put(stat, "sys/devices/sda/stat");
		put(io, "proc/12/io");
		put_written("", 51 * second);
		put_written("backup.service", 50 * second);
		put_written("machine.slice", second);
		put_written("machine.slice/machine-qemu-db.scope", second);
		poll.reading = vp_reading_new(VP_PACE_STEADY, second * VP_SECOND);
		poll.reader->begin(&poll);
		poll.reader->read_vm(&poll, &vm, &vm_state);
		poll.reader->end(&poll);
		vp_counters_add(counters, poll.reading);
		vp_reading_free(poll.reading);
	}
	poll.reader->free_vm_state(vm_state);
	poll.reader->free_state(poll.state);

	VP_AUTO(vp_rollup_freep)
	struct vp_rollup *rollup =
		vp_rollup_new(counters, &(struct vp_span){ VP_SECOND, 2 * VP_SECOND }, 1);
	const struct vp_instance *it = vp_rollup_get(rollup, vm.pid);
	const struct vp_instance *disk = vp_instance_find(it, VP_SCOPE_DISK, "disk.img");
	assert_string_equal(vp_instance_text(disk, VP_COUNTER_DISK_OTHER_USERS), "tar");
	assert_true(vp_instance_value(disk, VP_COUNTER_DISK_DEVICE_WRITE_LATENCY) == 10 * VP_MS);
	assert_true(isnan(vp_instance_value(disk, VP_COUNTER_DISK_DEVICE_FLUSHES)));
	assert_true(vp_instance_value(it, VP_COUNTER_SHARE_BYTES) == 1e6);
	assert_true(vp_instance_value(it, VP_COUNTER_LIMIT_MAX_WRITES) == 40);
	assert_true(vp_instance_value(vp_rollup_get(rollup, 0), VP_COUNTER_USER_BYTES) == 50e6);
}

static void both_versions_of_cgroups_give_traffic_and_limits(void **state)
{
	put("0::/machine.slice/machine-db.scope/libvirt/emulator\n", "proc/7/cgroup");
	put("threaded\n", SCOPE "/libvirt/emulator/cgroup.type");
	put("7:0 \n8:0 rbytes=1 wbytes=2 rios=3 wios=4 dbytes=5 dios=6\n", SCOPE "/io.stat");
	put("8:0 rbps=max wbps=20 riops=max wiops=40\n", SCOPE "/io.max");
	put("some avg10=0.00 total=9\nfull avg10=0.00 total=8\n", SCOPE "/io.pressure");
	put("3:blkio:/db\n0::/\n", "proc/8/cgroup");
	put("8:0 Read 1\n8:0 Write 2\n8:0 Total 3\nTotal 3\n",
	    "sys/fs/cgroup/blkio/db/blkio.throttle.io_service_bytes_recursive");
	put("8:0 Read 3\n8:0 Write 4\n",
	    "sys/fs/cgroup/blkio/db/blkio.throttle.io_serviced_recursive");
	const char *const limits[][2] = { { "read_bps", "" },
					  { "write_bps", "8:0 20\n" },
					  { "read_iops", "8:16 1\n" },
					  { "write_iops", "8:0 40\n" } };
	for (size_t i = 0; i < VP_COUNT(limits); i++)
		put(limits[i][1], "sys/fs/cgroup/blkio/db/blkio.throttle.%s_device", limits[i][0]);

	for (uint32_t pid = 7; pid <= 8; pid++) {
		VP_AUTO(vp_io_cgroup_clear) struct vp_io_cgroup cgroup;
		assert_true(vp_io_cgroup_find(root, pid, &cgroup));
		g_autoptr(GArray) traffic = vp_io_cgroup_traffic(cgroup.directory, pid == 8);
		g_autoptr(GArray) most = vp_io_cgroup_limits(cgroup.directory, cgroup.is_version_1);
		struct vp_io_amounts done = vp_io_amounts_of(traffic, makedev(8, 0));
		struct vp_io_amounts allowed = vp_io_amounts_of(most, makedev(8, 0));
		assert_memory_equal(done.of, ((uint64_t[]){ 1, 2, 3, 4 }), sizeof done.of);
		assert_memory_equal(allowed.of, ((uint64_t[]){ 0, 20, 0, 40 }), sizeof done.of);
		uint64_t pressure = 0;
		assert_int_equal(vp_io_cgroup_pressure(&cgroup, &pressure), pid == 7);
		assert_int_equal(pressure, pid == 7 ? 9000 : 0);
	}
}

static void the_program_that_fills_a_device_is_named(void **state)
{
	g_autofree char *mount = g_build_filename(root, "sys/fs/cgroup", NULL);
	struct vp_io_users *users = vp_io_users_new(root, &(struct vp_io_cgroup){ .mount = mount });
	put("11\n12\n", "sys/fs/cgroup/system.slice/backup.service/cgroup.procs");
	put("0::/system.slice/backup.service\n", "proc/12/cgroup");
	put("tar\n", "proc/12/comm");
	put("tar", "proc/12/cmdline");
	put("once-busy\n", "proc/11/comm");
	put("rchar: 0\nwrite_bytes: 9000000000\n", "proc/11/io");
	for (unsigned scan = 1; scan <= 5; scan++) {
		put_written("", 100 * scan);
		put_written("system.slice", 95 * scan);
		put_written("machine.slice", 5 * scan);
		g_autofree char *io =
			g_strdup_printf("rchar: 0\nwrite_bytes: %u000000\n", 95 * scan);
		put(io, "proc/12/io");
		if (scan == 1 || scan == 4)
			vp_io_users_start(users, scan == 4);
		else
			vp_io_users_scan(users);
		g_autoptr(GPtrArray) found = vp_io_users_of(users, makedev(8, 0));
		assert_int_equal(found->len, scan != 1 && scan != 4);
		if (!found->len)
			continue;
		const struct vp_io_user *user = found->pdata[0];
		assert_true(g_str_has_suffix(user->directory, "/system.slice"));
		assert_int_equal(
			vp_io_amounts_of(user->traffic, makedev(8, 0)).of[VP_IO_WRITE_BYTES],
			95000000 * (scan == 5 ? 3 : scan - 1));
		assert_int_equal(user->pid, scan > 2 ? 12 : 0);
		if (user->pid)
			assert_string_equal(user->unit, "backup.service");
	}
	vp_io_users_free(users);
}

static void only_one_long_sleep_makes_a_thread_stuck(void **state)
{
	for (int tid = 7; tid <= 9; tid++) {
		put(tid == 7 ? "7 (a) D (b) S 1" : "8 (worker) D 1", "proc/7/task/%d/stat", tid);
		put("1 1 1\n", "proc/7/task/%d/schedstat", tid);
	}
	put(G_STRINGIFY(SYS_pwritev) " 0xc 0x0\n", "proc/7/task/8/syscall");
	put("percpu_rwsem_wait", "proc/7/task/8/wchan");
	link_to("/images/db.img", "proc/7/fd", "12");
	struct vp_stuck_threads *threads = vp_stuck_threads_new(root, 7);
	g_autoptr(GArray) first = vp_stuck_threads_poll(threads);
	assert_int_equal(first->len, 0);
	put("2 1 2\n", "proc/7/task/9/schedstat");
	g_autoptr(GArray) second = vp_stuck_threads_poll(threads);
	assert_int_equal(second->len, 1);
	const struct vp_stuck_thread *thread = &g_array_index(second, struct vp_stuck_thread, 0);
	assert_string_equal(thread->file, "/images/db.img");
	assert_string_equal(thread->function, "percpu_rwsem_wait");
	vp_stuck_threads_free(threads);
}

RUN_TESTS(cmocka_unit_test_setup_teardown(an_image_is_followed_through_every_layer, make_root,
					  remove_root),
	  cmocka_unit_test_setup_teardown(a_device_without_statistics_is_unknown, make_root,
					  remove_root),
	  cmocka_unit_test_setup_teardown(images_are_found_among_the_descriptors, make_root,
					  remove_root),
	  cmocka_unit_test_setup_teardown(a_real_loop_device_is_followed_and_counted, make_root,
					  remove_root),
	  cmocka_unit_test_setup_teardown(limits_and_jobs_come_from_libvirts_files, make_root,
					  remove_root),
	  cmocka_unit_test_setup_teardown(
		  two_readings_name_the_user_of_a_device_and_the_limit_above_a_vm, make_root,
		  remove_root),
	  cmocka_unit_test_setup_teardown(both_versions_of_cgroups_give_traffic_and_limits,
					  make_root, remove_root),
	  cmocka_unit_test_setup_teardown(the_program_that_fills_a_device_is_named, make_root,
					  remove_root),
	  cmocka_unit_test_setup_teardown(only_one_long_sleep_makes_a_thread_stuck, make_root,
					  remove_root))
