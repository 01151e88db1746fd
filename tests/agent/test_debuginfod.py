"""This machine's libc, as the real agent reports it, is named by a real debuginfod from libc6-dbg."""

import collections
import os
import re
import shutil
import signal
import subprocess
from pathlib import Path

import pytest

from support import judge, perfdata
from support.paths import AGENT
from support.tool import Tool, await_listener, wait_until

VMM = 4_000_000
# The server has a network of its own, so its port is free and nothing else can be reached.
URL = "http://127.0.0.1:8002"
# The guest must not have the debug files that this machine has.
AS_SHIPPED = ["unshare", "-m", "sh", "-ec", 'mount -t tmpfs none /usr/lib/debug; exec "$@"', "sh"]
SORTER = """#include <stdlib.h>
static int compare(const void *a, const void *b) { return *(const int *)a - *(const int *)b; }
int main(void) { static int v[200000]; for (int n = 0; n < 8; n++) {
    for (int i = 0; i < 200000; i++) v[i] = i * 7919 % 200003;
    qsort(v, 200000, sizeof(*v), compare); } }
"""

pytestmark = pytest.mark.usefixtures("_can_record")


def output(*command):
    return subprocess.check_output(command, text=True, stderr=subprocess.DEVNULL)


@pytest.fixture
def libc(here):
    """Its build-id and its debug file. libc6-dbg depends on the libc of its own version."""
    here.chmod(0o755)
    subprocess.run(["cc", "-xc", "-", "-o", "sorter"], input=SORTER, text=True, check=True)
    # It runs in a chroot, since the agent looks for debug files in a program's root too.
    libraries = re.findall(r"(/\S+) \(0x", output("ldd", "sorter"))
    subprocess.run(["cp", "-L", "--parents", *libraries, "."], check=True)
    (path,) = (library for library in libraries if "/libc.so" in library)
    build_id = re.search(r"Build ID: (\w+)", output("readelf", "-n", path))[1]
    debug_file = Path(f"/usr/lib/debug/.build-id/{build_id[:2]}/{build_id[2:]}.debug")
    if not debug_file.exists() or not shutil.which("debuginfod"):
        pytest.skip("it takes debuginfod, and the libc6-dbg of this libc")
    return build_id, debug_file


@pytest.fixture
def server(libc, monkeypatch):
    """Gives the debuginfod, and a tool in its network."""
    Path("served").mkdir()
    shutil.copy(libc[1], "served")
    for variable in ("http_proxy", "all_proxy", "ALL_PROXY", "DEBUGINFOD_CACHE_PATH"):
        monkeypatch.delenv(variable, raising=False)
    script = "busybox ip link set lo up; touch ready; exec debuginfod -F -p 8002 -d :memory: -c 1 -t 0 -g 0 served"
    with (
        Path("log").open("w") as log,
        subprocess.Popen(["unshare", "-n", "sh", "-ec", script], stdout=log, stderr=log) as process,
    ):
        try:
            wait_until(Path("ready").exists)
            inside = ["nsenter", "-n", "-t", str(process.pid)]
            probe = [*inside, "busybox", "wget", "-qO/dev/null", f"{URL}/buildid/{libc[0]}/debuginfo"]
            wait_until(lambda: not subprocess.run(probe, capture_output=True, check=False).returncode)
            yield Tool(prefix=inside)
        finally:
            process.kill()


def record(tool):
    perf = "perf record -qaBN --synth=no -e cpu-clock -F 1999 -k CLOCK_MONOTONIC_RAW -o native --"
    with subprocess.Popen([*AS_SHIPPED, AGENT, "--listen", "vm.sock"], start_new_session=True) as agent:
        try:
            await_listener("vm.sock")
            capture = tool.start(f"capture --socket vm.sock,{VMM} -o capture --timeout 60")
            tool.until_said(capture, "capturing")
            subprocess.run([*perf.split(), "chroot", ".", "/sorter"], check=True)
            capture.send_signal(signal.SIGINT)
            tool.finish(capture)
        finally:
            agent.terminate()
    perfdata.as_if_in_a_guest(Path("native").read_bytes(), VMM, os.cpu_count()).save(Path("host.data"))


def in_libc(profile):
    return collections.Counter(s.symbol for s in judge.samples(profile) if s.comm == "vm/sorter" and "libc" in s.file)


def test_libc_is_named_at_once_and_later(tool, libc, server, monkeypatch):
    record(tool)
    said = tool("inject -i host.data -o out --capture capture -v").stderr
    assert re.search(rf"libc\.so\.6, build-id {libc[0]}", said)
    if re.search("^ID=debian$", Path("/etc/os-release").read_text(), re.MULTILINE):
        assert "DEBUGINFOD_URLS=https://debuginfod.debian.net" in said
    generated = in_libc("out")
    hottest, count = generated.most_common(1)[0]
    truth = re.search(rf"0*{hottest.removeprefix('fun_')} t (\S+)", output("nm", libc[1]))[1]

    monkeypatch.setenv("DEBUGINFOD_URLS", "http://127.0.0.1:8003")
    assert "debuginfod gave no answer" in server("inject -i out").stderr
    monkeypatch.setenv("DEBUGINFOD_URLS", URL)
    server("inject -i out")
    server("inject -i host.data -o at-once --capture capture")
    monkeypatch.delenv("DEBUGINFOD_URLS")
    tool("inject -i out.old -o from-package --debug-dir /usr/lib/debug")
    named = in_libc("out")
    assert named[truth] == count
    assert named.total() == generated.total()
    assert not [name for name in named if name.startswith("fun_")]
    assert in_libc("at-once") == in_libc("from-package") == named
