"""Unpacks distribution packages into the cache, without installing them."""

import contextlib
import functools
import re
import subprocess
import tempfile
from pathlib import Path

from support.paths import CACHE, cache_entry

APT_GET = ["apt-get", "-qq", "-oAPT::Sandbox::User=root"]
# Runs a program of another suite on that suite's libraries. perf looks for addr2line beside its argv[0].
LAUNCHER = """#!/bin/sh
exec '{loader}' --library-path '{loader.parent}' --argv0 '{launcher}' '{program}' "$@"
"""


def apt_cache(*arguments):
    return subprocess.run(["apt-cache", *arguments], capture_output=True, text=True, check=False).stdout


def is_available(package):
    return bool(re.search(r"Candidate: \d", apt_cache("policy", package)))


def download_into(folder, packages, options=(), finish=None):
    """The folder appears whole or not at all."""
    with tempfile.TemporaryDirectory(dir=CACHE) as scratch:
        subprocess.run([*APT_GET, *options, "download", *packages], cwd=scratch, check=True)
        for archive in Path(scratch).glob("*.deb"):
            subprocess.run(["dpkg", "-x", archive, f"{scratch}/root"], check=True)
        if finish:
            finish(Path(scratch, "root"))
        Path(scratch, "root").rename(folder)


def unpack(name, *packages):
    with cache_entry(name) as folder:
        if not folder.exists():
            download_into(folder, packages)
    return folder


def kernel_packages(package):
    needed = re.findall(r"Depends: (linux-(?:image|modules)-\S+)", apt_cache("depends", package))
    return {package}.union(*map(kernel_packages, needed))


class Kernel:
    def __init__(self, package, root=None):
        root = root or unpack(package, *kernel_packages(package))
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


@contextlib.contextmanager
def private_lists(*settings):
    """Gives apt's options for a machine with nothing installed, or None if the archive has no such lists."""
    with tempfile.TemporaryDirectory() as lists:
        state = (f"Dir::State::Lists={lists}", f"Dir::Cache={lists}", "Dir::State::status=/dev/null")
        options = [f"-o{setting}" for setting in (*settings, *state, "Acquire::Languages=none")]
        yield None if subprocess.run([*APT_GET, *options, "update"], check=False).returncode else options


def debian_archive():
    """The address of the Debian archive that apt uses here. None on other distributions."""
    command = ["apt-get", "indextargets", "--format", "$(REPO_URI)", "Label: Debian"]
    return next(iter(subprocess.run(command, capture_output=True, text=True, check=False).stdout.split()), None)


def download_perf(root, archive, suite):
    """Unpacks the suite's perf and addr2line, with their libraries."""
    with tempfile.NamedTemporaryFile("w", suffix=".list") as sources:
        print(f"deb {archive} {suite} main", file=sources, flush=True)
        with private_lists(f"Dir::Etc::SourceList={sources.name}", "Dir::Etc::SourceParts=/dev/null") as options:
            assert options, f"apt cannot read the suite {suite} of {archive}"
            command = [*APT_GET, *options, "--simulate", "--no-install-recommends", "install", "linux-perf", "binutils"]
            plan = subprocess.check_output(command, text=True)
            download_into(root, re.findall(r"^Inst ((?:lib|zlib|binutils|linux-perf)\S*)", plan, re.MULTILINE), options)


@functools.cache
def suite_perf(suite):
    """A command that runs the perf of a Debian suite on this machine's files. None outside Debian."""
    with cache_entry(f"perf-{suite}") as entry:
        root = entry.resolve()
        if not root.exists():
            if not (archive := debian_archive()):
                return None
            download_perf(root, archive, suite)
        loader = next(root.glob("usr/lib/*-linux-*/ld-linux*.so*"))
        (root / "launchers").mkdir(exist_ok=True)
        for name in ("addr2line", "perf"):
            launcher = root / "launchers" / name
            script = LAUNCHER.format(loader=loader, launcher=launcher, program=root / "usr/bin" / name)
            if not launcher.exists() or launcher.read_text() != script:
                launcher.write_text(script)
                launcher.chmod(0o755)
    return str(root / "launchers/perf")


def newer_perf():
    """perf 6.12, from Debian 13."""
    return suite_perf("trixie")
