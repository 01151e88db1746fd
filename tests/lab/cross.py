"""Builds for arm64, against this release's packages for it. As a program, it prints meson's options for that."""

import re
import subprocess
import sys
import zlib

from lab import packages
from support.paths import ROOT, cache_entry

COMPILER = "aarch64-linux-gnu-gcc"
AGENT_LIBRARIES = [
    f"{name}-dev" for name in ("libelf", "libdw", "libbz2", "libseccomp", "libzstd", "liblzma", "libmd", "zlib1g")
]
LIBRARIES = [
    *AGENT_LIBRARIES,
    *(f"lib{name}-dev" for name in ("glib2.0", "json-c", "nl-3", "traceevent", "virt", "xml2", "iberty", "ncurses")),
]


def lists():
    return packages.private_lists("APT::Architecture=arm64", "APT::Architectures=arm64")


def plan(options, names):
    """What apt would install. It is empty if one of the names is unknown."""
    command = [*packages.APT_GET, *options, "--simulate", "--no-install-recommends", "install", *names]
    return re.findall(r"^Inst (\S+)", subprocess.run(command, capture_output=True, text=True, check=False).stdout, re.M)


def kernel_package(name):
    """The package with the image that the package `name` leads to, or None."""
    with cache_entry(f"{name}.name") as note:
        if not note.exists():
            with lists() as options:
                images = [found for found in plan(options, [name]) if found != name and found.startswith("linux-image")]
            note.write_text("".join(images[:1]))
    return note.read_text() or None


def merge_usr(root):
    """As a package manager leaves a root, and with links that also work from outside it."""
    for name in ("bin", "sbin", "lib"):
        if (root / name).exists():
            subprocess.run(
                f"mkdir -p usr/{name}; cp -a {name}/. usr/{name}; rm -r {name}", shell=True, cwd=root, check=True
            )
        (root / name).symlink_to(f"usr/{name}")
    for link in root.glob("usr/lib/*/*.so*"):
        if link.is_symlink() and link.readlink().is_absolute():
            target = link.readlink()
            link.unlink()
            link.symlink_to(f"../../..{target}")
    for name in ("dev", "proc", "run", "sys", "tmp", "var/tmp"):
        (root / name).mkdir(parents=True, exist_ok=True)


def tree(name, wanted, with_dependencies=True):
    """The unpacked packages. None if the archive has no arm64, as Ubuntu's main one does not."""
    with cache_entry(name) as root:
        if not root.exists():
            with lists() as options:
                if not options:
                    return None
                packages.download_into(root, plan(options, wanted) if with_dependencies else wanted, options, merge_usr)
    return root.resolve()


def meson_options(host=True):
    wanted = LIBRARIES if host else AGENT_LIBRARIES
    # A tree in the cache is never updated, so its name changes with its packages.
    root = tree(f"arm64-build-{zlib.crc32(' '.join(wanted).encode()):08x}", wanted)
    if not root:
        return None
    paths = root / "paths.ini"
    paths.write_text(f"[constants]\nsysroot = '{root}'\n")
    return ["--cross-file", ROOT / "guest-agent/arm64.ini", "--cross-file", paths, f"-Dhost={str(host).lower()}"]


def build():
    folder = ROOT / "build/arm64"
    if not (folder / "build.ninja").exists():
        options = [*meson_options(), "-Dtests=false", "-Db_lto=false", "-Dwerror=true"]
        subprocess.run(["meson", "setup", folder, ROOT, *options], check=True, stdout=subprocess.DEVNULL)
    subprocess.run(["ninja", "-C", folder], check=True)
    return folder


if __name__ == "__main__":
    print(*meson_options() or sys.exit("this distribution's archive has no packages for arm64"), sep="\n")
