"""A sample or an exit that may be of a nested guest gets no name. KVM's debugfs is made up."""

import json
import os
import struct
import subprocess
from pathlib import Path

import pytest

from support import examples, judge, perfdata
from support import protocol as p
from support.examples import PROGRAM, TEXT
from support.fakes import FakeQga, hand_over, now
from support.host_trace import START, Host
from support.tool import wait_until

NESTED = 0x800B
UNKNOWN = "[unknown]"
REASON = "unnamed: they may be of a nested guest"


class Counters:
    """The statistics of a VM, in a debugfs that only the tool sees."""

    def __init__(self, tool, pid):
        self.folder = Path(f"debug/kvm/{pid}-9")
        self.folder.mkdir(parents=True)
        self.set(nested_run=0, guest_mode=0)
        mount = 'mount --bind debug /sys/kernel/debug && exec "$@"'
        tool.prefix = ["unshare", "--mount", *(["--map-root-user"] if os.geteuid() else []), "sh", "-c", mount, "sh"]
        if subprocess.run([*tool.prefix, "true"], check=False).returncode:
            pytest.skip("no mount namespace, or no place for debugfs")

    def set(self, **values):
        for name, value in values.items():
            Path("value").write_text(f"{value}\n")
            Path("value").rename(self.folder / name)


def go_through_phases(counters, agent):
    """Returns a time before, during and after a nested guest's run."""

    def later():
        agent.tell()
        time = now()
        agent.tell()
        return time

    wait_until(lambda: agent.starts)
    before = later()
    counters.set(guest_mode=1)
    during = later()
    counters.set(nested_run=1, guest_mode=0)
    agent.tell()
    return before, during, later()


@pytest.mark.parametrize("command", ["record", "pipe"])
def test_only_the_time_in_a_nested_guest_loses_its_names(tool, live_host, request, command):
    web = live_host.add("web")
    counters = Counters(tool, web.pid)
    if command == "record":
        request.getfixturevalue("slow_perf")
        process = tool.start("record --socket web.sock -o out --timeout 60 -- true")
    else:
        process = tool.start("inject --socket web.sock -i - -o out --timeout 200", stdin=subprocess.PIPE)
    recording = perfdata.Recording()
    for time in go_through_phases(counters, web.agent):
        for _ in range(3):
            recording.sample(TEXT, time, web.pid, web.tids[0])
    hand_over(recording)
    Path("done").touch()
    said = tool.finish(process, data=recording.as_pipe() if command == "pipe" else None).stderr
    assert judge.names("out") == ["startup_64"] * 3 + [UNKNOWN] * 3 + ["startup_64"] * 3
    assert f"3 {REASON}" in said


def test_a_monitor_saves_no_name_of_a_nested_guest(tool, live_host):
    web = live_host.add("web")
    counters = Counters(tool, web.pid)
    process = tool.start("monitor -o kept --interval 0.25 --timeout 60 --socket web.sock")
    wait_until(lambda: web.agent.fetched)
    counters.set(guest_mode=1)
    entered = now()
    # A profile may end a second before it is asked for.
    wait_until(lambda: now() > entered + 2 * 10**9)
    tool("monitor -o kept --save out")
    process.terminate()
    tool.finish(process)
    found = [s for s in judge.samples("out") if s.machine]
    assert {"app_work", "do_syscall_64"} <= {s.symbol for s in found}
    assert {s.symbol for s in found if s.time > entered} == {UNKNOWN}


@pytest.mark.parametrize("runs", [0, 5])
def test_a_snapshot_through_qemu_ga_names_the_past_only_if_that_had_no_nested_guest(tool, live_host, runs):
    web = live_host.add("web")
    Counters(tool, web.pid).set(nested_run=runs)
    FakeQga("web.qga")
    recording = perfdata.Recording()
    recording.sample(TEXT, now(), web.pid, web.tids[0])
    tool(f"capture --qga web.qga,{web.pid} --duration 0 -o capture")
    tool(f"inject -i {recording.save(Path('in.data'))} --capture capture -o out")
    assert judge.names("out") == [UNKNOWN if runs else "startup_64"]


def test_an_exit_from_a_nested_guest_is_counted_without_a_name(tool):
    nested = (START + 15_000, START + 25_000)
    counters = [(NESTED, struct.pack("<QQB", *span, flags)) for *span, flags in ((0, nested[0], 0), (*nested, 3))]
    guest = examples.guest(*examples.program(5, "app", 1, ["work"]), p.switches(0, (20, 5)), *counters)
    Path("capture").write_bytes(p.capture_file(guest))
    host, vcpu = Host(), (100, 101)
    for time, reason in ((10, "msr"), (20, "io")):
        host.exit(time, vcpu, reason, ip=PROGRAM)
        host.enter(time + 1, vcpu)
    tool(f"inject -i {host.save('in.data')} --capture capture -o out")
    rows = json.loads(tool("exits --json -i out").stdout)
    assert {(row["reason"], row["function"] == "work") for row in rows} == {("msr", True), ("io", False)}
