"""Builds the initramfs of the emulated host, and of its guests."""

import re
import shutil
import subprocess
import tempfile
from pathlib import Path

from lab import packages
from support.paths import ROOT
from support.programs import programs

HERE = Path(__file__).parent
HOST_MODULES = ["virtio_pci", "virtio_console", "9pnet_virtio", "9p", "overlay", "kvm_amd", "vhost_vsock"]
GUEST_MODULES = ["virtio_pci", "virtio_console", "ptp_kvm", "zram", "lz4", "lz4hc", "fuse"]
GUEST_MODULES += ["vmw_vsock_virtio_transport", "vsock_loopback"]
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


def add_systemd(root):
    """This machine's systemd and udev, with the agent's unit and rule as they are installed."""
    for program in ("/lib/systemd/systemd", "/lib/systemd/systemd-udevd", "/bin/systemctl"):
        add_program(root, program, program)
    # systemd 255 starts every service through this.
    for helper in Path("/usr/lib/systemd").glob("systemd-executor"):
        add_program(root, helper, helper)
    for rules in ("/lib/udev/rules.d/50-udev-default.rules", ROOT / "guest-agent/60-virt-perf-agent.rules"):
        add(root, rules, f"etc/udev/rules.d/{Path(rules).name}")
    units = add(root, ROOT / "build/guest-agent/virt-perf-agent.service", "etc/systemd/system/virt-perf-agent.service")
    (units.parent / "sysinit.target").write_text("[Unit]\nWants=udev.service\n")
    (units.parent / "udev.service").write_text(
        "[Unit]\nDefaultDependencies=no\n[Service]\nType=notify\nExecStart=/lib/systemd/systemd-udevd\n"
    )


def build(path, init, kernel, modules, files, systemd=False):
    with tempfile.TemporaryDirectory() as scratch:
        root = Path(scratch)
        root.chmod(0o755)
        add(root, HERE / init, "init")
        for place, program in ({"bin/busybox": "/bin/busybox"} | files).items():
            add_program(root, program, place)
        (root / "bin/sh").symlink_to("busybox")
        if systemd:
            add_systemd(root)
        for module in kernel.module_files(modules):
            copy = add(root, module, f"lib/modules/{kernel.release}/{module.name}")
            if copy.suffix in UNPACKERS:
                subprocess.run([*UNPACKERS[copy.suffix], copy], check=True)
        subprocess.run(["/sbin/depmod", "-b", root, kernel.release], check=True, capture_output=True)
        with path.open("wb") as archive:
            subprocess.run("find . | cpio --quiet -o -H newc -R 0:0", shell=True, cwd=root, stdout=archive, check=True)


def build_host(path, newer):
    build(path, "host-init", packages.kernel(newer), HOST_MODULES, {"bin/hold_keys": programs() / "hold_keys"})


def build_guest(folder, name, newer=False, agent=None, systemd=False, qga=True):
    """Writes NAME.cpio and NAME.vmlinuz. The guest has no agent unless one is given."""
    files = {
        f"bin/{program}": programs() / program
        for program in ("alpha", "beta", "cause", "hold_keys", "knock", "load", "stall", "work")
    }
    files |= {"jail/bin/alpha": programs() / "jailed"}
    if qga:
        files["bin/qemu-ga"] = packages.qemu_ga()
    if agent:
        files["usr/local/bin/virt-perf-agent" if systemd else "bin/virt-perf-agent"] = agent
    build(folder / f"{name}.cpio", "guest-init", packages.kernel(newer), GUEST_MODULES, files, systemd)
    shutil.copyfile(packages.kernel(newer).image, folder / f"{name}.vmlinuz")
