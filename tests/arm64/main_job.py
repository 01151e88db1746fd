"""The main job on arm64 and a PMU. The file's name keeps it out of every run but ./dev lab arm64."""

import collections
import hashlib
import json
import re

import pytest

from arm64.machine import Arm64Host, known_programs
from support import judge

SPIN = "keep alpha 600000; keep beta 600000 naps; keep chroot /jail /bin/alpha 600000"
TRAMPOLINE = 0xFFFFFBFFF0000000


@pytest.fixture(scope="module")
def host(tmp_path_factory):
    with Arm64Host(tmp_path_factory.mktemp("lab")) as host:
        host.start_guest()
        host.run("guest web 'compress_with lz4'")
        yield host


def record(host, load, options="", seconds=6):
    """Returns what it says, and the guest's samples."""
    work = f"guest web '{load}; sleep {seconds}; calm'"
    said = host.run(f'virt-perf record --all -F 499 {options} -- bash -c "{work}"')
    return said, [s for s in judge.samples(host.fetch("perf.data"), portable=True) if s.comm.startswith("web/")]


def save_kallsyms(host, name):
    """The guest's serial port is too slow for it, and takes only its checksum."""
    host.run(
        f"virt-perf capture -q --all --duration 0 -o capture; virt-perf show capture --kallsyms web >/run/out/{name}"
    )
    text = (host.folder / name).read_bytes()
    # Local labels hold control characters, which virt-perf replaces.
    assert hashlib.md5(text).hexdigest() in host.run("guest web 'tr \"\\001\\002\" ?? </proc/kallsyms | md5sum'")
    return text.decode()


def judge_kernel(host, found, record_property, what):
    outside = [s for s in found if s.ip < TRAMPOLINE]
    verdicts = judge.kernel_verdicts(outside, save_kallsyms(host, "kallsyms"))
    record_property(what, f"{dict(verdicts)}, and {len(found) - len(outside)} in the trampoline")
    assert verdicts["right"] >= 0.99 * verdicts.total() > 100
    assert verdicts["wrong"] == 0
    assert any(s.symbol.startswith("LZ4_") for s in found)
    assert {s.symbol for s in found if s.ip >= TRAMPOLINE} <= {"[unknown]"}


def test_an_agent_names_kernel_modules_and_programs_on_cycles(host, here, record_property):
    said, found = record(host, f"{SPIN}; keep compress", "-e cycles:HG", seconds=12)
    record_property("record", said)
    assert "deployed by qemu-ga" in said
    assert "clock: ptp_kvm" in said
    assert {s.event for s in found} == {"cycles:HG"}
    judge_kernel(host, found, record_property, "kernel samples")
    users = judge.spinner_verdicts(found, known_programs())
    record_property("user samples", str(dict(users)))
    assert users["right"] >= 0.99 * users.total() > 100
    assert users["wrong"] == 0


def test_shares_equal_those_of_perf_report(host):
    """The periods vary, since the kernel steers them towards the frequency."""
    script = host.run("perf script -F period,comm 2>/dev/null")
    theirs = collections.Counter()
    for comm, period in re.findall(r"^ *(.*?) +(\d+) *$", script, re.MULTILINE):
        theirs[comm] += int(period)
    assert len(set(re.findall(r"\d+ *$", script, re.MULTILINE))) > 10
    report = host.run("perf report --stdio -q -s comm -F period,comm 2>/dev/null")
    in_guest = sum(int(period) for period in re.findall(r"^ *(\d+) +web/", report, re.MULTILINE))
    (row,) = json.loads(host.run("virt-perf summary -q --json"))
    assert row["period"]["guest_kernel"] + row["period"]["guest_user"] == in_guest > 0
    folded = host.run("virt-perf export -q --format folded --weight period -o /dev/stdout")
    ours = collections.Counter()
    for stack, weight in re.findall(r"^(.*) (\d+)$", folded, re.MULTILINE):
        ours["/".join(stack.split(";")[:2])] += int(weight)
    assert ours.total() == theirs.total()
    assert [ours["web/alpha"], ours["web/beta"]] == [theirs["web/alpha"], theirs["web/beta"]]


def test_stacks_without_frame_pointers(host, here, record_property):
    record(host, "(frames deep 15000 &)", "--guest-stacks", seconds=20)
    folded = host.run("virt-perf export -q --format folded --event guest-stacks --weight samples -o /dev/stdout")
    stacks = collections.Counter()
    for stack, count in re.findall(r"^web;frames;(.*) (\d+)$", folded, re.MULTILINE):
        kind = "vdso" if stack.startswith("[cut];__kernel_") else "whole" if stack.startswith("_start") else "cut"
        stacks[kind] += int(count)
    record_property("stacks", str(dict(stacks)))
    # The vDSO has no unwind tables, and the emulator's speed decides how many samples fall in it.
    assert stacks["whole"] >= 0.99 * (stacks["whole"] + stacks["cut"]) > 50


def test_exits_have_their_reasons(host, here, record_property):
    record(host, "keep beta 600000 naps; keep echo >/dev/console", "--exits", seconds=3)
    record_property("exits", host.run("virt-perf exits"))
    rows = json.loads(host.run("virt-perf exits -q --json"))
    assert {"irq", "wfx", "dabt_low"} <= {row["reason"].lower() for row in rows}
    (row,) = json.loads(host.run("virt-perf summary -q --json"))
    assert row["vcpu_source"] == "trace"
    assert row["vcpu_ns"]["guest"] > row["vcpu_ns"]["host"] > 0


def test_by_default_two_counters_tell_the_hosts_work_from_the_guests(host, here):
    said, _ = record(host, "keep beta 600000 naps", "--kernel-only", seconds=3)
    (row,) = json.loads(host.run("virt-perf summary -q --json"))
    assert row["period"]["guest_user"] > 0
    assert row["period"]["vcpu_host"] > 0
    assert row["time_ns"]["total"] == pytest.approx(row["vcpu_ns"]["guest"] + row["vcpu_ns"]["host"], rel=0.25)
    assert "inside KVM_RUN" not in said


def test_ram_names_the_kernel_and_its_modules(host, here, record_property):
    said, found = record(host, "keep compress", "--no-deploy --read-memory")
    assert "reached through its RAM" in said
    judge_kernel(host, found, record_property, "kernel samples from RAM")


def test_symbols_of_another_boot_are_refused(host, here):
    save_kallsyms(host, "first")
    # QEMU keeps the seed of KASLR across a reset, so only a new QEMU moves the kernel.
    host.run("busybox killall qemu-system-aarch64; while busybox pidof qemu-system-aarch64; do sleep 1; done")
    host.start_guest()
    save_kallsyms(host, "second")
    host.run("perf record -qa -e cycles:HG -o raw -- bash -c \"guest web 'find /sys >/dev/null'\"")
    said = host.run("virt-perf inject -i raw -o out --guestkallsyms /run/out/first")
    assert "another boot" in said
    assert " 0 named" in said
    said = host.run("virt-perf inject -i raw -o out --guestkallsyms /run/out/second")
    assert "another boot" not in said
    assert " 0 named" not in said
