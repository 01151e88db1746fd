"""The real agent lists the processes that have made a VM with this machine's KVM."""

import contextlib
import os
import re
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from support import protocol as p
from support.paths import AGENT
from support.tool import await_listener, wait_until

VMMS = 0x120
# It makes its VM in a second thread, and destroys it after a line of input.
MAKER = """
import fcntl, os, sys, threading
def make():
    vm = fcntl.ioctl(os.open("/dev/kvm", os.O_RDWR), 0xAE01)
    print(flush=True)
    sys.stdin.readline()
    os.close(vm)
    sys.stdin.readline()
threading.Thread(target=make).start()
"""

pytestmark = pytest.mark.usefixtures("_can_record")


@contextlib.contextmanager
def running(*command):
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        try:
            yield process
        finally:
            process.kill()


@contextlib.contextmanager
def vmm():
    with running(sys.executable, "-c", MAKER) as process:
        if not process.stdout.readline():
            pytest.skip("this machine's KVM makes no VM")
        yield process


@contextlib.contextmanager
def captured_agent(tool):
    with running(AGENT, "--listen", "vm.sock") as agent:
        await_listener("vm.sock")
        capture = tool.start("capture --socket vm.sock,4000000 -o capture --timeout 60")
        tool.until_said(capture, "capturing")
        yield agent
        capture.send_signal(signal.SIGINT)
        tool.finish(capture)


def stored(kind):
    with next(Path().glob("*capture*")).open("rb") as stream:
        return [frame[3] for frame in iter(lambda: p.read_frame(stream), None) if frame[0] == kind]


def is_listed(process):
    """Other VMs may come and go on this machine meanwhile."""
    lists = stored(VMMS)
    return bool(lists) and p.varints(process.pid) in re.findall(rb"[\x80-\xff]*[\0-\x7f]", lists[-1][9:])


@pytest.mark.skipif(not os.access("/dev/kvm", os.W_OK), reason="no KVM")
def test_a_process_is_listed_for_as_long_as_it_has_a_vm(tool):
    with vmm() as earlier, captured_agent(tool):
        wait_until(lambda: is_listed(earlier))
        with vmm() as later:
            wait_until(lambda: is_listed(later))
            later.stdin.write(b"\n")
            later.stdin.flush()
            wait_until(lambda: not is_listed(later))
        assert is_listed(earlier)
        earlier.kill()
        earlier.wait()
        wait_until(lambda: not is_listed(earlier))
