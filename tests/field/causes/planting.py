"""Plants a cause in the field lab, and checks the finding and its remedy."""

import contextlib
import json
import os
import shutil
import time
from pathlib import Path
from typing import NamedTuple

from field.machines import GUESTS

PROFILE = "/root/cause.data"
PSQL = "runuser -u postgres -- /usr/lib/postgresql/*/bin/psql -Atc"
# Each of these prints a number that grows with the work that the guest's service has done.
PROGRESS = {
    "web": "awk '/^Tcp: [0-9]/ { print $11 }' /proc/net/snmp",
    "db": f"cd /; {PSQL} 'select pg_snapshot_xmax(pg_current_snapshot())'",
}


class Cause(NamedTuple):
    """`plant` and `undo` are lists of (machine, script). The undoing also runs after the remedy and after a failure."""

    kind: str | None
    vm: str
    plant: list
    undo: list
    # Without it, the remedy is not run. It is a script for the guest, as in PROGRESS.
    progress: str | None = None
    # The remedy has to make the work this many times as fast. An emulator shows no gain from some remedies.
    gain: float = 1.2
    # These steps follow the remedy, as a restart of the VM does.
    after_remedy: tuple = ()
    says: str = ""
    options: str = ""


def service(vm):
    """The step that makes a guest's service busy."""
    return vm, f"systemctl start load-{vm}"


def job(machine, command, *properties):
    """The step that runs a command until the test ends."""
    options = " ".join(f"-p {setting}" for setting in properties)
    return machine, f"systemd-run -q --collect --slice planted {options} {command}"


def pin(vm, cpus):
    """The step that puts all of a VM's vCPUs on those host CPUs."""
    return "host", "; ".join(f"virsh -q vcpupin {vm} {vcpu} {cpus}" for vcpu in range(GUESTS[vm].vcpus))


def restart(vm, edit=":"):
    """The steps that boot a guest again, after a script has changed its saved definition."""
    return [
        (vm, "sync"),
        ("host", f"{edit}; virsh -q 'destroy {vm}; start {vm}'"),
        (vm, f"until {GUESTS[vm].probe}; do sleep 1; done; systemctl is-system-running --wait || :"),
    ]


def run_steps(lab, steps):
    for machine, script in steps:
        lab.output(machine, script)
        if "destroy" in script:
            lab.hang_up(*GUESTS)


@contextlib.contextmanager
def planted(lab, cause):
    try:
        run_steps(lab, cause.plant)
        yield
    finally:
        run_steps(lab, [(machine, f"set +e; {script}\ntrue") for machine, script in cause.undo])
        for machine in {machine for machine, _ in cause.plant} | {"host"}:
            lab.run(machine, "systemctl stop planted.slice load-web load-db", capture_output=True)


def record(lab, name, options=""):
    """Returns each VM's row of the summary, and the summary's text. VIRT_PERF_FIELD_KEEP gets the profile."""
    lab.output("host", f"rm -rf {PROFILE}; virt-perf record -q --all {options} -o {PROFILE} -- sleep 5")
    if kept := os.environ.get("VIRT_PERF_FIELD_KEEP"):
        shutil.rmtree(Path(kept, name), ignore_errors=True)
        lab.copy_out("host", PROFILE, ["."], Path(kept, name))
    rows = json.loads(lab.output("host", f"virt-perf summary -q --json -i {PROFILE}"))
    return {row["vm"]: row for row in rows if row["vm"] in GUESTS}, json.dumps(
        [row["findings"] for row in rows], indent=1
    )


def kinds(row):
    return [finding["kind"] for finding in row["findings"]]


def work_a_second(lab, cause):
    def reading():
        return float(lab.output(cause.vm, cause.progress)), time.monotonic()

    first, start = reading()
    time.sleep(4)
    last, end = reading()
    return (last - first) / (end - start)


def check(lab, name, cause, report):
    """A cause without a kind is a healthy load."""
    with planted(lab, cause):
        rows, text = record(lab, name, cause.options)
        assert rows.keys() == GUESTS.keys()
        first = {vm: kinds(row)[:1] for vm, row in rows.items()}
        assert first == {vm: [cause.kind] if cause.kind and vm == cause.vm else [] for vm in GUESTS}, text
        if not cause.kind:
            return
        finding = rows[cause.vm]["findings"][0]
        report(f"{name}: {finding['text']}")
        assert cause.says in json.dumps(finding)
        if not cause.progress:
            return
        assert finding["remedy"], text
        before = work_a_second(lab, cause)
        run_steps(
            lab, [(cause.vm if finding["remedy_in"] == "guest" else "host", finding["remedy"]), *cause.after_remedy]
        )
        after = work_a_second(lab, cause)
        rows, text = record(lab, f"{name}-cured", cause.options)
        report(f"{name}: the remedy took the work from {before:.4g} to {after:.4g} a second")
        assert cause.kind not in kinds(rows[cause.vm]), text
        assert after >= cause.gain * before
