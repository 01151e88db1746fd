"""main.py [inject|agent|memory|reports|exits|stacks|scale|counters|watch|week]...: the figures of docs/performance.md."""

import os
import sys
import tempfile
from pathlib import Path

from bench import agent, counters, exits, inject, memory, reports, scale, stacks, watch

PARTS = {
    "inject": inject.run,
    "agent": agent.run,
    "reports": reports.run,
    "exits": exits.run,
    "stacks": stacks.run,
    "memory": memory.run,
    "scale": scale.run,
    "counters": counters.run,
    "watch": watch.run,
    "week": watch.run_week,
}

for part in sys.argv[1:] or PARTS:
    with tempfile.TemporaryDirectory(dir="/dev/shm") as folder:
        os.chdir(folder)
        os.environ |= {
            "HOME": folder,
            "TMPDIR": folder,
            "LIBVIRT_DEFAULT_URI": f"qemu+unix:///system?socket={folder}/none",
        }
        print(f"\n== {part}", flush=True)
        PARTS[part]()
        os.chdir(Path(folder).parent)
