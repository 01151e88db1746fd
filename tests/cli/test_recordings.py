"""Every form of recording comes through with its samples, and its guests named."""

import random
import struct
import subprocess
from pathlib import Path

import pytest

from support import examples, judge
from support import perfdata as pd

NAMES = list(examples.KERNEL_TRUTH.values())
INJECT = "inject --guestkallsyms kallsyms --guestmodules modules"
CASES = "callgraph plain one-process zstd pipe threads exits dwarf group identifier guest-only"

pytestmark = pytest.mark.usefixtures("guest_files")


@pytest.mark.parametrize("layout", ["", "--single-file", "-z"])
@pytest.mark.parametrize("sample_type", [pd.USUAL, pd.IP | pd.TID | pd.TIME, pd.USUAL | pd.IDENTIFIER | pd.ADDR])
def test_stock_perf_names_the_guest_kernel(tool, perf, layout, sample_type):
    examples.kernel_recording(sample_type=sample_type).save(Path("in.data"))
    said = tool(f"{INJECT} -i in.data -o out {layout}").stderr
    found = judge.samples("out", perf=perf)
    assert [s.symbol for s in found] == NAMES
    assert {(s.machine, s.comm) for s in found if s.symbol != "[unknown]"} == {(100, "vm-100/[guest]")}
    assert "8 samples, 6 named" in said


def test_the_directory_has_the_guest_form_of_names(tool):
    tool(f"{INJECT} -i in.data -o out")
    assert [s.file for s in judge.samples("out")][1:3] == ["[zram]", "[guest.kernel.kallsyms.100]"]
    assert "[guest.kernel.kallsyms.100]__virt_perf_100" in judge.run_perf("script", "-i", "out", "--show-mmap-events")
    assert Path("out/kcore_dir__100/kallsyms").read_text().startswith(f"{examples.TEXT:x} T __virt_perf_100\n")


def test_a_stream_is_written_while_it_is_read(tool, perf):
    process = tool.start(f"{INJECT} -i - -o -", stdin=subprocess.PIPE)
    recording = examples.kernel_recording()
    for _ in range(5):
        recording.end_round()
    process.stdin.write(recording.as_pipe())
    process.stdin.flush()
    seen = b""
    while b"clear_page" not in seen:
        seen += process.stdout.raw.read(1 << 16) or pytest.fail("it ended early")
    Path("out").write_bytes(seen + tool.finish(process).raw)
    assert judge.names("out", perf=perf) == NAMES


def test_a_file_may_come_down_a_pipe(tool):
    tool(f"{INJECT} -i - -o out", data=Path("in.data").read_bytes())
    assert judge.names("out") == NAMES


def test_a_guest_sample_loses_only_what_belongs_to_the_vmm(tool):
    recording = pd.Recording(pd.USUAL | pd.CALLCHAIN | pd.RAW | pd.BRANCHES | pd.USER_REGS | pd.USER_STACK | pd.WEIGHT)
    kept = struct.pack("<I12s", 12, b"raw data") + pd.words(1, 0xF0, 0x70, 0)
    rest = pd.words(1, 0x1234) + kept + pd.words(2, 6, 7, 8) + pd.words(16, 0xAA, 0xBB, 16) + pd.words(99)
    recording.sample(examples.TEXT, 5, 100, mode=pd.GUEST_USER, rest=rest)
    recording.sample(0x5000, 6, 7, mode=pd.USER, rest=rest)
    tool(f"{INJECT} -i {recording.save(Path('in.data'))} -o out")
    guest, host = (
        (misc, body) for kind, misc, body in pd.records_of(Path("out/data").read_bytes()) if kind == pd.SAMPLE
    )
    assert guest[0] == pd.GUEST_KERNEL
    assert guest[1][48:] == pd.words(2, 2**64 - 128, examples.TEXT) + kept + pd.words(0, 0, 99)
    assert host[1] == recording.records[1][8:]


def test_the_largest_dwarf_sample_makes_room_for_its_id(tool):
    recording = pd.Recording(pd.IP | pd.TID | pd.TIME | pd.USER_STACK)
    recording.sample(examples.TEXT, 5, 100, rest=pd.words(0))
    recording.sample(0x5000, 6, 7, mode=pd.USER, rest=pd.words(65480) + bytes(65480) + pd.words(65480))
    tool(f"{INJECT} -i {recording.save(Path('in.data'))} -o out")
    assert [s.ip for s in judge.samples("out")] == [examples.TEXT, 0x5000]


@pytest.mark.parametrize("seed", range(6))
def test_samples_out_equal_samples_in(tool, seed):
    chance = random.Random(seed)
    recording = pd.Recording(chance.choice([pd.USUAL, pd.IP | pd.TID | pd.TIME]))
    for pid in (100, 200, 300):
        recording.comm(pid, pid, "vmm")
    for start in range(1000, 21000, 1000):
        for _ in range(chance.randrange(400)):
            pid = chance.choice([100, 200, 300])
            address = chance.choice([*examples.KERNEL_TRUTH, chance.getrandbits(47)])
            mode = chance.choice([pd.USER, pd.GUEST_USER, pd.GUEST_KERNEL])
            recording.sample(address, start + chance.randrange(1500), pid, pid + chance.randrange(4), mode)
        recording.end_round()
    Path("in.data").write_bytes(recording.as_pipe() if seed % 2 else recording.as_file())
    tool(f"inject --guestkallsyms kallsyms,100 -i in.data -o out {['', '--single-file', '-z'][seed % 3]}")
    assert judge.times_and_addresses("out") == judge.times_and_addresses("in.data", "--guest-code")
    assert {s.symbol for s in judge.samples("out") if s.machine in (200, 300)} == {"[unknown]"}


def test_unknown_records_are_carried_over(tool):
    recording = examples.kernel_recording()
    recording.records += [pd.record(55, 0, bytes(40)), pd.record(120, 0, b"anything")]
    tool(f"{INJECT} -i {recording.save(Path('in.data'))} -o out")
    assert Path("out/data").read_bytes().count(b"".join(recording.records[-2:])) == 1


def test_threads_without_known_names_get_vcpu_numbers(tool):
    recording = pd.Recording()
    for time, tid in enumerate([131, 130, 131], 1):
        recording.sample(examples.TEXT, time, 100, tid)
    tool(f"{INJECT} -i {recording.save(Path('in.data'))} -o out")
    assert [(s.machine, s.vcpu) for s in judge.samples("out")] == [(100, 1), (100, 0), (100, 1)]


@pytest.mark.parametrize("damage", ["no size", "cut", "text"])
def test_a_recording_cut_short_gives_every_whole_record(tool, damage):
    whole = Path("in.data").read_bytes()
    pipe = examples.kernel_recording().as_pipe()
    versions = {
        "no size": whole[:48] + bytes(8) + whole[56:],
        "cut": whole[:-20],
        "text": pipe + b"[ perf record: Woken up 1 times ]\n",
    }
    Path("in.data").write_bytes(versions[damage])
    assert "warning: in.data" in tool(f"{INJECT} -i in.data -o out").stderr
    assert judge.names("out") == NAMES[: -1 if damage == "cut" else None]


@pytest.mark.parametrize(
    ("content", "cause"), [(b"", "empty"), (b"2ELIFREP" + bytes(200), "byte order"), (b"some text\n" * 20, "offset 0")]
)
def test_what_is_no_recording_is_refused(tool, content, cause):
    Path("in.data").write_bytes(content)
    tool.fails(f"{INJECT} -i in.data -o out", "in.data", cause)
    assert not list(Path().glob("out*"))


def test_damage_is_reported_with_its_offset(tool):
    recording = examples.kernel_recording()
    recording.records.insert(1, pd.record(pd.SAMPLE, pd.GUEST_KERNEL, bytes(8)))
    offset = recording.as_file().index(recording.records[1])
    tool.fails(f"{INJECT} -i {recording.save(Path('in.data'))} -o out", "in.data", f"offset {offset}")


def test_input_without_guests_passes_through(tool):
    recording = pd.Recording(pd.IP | pd.TID | pd.TIME)
    recording.sample(0x5000, 6, 7, mode=pd.USER)
    assert "perf record -a" in tool(f"inject -i {recording.save(Path('in.data'))} -o out").stderr
    assert list(pd.records_of(Path("out/data").read_bytes())) == list(pd.records_of(recording.as_file()))


@pytest.mark.parametrize("layout", ["", "--single-file"])
def test_injecting_twice_does_no_harm(tool, layout):
    tool(f"{INJECT} -i in.data -o out {layout}")
    assert "injected before" in tool(f"{INJECT} -i out -o again {layout}").stderr
    assert judge.samples("again") == judge.samples("out")


def test_the_result_suits_perfs_other_commands(tool, perf):
    tool(f"{INJECT} -i in.data -o out")
    judge.run_perf("inject", "-b", "-i", "out", "-o", "with-ids", perf=perf)
    assert judge.names("with-ids", perf=perf) == NAMES
    assert "do_syscall_64" in judge.run_perf("kvm", "report", "-i", "out", "--stdio", perf=perf)


def test_data_without_its_directory_takes_no_name_from_this_machine(tool, perf):
    own = [line.split() for line in Path("/proc/kallsyms").read_text().splitlines()[:3000]]
    starts = sorted({int(address, 16) for address, kind, *_ in own if kind in "tT"} - {0}) or pytest.skip(
        "addresses are hidden"
    )
    Path("kallsyms").write_text("".join(f"{start:016x} T guest_{i}\n" for i, start in enumerate(starts)))
    recording = pd.Recording()
    for time, start in enumerate([start for start in starts if start + 1 not in starts][:200], 1):
        recording.sample(start + 1, time, 100)
    tool(f"inject --guestkallsyms kallsyms -i {recording.save(Path('in.data'))} -o out")
    assert all(name.startswith("guest_") for name in judge.names("out", perf=perf))
    assert set(judge.names("out/data", perf=perf)) == {"[unknown]"}


@pytest.mark.parametrize("layout", ["", "--single-file"])
# In one process, perf reads each original once for all layouts.
@pytest.mark.parametrize("case", [pytest.param(case, marks=pytest.mark.xdist_group(case)) for case in CASES.split()])
def test_recordings_of_a_real_host(tool, two_guests, perf, case, layout):
    said = tool(f"inject -i {two_guests.recording(case)} -o out {layout} {two_guests.with_tasks}").stderr
    has_clock = case not in ("plain", "one-process")
    assert has_clock == ("-k CLOCK_MONOTONIC_RAW" not in said)
    two_guests.check(case, "out", perf, names_programs=has_clock)


def test_the_maps_of_perfs_default_guest_overrule_no_vm(tool, two_guests):
    tool(f"inject -i {two_guests.recording('guest-only')} -o out {two_guests.with_kernels}")
    two_guests.check("guest-only", "out", "perf", names_programs=False)


@pytest.mark.usefixtures("_can_record")
@pytest.mark.parametrize("options", ["--kcore", "--threads -z", "--call-graph dwarf -W -d", "-e sched:sched_switch"])
def test_a_recording_of_this_machine_comes_through(tool, perf, options):
    if options == "--kcore" and not Path("/proc/kcore").exists():
        pytest.skip("this kernel has no /proc/kcore")
    judge.run_perf("record", "-a", "-e", "cpu-clock", *options.split(), "-o", "native", "sleep", "0.1", perf=perf)
    tool("inject -i native -o out")
    assert listing("out", perf) == listing("native", perf) != []
    assert Path("out/kcore_dir/kcore").exists() == (options == "--kcore")


def listing(path, perf, stream=b""):
    command = [perf, "script", "-f", "-G", "-i", "-" if stream else path, "-F", "pid,time,ip"]
    done = subprocess.run(command, input=stream, capture_output=True, check=False)
    return None if done.returncode else sorted(done.stdout.splitlines())


@pytest.mark.parametrize("output", ["-o out", "-o out --single-file", "-o -"])
def test_recordings_of_other_perf_versions(tool, shared, perf, output):
    compared = 0
    for path in sorted(shared.glob("perf-data/*/*.data*")):
        stream = tool(f"inject -i {path} {output}").raw
        if before := listing(path, perf):
            assert listing("out", perf, stream) == before, path.name
            compared += 1
    assert compared >= 12
