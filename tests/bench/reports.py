"""flame and export beside perf script, and diff beside export, on profiles with call chains."""

import random
import struct
from array import array
from pathlib import Path

from bench.measure import measure
from support import examples
from support import perfdata as pd
from support import protocol as p
from support.paths import TOOL

FUNCTIONS, FUNCTION_SIZE, STACKS, THREADS, ROUND = 100_000, 64, 100_000, 200, 20_000
HOST_TEXT = 0xFFFFFFFFA0000000
IN_KERNEL, IN_USER = (1 << 64) - 128, (1 << 64) - 512
VMS = (100, 200)
CASES = {
    "perf script": "perf script -i profile",
    "export, folded": f"{TOOL} export -q --format folded -i profile -o out",
    "export, pprof": f"{TOOL} export -q --format pprof -i profile -o out",
    "flame": f"{TOOL} flame -q -i profile -o out",
}
DIFF_CASES = {
    "export, folded": CASES["export, folded"],
    "diff": f"{TOOL} diff -q profile later",
    "diff --json": f"{TOOL} diff -q profile later --json",
    "diff --flame": f"{TOOL} diff -q profile later --flame out",
}


def kallsyms(text):
    lines = "".join(f"{text + i * FUNCTION_SIZE:x} T function_{i}\n" for i in range(1, FUNCTIONS))
    return f"{text:x} T _text\n{lines}{text + FUNCTIONS * FUNCTION_SIZE:x} T _etext\n"


def call_chain(chance):
    """Callers first. Stacks share their beginnings, and differ more and more towards the leaf."""
    function, chain = 0, []
    for depth in range(chance.randrange(4, 20)):
        function = (function * 31 + 1 + chance.randrange(2 if depth % 3 else 1)) % FUNCTIONS
        chain.append(HOST_TEXT + function * FUNCTION_SIZE + 8)
    return chain


def different_chain(number):
    """Callers first. Each digit of the number chooses among ten callees, so no two numbers share a chain."""
    function, chain = 0, []
    for digit in f"{number:06}":
        for step in (int(digit), 0):
            function = (function * 31 + 1 + step) % FUNCTIONS
            chain.append(HOST_TEXT + function * FUNCTION_SIZE + 8)
    return chain


def samples(chance, chains):
    """A host's sample for each chain, and as many of guests."""
    recording = pd.Recording(pd.USUAL | pd.CALLCHAIN)
    for chain in chains:
        tid = chance.randrange(1000, 1000 + THREADS)
        recording.sample(chain[-1], 0, tid, tid, pd.KERNEL, pd.words(len(chain) + 1, IN_KERNEL, *chain[::-1]))
        ip = examples.TEXT + chance.randrange(FUNCTIONS // 10) * FUNCTION_SIZE
        recording.sample(ip, 0, chance.choice(VMS), rest=pd.words(2, IN_KERNEL, ip))
    return recording.records


def repeated_stacks(size):
    """Rounds of that many bytes, drawn from STACKS call chains."""
    chance = random.Random(1)
    records = samples(chance, (call_chain(chance) for _ in range(STACKS)))
    while size > 0:
        chosen = chance.choices(records, k=ROUND)
        size -= sum(map(len, chosen))
        yield chosen


def different_stacks(count, seed):
    """Rounds in which each of `count` call chains comes once."""
    chance = random.Random(seed)
    numbers = chance.sample(range(count), count)
    for first in range(0, count, ROUND // 2):
        yield samples(chance, map(different_chain, numbers[first : first + ROUND // 2]))


def write_recording(path, rounds):
    recording = pd.Recording(pd.USUAL | pd.CALLCHAIN)
    kernel = struct.pack("<iIQQQ", -1, 0, HOST_TEXT, FUNCTIONS * FUNCTION_SIZE, HOST_TEXT)
    kernel += pd.padded("[kernel.kallsyms]_text") + recording.trailer(0, 0, 0)
    recording.records.append(pd.record(pd.MMAP, pd.KERNEL, kernel))
    for tid in range(1000, 1000 + THREADS):
        recording.comm(tid, tid, f"program{tid % 4}")
    start, time = recording.as_file(), 10**9
    with Path(path).open("wb") as out:
        out.write(start)
        for records in rounds:
            for record in records:
                time += 1000
                out.write(record[:24] + array("Q", [time]).tobytes() + record[32:])
            out.write(pd.record(pd.FINISHED_ROUND, 0, b""))
        data_size = out.tell() - struct.unpack_from("<Q", start, 40)[0]
        out.seek(48)
        out.write(struct.pack("<Q", data_size))
    return time


def prepare(profile, rounds):
    end = write_recording("in.data", rounds)
    Path("host.kallsyms").write_text(kallsyms(HOST_TEXT))
    guest = [p.welcome(), p.clock(1, 1, 5000), *p.snapshot(kallsyms(examples.TEXT))]
    guest.append(p.heartbeat(end, p.SAME_KERNEL | p.LAST))
    Path("capture").write_bytes(p.capture_file(*([p.vm(pid, f"vm{pid}", 1), *guest] for pid in VMS)))
    measure(f"{TOOL} inject -q -i in.data -o {profile} --capture capture --kallsyms host.kallsyms")
    Path("in.data").unlink()


def run():
    prepare("profile", repeated_stacks(500 * 10**6))
    results = {name: measure(command, 1 if name == "perf script" else 3) for name, command in CASES.items()}
    print(f"{'500 MB':36}{'seconds':>8}{'MiB':>7}{'perf script /':>15}")
    for name, (seconds, peak) in results.items():
        print(f"{name:36}{seconds:8.2f}{peak:7.1f}{results['perf script'][0] / seconds:15.1f}", flush=True)

    for seed, profile in enumerate(("profile", "later")):
        prepare(profile, different_stacks(10**6, seed))
    results = {name: measure(command, 3) for name, command in DIFF_CASES.items()}
    export_seconds, export_peak = results["export, folded"]
    print(f"{'a million different stacks':36}{'seconds':>8}{'MiB':>7}{'/ export':>10}{'MiB / export':>14}")
    for name, (seconds, peak) in results.items():
        print(f"{name:36}{seconds:8.2f}{peak:7.1f}{seconds / export_seconds:10.1f}{peak / export_peak:14.1f}")
