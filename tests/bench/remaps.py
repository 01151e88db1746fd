"""How the cost of one process grows with the number of times that it maps code."""

import resource
import subprocess
from pathlib import Path

from support import examples, perfdata
from support import protocol as p
from support.paths import TOOL

VMM, PID, PLUGINS, START, STEP = 1000, 7, 0x7F00_0000_0000, 10**9, 100_000
SHAPES = {"at one address": lambda number: PLUGINS, "at new addresses": lambda number: PLUGINS + number * 0x2000}


def prepare(remaps, address_of):
    """After each map there is a sample in it, and one in the process's oldest."""
    recording = perfdata.Recording()
    messages = [p.vm(VMM, "vm"), p.welcome(), p.clock(1, 1), p.started()]
    for number in (1, 2, 3):
        messages += [p.file(number, f"/lib/file{number}"), *p.symbols(number, [f"function{number}"])]
    messages += [p.task(p.EXEC, 10, PID, "host"), p.switches(0, (10, PID))]
    messages.append(p.task(p.MAP, 10, PID, file=1, start=examples.PROGRAM, size=0x1000, offset=0x1000))
    for number in range(remaps):
        time, address = START + number * STEP, address_of(number)
        messages.append(p.task(p.MAP, time, PID, file=2 + number % 2, start=address, size=0x1000, offset=0x1000))
        recording.sample(address, time + STEP // 4, VMM, mode=perfdata.GUEST_USER)
        recording.sample(examples.PROGRAM, time + STEP // 2, VMM, mode=perfdata.GUEST_USER)
        if number % 1000 == 999:
            recording.end_round()
    messages.append(p.heartbeat(START + remaps * STEP, p.SAME_KERNEL | p.LAST))
    recording.save(Path("in.data"))
    Path("capture").write_bytes(p.capture_file(messages))


def cpu_seconds(remaps):
    def used():
        return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])

    before = used()
    command = [TOOL, "inject", "-i", "in.data", "-o", "out", "--capture", "capture"]
    done = subprocess.run(command, check=True, capture_output=True, text=True)
    assert f"{2 * remaps} samples, {2 * remaps} named" in done.stderr, done.stderr
    return used() - before


def least(remaps, address_of):
    prepare(remaps, address_of)
    return min(cpu_seconds(remaps) for _ in range(7))


def run():
    print(f"{'CPU seconds for remaps':24}{'1':>8}{'10,000':>8}{'100,000':>9}{'ratio':>7}{'less the first':>16}")
    for shape, address_of in SHAPES.items():
        one, few, many = (least(remaps, address_of) for remaps in (1, 10_000, 100_000))
        print(
            f"{shape:24}{one:8.3f}{few:8.3f}{many:9.3f}{many / few:7.1f}{(many - one) / (few - one):16.1f}", flush=True
        )
