"""Symbols are fetched while the guests are followed, and a VM without names loses nothing."""

import re
import socket
import struct
import subprocess
from pathlib import Path

import pytest

from support import examples, judge
from support import protocol as p
from support.examples import PROGRAM, TEXT
from support.fakes import FakeAgent, await_steady_clock, hand_over, now, recording_of
from support.tool import wait_until


class BusyAgent(FakeAgent):
    """Runs the first of two programs, and serves their files while it follows."""

    def __init__(self, path):
        self.fetched, self.began = [], None
        super().__init__(path, BusyAgent.start)
        self.beats = True

    def start(self):
        self.send_kernel()
        began = now()
        for number, name in enumerate(("hot", "cold"), 1):
            self.send(*examples.program(4 + number, name, number, [], time=began)[:3])
        self.send(p.switches(0, (began, 5)))
        self.began = began

    def on_request(self, kind, payload):
        if kind == p.FETCH:
            (number,) = struct.unpack_from("<I", payload)
            self.send(*p.symbols(number, [f"in_file_{number}"]))
            self.fetched.append(number)


@pytest.mark.usefixtures("slow_perf")
def test_a_guest_that_resets_keeps_the_names_of_what_ran_before(tool):
    agent = BusyAgent("web.sock")
    process = tool.start("record --socket web.sock,100 -o out --timeout 60 -- true")
    await_steady_clock(agent)
    hand_over(recording_of(PROGRAM, TEXT))
    wait_until(lambda: agent.fetched)
    agent.tell()
    Path("web.sock").unlink()
    agent.connection.shutdown(socket.SHUT_RDWR)
    Path("done").touch()
    tool.finish(process)
    assert judge.names("out") == ["in_file_1", "startup_64"]
    assert agent.fetched == [1]


def test_a_capture_fetches_what_has_run_while_it_follows(tool):
    agent = BusyAgent("web.sock")
    process = tool.start("capture --socket web.sock,100 -o capture")
    wait_until(lambda: agent.fetched)
    process.terminate()
    tool.finish(process)
    assert agent.fetched == [1]
    assert "/bin/hot" in tool("show capture").stdout


def test_a_pipeline_waits_for_the_watermark_and_names_processes(tool):
    agent = BusyAgent("web.sock")
    process = tool.start("inject --socket web.sock,100 -i - -o out --timeout 200", stdin=subprocess.PIPE)
    await_steady_clock(agent)
    agent.beats = False
    agent.tell()
    switched = now()
    wait_until(lambda: now() > switched + 10**9)
    process.stdin.write(recording_of(PROGRAM).as_pipe())
    process.stdin.flush()
    # The sample is there by now, and the switch before it is not.
    agent.tell()
    agent.send(p.switches(0, (switched, 6)))
    agent.beats = True
    tool.finish(process)
    assert [(s.comm, s.symbol) for s in judge.samples("out")] == [("web/cold", "in_file_2")]


@pytest.mark.usefixtures("slow_perf")
@pytest.mark.parametrize("strict", [False, True])
def test_a_vm_without_names_keeps_the_raw_recording(tool, strict):
    agent = FakeAgent("web.sock", lambda agent: agent.send_kernel("0000000000000000 T _text\n"))
    hand_over(recording_of(TEXT))
    Path("done").touch()
    said = tool(f"record --socket web.sock,100 -o out {'--strict' * strict} -- true", status=int(strict)).stderr
    assert judge.names("out") == ["[unknown]"]
    agent.on_start = None
    assert "warning" not in tool(re.search("no sample of web .* finish with: virt-perf (.*)", said)[1]).stderr
    assert judge.names("out") == ["startup_64"]


@pytest.mark.usefixtures("slow_perf")
def test_nothing_is_said_or_kept_for_a_vm_that_was_not_asked_for(tool):
    FakeAgent("web.sock")
    recording = recording_of(TEXT)
    recording.sample(TEXT, now(), 200)
    hand_over(recording)
    Path("done").touch()
    assert "warning" not in tool("record --socket web.sock,100 -o out --strict -- true").stderr
    assert not list(Path().glob("out.raw-*"))
