"""Where the right name is not sure, stock perf shows none, and the summary says why."""

import random
import struct
import subprocess
from pathlib import Path

import pytest

from support import examples, judge, perfdata
from support import protocol as p
from support.examples import MODULE, PROGRAM, TEXT, guest, program

UNKNOWN, MIB, SECOND = "[unknown]", 1 << 20, 10**9


def inject(tool, options, *rounds):
    """A sample is (time, address), or (time, address, vCPU) of the VM with pid 100."""
    recording = perfdata.Recording()
    for samples in rounds:
        for time, address, *vcpu in samples:
            recording.sample(address, time, 100, 101 + sum(vcpu))
        recording.end_round()
    return tool(f"inject -i {recording.save(Path('in.data'))} -o out {options}").stderr


def capture(messages, name="capture"):
    Path(name).write_bytes(p.capture_file(messages))
    return f"--capture {name}"


@pytest.fixture(scope="module")
def kernel():
    """The offsets of a kernel's functions, in 12 MiB of text."""
    chance, starts = random.Random(1), [0]
    while starts[-1] < 12 * MIB:
        starts.append(starts[-1] + 16 * chance.randrange(8, 200))
    return starts


def write_kallsyms(starts, text):
    lines = [(0, "_text"), *((at, f"f{at:x}") for at in starts[:-1]), (starts[-1], "_etext")]
    lines += [(30 * MIB, "start_kernel"), (31 * MIB, "_einittext")]
    Path("kallsyms").write_text("".join(f"{text + at:x} T {name}\n" for at, name in lines))
    return "--guestkallsyms kallsyms"


@pytest.mark.parametrize("lower", [-2, 0, 2, 4, 14, 24])
def test_the_symbols_of_a_nearby_boot_are_refused(tool, kernel, lower):
    """The samples keep to the middle of the text, so a small shift leaves them all inside it."""
    hit = random.Random(2).sample([at for at in kernel if 3 * MIB < at < 7 * MIB], 100)
    samples = [(100 + i, TEXT + at + i % 2 * 0x25) for i, at in enumerate(hit)]
    said = inject(tool, write_kallsyms(kernel, TEXT - lower * MIB), samples)
    assert judge.names("out") == [UNKNOWN if lower else f"f{at:x}" for at in hit]
    assert ("another boot" in said) == bool(lower)
    assert "cannot prove" not in said


@pytest.mark.parametrize("before", [perfdata.USER, perfdata.GUEST_USER], ids=["idle", "in user code"])
@pytest.mark.parametrize("lower", [0, 2])
def test_a_nearby_boot_is_told_by_samples_that_come_late(tool, kernel, lower, before):
    """The first 5 MB of the recording have no sample of the guest's kernel."""
    recording = perfdata.Recording()
    recording.sample(PROGRAM, 1, 100, mode=before)
    recording.records *= 90_000
    for i, at in enumerate(random.Random(2).sample([at for at in kernel if 3 * MIB < at < 7 * MIB], 100)):
        recording.sample(TEXT + at + i % 2 * 0x25, 100 + i, 100)
    recording.save(Path("in.data"))
    said = tool(f"inject -i in.data -o out {write_kallsyms(kernel, TEXT - lower * MIB)},100").stderr
    assert f"(kernel {0 if lower else 100} of 100," in said
    assert ("another boot" in said) == bool(lower)
    assert "cannot prove" not in said


@pytest.mark.parametrize("seconds", [1, 30])
def test_a_capture_does_not_vouch_for_the_boot_after_its_end(tool, kernel, seconds):
    write_kallsyms(kernel, TEXT)
    opening = [p.vm(100, "web"), p.welcome(1000), p.clock(1000, 1000), *p.snapshot(Path("kallsyms").read_text(), 1000)]
    option = capture([*opening, p.started(), p.heartbeat(1100, p.SAME_KERNEL | p.LAST)])
    said = inject(tool, option, [(seconds * SECOND, TEXT + kernel[3000] + 0x25)])
    assert judge.names("out") == [f"f{kernel[3000]:x}"]
    assert ("cannot prove that these kernel symbols" in said) == (seconds == 30)


def test_samples_that_fit_any_boot_are_named_with_a_doubt(tool, kernel):
    said = inject(tool, write_kallsyms(kernel, TEXT), [(100, TEXT + kernel[3000] + 0x25)])
    assert judge.names("out") == [f"f{kernel[3000]:x}"]
    assert "cannot prove that these kernel symbols" in said


@pytest.mark.parametrize("layout", ["", "--single-file"])
def test_a_stray_sample_in_the_kernels_data_has_no_name(tool, kernel, layout):
    samples = [(100, TEXT + 20 * MIB), (101, TEXT + 30 * MIB), (102, TEXT + 8)]
    assert "3 samples, 2 named" in inject(tool, f"{write_kallsyms(kernel, TEXT)} {layout}", samples)
    assert judge.names("out") == [UNKNOWN, "start_kernel", "f0"]


@pytest.mark.parametrize("layout", ["", "--single-file"])
def test_long_kernel_names_stay_apart(tool, perf, layout):
    names = ["f" * 509 + ending for ending in ("_a", "_b")]
    lines = [f"{TEXT + 0x100 * i:x} T {name}\n" for i, name in enumerate([*names, "_etext"])]
    Path("kallsyms").write_text("".join(lines))
    inject(tool, f"--guestkallsyms kallsyms {layout}", [(100, TEXT), (101, TEXT + 0x100)])
    assert judge.names("out", perf=perf) == names


def test_a_kernel_without_markers_is_named_by_following_the_advice(tool):
    Path("k.s").write_text(".globl _start\n.type _start,@function\n_start: .fill 0x40\n.size _start,0x40\n")
    subprocess.run("as k.s -o k.o && ld -Ttext=0x201000 k.o -o kernel", shell=True, check=True)
    recording = perfdata.Recording()
    recording.sample(0x201004, 1, 100)
    line = f"inject -i {recording.save(Path('in.data'))} -o out --guestvmlinux kernel"
    said = tool(line, status=1).stderr
    assert "kernel has no symbol _text or _stext" in said
    Path("base").write_text(said.split("the line: ")[1])
    tool(f"{line} --guestkallsyms base")
    assert judge.names("out") == ["_start"]


def snapshot_at(time, module):
    text = examples.kallsyms().replace("zram", module)
    opening = [p.vm(100, "web"), p.welcome(time), p.clock(time, time), *p.snapshot(text, time)]
    return [*opening, p.started(), p.heartbeat(time + 100, p.SAME_KERNEL | p.LAST)]


@pytest.mark.parametrize("order", [1, -1])
def test_captures_may_be_given_in_any_order(tool, order):
    both = [capture(snapshot_at(1000, "old"), "earlier"), capture(snapshot_at(5000, "new"), "later")]
    inject(tool, " ".join(both[::order]), [(1050, MODULE), (3000, MODULE), (5050, MODULE)])
    assert judge.names("out") == ["old_first", UNKNOWN, "new_first"]


@pytest.mark.parametrize(("seconds", "module"), [(10, "zram_first"), (600, "zram_first"), (7200, UNKNOWN)])
def test_an_old_capture_is_warned_of_and_then_names_no_modules(tool, seconds, module):
    samples = [(seconds * SECOND, MODULE), (seconds * SECOND + 1, TEXT)]
    said = inject(tool, capture(snapshot_at(1000, "zram")), [(1050, MODULE)], samples)
    assert judge.names("out") == ["zram_first", module, "startup_64"]
    assert ("warning: web: its capture ended long before" in said) == (seconds > 60)


def test_a_module_rebuilt_at_its_address_is_told_by_its_symbols(tool):
    rebuilt = examples.module_lines().replace("_first", "_patched")
    messages = [*snapshot_at(1000, "zram")[:-1], *p.snapshot(rebuilt, 2000), p.heartbeat(3000, p.LAST)]
    inject(tool, capture(messages), [(500, MODULE), (1500, MODULE), (2500, MODULE)])
    assert judge.names("out") == ["zram_first", UNKNOWN, "zram_patched"]


NEIGHBOURS = {
    "was never listed": ([p.task(p.COMM, 10, 6, "blocked")], UNKNOWN),
    "has no maps": ([p.task(p.EXEC, 10, 6, "blocked")], UNKNOWN),
    "has an unknown parent": ([p.task(p.FORK, 10, 6, parent=9), p.task(p.MAP, 11, 6, start=1 << 30, size=9)], UNKNOWN),
    "has its code elsewhere": ([p.task(p.EXEC, 10, 6, "x"), p.task(p.MAP, 11, 6, start=1 << 30, size=9)], "main"),
    "is a kernel thread": ([p.task(p.EXEC, 10, 6, "kswapd0", parent=2)], "main"),
}


@pytest.mark.parametrize("neighbour", NEIGHBOURS)
def test_near_a_switch_from_a_process_that(tool, neighbour):
    events, name = NEIGHBOURS[neighbour]
    messages = guest(*program(5, "app", 1, ["main"]), *events, p.switches(0, (100, 6), (2000, 5)), error=50)
    inject(tool, capture(messages), [(1990, PROGRAM), (2010, PROGRAM), (2500, PROGRAM)])
    assert judge.names("out") == [name, name, "main"]


def with_vcpus(tids, cpus, *messages):
    record = p.VM, b"\x64\0\0\0web\0" + b"".join(n.to_bytes(4, "little") for n in (len(tids), *tids))
    opening = [record, p.welcome(cpus=cpus), p.clock(1, 1), *p.snapshot(examples.kallsyms())]
    return [*opening, *messages, p.heartbeat(10**6, p.SAME_KERNEL | p.LAST)]


@pytest.mark.parametrize("layout", ["", "--single-file"])
def test_the_idle_task_keeps_its_vms_name_as_more_vcpus_appear(tool, perf, layout):
    messages = with_vcpus([101, 102, 103], 3, p.started(), *(p.switches(cpu, (50, 0)) for cpu in range(3)))
    rounds = [[(100 * step + cpu, TEXT, cpu) for cpu in range(step // 2 + 1)] for step in range(1, 6)]
    inject(tool, f"{capture(messages)} {layout}", *rounds)
    assert {s.comm for s in judge.samples("out", perf=perf)} == {"web/swapper"}


NUMBERINGS = {
    "by firmware": ([p.cpus((0, 0, -1), (1, 3, -1), (2, 2, -1))], ["on_0", "on_2", "on_1"]),
    "by APIC id": ([p.cpus((0, -1, 0), (1, -1, 6), (2, -1, 4))], ["on_0", "on_2", "on_1"]),
    "by KVM's ids, whatever the firmware says": (
        [(p.VCPU_IDS, struct.pack("<4I", 0, 1, 4, 6)), p.cpus((0, 0, 0), (1, 2, 6), (2, 3, 4))],
        ["on_0", "on_2", "on_1"],
    ),
    "not at all": ([], ["on_0", UNKNOWN, UNKNOWN]),
}


@pytest.mark.parametrize("way", NUMBERINGS)
def test_a_guest_with_a_gap_among_its_vcpus_numbers_them(tool, way):
    numbering, names = NUMBERINGS[way]
    messages = [*numbering, p.started()]
    for cpu in range(3):
        messages += [*program(5 + cpu, f"app{cpu}", 1 + cpu, [f"on_{cpu}"]), p.switches(cpu, (50, 5 + cpu))]
    inject(tool, capture(with_vcpus([101, 0, 103, 104], 3, *messages)), [(100 + i, PROGRAM, i) for i in (0, 2, 3)])
    assert judge.names("out") == names


def test_guest_stacks_lend_no_callers_to_host_samples(tool, perf):
    stack = p.stack(200, 5, TEXT + 0x210, TEXT + 0x110)
    messages = guest(*program(5, "app", 1, ["main"]), p.switches(0, (50, 5)), stack, stack_period=1000)
    recording = perfdata.Recording()
    recording.comm(7, 7, "on_the_host")
    recording.sample(PROGRAM, 100, 100)
    recording.sample(0x5000, 201, 7, 7, perfdata.USER)
    tool(f"inject -i {recording.save(Path('in.data'))} -o out {capture(messages)}")
    report = judge.run_perf("report", "-i", "out", "--stdio", "--sort", "comm,sym", "-g", "none", perf=perf)
    rows = [line for line in report.splitlines() if "on_the_host" in line]
    assert len(rows) == 1
    assert "0x0000000000005000" in rows[0]


def test_a_stack_weighs_what_the_samplers_period_was(tool):
    stacks = p.stack(200, 5, TEXT), p.stack_period(250, 4000), p.stack(300, 5, TEXT)
    messages = guest(*program(5, "app", 1, ["main"]), p.switches(0, (50, 5)), *stacks, stack_period=1000)
    inject(tool, capture(messages), [(100, PROGRAM), (400, PROGRAM)])
    assert judge.run_perf("script", "-i", "out", "-G", "-F", "period").split()[1:3] == ["1000", "4000"]


def test_call_graphs_of_the_host_come_with_a_word_on_guest_stacks(tool):
    recording = perfdata.Recording(perfdata.USUAL | perfdata.CALLCHAIN)
    recording.sample(TEXT, 100, 100, rest=perfdata.words(0))
    assert "--guest-stacks" in tool(f"inject -i {recording.save(Path('in.data'))} -o out {capture(guest())}").stderr


def test_tracepoints_with_a_guests_address_are_not_its_samples(tool):
    recording = examples.kernel_recording()
    data = bytearray(recording.as_file())
    data[112] = 2  # the event's type
    Path("in.data").write_bytes(data)
    said = tool(f"inject -i in.data -o out {capture(guest())}").stderr
    assert "0 samples, 0 named" in said
    assert "8 tracepoints" in said
    assert sum(kind == perfdata.SAMPLE for kind, *_ in perfdata.records_of(Path("out/data").read_bytes())) == 8
