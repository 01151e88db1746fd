"""With --fetch-binaries, stock perf annotates a guest's kernel and modules, or the summary says why not."""

import platform
import re
import struct
import subprocess
from pathlib import Path

import pytest

from support import examples, judge, perfdata
from support import protocol as p
from support.examples import BPF, MODULE, TEXT, guest
from support.fakes import FakeAgent, FakeQga, hand_over, now, recording_of
from support.tool import wait_until

SYSCALL, SCHEDULE, ZRAM_LAST = TEXT + 0x100, TEXT + 0x200, MODULE + 0x100

x86_only = pytest.mark.skipif(platform.machine() != "x86_64", reason="the code is x86")


def function(start, mark):
    """mov $mark,%eax; call schedule; ret; and then nops."""
    return struct.pack("<BIBiB", 0xB8, mark, 0xE8, SCHEDULE - start - 10, 0xC3).ljust(0x100, b"\x90")


def listing(profile, name, perf="perf"):
    """The share of the samples and the text of each instruction."""
    text = judge.run_perf("--buildid-dir", f"{profile}/.debug", "annotate", "-i", profile, "--stdio", name, perf=perf)
    rows = re.findall(r"^ +([\d.]+) +: +[0-9a-f]+: +(.*)", text, re.MULTILINE)
    return [(float(share), " ".join(instruction.split())) for share, instruction in rows if "nop" not in instruction]


def assert_annotated(profile, name, mark, perf="perf"):
    """Its samples are all at the call."""
    move, call, _ = listing(profile, name, perf)
    assert move == (0, f"mov $0x{mark:x},%eax")
    assert call[0] == 100
    assert re.fullmatch(r"callq? .*\bschedule>?", call[1])


def inject(tool, messages, addresses, options=""):
    Path("capture").write_bytes(p.capture_file(guest(*messages)))
    recording = perfdata.Recording()
    for i, address in enumerate(addresses):
        recording.sample(address, 1000 + i, 100)
    return tool(f"inject -i {recording.save(Path('in.data'))} -o out --capture capture {options}").stderr


def all_but_listings(tool, perf):
    build_ids = judge.run_perf("buildid-list", "-i", "out", perf=perf)
    return judge.samples("out", perf=perf), build_ids, tool("export -i out --format folded").stdout


@x86_only
@pytest.mark.parametrize("addresses", [(SYSCALL + 5, ZRAM_LAST + 5), (ZRAM_LAST + 5, SYSCALL + 5)])
def test_perf_annotates_the_kernel_and_a_module(tool, perf, addresses):
    core, module = function(SYSCALL, 0x1111), function(ZRAM_LAST, 0x2222)
    pieces = [(SYSCALL + 3, core[3:]), (TEXT + 0x300, b"\xcc"), (ZRAM_LAST, module), (SYSCALL, core[:7])]
    inject(tool, [], addresses)
    without = all_but_listings(tool, perf)
    assert "annotate" not in inject(tool, [p.kernel_text(*piece) for piece in pieces], addresses)
    assert all_but_listings(tool, perf) == without
    assert_annotated("out", "do_syscall_64", 0x1111, perf)
    assert_annotated("out", "zram_last", 0x2222, perf)


@x86_only
def test_each_vm_shows_its_own_code_at_one_address(tool, perf):
    vms = [guest(p.kernel_text(SYSCALL, function(SYSCALL, pid)), pid=pid, name=f"vm{pid}") for pid in (100, 200)]
    Path("capture").write_bytes(p.capture_file(*vms))
    recording = perfdata.Recording()
    for pid in (100, 200):
        recording.sample(SYSCALL + 5, 1000 + pid, pid)
    tool(f"inject -i {recording.save(Path('in.data'))} -o out --capture capture")
    for pid in (100, 200):
        only = f"--dsos=[guest.kernel.kallsyms.{pid}]"
        text = judge.run_perf("annotate", "-i", "out", "--stdio", only, perf=perf)
        assert re.findall(r"\$0x(\w+),%eax", text) == [f"{pid:x}"]


def test_code_that_did_not_come_is_not_made_up(tool):
    around = [p.kernel_text(TEXT, bytes(0x100)), p.kernel_text(SCHEDULE, b"\x90"), p.kernel_text(2**64 - 1, b"xx")]
    assert "some text did not come" in inject(tool, around, [TEXT, TEXT + 1, SYSCALL])
    shown = subprocess.run(
        ["perf", "annotate", "-i", "out", "--stdio", "do_syscall_64"], capture_output=True, check=False
    )
    assert not re.search(rb"ffffffff8a0001..:", shown.stdout)


def test_the_agents_own_clock_module_is_no_cause_for_a_warning(tool):
    symbols = examples.kallsyms().replace("zram", "ptp_kvm")
    opening = [p.vm(100, "web"), p.welcome(), p.clock(1, 1), *p.snapshot(symbols), p.started(), p.kernel_text()]
    Path("capture").write_bytes(p.capture_file([*opening, p.heartbeat(10**12, p.SAME_KERNEL | p.LAST)]))
    recording = perfdata.Recording()
    recording.sample(MODULE, 1000, 100)
    said = tool(f"inject -i {recording.save(Path('in.data'))} -o out --capture capture").stderr
    assert "modules that came or went" in said
    assert "did not come" not in said


@pytest.mark.parametrize(
    ("status", "address", "options", "reason"),
    [
        (1, SYSCALL, "", "no /proc/kcore"),
        (2, SYSCALL, "", "lockdown"),
        (200, SYSCALL, "", "cannot read kernel text"),
        (0, SYSCALL, "--single-file", "write a directory"),
        (0, BPF, "", "BPF programs"),
    ],
)
def test_the_summary_says_why_not(tool, status, address, options, reason):
    said = inject(tool, [p.kernel_text(status=status)], [address], options)
    assert [reason in line for line in said.splitlines() if "perf annotate cannot show" in line] == [True]
    assert "[unknown]" not in judge.names("out")


class TextAgent(FakeAgent):
    def __init__(self, path):
        self.asked, self.began = [], None
        super().__init__(path, TextAgent.start)
        self.beats = True

    def start(self):
        self.send(*p.snapshot(examples.kallsyms(), now(), [("zram", MODULE, 0x200, 1)]), p.started())
        self.began = now()

    def on_request(self, kind, payload):
        if kind == p.FETCH_TEXT:
            start, size = struct.unpack("<QI", payload)
            self.asked.append((start, size))
            code = b"".join(function(at, at & 0xFFFFFF) for at in range(start, start + size, 0x100))
            self.send(p.kernel_text(start, code[:size]))


@x86_only
@pytest.mark.usefixtures("slow_perf")
@pytest.mark.parametrize("option", ["--fetch-binaries", ""])
def test_record_fetches_only_the_functions_that_were_hit(tool, option):
    agent = TextAgent("web.sock")
    process = tool.start(f"record --socket web.sock,100 -o out --timeout 60 {option} -- true")
    wait_until(lambda: agent.began)
    hand_over(recording_of(SYSCALL + 5, SYSCALL + 5, ZRAM_LAST + 5))
    agent.tell()
    Path("done").touch()
    assert "annotate" not in tool.finish(process).stderr
    assert agent.asked == [(SYSCALL, 0x100), (ZRAM_LAST, 0x100)] * bool(option)
    if option:
        assert_annotated("out", "do_syscall_64", 0x100)
        assert_annotated("out", "zram_last", 0x100100)


def test_a_capture_has_no_samples_and_fetches_all_text(tool):
    agent = TextAgent("web.sock")
    tool("capture --socket web.sock,100 -o capture --duration 0 --fetch-binaries")
    assert agent.asked == [(TEXT, 0x1000), (MODULE, 0x200)]


def test_qemu_ga_is_not_asked(tool):
    FakeQga("db.qga")
    said = tool("capture --qga db.qga,200 -o capture --duration 0 --fetch-binaries").stderr
    assert "db: perf annotate cannot show its kernel: kernel text takes an agent" in said


def test_a_guest_cannot_press_its_text_on_the_host(tool):
    FakeAgent("web.sock", lambda agent: agent.send(p.kernel_text(TEXT, b"\x90")))
    tool.fails("capture --socket web.sock,100 -o capture --duration 0", "kernel text that was not asked for")
