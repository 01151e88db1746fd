"""A copy of a perf map names only what ran before it was asked for, whichever command names it."""

import shutil
import struct
import subprocess
import threading
from pathlib import Path

import pytest

from support import examples, judge, perfdata
from support import protocol as p
from support.examples import PROGRAM
from support.fakes import await_steady_clock, hand_over, now, recording_of
from support.live_host import LiveAgent
from support.tool import wait_until

ASKED = 0x800A
UNKNOWN = "[unknown]"
REASON = "unnamed: in a JIT's code, after its perf map or jitdump was last read"
# The offsets of a perf map are its addresses.
TABLE = b"\0\0\1" + p.varints(PROGRAM, PROGRAM, 0x100) + p.varints(PROGRAM, 0x100) + p.text("compiled")
ANSWER = [(p.SYMBOLS, TABLE), (p.FETCHED, struct.pack("<IB", 1, 0))]


def jit(time):
    return [
        (p.FILE, struct.pack("<IBB", 1, 1, 0) + p.text("/tmp/perf-5.map")),
        p.task(p.EXEC, time, 5, "app"),
        p.task(p.MAP, time, 5, file=1, start=PROGRAM, size=0x1000, offset=PROGRAM),
    ]


@pytest.mark.parametrize("layout", ["", "--single-file"])
@pytest.mark.parametrize("dated_by", [(ASKED, struct.pack("<Q", 500)), p.heartbeat(500)], ids=["request", "heartbeat"])
def test_a_capture_names_nothing_after_its_last_copy(tool, perf, layout, dated_by):
    table, fetched = ANSWER
    failed = [(ASKED, struct.pack("<Q", 900)), fetched]
    messages = examples.guest(*jit(10), p.switches(0, (20, 5)), table, dated_by, fetched, *failed)
    Path("capture").write_bytes(p.capture_file(messages))
    recording = perfdata.Recording()
    for time in (100, 600, 499, 500, 200, 800):
        recording.sample(PROGRAM, time, 100)
    said = tool(f"inject -i {recording.save(Path('in.data'))} -o out --capture capture {layout}").stderr
    found = [(s.comm, s.symbol) for s in judge.samples("out", perf=perf)]
    assert found == [("web/app", "compiled")] * 3 + [("web/app", UNKNOWN)] * 3
    assert f"3 {REASON}" in said


class JitAgent(LiveAgent):
    """Its perf map can be read until `lose_map` is called. Other code is at the address from then on."""

    def __init__(self, path):
        self.began, self.lost_at, self.answering = None, None, threading.Lock()
        super().__init__(path)

    def start(self):
        self.send_kernel()
        began = now()
        self.send(*jit(began), p.switches(0, (began, 5)))
        self.beats, self.began = True, began

    def lose_map(self):
        with self.answering:
            self.lost_at = now()

    def on_request(self, kind, payload):
        if kind == p.FETCH:
            with self.answering:
                self.send(*ANSWER[bool(self.lost_at) :])
            self.fetched.append(1)


@pytest.mark.usefixtures("slow_perf")
def test_record_names_nothing_after_its_last_copy(tool):
    agent = JitAgent("web.sock")
    process = tool.start("record --socket web.sock,100 -o out --timeout 60 -- true")
    await_steady_clock(agent)
    recording = recording_of(PROGRAM)
    hand_over(recording)
    wait_until(lambda: agent.fetched)
    agent.lose_map()
    recording.sample(PROGRAM, now(), 100)
    (raw,) = (path for path in Path().rglob("*") if path.name != "in.data" and is_recording(path))
    shutil.copyfile(recording.save(Path("longer")), raw)
    Path("done").touch()
    assert f"1 {REASON}" in tool.finish(process).stderr
    assert judge.names("out") == ["compiled", UNKNOWN]


def is_recording(path):
    return path.is_file() and path.read_bytes().startswith(b"PERFILE2")


def test_a_pipe_names_nothing_after_its_last_copy(tool):
    agent = JitAgent("web.sock")
    process = tool.start("inject --socket web.sock,100 -i - -o out --timeout 200", stdin=subprocess.PIPE)
    await_steady_clock(agent)
    process.stdin.write(recording_of(PROGRAM).as_pipe())
    process.stdin.flush()
    wait_until(lambda: agent.fetched)
    agent.lose_map()
    process.stdin.write(b"".join(recording_of(PROGRAM).records))
    assert f"1 {REASON}" in tool.finish(process).stderr
    assert judge.names("out") == ["compiled", UNKNOWN]


def test_a_monitor_saves_no_name_after_its_last_copy(tool, live_host):
    web = live_host.add("web", agent=JitAgent)
    web.hits = [PROGRAM]
    process = tool.start(f"monitor -o kept --interval 0.25 --timeout 60 {live_host.targets}")
    wait_until(lambda: len(web.agent.fetched) > 3)
    web.agent.lose_map()
    # A profile may end a second before it is asked for.
    wait_until(lambda: now() > web.agent.lost_at + 2 * 10**9)
    tool("monitor -o kept --save out")
    process.terminate()
    tool.finish(process)
    found = [s for s in judge.samples("out") if s.machine]
    assert "compiled" in {s.symbol for s in found}
    assert {s.symbol for s in found if s.time > web.agent.lost_at} == {UNKNOWN}
