"""./dev lab field: a Debian host with two guests that run real services. Without a command, it runs the field tests."""

import argparse
import os
import shlex
import subprocess
import sys
from pathlib import Path

from field import builds
from field.machines import ADDRESSES, Lab
from support.paths import BUILD, ROOT

TESTS = ("healthy_guests", "saturated_guests", "real_programs", "empty_guest", "watched_guests", "installed_packages")


def status(lab, _):
    print(f"the {lab.suite} lab is {lab.status()}")


def run(lab, options):
    words = options.words
    # One word is a script for the shell, and several are a command with its arguments.
    script = words if len(words) < 2 else [shlex.join(words)]
    command = [*lab.command_line(options.machine), *script]
    os.execvp(command[0], command)


def put(lab, options):
    path = options.path.resolve()
    lab.copy_in(options.machine, path.parent, [path.name], options.directory)


def get(lab, options):
    lab.copy_out(options.machine, options.path.parent, [options.path.name], options.directory)


def load(lab, options):
    return lab.start_loads() if options.state == "on" else lab.stop_loads()


def run_pytest(lab, options, arguments):
    settings = {"VIRT_PERF_FIELD_HOST": lab.suite, "VIRT_PERF_FIELD_BUILD": str(options.build.resolve())}
    if options.against:
        settings["VIRT_PERF_FIELD_AGAINST"] = str(options.against.resolve())
    command = [sys.executable, "-m", "pytest", *arguments]
    return subprocess.run(command, cwd=ROOT, env=os.environ | settings, check=False).returncode


def test(lab, options):
    return run_pytest(lab, options, [f"tests/field/{name}.py" for name in options.only or TESTS])


def causes(lab, options):
    files = sorted((ROOT / "tests/field/causes").glob("*_causes.py"))
    return run_pytest(lab, options, [*files, "--tb=short", "-k", options.k])


def make_parser():
    parser = argparse.ArgumentParser(prog="./dev lab field", description=__doc__.split(": ", 1)[1])
    parser.add_argument("--host", default="13", metavar="SUITE", help="the host's Debian: 13 (default) or unstable")
    parser.add_argument("--build", type=Path, default=BUILD, metavar="DIR", help="the build to test or to install")
    parser.add_argument("--against", type=Path, metavar="DIR", help="another build, whose times the tests report too")
    parser.add_argument("--only", action="append", choices=TESTS, help="run only these tests")
    parser.set_defaults(action=test, enters=False)
    commands = parser.add_subparsers(metavar="COMMAND")

    def command(name, summary, action, enters=True):
        subparser = commands.add_parser(name, help=summary, description=summary)
        subparser.set_defaults(action=action, enters=enters)
        return subparser

    command(
        "up", "start the lab, and install the build", lambda lab, o: lab.up() or builds.install(lab, o.build), False
    )
    planter = command("causes", "plant causes of slowness, and check the findings", causes, False)
    planter.add_argument("-k", default="", metavar="EXPRESSION", help="choose among them, as pytest's -k does")
    command("down", "end the lab, and drop all that changed in it", lambda lab, _: lab.down(), False)
    command("status", "say whether the lab is up", status, False)
    command("pause", "stop the emulator until the next command", lambda lab, _: lab.pause())
    command("resume", "let the emulator run again", lambda *_: None)
    command("load", "start or stop wrk and pgbench", load).add_argument("state", choices=["on", "off"])
    install = command("install", "copy the build to the host", lambda lab, o: builds.install(lab, o.build, o.name))
    install.add_argument("name", nargs="?", default="virt-perf", help="its command there (default: virt-perf)")
    runner = command("run", "run a command, or open a shell, as root", run)
    runner.add_argument("machine", choices=ADDRESSES)
    runner.add_argument("words", nargs=argparse.REMAINDER)
    for copy in (command("put", "copy a file or tree in", put), command("get", "copy a file or tree out", get)):
        copy.add_argument("machine", choices=ADDRESSES)
        copy.add_argument("path", type=Path)
        copy.add_argument("directory", nargs="?", default=".")
    return parser


def main():
    options = make_parser().parse_args()
    if os.geteuid():
        sys.exit("field lab: its disks are made and kept by root; run it with sudo")
    lab = Lab(options.host)
    if options.enters:
        if lab.status() == "down":
            sys.exit(f"field lab: the {lab.suite} lab is down; run './dev lab field --host {options.host} up'")
        lab.resume()
    return options.action(lab, options)


if __name__ == "__main__":
    sys.exit(main())
