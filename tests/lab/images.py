"""Builds the initramfs of the emulated host, and of its guests."""

import re
import shutil
import subprocess
import tempfile
from pathlib import Path

from lab import packages
from support.programs import programs

HERE = Path(__file__).parent
HOST_MODULES = ["virtio_pci", "virtio_console", "9pnet_virtio", "9p", "overlay", "kvm_amd"]
GUEST_MODULES = ["virtio_pci", "virtio_console", "ptp_kvm", "zram", "lz4", "lz4hc", "fuse"]
UNPACKERS = {".xz": ["xz", "-d"], ".zst": ["zstd", "-qd", "--rm"]}


def add(root, source, place):
    target = root / str(place).lstrip("/")
    target.parent.mkdir(parents=True, exist_ok=True)
    shutil.copy(source, target)
    return target


def add_program(root, program, place):
    add(root, program, place)
    listing = subprocess.run(["ldd", program], capture_output=True, text=True, check=False).stdout
    for library in re.findall(r"(/\S+) \(0x", listing):
        add(root, library, library)


def build(path, init, kernel, modules, files):
    with tempfile.TemporaryDirectory() as scratch:
        root = Path(scratch)
        root.chmod(0o755)
        add(root, HERE / init, "init")
        add(root, "/bin/busybox", "bin/busybox")
        (root / "bin/sh").symlink_to("busybox")
        for place, program in files.items():
            add_program(root, program, place)
        for module in kernel.module_files(modules):
            copy = add(root, module, f"lib/modules/{kernel.release}/{module.name}")
            if copy.suffix in UNPACKERS:
                subprocess.run([*UNPACKERS[copy.suffix], copy], check=True)
        subprocess.run(["/sbin/depmod", "-b", root, kernel.release], check=True, capture_output=True)
        with path.open("wb") as archive:
            subprocess.run("find . | cpio --quiet -o -H newc -R 0:0", shell=True, cwd=root, stdout=archive, check=True)


def build_host(path):
    build(path, "host-init", packages.kernel(), HOST_MODULES, {})


def build_guest(folder, name, newer=False, agent=None):
    """Writes NAME.cpio and NAME.vmlinuz. The guest has qemu-ga, and no agent unless one is given."""
    files = {f"bin/{program}": programs() / program for program in ("alpha", "beta", "load", "stall")}
    files |= {"jail/bin/alpha": programs() / "jailed", "bin/qemu-ga": packages.qemu_ga()}
    if agent:
        files["bin/virt-perf-agent"] = agent
    build(folder / f"{name}.cpio", "guest-init", packages.kernel(newer), GUEST_MODULES, files)
    shutil.copyfile(packages.kernel(newer).image, folder / f"{name}.vmlinuz")
