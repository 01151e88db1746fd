"""Recordings of the Intel lab, whose guest sets its timer without end. ./dev lab intel recording makes them again."""

import collections
import json
import re
import tarfile
from pathlib import Path

import pytest

from intel.make_recording import ARCHIVE
from support import judge


@pytest.fixture(autouse=True)
def _recorded(here):
    with tarfile.open(ARCHIVE) as archive:
        archive.extractall()


def summary(tool):
    (row,) = json.loads(tool("summary -i out --json").stdout)
    return row


def test_the_guests_kernel_is_named_as_its_kallsyms_does(tool):
    tool("inject -i plain.data -o out --capture plain.capture")
    found = [sample for sample in judge.samples("out") if sample.machine]
    verdicts = judge.kernel_verdicts(found, Path("kallsyms").read_text())
    assert verdicts["right"] >= 0.99 * verdicts.total() > 1000
    assert verdicts["wrong"] == 0
    assert {sample.comm for sample in found if sample.symbol == "do_timerfd_settime"} == {"web/cause"}


def test_a_storm_that_no_sample_sees_on_the_host_is_found_by_its_rate(tool):
    """KVM handles these exits with interrupts off, where a clock cannot sample."""
    tool("inject -i plain.data -o out --capture plain.capture")
    row = summary(tool)
    assert row["samples"]["vcpu_host"] < 0.03 * row["samples"]["total"]
    assert row["exits"] * 1e9 / (row["vcpu_ns"]["guest"] + row["vcpu_ns"]["host"]) > 100_000
    assert [finding["kind"] for finding in row["findings"]] == ["exits"]


def test_a_trace_blames_the_timer(tool):
    tool("inject -i traced.data -o out")
    (finding,) = summary(tool)["findings"]
    assert finding["kind"] == "timer_storm"
    assert "MSR 0x6e0 (TSC deadline)" in finding["text"]


def test_exits_have_the_reasons_that_perf_prints(tool):
    tool("inject -i traced.data -o out")
    ours = collections.Counter()
    for row in json.loads(tool("exits -i out --json").stdout):
        ours[row["reason"]] += row["count"]
    script = judge.run_perf("script", "-f", "-i", "traced.data", "-F", "trace:event,trace", "-F", "sw:event")
    assert ours == collections.Counter(re.findall(r"kvm_exit:.*? reason (\w+)", script))
    assert {"MSR_WRITE", "EXTERNAL_INTERRUPT", "PREEMPTION_TIMER", "IO_INSTRUCTION", "HLT"} <= ours.keys()
