"""Finding VMs by their processes. The VMMs are stand-ins; tests/lab has the real ones."""

import json
import subprocess
import sys

import pytest

from support import examples
from support.fakes import FakeAgent

SNAPSHOT = "capture --duration 0 -o capture"
IDLE = """
import sys, threading
thread = threading.Thread(target=sys.stdin.read)
thread.start()
print(thread.native_id, flush=True)
"""


@pytest.fixture
def vmm():
    """Starts a process with that command line. Gives its pid, and the tid of its other thread."""
    started = []

    def start(*words):
        command = [sys.executable, "-Sc", IDLE, *words]
        started.append(subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE))
        return started[-1].pid, int(started[-1].stdout.readline())

    yield start
    for process in started:
        process.communicate()


def listed(tool, targets):
    return [(vm["name"], vm["pid"], vm["way"]) for vm in json.loads(tool(f"list {targets} --json").stdout)]


def test_a_vm_is_chosen_by_its_pid_or_a_tid(tool, vmm):
    (web, thread), (other, _) = vmm("-name", "guest=web,debug-threads=on", "-uuid", "1"), vmm()
    assert listed(tool, f"--process {thread} --process {other} --process {web}") == [
        ("web", web, "none"),
        (f"vm-{other}", other, "none"),
    ]
    tool.fails(f"{SNAPSHOT} --process {web}", "web: it has no known socket", f"doctor --process {web}")
    assert "org.qemu.guest_agent.0" in tool(f"doctor --process {web}", 1).stdout
    FakeAgent("any.sock")
    tool(f"{SNAPSHOT} --process {web} --socket any.sock,{web}")
    assert tool(f"show capture --kallsyms {web}").stdout == examples.kallsyms()


def test_a_wrong_pid_is_explained(tool):
    tool.fails("list --process web", "takes the pid of a VMM, not 'web'")
    tool.fails("list --process 4194303", "no process has the pid 4194303")
