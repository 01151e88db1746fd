"""Names and stacks of programs as Debian ships them. The file's name keeps it out of every run but ./dev lab field."""

import pytest

from support import judge
from support.stacks import stacks_by_comm

PROFILE = "/root/programs.data"
HOT_PYTHON = """def hot_loop():
    while True:
        sum(i * i for i in range(100))

hot_loop()
"""
PROGRAMS = ["web/nginx", "db/postgres", "web/python3"]


@pytest.fixture(scope="module")
def profile(lab):
    lab.output("web", "cat >/tmp/hot.py; systemd-run -q -u hot python3 -X perf /tmp/hot.py", input=HOT_PYTHON)
    lab.output("web", "until grep -qs hot_loop /tmp/perf-*.map; do sleep 1; done")
    lab.start_loads()
    try:
        # Emulation makes each stack so costly that the agent takes few, so it gets more time.
        said = lab.output("host", f"virt-perf record --all --stack-rate 19 -F 99 -o {PROFILE} -- sleep 90 2>&1")
    finally:
        lab.stop_loads()
        lab.output("web", "systemctl stop hot; rm /tmp/hot.py /tmp/perf-*.map")
    return "\n".join(line for line in said.splitlines() if not line.endswith("..."))


@pytest.fixture(scope="module")
def samples(profile, host_perf):
    return [s for s in judge.samples(PROFILE, perf=host_perf) if not s.event.startswith("guest-stacks")]


@pytest.fixture(scope="module")
def stacks(profile, host_perf):
    return stacks_by_comm(PROFILE, perf=host_perf)


@pytest.mark.parametrize("comm", PROGRAMS)
def test_user_samples_fall_in_a_function(profile, samples, comm, report):
    symbols = [s.symbol for s in samples if s.comm == comm and not s.ip >> 63]
    found = len(symbols) - symbols.count("[unknown]")
    report(f"{comm}: {found} of {len(symbols)} user samples are in a function")
    assert found >= 0.99 * len(symbols) > 20, profile


@pytest.mark.parametrize("comm", PROGRAMS)
def test_stacks_reach_the_programs_entry(profile, stacks, comm, report):
    # A stripped program's _start has no name, but only it calls this.
    whole = sum(any(frame.startswith("__libc_start_main") for frame in stack[-2:]) for stack in stacks[comm])
    report(f"{comm}: {whole} of {len(stacks[comm])} stacks reach its entry")
    assert whole >= 0.95 * len(stacks[comm]) > 20, profile


def test_a_hot_python_function_has_its_name(stacks, report):
    found = sum(any("py::hot_loop" in frame for frame in stack) for stack in stacks["web/python3"])
    report(f"{found} of {len(stacks['web/python3'])} Python stacks have hot_loop")
    assert found >= 0.95 * len(stacks["web/python3"]) > 20
