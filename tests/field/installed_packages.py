"""The packages and the guide, as a user has them. The file's name keeps it out of every run but ./dev lab field."""

import re
import shlex
import subprocess

import pytest

from support.paths import ROOT

GUIDE = (ROOT / "docs/guide.md").read_text()
# These take another VMM, or packages from the network.
OUT_OF_REACH = re.compile(r"\./dev |--qga|--vsock|libc6-dbg")
# The lab has no terminal, no PMU and no key for the guests, and gives the pids that the guide makes up.
PRELUDE = r"""PATH=/usr/sbin:/usr/bin; mkdir -p /root/guide /var/lib/prometheus/node-exporter; cd /root/guide
set -o pipefail; sudo() { "$@"; }; pid=$(cat /run/libvirt/qemu/web.pid)
"""
ADAPTED = {
    r"(virt-perf top.*)": r"\1 --count 2",
    r"sudo (virt-perf monitor --all)": r"timeout --preserve-status 60 \1",
    r"(systemctl enable --now .*)": r"\1; until virt-perf monitor --save /root/guide/early; do sleep 5; done",
    r"(virt-perf summary -i now.data)": r"\1; systemctl disable --now virt-perf-monitor",
    r"(virt-perf capture .*) &": r"\1 2>said & until grep -qs capturing said; do kill -0 $!; sleep 1; done",
    r"ssh web sudo cat /proc/kallsyms": "virt-perf show web.capture --kallsyms web",
    r"\b(4242|1234)\b": "$pid",
    r"cycles:HG": "cpu-clock:HG",
    r"--stdio clear_page_erms": "--stdio -d '[guest.kernel.kallsyms.'$pid']' >annotated; grep -m 9 Percent annotated",
}


@pytest.fixture(scope="module")
def _installed(lab):
    subprocess.run([ROOT / "dev", "package"], check=True, capture_output=True)
    debs = [path.name for path in (ROOT / "build/dist").glob("*_amd64.deb")]
    for machine, package in (("host", "virt-perf"), ("db", "virt-perf-agent")):
        lab.copy_in(machine, ROOT / "build/dist", debs, "/root/debs")
        lab.output(machine, f"dpkg -i /root/debs/{package}_*.deb")
    yield
    lab.output(
        "host", "dpkg -P virt-perf; rm -rf /root/debs /root/guide /etc/default/virt-perf-monitor /var/lib/virt-perf"
    )
    lab.output("db", "dpkg -P virt-perf-agent; rm -r /root/debs")


@pytest.mark.usefixtures("_installed")
def test_a_guest_with_the_package_needs_no_deployment(lab):
    said = lab.output("host", "/usr/bin/virt-perf record --all -o /root/debs/out -- sleep 2 2>&1")
    assert "its installed agent, on a hot-plugged channel" in said
    assert "an agent deployed by qemu-ga" in said


@pytest.mark.usefixtures("_installed")
def test_every_command_of_the_guide_works(lab, report):
    failed = []
    for block in re.findall(r"(?s)```sh\n(.*?)```", GUIDE):
        if OUT_OF_REACH.search(block):
            continue
        script = block
        for pattern, replacement in ADAPTED.items():
            script = re.sub(pattern, replacement, script)
        done = lab.run(
            "host", f"bash -ec {shlex.quote(PRELUDE + script)} 2>&1 </dev/null", capture_output=True, text=True
        )
        shown = [line for line in done.stdout.splitlines() if not line.endswith("...")]
        report("\n".join([block, *shown[:30], "...", *shown[30:][-8:], f"status {done.returncode}"]))
        failed += [block] * bool(done.returncode)
    assert failed == []
