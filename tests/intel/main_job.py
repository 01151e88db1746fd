"""The main job on Intel's VMX: names, stacks, exits, a guest's RAM, and top."""

import collections
import re

from support import judge

SPIN = "keep alpha 600000; keep beta 600000 naps; keep chroot /jail /bin/alpha 600000"
CPUIDS = 3000


def record(host, options, steps):
    """Returns what it says, and the guest's samples."""
    said = host.run(f"virt-perf record --all {options} -- bash -c \"guest web '{steps}'\"")
    return said, [s for s in judge.samples(host.fetch("perf.data"), portable=True) if s.comm.startswith("web/")]


def judge_kernel(host, found, record_property, what):
    # The clock's modules were there only during the recording.
    lasting = [s for s in found if s.file not in ("[ptp]", "[ptp_kvm]", "[pps_core]")]
    verdicts = judge.kernel_verdicts(lasting, host.kallsyms())
    record_property(what, str(dict(verdicts)))
    assert verdicts["right"] >= 0.99 * verdicts.total() > 100
    assert verdicts["wrong"] == 0
    assert any(s.file == "[lz4_compress]" for s in found)


def test_a_plain_record_names_an_unprepared_guest(host, record_property):
    host.end_agent()
    said, found = record(host, "", f"{SPIN}; keep compress; sleep 3; calm")
    assert "deployed by qemu-ga" in said
    assert "clock: ptp_kvm" in said
    judge_kernel(host, found, record_property, "kernel samples")
    users = judge.spinner_verdicts(found)
    record_property("user samples", str(dict(users)))
    assert users["right"] >= 0.99 * users.total() > 100
    assert users["wrong"] == 0
    assert {s.file for s in found if s.symbol == "spin_jailed"} == {"/jail/bin/alpha"}
    assert sum(s.symbol != "[unknown]" for s in found) >= 0.99 * len(found)


def test_ram_names_the_kernel_and_its_modules(host, record_property):
    host.end_agent()
    said, found = record(host, "--no-deploy --read-memory --kernel-only", "keep compress; sleep 1; calm")
    assert "reached through its RAM" in said
    judge_kernel(host, found, record_property, "kernel samples from RAM")


def test_stacks_are_whole_and_exits_have_their_code(host, record_property):
    said, _ = record(host, "--exits --guest-stacks", f"load chain 1500; load cpuid {CPUIDS}")
    folded = host.run("virt-perf export -q --format folded --event guest-stacks --weight samples -o /dev/stdout")
    stacks = collections.Counter()
    for stack, count in re.findall(r"^web;load;(.*chain_inner) (\d+)$", folded, re.MULTILINE):
        whole = re.fullmatch("_start;.*;main;chain;repeat;chain_outer;chain_middle;chain_inner", stack)
        stacks["whole" if whole else stack] += int(count)
    record_property("stacks", str(dict(stacks)))
    assert stacks["whole"] == stacks.total() > 50

    exits = host.report("exits")
    assert [
        (row["process"], row["count"]) for row in exits if (row["reason"], row["function"]) == ("CPUID", "cpuid_loop")
    ] == [("load", CPUIDS)], said
    assert {"EXTERNAL_INTERRUPT", "MSR_WRITE", "PREEMPTION_TIMER", "IO_INSTRUCTION"} <= {row["reason"] for row in exits}
    assert {row["reason"] for row in exits if row["halt"]} == {"HLT"}
    (row,) = host.report("summary")
    assert row["vcpu_source"] == "trace"
    assert row["vcpu_ns"]["guest"] > row["vcpu_ns"]["host"] > 0


def test_top_follows_the_guest_and_gives_it_its_time(host):
    table = host.run("""virt-perf top --all --interval 1 >top.log &
        until grep -q '^web .* all$' top.log; do kill -0 $!; sleep 0.5; done
        guest web 'alpha 2200'; cat top.log; kill $!; wait $! || true""")
    header, row = (re.findall(rf"^{start} .*", table, re.MULTILINE)[-1].split() for start in ("VM", "web(?= +\\d)"))
    last = dict(zip(header, row, strict=True))
    assert last["NAMES"] == "all", table
    assert float(last["GUEST"].rstrip("%")) > 90, table
