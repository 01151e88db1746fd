"""What the agent costs, run natively beside loads of a known rate.

It follows every process of this machine, so the figures hold only while nothing else runs."""

import re
import resource
import signal
import subprocess
import time
from pathlib import Path

from support.paths import AGENT, TOOL
from support.programs import programs
from support.tool import Tool, await_listener

SECONDS = 10
LONGEST_SETTLING = 10  # seconds


def loads():
    """Each with its commands, and the percentage of one CPU that the agent may take, given the load's own."""
    load = f"{programs()}/load"
    time_ms = SECONDS * 1000

    def switches(rate):
        return [f"taskset -c {cpu} {load} switches {time_ms} {rate // 2}" for cpu in (0, 1)]

    return {
        "an idle guest": ([f"sleep {SECONDS}"], lambda _: 0.1),
        "10,000 switches a second": (switches(10_000), None),
        "500,000 switches a second": (switches(500_000), None),
        "1,000 execs a second": ([f"{load} execs {time_ms} 1000 /bin/true"], lambda _: 3),
        "a JIT that keeps remapping": ([f"{load} remaps {time_ms}"], lambda own: own / 10),
    }


def cpu_seconds(pid):
    """Of all its threads, to the nanosecond; and of the children that have parsed files for it."""
    threads = sum(int(path.read_text().split()[0]) for path in Path(f"/proc/{pid}/task").glob("*/schedstat"))
    children = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[13:15]
    return threads / 1e9, sum(map(int, children)) / 100


def own_children_seconds():
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def await_first_fetches(agent):
    """The host begins by fetching the files of what already runs, which is no cost of following."""
    for _ in range(LONGEST_SETTLING):
        before = sum(cpu_seconds(agent.pid))
        time.sleep(1)
        if sum(cpu_seconds(agent.pid)) - before < 0.005:
            return


def measure(tool, agent, commands):
    """The percentages of one CPU that the agent, its parsers and the load take, and the agent's own account."""
    capture = tool.start("capture --socket vm.sock -o capture")
    tool.until_said(capture, "capturing")
    await_first_fetches(agent)
    before = *cpu_seconds(agent.pid), own_children_seconds(), time.monotonic()
    for process in [subprocess.Popen(command.split()) for command in commands]:
        assert process.wait() == 0
    after = *cpu_seconds(agent.pid), own_children_seconds(), time.monotonic()
    capture.send_signal(signal.SIGINT)
    tool.finish(capture)
    *seconds, wall = (b - a for a, b in zip(before, after, strict=True))
    line = re.search("agent: (.*dropped)", tool("show capture").stdout)[1]
    resident, _, _, switches, _, dropped = map(int, re.findall(r"\d+", line))
    return *(100 * each / wall for each in seconds), switches / wall, dropped, resident / 1024


def run():
    tool = Tool(TOOL)
    with subprocess.Popen([AGENT, "--listen", "vm.sock"]) as agent:
        await_listener("vm.sock")
        tool("capture --socket vm.sock --duration 0 -o snapshot")
        print(f"on disk: {AGENT.stat().st_size} bytes; this kernel's snapshot: {Path('snapshot').stat().st_size} bytes")
        shares = f"{'agent %':>9}{'limit %':>9}{'parsing %':>11}{'load %':>8}"
        print(f"{'beside':28}{shares}{'switches/s':>12}{'dropped':>9}{'MiB':>6}")
        for name, (commands, limit) in loads().items():
            share, parsing, of_load, switches, dropped, resident = measure(tool, agent, commands)
            allowed = f"{limit(of_load):.1f}" if limit else ""
            shares = f"{share:9.3f}{allowed:>9}{parsing:11.1f}{of_load:8.1f}"
            print(f"{name:28}{shares}{switches:12.0f}{dropped:9}{resident:6.1f}", flush=True)
        agent.terminate()
