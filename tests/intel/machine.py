"""A real Intel KVM host, on Bochs's emulation of VMX. Its clock counts instructions, and stands still between jobs."""

import filecmp
import json
import os
import shlex
import shutil
import signal
import subprocess
import tarfile
import tempfile
import time
from pathlib import Path

from lab import images, packages
from lab.host import HELPERS, KERNEL_OPTIONS, Host
from support.paths import AGENT, TOOL
from support.programs import programs

INSTRUCTIONS_A_SECOND = 400_000_000
# With this set to a folder, the host stays there after a run, paused, and the next run goes on with it.
KEPT = os.environ.get("VIRT_PERF_LAB_KEEP")
BLOCK_BYTES = 64 << 10
DISK_BYTES = 16 * 63 * 512 * 1024
BOCHSRC = f"""cpu: model=corei7_haswell_4770, count=1, ips={INSTRUCTIONS_A_SECOND}, ignore_bad_msrs=1
memory: guest=1536, host=1536
clock: sync=none, time0=utc
romimage: file=/usr/share/bochs/BIOS-bochs-latest, options=fastboot
vgaromimage: file=/usr/share/vgabios/vgabios.bin
vga: update_freq=1
display_library: term
speaker: enabled=0
sound: driver=dummy
ata0-master: type=disk, mode=flat, path=requests.disk
ata0-slave: type=disk, mode=flat, path=replies.disk
ata1-master: type=cdrom, path=boot.iso, status=inserted
boot: cdrom
com1: enabled=1, mode=file, dev=console.log
log: bochs.log
panic: action=fatal
error: action=ignore
info: action=ignore
"""
PROGRAMS = ["bash", "perf", "qemu-system-x86_64"]
FIRMWARE = ["seabios/bios-256k.bin", "qemu/linuxboot_dma.bin", "qemu/kvmvapic.bin"]
# Where a deployment does not look for it.
INSTALLED_AGENT = "/opt/virt-perf-agent"
# The kernel takes a second to print its symbols, which never change here, and each recording reads them several times.
COPY_KALLSYMS = "cat /proc/kallsyms >/run/kallsyms; mount --bind /run/kallsyms /proc/kallsyms"
GUEST = f"""while kill "$(cat web.pid)" 2>/dev/null; do sleep 0.1; done
    make_control_pipes web
    qemu-system-x86_64 -accel kvm -cpu host -m 320 -nodefaults -display none -name web,debug-threads=on -L . \\
        -kernel web.vmlinuz -initrd web.cpio -append 'console=ttyS0 quiet mitigations=off no_timer_check panic=-1' \\
        -serial file:web.log -serial pipe:web -pidfile web.pid -device virtio-serial-pci \\
        -chardev socket,id=a,path=web.sock,server=on,wait=off -device virtserialport,chardev=a,name=org.virt-perf.agent.0 \\
        -chardev socket,id=q,path=web.qga,server=on,wait=off -device virtserialport,chardev=q,name=org.qemu.guest_agent.0 \\
        -chardev file,id=f,path=web.sent,append=on -device virtserialport,chardev=f,nr=3 >/dev/console 2>&1 &
    await_guest web
    guest web 'mkdir /opt; mv /bin/virt-perf-agent {INSTALLED_AGENT}; compress_with lz4'"""


def build_iso(path, kernel):
    """Bochs boots no kernel by itself."""
    with tempfile.TemporaryDirectory() as scratch:
        root = Path(scratch)
        images.build(
            root / "initrd", Path(__file__).with_name("host-init"), kernel, ["ata_piix", "sd_mod", "kvm_intel"], {}
        )
        images.add(root, kernel.image, "vmlinuz")
        for loader in ("/usr/lib/ISOLINUX/isolinux.bin", "/usr/lib/syslinux/modules/bios/ldlinux.c32"):
            images.add(root, loader, Path(loader).name)
        (root / "isolinux.cfg").write_text(f"default /vmlinuz initrd=/initrd {KERNEL_OPTIONS}\n")
        options = "-as mkisofs -quiet -b isolinux.bin -no-emul-boot -boot-load-size 4 -boot-info-table"
        subprocess.run(["xorriso", *options.split(), "-o", path, root], check=True, capture_output=True)


class IntelHost(Host):
    """It has one CPU, no PMU and no libvirt, and runs the guest `web`.

    What lies in `outbox` appears in its root with the next job. What a job leaves in /run/out moves to `folder`.
    """

    helpers = "/run/helpers.sh"

    def __init__(self, folder):
        self.folder = Path(KEPT).resolve() if KEPT else folder
        self.outbox = self.folder / "outbox"
        self.outbox.mkdir(parents=True, exist_ok=True)
        self.jobs = len(list(self.folder.glob("job*.sh")))
        self.bochs = None

    def __enter__(self):
        try:
            if not self.pid():
                self.boot()
            self.install_build()
        except BaseException:
            self.end()
            raise
        return self

    def __exit__(self, *_):
        if not KEPT:
            self.end()

    def pid(self):
        """That of the emulator, if it runs in this folder."""
        try:
            pid = int((self.folder / "bochs.pid").read_text())
            return pid if Path(f"/proc/{pid}/cwd").samefile(self.folder) else None
        except FileNotFoundError:
            return None

    def end(self):
        if pid := self.pid():
            os.kill(pid, signal.SIGKILL)
        if self.bochs:
            self.bochs.wait()

    def install_build(self):
        """A host that was kept gets a new guest only for a new agent. After a change to the guest's other files, boot anew."""
        images.add(self.outbox, TOOL, "usr/bin/virt-perf")
        installed = self.folder / AGENT.name
        if not installed.exists() or not filecmp.cmp(AGENT, installed, shallow=False):
            images.add(self.outbox, AGENT, "usr/libexec/virt-perf/virt-perf-agent")
            (self.outbox / "run/lab").mkdir(parents=True, exist_ok=True)
            images.build_guest(self.outbox / "run/lab", "web", newer=True, agent=AGENT)
            self.run(GUEST)
            shutil.copy(AGENT, installed)

    def boot(self):
        for program in (TOOL, *map(shutil.which, PROGRAMS)):
            images.add_program(self.outbox, program, f"usr/bin/{Path(program).name}")
        images.add(self.outbox, HELPERS, self.helpers)
        for file in FIRMWARE:
            images.add(self.outbox, f"/usr/share/{file}", f"run/lab/{Path(file).name}")
        images.add(self.outbox, programs() / "alpha", "usr/bin/hog")
        build_iso(self.folder / "boot.iso", packages.kernel(newer=True))
        for name in ("requests.disk", "replies.disk"):
            with (self.folder / name).open("wb") as disk:
                disk.write(b"none\n")
                disk.truncate(DISK_BYTES)
        (self.folder / "bochsrc").write_text(BOCHSRC)
        # Debian's Bochs starts in its debugger, and draws its screen on a terminal that it opens itself.
        (self.folder / "debugger").write_text("continue\nquit\n")
        with (self.folder / "bochs.out").open("w") as output:
            self.bochs = subprocess.Popen(
                ["bochs", "-unlock", "-f", "bochsrc", "-rc", "debugger"],
                cwd=self.folder,
                env=os.environ | {"TERM": "vt100"},
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                start_new_session=bool(KEPT),
            )
        (self.folder / "bochs.pid").write_text(str(self.bochs.pid))
        (self.folder / AGENT.name).unlink(missing_ok=True)
        self.run(COPY_KALLSYMS)

    def execute(self, job, seconds):
        images.add(self.outbox, self.folder / f"{job}.sh", "run/job.sh")
        with (self.folder / "requests.disk").open("r+b") as disk:
            disk.seek(BLOCK_BYTES)
            with tarfile.open(fileobj=disk, mode="w|", format=tarfile.GNU_FORMAT) as archive:
                archive.add(self.outbox, ".")
            blocks = disk.tell() // BLOCK_BYTES
            disk.seek(0)
            disk.write(f"{job} {blocks}\n".encode())
        shutil.rmtree(self.outbox)
        self.outbox.mkdir()
        with (self.folder / "replies.disk").open("rb") as disk:
            status = self.await_status(disk, job, seconds)
            disk.seek(BLOCK_BYTES)
            with tarfile.open(fileobj=disk, mode="r|") as archive:
                archive.extractall(self.folder)
        return status

    def await_status(self, disk, job, seconds):
        """Bochs takes a whole core even for an idle machine, so it runs only during a job."""
        pid, deadline = self.pid(), time.monotonic() + seconds
        assert pid, self.last_words()
        os.kill(pid, signal.SIGCONT)
        while not (header := os.pread(disk.fileno(), 64, 0)).startswith(f"{job} ".encode()):
            assert self.pid(), self.last_words()
            assert time.monotonic() < deadline, self.last_words()
            time.sleep(0.05)
        os.kill(pid, signal.SIGSTOP)
        return header.split()[1].decode()

    def calm(self):
        """Ends what an earlier test has left running, and sees to it that the guest runs its agent."""
        self.run(f"""killall -q hog virt-perf || true; guest web 'killall -q -9 cause; calm'
            guest web 'pidof virt-perf-agent || ({INSTALLED_AGENT} >/dev/null 2>&1 &)'""")

    def end_agent(self):
        self.run("guest web 'killall virt-perf-agent; while pidof virt-perf-agent; do sleep 0.1; done'")

    def record(self, options, load, seconds):
        """Returns what it says. A busy guest halves the speed of the one CPU, so the load is the recorded command."""
        command = shlex.join(
            ["guest", "web", f"{load} & sleep {seconds}; kill $!"] if load else ["sleep", str(seconds)]
        )
        return self.run(f"virt-perf record {options} -- bash -c {shlex.quote(command)}")

    def report(self, command):
        return json.loads(self.run(f"virt-perf {command} -q --json"))

    def kallsyms(self):
        """The guest's own. Its serial port is too slow for that, so it has a virtio port that ends in a file."""
        self.run(": >web.sent; guest web 'cat /proc/kallsyms >$(echo /dev/vport*p3)'; cp web.sent /run/out")
        return (self.folder / "web.sent").read_text()
