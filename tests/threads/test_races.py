"""Runs tests of each kind of thread again, in a build with ThreadSanitizer.

None of them reaches a libvirt daemon, since libvirt's event loop uses locks within GLib that cannot
be shown to the sanitizer. `./dev test` builds the unit tests that units.txt lists."""

import os
import subprocess
from pathlib import Path

import pytest

# pytest collects these here too, and gives them this file's `tool`.
from cli.test_fetching import (  # noqa: F401
    test_a_capture_fetches_what_has_run_while_it_follows,
    test_a_guest_that_resets_keeps_the_names_of_what_ran_before,
    test_a_pipeline_waits_for_the_watermark_and_names_processes,
)
from cli.test_finding import test_the_sockets_on_qemus_command_line_are_found, vmm  # noqa: F401
from cli.test_monitor import (  # noqa: F401
    test_a_snapshot_beside_it_names_a_later_recording,
    test_vms_come_go_and_reboot,
)
from cli.test_top import test_a_vm_shows_its_code_and_the_last_minute_is_saved, top  # noqa: F401
from support.paths import CACHE, ROOT
from support.programs import compile_to
from support.tool import ENVIRONMENT, Tool

THREADED = ROOT / "build/threaded"
UNITS = (Path(__file__).parent / "units.txt").read_text().split()

pytestmark = pytest.mark.skipif(
    "VIRT_PERF_BUILD" in os.environ, reason="it takes the build with ThreadSanitizer; unset VIRT_PERF_BUILD"
)


def glib(option):
    return subprocess.check_output(["pkg-config", option, "glib-2.0"], text=True).split()


@pytest.fixture(scope="module")
def glib_locks():
    CACHE.mkdir(parents=True, exist_ok=True)
    compile_to(CACHE / "glib_locks.so", "glib_locks.c", "-shared", "-fPIC", *glib("--cflags"))
    return CACHE / "glib_locks.so"


@pytest.fixture
def reports(here, glib_locks, monkeypatch):
    """Gives a function that returns what the sanitizer has found, also in children and in runs that were killed."""
    monkeypatch.setenv("LD_PRELOAD", str(glib_locks))
    monkeypatch.setenv("TSAN_OPTIONS", f"log_path={here}/home/race exitcode=0 atexit_sleep_ms=0")
    return lambda: "".join(path.read_text() for path in here.glob("home/race.*"))


@pytest.fixture
def tool(reports):
    tool = Tool(THREADED / "host/virt-perf")
    yield tool
    tool.kill_all()
    assert not reports(), reports()


@pytest.mark.parametrize("program", UNITS)
def test_unit(reports, program):
    command = [THREADED / "tests/unit" / program]
    done = subprocess.run(
        command, env=os.environ | ENVIRONMENT, capture_output=True, text=True, timeout=300, check=False
    )
    assert done.returncode == 0, done.stdout + done.stderr
    assert not reports(), reports()


def test_a_lock_of_glib_is_seen_and_a_missing_one_is_reported(reports, here):
    source = ROOT / "tests/programs/race.c"
    subprocess.run(["cc", "-fsanitize=thread", source, "-o", "race", *glib("--cflags"), *glib("--libs")], check=True)
    subprocess.run([here / "race", "locked"], env=os.environ | ENVIRONMENT, check=True)
    assert not reports(), reports()
    subprocess.run([here / "race"], env=os.environ | ENVIRONMENT, check=True)
    assert "data race" in reports()
