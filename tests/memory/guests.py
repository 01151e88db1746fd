"""Guests with nothing inside them, under plain emulation, on the kernels of Debian's suites."""

import contextlib
import os
import re
import select
import shutil
import signal
import subprocess
import tempfile
from pathlib import Path

from lab import images, packages
from support.paths import CACHE, ROOT, cache_entry

HERE = Path(__file__).parent
SUITES = {"5.10": "bullseye", "6.1": "bookworm", "6.12": "trixie", "unstable": "sid"}
MODULES = r"virtio(_ring|_pci\w*|_mmio|_blk|_console)?|dummy|brd|loop"
SILENCE = 600


def backends(kind, *sizes):
    return " ".join(f"-object memory-backend-{kind},id=m{i},size={size}" for i, size in enumerate(sizes))


# QEMU's options, and the kernel's. Linux takes its own pages from the highest memory of a node first.
LAYOUTS = {
    "small pc": ("-M pc -m 512", "pti=on"),
    "large q35": ("-M q35 -m 6G -cpu max", ""),
    "large pc": (f"-M pc,memory-backend=m0 -m 5G {backends('memfd', '5G')}", "nokaslr"),
    "microvm": ("-M microvm,rtc=on -m 4G", "tsc_early_khz=2000000"),
    "nodes": (
        f"-M q35 -m 5000M {backends('ram', '500M', '2250M', '2250M')} -numa node,memdev=m1 -numa node,memdev=m0"
        " -numa node,memdev=m2,cpus=0",
        "",
    ),
    "DIMMs": (
        f"-M pc -m 256M,slots=3,maxmem=8G {backends('ram', '512M', '512M')} -device pc-dimm,memdev=m1"
        " -device pc-dimm,memdev=m0,addr=0x188000000",
        "",
    ),
    "huge pages": (f"-M q35,memory-backend=m0 -m 512 {backends('memfd', '512M,hugetlb=on')}", ""),
}


def unpack_kernel(suite, folder):
    """Leaves the suite's vmlinuz in `folder`, and a few of its modules in folder/root."""
    with tempfile.NamedTemporaryFile("w", suffix=".list") as sources, tempfile.TemporaryDirectory(dir=CACHE) as scratch:
        print(f"deb {packages.debian_archive()} {suite} main", file=sources, flush=True)
        settings = [f"Dir::Etc::SourceList={sources.name}", "Dir::Etc::SourceParts=/dev/null"]
        with packages.private_lists(*settings) as options:
            assert options, f"apt cannot read the suite {suite}"
            apt = [*packages.APT_GET, *options]
            plan = subprocess.check_output([*apt, "--simulate", "install", "linux-image-amd64"], text=True)
            names = re.findall(r"^Inst (linux-(?:image|binary|modules)-\d\S+)", plan, re.MULTILINE)
            subprocess.run([*apt, "download", *names], cwd=scratch, check=True)
        for archive in Path(scratch).glob("*.deb"):
            subprocess.run(["dpkg", "-x", archive, f"{scratch}/all"], check=True)
        made, files = Path(scratch, "made"), list(Path(scratch, "all").rglob("*"))
        release = next(path.name for path in files if path.match("lib/modules/*"))
        images.add(made, next(path for path in files if path.name.startswith("vmlinuz") and path.is_file()), "vmlinuz")
        for module in (path for path in files if re.fullmatch(rf"({MODULES})\.ko.*", path.name)):
            copy = images.add(made, module, f"root/lib/modules/{release}/{module.name}")
            if copy.suffix in images.UNPACKERS:
                subprocess.run([*images.UNPACKERS[copy.suffix], copy], check=True)
        subprocess.run(["/sbin/depmod", "-b", made / "root", release], check=True, capture_output=True)
        made.rename(folder)


def kernel(version):
    with cache_entry(f"kernel-{SUITES[version]}") as folder:
        if not folder.exists():
            unpack_kernel(SUITES[version], folder)
    return folder


def make_initramfs(version, folder, programs):
    root = folder / "root"
    shutil.copytree(kernel(version) / "root", root)
    images.add(root, HERE / "init", "init")
    for program in ("/bin/busybox", *programs):
        images.add(root, program, f"bin/{Path(program).name}")
    (root / "bin/sh").symlink_to("busybox")
    subprocess.run(["gcc", "-static", "-o", root / "bin/bpf", ROOT / "tests/programs/bpf.c"], check=True)
    subprocess.run("find . | cpio --quiet -o -H newc -R 0:0 >../initramfs", shell=True, cwd=root, check=True)
    return folder / "initramfs"


class Guest:
    """It begins to boot at once. `machine` holds QEMU's options for the board and the RAM."""

    def __init__(self, version, folder, machine, append="", programs=()):
        self.disk = folder / "disk"
        self.disk.touch()
        os.truncate(self.disk, 32 << 20)
        device = "virtio-blk-device" if "microvm" in machine else "virtio-blk-pci"
        command = ["qemu-system-x86_64", "-accel", "tcg,tb-size=128", "-nodefaults", "-display", "none"]
        command += ["-name", "bare", "-serial", "stdio", *machine.split()]
        command += ["-kernel", kernel(version) / "vmlinuz", "-initrd", make_initramfs(version, folder, programs)]
        command += ["-append", f"console=ttyS0 quiet cryptomgr.notests no_timer_check {append}"]
        command += ["-drive", f"file={self.disk},format=raw,if=none,id=disk", "-device", f"{device},drive=disk"]
        self.qemu = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=subprocess.STDOUT)
        self.pid = self.qemu.pid
        self.unread = ""

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.qemu.kill()
        self.qemu.communicate()

    def expect(self, pattern):
        while not (found := re.search(pattern, self.unread)):
            assert select.select([self.qemu.stdout], [], [], SILENCE)[0], f"the guest is silent after:\n{self.unread}"
            output = os.read(self.qemu.stdout.fileno(), 4096)
            assert output, f"QEMU has ended after:\n{self.unread}"
            self.unread += output.decode(errors="replace")
        self.unread = self.unread[found.end() :]
        return found

    def await_boot(self):
        self.expect("guest: ready")

    def send(self, line):
        os.write(self.qemu.stdin.fileno(), f"{line}\n".encode())

    def run(self, line):
        self.send(line)
        found = self.expect(r"(?s)(.*?)guest: status (\d+)\s")
        assert found[2] == "0", f"{line}: {found[1]}"
        return found[1].strip()

    def kallsyms(self):
        self.run(r"{ cat /proc/kallsyms; printf '\0'; } >/kallsyms; dd if=/kallsyms of=/dev/vda bs=1M conv=fsync")
        return self.disk.read_bytes().partition(b"\0")[0].decode()

    @contextlib.contextmanager
    def stopped(self):
        self.qemu.send_signal(signal.SIGSTOP)
        os.waitid(os.P_PID, self.pid, os.WSTOPPED)
        try:
            yield
        finally:
            self.qemu.send_signal(signal.SIGCONT)
