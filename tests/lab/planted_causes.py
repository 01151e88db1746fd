"""Makes real KVM guests slow in known ways. The file's name keeps it out of every run but ./dev lab causes."""

import json

import pytest

from lab import packages
from lab.host import Host

GROUP = "/sys/fs/cgroup/web"
PID = "$(cat /run/libvirt/qemu/web.pid)"
HALT_POLL = "/sys/module/kvm/parameters/halt_poll_ns"
# web has CPUs 1 and 2, so all else stays on CPU 0.
HEALTHY = f"""guest web 'killall -9 cause; calm'; guest db calm
    for name in web db; do taskset -apc 1,2 $(cat /run/libvirt/qemu/$name.pid) >/dev/null; done
    echo max >{GROUP}/cpu.max; echo max >{GROUP}/memory.high; echo 0 >{HALT_POLL}"""
SPIN = "guest web 'keep alpha 600000'"
# The finding that has to come first, with and without --exits, and the commands that plant its cause.
CAUSES = {
    "healthy": (None, None, SPIN),
    "neighbour": (
        "neighbour",
        "neighbour",
        f"""for name in web db; do taskset -apc 1 $(cat /run/libvirt/qemu/$name.pid) >/dev/null; done
        {SPIN}; guest db 'keep beta 600000'""",
    ),
    "quota": ("throttling", "throttling", f"{SPIN}; echo 40000 100000 >{GROUP}/cpu.max"),
    "polling": ("halt_polling", "halt_polling", f"echo 20000000 >{HALT_POLL}; guest web '(cause naps &)'"),
    "timers": ("timer_storm", "exits", "guest web '(cause timers &)'"),
    "IPIs": ("ipi_storm", "exits", "guest web '(cause ipis &)'"),
    "device": ("emulated_device", "emulated_device", "guest web '(cause device &)'"),
    "memory": (
        "memory_faults",
        "memory_faults",
        f"guest web '(cause memory &); sleep 8'; echo 24M >{GROUP}/memory.high",
    ),
}


@pytest.fixture(scope="module")
def host(tmp_path_factory):
    kernel = packages.kernel()
    with Host(tmp_path_factory.mktemp("lab")) as host:
        host.start_libvirt_guests()
        host.run(f"""modprobe -d {kernel.root} zram; echo 256M >/sys/block/zram0/disksize; mkswap /dev/zram0; swapon /dev/zram0
            echo +cpu +memory >/sys/fs/cgroup/cgroup.subtree_control; mkdir {GROUP}; echo {PID} >{GROUP}/cgroup.procs""")
        yield host


def record(host, options):
    host.run(f"taskset -c 0 virt-perf record -q --timeout 90 -F 99 -m 4096 {options} -- sleep 3")
    return json.loads(host.run("virt-perf summary -q --json")), host.run("virt-perf summary")


def kind_of_first(rows):
    findings = [finding for row in rows for finding in row["findings"]]
    return max(findings, key=lambda finding: finding["time_ns"])["kind"] if findings else None


@pytest.mark.parametrize("cause", CAUSES)
def test_the_planted_cause_is_named_first(host, cause, record_property):
    exact, plain, plant = CAUSES[cause]
    host.run(f"{HEALTHY}; {plant}")
    traced, traced_text = record(host, "--exits")
    counted, counted_text = record(host, "")
    host.run(HEALTHY)
    record_property(cause, f"\n{traced_text}\n{counted_text}")
    assert (kind_of_first(traced), kind_of_first(counted)) == (exact, plain)
