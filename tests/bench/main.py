"""main.py [inject|agent|memory|reports|stacks|scale]...: the figures of docs/performance.md."""

import os
import sys
import tempfile
from pathlib import Path

from bench import agent, inject, memory, reports, scale, stacks

PARTS = {
    "inject": inject.run,
    "agent": agent.run,
    "reports": reports.run,
    "stacks": stacks.run,
    "memory": memory.run,
    "scale": scale.run,
}

for part in sys.argv[1:] or PARTS:
    with tempfile.TemporaryDirectory(dir="/dev/shm") as folder:
        os.chdir(folder)
        os.environ |= {"HOME": folder, "TMPDIR": folder}
        print(f"\n== {part}", flush=True)
        PARTS[part]()
        os.chdir(Path(folder).parent)
