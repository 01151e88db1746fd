"""Isolated CPUs are left alone. The tool and the real perf see a made-up sysfs, in a mount namespace."""

import os
import re
import subprocess
from pathlib import Path

import pytest

from support import judge

CPUS = "/sys/devices/system/cpu"
LAST = os.cpu_count() - 1

pytestmark = pytest.mark.usefixtures("_can_record")


def isolate_last_cpu(tool, file):
    if not LAST:
        pytest.skip("it takes two CPUs")
    subprocess.run(f"mkdir cpu; cp {CPUS}/online {CPUS}/possible {CPUS}/present cpu", shell=True, check=True)
    Path("cpu", file).write_text(f"{LAST}\n")
    mount = f'mount --bind cpu {CPUS} && exec "$@"'
    tool.prefix = ["unshare", "--mount", "sh", "-c", mount, "sh"]
    if subprocess.run([*tool.prefix, "true"], capture_output=True, check=False).returncode:
        pytest.skip("it takes a mount namespace")


def record_on_the_last_cpu(tool, options, perf="perf"):
    """Returns the CPUs that were sampled, and the events that sample at a frequency."""
    busy = f"taskset -c {LAST} timeout 0.3 sh -c 'while :; do :; done'"
    said = tool(f'record -BN -o out {options} -- sh -c "{busy}; true"').stderr
    sampled = {
        int(cpu)
        for cpu in re.findall(r"\[(\d+)\]", judge.run_perf("script", "-i", "out", "-G", "-F", "cpu", perf=perf))
    }
    events = judge.run_perf("evlist", "-v", "-i", "out", perf=perf).splitlines()
    return said, sampled, [event for event in events if re.search(r"\bfreq: 1\b", event)]


@pytest.mark.parametrize("options", ["", "-a -F 999Hz", "-e cpu-clock -F max"])
def test_a_tickless_cpu_is_not_sampled_and_gets_no_tick(tool, perf, monkeypatch, options):
    monkeypatch.setenv("PERF", perf)
    isolate_last_cpu(tool, "nohz_full")
    said, sampled, at_a_frequency = record_on_the_last_cpu(tool, options, perf)
    assert f"the isolated CPUs {LAST} are not sampled" in said
    assert LAST not in sampled
    assert not at_a_frequency


def test_a_tickless_cpu_is_sampled_on_request_and_still_gets_no_tick(tool):
    isolate_last_cpu(tool, "nohz_full")
    said, sampled, at_a_frequency = record_on_the_last_cpu(tool, f"-C {LAST} -e cpu-clock -F 1000")
    assert "isolated" not in said
    assert (sampled, at_a_frequency) == ({LAST}, [])
    assert set(judge.run_perf("script", "-i", "out", "-G", "-F", "period").split()) == {"1000000"}


def test_a_cpu_that_keeps_its_tick_only_goes_unsampled(tool):
    isolate_last_cpu(tool, "isolated")
    _, sampled, at_a_frequency = record_on_the_last_cpu(tool, "-F 999")
    assert LAST not in sampled
    assert at_a_frequency


@pytest.mark.parametrize("command", ["top", "monitor"])
def test_watching_spares_them_too(tool, command):
    isolate_last_cpu(tool, "nohz_full")
    others = "0" if LAST == 1 else f"0-{LAST - 1}"
    usual, asked = (tool(f"{command} --dry-run {options}").stdout for options in ("", f"-C {LAST}"))
    assert re.findall(r" -C (\S+)", usual) == [others]
    assert re.findall(r" -C (\S+)", asked) == [str(LAST)]
    for line in (usual, asked):
        assert re.search(r"/period=\d+/HG .*-c 1 ", line)
        assert " -F " not in line
