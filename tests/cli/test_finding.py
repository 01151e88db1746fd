"""Finding VMs by their processes. The VMMs are stand-ins; tests/lab has the real ones."""

import json
import os
import struct
import subprocess
import sys
from pathlib import Path

import pytest

from support import examples
from support import protocol as p
from support.fakes import FakeAgent, Server
from support.paths import ROOT
from support.tool import wait_until

SNAPSHOT = "capture --duration 0 -o capture"
TESTS = ROOT / "tests"
UNSHARE = ["unshare", "--pid", "--mount-proc", "--kill-child", *(["--map-root-user"] if os.geteuid() else [])]
IDLE = """
import os, sys, threading
if "Fake" in os.environ["DOES"] or "Server" in os.environ["DOES"]:
    from support.fakes import *
exec(os.environ["DOES"])
thread = threading.Thread(target=sys.stdin.read)
thread.start()
print(thread.native_id, flush=True)
thread.join()
"""


class Listener(Server):
    """Keeps what each client has sent."""

    def __init__(self, path):
        self.heard = []
        super().__init__(path)

    def serve(self, stream):
        self.heard.append(stream.read(1))


def start_process(command, does):
    environment = os.environ | {"DOES": does, "PYTHONPATH": str(TESTS), "PWD": str(Path.cwd())}
    return subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, env=environment)


@pytest.fixture
def vmm(here):
    """Starts a process with that command line. Gives its pid, and the tid of its other thread."""
    started = []

    def start(*words, does=""):
        started.append(start_process([sys.executable, "-Sc", IDLE, *words], does))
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
    tool.prefix = ["env", "PERF=/bin/false"]
    assert "org.qemu.guest_agent.0" in tool(f"doctor --process {web}", 1).stdout
    FakeAgent("any.sock")
    tool(f"{SNAPSHOT} --process {web} --socket any.sock,{web}")
    assert tool(f"show capture --kallsyms {web}").stdout == examples.kallsyms()


def test_a_wrong_pid_is_explained(tool):
    tool.fails("list --process web", "takes the pid of a VMM, not 'web'")
    tool.fails("list --process 4194303", "no process has the pid 4194303")


@pytest.mark.parametrize(
    ("words", "name"),
    [
        ("-name web", "web"),
        ("--name process=qemu,guest=a,,b", "a,b"),
        ("-name old -name new,debug-threads", "new"),
        ("-id 104 -name mail,debug-threads=on", "mail"),
        ("-id 104 -name debug-threads=on", "104"),
        ("--id fn-551e --api-sock /run/api", "fn-551e"),
        ("-name guest=prod_db-0,debug-threads=on", "prod_db-0"),
        ("-name \x1b[2J", "?[2J"),
    ],
)
def test_a_vm_has_the_name_that_its_users_know(tool, vmm, words, name):
    first, second = vmm(*words.split())[0], vmm(*words.split())[0]
    assert [row[0] for row in listed(tool, f"--process {first} --process {second}")] == [name, f"{name}-{second}"]


def qga_on(path):
    """As Proxmox writes it."""
    return [
        *("-chardev", "socket,id=qmp,path=/var/run/qemu-server/100.qmp,server=on,wait=off"),
        *("-chardev", f"socket,path={path},server=on,wait=off,id=qga0"),
        *("-device", "virtio-serial,id=qga0,bus=pci.0,addr=0x8"),
        *("-device", "virtserialport,chardev=qga0,name=org.qemu.guest_agent.0"),
    ]


def test_the_sockets_on_qemus_command_line_are_found(tool, vmm, here):
    pve, _ = vmm("-id", "100", "-name", "pve", *qga_on(here / "100.qga"), does="FakeQga('100.qga')")
    port = json.dumps({"driver": "virtserialport", "chardev": "a", "name": "org.virt-perf.agent.0"})
    words = ["-name", "daemon", "-chardev", "socket,id=a,path=a,,b,server,nowait", "-device", port]
    daemon, _ = vmm(*words, does="FakeAgent('a,b'); os.chdir('/')")
    targets = f"--process {pve} --process {daemon}"
    assert listed(tool, targets) == [("pve", pve, "qemu-ga"), ("daemon", daemon, "agent")]
    tool(f"{SNAPSHOT} {targets}")
    for name in ("pve", "daemon"):
        assert tool(f"show capture --kallsyms {name}").stdout == examples.kallsyms()


def test_nothing_is_sent_to_a_socket_that_another_process_listens_on(tool, vmm):
    neighbour = Listener("neighbour.qga")
    Path("vm.qga").symlink_to("neighbour.qga")
    pid, _ = vmm(*qga_on("vm.qga"))
    tool.fails(f"{SNAPSHOT} --process {pid}", f"another process than this VM's listens on it: pid {os.getpid()}")
    wait_until(lambda: neighbour.heard)
    assert set(neighbour.heard) == {b""}


def test_a_socket_of_another_user_is_not_even_connected_to(tool, vmm):
    if os.geteuid():
        pytest.skip("it takes root")
    pid, _ = vmm(*qga_on("vm.qga"), does="FakeQga('vm.qga'); os.chown('vm.qga', 1, 1)")
    assert listed(tool, f"--process {pid}")[0][2] == "none"


@pytest.fixture(scope="module")
def _can_unshare():
    if subprocess.run([*UNSHARE, "true"], capture_output=True, check=False).returncode:
        pytest.skip("it takes namespaces")


def alone_with_kvm(tool, script):
    """Makes the tool see only the processes of a script, in which `kvm PID` makes one look like KVM's."""
    Path("fd").mkdir()
    for number, kind in enumerate(["vm", "vcpu:0", "vcpu:1", "vcpu:4", "vcpu-stats:0"]):
        Path(f"fd/{number}").symlink_to(f"anon_inode:kvm-{kind}")
    setup = f"""mount -t tmpfs none /sys; mkdir -p /sys/module/kvm
        kvm() {{ mount --bind fd /proc/$1/fd; }}
        rm -f never ready; mkfifo never ready; exec 3<>ready
        vmm() {{ DOES=$1 {sys.executable} -Sc "$IDLE" "${{@:2}}" <>never >&3 & read -r -t 60 thread <&3; }}
        {script}
        "$@"; exit"""
    tool.prefix = ["env", f"IDLE={IDLE}", f"PYTHONPATH={TESTS}", *UNSHARE, "bash", "-ec", setup, "-"]


@pytest.mark.usefixtures("_can_unshare")
def test_all_covers_kvm_processes_without_any_libvirt(tool):
    script = f"""rm -f vm.qga; vmm "FakeQga('vm.qga')" -name pve {" ".join(qga_on("vm.qga"))}; kvm $!
        vmm "" --id micro; kvm $!
        vmm "" -name emulated"""
    alone_with_kvm(tool, script)
    rows = json.loads(tool("list --json").stdout)
    assert [(vm["name"], vm["vcpus"], vm["way"]) for vm in rows] == [("pve", 3, "qemu-ga"), ("micro", 3, "none")]
    said = tool(f"{SNAPSHOT} --all").stderr
    assert "micro: it has no known socket" in said
    assert "libvirt" not in said
    tool.fails(SNAPSHOT, "no guest gave its symbols")
    assert "libvirt of --connect does not know" in tool("record --all --connect test:///default --dry-run").stdout
    tool.prefix = []
    assert tool("show capture --kallsyms pve").stdout == examples.kallsyms()


@pytest.mark.usefixtures("_can_unshare")
def test_vcpus_are_numbered_by_kvm_where_their_threads_have_no_names(tool):
    script = """vmm "" -name web; kvm $!; echo $! $thread >tids
        vcpu() { mkdir -p /sys/kernel/debug/kvm/$1/vcpu$2; echo $3 >/sys/kernel/debug/kvm/$1/vcpu$2/pid; }
        vcpu $thread-9 10 $!; vcpu $thread-9 4 4000000; vcpu $thread-9 2 $thread; vcpu 1-9 0 1
        vmm "FakeAgent('web.sock')"
        set -- "$@" --socket web.sock,$(cut -d' ' -f1 tids)"""
    alone_with_kvm(tool, script)
    tool(SNAPSHOT)
    pid, thread = map(int, Path("tids").read_text().split())
    with Path("capture").open("rb") as stream:
        stored = {kind: payload for kind, _, _, payload in iter(lambda: p.read_frame(stream), None)}
    assert stored[p.VM].endswith(struct.pack("<4I", 3, thread, 0, pid))
    assert stored[p.VCPU_IDS] == struct.pack("<3I", 2, 4, 10)


UUID = "0e44be5a-ff12-52fb-9413-07b52f3593c3"


@pytest.fixture
def pod(_can_unshare, here):
    """Starts a stand-in for KubeVirt's QEMU in namespaces of its own, with `run` as its /run. Gives its pid."""
    Path("run/libvirt").mkdir(parents=True)
    started = []

    def start(does="", unshare=UNSHARE):
        words = [sys.executable, "-Sc", IDLE, "-name", "guest=prod_db", "-uuid", UUID]
        command = [*unshare, "sh", "-ec", 'mount -n --bind run /run; exec "$@"', "-", *words]
        started.append(start_process(command, does))
        started[0].stdout.readline()
        return int(Path(f"/proc/{started[0].pid}/task/{started[0].pid}/children").read_text())

    yield start
    for process in started:
        process.communicate()


@pytest.mark.parametrize("way", ["a link", "a shared socket"])
def test_a_pod_cannot_lead_to_a_service_of_the_host(tool, pod, way):
    if way == "a link":
        service = Listener("service")
        Path("run/libvirt/virtqemud-sock").symlink_to(f"/proc/{os.getpid()}/cwd/service")
    else:
        service = Listener("run/libvirt/virtqemud-sock")
    done = tool(f"list -v --json --process {pod()}")
    assert not json.loads(done.stdout)[0]["libvirt"]
    assert ("another process than this VM's" in done.stderr) == (way != "a link")
    wait_until(lambda: service.heard or way == "a link")
    assert service.heard == [b""] * (way != "a link")


AS_NOBODY = ["setpriv", "--reuid=65534", "--regid=65534", "--clear-groups"]


@pytest.mark.parametrize(
    ("maker", "is_asked"),
    [
        pytest.param(UNSHARE, True, id="root"),
        pytest.param([*UNSHARE, "--map-root-user"], True, id="root, with a user namespace"),
        pytest.param([*AS_NOBODY, *UNSHARE, "--map-root-user"], False, id="a user"),
        pytest.param([*UNSHARE, *AS_NOBODY, "unshare", "--mount", "--map-root-user"], False, id="a user in a pod"),
        pytest.param(["setpriv", "--ruid=65534", *UNSHARE, "setpriv", "--ruid=0"], False, id="a setuid sandbox"),
    ],
)
def test_only_a_pod_that_root_has_made_is_asked(tool, pod, here, monkeypatch, maker, is_asked):
    if os.geteuid():
        pytest.skip("it takes root")
    if subprocess.run([*maker, "true"], capture_output=True, check=False).returncode:
        pytest.skip("it takes user namespaces")
    here.chmod(0o755)
    Path("run/libvirt").chmod(0o777)
    serve = """import socket
daemon = socket.socket(socket.AF_UNIX)
daemon.bind('/run/libvirt/virtqemud-sock')
daemon.listen()
def serve():
    while True:
        with daemon.accept()[0]:
            open('/run/libvirt/connected', 'w').close()
threading.Thread(target=serve, daemon=True).start()"""
    # When a daemon hangs up during the handshake, libvirt's client and its keepalive may keep each other. The call has
    # failed then, so its caller has nothing to free. Only the slow unwinder sees through libvirt.
    Path("leaks").write_text("leak:virConnectOpenAuth\n")
    monkeypatch.setenv("LSAN_OPTIONS", f"suppressions={here}/leaks:print_suppressions=0:fast_unwind_on_malloc=0")
    said = tool(f"list -v --process {pod(serve, maker)}").stderr
    assert Path("run/libvirt/connected").exists() == is_asked
    assert ("a user other than root has made its container" in said) != is_asked


def test_a_pod_whose_libvirt_hangs_costs_only_its_own_vm(tool, pod):
    pid = pod("Server.serve = lambda _, stream: stream.read(); Server('run/libvirt/virtqemud-sock')")
    FakeAgent("web.sock")
    said = tool(f"{SNAPSHOT} --process {pid} --socket web.sock,100 --timeout 2").stderr
    assert "prod_db: its libvirt or its file system does not answer" in said
    assert tool("show capture --kallsyms web").stdout == examples.kallsyms()
