"""Healthy guests get no finding. The file's name keeps it out of every run but ./dev lab field."""

import json
import os

import pytest

from field.machines import GUESTS, wait_until

WORK = "/root/field-healthy"
RUNS = int(os.environ.get("VIRT_PERF_FIELD_RUNS", "5"))
RECORDS = {"plain": "", "traced": "--exits --guest-stacks"}
# It ends three intervals after every guest has its names.
MONITOR = f"""virt-perf monitor --all --when 'steal>20%' -o {WORK}/kept --metrics {WORK}/metrics 2>{WORK}/log &
    named=0
    while [ $named -lt 30 ] && kill -0 $!; do
        sleep 0.5
        grep -s '^virt_perf_finding' {WORK}/metrics
        [ "$(grep -cs 'guest_named.* 1$' {WORK}/metrics)" = {len(GUESTS)} ] && named=$((named + 1))
    done | sort -u
    kill $!; wait $!; grep 'holds for' {WORK}/log; [ -z "$(find {WORK}/kept -name 'perf-*')" ] || echo a profile"""


@pytest.fixture(scope="module", params=[*GUESTS, None], ids=lambda name: f"{name or 'none'} busy")
def busy(lab, request):
    """One guest works its service flat out, on CPUs that nobody else wants, and the other idles."""
    name = request.param
    lab.output("host", f"mkdir -p {WORK}")
    if name:
        lab.output(name, f"systemctl start load-{name}")
        wait_until(lambda: lab.idle_share(name) < 0.2, f"{name} to be busy", 300)
    yield name
    lab.stop_loads()
    lab.output("host", f"rm -r {WORK}")


@pytest.mark.usefixtures("busy")
@pytest.mark.parametrize("options", RECORDS.values(), ids=RECORDS)
@pytest.mark.parametrize("run", range(RUNS))
def test_a_recording_finds_nothing(lab, run, options):
    profile = f"{WORK}/perf.data"
    lab.output("host", f"rm -rf {profile}; virt-perf record -q --all {options} -o {profile} -- sleep 5")
    rows = json.loads(lab.output("host", f"virt-perf summary -q --json -i {profile}"))
    assert {row["vm"] for row in rows if row["vcpu_ns"]} == set(GUESTS)
    assert not [row["findings"] for row in rows if row["findings"]], lab.output(
        "host", f"virt-perf summary -i {profile}"
    )


@pytest.mark.usefixtures("busy")
@pytest.mark.parametrize("run", range(RUNS))
def test_a_monitor_that_starts_finds_nothing(lab, run):
    assert not lab.output("host", f"set +e; rm -rf {WORK}/*; {MONITOR}")
    assert "recording into" in lab.output("host", f"cat {WORK}/log")
