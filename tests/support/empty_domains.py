"""A private libvirtd with emulated domains that have a disk and no system, so they start at once."""

import contextlib
import os
import signal
import subprocess
import tempfile
from pathlib import Path

from support.tool import await_listener

NOBODY = 65534
DOMAIN = """<domain type='qemu'>
  <name>{name}</name>
  <memory unit='MiB'>16</memory>
  <iothreads>1</iothreads>
  <os><type arch='x86_64' machine='pc'>hvm</type></os>
  <devices>
    <controller type='usb' model='none'/>
    <disk type='file'>
      <driver type='raw' cache='unsafe' iothread='1'/>
      <source file='{folder}/{name}.img'/>
      <target dev='vda' bus='virtio'/>
    </disk>
  </devices>
</domain>"""


class EmptyDomains:
    def __init__(self, folder):
        self.folder, self.daemon = folder, None
        self.uri = f"qemu+unix:///session?socket={folder}/libvirt/libvirt-sock"
        self.environment = os.environ | {"XDG_RUNTIME_DIR": str(folder)}

    def virsh(self, *words):
        return subprocess.check_output(["virsh", "-q", "-c", self.uri, *words], text=True)

    def start(self, name, *options):
        image, xml = self.folder / f"{name}.img", self.folder / f"{name}.xml"
        image.write_bytes(bytes(1 << 20))
        image.chmod(0o666)
        xml.write_text(DOMAIN.format(name=name, folder=self.folder))
        self.virsh("create", xml, *options)

    def pids(self):
        files = self.folder.glob("libvirt/qemu/run/*.pid")
        return {file.stem: int(file.read_text()) for file in files if (self.folder / f"{file.stem}.img").exists()}


@contextlib.contextmanager
def empty_domains():
    with tempfile.TemporaryDirectory(prefix="vp-", dir="/tmp") as name:
        host = EmptyDomains(Path(name))
        (host.folder / ".config/libvirt").mkdir(parents=True)
        (host.folder / ".config/libvirt/qemu.conf").write_text('stdio_handler = "file"\n')
        user = {"user": NOBODY, "group": NOBODY, "extra_groups": []} if os.geteuid() == 0 else {}
        if user:
            subprocess.run(["chown", "-R", f"{NOBODY}:{NOBODY}", name], check=True)
        settings = {"PATH": os.environ["PATH"], "HOME": name, "XDG_RUNTIME_DIR": name}
        with subprocess.Popen(
            ["/usr/sbin/libvirtd"], env=settings, cwd=name, stderr=subprocess.DEVNULL, **user
        ) as daemon:
            host.daemon = daemon
            try:
                await_listener(host.folder / "libvirt/libvirt-sock")
                yield host
            finally:
                for pid in host.pids().values():
                    os.kill(pid, signal.SIGKILL)
                daemon.terminate()
