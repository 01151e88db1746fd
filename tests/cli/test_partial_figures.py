"""Figures and findings where a recording tells more of one VM, thread or mode than of another."""

import json
import re
from pathlib import Path

import pytest

from support import perfdata as pd
from support import sampled_host as sampled
from support.fakes import now
from support.host_trace import CONTEXT_SWITCH, EXIT, IDLE, START
from support.sampled_host import DB, WEB, WEB_1, SampledHost, Thread
from support.tool import wait_until
from support.two_vms import SYSCALL, VCPU, WINDOW, inject, new_host

SECOND = 10**9
# The places of an event's flags in the recordings of these two hosts.
SAMPLED_FLAGS, TRACED_FLAGS = 104 + 8 + 40, 104 + 8 * 10 + 40
EXCLUDE_KERNEL = 1 << 5


def summary(tool):
    return {row["vm"]: row for row in json.loads(tool("summary --json").stdout)}


def compared(tool, level="vm"):
    rows = json.loads(tool("diff --json perf.data perf.data").stdout)
    return {row[level]: row["after"] for row in rows if row["level"] == level}


def flip(data, at, flag):
    return data[:at] + pd.words(int.from_bytes(data[at : at + 8], "little") ^ flag) + data[at + 8 :]


def without_counters(host, is_dropped):
    rows = [row for row in host.counters() if not is_dropped(row)]
    host.counters = lambda: rows
    return host


def set_timers(host, every, cost):
    for time in range(10, WINDOW - every, every):
        host.exit(time, VCPU, "msr", SYSCALL)
        host.trace(time + cost / 2, VCPU, "kvm_msr", write=1, ecx=0x6E0)
        host.enter(time + cost, VCPU)
    for time in range(5, WINDOW, 1000):
        host.sample(time, VCPU, ip=SYSCALL, mode=pd.GUEST_KERNEL)


@pytest.mark.parametrize("io_samples", [0, 5])
def test_diff_gives_the_hosts_unsampled_work_to_the_code_that_caused_it(tool, io_samples):
    host = new_host()
    host.switch(-10, VCPU)
    set_timers(host, 100, 40)
    host.name((100, 110), "IO io1")
    for i in range(io_samples):
        host.sample(1000 * i, (100, 110), cpu=3)
    inject(tool, host)
    web, function = compared(tool)["web"], compared(tool, "function")["do_syscall_64"]
    assert (web["guest_percent"], web["host_percent"]) == pytest.approx((60, 40 + io_samples), rel=0.01)
    assert function["host_percent"] == pytest.approx(function["guest_percent"] * 40 / 60, rel=0.01)


def test_diff_gives_no_zeros_for_a_vm_that_has_no_counters(tool):
    without_counters(SampledHost([WEB, DB, sampled.BACKUP], waits={WEB: 0}), lambda row: row["pid"] == DB.pid).inject(
        tool
    )
    rows = compared(tool)
    assert rows["web"]["waiting_percent"] == pytest.approx(66.7, rel=0.01)
    for unknown in ("vm-200", "host"):
        assert (rows[unknown]["waiting_percent"], rows[unknown]["exits_per_second"]) == (None, None)


def test_a_vm_on_cpus_without_samples_has_no_sampled_figures(tool):
    web = SampledHost([DB], [WEB], sampled=[0]).inject(tool)["web"]
    assert (web["agent_ns"], compared(tool)["web"]["guest_percent"]) == (None, None)


def test_diff_gives_no_time_on_the_host_where_arm64_hides_it(tool):
    SampledHost([WEB, WEB.at(0)], arch="aarch64").inject(tool, counters=False)
    assert compared(tool)["web"]["host_percent"] is None


def test_a_mode_that_the_event_leaves_out_has_no_share(tool):
    host = SampledHost([WEB.at(0x400000)], cycles=True)
    data = flip(host.recording(), SAMPLED_FLAGS, EXCLUDE_KERNEL)
    host.recording = lambda: data
    host.inject(tool)
    assert re.search(r"^web +100 +1000 +- +- +100.0% +- +- +0.0%$", tool("summary").stdout, re.MULTILINE)


def test_counters_of_another_time_give_no_steal(tool):
    host = SampledHost([WEB])
    rows = host.counters()
    rows[0]["values"] = [time + 10 * SECOND for time in rows[0]["values"]]
    host.counters = lambda: rows
    web = host.inject(tool)["web"]
    assert (web["unrecorded_ns"], web["steal_percent"]) == (SECOND, None)


def test_the_cycles_of_a_vcpu_without_counters_take_no_time_from_the_others(tool):
    host = SampledHost([WEB], [WEB_1], cycles=True)
    host.rates["other_threads_ns"] = SECOND
    web = without_counters(host, lambda row: row["tid"] == WEB_1.tid).inject(tool)["web"]
    assert web["time_ns"]["total"] == pytest.approx(2 * SECOND, rel=0.01)


@pytest.mark.parametrize(("every", "kinds"), [(8, ["timer_storm"]), (1000, [])])
def test_a_storm_stands_out_without_switch_records(tool, every, kinds):
    host = new_host()
    set_timers(host, every, 1)
    Path("in.data").write_bytes(flip(Path(host.save("in.data")).read_bytes(), TRACED_FLAGS, CONTEXT_SWITCH))
    host.save = lambda path: path
    inject(tool, host)
    web = summary(tool)["web"]
    assert (web["vcpu_ns"], [finding["kind"] for finding in web["findings"]]) == (None, kinds)


@pytest.mark.parametrize(("every", "kind"), [(10_000, "exits"), (8, "timer_storm")])
def test_the_counters_show_a_storm_that_a_trace_of_some_cpus_has_missed(tool, every, kind):
    host = new_host(cpus=2)
    host.switch(-10, VCPU)
    set_timers(host, every, 1)
    series = {(0, 0, "time"): [START, START + SECOND], (*VCPU, "run_ns"): [0, SECOND], (100, 0, "exits"): [0, 145_000]}
    rows = [{"pid": pid, "tid": tid, "name": name, "values": values} for (pid, tid, name), values in series.items()]
    Path("in.data.counters.json").write_text(json.dumps({"version": 1, "rows": rows}))
    inject(tool, host)
    assert [finding["kind"] for finding in summary(tool)["web"]["findings"]] == [kind]


def test_exits_without_entries_have_no_time(tool):
    host = new_host(without=["kvm_entry"])
    host.exit(10, VCPU, "cpuid")
    host.exit(20, VCPU, "hlt")
    inject(tool, host)
    lines = tool("exits").stdout.splitlines()
    assert {"Exits: 1", "Halts, which are idle time: 1"} <= set(lines)


@pytest.mark.parametrize("function", ["mwait_idle_with_hints.constprop.0", "intel_idle_ibrs", "default_idle.isra.0"])
def test_an_idle_loop_is_known_under_its_other_names(tool, monkeypatch, function):
    monkeypatch.setitem(sampled.FUNCTIONS, sampled.HALT, function)
    host = SampledHost([WEB] + [WEB.at(sampled.HALT)] * 9)
    host.levels["halts_in_guest"] = 1
    assert host.inject(tool)["web"]["idle_in_guest_ns"] == pytest.approx(0.9 * SECOND, rel=0.01)


def test_a_profiler_that_is_spread_over_many_cpus_hides_no_neighbour(tool):
    """virt-perf takes a third of one CPU in all, and web waits for as long on 16 that are full."""
    host = SampledHost(*[[WEB, WEB, Thread(51, 51, "virt-perf")] + [sampled.BACKUP] * 47] * 16)
    host.rates["wait_ns"] = 0.3 * SECOND
    (finding,) = host.inject(tool)["web"]["findings"]
    assert "behind host/backup" in finding["text"]


def test_a_neighbours_vcpus_and_io_threads_are_one_culprit(tool):
    turn = [WEB] * 2 + [DB] * 3 + [sampled.DB_IO] * 2 + [sampled.BACKUP] * 3
    (finding,) = SampledHost(turn, waits={WEB: 0}).inject(tool)["web"]["findings"]
    assert re.search("about 6[23]% of that is behind vm-200; pin the two VMs", finding["text"])


def test_nobody_is_named_among_many_who_each_explain_little(tool):
    jobs = [Thread(70 + n, 70 + n, f"job{n}") for n in range(19)]
    (finding,) = SampledHost([WEB, *jobs], waits={WEB: 0}).inject(tool)["web"]["findings"]
    assert "behind many others; its CPUs" in finding["text"]


@pytest.mark.parametrize(("intervals", "kinds"), [(1, []), (10, ["memory_faults"])])
def test_only_the_faults_while_a_guest_is_reached_are_the_profilers(tool, intervals, kinds):
    host = SampledHost([WEB])
    rows = host.counters()
    for name, each, last in (("setup_ns", SECOND // 10, 1), ("major_faults", 1000, intervals)):
        rows.append({"pid": WEB.pid, "name": name, "values": [each * min(i, last) for i in range(11)]})
    host.counters = lambda: rows
    assert [finding["kind"] for finding in host.inject(tool)["web"]["findings"]] == kinds


def test_a_remedy_names_the_busy_one_of_two_processes_with_one_name(tool):
    quiet, busy = Thread(800, 800, "python3"), Thread(900, 900, "python3")
    web = SampledHost([quiet] + [sampled.IDLE] * 99, [WEB, busy], waits={WEB: 1}).inject(tool)["web"]
    assert "taskset -acp CPUS 900" in web["findings"][0]["text"]


def test_two_vcpus_with_one_tid_each_have_their_own_time(tool):
    host, heir = new_host(), (200, VCPU[1])
    host.task(50_000, EXIT, VCPU)
    host.task(60_000, pd.FORK, heir)
    for thread, start, exits in ((VCPU, 0, 2), (heir, 60_000, 3)):
        host.switch(start, thread)
        for time in range(start + 1000, start + 1000 * (exits + 1), 1000):
            host.exit(time, thread, "cpuid")
            host.enter(time + 10, thread)
        host.switch(start + 10_000, IDLE)
    inject(tool, host)
    rows = summary(tool)
    assert [(rows[vm]["exits"], rows[vm]["vcpu_ns"]["host"]) for vm in ("web", "vm-200")] == [(2, 20_000), (3, 30_000)]


def test_a_helper_does_not_take_the_place_of_a_vcpu_without_samples(tool, live_host):
    web = live_host.add("web")
    web.hits, helper, next_round = [], web.tids[0] + 100_000, live_host.next_round

    def with_helper():
        recording = pd.Recording()
        for tid in (web.tids[0], helper):
            recording.comm(web.pid, tid, "CPU 0/KVM")
        recording.sample(0x1000, now(), web.pid, helper, pd.KERNEL)
        return b"".join(recording.records) + next_round()

    live_host.next_round = with_helper
    tool.start(f"monitor -o kept --interval 0.25 --metrics metrics {live_host.targets}")
    counts = {}

    def has_three_intervals():
        text = Path("metrics").read_text() if Path("metrics").exists() else ""
        counts[text] = re.findall(r"^virt_perf_vcpus\S* (\d+)", text, re.MULTILINE)
        return sum(map(len, counts.values())) >= 3

    wait_until(has_three_intervals)
    assert {count for found in counts.values() for count in found} == {"1"}
