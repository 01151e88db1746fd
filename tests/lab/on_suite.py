"""on_suite.py SUITE COMMAND...: runs a command on this checkout, in a tree of a Debian suite."""

import os
import sys

from lab import suites
from support.paths import ROOT, SHARED


def main(suite, *command):
    if os.geteuid():
        sys.exit("a tree of another suite takes root; run this with sudo")
    tree = suites.tree(suite, ["ca-certificates"])
    # The packages that the command installs must start no services.
    policy = tree / "usr/sbin/policy-rc.d"
    policy.write_text("#!/bin/sh\nexit 101\n")
    policy.chmod(0o755)
    # What is built there must not mix with what is built here.
    build = ROOT / "build/on" / suites.codename(suite)
    build.mkdir(parents=True, exist_ok=True)
    binds = [ROOT, (build, ROOT / "build"), *([SHARED] if SHARED.exists() else [])]
    if suites.codename(suite) == "sid":
        os.environ["VIRT_PERF_UNSTABLE"] = "1"
    os.execvp("unshare", suites.chrooted(tree, command, binds, cwd=ROOT))


if __name__ == "__main__":
    main(*sys.argv[1:])
