"""Code that is in no file: a JIT's, copied text, and the vDSO of 32-bit processes.

The real agent watches this machine, as in test_native.py. A recording is costly, so each holds many programs."""

import collections
import contextlib
import os
import shlex
import shutil
import signal
import subprocess
from pathlib import Path

import pytest

from support import judge, perfdata
from support.paths import AGENT, CACHE
from support.programs import compile_to
from support.tool import await_listener

VMM = 4_000_000
SLOT, SLOTS = 64, 4
UNNAMED = "[unknown]"
MANGLED = {
    "_ZN3foo3barIiEEvT_": "foo::bar<int>",
    "_ZN4core3fmt5write17h0123456789abcdefE": "core::fmt::write",
    "Ljava/lang/String;hashCode()I": "java.lang.String.hashCode()",
    "int A.hot(int)": "int A.hot(int)",
}
LIKE_JAVA = ["Lua;fn(x)", "Ljava/lang/String;::hashCode()I"]
RECORD = "perf record -qaBN --synth=no -e cpu-clock -F 1999 -k CLOCK_MONOTONIC_RAW -o native -- sh -c"

pytestmark = pytest.mark.usefixtures("_can_record")


def built(name, source, *options):
    (CACHE / "programs").mkdir(parents=True, exist_ok=True)
    compile_to(CACHE / "programs" / name, source, *options)
    return CACHE / "programs" / name


@pytest.fixture(scope="module")
def jit():
    return built("jit", "jit.c", "-fno-toplevel-reorder")


def start(stack, command):
    """Returns once the command has printed a line. It is expected to stay until its input ends."""
    process = stack.enter_context(
        subprocess.Popen(f"exec {command}", shell=True, stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0)
    )
    stack.callback(Path(f"/tmp/perf-{process.pid}.map").unlink, missing_ok=True)
    assert process.stdout.readline(), command
    return process


def record(tool, program, commands):
    """Runs each command with a copy of `program` in place of {}, and gives the user samples of each.

    One with the word "early" starts before the agent does. One with "ends" is gone when its names are fetched."""
    for comm in commands:
        shutil.copy(program, comm)
    commands = {comm: command.format(f"./{comm}") for comm, command in commands.items()}
    with contextlib.ExitStack() as stack:
        early = [start(stack, command) for command in commands.values() if " early" in command]
        stack.callback(stack.enter_context(subprocess.Popen([AGENT, "--listen", "vm.sock"])).terminate)
        await_listener("vm.sock")
        capture = tool.start(f"capture --socket vm.sock,{VMM} -o capture")
        tool.until_said(capture, "capturing")
        perf = start(stack, f"{RECORD} 'echo; cat'")
        for process in early:
            process.stdin.write(b"\n")
            assert process.stdout.readline()
        for command in commands.values():
            process = None if " early" in command else start(stack, command)
            if " ends" in command:
                process.communicate()
        perf.communicate()
        capture.send_signal(signal.SIGINT)
        tool.finish(capture)
    perfdata.as_if_in_a_guest(Path("native").read_bytes(), VMM, os.cpu_count()).save(Path("host.data"))
    tool("inject -i host.data -o out --capture capture")
    found = judge.samples("out")
    return {comm: [s for s in found if s.comm == f"vm/{comm}" and not s.ip >> 63] for comm in commands}


def names(samples):
    """Those that have a twentieth or more of the samples, none of which may be named after another slot."""
    for s in samples:
        if s.symbol[-2:-1] == "_" and s.symbol[-1].isdigit():
            assert int(s.symbol[-1]) == s.ip // SLOT % SLOTS, s
    counts = collections.Counter(s.symbol for s in samples)
    return {name for name, count in counts.items() if count * 20 >= counts.total()}


def can_run(command):
    return subprocess.run(command, shell=True, capture_output=True, check=False).returncode == 0


def test_a_jitdump_names_each_function_for_its_own_time(tool, jit):
    timed = {
        "plain": "{} reuse",
        "ended": "{} reuse ends",
        "tsc": "{} reuse tsc",
        "unmapped": "{} reuse unmapped",
        "deleted": "{} reuse deleted",
        "contained": "unshare -mpf sh -c 'mkdir box; mount -t tmpfs none box; cd box; exec ../{} reuse'",
    }
    if can_run("unshare -Tf --monotonic 1000 true"):
        timed["shifted"] = "unshare -Tf --monotonic 1000 {} reuse"
    others = {
        "earlier": "{} reuse early",
        "earlier_tsc": "{} reuse tsc early",
        "both": "{} reuse perf-map",
        "wrong_clock": "{} reuse realtime",
        "held_back": "{} hold-back",
        "mangled": "{} names dump " + shlex.join(MANGLED),
    }
    found = record(tool, jit, timed | others)
    in_turn = {"first_0", "second_1", "moved_2", "alone_3"}
    # Some builds of perf keep C++'s types and Rust's hashes.
    short = {"void foo::bar<int>(int)": "foo::bar<int>", "core::fmt::write::h0123456789abcdef": "core::fmt::write"}
    shown = {comm: {short.get(name, name) for name in names(samples)} for comm, samples in found.items()}
    assert shown == {comm: set(in_turn) for comm in timed} | {
        "earlier": {"moved_2", "alone_3"},
        "earlier_tsc": {"moved_2", "alone_3"},
        "both": in_turn | {"mapped_0"},
        "wrong_clock": {"moved_2", "alone_3", UNNAMED},
        "held_back": {"kept_1", UNNAMED},
        "mangled": set(MANGLED.values()),
    }
    assert {Path(s.file).name for s in found["contained"] if s.symbol == "alone_3"} == {"jit-1.dump"}
    # A function that has moved is still one function.
    report = judge.run_perf("report", "-i", "out", "--stdio", "--comms=vm/plain", "--sort=sym")
    assert report.count("moved_2") == 1


def test_a_perf_map_names_code_in_memory_files_and_text_keeps_its_names_only_while_it_is_a_copy(tool, jit):
    copies = {"copy": "{} copy-text", "copy_rwx": "{} copy-text rwx", "copy_earlier": "{} copy-text early"}
    shared = {"memfd": "{} dual-map", "memfd_earlier": "{} dual-map early", "tmpfile": "{} dual-map file"}
    verbatim = "{} names map " + shlex.join(LIKE_JAVA)
    found = record(tool, jit, copies | shared | {"again": "{} copy-text again", "verbatim": verbatim})
    again = found.pop("again")
    assert names(found.pop("verbatim")) == set(LIKE_JAVA)
    for comm, samples in found.items():
        assert names(samples) == ({"copied", "generated_0"} if comm in copies else {"shared_0"}), comm
    first_later = min(s.time for s in again if s.symbol == "later_0")
    assert "overwritten" not in names(again)
    assert not [s for s in again if s.symbol == "copied" and s.time > first_later]


def test_the_vdso_of_a_32_bit_process_is_named(tool):
    options = (
        "-m32 -ffreestanding -nostdlib -static -fno-pie -fno-stack-protector -idirafter /usr/include/x86_64-linux-gnu"
    )
    program = built("vdso32", "vdso32.c", *options.split())
    if not can_run(f"{program} </dev/null"):
        pytest.skip("this kernel runs no 32-bit programs")
    for samples in record(tool, program, {"later": "{}", "second": "{}"}).values():
        in_vdso = [s for s in samples if s.ip >> 31]
        assert {s.file for s in in_vdso} == {"[guest.vdso32]"}
        assert sum(s.symbol != UNNAMED for s in in_vdso) >= 0.9 * len(in_vdso)
