"""A guest whose clock misbehaves loses names, and gets no wrong ones."""

import struct
from pathlib import Path

import pytest

from support import judge, perfdata
from support import protocol as p
from support.examples import PROGRAM, guest, program

NOW = 1000 * 10**9


@pytest.mark.parametrize("leap", [400 * 10**9, -400 * 10**9], ids=["ahead", "back"])
def test_a_clock_that_leaps_does_not_pin_a_task_to_its_vcpu(tool, leap):
    messages = guest(
        (p.HOST_CLOCKS, struct.pack("<5Q", *[NOW] * 5)),
        *program(5, "old", 1, ["in_old"]),
        *program(6, "new", 2, ["in_new"]),
        p.switches(0, (NOW + 50, 5)),
        p.heartbeat(NOW + 200),
        p.switches(0, (NOW + 300 + leap, 6), (NOW + 600 + leap, 5)),
        p.heartbeat(NOW + 1000),
    )
    Path("capture").write_bytes(p.capture_file(messages))
    recording = perfdata.Recording()
    for time in (100, 500):
        recording.sample(PROGRAM, NOW + time, 100, 101)
    said = tool(f"inject -i {recording.save(Path('in.data'))} -o out --capture capture").stderr
    assert judge.names("out") == ["in_old", "[unknown]"]
    assert "its clock leaps" in said
