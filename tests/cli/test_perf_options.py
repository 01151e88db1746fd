"""What `record` makes of perf's options, and what it asks perf before it starts."""

import re
import socket
import subprocess
from pathlib import Path

import pytest

from support import judge
from support.fakes import FakeAgent
from support.tool import wait_until


def planned(tool, options):
    return re.search("would run: .*", tool(f"record --dry-run {options}").stdout)[0]


def wrap_perf(monkeypatch, script):
    Path("wrapper").write_text(f'#!/bin/sh\n{script}\nexec perf "$@"\n')
    Path("wrapper").chmod(0o755)
    monkeypatch.setenv("PERF", str(Path("wrapper").absolute()))


def test_no_value_of_an_option_becomes_the_workload(tool, perf, monkeypatch):
    usage = subprocess.run([perf, "record", "-h"], capture_output=True, text=True, check=False).stderr
    options = re.findall(r"^    (?:(-\w), |    )(--[\w-]+) <", usage, re.MULTILINE)
    words = {word for pair in options for word in pair} - {"", "--switch-output-event"} | {"--off-cpu-thresh"}
    assert len(words) > 30
    assert planned(tool, " ".join(f"{word} 7" for word in sorted(words)) + " sleep 1").endswith("RAW -- sleep 1")
    monkeypatch.setenv("PERF", perf)
    assert planned(tool, "--call-g dwarf --eve cs --aio --all-user true").endswith(
        "--call-graph dwarf -e cs:HG --aio --all-user -o RAW -- true"
    )


def test_an_option_of_a_later_perf_is_learnt_from_its_usage(tool, monkeypatch):
    wrap_perf(monkeypatch, '[ "$2" = -h ] && echo "        --future <n>   does more" >&2')
    assert planned(tool, "--future 3 true").endswith("--future 3 -o RAW -- true")


@pytest.mark.usefixtures("_can_record")
def test_an_output_among_other_letters_names_the_profile(tool):
    tool("record -BNe cpu-clock/freq=99/ -ago out -- true")
    assert "cpu-clock/freq=99/HG" in judge.run_perf("evlist", "-i", "out")
    assert not Path("perf.data").exists()


@pytest.mark.usefixtures("_can_record")
def test_perf_writes_rare_samples_while_it_records(tool):
    process = tool.start("record -BN -e cpu-clock -F 10 -o out -- sh -c 'touch began; cat'", stdin=subprocess.PIPE)
    wait_until(Path("began").exists)
    raw = next(Path().glob("out.raw-*/perf.data"))
    for _ in range(2):
        size = raw.stat().st_size
        wait_until(lambda before=size: raw.stat().st_size > before)
    tool.finish(process)


@pytest.mark.parametrize(
    ("options", "words"),
    [("--no-such-option", "unknown option"), ("-e no-such-event", "no-such-event"), ("--exits", "libtraceevent")],
)
def test_what_perf_refuses_touches_no_guest(tool, monkeypatch, options, words):
    wrap_perf(monkeypatch, 'case "$*" in *kvm:*) echo "kvm:kvm_exit: unsupported tracepoint" >&2; exit 129;; esac')
    with socket.socket(socket.AF_UNIX) as guest:
        guest.bind("web.sock")
        guest.listen()
        guest.setblocking(False)
        tool.fails(f"record --socket web.sock,100 {options} -- true", words)
        with pytest.raises(BlockingIOError):
            guest.accept()


@pytest.mark.parametrize(
    "complaint",
    [
        "WARNING: perf not found for kernel 6.8.0-45\n\n  linux-tools-6.8.0-45-generic",
        "E: linux-perf-5.10 is not installed.",
    ],
    ids=["Ubuntu", "Debian 11"],
)
def test_a_script_that_finds_no_perf_for_the_kernel_touches_no_guest(tool, monkeypatch, complaint):
    wrap_perf(monkeypatch, f'echo "{complaint}" >&2; exit 2')
    agent = FakeAgent("web.sock")
    tool.fails("record --socket web.sock,100 -- true", "not installed for this kernel", complaint.split()[-1])
    assert not agent.connection


def pose_as(monkeypatch, version, without):
    """A perf of that version, whose usage lacks some options. It notes its commands, and records nothing."""
    wrap_perf(
        monkeypatch,
        f"""echo "$@" >>called
        [ "$1" = --version ] && echo perf version {version} && exit
        [ "$2" = -h ] && perf "$@" 2>&1 | grep -vE -e '{without}' >&2
        exit 1""",
    )


@pytest.mark.parametrize("without", ["--guest-data", "--guest-data|--control"])
def test_a_perf_that_shows_no_guests_is_named_first(tool, monkeypatch, without):
    pose_as(monkeypatch, "5.15.1", without)
    assert "perf 5.15.1 can record guests but shows none" in tool("record -- true", status=1).stderr.splitlines()[0]
    assert ("--control" in Path("called").read_text()) == ("--control" not in without)


def test_a_perf_with_backports_is_used_in_full_after_one_question(tool, monkeypatch):
    pose_as(monkeypatch, "5.14.0-503.el9.x86_64", "nothing")
    assert "shows none" not in tool("record -- true", status=1).stderr
    _, recording = Path("called").read_text().splitlines()
    assert recording.startswith("record --control=fd:")


@pytest.mark.parametrize(("given", "hz"), [("-F 99Hz", 99), ("-F1k", 1000), ("--freq=1.5kHz", 1500)])
def test_a_frequency_may_have_a_unit(tool, given, hz):
    assert f" -F {hz} " in planned(tool, given)
    assert f"/freq={hz}/" in planned(tool, f"{given} --exits")


@pytest.mark.parametrize(
    ("given", "period"), [("-c 100k", 100000), ("--count=2,000", 2000), ("-c5000000000", 5 * 10**9)]
)
def test_a_period_may_have_a_prefix(tool, given, period):
    assert f" -c {period} " in planned(tool, given)


@pytest.mark.parametrize("command", ["record", "top", "monitor"])
def test_a_list_of_cpus_may_have_blanks(tool, command):
    assert " -C 0,2-3,5 " in tool(f"{command} --dry-run -C ' 0, 2 - 3 ,5 '").stdout


def test_the_highest_frequency_does_not_thin_out_the_exits(tool):
    assert re.search(r" -e [\w-]+/freq=\d+/", planned(tool, "-F max --exits"))


@pytest.mark.parametrize("options", ["-F fast", "-c 1.5", "-F 0", "--duration soon", "--duration 0", "--timeout 1x"])
def test_a_bad_amount_names_its_option(tool, options):
    tool.fails(f"record {options} -- true", options.split()[0], f"'{options.split()[1]}'", status=2)


@pytest.mark.usefixtures("_can_record")
@pytest.mark.parametrize("command", ["", "-- sleep 1000"])
def test_a_duration_ends_the_recording(tool, command):
    tool(f"record -BN -e cpu-clock --duration 300ms -o out {command}")
    assert "sleep" in judge.run_perf("script", "-i", "out", "-F", "comm", "--show-task-events")
    assert planned(tool, "--duration 1h30m").endswith(" -- sleep 5400")


@pytest.mark.usefixtures("_can_record")
def test_a_command_that_fails_within_the_duration_is_a_failure(tool):
    tool.fails("record -BN -e cpu-clock --duration 1h -o out -- sh -c 'exit 3'", "exit status 3")


def test_a_word_that_is_nothing_runs_nothing(tool):
    tool.fails("record no-such-vm -o out", "'no-such-vm' is neither a command nor a running VM", status=2)
    tool.fails("record --all 10", "--duration", status=2)
    tool.fails("top no-such-vm", "'no-such-vm', which is no running VM", status=2)


def test_options_after_a_command_are_not_guessed_at(tool):
    for late in ("-o out", "--all", "--vm=db"):
        tool.fails(f"record sleep 1 {late}", f"{late.split()[0]} comes after the command 'sleep'", status=2)
    assert planned(tool, "ls -l").endswith(" -- ls -l")
    assert planned(tool, "-- cc -o out").endswith("RAW -- cc -o out")


@pytest.mark.usefixtures("slow_perf", "guest_files")
def test_perf_outlasts_a_hangup_under_nohup(tool):
    Path("perf").write_text(
        Path("perf").read_text().replace("until [ -e in.data ]", "kill -HUP $$; until [ -e in.data ]")
    )
    Path("done").touch()
    tool.prefix = ["nohup"]
    tool("record -- true")
    assert Path("perf.data/data").exists()
