"""Where things are."""

import os
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
BUILD = ROOT / os.environ.get("VIRT_PERF_BUILD", "build")
TOOL = BUILD / "host/virt-perf"
AGENT = BUILD / "guest-agent/virt-perf-agent"
CACHE = ROOT / "build/cache"
SANITIZED = ROOT / "build/sanitized"
# Recordings made by others. The tests that need them skip without them.
SHARED = Path(os.environ.get("VIRT_PERF_SHARED", ROOT.parent / "shared"))
