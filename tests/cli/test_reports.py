"""summary, exits, flame and export."""

import collections
import json
import random
import re
import subprocess
from pathlib import Path

import pytest

from support import examples, judge
from support import perfdata as pd
from support import protocol as p
from support.examples import PROGRAM, TEXT
from support.paths import CACHE

MARKUP = "</script><img src=x onerror=document.title=1>"


@pytest.fixture
def profile(tool):
    """web has an agent and db has none. They take turns on one CPU."""
    messages = examples.guest(*examples.program(5, "my app", 1, ["main", MARKUP]), p.switches(0, (50, 5)))
    Path("capture").write_bytes(p.capture_file(messages))
    recording = pd.Recording()
    for pid, tid, name in (
        (100, 100, "qemu"),
        (100, 101, "CPU 0/KVM"),
        (200, 201, "CPU 0/KVM"),
        (300, 300, "vhost-101"),
        (9, 9, "backup"),
    ):
        recording.comm(pid, tid, name)
    in_guest = [(TEXT + 0x110, 100)] * 4 + [(PROGRAM, 100)] * 2 + [(PROGRAM + 0x100, 100), (TEXT, 200)]
    for time, (address, pid) in enumerate(in_guest, 100):
        recording.sample(address, time, pid)
    for time, (pid, tid) in enumerate([(100, 101), (300, 300), (100, 100), (9, 9)], 200):
        recording.sample(0x1000, time, pid, tid, pd.USER)
    recording.switch(1000, (100, 101), (200, 201))
    recording.switch(1300, (200, 201), (9, 9))
    recording.switch(1400, (9, 9), (100, 101))
    recording.switch(2000, (100, 101), (200, 201), preempted=False)
    recording.switch(3000, (200, 201), (100, 101), preempted=False)
    tool(f"inject -i {recording.save(Path('in.data'))} -o perf.data --capture capture")


@pytest.mark.usefixtures("profile")
def test_summary_splits_each_vms_time_and_waiting(tool):
    web, other = json.loads(tool("summary --json").stdout)
    assert web["samples"] == {"total": 10, "guest_kernel": 4, "guest_user": 3, "vcpu_host": 1, "vhost": 1, "other": 1}
    assert (web["vm"], web["time_ns"]["total"]) == ("web", 10 * pd.PERIOD_NS)
    assert web["waiting"] == {
        "time_ns": 400,
        "behind": [{"name": "vm-200", "time_ns": 300}, {"name": "host/backup", "time_ns": 100}],
    }
    assert (other["vm"], other["waiting"]["behind"][0]) == ("vm-200", {"name": "web", "time_ns": 600})
    assert re.search(r"web +100 +10 +10.0 ms +40.0% +30.0% +10.0% +10.0% +10.0% .* vm-200 75%", tool("summary").stdout)


@pytest.mark.usefixtures("profile")
def test_folded_stacks_count_every_sample_once(tool, perf, monkeypatch):
    monkeypatch.setenv("PERF", perf)
    assert tool("export --format folded --event cpu-clock").stdout.splitlines() == [
        "host;backup;[unknown] 1",
        "vm-200;[guest];[unknown] 1",
        "web;[host] CPU 0/KVM;[unknown] 1",
        "web;[host] qemu;[unknown] 1",
        "web;[host] vhost-101;[unknown] 1",
        f"web;my app;{MARKUP} 1",
        "web;my app;do_syscall_64 4",
        "web;my app;main 2",
    ]
    tool.fails("export --format folded --event cycles", "cpu-clock")
    tool.fails("export --format folded -i in.data", "virt-perf inject")
    tool.fails("exits", "--exits")


@pytest.mark.usefixtures("profile")
def test_pprof_reads_the_export(tool, monkeypatch):
    monkeypatch.setenv("GOCACHE", str(CACHE / "go"))
    tool("export --format pprof -o profile.pb.gz")
    top = subprocess.check_output(["go", "tool", "pprof", "-top", "-tagfocus=vm=web", "profile.pb.gz"], text=True)
    assert "accounting for 10, 83.33% of 12 total" in top
    assert re.search(r"\n +4 .* do_syscall_64", top)


def test_exits_add_up_to_the_raw_tracepoints(tool, two_guests):
    tool(f"inject -i {two_guests.recording('exits')} -o perf.data {two_guests.with_kernels}")
    for part in Path("perf.data").iterdir():
        if part.name != "exits.json":
            subprocess.run(["rm", "-r", part], check=True)
    raw, left, spent = collections.Counter(), {}, 0
    for line in judge.run_perf(
        "script", "-f", "--ns", "-i", two_guests.recording("exits"), "-F", "trace:pid,tid,time,event,trace"
    ).splitlines():
        if match := re.match(r" *(\d+)/(\d+) +([\d.]+): +kvm:kvm_(exit|entry): ", line):
            pid, tid, time = int(match[1]), match[2], int(match[3].replace(".", ""))
            if match[4] == "exit":
                raw[pid] += 1
                left[tid] = time
            else:
                spent += time - left.pop(tid, time)
    rows = json.loads(tool("exits --json").stdout)
    assert {pid: sum(row["count"] for row in rows if row["machine_pid"] == pid) for pid in raw} == raw
    assert sum(row["time_ns"] for row in rows) == spent
    busiest = max((row for row in rows if row["reason"] == "msr"), key=lambda row: row["count"])
    assert busiest["function"] == "native_write_msr"


def boxes(browser):
    return {box.text: box for box in browser.find_elements("css selector", "#graph div")}


@pytest.mark.usefixtures("profile")
def test_the_flame_graph_zooms_and_searches(tool, browser, here):
    tool("flame")
    browser.get(f"file://{here}/flame.html")
    assert browser.title == "perf.data"
    assert (
        len(
            {
                boxes(browser)[name].value_of_css_property("background-color")
                for name in ("do_syscall_64", "main", "[unknown]", "web")
            }
        )
        == 4
    )
    browser.find_element("id", "search").send_keys("SYSCALL")
    assert browser.find_element("id", "matched").text == "4 samples match (33.33%)"
    boxes(browser)["my app"].click()
    assert set(boxes(browser)) == {"all", "web", "my app", "do_syscall_64", "main", MARKUP}
    boxes(browser)["main"].click()
    assert "2 samples, 16.67% of all" in browser.find_element("id", "tip").text
    browser.find_element("id", "reset").click()
    assert "host" in boxes(browser)
    assert not browser.find_elements("tag name", "img")


def test_a_flame_graph_of_100000_stacks_draws_only_what_can_be_seen(tool, browser, here):
    chance = random.Random(1)
    stacks = [
        p.stack(100 + i, 5, *(PROGRAM + 4 * chance.randrange(depth * 10) for depth in range(12, 0, -1)))
        for i in range(100000)
    ]
    messages = examples.guest(
        p.file(1, "/app"),
        p.task(p.EXEC, 10, 5, "app"),
        p.task(p.MAP, 10, 5, file=1, start=PROGRAM, size=4096, offset=4096),
        *p.symbols(1, [f"f{i}" for i in range(120)], size=4),
        *stacks,
        stack_period=1000,
    )
    Path("capture").write_bytes(p.capture_file(messages))
    recording = pd.Recording()
    for time in (50, 200000):
        recording.sample(TEXT, time, 100)
    tool(f"inject -i {recording.save(Path('in.data'))} -o perf.data --capture capture")
    tool("flame --event guest-stacks")
    browser.get(f"file://{here}/flame.html")
    assert browser.execute_script("return tree.total[0]") == 100000
    assert 10 < browser.execute_script("return document.getElementById('graph').children.length") < 2000
    browser.find_element("css selector", "#event option").click()
    assert browser.execute_script("return tree.total[0]") == 2
