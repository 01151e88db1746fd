"""Fixtures for every test."""

import collections
import itertools
import os
import shutil
import subprocess
import tarfile
import tempfile
from pathlib import Path

import pytest

from lab import packages
from recorded.corpus import Corpus
from support import examples
from support.live_host import LiveHost
from support.paths import SHARED
from support.tool import Tool

CPU_COUNTED = pytest.StashKey[float]()


@pytest.fixture
def here(monkeypatch):
    """An empty working directory and home, with a path short enough for sockets."""
    folder = Path(tempfile.mkdtemp(prefix="vp-"))
    (folder / "home").mkdir()
    monkeypatch.chdir(folder)
    monkeypatch.setenv("HOME", str(folder / "home"))
    # No test may reach the libvirt or the debuginfod of whoever runs it.
    monkeypatch.setenv("LIBVIRT_DEFAULT_URI", f"qemu+unix:///system?socket={folder}/no-libvirt")
    for variable in ("VIRSH_DEFAULT_CONNECT_URI", "DEBUGINFOD_URLS", "PERF", "XDG_CACHE_HOME"):
        monkeypatch.delenv(variable, raising=False)
    yield folder
    shutil.rmtree(folder)


@pytest.fixture
def tool(here):
    tool = Tool()
    yield tool
    tool.kill_all()


@pytest.fixture
def guest_files(here):
    """The example guest's kallsyms and modules, and a recording of it."""
    Path("kallsyms").write_text(examples.kallsyms())
    Path("modules").write_text(examples.MODULES)
    examples.kernel_recording().save(Path("in.data"))


@pytest.fixture
def slow_perf(here, monkeypatch):
    """A `perf record` that hands over in.data once that is there, and ends when `done` is."""
    Path("perf").write_text(
        '#!/bin/sh\n[ "$1" = record ] || exit\nwhile [ "$1" != -o ]; do shift; done\n'
        '[ "$2" = /dev/null ] || [ "$2" = - ] && exit\n'
        'until [ -e in.data ]; do sleep 0.05; done\ncp in.data "$2"\nuntil [ -e done ]; do sleep 0.05; done\n'
    )
    Path("perf").chmod(0o755)
    monkeypatch.setenv("PERF", str(here / "perf"))


@pytest.fixture
def live_host(here, monkeypatch):
    host = LiveHost()
    monkeypatch.setenv("PERF", str(host.perf))
    monkeypatch.setenv("TMPDIR", str(here))
    yield host
    host.close()


@pytest.fixture(params=["system perf", "perf 6.12"])
def perf(request):
    return "perf" if request.param == "system perf" else packages.newer_perf() or pytest.skip("it takes Debian")


@pytest.fixture
def latest_perf():
    """The perf of Debian unstable. That changes daily, so a test has it only where somebody asks for it."""
    if not os.environ.get("VIRT_PERF_UNSTABLE"):
        pytest.skip("it takes the perf of Debian unstable; set VIRT_PERF_UNSTABLE=1")
    return packages.suite_perf("sid") or pytest.skip("it takes Debian")


@pytest.fixture
def browser(here):
    if not shutil.which("chromedriver"):
        pytest.skip("no Chromium")
    from selenium import webdriver

    options = webdriver.ChromeOptions()
    for option in (
        "--headless",
        "--no-sandbox",
        "--disable-dev-shm-usage",
        "--window-size=1200,700",
        "--host-resolver-rules=MAP * ~NOTFOUND",
    ):
        options.add_argument(option)
    driver = webdriver.Chrome(service=webdriver.chrome.service.Service(shutil.which("chromedriver")), options=options)
    yield driver
    driver.quit()


@pytest.fixture(scope="session")
def two_guests(tmp_path_factory):
    return Corpus(tmp_path_factory.mktemp("recorded"))


@pytest.fixture(scope="session")
def shared(tmp_path_factory):
    if not (archive := SHARED / "public/perf-data.tar.xz").exists():
        pytest.skip("it takes other people's recordings; set VIRT_PERF_SHARED")
    folder = tmp_path_factory.mktemp("shared")
    with tarfile.open(archive) as contents:
        contents.extractall(folder)
    return folder


@pytest.fixture(scope="session")
def _can_record(tmp_path_factory):
    output = tmp_path_factory.mktemp("probe") / "perf.data"
    if subprocess.run(
        ["perf", "record", "-aN", "-e", "cpu-clock", "-o", output, "true"], capture_output=True, check=False
    ).returncode:
        pytest.skip("it takes root to record all CPUs")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Tests that watch this machine's kernel see each other's programs, so they run one after the other."""
    for item in items:
        if "_can_record" in item.fixturenames and not item.get_closest_marker("xdist_group"):
            item.add_marker(pytest.mark.xdist_group("kernel"))


def cpu_seconds():
    """Of this process, and of the children that it has waited for."""
    return sum(os.times()[:4])


@pytest.hookimpl(hookwrapper=True)
def pytest_runtest_makereport(item):
    """Gives each phase of a test the CPU time since the phase before."""
    report, now = (yield).get_result(), cpu_seconds()
    report.cpu_seconds = now - item.config.stash.get(CPU_COUNTED, 0)
    item.config.stash[CPU_COUNTED] = now


def print_costs(terminalreporter):
    """CI is bound by CPU time, which unlike --durations hardly depends on the machine's load."""
    files, tests = collections.Counter(), collections.Counter()
    for report in itertools.chain(*terminalreporter.stats.values()):
        if seconds := getattr(report, "cpu_seconds", 0):
            files[report.fspath] += seconds
            tests[report.nodeid] += seconds
    if files.total() < 60:
        return
    terminalreporter.section(f"the costliest files and tests, of {files.total():.0f} CPU seconds")
    for name, seconds in files.most_common(20) + tests.most_common(20):
        terminalreporter.write_line(f"{seconds:6.1f} {name}")


def pytest_terminal_summary(terminalreporter):
    """Prints the figures that tests gave to record_property, since a parallel worker cannot print."""
    print_costs(terminalreporter)
    for kind in ("passed", "failed"):
        for report in terminalreporter.stats.get(kind, []):
            for name, value in getattr(report, "user_properties", []):
                terminalreporter.write_line(f"{name}: {value}")


def pytest_unconfigure(config):
    """Says which tests were skipped and why. .ci/run reads these lines and the last one."""
    reporter = config.pluginmanager.get_plugin("terminalreporter")
    if not reporter:
        return
    passed, failed, errors, skipped = (
        reporter.stats.get(kind, []) for kind in ("passed", "failed", "error", "skipped")
    )
    by_reason = collections.defaultdict(list)
    for report in skipped:
        by_reason[report.longrepr[2].removeprefix("Skipped: ")].append(Path(report.fspath).name)
    for reason, files in sorted(by_reason.items()):
        reporter.write_line(f"skipped {len(files)} in {', '.join(sorted(set(files)))}: {reason}")
    reporter.write_line(f"{len(passed)} passed, {len(failed) + len(errors)} failed, {len(skipped)} skipped")
