"""The input is never harmed, and no half-written output passes for a whole one."""

import os
import re
import resource
import signal
import subprocess
from pathlib import Path

import pytest

from support import examples, fakes, judge
from support.tool import wait_until

INJECT = "inject --guestkallsyms kallsyms"
NAMES = list(examples.KERNEL_TRUTH.values())

pytestmark = pytest.mark.usefixtures("guest_files")


@pytest.mark.parametrize(
    "line",
    [
        "",
        "frobnicate",
        "inject",
        "inject -i a -o b --nope",
        "show",
        "capture --all",
        "export --format x",
        "inject -i a -o b --guest-data x",
    ],
)
def test_wrong_usage_has_status_2(tool, line):
    assert "--help" in tool(line, status=2).stderr


def test_output_is_private_and_what_was_there_is_kept(tool):
    before = Path("in.data").read_bytes()
    tool(f"{INJECT} -i in.data -o in.data")
    assert Path("in.data.old").read_bytes() == before
    assert judge.names("in.data") == NAMES
    assert not [path for path in (Path("in.data"), *Path("in.data").rglob("*")) if path.stat().st_mode & 0o077]


def test_nothing_else_is_ever_replaced(tool):
    Path("notes").mkdir()
    Path("notes/todo").touch()
    tool.fails(f"{INJECT} -i in.data -o notes", "not a profile")
    Path("in.data").rename("out.old")
    Path("out").touch()
    tool.fails(f"{INJECT} -i out.old -o out", "replace the input")
    tool.fails(f"{INJECT} -i out.old -o missing/out", "missing")


@pytest.mark.parametrize("room", [0, 300, 700, 1100])
def test_a_full_disk_leaves_nothing_behind(tool, room):
    Path("out").write_text("earlier")
    tool.fails(f"{INJECT} -i in.data -o out", "cannot write", limits={resource.RLIMIT_FSIZE: room})
    assert [path.read_text() for path in Path().glob("out*")] == ["earlier"]
    tool.fails(f"{INJECT} -i in.data -o /dev/full", "No space left")


def test_a_capture_on_a_full_disk_is_kept_but_not_under_its_name(tool):
    fakes.FakeAgent("web.sock")
    tool.fails(
        "capture --socket web.sock --duration 0 -o capture", "capture.partial-", limits={resource.RLIMIT_FSIZE: 400}
    )
    assert not Path("capture").exists()
    assert "cut short" in tool(f"show {next(Path().glob('capture.partial-*'))}").stderr


@pytest.mark.parametrize("signal_number", [signal.SIGKILL, signal.SIGTERM])
def test_a_kill_leaves_no_profile(tool, signal_number):
    recording = examples.kernel_recording()
    recording.records *= 2000
    process = tool.start(f"{INJECT} -i - -o out", stdin=subprocess.PIPE)
    process.stdin.write(recording.as_pipe())
    process.stdin.flush()
    wait_until(lambda: any(path.stat().st_size for path in Path().glob("out.partial*/data")))
    process.send_signal(signal_number)
    process.wait()
    assert not Path("out").exists()
    leftovers = list(Path().glob("out.partial*"))
    assert len(leftovers) == (signal_number == signal.SIGKILL)
    for leftover in leftovers:
        assert subprocess.run(["perf", "script", "-i", leftover], capture_output=True, check=False).returncode


@pytest.fixture
def fake_perf(here, monkeypatch):
    """A `perf record` that hands over in.data and then does as it is told."""

    def install(ending):
        Path("perf").write_text(
            f'#!/bin/sh\n[ "$1" = record ] || exit\nwhile [ "$1" != -o ]; do shift; done\nout=$2\ncp in.data "$out"\n{ending}\n'
        )
        Path("perf").chmod(0o755)
        monkeypatch.setenv("PERF", str(here / "perf"))

    fakes.FakeAgent("web.sock")
    recording = examples.perfdata.Recording()
    recording.sample(examples.TEXT, fakes.now(), 100)
    recording.save(Path("in.data"))
    return install


def test_a_missing_perf_is_named(tool, monkeypatch):
    monkeypatch.setenv("PERF", "no-such-perf")
    tool.fails("record -- true", "no-such-perf", "linux-perf")
    assert '"failure"' in tool("doctor --json", status=1).stdout


def test_a_perf_that_records_nothing_leaves_nothing(tool):
    tool.fails("record -e no-such-event -- true", "recorded nothing")
    assert not list(Path().glob("perf.data*"))


def test_a_perf_that_is_killed_still_gives_its_samples(tool, fake_perf):
    fake_perf("kill -9 $$")
    tool.fails("record --socket web.sock,100 -o out -- true", "signal 9")
    assert judge.names("out") == ["startup_64"]


def test_a_failure_after_perf_gives_the_command_that_finishes(tool, fake_perf):
    fake_perf("mkdir -p out/a out.old/b")
    command = re.search(
        "Finish with: virt-perf (.*)", tool("record --socket web.sock,100 -o out -- true", status=1).stderr
    )[1]
    subprocess.run(["rm", "-r", "out", "out.old"], check=True)
    tool(command)
    assert judge.names("out") == ["startup_64"]


def test_a_raw_recording_that_is_kept_keeps_its_counters(tool, fake_perf):
    fake_perf("mkdir -p out/a out.old/b")
    said = tool(f"record --socket web.sock,{os.getpid()} -o out -- true", status=1).stderr
    subprocess.run(["rm", "-r", "out", "out.old"], check=True)
    tool(re.search("Finish with: virt-perf (.*)", said)[1])
    assert '"major_faults"' in Path("out/counters.json").read_text()


@pytest.mark.usefixtures("_can_record")
@pytest.mark.parametrize("signal_number", [signal.SIGINT, signal.SIGKILL])
def test_ending_a_recording_keeps_it(tool, signal_number):
    fakes.FakeAgent("web.sock")
    process = tool.start("record --socket web.sock,100 -o out -- sh -c 'touch began; exec sleep 600'")
    wait_until(Path("began").exists)
    process.send_signal(signal_number)
    tool.finish(process, 0 if signal_number == signal.SIGINT else -signal_number)
    for kept in Path().glob("out.raw-*"):
        assert "kernel 0 of 0" in tool(f"inject -i {kept}/perf.data --capture {kept}/guests.capture -o out").stderr
    assert ":HG" in judge.run_perf("evlist", "-i", "out")
