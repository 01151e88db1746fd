"""Makes the guest slow in the ways that one CPU allows, or leaves it healthy, and checks the findings."""

import json

import pytest

BUSY = "alpha 600000"
# The guest's load, the finding of a plain recording, that of a traced one, and words of the latter.
CAUSES = {
    "timers": ("cause timers", "exits", "timer_storm", "to write MSR 0x6e0 (TSC deadline)"),
    "cpuids": ("cause cpuids", "exits", "exits", "for the CPUID instruction"),
    "device": ("cause device", "emulated_device", "emulated_device", "(serial port)"),
}


def kinds(row):
    return [finding["kind"] for finding in row["findings"]]


def exits_a_second(row):
    """Of running time, since the one CPU is also the profiler's."""
    return row["exits"] * 1e9 / (row["vcpu_ns"]["guest"] + row["vcpu_ns"]["host"])


@pytest.fixture
def summary(host, record_property, request):
    def of(said):
        record_property(request.node.name, "\n" + said[said.index("vCPU time") :])
        (row,) = host.report("summary")
        return row

    return of


@pytest.mark.parametrize("options", ["", "--exits --guest-stacks"], ids=["plain", "traced"])
@pytest.mark.parametrize("load", [None, BUSY], ids=["idle", "busy"])
def test_a_healthy_guest_has_no_finding(host, summary, load, options):
    """The agent and virt-perf's own start take much of the one CPU."""
    assert kinds(summary(host.record(f"--all {options}", load, seconds=1.5))) == []


@pytest.mark.parametrize("cause", CAUSES)
def test_the_planted_cause_is_the_only_finding(host, summary, cause):
    """These recordings leave out the names, which take most of the time."""
    load, plain, traced, words = CAUSES[cause]
    assert kinds(summary(host.record("-B", load, seconds=0.5))) == [plain]
    row = summary(host.record("-B --exits", load, seconds=0.5))
    assert kinds(row) == [traced]
    assert words in row["findings"][0]["text"]


@pytest.mark.parametrize("options", ["", "--exits"], ids=["plain", "traced"])
def test_a_busy_host_program_is_blamed(host, summary, options):
    both = f"guest web 'keep {BUSY}'; hog 1000; guest web calm"
    row = summary(host.run(f'virt-perf record -B {options} -- bash -c "{both}"'))
    assert kinds(row) == ["neighbour"]
    assert "host/hog" in row["findings"][0]["text"]
    assert "vcpupin" not in row["findings"][0]["text"]


@pytest.mark.parametrize(("load", "findings"), [(BUSY, []), ("cause timers", ["exits"])], ids=["busy", "timers"])
def test_record_and_top_agree(host, load, findings, record_property):
    """They sample at different rates, and each sample of a guest is an exit. Those would double a healthy guest's."""
    host.record("-B", load, seconds=1)
    (recorded,) = host.report("summary --time 20%-80%")
    lines = host.run(f"guest web '({load} &)'; virt-perf top -q --count 2 --interval 0.6 --json")
    (watched,) = json.loads(lines.splitlines()[-1])
    record_property("exits a second", f"{exits_a_second(recorded):.0f} in record, {exits_a_second(watched):.0f} in top")
    assert exits_a_second(recorded) == pytest.approx(exits_a_second(watched), rel=0.15)
    assert kinds(recorded) == kinds(watched) == findings
