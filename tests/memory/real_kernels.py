"""What --read-memory and the agent give on each of Debian's kernels. `./dev lab memory` runs this by hand."""

import json
import re
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

from memory.guests import LAYOUTS, SUITES, Guest
from support import judge, perfdata
from support.fakes import now
from support.paths import AGENT
from support.programs import frames_program, programs, slots
from support.tool import wait_until

# A function tracer, a kprobe and a BPF program each put code of their own kind into kallsyms.
LOAD = (
    "modprobe -a dummy brd && bpf first && mount -t tracefs none /sys/kernel/tracing && cd /sys/kernel/tracing"
    " && echo 'p:probe do_sys_openat2+5' >kprobe_events && echo 1 >events/kprobes/enable"
    " && echo vfs_statx >set_ftrace_filter && echo function >current_tracer"
)


def snapshot(tool, guest):
    tool(f"capture --process {guest.pid} --read-memory --duration 0 -o capture")
    return tool(f"show capture --kallsyms {guest.pid}").stdout


def resident_kib(guest):
    return re.findall(r"^(?:Rss|\w+_Hugetlb):.*", Path(f"/proc/{guest.pid}/smaps_rollup").read_text(), re.MULTILINE)


def assert_same(found, truth):
    """pytest would take minutes to show how two texts of this size differ."""
    assert sorted(set(found.splitlines()) ^ set(truth.splitlines()))[:10] == []
    assert len(found) == len(truth) > 1_000_000


def address_of(name, kallsyms):
    return int(re.search(rf"^(\w+) [tT] {name}\b", kallsyms, re.MULTILINE)[1], 16)


def check_layout(tool, here, version, layout):
    with Guest(version, here, *LAYOUTS[layout]) as guest:
        guest.await_boot()
        guest.run(LOAD)
        truth = guest.kallsyms()
        assert {"[dummy]", "[bpf]", "[__builtin__ftrace]", "[__builtin__kprobes]"} <= set(truth.split())
        # Debian 11 builds its kernel for four levels of page tables.
        has_five_levels = "-cpu max" in LAYOUTS[layout][0] and version != "5.10"
        assert ("la57" in guest.run("grep ^flags /proc/cpuinfo")) == has_five_levels
        with guest.stopped():
            before = resident_kib(guest)
            assert_same(snapshot(tool, guest), truth)
            assert resident_kib(guest) == before


@pytest.mark.parametrize("layout", ["small pc", "large q35"])
@pytest.mark.parametrize("version", SUITES)
def test_every_kernel(tool, here, version, layout):
    check_layout(tool, here, version, layout)


@pytest.mark.parametrize("layout", ["large pc", "microvm", "nodes", "DIMMs", "huge pages"])
def test_every_layout(tool, here, layout):
    if layout == "huge pages" and not re.search(
        r"HugePages_Free: +(2[6-9]\d|[3-9]\d\d|\d{4})", Path("/proc/meminfo").read_text()
    ):
        pytest.skip("it takes 260 free huge pages: sysctl vm.nr_hugepages=260")
    check_layout(tool, here, "6.1", layout)


def test_ram_as_a_micro_vmm_maps_it(tool, here):
    machine = f"-M pc,memory-backend=m0 -m 5G -object memory-backend-file,id=m0,size=5G,mem-path={here}/ram,share=on"
    with Guest("6.1", here, machine) as guest:
        guest.await_boot()
        guest.run(LOAD)
        truth = guest.kallsyms()
        with guest.stopped():
            before = resident_kib(guest)
            assert_same(snapshot(tool, guest), truth)
            assert resident_kib(guest) == before
    for way, sizes in {"booted": [5], "restored": [2, 3]}.items():
        command = [sys.executable, Path(__file__).with_name("micro_vmm.py"), way, "ram"]
        with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as vmm:
            assert vmm.stdout.readline()
            ranges = re.findall(r"^(\w+)-(\w+)", Path(f"/proc/{vmm.pid}/maps").read_text(), re.MULTILINE)
            assert [gib for start, end in ranges if (gib := int(end, 16) - int(start, 16) >> 30)] == sizes
            assert_same(snapshot(tool, vmm), truth)


def test_a_guest_that_has_panicked_while_it_booted(tool, here):
    with Guest("6.1", here, "-m 512", "rdinit=/none") as guest:
        offset = int(guest.expect(r"Kernel Offset: (0x\w+) ")[1], 16)
        assert address_of("_text", snapshot(tool, guest)) == 0xFFFFFFFF81000000 + offset


def test_a_guest_without_linux_gets_an_answer(tool, here):
    with Guest("6.1", here, "-m 512 -S") as guest:
        wait_until(lambda: len(list(Path(f"/proc/{guest.pid}/task").iterdir())) > 2)
        tool.fails(f"capture --process {guest.pid} --read-memory -o capture", "no x86_64 Linux kernel")


@pytest.mark.parametrize("options", ["", "nokaslr"])
def test_a_guest_is_followed_through_modules_a_reboot_and_a_panic(tool, here, options):
    recording, expected = perfdata.Recording(), []

    def sample(guest, *names):
        kallsyms = guest.kallsyms()
        await_checks(guest)
        for name in names:
            recording.sample(address_of(name, kallsyms) + 1, now(), guest.pid)
        expected.extend(names)
        await_checks(guest)
        return kallsyms

    def await_checks(guest):
        """The capture grows a little whenever the source has seen the guest run."""
        for _ in range(3):
            size = written()
            wait_until(lambda size=size: guest.run("true") == "" and written() > size + 200)

    def written():
        return max(path.stat().st_size for path in here.glob("*capture*"))

    with Guest("6.1", here, "-m 512", options) as guest:
        guest.await_boot()
        findings = json.loads(tool(f"doctor --process {guest.pid} --read-memory --json").stdout)
        assert any(f["detail"] == "its RAM names its kernel" for f in findings)
        capture = tool.start(f"capture --process {guest.pid} --read-memory -o capture")
        tool.until_said(capture, "capturing")
        guest.run("modprobe dummy")
        sample(guest, "vfs_read", "dummy_xmit")
        guest.run("rmmod dummy; modprobe brd")
        sample(guest, "brd_submit_bio")
        guest.send("reboot -f")
        guest.await_boot()
        guest.run("modprobe loop")
        kallsyms = sample(guest, "vfs_write", "lo_ioctl")
        guest.send("echo c >/proc/sysrq-trigger")
        guest.expect("end Kernel panic")
        time.sleep(1)
        recording.sample(address_of("delay_tsc", kallsyms) + 1, now(), guest.pid)
        capture.send_signal(signal.SIGINT)
        assert "seen in 2 boots" in tool.finish(capture).stderr
        assert_same(tool(f"show capture --kallsyms {guest.pid}").stdout, kallsyms)
        tool(f"inject -i {recording.save(here / 'in.data')} --capture capture -o profile")
        assert judge.names("profile") == [*expected, "delay_tsc"]
        assert_same(snapshot(tool, guest), kallsyms)


@pytest.mark.parametrize("version", SUITES)
def test_the_agent_runs_on_every_kernel(tool, here, version):
    channel = (
        f"-device virtio-serial -chardev socket,id=vp,path={here}/vm.sock,server=on,wait=off"
        " -device virtserialport,chardev=vp,name=org.virt-perf.agent.0"
    )
    contents = [AGENT, programs() / "alpha", frames_program("frames-static", "-static")]
    (spinning,) = (addresses.start for addresses, name in slots().items() if name == "spin_alpha")
    recording = perfdata.Recording()
    with Guest(version, here, f"-m 512 {channel}", programs=contents) as guest:
        guest.await_boot()
        truth = guest.kallsyms()
        guest.run("modprobe -q virtio_console; sleep 1; virt-perf-agent & sleep 1")
        capture = tool.start(f"capture --socket vm.sock,{guest.pid} --guest-stacks --stack-rate 49 -o capture")
        tool.until_said(capture, "capturing")
        guest.run("frames-static deep 5000; alpha 60000 >/dev/null & sleep 1")
        for _ in range(100):
            recording.sample(spinning, now(), guest.pid, guest.pid, perfdata.GUEST_USER)
            time.sleep(0.02)
        guest.run("sleep 2")
        capture.terminate()
        # Under emulation the sampler backs off, as it should where stacks are dear.
        said = tool.finish(capture).stderr.splitlines()
        assert [line for line in said if "warning" in line and "takes fewer" not in line] == []
    assert address_of("vfs_read", tool("show capture --kallsyms bare").stdout) == address_of("vfs_read", truth)
    tool(f"inject -i {recording.save(here / 'in.data')} --capture capture -o profile")
    found = [(s.comm, s.symbol) for s in judge.samples("profile") if s.ip == spinning and s.event != "guest-stacks"]
    assert found.count(("bare/alpha", "spin_alpha")) > 50
    assert {symbol for _, symbol in found} <= {"spin_alpha", "[unknown]"}
