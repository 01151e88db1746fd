"""Wall time and peak memory of a command."""

import subprocess
import time
from pathlib import Path


def measure(command, runs=1, hides_stderr=False):
    """The least seconds and the most MiB. What the command writes is called out."""
    seconds, peak = [], 0
    for _ in range(runs):
        subprocess.run("rm -rf out out.old", shell=True, check=True)
        began = time.perf_counter()
        # Through time(1), since a child of this process would start at this process's size.
        subprocess.run(
            ["time", "-f", "%M", "-o", "peak", *command.split()],
            check=True,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL if hides_stderr else None,
        )
        seconds.append(time.perf_counter() - began)
        peak = max(peak, int(Path("peak").read_text()))
    return min(seconds), peak / 1024
