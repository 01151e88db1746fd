"""What call stacks cost the agent, run natively beside one busy program."""

import contextlib
import os
import re
import resource
import signal
import subprocess
import sys
from pathlib import Path

from support import perfdata
from support.paths import AGENT, TOOL
from support.programs import frames_program
from support.stacks import stacks_by_comm
from support.tool import Tool, await_listener

HZ = 199
VMM = 4_000_000
INTERPRETED = """
import ast, time, typing
source = open(typing.__file__).read()
while time.process_time() < 5:
    ast.unparse(ast.parse(source))
"""
RECORD = "perf record -qBN -e cpu-clock"


def loads():
    yield "100 frames", [frames_program(), "deep", "5000"]
    yield "30 KB of stack", [frames_program("frames-static", "-static"), "varying", "5000"]
    yield "Python", [sys.executable, "-c", INTERPRETED]
    Path("large.c").write_text("".join(f"int f{i}(int n, int *a) {{ while (n--) a[n] *= {i}; }}" for i in range(1500)))
    yield "gcc", ["cc", "-O3", "-S", "large.c"]


def processes(agent):
    return [agent.pid, *Path(f"/proc/{agent.pid}/task/{agent.pid}/children").read_text().split()]


def cpu_and_peak(agent):
    """Seconds and MiB of the agent and its unwinder. Its parsers come and go, and are left out."""
    seconds = peak = 0
    for pid in processes(agent):
        with contextlib.suppress(FileNotFoundError, ProcessLookupError):
            status = Path(f"/proc/{pid}/status").read_text()
            if pid == agent.pid or "virt-perf-stack" in status:
                peak += int(re.search(r"VmHWM:\s*(\d+)", status)[1]) / 1024
                seconds += sum(int(f.read_text().split()[0]) for f in Path(f"/proc/{pid}/task").glob("*/schedstat"))
    return seconds / 1e9, peak


def cpu_of(command):
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


@contextlib.contextmanager
def following(tool, name, options=""):
    with subprocess.Popen([AGENT, "--listen", f"{name}.sock"]) as agent:
        try:
            await_listener(f"{name}.sock")
            capture = tool.start(f"capture --socket {name}.sock,{VMM} -o {name} {options}")
            tool.until_said(capture, "capturing")
            yield agent
            capture.send_signal(signal.SIGINT)
            tool.finish(capture)
        finally:
            agent.terminate()


def with_agent(tool, load):
    """The microseconds for a stack, beyond those of an agent that takes none; the share of whole ones; and the MiB."""
    with following(tool, "plain") as plain, following(tool, "vm", "--guest-stacks") as agent:
        before = cpu_and_peak(agent)[0] - cpu_and_peak(plain)[0]
        subprocess.run([*RECORD.split(), "-a", "-F9", "-kCLOCK_MONOTONIC_RAW", "-onative", *load], check=True)
        seconds, peak = cpu_and_peak(agent)
        after = seconds - cpu_and_peak(plain)[0]
    perfdata.as_if_in_a_guest(Path("native").read_bytes(), VMM, os.cpu_count()).save(Path("host.data"))
    tool("inject -i host.data -o out --capture vm")
    by_comm = stacks_by_comm("out")
    own = by_comm["vm/" + {"cc": "cc1"}.get(load[0], Path(load[0]).name)]
    whole = sum(stack[-1] != "[cut]" for stack in own) / len(own)
    return 1e6 * (after - before) / sum(map(len, by_comm.values())), whole, peak


def with_perf(load):
    """The microseconds that perf takes to unwind a stack that it has recorded."""
    subprocess.run([*RECORD.split(), f"-F{HZ}", "--call-graph=dwarf,61440", "-opeer", *load], check=True)
    count = subprocess.check_output(["perf", "script", "-ipeer", "-G", "-Ftid"]).count(b"\n")
    return 1e6 * cpu_of(["perf", "script", "-ipeer", "--no-inline", "-Fip"]) / count


def run():
    tool = Tool(TOOL)
    print(f"on disk: {AGENT.stat().st_size} bytes")
    print(f"{'load':16}{'% of a CPU':>12}{'us/stack':>10}{'perf script':>13}{'% whole':>9}{'MiB':>6}")
    for name, load in loads():
        each, whole, peak = with_agent(tool, load)
        share = each * HZ / 1e4
        print(f"{name:16}{share:12.2f}{each:10.0f}{with_perf(load):13.0f}{100 * whole:9.1f}{peak:6.1f}", flush=True)
