"""A recording that is injected while it is made, as its guest changes."""

import os
import pty
import subprocess
import threading
import time
from pathlib import Path

import pytest

from support import examples, judge, perfdata
from support import protocol as p
from support.examples import BPF, MODULE, TEXT
from support.fakes import FakeAgent, FakeQga, now

UNKNOWN = "[unknown]"
NAMES = ["startup_64", "zram_first", "bpf_prog_0123456789abcdef_burn"]
BPF_LINE = examples.kallsyms().splitlines(True)[-1]


def swap_module(agent):
    agent.tell(*p.snapshot(examples.module_lines("other") + BPF_LINE, now()))


def swap_bpf(agent):
    agent.tell(p.task(p.KSYMBOL_REMOVE, now(), start=BPF), p.task(p.KSYMBOL_ADD, now(), name="new", start=BPF, size=64))


def reboot(agent):
    """The host asks for the time before it asks for the kernel, so its questions alone do not show that it has that."""
    started = threading.Event()
    agent.on_start = lambda agent: (agent.send_kernel(examples.kallsyms(prefix="new_")), started.set())
    agent.tell(p.welcome(now(), "boot-2"))
    assert started.wait(60)
    agent.tell()


def fall_silent(agent):
    agent.beats = False
    agent.tell()


# What happens, and the names afterwards with a clock in common and without one.
CHANGES = {
    "nothing": (lambda agent: agent.tell(*p.snapshot(examples.kallsyms(), now())), NAMES, NAMES),
    "a module": (swap_module, [NAMES[0], "other_first", NAMES[2]], [NAMES[0], UNKNOWN, NAMES[2]]),
    "a BPF program": (swap_bpf, [*NAMES[:2], "new"], [*NAMES[:2], UNKNOWN]),
    "the boot": (reboot, ["new_startup_64", *NAMES[1:]], [UNKNOWN] * 3),
    "that the guest answers": (fall_silent, [UNKNOWN] * 3, [UNKNOWN] * 3),
}


def add_samples(recording):
    for address in (TEXT, MODULE, BPF):
        recording.sample(address, now(), 100)
    for _ in range(5):
        recording.end_round()


@pytest.mark.parametrize("clock", [True, False])
@pytest.mark.parametrize("change", CHANGES)
def test_names_are_right_or_absent_after_a_change_of(tool, change, clock):
    agent = FakeAgent("web.sock")
    agent.beats = True
    # Only a guest that is meant to miss its deadline may do so on a busy machine.
    timeout = 10 if change == "that the guest answers" else 200
    process = tool.start(f"inject --socket web.sock,100 -i - -o - --timeout {timeout}", stdin=subprocess.PIPE)
    recording = perfdata.Recording(clock=clock)
    add_samples(recording)
    first_half = recording.as_pipe()
    process.stdin.write(first_half)
    process.stdin.flush()
    seen = b""
    while b"_burn" not in seen:
        seen += process.stdout.raw.read(1 << 16) or pytest.fail("it ended early")
    act, *expected = CHANGES[change]
    names = expected[not clock]
    act(agent)
    add_samples(recording)
    done = tool.finish(process, data=recording.as_pipe()[len(first_half) :])
    Path("out").write_bytes(seen + done.raw)
    assert judge.names("out") == NAMES + names
    assert f"6 samples, {6 - names.count(UNKNOWN)} named" in done.stderr


def test_through_qemu_ga_alone_a_bpf_program_has_no_name_that_nothing_confirms(tool):
    FakeQga("web.qga").files |= {"/proc/uptime": "900.00 1.00\n", "/proc/sys/kernel/random/boot_id": "boot-1\n"}
    process = tool.start("inject --qga web.qga,100 -i - -o - --timeout 200", stdin=subprocess.PIPE)
    recording = perfdata.Recording()
    add_samples(recording)
    Path("out").write_bytes(tool.finish(process, data=recording.as_pipe()).raw)
    assert judge.names("out") == [*NAMES[:2], UNKNOWN]


@pytest.mark.usefixtures("guest_files")
def test_a_long_run_shows_its_progress_on_a_terminal(tool):
    recording = examples.kernel_recording()
    recording.records *= 30000
    screen, terminal = pty.openpty()
    process = tool.start(f"inject -i {recording.save(Path('in.data'))} -o - --guestkallsyms kallsyms", stderr=terminal)
    # It cannot end before its output is read.
    process.stdout.read(1 << 20)
    time.sleep(1)
    process.communicate()
    shown = os.read(screen, 1 << 16)
    os.close(terminal)
    os.close(screen)
    assert b" of 13.7 MB" in shown.split(b"\r")[1]
