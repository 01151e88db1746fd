"""Records guests that are already saturated. The file's name keeps it out of every run but ./dev lab field."""

import collections
import itertools
import os
import re
import subprocess
from typing import NamedTuple

import pytest

from field import builds
from field.machines import ADDRESSES, GUESTS
from support import judge

WORK = "/root/field-test"
PROFILE = f"{WORK}/perf.data"
RECORD = "record --all -- sleep 5"
# The tool deletes the raw recording, so this stand-in for perf keeps a link to it.
KEPT = "/root/field-test-raw"
KEEP_RAW = f"""#!/bin/bash
perf "$@"
status=$?
while [ $# -gt 0 ]; do [ "$1" = -o ] && ln -f "$2" {KEPT}/perf.data; shift; done
exit $status
"""
# Profiles are in this clock.
NOW = "python3 -Sc 'import time; print(time.clock_gettime_ns(time.CLOCK_MONOTONIC_RAW))'"
# The profile is renamed into place, which sets this time.
WRITTEN = (
    "python3 -Sc 'import os, time; "
    f'print(os.stat("{PROFILE}").st_ctime_ns - time.time_ns() + time.clock_gettime_ns(time.CLOCK_MONOTONIC_RAW))\''
)
PROGRAMS = {"web": {"nginx", "wrk"}, "db": {"postgres", "pgbench"}}
# The agent loads these for its clock, and they are gone when the guest's kallsyms is read.
CLOCK_MODULES = ("[ptp]", "[ptp_kvm]", "[pps_core]")
OUR_FILES = "find / /run /run/lock /tmp /dev /dev/shm -xdev {} -name '*virt-perf*' -print | sort -u"
GUEST_STATE = {
    "files": OUR_FILES.format("-path /usr -prune -o"),
    "processes": "pgrep -l virt-perf || true",
    "modules": "cut -d ' ' -f 1 /proc/modules | sort",
    "ports": "ls /dev/virtio-ports",
}
HOST_STATE = {
    # The builds are in /opt, and perf's cache of build-ids is meant to last.
    "files": OUR_FILES.format(r"\( -path /usr -o -path /opt -o -path /root \) -prune -o"),
    "processes": "pgrep -l 'virt-perf|^perf$' || true",
    "domains": f"for name in {' '.join(GUESTS)}; do virsh -q dumpxml $name; virsh -q dumpxml --inactive $name; done",
    "sockets": "find /run/libvirt/qemu -type s | sort",
    # After an unplug, libvirt writes the profile anew. It then lists the console's terminal, and omits two rules that a
    # running VM can spare: the common abstraction allows the tap device, and userfaultfd serves incoming migration.
    # libvirt 12 also narrows the rules for the VM's own two directories to the files in them.
    "AppArmor profiles": "grep -hvE '/dev/(pts/|net/tun|userfaultfd)|/libvirt/qemu/(channel/|domain-)' "
    "/etc/apparmor.d/libvirt/libvirt-*",
}


class Recording(NamedTuple):
    messages: str
    started: int
    written: int
    ended: int
    samples: list
    left_behind: list
    denials: list
    disorder: tuple  # of the raw recording, and of the profile

    def times(self):
        first, last = (pick(sample.time for sample in self.samples) for pick in (min, max))
        before, profile, end = (ns / 1e9 for ns in (first - self.started, self.written - last, self.ended - last))
        return f"{before:.1f} s to the first sample; from the last, {profile:.1f} s to the profile and {end:.1f} s to the end"


def state(lab):
    """All that a run has to leave as it was, as sets of lines."""
    found = {}
    for machine in ADDRESSES:
        parts = HOST_STATE if machine == "host" else GUEST_STATE
        texts = lab.output(machine, "; echo @; ".join(parts.values())).split("@\n")
        found |= {f"{machine}'s {part}": set(text.splitlines()) for part, text in zip(parts, texts, strict=True)}
    return found


def denials(lab):
    script = "journalctl --sync; journalctl -b -o short-monotonic _TRANSPORT=kernel + _TRANSPORT=audit"
    lines = (f"{machine}: {line}" for machine in ADDRESSES for line in lab.output(machine, script).splitlines())
    return {line for line in lines if 'apparmor="DENIED"' in line}


def disorder_of(perf, path, *options):
    """Whether perf warns of the order, and the times of the samples that it shows after a later one."""
    command = [perf, "script", "-fG", "--ns", "-i", path, "-F", "time,ip", *options]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    times = [int(time.replace(".", "")) for time in re.findall(r"\d+\.\d+", done.stdout)]
    assert times, f"{path} has no samples"
    late = {time for time, latest in zip(times, itertools.accumulate(times, max), strict=True) if time < latest}
    return "out of order" in done.stderr, late


def record(lab, command, perf):
    before, denied_before = state(lab), denials(lab)
    # A warm cache of symbols would spare the second build work that the first one did.
    lab.output("host", f"rm -rf {WORK} {KEPT} /root/.debug; mkdir {WORK} {KEPT}")
    lab.output("host", f"cat >{KEPT}/keep-raw; chmod +x {KEPT}/keep-raw", input=KEEP_RAW)
    command = f"PERF={KEPT}/keep-raw {command}"
    lab.start_loads()
    try:
        printed = lab.output("host", f"cd {WORK}; set +e; {NOW}; {command} {RECORD} 2>&1; echo $?; {NOW}")
    finally:
        lab.stop_loads()
    started, *messages, status, ended = printed.splitlines()
    assert status == "0", printed
    changes = []
    for part, lines in state(lab).items():
        changes += [f"{part} gained {line.strip()}" for line in sorted(lines - before[part])]
        changes += [f"{part} lost {line.strip()}" for line in sorted(before[part] - lines)]
    changes += [f"{WORK} gained {name}" for name in lab.output("host", f"ls -A -I perf.data {WORK}").split()]
    samples = judge.samples(PROFILE, perf=perf, in_order=False)
    disorder = disorder_of(perf, f"{KEPT}/perf.data", "--guest-code"), disorder_of(perf, PROFILE)
    written = int(lab.output("host", WRITTEN))
    denied = sorted(denials(lab) - denied_before)
    return Recording("\n".join(messages), int(started), written, int(ended), samples, changes, denied, disorder)


@pytest.fixture(scope="module")
def recording(lab, host_perf):
    return record(lab, "virt-perf", host_perf)


def samples_of(lab, recording, name):
    pid = int(lab.output("host", f"cat /run/libvirt/qemu/{name}.pid"))
    return [sample for sample in recording.samples if sample.machine == pid]


def kernel_verdicts(lab, recording, name):
    lasting = [sample for sample in samples_of(lab, recording, name) if sample.file not in CLOCK_MODULES]
    return judge.kernel_verdicts(lasting, lab.output(name, "cat /proc/kallsyms"))


@pytest.mark.parametrize("name", GUESTS)
def test_libvirt_confines_the_guest(lab, name):
    def of_qemu(command):
        return lab.output("host", f"cd /proc/$(cat /run/libvirt/qemu/{name}.pid); {command}").strip()

    label = of_qemu("cat attr/current")
    assert label.startswith("libvirt-")
    assert label.endswith("(enforce)")
    assert "/dev/net/tun rw" in lab.output("host", "cat /etc/apparmor.d/abstractions/libvirt-qemu")
    assert of_qemu("stat -c %U .") == "libvirt-qemu"
    assert of_qemu("readlink ns/mnt") != of_qemu("readlink /proc/1/ns/mnt")
    assert "/machine.slice/" in of_qemu("cat cgroup")


@pytest.mark.parametrize("name", GUESTS)
def test_kernel_samples_are_named(lab, recording, name, report):
    verdicts = kernel_verdicts(lab, recording, name)
    report(f"{name}: kernel samples {dict(verdicts)}")
    assert verdicts["right"] >= 0.99 * verdicts.total() > 100
    assert verdicts["wrong"] == 0


@pytest.mark.parametrize("name", GUESTS)
def test_samples_have_their_processes(lab, recording, name, report):
    comms = collections.Counter(s.comm.removeprefix(f"{name}/") for s in samples_of(lab, recording, name))
    report(f"{name}: {comms.total()} samples, by process {dict(comms.most_common(6))}")
    assert PROGRAMS[name] <= comms.keys()
    assert sum(comms[program] for program in PROGRAMS[name]) > comms.total() / 2


def test_the_profile_is_as_well_ordered_as_the_raw_recording(recording, report):
    """When the emulator stalls one of the host's CPUs, perf's own recording has records out of order."""
    (raw_warns, raw_late), (warns, late) = recording.disorder
    report(f"samples out of order: {len(raw_late)} in the raw recording, {len(late)} in the profile")
    assert late <= raw_late
    assert raw_warns or not warns


def test_apparmor_denies_nothing(recording):
    assert not recording.denials, "\n".join(recording.denials)


def test_nothing_is_left_behind(recording):
    assert not recording.left_behind, "\n".join(recording.left_behind)


def test_the_samples_span_the_workload(lab, recording, host_perf, report):
    report(f"{recording.messages}\nthis build: {recording.times()}")
    if other := os.environ.get("VIRT_PERF_FIELD_AGAINST"):
        builds.install(lab, other, "virt-perf-other")
        theirs = record(lab, "virt-perf-other", host_perf)
        named = {name: dict(kernel_verdicts(lab, theirs, name)) for name in GUESTS}
        report(f"{theirs.messages}\n{other}: {theirs.times()}; kernel samples {named}")
    times = [sample.time for sample in recording.samples]
    assert recording.started < min(times) < max(times) - 4.9e9 < max(times) < recording.ended
