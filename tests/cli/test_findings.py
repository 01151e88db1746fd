"""Findings and figures of a plain recording, on hosts with what the labs lack: a PMU, idle CPUs and isolated ones."""

import json

import pytest

from support.sampled_host import BACKUP, DB, DB_IO, HALT, IDLE, MS, POLL, WEB, WEB_1, WEB_IO, SampledHost, Thread

SECOND = 1000 * MS
PERF, TOOL = Thread(50, 50, "perf_6.1"), Thread(51, 51, "virt-perf")
KWORKERS = [Thread(60 + n, 60 + n, f"kworker/0:{n}") for n in range(3)]
CROWD = [Thread(70 + n, 70 + n, f"job{n}") for n in range(4)]
ON_HOST = WEB.at(0)


@pytest.fixture(params=[False, True], ids=["clock", "cycles"])
def cycles(request):
    return request.param


def findings(row):
    return [finding["kind"] for finding in row["findings"]]


def test_cpu_time_is_the_schedulers_on_a_quiet_host(tool, cycles):
    """Each CPU has another speed."""
    host = SampledHost([WEB] + [IDLE] * 19, [DB, DB_IO, IDLE, IDLE], [BACKUP, IDLE], cycles=cycles, gigahertz=[1, 4, 3])
    rows = host.inject(tool)
    assert rows["web"]["time_ns"]["total"] == pytest.approx(0.05 * SECOND, rel=0.01)
    db = rows["vm-200"]["time_ns"]
    assert (db["guest_kernel"], db["other"]) == pytest.approx((0.25 * SECOND, 0.25 * SECOND), rel=0.01)
    assert rows["web"]["host_programs"] == [{"name": "backup", "time_ns": pytest.approx(0.5 * SECOND, rel=0.15)}]
    changes = json.loads(tool("diff --json perf.data perf.data").stdout)
    of_vms = {row["vm"]: row["after"]["guest_percent"] for row in changes if row["level"] == "vm"}
    assert (of_vms["web"], of_vms["vm-200"]) == pytest.approx((5, 25), rel=0.01)


def test_cycles_alone_give_shares_and_no_times(tool):
    web = SampledHost([WEB, ON_HOST] + [IDLE] * 18, cycles=True).inject(tool, counters=False)["web"]
    assert (web["time_ns"], web["agent_ns"], web["host_programs"]) == (None, None, [])
    assert web["period"]["guest_kernel"] == web["period"]["vcpu_host"] > 0
    assert {row["percent_of"] for row in json.loads(tool("diff --json perf.data perf.data").stdout)} == {"samples"}


def test_the_exits_of_samples_are_the_profilers(tool, cycles):
    host = SampledHost([WEB], cycles=cycles)
    host.rates["exits"] = 800
    web = host.inject(tool)["web"]
    assert (web["exits"], web["profiling"]["exits"]) == (800, 1000)
    assert "cost of profiling to web: 1000 exits a second" in tool("summary").stdout


def test_samples_that_share_an_exit_take_off_no_more_than_that(tool):
    host = SampledHost([WEB])
    host.rates = {"exits": -100, "irq_exits": 700}
    assert host.inject(tool)["web"]["exits"] == 200


# The turns of the CPUs, who waits on which, the finding, and words of it.
WAITS = {
    "a VM": ([[WEB, DB]], {WEB: 0}, "neighbour", "100% of that is behind vm-200; pin the two VMs"),
    "another VM's I/O": ([[WEB, DB_IO], [DB]], {WEB: 0}, "neighbour", "vm-200; move that VM's I/O"),
    "a program": (
        [[WEB, BACKUP], [DB]],
        {WEB: 0},
        "neighbour",
        "host/backup; move that program to other CPUs with 'taskset -acp CPUS 900'",
    ),
    "kworkers": ([[WEB, *KWORKERS]], {WEB: 0}, "neighbour", "100% of that is behind host/kworker; find what queues"),
    "a crowd": ([[WEB, *CROWD]], {WEB: 0}, "neighbour", "behind several others"),
    "its I/O": ([[WEB, WEB_IO] * 24 + [BACKUP, WEB]], {WEB: 0}, "crowded", "virsh iothreadpin"),
    "its vCPUs": ([[WEB, WEB_1] * 4 + [DB, BACKUP]], {WEB: 0, WEB_1: 0}, "crowded", "fewer vCPUs"),
    "a program that starves it": ([[BACKUP], [DB]], {WEB: 0}, "neighbour", "behind host/backup"),
    "perf": ([[WEB, PERF, TOOL]], {WEB: 0}, None, "cost of profiling to web"),
    "perf and a little else": ([[WEB, PERF] * 9 + [WEB, BACKUP]], {WEB: 0}, None, "profiling on the host: perf_6.1"),
    "a VM, because virt-perf has taken the free CPU": (
        [[WEB, DB, DB, DB, DB], [TOOL] * 9 + [WEB]],
        {WEB: 0},
        None,
        "ms of its steal",
    ),
    "a moment in a long sleep": ([[WEB, BACKUP] + [IDLE] * 18], {WEB: 0}, None, "Nothing stands out in CPU time"),
}


@pytest.mark.parametrize("behind", WAITS)
def test_a_wait_is_blamed_on_whoever_explains_it(tool, cycles, behind):
    turns, waits, kind, words = WAITS[behind]
    web = SampledHost(*turns, waits=waits, cycles=cycles).inject(tool)["web"]
    assert findings(web) == [kind] * bool(kind)
    assert words in tool("summary").stdout
    assert not {"perf_6.1", "virt-perf"} & {program["name"] for program in web["host_programs"]}


def test_nobody_is_blamed_for_more_than_they_ran_beside_it(tool, cycles):
    host = SampledHost([WEB] * 24 + [BACKUP] + [IDLE] * 25, [DB], cycles=cycles)
    host.rates["wait_ns"] = SECOND // 4
    web = host.inject(tool)["web"]
    assert (web["steal_percent"], findings(web)) == (pytest.approx(25), [])
    host.rates["wait_ns"] = SECOND // 2
    (finding,) = host.inject(tool)["web"]["findings"]
    assert finding["text"].endswith("to see behind whom")


def test_what_a_guest_does_while_it_is_reached_is_the_profilers(tool):
    host = SampledHost([WEB, WEB_1, DB, DB], waits={WEB: 0, WEB_1: 0, DB: 0})
    assert [findings(row) for row in host.inject(tool).values()] == [["neighbour"]] * 2
    host.rates["setup_ns"] = SECOND
    rows = host.inject(tool)
    assert [findings(row) for row in rows.values()] == [[], []]
    assert rows["vm-200"]["profiling"]["waiting_ns"] == pytest.approx(SECOND / 2, rel=0.01)


def test_a_wait_that_a_neighbours_agent_displaces_is_the_profilers(tool):
    """The work in db takes one of web's two CPUs, so web's vCPUs share the other."""
    host = SampledHost([WEB, WEB_1], [DB] * 18 + [WEB, WEB_1], waits={WEB: 0, WEB_1: 0})
    assert findings(host.inject(tool)["web"])
    rows = host.counters()
    host.counters = lambda: [*rows, rows[0] | {"pid": DB.pid, "name": "setup_ns"}]
    assert findings(host.inject(tool)["web"]) == []


def test_a_wait_on_an_isolated_cpu_is_not_blamed_on_a_sampled_one(tool, cycles):
    host = SampledHost([BACKUP, DB], [WEB, CROWD[0]], waits={WEB: 1, DB: 0}, sampled=[0], cycles=cycles)
    rows = host.inject(tool)
    web = rows["web"]
    assert web["time_ns"] is None
    assert web["vcpu_ns"] == {"guest": SECOND // 2, "host": 0, "waiting": SECOND // 2, "asleep": 0}
    assert web["findings"][0]["text"].endswith("to see behind whom")
    assert "host/backup" in rows["vm-200"]["findings"][0]["text"]


@pytest.mark.parametrize(("rate", "kinds"), [(145_000, ["exits"]), (20_000, [])])
def test_a_storm_that_no_sample_sees_stands_out_by_its_rate(tool, rate, kinds):
    host = SampledHost([WEB])
    host.rates["exits"] = rate
    web = host.inject(tool)["web"]
    assert (web["vcpu_ns"]["host"], findings(web)) == (0, kinds)


def test_a_guest_that_halts_without_an_exit_is_not_busy(tool, cycles):
    host = SampledHost([WEB] + [WEB.at(HALT)] * 9, [BACKUP, IDLE], cycles=cycles)
    host.levels["halts_in_guest"] = 1
    web = host.inject(tool)["web"]
    assert (web["vcpu_ns"]["guest"], web["idle_in_guest_ns"]) == pytest.approx((0.1 * SECOND, 0.9 * SECOND), rel=0.02)
    assert web["vcpu_ns"]["asleep"] == web["idle_in_guest_ns"]


def test_without_names_such_a_guest_is_not_called_busy_either(tool):
    host = SampledHost([WEB.at(HALT)])
    host.levels["halts_in_guest"] = 1
    assert host.inject(tool, names=False)["web"]["vcpu_ns"] == {
        "guest": None,
        "host": None,
        "waiting": 0,
        "asleep": None,
    }


def test_a_guest_that_polls_before_it_halts_is_not_busy(tool, cycles):
    web = SampledHost([WEB, WEB.at(POLL), WEB.at(POLL), IDLE], cycles=cycles).inject(tool)["web"]
    assert (web["vcpu_ns"]["guest"], web["idle_in_guest_ns"]) == pytest.approx((SECOND / 4, SECOND / 2), rel=0.01)


def test_on_arm64_the_hosts_work_is_not_called_the_guests(tool, cycles):
    host = SampledHost([WEB, ON_HOST, ON_HOST, ON_HOST], cycles=cycles, arch="aarch64")
    web = host.inject(tool)["web"]
    for guest, on_host in (("guest", "host"), ("guest_kernel", "vcpu_host")):
        times = web["vcpu_ns"] | web["time_ns"]
        assert (times[guest], times[on_host]) == pytest.approx((0.25 * SECOND, 0.75 * SECOND), rel=0.01)
    assert (host.inject(tool, counters=False)["web"]["time_ns"] or {}).get("guest_kernel") is None


def test_a_thread_with_a_vcpus_name_is_no_vcpu(tool):
    host = SampledHost([DB, Thread(200, 205, "CPU 0/KVM")], [Thread(300, 300, "CPU 0/KVM")])
    rows = host.inject(tool, counters=False)
    assert set(rows) == {"web", "vm-200"}
    assert ([vcpu["tid"] for vcpu in rows["vm-200"]["vcpus"]], rows["vm-200"]["samples"]["other"]) == ([201], 500)
