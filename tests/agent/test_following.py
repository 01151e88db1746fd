"""The real agent follows processes and files that change, end or block, and goes on serving its host."""

import collections
import contextlib
import os
import platform
import signal
import socket
import struct
import subprocess
import tempfile
import time
from pathlib import Path

import pytest

from support import judge, perfdata
from support import protocol as p
from support.paths import AGENT, TOOL
from support.programs import compile_to, programs
from support.tool import Tool, await_listener, wait_until

VMM = 4_000_000
RECORD = "perf record -qaBN --synth=no -e cpu-clock -F 999 -k CLOCK_MONOTONIC_RAW -o native -- sh -ec"
WORKLOAD = """
touch go
for kind in unlink truncate fork remap; do ./changes $kind & done
for i in $(seq 20); do for build in one two; do
    cp $build reused; ./reused 4; rm reused
    cp $build rewritten; ./rewritten 4
done; done
cp one rewritten; ./rewritten 100
unshare -mpf sh -c 'mount -t tmpfs none box; cp one box/boxed; box/boxed 150'
./secretive 150
wait
"""

pytestmark = [
    pytest.mark.usefixtures("_can_record"),
    pytest.mark.skipif(platform.machine() != "x86_64", reason="the JIT's code is for x86-64"),
]
Recorded = collections.namedtuple("Recorded", "names said")


@contextlib.contextmanager
def running(*command, **options):
    with subprocess.Popen(command, start_new_session=True, **options) as process:
        try:
            yield process
        finally:
            process.kill()


def held_by(process):
    paths = []
    for link in Path(f"/proc/{process.pid}/fd").iterdir():
        with contextlib.suppress(FileNotFoundError):
            paths.append(link.readlink())
    return paths


def build_programs():
    compile_to(Path("changes"), "changes.c", "-pthread")
    # Of one size, and without a build-id. Each runs the function that the other never does.
    for name, slot, names in (("one", 0, ("runs", "never")), ("two", 1, ("never", "runs"))):
        defines = (f"-DSLOT={slot}", f"-DFIRST={names[0]}_{name}", f"-DSECOND={names[1]}_{name}", "-DTHIRD=spare")
        compile_to(Path(name), "spin.c", *defines, "-Wl,--build-id=none")
    split = "objcopy --only-keep-debug one s.dbg; objcopy -S --add-gnu-debuglink=s.dbg one secretive; chmod 600 s.dbg"
    subprocess.run(["sh", "-ec", f"{split}; mkdir box"], check=True)


@pytest.fixture(scope="module")
def recorded():
    """The names of each program's user samples."""
    programs()
    with tempfile.TemporaryDirectory(prefix="vp-") as folder, pytest.MonkeyPatch.context() as patch:
        Path(folder).chmod(0o755)
        patch.chdir(folder)
        patch.setenv("HOME", folder)
        build_programs()
        tool = Tool(TOOL)
        with (
            running("./changes", "headless", stdout=subprocess.PIPE) as headless,
            running(AGENT, "--listen", "vm.sock") as agent,
            contextlib.ExitStack() as cleanup,
        ):
            cleanup.callback(tool.kill_all)
            headless.stdout.read()
            await_listener("vm.sock")
            capture = tool.start(f"capture --socket vm.sock,{VMM} -o capture")
            tool.until_said(capture, "capturing")
            subprocess.run([*RECORD.split(), WORKLOAD], check=True)
            wait_until(lambda: not any(path.name == "boxed" for path in held_by(agent)))
            capture.send_signal(signal.SIGINT)
            tool.finish(capture)
        perfdata.as_if_in_a_guest(Path("native").read_bytes(), VMM, os.cpu_count()).save(Path("host.data"))
        said = tool("inject -i host.data -o out --capture capture").stderr
        found = [s for s in judge.samples("out") if not s.ip >> 63]
    names = collections.defaultdict(collections.Counter)
    for sample in found:
        names[sample.comm.removeprefix("vm/")][sample.symbol] += 1
    for pid in {s.pid for s in found if s.comm.endswith(("-old", "-new"))}:
        Path(f"/tmp/perf-{pid}.map").unlink()
    return Recorded(names, said)


@pytest.mark.parametrize("kind", ["unlink", "truncate", "fork"])
def test_jit_code_never_gets_the_name_of_other_code_at_its_address(recorded, kind):
    old, new = recorded.names[f"{kind}-old"], recorded.names[f"{kind}-new"]
    assert (old["new_code"], new["old_code"]) == (0, 0)
    assert old["old_code"] or kind == "truncate"
    assert new["new_code"]


@pytest.mark.parametrize("name", ["reused", "rewritten"])
def test_programs_that_follow_each_other_in_one_inode_are_not_mixed_up(recorded, name):
    names = recorded.names[name]
    assert names.total() > 10
    assert not [symbol for symbol in names if symbol.startswith("never")]
    # A file that is written over may be gone before the agent reads it, but the last one stays.
    assert names["runs_one"]
    assert names["runs_two"] or name == "rewritten"


@pytest.mark.parametrize("comm", ["headless-on", "remap-after"])
def test_a_process_keeps_its_names_without_its_main_thread_or_after_many_maps(recorded, comm):
    assert recorded.names[comm].most_common(1)[0][0] == "native"


def test_an_ended_container_is_let_go_of_while_the_capture_runs_and_keeps_its_names(recorded):
    assert recorded.names["boxed"].most_common(1)[0][0] == "runs_one"


def test_the_user_hears_of_a_debug_file_that_the_agent_may_not_read(recorded):
    assert "s.dbg cannot be used: Permission denied" in recorded.said


class Host:
    """Speaks to the agent at vm.sock, which follows tasks."""

    def __init__(self, stack_hz=0):
        await_listener("vm.sock")
        self.socket = socket.socket(socket.AF_UNIX)
        self.socket.settimeout(120)
        self.socket.connect("vm.sock")
        self.answers = self.socket.makefile("rb")
        self.send(p.HELLO, b"\1\0")
        self.send(p.START, struct.pack("<II", p.FOLLOW | p.WITH_TASKS | p.FETCH_EARLY, stack_hz))
        self.started = self.until(p.STARTED)[1]

    def send(self, kind, payload=b""):
        self.socket.sendall(p.frame(kind, 7, payload))

    def until(self, *kinds):
        deadline = time.monotonic() + 120
        while (frame := p.read_frame(self.answers))[0] not in kinds:
            assert time.monotonic() < deadline, "waited in vain"
        return frame[0], frame[3]

    def close(self):
        self.answers.close()
        self.socket.close()


@pytest.mark.skipif(not Path("/dev/fuse").exists(), reason="no FUSE")
def test_requests_are_answered_while_a_lookup_blocks(here):
    here.chmod(0o755)
    with running(AGENT, "--listen", "vm.sock") as agent, contextlib.closing(Host()) as host:
        agent.send_signal(signal.SIGSTOP)
        with running(programs() / "stall", "home", stdout=subprocess.PIPE) as stall:
            assert stall.stdout.readline() == b"stalled\n"
            host.send(p.FETCH, b"\1\0\0\0\0")
            agent.send_signal(signal.SIGCONT)
            # The blocked file is reported once the agent has given up on it.
            answered = 0
            while (answer := host.until(p.FETCHED, p.FILE))[0] == p.FETCHED or b"home/file" not in answer[1]:
                if answer[0] == p.FETCHED:
                    answered += 1
                    host.send(p.FETCH, b"\0\0\0\0\0")
            assert answered >= 3
            while b"kept the agent waiting" not in host.until(p.NOTICE)[1]:
                continue


def test_the_sampler_backs_off_when_the_kernel_lowers_its_limit_and_returns(here):
    """The kernel lowers it when sampling takes too long. Only this agent sees the lower one."""
    limit = here / "limit"
    limit.write_text("100000\n")
    script = f"mount --bind limit /proc/sys/kernel/perf_event_max_sample_rate; exec {AGENT} --listen vm.sock"
    with running("unshare", "-m", "sh", "-ec", script), contextlib.closing(Host(stack_hz=50)) as host:

        def next_period():
            return struct.unpack("<QQ", host.until(p.STACK_PERIOD)[1])[1]

        assert struct.unpack("<IQ", host.started)[1] == 20_000_000
        limit.write_text("8\n")
        while next_period() < 500_000_000:
            continue
        limit.write_text("100000\n")
        assert next_period() < 500_000_000
