"""A real KVM host on QEMU's emulation of AMD's virtualization. It needs no /dev/kvm."""

import os
import shutil
import socket
import subprocess
from pathlib import Path

from lab import domains, images, packages
from support.paths import AGENT, TOOL

KERNEL_OPTIONS = "console=ttyS0 quiet panic=-1 mitigations=off tsc=reliable clocksource=tsc no_timer_check"
HELPERS = Path(__file__).parent / "helpers.sh"
# The host's kernel and perf are the distribution's, or with this set, 6.12.
NEWER = bool(os.environ.get("VIRT_PERF_LAB_NEWER"))
PREAMBLE = f"""export PATH={TOOL.parent}:/run/out/bin:/usr/sbin:/usr/bin:/sbin:/bin
set -o pipefail
. {{helpers}}
export -f guest await_guest
cd /run/lab
"""


class Host:
    """Sees this machine's files read-only, and `folder` as /run/out. Jobs run in /run/lab."""

    helpers = HELPERS

    def prepare(self):
        """Returns the start of the emulator's command, and the host's root."""
        images.add(self.folder, HELPERS.with_name("busy-guests"), "bin/busy-guests")
        images.build_guest(self.folder, "web")
        images.build_guest(self.folder, "db", newer=True)
        images.build_guest(self.folder, "plain", agent=AGENT)
        images.build_host(self.folder / "host.initramfs", NEWER)
        if NEWER:
            images.add(self.folder, packages.newer_perf(), "bin/perf")
        kernel = ["-kernel", packages.kernel(NEWER).image, "-append", KERNEL_OPTIONS]
        return ["qemu-system-x86_64", "-cpu", "max", "-smp", "3", "-m", "3072", *kernel], Path("/")

    def __init__(self, folder):
        self.folder, self.jobs = folder, 0
        machine, root = self.prepare()
        self.control, theirs = socket.socketpair()
        shares = "security_model=none,multidevs=remap"
        devices = f"""-accel tcg,thread=multi -nodefaults -display none -no-reboot
            -serial file:console.log -initrd host.initramfs
            -device virtio-serial-pci -chardev socket,id=c,fd={theirs.fileno()} -device virtserialport,chardev=c
            -virtfs local,path={root},mount_tag=root,readonly=on,{shares} -virtfs local,path=.,mount_tag=out,{shares}"""
        with theirs:
            self.qemu = subprocess.Popen([*machine, *devices.split()], cwd=folder, pass_fds=[theirs.fileno()])
        self.replies = self.control.makefile()

    def __enter__(self):
        try:
            self.reply(600)
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        self.qemu.kill()
        self.qemu.wait()
        self.replies.close()
        self.control.close()

    def reply(self, seconds):
        self.control.settimeout(seconds)
        try:
            line = self.replies.readline()
        except TimeoutError:
            line = ""
        assert line, self.last_words()
        return line.strip()

    def last_words(self):
        logs = (self.folder / "console.log", self.folder / f"job{self.jobs}.log")
        return "the emulated host hangs or has died:\n" + "".join(
            log.read_text(errors="replace")[-3000:] for log in logs if log.exists()
        )

    def execute(self, job, seconds):
        """Has the host run JOB.sh into JOB.log, and returns its exit status."""
        self.control.sendall(f"{job}\n".encode())
        return self.reply(seconds)

    def run(self, script, seconds=900):
        """Runs a shell script, and returns all that it prints."""
        self.jobs += 1
        (self.folder / f"job{self.jobs}.sh").write_text(PREAMBLE.format(helpers=self.helpers) + script)
        status = self.execute(f"job{self.jobs}", seconds)
        printed = (self.folder / f"job{self.jobs}.log").read_text(errors="replace")
        assert status == "0", f"exit status {status} of:\n{script}\n{printed}"
        return printed

    def fetch(self, name):
        """Copies a file or directory out of /run/lab."""
        shutil.rmtree(self.folder / name, ignore_errors=True)
        self.run(f"cp -r {name} /run/out/")
        return self.folder / name

    def start_libvirt_guests(self):
        for name, vcpus in (("web", 2), ("db", 1)):
            (self.folder / f"{name}.xml").write_text(domains.domain_xml(name, "/run/lab", kvm=True, vcpus=vcpus))
        self.run("""start_libvirt
            for name in web db; do make_control_pipes $name; done
            virsh -q 'create /run/out/web.xml; create /run/out/db.xml'
            for name in web db; do await_guest $name; await_port $name org.qemu.guest_agent.0 connected; done
            guest db 'compress_with lz4'""")
