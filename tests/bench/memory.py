"""The cost of --read-memory, beside one plain read of the same RAM."""

import re
import resource
import time
from pathlib import Path

from bench.measure import measure
from memory.guests import Guest
from support.paths import TOOL

CHUNK = 1 << 20


def children_cpu():
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def read_all(pid, size):
    """The seconds that any scan of the RAM would take at least."""
    maps = re.findall(r"^(\w+)-(\w+) rw", Path(f"/proc/{pid}/maps").read_text(), re.MULTILINE)
    start = next(int(start, 16) for start, end in maps if int(end, 16) - int(start, 16) == size)
    began, chunk = time.perf_counter(), bytearray(CHUNK)
    with Path(f"/proc/{pid}/mem").open("rb", buffering=0) as memory:
        memory.seek(start)
        for _ in range(size // CHUNK):
            memory.readinto(chunk)
    return time.perf_counter() - began


def cpu_of(command):
    before = children_cpu()
    measure(command)
    return children_cpu() - before


def run():
    for gib in (4, 16):
        available = int(re.search(r"MemAvailable: +(\d+)", Path("/proc/meminfo").read_text())[1]) >> 20
        if available < gib + 2:
            print(f"{gib} GiB: left out, since only {available} GiB are available")
            continue
        folder = Path(f"{gib}").resolve()
        folder.mkdir()
        with Guest("6.12", folder, f"-M q35 -m {gib}G -mem-prealloc") as guest:
            guest.await_boot()
            capture = f"{TOOL} capture -q --process {guest.pid} --read-memory -o out --duration"
            following = (cpu_of(f"{capture} 11") - cpu_of(f"{capture} 1")) / 10
            with guest.stopped():
                seconds, mib = measure(f"{capture} 0", runs=5)
                cpu, scan = cpu_of(f"{capture} 0"), read_all(guest.pid, gib << 30)
        print(
            f"{gib:2} GiB, all touched: {seconds:.2f} s, {cpu:.2f} s of CPU, {mib:.1f} MiB;"
            f" {scan / seconds:.0f} times as fast as reading it once; following takes {following:.1%} of a CPU",
            flush=True,
        )
