"""Recordings of a real KVM host with two guests, and the judge of what is made from them. make.py made them.

web runs the spinners on its second vCPU. db runs a module and a BPF program.
"""

import collections
import functools
import json
import re
import tarfile
from pathlib import Path
from typing import NamedTuple

from support import judge

ARCHIVE = Path(__file__).with_name("two-guests.tar.xz")
SAMPLE = re.compile(r" *(-?\d+)/(-?\d+) +(\S*) +(\d+)\.(\d{9}): +(\d+) +(\S+): +([0-9a-f]+)")
VCPU_NAME = re.compile(r"PERF_RECORD_COMM[^:]*: CPU (\d+)/KVM:\d+/(\d+)")


class Raw(NamedTuple):
    """A sample without its names. `key` finds it again in a profile."""

    key: tuple
    pid: int
    tid: int
    in_guest: bool
    period: int


def script(path, perf, fields, *options):
    return judge.run_perf("script", "-f", "--ns", "-i", path, "-F", fields, *options, perf=perf)


def raw_samples(path, perf, *options):
    found = []
    for line in script(path, perf, "pid,tid,misc,time,period,event,ip", "-G", *options).splitlines():
        pid, tid, mode, seconds, nanoseconds, period, event, ip = SAMPLE.match(line).groups()
        key = int(seconds + nanoseconds), event, int(ip, 16)
        found.append(Raw(key, int(pid), int(tid), "g" in mode.lower(), int(period)))
    return found


def by_key(samples):
    return {(sample.time, sample.event, sample.ip): sample for sample in samples}


def stacks(path, perf):
    """The addresses that perf shows for the samples of each time and event."""
    found = collections.defaultdict(set)
    # perf gives addr2line a second for inlined frames, so on a busy machine they come and go.
    text = script(path, perf, "time,event,ip", "--no-inline")
    for time, event, frames in re.findall(r"(\d+\.\d+): +(\S+):(.*(?:\n\t.*)*)", text):
        found[int(time.replace(".", "")), event].add(tuple(frames.split()))
    return found


def count_switches(path, perf):
    return script(path, perf, "time", "--show-switch-events").count("PERF_RECORD_SWITCH")


class Original(NamedTuple):
    """What perf shows of a recording before it is injected."""

    samples: list
    named: dict
    stacks: dict
    switches: int
    vcpus: dict


@functools.cache
def original_of(recording, perf):
    task_events = script(recording, perf, "tid", "--show-task-events")
    return Original(
        raw_samples(recording, perf, "--guest-code"),
        by_key(judge.samples(recording, perf=perf)),
        stacks(recording, perf),
        count_switches(recording, perf),
        {int(tid): int(number) for number, tid in VCPU_NAME.findall(task_events)},
    )


class Corpus:
    def __init__(self, folder):
        with tarfile.open(ARCHIVE) as contents:
            contents.extractall(folder)
        self.folder = folder / "two-guests"
        guests = json.loads((self.folder / "guests.json").read_text())
        self.web, self.db = guests["web"]["pid"], guests["db"]["pid"]
        # These are options of inject.
        self.with_kernels = f"--guestmount {self.folder}/guests"
        self.with_tasks = self.with_kernels + "".join(
            f" --guest-data {self.folder}/guests/{name}.data,{facts['pid']},{facts['guest_minus_host_ns']}"
            for name, facts in guests.items()
        )
        # The spinners are judged as they were compiled then.
        web = self.folder / f"guests/{self.web}"
        for name, place in (("alpha", "bin/alpha"), ("beta", "bin/beta"), ("jailed", "jail/bin/alpha")):
            (folder / name).symlink_to(web / place)
        self.spinners = folder

    def recording(self, case):
        return self.folder / f"host/{case}.data"

    def schedstat(self):
        """For each vCPU thread of the recording "traced": a span for --time, and the ns it ran and waited in that."""
        header = judge.run_perf("report", "-f", "--header-only", "-i", self.recording("traced"))
        real, raw = map(float, re.search(r"= ([\d.]+) \(TOD\) = ([\d.]+) ", header).groups())
        readings = collections.defaultdict(list)
        for time, path, run, wait in map(str.split, (self.folder / "schedstat").read_text().splitlines()):
            readings[int(path.split("/")[4])].append((float(time) - real + raw, int(run), int(wait)))
        return {tid: (f"{a[0]:.6f},{b[0]:.6f}", b[1] - a[1], b[2] - a[2]) for tid, (a, b) in readings.items()}

    def check(self, case, profile, perf, names_programs):
        original = original_of(self.recording(case), perf)
        before, found = original.samples, judge.samples(profile, perf=perf)
        assert sorted((s.key, s.period) for s in raw_samples(profile, perf)) == sorted(
            (s.key, s.period) for s in before
        )
        self.check_owners(original, by_key(found))
        old, new = original.stacks, stacks(profile, perf)
        assert not [s for s in before if not s.in_guest and not old[s.key[:2]] <= new[s.key[:2]]]
        assert not [s for s in before if s.in_guest and not any(new[s.key[:2]])]
        assert count_switches(profile, perf) == original.switches
        self.check_names([sample for sample in found if sample.machine], names_programs)

    def check_owners(self, original, after):
        """Guest samples go to their VM and vCPU, and the host's stay as they were."""
        before, vcpus = original.samples, original.vcpus
        assert {(s.pid, vcpus[s.tid], s.key) for s in before if s.in_guest} == {
            (s.machine, s.vcpu, key) for key, s in after.items() if s.machine
        }
        host = {s.key for s in before if not s.in_guest}
        assert {key: after[key] for key in host} == {key: original.named[key] for key in host}

    def check_names(self, found, names_programs):
        kernel = collections.Counter()
        for pid in (self.web, self.db):
            kallsyms = (self.folder / f"guests/{pid}/proc/kallsyms").read_text()
            kernel += judge.kernel_verdicts([s for s in found if s.machine == pid], kallsyms)
        assert kernel["right"] >= 0.995 * kernel.total() > 0
        assert kernel["wrong"] == 0
        spinners = judge.spinner_verdicts(found, self.spinners)
        assert spinners["wrong"] == 0
        assert spinners["right" if names_programs else "unnamed"] >= 0.99 * spinners.total() > 100
        # No other program was copied out of the guests.
        assert {s.symbol for s in found if s.machine == self.db and not s.ip >> 63} <= {"[unknown]"}
        runs_bpf = {s.comm.rpartition("/")[2] for s in found if re.fullmatch(r"bpf_prog_\w+_filter", s.symbol)}
        assert runs_bpf <= {"load", "[guest]"}
