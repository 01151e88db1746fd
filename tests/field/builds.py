"""Copies a build of virt-perf to the field lab's host."""

import subprocess
import sys
from pathlib import Path

from field import disks
from field.machines import say
from lab import suites
from support.paths import BUILD, ROOT

TOOL, AGENT = "host/virt-perf", "guest-agent/virt-perf-agent"


def links_in(root, build):
    """Returns whether the tree at `root` has all the libraries that the build's tool needs."""
    done = suites.run(root, [build / TOOL, "--version"], binds=[build], check=False, capture_output=True)
    return done.returncode == 0


def rebuild(suite, build):
    """Builds this checkout in a tree of `suite`, and returns that build's directory."""
    problem = f"the {suite} host lacks libraries that {build / TOOL} needs"
    if build != BUILD.resolve():
        sys.exit(f"field lab: {problem}; give a build that was made on {suite}")
    say(f"{problem}, so it is built in a tree of that suite")
    subprocess.run([sys.executable, "-m", "lab.on_suite", suite, "./dev", "build"], cwd=ROOT / "tests", check=True)
    return ROOT / "build/on" / suite


def install(lab, build, command="virt-perf"):
    """Makes the tool in the build directory `build`, with its agent, the host's `command`."""
    build = Path(build).resolve()
    if not (build / TOOL).exists():
        sys.exit(f"field lab: {build} has no {TOOL}; give a build directory")
    if not links_in(disks.host_tree(lab.suite), build):
        build = rebuild(lab.suite, build)
    place = f"/opt/{command}"
    lab.copy_in("host", build, [TOOL, AGENT], place)
    lab.output("host", f"ln -sf {place}/{TOOL} /usr/local/bin/{command}")
