"""Where things are."""

import contextlib
import fcntl
import os
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
BUILD = ROOT / os.environ.get("VIRT_PERF_BUILD", "build")
TOOL = BUILD / "host/virt-perf"
AGENT = BUILD / "guest-agent/virt-perf-agent"
CACHE = ROOT / "build/cache"
STRICT = ROOT / "build/strict"
SANITIZED = ROOT / "build/sanitized"
# Recordings made by others. The tests that need them skip without them.
SHARED = Path(os.environ.get("VIRT_PERF_SHARED", ROOT.parent / "shared"))


@contextlib.contextmanager
def cache_entry(name):
    """A path in the cache, which no other test process fills meanwhile."""
    CACHE.mkdir(parents=True, exist_ok=True)
    with (CACHE / f"{name}.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield CACHE / name
