"""What the counters of 64 VMs cost, with libvirtd's and QEMU's share, beside `virsh domstats`."""

import subprocess
import time
from pathlib import Path

from support.empty_domains import empty_domains
from support.live_host import LiveHost
from support.paths import TOOL

VMS, INTERVALS, SECONDS = 64, 10, 2


def cpu_seconds(pids):
    tasks = (task for pid in pids for task in Path(f"/proc/{pid}/task").iterdir())
    return sum(int((task / "schedstat").read_text().split()[0]) for task in tasks) / 1e9


def process_seconds(pid):
    """This also counts its threads that have ended."""
    return time.clock_gettime((~pid << 3) | 2)


def shares(host, client_seconds, wait):
    """The percent of one CPU that the client, libvirtd and the QEMUs take during `wait`."""
    readers = (client_seconds, lambda: process_seconds(host.daemon.pid), lambda: cpu_seconds(host.pids().values()))
    before, began = [read() for read in readers], time.monotonic()
    wait()
    return [100 * (read() - start) / (time.monotonic() - began) for read, start in zip(readers, before, strict=True)]


def of_domstats(host):
    """One virsh stays connected, so that its start is not counted."""
    with subprocess.Popen(["virsh", "-q", "-c", host.uri], stdin=subprocess.PIPE, stdout=subprocess.DEVNULL) as virsh:

        def ask(times):
            for _ in range(times):
                virsh.stdin.write(b"domstats\n")
                virsh.stdin.flush()
                time.sleep(SECONDS)

        ask(1)
        return shares(host, lambda: process_seconds(virsh.pid), lambda: ask(INTERVALS))


def of_top(host):
    """Its perf is a fake that gives no samples, so all that it does is for the counters."""
    perf = LiveHost()
    command = [TOOL, "top", "--interval", str(SECONDS), "--connect", host.uri]
    with subprocess.Popen(command, env=host.environment | {"PERF": str(perf.perf)}, stdout=subprocess.PIPE) as top:
        titles = (line for line in top.stdout if f", {VMS} VMs, ".encode() in line)

        def await_intervals(count):
            for _ in range(count):
                next(titles)

        try:
            await_intervals(2)
            return shares(host, lambda: process_seconds(top.pid), lambda: await_intervals(INTERVALS))
        finally:
            top.terminate()
            perf.close()


def run():
    with empty_domains() as host:
        for number in range(VMS):
            host.start(f"vm{number}", "--paused")
        print(f"{VMS} VMs every {SECONDS} s, in percent of one CPU:\n{'':16}client  libvirtd  QEMU   all")
        totals = []
        for name, measure in (("virsh domstats", of_domstats), ("virt-perf top", of_top)):
            client, daemon, qemu = measure(host)
            totals.append(client + daemon + qemu)
            print(f"{name:16}{client:6.2f}{daemon:10.2f}{qemu:6.2f}{totals[-1]:6.2f}", flush=True)
        print(f"top takes {totals[1] - totals[0]:+.2f} points more, and may take 1.5")
