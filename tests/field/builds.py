"""Copies a build of virt-perf to the field lab's host."""

import os
import subprocess
import sys
from pathlib import Path

from field import disks
from field.machines import say
from lab import suites

TOOL, AGENT = "host/virt-perf", "guest-agent/virt-perf-agent"


def links_in(root, build):
    """Returns whether the tree at `root` has all the libraries that the build's tool needs."""
    done = suites.run(root, [build / TOOL, "--version"], binds=[build], check=False, capture_output=True)
    return done.returncode == 0


def rebuild(suite, build):
    """Builds the same source in a tree of `suite`, and returns the new build directory."""
    source, target = build.parent, build / f"field-{suite}"
    say(f"the {suite} host lacks libraries that {build / TOOL} needs, so it is built in {target}")
    root = suites.tree(suite, os.environ["VIRT_PERF_BUILD_PACKAGES"].split())
    if not (target / "build.ninja").exists():
        suites.run(root, ["meson", "setup", "-Db_lto=false", target], [source], source, stdout=subprocess.DEVNULL)
    suites.run(root, ["ninja", "--quiet", "-C", target, TOOL], [source], stdout=sys.stderr)
    return target


def install(lab, build, command="virt-perf"):
    """Makes the tool in the build directory `build`, with its agent, the host's `command`."""
    build = Path(build).resolve()
    if not (build / TOOL).exists():
        sys.exit(f"field lab: {build} has no {TOOL}; give a build directory")
    native = build if links_in(disks.host_tree(lab.suite), build) else rebuild(lab.suite, build)
    place = f"/opt/{command}"
    lab.copy_in("host", native, [TOOL], place)
    lab.copy_in("host", build, [AGENT], place)
    lab.output("host", f"ln -sf {place}/{TOOL} /usr/local/bin/{command}")
