"""Makes the disks, kernels and initramfs images of the field lab."""

import lzma
import shutil
import subprocess
from pathlib import Path

from lab import suites

SETUP = Path(__file__).parent / "setup"
GUEST_SUITE = "trixie"
# The kernel's package wants a maker of initramfs images, and tiny-initramfs is the quickest.
SYSTEM = "systemd systemd-sysv udev dbus kmod procps iproute2 apparmor openssh-server linux-image-amd64 tiny-initramfs"
HOST = (
    "libvirt-daemon-system libvirt-clients qemu-system-x86 linux-perf libjson-c5 libtraceevent1 python3-minimal strace"
    " binutils libnl-route-3-200 qemu-utils dmsetup e2fsprogs fio iperf3 numactl virtinst iputils-ping"
)
GUEST = "qemu-guest-agent nginx-light wrk postgresql python3 nodejs fio iperf3 openssl podman"
# ext4 asks for crc32c at run time, so modprobe does not list it.
BOOT_MODULES = ["virtio_pci", "virtio_blk", "crc32c_generic", "ext4"]
# On a slow machine, systemd-networkd gives up on a bridge while the kernel still loads this.
HOST_MODULES = ["bridge"]


def host_tree(suite):
    return suites.tree(suite, f"{SYSTEM} {HOST}".split())


def guest_tree():
    return suites.tree(GUEST_SUITE, f"{SYSTEM} {GUEST}".split())


def recipe():
    """All that decides what the disks hold."""
    return SYSTEM, HOST, GUEST, [path.read_text() for path in sorted(SETUP.iterdir())]


def make_boot_files(root, stem):
    """Writes STEM.vmlinuz and STEM.cpio for the tree at `root`."""
    release = next((root / "usr/lib/modules").iterdir()).name
    shutil.copyfile(root / f"boot/vmlinuz-{release}", stem.with_suffix(".vmlinuz"))
    staging = stem.with_suffix(".initramfs")
    for folder in ("bin", "modules"):
        (staging / folder).mkdir(parents=True)
    shutil.copy("/bin/busybox", staging / "bin")
    shutil.copy(SETUP / "init", staging)
    query = ["modprobe", "-q", "-S", release, "--show-depends", "-a", *BOOT_MODULES]
    query += HOST_MODULES if stem.name == "host" else []
    listing = suites.run(root, query, check=False, capture_output=True, text=True).stdout
    modules = dict.fromkeys(line.split()[1] for line in listing.splitlines() if line.startswith("insmod"))
    for number, module in enumerate(modules):
        (staging / f"modules/{number:02}.ko").write_bytes(lzma.decompress((root / module.lstrip("/")).read_bytes()))
    with stem.with_suffix(".cpio").open("wb") as archive:
        subprocess.run("find . | cpio --quiet -o -H newc", shell=True, cwd=staging, stdout=archive, check=True)
    shutil.rmtree(staging)


def make_disk(tree, stem, files=()):
    """Writes STEM.img and its boot files. `files` go where libvirt keeps its guests' kernels."""
    root = stem.with_suffix(".root")
    subprocess.run(["cp", "-a", "--reflink=auto", tree, root], check=True)
    script = (SETUP / "common.sh").read_text() + (SETUP / f"{stem.name}.sh").read_text()
    public_key = stem.with_name("key.pub").read_text()
    with stem.with_suffix(".setup.log").open("w") as log:
        suites.run(root, ["sh", "-ec", script, "sh", public_key], stdout=log, stderr=log)
    make_boot_files(root, stem)
    for file in files:
        shutil.copy(file, root / "var/lib/libvirt/boot")
    command = ["/sbin/mke2fs", "-q", "-t", "ext4", "-E", "lazy_itable_init=0", "-d", root]
    subprocess.run([*command, stem.with_suffix(".img"), "6G"], check=True, stdout=subprocess.DEVNULL)
    shutil.rmtree(root)


def make(suite, folder):
    """Fills `folder` with host.img, web.img and db.img, the host's boot files, and the key that opens all three."""
    subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-C", "", "-f", folder / "key"], check=True)
    make_disk(guest_tree(), folder / "guest")
    make_disk(host_tree(suite), folder / "host", [folder / "guest.vmlinuz", folder / "guest.cpio"])
    subprocess.run(["cp", "--reflink=auto", folder / "guest.img", folder / "web.img"], check=True)
    (folder / "guest.img").rename(folder / "db.img")
