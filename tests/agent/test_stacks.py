"""The real agent unwinds programs without frame pointers, and stock perf shows their stacks."""

import collections
import contextlib
import os
import platform
import re
import shutil
import signal
import subprocess
import time
from pathlib import Path

import pytest

from support import perfdata
from support.paths import AGENT, CACHE, TOOL
from support.programs import frames_program
from support.stacks import stacks_by_comm
from support.tool import Tool, await_listener

VMM = 4_000_000
CAPTURE = f"capture --socket vm.sock,{VMM} -o capture --stack-rate 499"
RECORD = "perf record -qaBN --synth=no -e cpu-clock -F 199 -k CLOCK_MONOTONIC_RAW -o native -- sh -ec"
START = r"main( __libc_start\S+| fun_\w+)+ _start"
LIBC = r"( \S+)+"
# The whole of each shape's stacks, leaf first, from the frame that spins.
SHAPES = {
    "callback": rf"spin compare{LIBC} callback {START}",
    "thread": r"spin worker (start_thread|fun_\w+) (\w*clone3?|fun_\w+)",
    "signal": rf"spin handler{LIBC} raise signalled {START}",
    "varying": rf"spin realigned varying {START}",
    "deep": rf"spin( recurse){{100}} deep {START}",
    "syscall": rf"system_call {START}",
    "stubs": rf"stubs {START}",
    "jit": rf"spin \[unknown\] jit {START}",
    "deeper": rf"spin( recurse){{80,}} \[cut\]( recurse)+ deeper {START}",
    "described": rf"spin \S+ described {START}",
    "borrowed": rf"spin \[unknown\] lender borrowed {START}",
    "bottomless": r"spin( recurse){100,} \[cut\]",
    "oversized": r"spin realigned oversized \[cut\]",
    "coroutine": r"spin on_own_stack \[cut\]",
    "wrong": r"spin misdescribed \[cut\]",
    "frameless": rf"spin \[unknown\] jit_without_frame {START}",
    "trampoline": rf"spin \[unknown\] trampoline {START}",
    "stale": rf"scratch stale {START}",
    "jumping": rf"threaded (\[cut\]|jumping {START})",
    "record": rf"pointing (\[cut\]|false_record {START})",
    "rax": rf"count_down by_rax scratch_register {START}",
    "unprovable": r"spin \[unknown\] \[cut\]",
}
NO_TABLES = ("-fno-asynchronous-unwind-tables", "-fno-unwind-tables")
BUILDS = {
    "static": ("-static",),
    "bare": NO_TABLES,
    "debug": (*NO_TABLES, "-g"),
    "packed": (*NO_TABLES, "-g", "-gz"),
    "fp": ("-fno-omit-frame-pointer", "-fno-stack-clash-protection"),
    "barefp": (*NO_TABLES, "-fno-omit-frame-pointer"),
}
# Shapes in those other builds. The C library keeps no frame pointers on every system.
REBUILT = {
    "static-callback": SHAPES["callback"],
    "bare-callback": SHAPES["callback"],
    "bare-signal": SHAPES["signal"],
    "bare-last": r"spin last \[cut\]",
    "barefp-last": rf"spin last {START}",
    "debug-last": rf"spin last {START}",
    "packed-last": rf"spin last {START}",
    "fp-oversized": rf"spin realigned oversized main{LIBC}",
    "fp-sparse": rf"spin sparse_buffer sparse_worker{LIBC}",
}
OTHERS = {
    "contained": rf"spin compare{LIBC} callback {START}",
    "i386": r"leaf middle __kernel_sigreturn\S* _start",
    "brief": rf"spin realigned varying {START}",
    "go": r"main\.leaf main\.middle main\.work(\S* main\.main\S*)? runtime\.goexit\S*",
}
# It needs no 32-bit C library. A timer's signal ends it, after a fifth of a second of CPU time.
I386_PROGRAM = """
__attribute__((noinline)) void leaf(void) { for (volatile int i = 0; i < 100000; i++); }
__attribute__((noinline)) void middle(void) { for (volatile char room[99] = { 1 }; room[0];) leaf(); }
#define SYSCALL(number, b, c) ({ int result; \\
    __asm__ volatile("int $0x80" : "=a"(result) : "a"(number), "b"(b), "c"(c), "d"(0)); result; })
void _start(void) {
    enum { GETPID = 20, KILL = 37, SIGNAL = 48, SETITIMER = 104, ITIMER_VIRTUAL = 1, SIGUSR1 = 10 };
    static const int timer[] = { 0, 0, 0, 200000 };
    __asm__(".cfi_undefined eip");
    SYSCALL(SETITIMER, ITIMER_VIRTUAL, timer);
    SYSCALL(SIGNAL, SIGUSR1, middle);
    for (;;) SYSCALL(KILL, SYSCALL(GETPID, 0, 0), SIGUSR1);
}
"""
GO_PROGRAM = """package main
import ("syscall"; "time")
//go:noinline
func leaf(n int) (sum int) { for i := 0; i < n; i++ { sum += i ^ sum }; return }
//go:noinline
func middle(n int) int { return leaf(n) + 1 }
//go:noinline
func clock() { for i := 0; i < 20000; i++ { time.Now() } }
//go:noinline
func work(done chan int) {
    var used syscall.Rusage
    for used.Utime.Nano() < 2e8 { middle(1000000); syscall.Getrusage(0, &used) }
    for used.Utime.Nano() < 3e8 { clock(); syscall.Getrusage(0, &used) }
    done <- 0
}
func main() { done := make(chan int); go work(done); <-done }
"""
CGO_PROGRAM = """package main
// __attribute__((noinline)) void in_c(void) { for (volatile int i = 0; i < 1000000; i++); }
import "C"
import "syscall"
func main() { for used := (syscall.Rusage{}); used.Utime.Nano() < 1e8; syscall.Getrusage(0, &used) { C.in_c() } }
"""

pytestmark = [
    pytest.mark.usefixtures("_can_record"),
    pytest.mark.skipif(platform.machine() != "x86_64", reason="the JIT's code is for x86-64"),
]


@contextlib.contextmanager
def capturing(tool):
    with subprocess.Popen([AGENT, "--listen", "vm.sock"], start_new_session=True) as agent:
        try:
            await_listener("vm.sock")
            capture = tool.start(CAPTURE)
            tool.until_said(capture, "capturing")
            yield agent
            capture.send_signal(signal.SIGINT)
            agent.said = tool.finish(capture).stderr
        finally:
            agent.terminate()


@contextlib.contextmanager
def endless_input():
    """The programs that LINGER on it end with this context."""
    readable, writable = os.pipe()
    with open(readable) as stdin, open(writable, "w"):
        yield stdin


def inject(tool):
    perfdata.as_if_in_a_guest(Path("native").read_bytes(), VMM, os.cpu_count()).save(Path("host.data"))
    return tool("inject -i host.data -o out --capture capture").stderr


Recorded = collections.namedtuple("Recorded", "stacks said folded")


@pytest.fixture(scope="module")
def recorded(tmp_path_factory):
    """One run of every shape, each under a name of its own."""
    folder = tmp_path_factory.mktemp("stacks")
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        patch.setenv("HOME", str(folder))
        program = frames_program()
        for name in (*SHAPES, "brief", "starter"):
            # The unwinder's own user could not open these.
            Path(shutil.copy(program, f"u-{name}")).chmod(0o700)
        builds = {build: frames_program(f"frames-{build}", *options) for build, options in BUILDS.items()}
        for name in REBUILT:
            shutil.copy(builds[name.split("-")[0]], f"u-{name}")
        command = "cc -m32 -O1 -fomit-frame-pointer -fno-pie -nostdlib -static -xc - -o u-i386"
        subprocess.run(command.split(), input=I386_PROGRAM, text=True, check=True)
        Path("main.go").write_text(GO_PROGRAM)
        environment = os.environ | {"GOCACHE": str(CACHE / "go"), "CGO_ENABLED": "0"}
        subprocess.run(["go", "build", "-ldflags=-s", "-o", "u-go", "main.go"], env=environment, check=True)
        Path("cgo.go").write_text(CGO_PROGRAM)
        subprocess.run(["go", "build", "-o", "u-cgo", "cgo.go"], env=environment | {"CGO_ENABLED": "1"}, check=True)
        contained = f"mount -t tmpfs none box; cp {program} box/u-contained; box/u-contained callback 200"
        script = ["exec 3<&0", *(f"(LINGER=1 ./u-{name} {name} 150 <&3 &) | cat" for name in SHAPES)]
        script += [f"mkdir box; unshare -mpf sh -c '{contained}'", "./u-go", "./u-cgo"]
        script += [f"./u-{name} {name.split('-')[1]} 100" for name in REBUILT]
        script += ["./u-starter starter 150", "./u-i386 || true"]
        script += ["for i in $(seq 30); do ./u-brief varying 8; done"]
        tool = Tool(TOOL)
        with endless_input() as stdin, capturing(tool):
            subprocess.run([*RECORD.split(), "; ".join(script)], stdin=stdin, check=True)
        said = inject(tool)
        tool("export -i out --event guest-stacks --format folded -o folded")
        return Recorded(stacks_by_comm("out"), said, Path("folded").read_text())


@pytest.mark.parametrize(("name", "chain"), (SHAPES | REBUILT | OTHERS).items(), ids=[*SHAPES, *REBUILT, *OTHERS])
def test_a_stack_holds_its_callers_and_no_others(recorded, name, chain):
    if name == "i386" and "vm/u-i386" not in recorded.stacks and not Path("/proc/sys/abi/vsyscall32").exists():
        pytest.skip("this kernel runs no 32-bit programs")
    leaf = chain.split()[0].split("(")[0].replace("\\", "")
    found = recorded.stacks["vm/" + f"u-{name}"[:15]]
    stacks = [" ".join(stack[stack.index(leaf) :]) for stack in found if leaf in stack]
    assert len(stacks) >= 5
    assert [stack for stack in stacks if not re.fullmatch(chain, stack)] == []
    assert len(stacks) > len(found) / 2


def test_the_kernels_frames_lead_on_to_the_users(recorded):
    assert any("vfs_read" in stack and "system_call" in stack for stack in recorded.stacks["vm/u-syscall"])


def test_the_start_of_a_thread_is_followed_to_the_function_that_asked_for_it(recorded):
    stacks = [stack for stack in recorded.stacks["vm/u-starter"] if "kernel_clone" in stack]
    assert len(stacks) >= 5
    assert [stack for stack in stacks if "starter" not in stack or stack[-1] != "_start"] == []


def test_go_is_followed_from_c_into_the_goroutine_that_called_it(recorded):
    stacks = [" ".join(stack) for stack in recorded.stacks["vm/u-cgo"] if stack[0] == "in_c"]
    chain = r"in_c (\S+ )?runtime\.asmcgocall\S* runtime\.cgocall main\._Cfunc_in_c\S* main\.main runtime\.main \S*goexit\S*"
    assert len(stacks) >= 5
    assert [stack for stack in stacks if not re.fullmatch(chain, stack)] == []


def test_go_is_followed_from_the_stack_on_which_it_calls_the_vdso(recorded):
    stacks = [" ".join(stack) for stack in recorded.stacks["vm/u-go"] if "time.now" in stack[1:]]
    chain = r"time\.now (time\.runtimeNow )?time\.Now main\.clock main\.work .*goexit\S*$"
    whole = [stack for stack in stacks if re.search(chain, stack)]
    assert len(whole) >= max(5, 0.9 * len(stacks))


def test_cut_stacks_are_counted_and_share_a_root(recorded):
    cut = sum(stack[-1] == "[cut]" for stacks in recorded.stacks.values() for stack in stacks)
    assert f" {cut} of them could not be followed to the end" in recorded.said
    assert "vm;u-oversized;[cut];oversized;realigned;spin " in recorded.folded


JAVA_PROGRAM = """public class Work {
    static int fib(int n) { return n < 2 ? n : fib(n - 1) + fib(n - 2); }
    static int round() { return fib(24) + 1; }
    public static void main(String[] arguments) throws Exception {
        Thread thread = new Thread(() -> {
            var times = java.lang.management.ManagementFactory.getThreadMXBean();
            while (times.getCurrentThreadCpuTime() < 5e8) round();
        }, "u-runtime");
        thread.start();
        thread.join();
    }
}
"""
NODE_PROGRAM = """function fib(n) { return n < 2 ? n : fib(n - 1) + fib(n - 2); }
function round() { return fib(24) + 1; }
process.title = "u-runtime";
for (const start = process.cpuUsage(); process.cpuUsage(start).user < 4e5;) round();
"""
JAVA = "java -XX:+UnlockDiagnosticVMOptions -XX:+DumpPerfMapAtExit -XX:-Inline -XX:-UsePerfData Work.java"


@pytest.mark.parametrize(
    ("command", "callers"),
    [(JAVA, r"Work\.round|Interpreter"), ("node --perf-basic-prof --no-turbo-inlining work.js", "round|Interpreter")],
    ids=["java", "node"],
)
def test_a_runtime_is_followed_without_an_option_for_frame_pointers(tool, command, callers):
    if not shutil.which({"java": "javac"}.get(command.split()[0], "node")):
        pytest.skip("it takes a JDK, or Node.js")
    Path("Work.java").write_text(JAVA_PROGRAM)
    Path("work.js").write_text(NODE_PROGRAM)
    with capturing(tool):
        subprocess.run([*RECORD.split(), f"echo $$ >pid; exec {command}"], check=True)
    Path(f"/tmp/perf-{Path('pid').read_text().strip()}.map").unlink()
    inject(tool)
    stacks = [stack for stack in stacks_by_comm("out")["vm/u-runtime"] if "fib" in stack[0]]
    whole = [stack for stack in stacks if stack[-1] != "[cut]"]
    assert len(whole) >= max(10, len(stacks) / 2)
    first_others = {next(name for name in stack if "fib" not in name) for stack in whole}
    assert [name for name in first_others if not re.search(callers, name)] == []


def helper_of(agent, other_than=None):
    """Keeps a CPU busy until the agent has a confined helper."""
    deadline = time.monotonic() + 60
    while time.monotonic() < deadline:
        for pid in Path(f"/proc/{agent.pid}/task/{agent.pid}/children").read_text().split():
            with contextlib.suppress(FileNotFoundError, ProcessLookupError):
                status = Path(f"/proc/{pid}/status").read_text()
                if int(pid) != other_than and "virt-perf-stack" in status and "Seccomp:\t2" in status:
                    return int(pid), status
        subprocess.run([CACHE / "programs/frames", "deep", "20"], check=True)
    raise AssertionError("the agent starts no helper")


@pytest.mark.parametrize("fate", [signal.SIGKILL, signal.SIGSTOP], ids=["dies", "hangs"])
def test_the_helper_is_confined_and_replaced_when_it(tool, fate):
    shutil.copy(frames_program(), "u-later")
    with capturing(tool) as agent:
        first, status = helper_of(agent)
        assert "Uid:\t65534\t65534\t65534" in status
        assert "CapEff:\t0000000000000000" in status
        os.kill(first, fate)
        helper_of(agent, other_than=first)
        subprocess.run([*RECORD.split(), "./u-later deep 300"], check=True)
    assert "unwinder failed or took too long" in agent.said
    inject(tool)
    assert any(
        stack[0] == "spin" and stack[101:103] == ["deep", "main"] for stack in stacks_by_comm("out")["vm/u-later"]
    )


@pytest.mark.parametrize("rate", ["0", "10001", "fast"])
def test_a_rate_out_of_range_is_refused(tool, rate):
    said = tool(f"capture --socket vm.sock --stack-rate {rate}", status=2).stderr
    assert f"--stack-rate takes from 1 to 10000 samples a second, not '{rate}'" in said
