"""Unpacks distribution packages into the cache, without installing them."""

import functools
import re
import shutil
import subprocess
import tempfile
from pathlib import Path

from support.paths import CACHE, cache_entry

PERF_LEFT_OUT = "LIBPYTHON LIBPERL JVMTI JEVENTS LIBBPF SLANG SHELLCHECK LIBPFM4 CAPSTONE LIBLLVM"


def apt_cache(*arguments):
    return subprocess.run(["apt-cache", *arguments], capture_output=True, text=True, check=False).stdout


def is_available(package):
    return bool(re.search(r"Candidate: \d", apt_cache("policy", package)))


def unpack(name, *packages, options=()):
    with cache_entry(name) as folder:
        if folder.exists():
            return folder
        with tempfile.TemporaryDirectory(dir=CACHE) as scratch:
            subprocess.run(
                ["apt-get", "-qq", "-o", "APT::Sandbox::User=root", *options, "download", *packages],
                cwd=scratch,
                check=True,
            )
            for archive in Path(scratch).glob("*.deb"):
                subprocess.run(["dpkg", "-x", archive, f"{scratch}/root"], check=True)
            Path(scratch, "root").rename(folder)
    return folder


def kernel_packages(package):
    needed = re.findall(r"Depends: (linux-(?:image|modules)-\S+)", apt_cache("depends", package))
    return {package}.union(*map(kernel_packages, needed))


class Kernel:
    def __init__(self, package):
        root = unpack(package, *kernel_packages(package))
        self.image = next(root.glob("boot/vmlinuz-*"))
        self.release = self.image.name.removeprefix("vmlinuz-")
        self.root = root if (root / "lib/modules").exists() else root / "usr"
        with cache_entry(package):
            if not (self.root / "lib/modules" / self.release / "modules.dep").exists():
                subprocess.run(["/sbin/depmod", "-b", self.root, self.release], check=True)

    def module_files(self, names):
        """With what they depend on."""
        command = [
            "/sbin/modprobe",
            "-C",
            "/dev/null",
            "-d",
            self.root,
            "-S",
            self.release,
            "--show-depends",
            "-a",
            *names,
        ]
        listing = subprocess.run(command, capture_output=True, text=True, check=False).stdout
        return {Path(line.split()[1]) for line in listing.splitlines() if line.startswith("insmod")}


@functools.cache
def kernel(newer=False):
    """The distribution's kernel; with `newer`, a second one if it has one."""
    choices = ["linux-image-6.12-amd64"] * newer + ["linux-image-amd64", "linux-image-generic"]
    return Kernel(next(filter(is_available, choices)))


def qemu_ga():
    return next(unpack("qemu-ga", "qemu-guest-agent").glob("**/*bin/qemu-ga"))


def arm64_libraries():
    """A root with what the agent links to. None if the archive lacks them, as Ubuntu's main one does."""
    with tempfile.TemporaryDirectory() as lists:
        settings = [
            "APT::Architecture=arm64",
            "APT::Architectures=arm64",
            f"Dir::State::Lists={lists}",
            f"Dir::Cache={lists}",
        ]
        options = [f"-o{setting}" for setting in (*settings, "Dir::State::status=/dev/null", "APT::Sandbox::User=root")]
        if (
            not (CACHE / "arm64").exists()
            and subprocess.run(["apt-get", "-qq", *options, "update"], check=False).returncode
        ):
            return None
        return unpack("arm64", "libelf-dev", "libzstd-dev", "liblzma-dev", "libmd-dev", "zlib1g-dev", options=options)


@functools.cache
def newer_perf():
    """perf 6.12, built from the distribution's source. None if it has none."""
    perf = CACHE / "perf-6.12"
    if not perf.exists() and is_available("linux-source-6.12"):
        source = unpack("linux-source", "linux-source-6.12")
        parts = ["*/tools", "*/scripts", "*/include", "*/arch", "*/lib", "*/kernel/bpf", "linux-source-6.12/Makefile"]
        subprocess.run(["tar", "xf", "usr/src/linux-source-6.12.tar.xz", "--wildcards", *parts], cwd=source, check=True)
        folder = source / "linux-source-6.12/tools/perf"
        options = [f"NO_{feature}=1" for feature in PERF_LEFT_OUT.split()]
        subprocess.run(
            ["make", "-s", "-j4", "WERROR=0", "DEBUG=1", "EXTRA_CFLAGS=-O0 -g0", *options, "perf"],
            cwd=folder,
            check=True,
            capture_output=True,
        )
        (folder / "perf").rename(perf)
        shutil.rmtree(source)
    return str(perf) if perf.exists() else None
