"""flame and export name stacks in process, and stock perf judges them."""

import json
import random
import re
import struct
import subprocess
import tarfile
from pathlib import Path

import pytest

from support import examples, folded, judge
from support import perfdata as pd
from support import protocol as p
from support.examples import PROGRAM, TEXT
from support.paths import ROOT

EXIT, KSYMBOL = 4, 17
IN_KERNEL, IN_USER = (1 << 64) - 128, (1 << 64) - 512
EXEC = 1 << 13
BPF = 0xFFFFFFFFC1000000


class Host(pd.Recording):
    """A host whose files are not on this machine, so that each frame is called after its file."""

    def __init__(self):
        super().__init__(pd.USUAL | pd.CALLCHAIN)

    def add(self, kind, misc, body, pid, time):
        self.records.append(pd.record(kind, misc, body + self.trailer(pid, pid, time)))

    def map(self, pid, start, size, name, time):
        self.add(pd.MMAP, pd.USER, struct.pack("<IIQQQ", pid, pid, start, size, 0) + pd.padded(name), pid, time)

    def task(self, kind, child, parent, time):
        self.add(kind, 0, struct.pack("<IIIIQ", child[0], parent[0], child[1], parent[1], time), parent[0], time)

    def ksymbol(self, start, name, time, gone=False):
        self.add(KSYMBOL, 0, struct.pack("<QIHH", start, 64, 1, gone) + pd.padded(name), 0, time)

    def stack(self, thread, time, kernel, user):
        chain = [*([IN_KERNEL, *kernel] if kernel else []), IN_USER, *user]
        self.sample([*kernel, *user][0], time, *thread, pd.KERNEL if kernel else pd.USER, pd.words(len(chain), *chain))


def busy_host(seed, steps):
    """Forks, execs, maps and BPF programs come and go. Records are out of order as far as perf allows."""
    chance, host, threads, programs = random.Random(seed), Host(), [(10, 10)], set()
    host.comm(10, 10, "init")
    host.map(10, 0x1000, 0x8000, "/no/such/init", 0)
    times = [0, 0]
    for time in range(1, steps):
        thread, what = chance.choice(threads), chance.randrange(12)
        if what == 0:
            threads.append((chance.choice([thread[0], 100 + time]), 100 + time))
            host.task(pd.FORK, threads[-1], thread, time)
        elif what == 1:
            host.comm(*thread, f"name{time}", time, chance.choice([0, EXEC]) if thread[0] == thread[1] else 0)
        elif what == 2:
            host.map(thread[0], 0x1000 * chance.randrange(1, 9), 0x2000, f"/no/such/lib{time}", time)
        elif what == 3:
            start = BPF + 64 * chance.randrange(4)
            host.ksymbol(start, f"bpf_prog_{time}", time, gone=start in programs)
            programs ^= {start}
        else:
            kernel = [BPF + 64 * chance.randrange(4)] * chance.randrange(2)
            stranger = (thread[0], 99999 - thread[0]) if what == 4 else thread
            host.stack(stranger, time, kernel, [0x1000 * chance.randrange(1, 12) for _ in range(3)])
        times.append(time)
    late = sorted(zip(times, host.records, strict=True), key=lambda pair: pair[0] and pair[0] + chance.randrange(90))
    host.records = []
    for number, (_, record) in enumerate(late, 1):
        host.records.append(record)
        if number % 200 == 0:
            host.end_round()
    return host


def test_a_busy_host_has_the_stacks_that_perf_gives_it(tool, perf):
    busy_host(1, 4000).save(Path("in.data"))
    assert len(folded.by_tool(tool, "in.data")) > 1500
    assert not folded.differences(tool, "in.data", perf=perf)


def test_processes_that_have_ended_are_forgotten_and_others_are_not(tool):
    host, step = Host(), 10**8
    host.comm(10, 10, "init")
    host.map(10, 0x1000, 0x1000, "/no/such/init", 0)
    for pid in range(100, 30100):
        host.task(pd.FORK, (pid, pid), (10, 10), pid * step)
        host.map(pid, 0x2000, 0x1000, f"/no/such/lib{pid % 2}", pid * step + 1)
        host.task(EXIT, (pid, pid), (10, 10), pid * step + 2)
        host.stack((pid, pid), pid * step + 3, [], [0x2000, 0x1000])
        if pid % 500 == 0:
            host.end_round()
    host.save(Path("in.data"))
    assert folded.by_tool(tool, "in.data") == {f"init;[init];[lib{i}]": 15000 * pd.PERIOD_NS for i in range(2)}


def test_records_without_times_count_in_their_order(tool):
    recording = pd.Recording(pd.IP | pd.TID | pd.PERIOD)
    for name in ("first", "second"):
        recording.comm(5, 5, name)
        recording.sample(0x1000, 0, 5, 5, pd.USER)
    recording.save(Path("in.data"))
    assert tool("export --format folded -i in.data").stdout == "host;first;[unknown] 1\nhost;second;[unknown] 1\n"
    tool.fails("export --format folded -i in.data --time 1,2", "no times")


@pytest.fixture
def release(here):
    with tarfile.open(ROOT / "tests/release/v1/recording.tar.xz") as contents:
        contents.extractall(".")


@pytest.mark.usefixtures("release")
@pytest.mark.parametrize("layout", [None, "", "--single-file"])
def test_a_real_recording_has_the_stacks_that_perf_gives_it(tool, layout):
    """Without a layout it is the profile that the first release made."""
    if layout is not None:
        tool(f"inject -i raw.data -o profile --capture guest.capture {layout}")
    own = folded.by_tool(tool, "profile", "-e guest-stacks")
    assert any(";main;" in stack for stack in own)
    assert not folded.differences(tool, "profile", root="home" if layout else "profile")


@pytest.mark.parametrize("name", ["callgraph", "group", "threads", "zstd", "exits"])
def test_the_corpus_has_the_stacks_that_perf_gives_it(tool, two_guests, name):
    tool(f"inject -i {two_guests.recording(name)} -o profile {two_guests.with_tasks}")
    assert not folded.differences(tool, "profile", root="profile")


@pytest.fixture
def two_vms(tool):
    messages = examples.guest(*examples.program(5, "app", 1, ["main", "_ZN3app4workEv"]), p.switches(0, (50, 5)))
    Path("capture").write_bytes(p.capture_file(messages))
    recording = pd.Recording()
    recording.comm(100, 101, "CPU 0/KVM")
    recording.comm(9, 9, "backup")
    for time in range(1000, 1100, 10):
        recording.sample(PROGRAM + 0x100, time, 100)
        recording.sample(TEXT + 0x110, time + 1, 100)
        recording.sample(0x1000, time + 2, 100, 101, pd.USER)
        recording.sample(TEXT, time + 3, 200)
        recording.sample(0x1000, time + 4, 9, 9, pd.USER)
    tool(f"inject -i {recording.save(Path('in.data'))} -o perf.data --capture capture")


def lines(tool, options):
    return tool(f"export --format folded {options}").stdout.splitlines()


@pytest.mark.usefixtures("two_vms")
def test_vms_are_selected_with_the_hosts_work_for_them(tool, monkeypatch):
    monkeypatch.setenv("PERF", "/no/such/perf")
    web = ["web;[host] CPU 0/KVM;[unknown] 10", "web;app;app::work 10", "web;app;do_syscall_64 10"]
    assert lines(tool, "--vm web") == lines(tool, "--vm 100 -i perf.data/data") == web
    assert lines(tool, "--vm host --vm vm-200") == ["host;backup;[unknown] 10", "vm-200;[guest];[unknown] 10"]
    tool.fails("flame --vm db", "no VM 'db'", "host, web, vm-200")
    tool.fails("flame --vm web --time 5,6", "nothing in that time")
    tool.fails("flame --time 6,5", "START,END", status=2)
    tool.fails("flame -i perf.data/data -o perf.data/data", "would replace", status=2)


@pytest.mark.usefixtures("two_vms")
def test_times_are_selected_as_in_perf(tool):
    for time in ("0.000001011,0.000001042", ",0.000001020", "0.000001083,"):
        assert not folded.differences(tool, "perf.data", f"--time {time}")
    assert lines(tool, "--time 50%/2 --vm host") == ["host;backup;[unknown] 5"]
    assert lines(tool, "--time 0%-10%,80%-100% --vm host") == ["host;backup;[unknown] 3"]


@pytest.mark.usefixtures("two_vms")
def test_frames_carry_their_files(tool):
    tool("flame")
    page = json.loads(re.search('type="application/json">(.*?)</script>', Path("flame.html").read_text())[1])
    files = {name: page["files"][at] for name, at in zip(page["frames"][1::2], page["fileOfFrame"], strict=True)}
    by_perf = {sample.symbol.removesuffix("()"): sample.file for sample in judge.samples("perf.data")}
    assert (files["app::work"], files["web"]) == (by_perf["app::work"], "")
    assert files["do_syscall_64"] == "[guest.kernel.kallsyms.100]"


@pytest.mark.usefixtures("two_vms")
def test_a_guests_missing_kallsyms_is_said_and_not_made_up(tool):
    Path("perf.data/kcore_dir__100/kallsyms").unlink()
    done = tool("export --format folded --vm web")
    assert "web;app;[guest.kernel.kallsyms.100] 10" in done.stdout
    assert "copy a profile directory whole" in done.stderr


SOURCE = """
volatile long sink;
__attribute__((noinline)) void __inner(void) { for (long i = 0; i < 200000; i++) sink += i; }
void inner(void) __attribute__((weak, alias("__inner")));
__attribute__((noinline)) void outer(void) { __inner(); sink++; }
int getppid(void);
int main(void) { for (int i = 0; i < 100; i++) { outer(); for (int j = 0; j < 500; j++) getppid(); } }
"""


@pytest.mark.usefixtures("_can_record")
@pytest.mark.parametrize("stacks", ["fp", "dwarf"])
def test_this_machine_has_the_stacks_that_perf_gives_it(tool, stacks):
    subprocess.run(
        ["cc", "-static", "-Wl,--eh-frame-hdr", "-fno-omit-frame-pointer", "-xc", "-", "-o", "app"],
        input=SOURCE,
        text=True,
        check=True,
    )
    judge.run_perf(
        "record",
        "-e",
        "cpu-clock",
        "-F",
        2000,
        "--call-graph",
        stacks,
        "--timestamp-boundary",
        "-o",
        "in.data",
        "./app",
    )
    own = folded.by_tool(tool, "in.data")
    assert any(stack.endswith(";__inner") and stack.count(";") > 1 for stack in own)
    assert any(";do_syscall_64" in stack for stack in own)
    # perf misnames the stubs that the C library calls while it starts.
    for options in ("", "--time 25%/4", "--time 0%-10%,30%-45.5%,99%-100%"):
        assert not [row for row in folded.differences(tool, "in.data", options) if re.search("__inner|getppid", row[1])]
