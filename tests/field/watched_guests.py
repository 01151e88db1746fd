"""top and monitor on real guests. The file's name keeps it out of every run but ./dev lab field."""

import itertools
import json
import re
import shlex
import time

import pytest

from field.machines import GUESTS, wait_until
from field.saturated_guests import state
from support.paths import ROOT
from support.programs import programs
from support.terminal import Terminal

KEPT = "/var/lib/virt-perf"
UNIT = "/run/systemd/system/virt-perf-monitor.service"
METRICS = "/run/field.prom"
# Prints the time, and how long each VM's vCPU threads have waited, after each line that it reads.
SCHEDSTAT = """
import glob, json, sys, time
def waited(name):
    tasks = glob.glob(f"/proc/{open(f'/run/libvirt/qemu/{name}.pid').read()}/task/*")
    return [t + "/schedstat" for t in tasks if open(t + "/comm").read().endswith("/KVM\\n")]
files = {name: waited(name) for name in ("web", "db")}
for line in sys.stdin:
    ns = {name: sum(int(open(f).read().split()[1]) for f in paths) for name, paths in files.items()}
    print(json.dumps([time.monotonic_ns(), ns, json.loads(line)]))
"""


@pytest.fixture
def spin(lab):
    """Starts a program with a known function in a guest. All vCPUs share one CPU meanwhile."""
    pin = "virsh -q 'vcpupin web 0 {0}; vcpupin web 1 {0}; vcpupin db 0 {0}'"
    for name in GUESTS:
        lab.copy_in(name, programs(), ["alpha"], "/run/spin")
        lab.output(name, "mv /run/spin/alpha /var/tmp; rmdir /run/spin")
    lab.output("host", pin.format(1))
    yield lambda name, seconds: lab.output(name, f"/var/tmp/alpha {seconds * 1000} >/dev/null 2>&1 </dev/null &")
    lab.output("host", pin.format("1-2"))
    for name in GUESTS:
        lab.output(name, "pkill alpha || true; rm /var/tmp/alpha")


def test_steal_agrees_with_schedstat(lab, spin, report):
    for name in ("web", "web", "db"):
        spin(name, 600)
    printed = lab.output("host", f"virt-perf top --json --interval 5 -n 5 | python3 -Sc {shlex.quote(SCHEDSTAT)}")
    readings = [json.loads(line) for line in printed.splitlines()]
    assert len(readings) == 5
    for (began, before, _), (ended, after, rows) in itertools.pairwise(readings[1:]):
        assert {row["vm"] for row in rows} == set(GUESTS)
        for row in rows:
            name = row["vm"]
            truth = 100 * (after[name] - before[name]) / (ended - began) / GUESTS[name].vcpus
            report(f"{name}: steal {row['steal_percent']:.1f}%, by schedstat {truth:.1f}%")
            assert row["steal_percent"] == pytest.approx(truth, abs=5)
            assert truth > 30


def test_top_names_a_function_within_three_intervals(lab, spin, here, report):
    before = state(lab)
    terminal = Terminal(shlex.join([*lab.command_line("host", "-t"), "LC_ALL=C.UTF-8 exec virt-perf top --all"]))
    try:
        terminal.shows(r"^web .* all$", 300)
        terminal.shows(r"^db .* all$", 300)
        terminal.press("/", "w", "Enter", "Enter")
        spin("web", 60)
        began = time.monotonic()
        terminal.shows(r"\[u\] spin_alpha")
        took = time.monotonic() - began
        report(f"{terminal.screen()}named {took:.1f} s after its start")
        terminal.press("q")
        wait_until(lambda: lab.run("host", "pgrep -x virt-perf >/dev/null").returncode, "top to end", 120)
    finally:
        terminal.close()
    assert took <= 3 * 2
    assert state(lab)["web's ports"] == before["web's ports"]


def named(lab, name):
    return lab.run("host", f"grep -qs 'guest_named{{vm=\"{name}\"}} 1' {METRICS}").returncode == 0


@pytest.fixture
def _monitor(lab, report):
    """The packaged unit."""
    before = state(lab)
    unit = (ROOT / "host/packaging/virt-perf-monitor.service.in").read_text().replace("@bindir@", "/usr/local/bin")
    lab.output("host", f"cat >{UNIT}", input=unit)
    options = f"OPTIONS=--all --when web:steal>20% --hold-off 30s --metrics {METRICS}"
    lab.output("host", f"echo '{options}' >/etc/default/virt-perf-monitor; systemctl start virt-perf-monitor")
    wait_until(lambda: all(named(lab, name) for name in GUESTS), "the guests' names", 300)
    yield
    lab.output("host", "systemctl stop virt-perf-monitor")
    report(lab.output("host", "journalctl -o cat -I -u virt-perf-monitor"))
    lab.output("host", f"rm -r {KEPT} {UNIT} /etc/default/virt-perf-monitor; systemctl daemon-reload")
    after = state(lab)
    for part in ("host's sockets", "host's processes", "web's processes", "web's ports", "db's files"):
        assert after[part] == before[part]


@pytest.mark.usefixtures("_monitor")
def test_ten_busy_seconds_in_five_minutes_leave_one_profile_that_blames_them(lab, spin, report):
    spin("web", 600)
    # Deploying the agents and the spinners can be an incident too.
    time.sleep(35)
    lab.output("host", f"rm -rf {KEPT}/perf-*")
    began = time.monotonic()
    time.sleep(150)
    spin("db", 10)
    time.sleep(began + 300 - time.monotonic())
    (profile,) = lab.output("host", f"ls -d {KEPT}/perf-*").split()
    summary = lab.output("host", f"virt-perf summary -i {profile}")
    report(summary)
    assert re.match(r"In the \d+ s in which .* web waits for a CPU .* is behind db;", summary.split("\n\n")[-1])
    assert "spin_alpha" in lab.output("host", f"perf report -i {profile} --stdio -c db/alpha")


@pytest.mark.usefixtures("_monitor")
def test_names_outlast_a_restart_of_libvirtd_and_a_reboot(lab):
    def has_agent(name):
        return lab.run(name, "pgrep virt-perf-agent >/dev/null").returncode == 0

    def names_a_record(name):
        wait_until(lambda: named(lab, name) and has_agent(name), f"{name}'s names", 600)
        lab.output(name, "timeout 30 sha256sum /dev/zero >/dev/null 2>&1 </dev/null &")
        said = lab.output("host", "virt-perf record -o /root/beside.data -- sleep 3 2>&1")
        assert "reached through the monitor" in said
        assert f"{name}/sha256sum" in lab.output("host", "perf report -i /root/beside.data --stdio -s comm")
        lab.output(name, "pkill sha256sum || true")

    lab.output("host", "systemctl restart libvirtd")
    time.sleep(15)
    names_a_record("web")
    boot = lab.output("db", "cat /proc/sys/kernel/random/boot_id")
    lab.run("db", "systemctl reboot")
    wait_until(lambda: not named(lab, "db"), "db to go down", 300)
    wait_until(lambda: named(lab, "db"), "db's names", 900)
    assert lab.output("db", "cat /proc/sys/kernel/random/boot_id") != boot
    names_a_record("db")


@pytest.mark.usefixtures("_monitor")
def test_a_top_without_targets_shares_the_names_of_each_monitor(lab, here):
    terminal = Terminal(shlex.join([*lab.command_line("host", "-t"), "exec virt-perf top"]))
    try:
        terminal.shows(r"^web .* all$", 120)
        lab.output("host", "systemctl stop virt-perf-monitor")
        terminal.shows(r"^web .* -$")
        lab.output("host", "systemctl start virt-perf-monitor")
        terminal.shows(r"^web .* all$", 300)
        terminal.press("q")
        wait_until(lambda: lab.run("host", "pgrep -f 'virt-perf [t]op' >/dev/null").returncode, "top to end", 120)
    finally:
        terminal.close()
