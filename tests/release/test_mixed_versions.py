"""Either half works with the other half of the first release, which is built from the history.

This machine's kernel plays the guest, and a native recording is relabelled as a host's."""

import os
import signal
import subprocess
import tempfile
from pathlib import Path

import pytest

from support import judge, perfdata
from support.paths import AGENT, CACHE, ROOT, cache_entry
from support.programs import programs
from support.tool import Tool, await_listener

RELEASE = "76a9a3b3afa0acfe212fcdcbe86b99a1bd50ff7b"
VMM = 4_000_000

pytestmark = pytest.mark.usefixtures("_can_record")


def build_release(folder):
    # Its static agent does not link on every distribution.
    script = f"""git -C '{ROOT}' archive {RELEASE} | tar x
        meson setup build --buildtype plain -Db_lto=false -Dstatic_agent=false
        ninja -C build host/virt-perf guest-agent/virt-perf-agent
        mkdir programs
        mv build/host/virt-perf build/guest-agent/virt-perf-agent programs"""
    with tempfile.TemporaryDirectory(dir=CACHE) as scratch:
        subprocess.run(["bash", "-eo", "pipefail", "-c", script], cwd=scratch, check=True)
        Path(scratch, "programs").rename(folder)


@pytest.fixture(scope="module")
def release():
    with cache_entry(f"release-{RELEASE[:7]}") as folder:
        if not folder.exists():
            if subprocess.run(["git", "-C", ROOT, "cat-file", "-e", RELEASE], check=False).returncode:
                pytest.skip(f"it takes the git history back to {RELEASE[:7]}")
            build_release(folder)
    return folder


def record(host, agent_program):
    """Leaves the files capture and host.data, and returns the workload's process ids."""
    load = f"for name in alpha beta; do {programs()}/$name 300 & echo $! >>pids; wait; done"
    load += f"; {programs()}/load chain 300 & echo $! >>pids; wait"
    perf = "perf record -qBN --synth=no -a -e cpu-clock -F 999 -k CLOCK_MONOTONIC_RAW -o native -- sh -ec"
    with subprocess.Popen([agent_program, "--listen", "vm.sock"], start_new_session=True) as agent:
        try:
            await_listener("vm.sock")
            capture = host.start(f"capture --socket vm.sock,{VMM} -o capture --timeout 60 --guest-stacks")
            host.until_said(capture, "capturing")
            subprocess.run([*perf.split(), load], check=True)
            capture.send_signal(signal.SIGINT)
            host.finish(capture)
            assert agent.poll() is None
        finally:
            host.kill_all()
            agent.terminate()
    perfdata.as_if_in_a_guest(Path("native").read_bytes(), VMM, os.cpu_count()).save(Path("host.data"))
    return [int(pid) for pid in Path("pids").read_text().split()]


def assert_names_are_right(profile, pids):
    found = judge.samples(profile)
    for pid, comm, function in zip(
        pids, ("alpha", "beta", "load"), ("spin_alpha", "spin_beta", "chain_inner"), strict=True
    ):
        names = [(s.comm, s.symbol) for s in found if s.pid == pid and not s.ip >> 63]
        assert names.count((f"vm/{comm}", function)) > 0.8 * len(names) > 0
    assert judge.spinner_verdicts(s for s in found if s.pid in pids)["wrong"] == 0
    kernel = judge.kernel_verdicts(found, Path("/proc/kallsyms").read_text())
    assert kernel["right"] > 0 == kernel["wrong"]
    report = judge.run_perf("report", "-i", profile, "--stdio", "--no-children", "-g", "folded,0,caller")
    assert "chain_outer;chain_middle;chain_inner" in report


def test_this_host_names_a_guest_with_the_released_agent(tool, release):
    pids = record(tool, release / "virt-perf-agent")
    tool("inject -i host.data -o out --capture capture")
    assert_names_are_right("out", pids)


def test_the_released_host_names_a_guest_with_this_agent(tool, release):
    released = Tool(release / "virt-perf")
    pids = record(released, AGENT)
    released("inject -i host.data -o out --capture capture")
    assert_names_are_right("out", pids)
    # What the released host stored stays readable.
    tool("inject -i host.data -o again --capture capture")
    assert_names_are_right("again", pids)
