"""A made-up host with the VM web, which has an agent, a neighbour that has none, and a program."""

import tarfile
from pathlib import Path

import pytest

from support import examples
from support import protocol as p
from support.examples import TEXT
from support.host_trace import IDLE, START, Host
from support.paths import SHARED

VCPU, SECOND_VCPU, NEIGHBOUR, BACKUP = (100, 101), (100, 102), (200, 201), (9, 9)
SYSCALL = TEXT + 0x110
WINDOW = 100_000


def new_host(window=WINDOW, **options):
    """Two samples of the idle task on a spare CPU set the window."""
    host = Host(**options)
    for thread, name in ((VCPU, "CPU 0/KVM"), (NEIGHBOUR, "CPU 0/KVM"), (BACKUP, "backup")):
        host.name(thread, name)
    for time in (0, window):
        host.sample(time, IDLE, cpu=7)
    return host


def inject(tool, host, output="perf.data"):
    """web runs the program `app` until 50 us, and `other` from then on."""
    programs = [*examples.program(5, "app", 1, ["main"]), *examples.program(6, "other", 2, ["work"])]
    switches = p.switches(0, (50, 5), (START + 50_000, 6))
    Path("capture").write_bytes(p.capture_file(examples.guest(*programs, switches)))
    tool(f"inject -i {host.save('in.data')} -o {output} --capture capture")


def unpack_corpus(name):
    """Gives the recordings of a real host instead, or skips the test."""
    if not (archive := SHARED / f"corpus/{name}.tar.xz").exists():
        pytest.skip("it takes other people's recordings; set VIRT_PERF_SHARED")
    with tarfile.open(archive) as contents:
        contents.extractall(".")
    return name
