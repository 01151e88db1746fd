"""What stock perf shows of a profile."""

import bisect
import collections
import functools
import re
import subprocess
from typing import NamedTuple

from support import programs

LINE = re.compile(
    r"(?:VM: *(\d+) +VCPU: *(\d+))? *(.*?) +(-?\d+)/(-?\d+) +(\d+)\.(\d{9}): +(\S+): +([0-9a-f]+) (.*?) \((.*)\)"
)


class Sample(NamedTuple):
    machine: int
    vcpu: int
    comm: str
    pid: int
    tid: int
    time: int
    event: str
    ip: int
    symbol: str
    file: str


def run_perf(*arguments, perf="perf", in_order=True, **options):
    done = subprocess.run(
        [perf, *map(str, arguments)], capture_output=True, text=True, errors="replace", check=False, **options
    )
    assert done.returncode == 0, done.stderr
    assert "out of order" not in done.stderr or not in_order, done.stderr
    assert "unprocessable" not in done.stderr
    return done.stdout


def samples(profile, *options, perf="perf", portable=False, in_order=True):
    """With `portable`, perf's cache is the one inside the profile."""
    cache = ["--buildid-dir", f"{profile}/.debug"] if portable else []
    fields = "machine_pid,vcpu,comm,pid,tid,time,event,ip,sym,dso"
    found = []
    for line in run_perf(
        *cache, "script", "-f", "-G", "--ns", "-i", profile, "-F", fields, *options, perf=perf, in_order=in_order
    ).splitlines():
        match = LINE.fullmatch(line.rstrip())
        assert match, line
        machine, vcpu, comm, pid, tid, seconds, nanoseconds, event, ip, symbol, file = match.groups()
        numbers = int(pid), int(tid), int(seconds + nanoseconds)
        found.append(Sample(int(machine or 0), int(vcpu or 0), comm, *numbers, event, int(ip, 16), symbol, file))
    return found


def names(profile, **options):
    return [sample.symbol for sample in samples(profile, **options)]


def times_and_addresses(profile, *options, perf="perf"):
    text = run_perf("script", "-f", "-G", "--ns", "-i", profile, "-F", "time,ip", *options, perf=perf)
    return sorted(" ".join(line.split()) for line in text.splitlines())


def verdict(symbol, truth):
    return "right" if symbol in truth else "unnamed" if symbol == "[unknown]" else "wrong"


@functools.lru_cache(maxsize=4)
def functions_in(kallsyms):
    """The names at each address, and those addresses in order."""
    at = collections.defaultdict(set)
    for address, kind, name, *_ in map(str.split, kallsyms.splitlines()):
        if kind in "tTwW":
            at[int(address, 16)].add(name)
    return at, sorted(at)


def kernel_verdicts(found, kallsyms):
    """Counts the kernel samples by what the guest's own kallsyms says of them."""
    at, starts = functions_in(kallsyms)
    return collections.Counter(
        verdict(s.symbol, at[starts[bisect.bisect(starts, s.ip) - 1]]) for s in found if s.ip >> 63
    )


def spinner_verdicts(found, folder=None):
    """Counts the samples in the spinners' slots. The jailed one runs under the name alpha."""
    counts = collections.Counter()
    for sample in found:
        for addresses, function in programs.slots(folder).items():
            if sample.machine and sample.ip in addresses:
                comm_fits = sample.comm.endswith(("/[guest]", "/beta" if function == "spin_beta" else "/alpha"))
                counts[verdict(sample.symbol, {function}) if comm_fits else "wrong"] += 1
    return counts
