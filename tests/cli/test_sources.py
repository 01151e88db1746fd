"""Choosing a way to a guest, and waiting for one that is late, busy or frozen. No VM is booted."""

import itertools
import json
import os
import socket
import struct
import subprocess
import sys
import threading
import time
import uuid
from pathlib import Path

import pytest

from support import examples
from support import protocol as p
from support.fakes import FakeAgent, FakeQga
from support.tool import wait_until

SNAPSHOT = "capture --duration 0 -o capture"
# vCPU threads of the given numbers. They spin, as in a saturated guest.
VMM = """
import sys, threading
def vcpu(number):
    with open(f"/proc/self/task/{threading.get_native_id()}/comm", "w") as comm:
        comm.write(f"CPU {number}/KVM")
    sys.stdout.write(f"{number} {threading.get_native_id()}\\n")
    sys.stdout.flush()
    while True:
        pass
for number in sys.argv[1:]:
    threading.Thread(target=vcpu, args=[number]).start()
"""


@pytest.fixture
def vmm():
    """Starts a process that looks like a VMM. Gives its pid, and its vCPUs' tids by number."""
    started = []

    def start(*numbers):
        started.append(subprocess.Popen([sys.executable, "-c", VMM, *map(str, numbers)], stdout=subprocess.PIPE))
        return started[-1].pid, dict(map(int, started[-1].stdout.readline().split()) for _ in numbers)

    yield start
    for process in started:
        process.kill()
        process.communicate()


def stored(kind, path="capture"):
    """The payloads of that kind in a capture."""
    with Path(path).open("rb") as stream:
        frames = [frame for frame in iter(lambda: p.read_frame(stream), None) if frame[0] == kind]
    unpack = ["zstd", "-dcq"]
    return [subprocess.check_output(unpack, input=data) if packed else data for _, _, packed, data in frames]


def findings(tool, targets):
    """Without a perf, doctor makes no recording."""
    tool.prefix = ["env", "PERF=/bin/false"]
    process = tool.start(f"doctor {targets} --json")
    return {f["check"]: f for f in json.loads(tool.finish(process, 1).stdout) if f["subject"] != "host"}


def test_a_busy_guest_is_waited_for_visibly(tool, vmm):
    shown = threading.Event()

    def starved(agent):
        shown.wait()
        time.sleep(3)  # an idle guest would get two timeouts
        agent.send_kernel()

    FakeAgent("web.sock", starved)
    process = tool.start(f"{SNAPSHOT} --socket web.sock,{vmm(0)[0]} --timeout 1.5")
    tool.until_said(process, "web: reading its kernel's symbols")
    shown.set()
    assert "warning" not in tool.finish(process).stderr
    assert tool("show capture --kallsyms web").stdout == examples.kallsyms()


def test_vcpus_keep_their_index_across_a_gap(tool, vmm):
    pid, tids = vmm(0, 3)
    FakeAgent("web.sock")
    tool(f"{SNAPSHOT} --socket web.sock,{pid}")
    assert stored(p.VM)[0].endswith(struct.pack("<5I", 4, tids[0], 0, 0, tids[3]))


def test_messages_of_a_later_agent_are_stored(tool):
    FakeAgent("web.sock", lambda agent: (agent.send((0x1FF, b"new"), (0x200, b"not an agent's")), agent.send_kernel()))
    tool(f"{SNAPSHOT} --socket web.sock,100")
    assert (stored(0x1FF), stored(0x200)) == ([b"new"], [])


@pytest.mark.parametrize("option", ["--socket", "--qga"])
def test_a_missing_socket_costs_only_its_own_vm(tool, option):
    FakeAgent("web.sock")
    said = tool(f"{SNAPSHOT} {option} db.sock --socket web.sock,100").stderr
    assert "db: cannot reach db.sock" in said
    assert tool("show capture --kallsyms web").stdout == examples.kallsyms()
    tool.fails(f"{SNAPSHOT} {option} db.sock", "cannot reach db.sock")


def test_a_vm_that_is_shut_off_costs_only_its_own_names(tool):
    shut_off = "<t:runstate xmlns:t='http://libvirt.org/schemas/domain/test/1.0'>5</t:runstate>"
    target = node("", shut_off)
    FakeAgent("db.sock")
    assert "web: VM 'web' is not running" in tool(f"{SNAPSHOT} {target} --socket db.sock,100").stderr
    assert tool("show capture --kallsyms db").stdout == examples.kallsyms()
    tool.fails(f"{SNAPSHOT} {target}", "VM 'web' is not running", "start web")


@pytest.mark.parametrize("fate", ["lost", "late"])
def test_a_qemu_ga_that_misses_the_first_sync_is_asked_again(tool, fate):
    class Starting(FakeQga):
        def serve(self, stream):
            first = [stream.readline(), stream.readline()]
            super().serve(itertools.chain(first[fate == "lost" :], stream))

    Starting("web.qga")
    tool(f"{SNAPSHOT} --qga web.qga,100 --timeout 30")
    assert tool("show capture --kallsyms web").stdout == examples.kallsyms()


def instances():
    """The first module's instance in each snapshot: it lies between its size and a zero."""
    before = b"zram\0" + p.varints(examples.MODULE, 16384)
    return [snapshot.split(before)[1].split(b"\0")[0] for snapshot in stored(p.KERNEL)]


def test_a_module_that_is_rebuilt_in_place_is_another_one_through_qemu_ga(tool):
    def note(build_id):
        return (struct.pack("<III", 4, 4, 3) + b"GNU\0" + build_id).decode()

    qga = FakeQga("web.qga")
    build_id = "/sys/module/zram/notes/.note.gnu.build-id"
    qga.files[build_id] = note(b"old.")
    process = tool.start("capture --qga web.qga,100 -o capture --timeout 30")
    tool.until_said(process, "capturing")
    qga.files |= {"/proc/kallsyms": examples.kallsyms().replace("zram_last", "zram_new"), build_id: note(b"new.")}
    wait_until(lambda: qga.opened.count("/sys/kernel/notes") >= 2)
    process.terminate()
    tool.finish(process)
    old, *new = instances()
    assert len(new) >= 2
    assert len(set(new)) == 1
    assert old not in (b"", new[0])


def test_no_other_user_can_take_a_vms_lock(tool):
    FakeAgent("web.sock")
    status = Path("web.sock").stat()
    identity = f"{status.st_dev}-{status.st_ino}"
    with socket.socket(socket.AF_UNIX) as anybody:
        anybody.bind(f"\0virt-perf/{identity}".ljust(108, "\0"))
        process = tool.start("capture --socket web.sock,100 -o capture")
        tool.until_said(process, "capturing")
    (lock,) = [held for fd in Path(f"/proc/{process.pid}/fd").iterdir() if identity in (held := fd.resolve()).name]
    assert (lock.stat().st_uid, lock.stat().st_mode & 0o777) == (os.geteuid(), 0o600)
    process.terminate()
    tool.finish(process)
    assert not lock.exists()


class Restricted(FakeQga):
    """Allows next to nothing, because it is told so or for as long as it is frozen."""

    def __init__(self, path, frozen_for=0, system="debian"):
        self.frozen_for, self.blocks = frozen_for, not frozen_for
        super().__init__(path, system=system)

    def answer(self, command, arguments):
        if command == "guest-info" and (self.frozen_for or self.blocks):
            allowed = ["guest-fsfreeze-status"] + ["guest-get-osinfo"] * self.blocks
            return {"return": {"supported_commands": [{"name": name, "enabled": True} for name in allowed]}}
        if command == "guest-fsfreeze-status":
            state, self.frozen_for = "frozen" if self.frozen_for else "thawed", max(self.frozen_for - 1, 0)
            return {"return": state}
        return super().answer(command, arguments)


def test_a_guest_that_is_frozen_for_a_backup_is_not_taken_for_blocked(tool):
    Restricted("web.qga", frozen_for=2)
    tool(f"{SNAPSHOT} --qga web.qga,100 --timeout 30")
    Restricted("db.qga", frozen_for=1 << 30)
    said = tool(f"{SNAPSHOT} --qga db.qga,100 --timeout 2", 1).stderr
    assert "frozen, as for a backup" in said
    assert "blocked" not in said


@pytest.mark.parametrize("system", ["debian", "rocky"])
def test_doctor_advises_allowing_commands_only_where_that_helps(tool, system):
    Restricted("web.qga", system=system)
    remedy = findings(tool, "--qga web.qga,100")["deployment"]["remedy"]
    assert "Install the package virt-perf-agent" in remedy
    assert ("--allow-rpcs" in remedy) == (system == "debian")


def node(devices, label=""):
    """libvirt's test driver, with one running domain."""
    Path("node.xml").write_text(
        "<node><domain type='test'><name>web</name><memory>8192</memory><os><type>hvm</type></os>"
        f"<uuid>{uuid.uuid4()}</uuid><devices>{devices}</devices>{label}</domain></node>"
    )
    return f"--connect test://{Path('node.xml').resolve()} --vm web"


QGA = "<channel type='unix'><source mode='bind' path='/q'/><target type='virtio' name='org.qemu.guest_agent.0'/></channel>"
MACVTAP = "<interface type='direct'><source dev='eth0'/></interface>"
APPARMOR = "<seclabel type='static' model='apparmor'><label>libvirt-web</label></seclabel>"


@pytest.mark.parametrize(
    ("devices", "label", "way"),
    [(QGA + MACVTAP, APPARMOR, "qemu-ga"), (QGA + MACVTAP, "", "deploy"), (QGA, APPARMOR, "deploy")],
    ids=["macvtap under AppArmor", "macvtap", "AppArmor"],
)
def test_no_channel_is_plugged_whose_removal_would_cost_the_vm_an_apparmor_rule(tool, devices, label, way):
    target = node(devices, label)
    assert json.loads(tool(f"list {target} --json").stdout)[0]["way"] == way
    plan = tool(f"capture {target} --dry-run").stdout
    assert ("Hot-plug a channel" in plan, "AppArmor rule" in plan) == (way == "deploy", way != "deploy")


@pytest.mark.parametrize("controller", ["", "<controller type='virtio-serial'/>"])
def test_doctor_adds_the_controller_that_a_channel_needs(tool, controller):
    remedy = findings(tool, node(controller))["qemu-ga"]["remedy"]
    assert "org.qemu.guest_agent.0" in remedy
    assert remedy.startswith('echo "<controller') == (not controller)
