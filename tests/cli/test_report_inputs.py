"""Every report reads a pipe, takes times as they are typed, and exports what a profile store needs."""

import gzip
import json
import os
import struct
from pathlib import Path

import pytest

from support import examples
from support import perfdata as pd
from support import protocol as p
from support.examples import TEXT
from support.host_trace import Host
from support.two_vms import SYSCALL, VCPU, inject, new_host


@pytest.fixture
def _profile(tool):
    host = new_host(window=1000)
    host.switch(0, VCPU)
    for time in range(50, 1000, 100):
        host.sample(time, VCPU, ip=SYSCALL, mode=pd.GUEST_KERNEL)
        host.exit(time + 10, VCPU, "npf", SYSCALL)
        host.enter(time + 20, VCPU)
    inject(tool, host)


@pytest.mark.usefixtures("_profile")
@pytest.mark.parametrize("report", ["summary -i", "exits -i", "export --format folded -i", "diff file"])
def test_a_pipe_gives_what_a_file_does(tool, report):
    tool("inject -i in.data -o file --single-file --capture capture")
    stream = tool("inject -i in.data -o - --capture capture").raw
    expected = tool(f"{report} file --time 0%-50%").stdout
    assert "web" in expected
    for data in (stream, Path("file").read_bytes()):
        assert tool(f"{report} - --time 0%-50%", data=data).stdout == expected


@pytest.mark.usefixtures("_profile")
def test_times_are_taken_as_typed(tool):
    counts = {"1.0002, 1.0005": 3, "20%,50%": 3, "20 - 50 %": 3, "20%, ": 8, ",20%": 2, "10%/2, 50%-70%": 3}
    for time, count in counts.items():
        assert [row["count"] for row in json.loads(tool(f"exits --json --time '{time}'").stdout)] == [count], time


def outer_fields(message):
    """The numbers and bytes of a protobuf message, by field."""
    data, fields = iter(message), {}

    def number(byte):
        return byte if byte < 128 else byte - 128 + (number(next(data)) << 7)

    for first in data:
        key, value = number(first), number(next(data))
        fields.setdefault(key >> 3, []).append(bytes(next(data) for _ in range(value)) if key & 7 == 2 else value)
    return fields


def exported_times(tool, options):
    fields = outer_fields(gzip.decompress(tool(f"export --format pprof {options}").raw))
    period_type = [fields[6][index].decode() for (index,) in outer_fields(fields[11][0]).values()]
    return (*fields[9], *fields[10], *fields[12], period_type)


@pytest.mark.usefixtures("_profile")
def test_a_pprof_ends_when_the_recording_was_written(tool):
    os.utime("in.data", (1000, 1000))
    tool("inject -i in.data -o perf.data --capture capture")
    tool("inject -i perf.data -o own --vm web --extract")
    for profile in ("perf.data", "own"):
        assert exported_times(tool, f"-i {profile}") == (10**12 - 10**6, 10**6, pd.PERIOD_NS, ["cpu", "nanoseconds"])


def test_a_pprof_goes_by_the_recordings_own_time_of_day(tool):
    recording = pd.Recording()
    recording.records.append(pd.record(80, 0, pd.words(29) + struct.pack("<IIQQ", 1, 4, 10**18, 1000)))
    for time in (2000, 4000, 9000):
        recording.sample(0x1000, time, 9, 9, pd.USER)
    Path("in.data").write_bytes(recording.as_pipe())
    assert exported_times(tool, "-i in.data")[:2] == (10**18 + 1000, 7000)
    assert exported_times(tool, "-i in.data --time 0.000004,")[:2] == (10**18 + 3000, 5000)


def test_a_32_bit_kernel_is_one_also_in_a_part_of_the_time(tool):
    text = 0xC1000000
    kallsyms = f"{text:08x} T _text\n{text + 0x100:08x} T poll_device\n{text + 0x1000:08x} T _etext\n"
    Path("kallsyms").write_text(kallsyms)
    host = new_host()
    host.exit(10, VCPU, "io", text + 0x110)
    host.enter(20, VCPU)
    tool(f"inject -i {host.save('in.data')} -o perf.data --guestkallsyms kallsyms")
    rows = json.loads(tool("exits --json").stdout)
    assert [(row["function"], row["mode"]) for row in rows] == [("poll_device", "kernel")]
    assert json.loads(tool("exits --json --time 0%-100%").stdout) == rows


def test_a_vm_with_too_many_exit_sites_costs_its_neighbour_none(tool):
    count, host = 29000, Host()
    names = "".join(f"{TEXT + 16 * i:x} T {f'f{i}_':x<500}\n" for i in range(count))
    Path("kallsyms").write_text(f"{TEXT:x} T _text\n{names}{TEXT + 16 * count:x} T _etext\n")
    for i in range(count):
        host.exit(i, VCPU, "npf", TEXT + 16 * i)
    host.exit(count, (200, 201), "npf", SYSCALL)
    Path("capture").write_bytes(p.capture_file(examples.guest(pid=200, name="db")))
    tool(f"inject -i {host.save('in.data')} -o perf.data --capture capture --guestkallsyms kallsyms,100")
    assert len(json.loads(Path("perf.data/sites.json").read_text())["rows"]) < count
    for time in ("", "--time 0%-100%"):
        assert [row["function"] for row in json.loads(tool(f"exits --json --vm db {time}").stdout)] == ["do_syscall_64"]


@pytest.mark.usefixtures("_profile")
def test_the_default_page_replaces_only_an_earlier_one(tool):
    tool("flame")
    tool("flame")
    page = Path("flame.html").rename("page.html")
    for mine in ("<title>mine</title>", "<p>My notes on this graph.</p>\n" * 20 + page.read_text()):
        Path("flame.html").write_text(mine)
        tool.fails("flame", "not a page of virt-perf's")
        assert Path("flame.html").read_text() == mine
    for target in (page, "absent"):
        Path("flame.html").unlink()
        Path("flame.html").symlink_to(target)
        tool.fails("flame", "not a page of virt-perf's")
        assert Path("flame.html").is_symlink()


def test_a_profile_without_its_option_gets_the_remedy(tool):
    tool.fails("summary perf.data", "the profile goes after -i", status=2)


@pytest.mark.usefixtures("_profile")
def test_an_output_replaces_no_table_of_the_profile(tool):
    tool.fails("export --format folded -o perf.data/exits.json", "would replace the profile", status=2)
    tool("exits")
