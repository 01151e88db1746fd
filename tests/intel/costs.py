"""What profiling takes from a guest that does fixed work. The clock counts instructions, so these figures repeat.

The host has one CPU, so the guest also waits for all that perf and virt-perf do. A host with a CPU to spare takes only
the rest from it, which is the cost on the vCPU. That includes the agent.
"""

import re
import shlex
from typing import NamedTuple

import pytest

# Each takes about a second. The second kind makes an exit in each round.
ROUNDS = {"quiet": 28400, "exiting": 26200}
# Prints how long the work took, and how much of that the vCPU waited. The serial port makes it wait for QEMU, so the
# wait is read after the guest's last word before the work, and at its first character afterwards.
WORK = """vcpu=$(dirname $(grep -l /KVM /proc/$(<web.pid)/task/*/comm))/schedstat
    echo 'echo ready; sleep 0.05; work {kind} {rounds}' >web.in
    read -r _ <web.out; sleep 0.02; read -r _ before _ <$vcpu
    read -rn 1 digit <web.out; read -r _ after _ <$vcpu
    echo work $digit$(await_guest web) $((after - before))
"""
# virt-perf first reads the symbols of the guest's kernel, and within two intervals those of a program that it has
# sampled. That is no part of its steady cost.
SETTLE = "guest web 'work quiet 6000 >/dev/null'; sleep {}\n"
WATCH = """rm -rf kept metrics; virt-perf {command} >watch.log 2>&1 &
    until {ready}; do kill -0 $!; sleep 0.5; done
    {work}
    kill $!; wait $! || true; cat watch.log"""


class Cost(NamedTuple):
    """The percent that each kind of work slows by on the vCPU, and that both slow by in all."""

    quiet: float
    exiting: float
    in_all: float


def work(seconds):
    return "".join(WORK.format(kind=kind, rounds=rounds * seconds // len(ROUNDS)) for kind, rounds in ROUNDS.items())


def times(printed, seconds):
    """How long each kind was on the vCPU, and how long both took, for one second of work."""
    (quiet, first), (exiting, second) = (
        map(int, pair) for pair in re.findall(r"^work (\d+) (\d+)$", printed, re.MULTILINE)
    )
    return [ns / seconds for ns in (quiet - first, exiting - second, quiet + exiting)]


@pytest.fixture(scope="module")
def unwatched(booted):
    """A guest that has just booted still has work of its own, so this waits for two runs that agree."""
    booted.calm()
    runs = [times(booted.run(work(1)), 1)]
    while len(runs) < 2 or runs[-1] != pytest.approx(runs[-2], rel=0.001):
        assert len(runs) < 6, runs
        runs.append(times(booted.run(work(1)), 1))
    return runs[-1]


@pytest.fixture
def cost(unwatched, record_property):
    def of(command, printed, seconds):
        found = Cost(*(100 * (ns / plain - 1) for ns, plain in zip(times(printed, seconds), unwatched, strict=True)))
        record_property(
            f"cost of {command}", ", ".join(f"{key} {value:.2f}%" for key, value in found._asdict().items())
        )
        assert min(found) > -0.1
        return found

    return of


def record(host, cost, options, first=""):
    printed = host.run(f"virt-perf record -q {options} -- bash -c {shlex.quote(f'{first}{work(1)}')}")
    return cost(f"record {options}", printed, 1)


def test_monitor_keeps_to_its_budget(host, cost):
    """The work covers one interval."""
    ready = "grep -qs 'recording into' watch.log"
    steps = f"sleep 4; {SETTLE.format(11)}{work(5)}grep -q 'guest_named.* 1$' metrics"
    printed = host.run(WATCH.format(command="monitor --all -o kept --metrics metrics", ready=ready, work=steps))
    found = cost("monitor --all", printed, 5)
    assert max(found.quiet, found.exiting) < 0.25
    assert found.in_all < 0.5


def test_top_keeps_to_its_budget(host, cost):
    ready = "grep -q '^web .* all$' watch.log"
    printed = host.run(WATCH.format(command="top --all", ready=ready, work=SETTLE.format(5) + work(2)))
    found = cost("top --all", printed, 2)
    assert max(found.quiet, found.exiting) < 0.25
    assert found.in_all < 2.5


def test_record_keeps_to_its_budget(host, cost):
    found = record(host, cost, "--all", SETTLE.format(2))
    assert max(found.quiet, found.exiting) < 1.5
    assert found.in_all < 4


def test_tracing_costs_by_the_exit(host, cost):
    found = record(host, cost, "--exits")
    assert found.exiting > 2 * found.quiet
    assert found.quiet < 5


def test_sampling_costs_by_the_sample(host, cost):
    """No guest is chosen, so no agent works."""
    low, usual, high = (record(host, cost, f"-B -F {rate}").quiet for rate in (249, 999, 4000))
    assert (high - usual) / (4000 - 999) == pytest.approx((usual - low) / (999 - 249), rel=0.2)
    assert 0 < usual < 1
