"""A real arm64 KVM host with a PMU, on QEMU's emulation."""

import re
import shutil
import subprocess
from pathlib import Path

from lab import cross, images, packages
from lab.host import HELPERS, Host
from support.paths import CACHE
from support.programs import SOURCES, build_spinners

PROGRAMS = ["bash", "coreutils", "grep", "sed", "util-linux", "busybox-static", "linux-perf", "qemu-system-arm"]
KERNEL_OPTIONS = "console=ttyAMA0 quiet panic=-1"
EMULATOR = "qemu-system-aarch64 -M virt,virtualization=on,gic-version=3 -cpu cortex-a76 -smp 2 -m 2G"
GUEST = f"""make_control_pipes web
    qemu-system-aarch64 -M virt,gic-version=3 -accel kvm -cpu host -m 512 -nodefaults -display none -name web,debug-threads=on \\
        -kernel web.vmlinuz -initrd web.cpio -append '{KERNEL_OPTIONS} control=ttyS0' -serial file:/run/out/web.log \\
        -chardev pipe,id=c,path=web -device pci-serial,chardev=c -device virtio-serial-pci \\
        -chardev socket,id=a,path=web.sock,server=on,wait=off -device virtserialport,chardev=a,name=org.virt-perf.agent.0 \\
        -chardev socket,id=q,path=web.qga,server=on,wait=off -device virtserialport,chardev=q,name=org.qemu.guest_agent.0 \\
        >/run/out/web.errors 2>&1 &
    await_guest web"""


def libraries_of(root, program):
    """By their places in the tree at `root`."""
    found = {}
    listing = subprocess.check_output(["readelf", "-d", program], text=True)
    for name in re.findall(r"\(NEEDED\).*\[(.*)\]", listing):
        library = root / "usr/lib/aarch64-linux-gnu" / name
        found |= {f"lib/{name}": library, **libraries_of(root, library)}
    return found


def known_programs():
    folder = CACHE / "known-programs-arm64"
    folder.mkdir(exist_ok=True)
    build_spinners(folder, cross.COMPILER)
    optimised = "-O2 -D_GNU_SOURCE -fomit-frame-pointer -fno-partial-inlining -fno-ipa-cp -static -pthread"
    subprocess.run([cross.COMPILER, *optimised.split(), SOURCES / "frames.c", "-o", folder / "frames"], check=True)
    return folder


class Arm64Host(Host):
    """Its root is a tree of this release's packages for arm64. It has no libvirt."""

    helpers = "/run/out/helpers.sh"

    def prepare(self):
        root = cross.tree("arm64-host", [*PROGRAMS, *cross.LIBRARIES, "qemu-guest-agent"])
        name = next(filter(None, map(cross.kernel_package, ("linux-image-6.12-arm64", "linux-image-arm64"))))
        kernel = packages.Kernel(name, cross.tree(name, [name], with_dependencies=False))
        build, known, busybox = cross.build(), known_programs(), root / "usr/bin/busybox"
        qga = root / "usr/sbin/qemu-ga"
        files = {"bin/busybox": busybox, "bin/qemu-ga": qga, **libraries_of(root, qga)}
        files |= {f"bin/{program}": known / program for program in ("alpha", "beta", "frames")}
        files["jail/bin/alpha"] = known / "jailed"
        images.build(self.folder / "web.cpio", "guest-init", kernel, images.GUEST_MODULES, files)
        images.build(self.folder / "host.initramfs", "host-init", kernel, images.HOST_MODULES, {"bin/busybox": busybox})
        shutil.copyfile(kernel.image, self.folder / "web.vmlinuz")
        images.add(self.folder, HELPERS, "helpers.sh")
        images.add(self.folder, build / "host/virt-perf", "bin/virt-perf")
        images.add(self.folder, build / "guest-agent/virt-perf-agent", "guest-agent/virt-perf-agent")
        return [*EMULATOR.split(), "-kernel", kernel.image, "-append", f"{KERNEL_OPTIONS} mitigations=off"], Path(root)

    def start_guest(self):
        self.run(GUEST)
