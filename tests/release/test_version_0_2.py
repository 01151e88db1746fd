"""What 0.2.0 wrote and said stays readable. The files in v0.2/ never change.

They come from the arm64 lab, so they are also the quick tests' samples of a PMU."""

import collections
import contextlib
import json
import lzma
import socket
import subprocess
import tarfile
from pathlib import Path

import pytest

from support import judge
from support import protocol as p
from support.fakes import FakeAgent
from support.paths import AGENT
from support.tool import await_listener

FILES = Path(__file__).parent / "v0.2"


@pytest.fixture(autouse=True)
def _recorded(here):
    with tarfile.open(FILES / "arm64.tar.xz") as archive:
        archive.extractall()


def in_guest(profile, **options):
    return [sample for sample in judge.samples(profile, **options) if sample.machine]


def test_a_capture_gives_the_names_that_it_gave_then(tool):
    said = tool("inject -i raw.data -o out --capture guest.capture").stderr
    assert in_guest("out") == in_guest("profile", portable=True)
    assert {"spin_alpha", "spin_beta"} <= set(judge.names("out"))
    assert "in arm64's entry trampoline" in said


def test_a_profile_gives_the_shares_of_perf_report(tool):
    command = ["perf", "script", "-i", "profile", "-F", "comm,period,event"]
    lines = [
        line.split() for line in subprocess.check_output(command, text=True, stderr=subprocess.DEVNULL).splitlines()
    ]
    periods = [int(line[-2]) for line in lines if line[0].startswith("web/") and line[-1].startswith("cycles")]
    (row,) = json.loads(tool("summary -i profile --json").stdout)
    assert row["period"]["guest_kernel"] + row["period"]["guest_user"] == sum(periods)
    assert len(set(periods)) > 10
    assert "inside KVM_RUN" in tool("summary -i profile").stdout


def test_two_counters_tell_the_hosts_work_from_the_guests(tool):
    tool("inject -i apart.data -o out --capture guest.capture")
    by_event = collections.Counter(sample.event for sample in in_guest("out"))
    (row,) = json.loads(tool("summary -i out --json").stdout)
    assert row["samples"]["guest_kernel"] + row["samples"]["guest_user"] == by_event["cycles:G"]
    assert row["samples"]["vcpu_host"] >= by_event["cycles:H"] > 0
    assert (row["event"], row["time_ns"], row["other_threads"]) == ("cycles:G,cycles:H", None, [])
    assert "inside KVM_RUN" not in tool("summary -i out").stdout


def test_the_ring_of_a_killed_monitor_gives_a_profile(tool):
    tool("monitor -o monitor --save out")
    assert "spin_alpha" in judge.names("out")
    assert json.loads(tool("summary -i out --json").stdout)[0]["vcpu_source"] == "counters"


def test_the_host_understands_that_agent(tool):
    def replay(agent):
        with Path("guest.capture").open("rb") as capture:
            while (frame := p.read_frame(capture))[0] != p.STARTED:
                if p.WELCOME < frame[0] < p.VM:
                    agent.send((frame[0], frame[3], frame[2]))
        agent.send((frame[0], frame[3], frame[2]))

    FakeAgent("vm.sock", replay)
    tool("capture --socket vm.sock --duration 0 -o capture")
    assert " T _stext\n" in tool("show capture --kallsyms vm").stdout


def test_the_agent_understands_that_host():
    with contextlib.ExitStack() as stack, socket.socket(socket.AF_UNIX) as host:
        stack.callback(stack.enter_context(subprocess.Popen([AGENT, "--listen", "vm.sock"])).terminate)
        await_listener("vm.sock")
        host.connect("vm.sock")
        host.settimeout(60)
        host.sendall(lzma.decompress((FILES / "host-to-agent.xz").read_bytes()))
        answers, kinds = host.makefile("rb"), set()
        while p.STOPPED not in kinds:
            kinds.add(p.read_frame(answers)[0])
    assert {p.WELCOME, p.PONG, p.KERNEL, p.STARTED} <= kinds
