"""Causes in a VM's memory."""

import pytest

from field.causes.planting import PROGRESS, Cause, check, job, service

PID = "$(cat /run/libvirt/qemu/db.pid)"
FAULTS = "awk '/^pgfault/ { print $2 }' /proc/vmstat"
THP = "/sys/kernel/mm/transparent_hugepage/enabled"
KSM = "/sys/kernel/mm/ksm"
DEFLATE = ("host", "virsh -q 'setmem db 1G --live; dommemstat db --period 0 --live'")
ZRAM = "modprobe zram; echo 1G >/sys/block/zram0/disksize; mkswap -q /dev/zram0; swapon /dev/zram0"
NO_ZRAM = "swapoff /dev/zram0; modprobe -r zram"
SWAP_FILE = "fallocate -l 700M /swap; chmod 600 /swap; mkswap -q /swap; swapon /swap"
SINK = "python3 -c 'import socket; c = socket.create_server((\"127.0.0.1\", 4444)).accept()[0]\nwhile c.recv(1 << 20): pass'"
HMP = "virsh qemu-monitor-command db --hmp"
SETTLE = ("host", "sleep 5")


def balloon_to(mebibytes):
    reached = f"virsh dommemstat db | awk '/^actual/ {{ exit $2 > {mebibytes + 8} * 1024 }}'"
    return "host", f"virsh -q setmem db {mebibytes}M --live; for i in $(seq 60); do {reached} && break; sleep 1; done"


CAUSES = {
    "healthy-memory": Cause(None, "db", [job("db", "cause memory"), SETTLE], []),
    "healthy-with-a-balloon": Cause(None, "db", [balloon_to(700), service("db"), SETTLE], [DEFLATE]),
    "balloon-page-cache": Cause(
        "balloon",
        "db",
        [("host", "virsh -q dommemstat db --period 1 --live"), service("db"), balloon_to(190), SETTLE],
        [DEFLATE],
        PROGRESS["db"],
    ),
    "balloon-swap": Cause(
        "balloon",
        "db",
        [("db", SWAP_FILE), balloon_to(200), job("db", "cause fresh"), SETTLE],
        [DEFLATE, ("db", "systemctl stop planted.slice; swapoff /swap; rm /swap")],
        FAULTS,
    ),
    "small_pages-never": Cause(
        "small_pages",
        "db",
        [("host", f"echo never >{THP}"), balloon_to(300), DEFLATE, SETTLE, job("db", "cause fresh")],
        [("host", f"echo always >{THP}")],
        FAULTS,
        after_remedy=[SETTLE],
    ),
    "numa-far": Cause(
        "numa",
        "db",
        [("host", f"migratepages {PID} 1 0"), service("db")],
        [("host", f"migratepages {PID} 0 1")],
        PROGRESS["db"],
        gain=0.5,
    ),
    "numa-ksm": Cause(
        "numa",
        "db",
        [
            ("host", f"echo 100000 >{KSM}/pages_to_scan; echo 1 >{KSM}/run; taskset -pc 0 $(pidof ksmd || pgrep ksmd)"),
            job("db", "cause memory"),
            ("host", "sleep 20"),
        ],
        [("host", f"echo 2 >{KSM}/run; echo 0 >{KSM}/run")],
        FAULTS,
        says="KSM",
    ),
    "dirty_logging-dump": Cause(
        "dirty_logging",
        "db",
        [
            job("db", "cause memory"),
            job("host", "virsh dump db /var/tmp/dump --live"),
            ("host", "until virsh domjobinfo db | grep -q Unbounded; do sleep 0.2; done; virsh migrate-setspeed db 20"),
        ],
        [("host", "virsh domjobabort db; rm /var/tmp/dump")],
        FAULTS,
    ),
    "dirty_logging-migration": Cause(
        "dirty_logging",
        "db",
        [
            job("db", "cause memory"),
            job("host", SINK),
            SETTLE,
            ("host", f"{HMP} 'migrate_set_parameter downtime-limit 1'; {HMP} 'migrate -d tcp:127.0.0.1:4444'"),
            SETTLE,
        ],
        [("host", f"{HMP} migrate_cancel")],
    ),
    "memory_faults-limit": Cause(
        "memory_faults",
        "db",
        [
            ("host", ZRAM),
            service("db"),
            job("db", "cause memory"),
            ("host", "virsh -q memtune db --hard-limit 130M --live"),
        ],
        [("host", f"virsh -q memtune db --hard-limit -1 --live; {NO_ZRAM}")],
        PROGRESS["db"],
        after_remedy=[SETTLE],
    ),
}


@pytest.mark.parametrize("name", CAUSES)
def test_cause(lab, report, name):
    check(lab, name, CAUSES[name], report)
