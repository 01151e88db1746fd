"""What the agent costs, run natively beside a load that switches tasks at a known rate."""

import re
import signal
import subprocess
from pathlib import Path

from support.paths import AGENT, TOOL
from support.programs import programs
from support.tool import Tool, await_listener


def run():
    tool = Tool(TOOL)
    programs()
    with subprocess.Popen([AGENT, "--listen", "vm.sock"]) as agent:
        await_listener("vm.sock")
        tool("capture --socket vm.sock --duration 0 -o snapshot")
        print(f"on disk: {AGENT.stat().st_size} bytes; this kernel's snapshot: {Path('snapshot').stat().st_size} bytes")
        print(f"{'switches/s':>10}{'% of a CPU':>12}{'bytes/switch':>14}{'dropped':>9}{'MiB':>6}")
        for rate in (10_000, 500_000):
            capture = tool.start("capture --socket vm.sock -o capture")
            tool.until_said(capture, "capturing")
            load = [programs() / "load", "switches", "10000", str(rate // 2)]
            for process in [subprocess.Popen(["taskset", "-c", str(cpu), *load]) for cpu in (0, 1)]:
                process.wait()
            capture.send_signal(signal.SIGINT)
            tool.finish(capture)
            line = re.search("agent: (.*dropped)", tool("show capture").stdout)[1]
            resident, cpu, wall, switches, size, dropped = map(int, re.findall(r"\d+", line))
            print(
                f"{switches * 1e6 / wall:10.0f}{100 * cpu / wall:12.2f}{size / switches:14.1f}{dropped:9}{resident / 1024:6.1f}",
                flush=True,
            )
        agent.terminate()
