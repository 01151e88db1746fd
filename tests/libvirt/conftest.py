"""A private libvirt session daemon, with emulated guests that run the real qemu-ga."""

import contextlib
import os
import shutil
import subprocess
import tempfile
from pathlib import Path

import pytest

from lab import domains, images
from support.paths import ROOT
from support.tool import Tool, await_listener, wait_until

NOBODY = 65534
# Never a coverage build's, which would leave its counts in the guest.
AGENT = ROOT / "build/guest-agent/virt-perf-agent"


GUESTS = {"bare": {}, "ready": {"newer": True, "agent": AGENT}, "packaged": {"agent": AGENT, "systemd": True}}


def kill_guests(home):
    for pid_file in home.glob("libvirt/qemu/run/*.pid"):
        if pid_file.stem in GUESTS:
            subprocess.run(["kill", "-9", pid_file.read_text().strip()], check=False)


class Session:
    def __init__(self, folder):
        self.folder, self.daemon = folder, None
        self.user = ["setpriv", f"--reuid={NOBODY}", f"--regid={NOBODY}", "--clear-groups"] if os.geteuid() == 0 else []
        settings = [
            f"HOME={folder}",
            f"XDG_RUNTIME_DIR={folder}",
            "LIBVIRT_DEFAULT_URI=qemu:///session",
            "LIBVIRT_AUTOSTART=0",
        ]
        self.prefix = ["env", "-u", "XDG_CONFIG_HOME", "-u", "XDG_CACHE_HOME", *settings, *self.user]
        (folder / ".config/libvirt").mkdir(parents=True)
        (folder / ".config/libvirt/qemu.conf").write_text('stdio_handler = "file"\n')
        # As if installed, where the other user can reach them.
        images.add(folder, Tool().program, "bin/virt-perf")
        images.add(folder, AGENT, "libexec/virt-perf/virt-perf-agent")
        images.add(folder, ROOT / "tests/lab/helpers.sh", "helpers.sh")
        for name, contents in GUESTS.items():
            images.build_guest(folder, name, **contents)
            xml = domains.domain_xml(name, folder, kvm=False, agent_channel=name == "ready")
            (folder / f"{name}.xml").write_text(xml)
        if self.user:
            subprocess.run(["chown", "-R", f"{NOBODY}:{NOBODY}", folder], check=True)

    def shell(self, script):
        command = [*self.prefix, "bash", "-ec", f". ./helpers.sh; {script}"]
        done = subprocess.run(command, cwd=self.folder, capture_output=True, text=True, timeout=240, check=False)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    def start_daemon(self):
        (self.folder / "libvirt/libvirt-sock").unlink(missing_ok=True)
        self.daemon = subprocess.Popen([*self.prefix, "/usr/sbin/libvirtd"], cwd=self.folder, stderr=subprocess.DEVNULL)
        await_listener(self.folder / "libvirt/libvirt-sock")

    def stop_daemon(self):
        self.daemon.terminate()
        self.daemon.wait()

    @contextlib.contextmanager
    def second_host(self):
        """Another daemon of the same user, which libvirt takes for another host. Gives its URI."""
        home = self.folder / "2"
        self.shell(
            "mkdir 2; cp -r .config 2; echo \"host_uuid = '$(cat /proc/sys/kernel/random/uuid)'\" >2/.config/libvirt/libvirtd.conf"
        )
        command = [*self.prefix, "env", f"HOME={home}", f"XDG_RUNTIME_DIR={home}", "/usr/sbin/libvirtd"]
        with subprocess.Popen(command, cwd=self.folder, stderr=subprocess.DEVNULL) as daemon:
            try:
                await_listener(home / "libvirt/libvirt-sock")
                yield f"qemu+unix:///session?socket={home}/libvirt/libvirt-sock"
            finally:
                kill_guests(home)
                daemon.terminate()

    def boot(self, *names):
        for name in names:
            self.shell(f"make_control_pipes {name}; virsh define {name}.xml; virsh start {name}")
        for name in names:
            self.shell(f"await_guest {name}")
            self.await_port(name, "org.qemu.guest_agent.0", "connected")

    def await_port(self, name, port, state):
        self.shell(f"await_port {name} {port} {state}")

    def is_following(self, name):
        """An agent has perf events open only while it follows the guest."""
        return "perf_event" in self.guest(name, "ls -l /proc/$(pidof virt-perf-agent)/fd 2>&1 || true")

    def await_following(self, name):
        wait_until(lambda: self.is_following(name))

    def guest(self, name, command):
        return self.shell(f"guest {name} '{command}'")

    def restart_qga(self, name, options=""):
        self.guest(name, "stop_qga")
        self.await_port(name, "org.qemu.guest_agent.0", "disconnected")
        self.guest(name, f"start_qga {options}")
        self.await_port(name, "org.qemu.guest_agent.0", "connected")

    def start_agent(self, name):
        self.guest(name, "(virt-perf-agent >/dev/null 2>&1 &)")
        self.await_port(name, "org.virt-perf.agent.0", "connected")


@pytest.fixture(scope="module")
def session():
    with tempfile.TemporaryDirectory(prefix="vp-") as folder:
        session = Session(Path(folder))
        session.start_daemon()
        try:
            session.boot("bare", "ready")
            session.start_agent("ready")
            yield session
        finally:
            kill_guests(Path(folder))
            session.stop_daemon()


@pytest.fixture
def tool(session, monkeypatch):
    work = session.folder / "work"
    session.shell("mkdir work")
    monkeypatch.chdir(work)
    tool = Tool(session.folder / "bin/virt-perf", session.prefix)
    yield tool
    tool.kill_all()
    shutil.rmtree(work)
