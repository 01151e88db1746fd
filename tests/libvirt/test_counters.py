"""The counters that come from a real libvirtd and QEMU."""

import json
import os
import signal
import subprocess

from support.empty_domains import empty_domains
from support.paths import TOOL


def test_counters_follow_the_domain_and_a_qemu_that_hangs_costs_no_other_vm(live_host):
    with empty_domains() as host:
        host.start("web", "--paused")
        host.start("db", "--paused")
        command = [TOOL, "top", "--json", "--interval", "0.2", "--count", "1000", "--connect", host.uri]
        environment = host.environment | {"PERF": str(live_host.perf)}
        with subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, text=True) as top:
            intervals = ({row["vm"]: row for row in json.loads(line)} for line in top.stdout)

            def until(holds):
                return next(vms for vms in intervals if {"web", "db"} <= set(vms) and holds(vms))

            def disk(vms, key):
                return next((row[key] for row in vms["web"]["disks"] if row["name"] == "vda"), None)

            def reasons(vm):
                return " ".join(gap["why"] for gap in vm["verdict"]["unexamined"] if gap["area"] == "disk")

            try:
                vms = until(lambda vms: disk(vms, "disk_reads") == 0)
                assert (disk(vms, "disk_cache"), vms["web"]["counters"]["job"]) == ("unsafe", "")
                assert [thread["name"] for thread in vms["web"]["threads"]] == ["iothread1", "main"]
                # It is emulated and has no sample, but it is paused, so that costs it nothing.
                assert ("disk" in vms["web"]["verdict"]["examined"], vms["web"]["findings"]) == (True, [])
                # The firmware reads the first sector.
                host.virsh("resume", "web")
                until(lambda vms: disk(vms, "disk_reads"))
                host.virsh("blkdeviotune", "web", "vda", "--total-iops-sec", "77", "--live")
                until(lambda vms: disk(vms, "disk_total_iops_limit") == 77)

                os.kill(host.pids()["db"], signal.SIGSTOP)
                vms = until(lambda vms: "without waiting" in reasons(vms["db"]) and disk(vms, "disk_reads") == 0)
                assert vms["db"]["disks"][0]["disk_reads"] is None
                os.kill(host.pids()["db"], signal.SIGCONT)
                until(lambda vms: vms["db"]["disks"][0]["disk_reads"] == 0)
            finally:
                top.terminate()
