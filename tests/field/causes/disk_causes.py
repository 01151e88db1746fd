"""Causes in a VM's disks."""

import pytest

from field.causes.planting import PROGRESS, Cause, check, job

IMAGES = "/var/lib/libvirt/images"
# The host's device that is db's first disk.
DB_DEVICE = "/dev/vdc"
DB_NUMBER = "$(cat /sys/block/vdc/dev)"
COMMITS = job("db", "pgbench -n -N -c 4 -T 3600", "User=postgres", "WorkingDirectory=/")
REQUESTS = "awk '{ print $1 + $5 }' /sys/block/vdb/stat"
NO_IOTUNE = ("host", "virsh -q blkdeviotune db vda --live --total-iops-sec 0 --total-bytes-sec 0")
NO_IO_MAX = (
    "host",
    f'for f in /sys/fs/cgroup/machine.slice/{{.,*,*/libvirt}}/io.max; do echo "{DB_NUMBER}" '
    "rbps=max wbps=max riops=max wiops=max >$f; done",
)
SETTLE = ("host", "sleep 3")


def fio(machine, pattern, size="4k", depth=1, target="/dev/vdb", more=""):
    options = f"--rw={pattern} --bs={size} --iodepth={depth} --ioengine=libaio --direct=1 {more}"
    return job(machine, f"fio --name=load --filename={target} {options} --time_based --runtime=1h")


def working(vm, *arguments, **options):
    """The steps that start fio on a guest's second disk, and wait for its requests."""
    grown = f"first=$({REQUESTS}); until [ $({REQUESTS}) -gt $((first + 10)) ]; do sleep 0.3; done"
    return [fio(vm, *arguments, **options), (vm, grown)]


def image(name, folder=IMAGES):
    return "host", f"dd if=/dev/zero of={folder}/{name} bs=1M count=128 oflag=direct status=none"


def attach(vm, source, options="--cache none"):
    return [
        ("host", f"virsh -q attach-disk {vm} {source} vdb --live {options}"),
        (vm, "until [ -b /dev/vdb ]; do sleep 0.3; done; udevadm settle"),
    ]


def detach(*vms):
    steps = [(vm, "systemctl stop planted.slice") for vm in vms]
    for vm in vms:
        gone = f"timeout 60 sh -c 'while virsh -q domblklist {vm} | grep -q vdb; do sleep 1; done'"
        steps.append(("host", f"virsh -q detach-disk {vm} vdb --live && {gone}"))
    return steps


SECOND_DISK = [image("db.img"), *attach("db", f"{IMAGES}/db.img")]
CLEAR = ("host", f"rm -f {IMAGES}/*.img {IMAGES}/*.qcow2")
NO_SECOND_DISK = [*detach("db"), CLEAR]
LOOP = ("host", f"losetup --direct-io=on /dev/loop7 {IMAGES}/db.img")
NO_LOOP = ("host", "udevadm settle; dmsetup remove slow; losetup -d /dev/loop7")


def mapped(target):
    return [
        image("db.img"),
        LOOP,
        ("host", f"dmsetup create slow --table '0 262144 {target}'; udevadm settle"),
        *attach("db", "/dev/mapper/slow", "--sourcetype block --cache none"),
    ]


def iotune(options, says):
    plant = [COMMITS, ("host", f"virsh -q blkdeviotune db vda --live {options}"), SETTLE]
    return Cause("disk_limit", "db", plant, [NO_IOTUNE], PROGRESS["db"], says=says)


def healthy(*arguments, cache="none", **options):
    plant = [image("db.img"), *attach("db", f"{IMAGES}/db.img", f"--cache {cache}")]
    return Cause(None, "db", [*plant, *working("db", *arguments, **options)], NO_SECOND_DISK)


BACKUP = f"""<domainbackup mode='pull'><server transport='unix' socket='/var/lib/libvirt/qemu/backup.sock'/><disks>
    <disk name='vda' backup='no'/><disk name='vdb' type='file'><scratch file='{IMAGES}/scratch.qcow2'/></disk>
</disks></domainbackup>"""

CAUSES = {
    "healthy-commits": Cause(None, "db", [COMMITS, SETTLE], []),
    "healthy-below-its-limit": Cause(
        None,
        "db",
        [COMMITS, ("host", "virsh -q blkdeviotune db vda --live --total-iops-sec 5000"), SETTLE],
        [NO_IOTUNE],
    ),
    "healthy-random-reads": healthy("randread", depth=32),
    "healthy-synchronous-writes": healthy("randwrite", more="--fsync=1", cache="writeback"),
    "healthy-streaming": healthy("write", "1M", 16),
    "disk_limit-iops": iotune("--total-iops-sec 8", "total_iops_sec"),
    "disk_limit-bytes-with-bursts": iotune(
        "--write-bytes-sec 50000 --write-bytes-sec-max 80000 --write-bytes-sec-max-length 2 --read-bytes-sec 90000000",
        "write_bytes_sec",
    ),
    "disk_limit-blkiotune": Cause(
        "disk_limit",
        "db",
        [COMMITS, ("host", f"virsh -q blkiotune db --live --device-write-iops-sec {DB_DEVICE},8"), SETTLE],
        [("host", f"virsh -q blkiotune db --live --device-write-iops-sec {DB_DEVICE},0"), NO_IO_MAX],
        PROGRESS["db"],
        says="wiops",
    ),
    "disk_limit-slice": Cause(
        "disk_limit",
        "db",
        [COMMITS, ("host", f'echo "{DB_NUMBER}" wbps=60000 >/sys/fs/cgroup/machine.slice/io.max'), SETTLE],
        [NO_IO_MAX],
        PROGRESS["db"],
        says="machine.slice/io.max",
    ),
    "disk_latency-delay": Cause(
        "disk_latency",
        "db",
        [*mapped("delay /dev/loop7 0 40"), *working("db", "randread", depth=8)],
        [*detach("db"), NO_LOOP, CLEAR],
        says="slow",
    ),
    "disk_latency-suspended": Cause(
        "disk_latency",
        "db",
        [*mapped("linear /dev/loop7 0"), *working("db", "randread"), ("host", "dmsetup suspend slow")],
        [("host", "dmsetup resume slow"), *detach("db"), NO_LOOP, CLEAR],
        REQUESTS,
        says="suspended",
    ),
    "disk_latency-frozen": Cause(
        "disk_latency",
        "db",
        [
            ("host", f"truncate -s 256M {IMAGES}/pool.img; mkfs.ext4 -q {IMAGES}/pool.img"),
            ("host", f"mount -o loop {IMAGES}/pool.img /mnt; truncate -s 64M /mnt/db.img"),
            *attach("db", "/mnt/db.img"),
            *working("db", "randwrite"),
            ("host", "fsfreeze --freeze /mnt"),
        ],
        [("host", "fsfreeze --unfreeze /mnt"), *detach("db"), ("host", "umount /mnt"), CLEAR],
        REQUESTS,
        says="frozen",
    ),
    "disk_latency-program": Cause(
        "disk_latency",
        "db",
        [
            *SECOND_DISK,
            image("hog.img"),
            *working("db", "randread"),
            job(
                "host",
                f"taskset -c 0 fio --name=hog --filename={IMAGES}/hog.img --rw=write --bs=1M --iodepth=32 "
                "--ioengine=libaio --direct=1 --time_based --runtime=1h",
            ),
            SETTLE,
        ],
        [("host", "systemctl stop planted.slice"), *NO_SECOND_DISK],
        REQUESTS,
        says="fio",
    ),
    "disk_latency-neighbour": Cause(
        "disk_latency",
        "db",
        [
            *SECOND_DISK,
            image("web.img"),
            *attach("web", f"{IMAGES}/web.img", "--cache none --io native"),
            *working("db", "randread"),
            *working("web", "write", "1M", 32),
        ],
        [
            (
                "host",
                "virsh -q blkiotune web --live --device-read-bytes-sec /dev/vda,0 --device-write-bytes-sec /dev/vda,0",
            ),
            *detach("db", "web"),
            CLEAR,
        ],
        REQUESTS,
        says="the VM web",
    ),
    "disk_job-copy": Cause(
        "disk_job",
        "db",
        [
            *SECOND_DISK,
            *working("db", "randwrite"),
            ("host", f"virsh -q blockcopy db vdb {IMAGES}/copy.img --transient-job --granularity 1048576"),
            SETTLE,
        ],
        [("host", "virsh -q blockjob db vdb --abort"), *NO_SECOND_DISK],
        REQUESTS,
        gain=1.05,
        says="block copy",
    ),
    "disk_job-backup": Cause(
        "disk_job",
        "db",
        [
            ("host", f"truncate -s 4G {IMAGES}/db.img"),
            *attach("db", f"{IMAGES}/db.img"),
            *working("db", "randwrite"),
            ("host", f'echo "{BACKUP}" >/tmp/backup.xml; virsh -q backup-begin db /tmp/backup.xml'),
        ],
        [("host", "virsh -q domjobabort db"), *NO_SECOND_DISK],
        REQUESTS,
        gain=1.05,
        says="backup",
    ),
}


@pytest.mark.parametrize("name", CAUSES)
def test_cause(lab, report, name):
    check(lab, name, CAUSES[name], report)
