"""A guest whose clock misbehaves loses names, and gets no wrong ones."""

import struct
from pathlib import Path

import pytest

from support import judge, perfdata
from support import protocol as p
from support.examples import PROGRAM, guest, kallsyms, program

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
    assert "its clock steps" in said


def test_a_guest_that_is_reverted_to_a_snapshot_is_named_before_and_after(tool):
    second = 10**9

    def life(name, began, host_began):
        """Ten seconds of one process, from these seconds of each clock on."""
        began, host_began = began * second, host_began * second
        return [
            p.welcome(began),
            p.clock(began, host_began),
            *p.snapshot(kallsyms(), began),
            p.started(),
            *program(5, name, 1, [f"in_{name}"], time=began + 10),
            p.switches(0, (began + 50, 5)),
            p.heartbeat(began + 10 * second),
            p.clock(began + 10 * second, host_began + 10 * second),
        ]

    Path("capture").write_bytes(p.capture_file([p.vm(100, "web"), *life("old", 500, 1000), *life("new", 300, 1020)]))
    recording = perfdata.Recording()
    for time in (1005, 1015, 1025):
        recording.sample(PROGRAM, time * second, 100, 101)
    tool(f"inject -i {recording.save(Path('in.data'))} -o out --capture capture")
    assert judge.names("out") == ["in_old", "[unknown]", "in_new"]
