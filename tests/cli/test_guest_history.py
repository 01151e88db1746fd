"""What a capture says happened in a guest over time, and the names that follow from it."""

import random
import shutil
from pathlib import Path

import pytest

from support import examples, judge, perfdata
from support import protocol as p
from support.examples import BPF, MODULE, PROGRAM, TEXT, guest, program

UNKNOWN = "[unknown]"


@pytest.fixture(params=["", "--single-file"])
def inject(tool, request, perf):
    """Takes a VM's messages and (time, address) samples, in rounds, and gives what perf shows."""

    def run(messages, *rounds, **options):
        Path("capture").write_bytes(p.capture_file(messages))
        recording = perfdata.Recording(**options)
        for samples in rounds:
            for time, address in samples:
                recording.sample(address, time, 100)
            recording.end_round()
        run.said = tool(f"inject -i {recording.save(Path('in.data'))} -o out --capture capture {request.param}").stderr
        return judge.samples("out", perf=perf)

    return run


def symbols(found):
    return [sample.symbol for sample in found]


def test_workers_threads_exec_and_pid_reuse(inject):
    messages = guest(
        *program(5, "nginx", 1, ["main", "parse"]),
        p.task(p.FORK, 20, 6, parent=5),
        p.task(p.FORK, 30, 6, tid=7, parent=6),
        p.task(p.COMM, 40, 6, "pool", tid=7),
        *program(6, "sort", 2, ["sort_main"], time=500),
        p.task(p.FORK, 700, 6, parent=5),
        p.switches(0, (100, 6), (200, 7), (300, 0), (400, 6)),
    )
    found = inject(messages, [(250, PROGRAM), (150, PROGRAM + 0x100)], [(350, TEXT)], [(800, PROGRAM), (600, PROGRAM)])
    assert [(s.comm, s.pid, s.tid, s.symbol) for s in found] == [
        ("web/nginx", 6, 6, "parse"),
        ("web/pool", 6, 7, "main"),
        ("web/swapper", 0, 0, "startup_64"),
        ("web/sort", 6, 6, "sort_main"),
        ("web/nginx", 6, 6, "main"),
    ]


@pytest.mark.parametrize("seed", range(3))
def test_answers_that_are_kept_for_later_samples_never_go_stale(inject, seed):
    """Few addresses, hit again and again, while everything behind them changes."""
    chance, error, size, gap, new = random.Random(seed), 5, 0x28, 0xC, BPF + 0x100000
    # Tids that are 512 apart share a place in the injector's memory.
    tids, changes_at = (5, 517, 6), 20000
    switches = [(time, chance.choice(tids)) for time in range(100, 40000, 200)]
    messages = [p.switches(0, *switches), p.task(p.KSYMBOL_ADD, 50, name="jit", start=new, size=size)]
    for number, (tid, name, time) in enumerate([(5, "a", 10), (517, "b", 10), (6, "c", 10), (6, "d", changes_at)], 1):
        messages += [p.file(number, f"/bin/{name}"), p.task(p.EXEC, time, tid, name)]
        messages += [p.task(p.MAP, time, tid, file=number, start=PROGRAM, size=0x1000, offset=0x1000)]
        messages += p.symbols(number, [f"{name}{i}" for i in range(3)], size=size, gap=gap)
    messages.append(p.task(p.KSYMBOL_REMOVE, changes_at, start=new))

    def program_at(time):
        return {5: "a", 517: "b", 6: "c" if time < changes_at else "d"}[switches[(time - 100) // 200][1]]

    def truth(time, address):
        if address >> 63:
            is_jit = address - new in range(size) and time < changes_at
            return "jit" if is_jit else examples.KERNEL_TRUTH.get(address, UNKNOWN)
        is_sure = program_at(time - error) == program_at(time + error)
        slot, offset = divmod(address - PROGRAM, size + gap)
        return f"{program_at(time)}{slot}" if is_sure and slot < 3 and offset < size else UNKNOWN

    addresses = [*examples.KERNEL_TRUTH, new, new + size - 1, new + size, *range(PROGRAM, PROGRAM + 5 * size, 7)]
    samples = [(time, chance.choice(addresses)) for time in range(200, 39000, 7)]
    rounds = [samples[at : at + 500] for at in range(0, len(samples), 500)]
    expected = [truth(*sample) for sample in samples]
    assert symbols(inject(guest(*messages, error=error), *(r[::2] + r[1::2] for r in rounds))) == expected
    assert f"{len(samples)} samples, {len(samples) - expected.count(UNKNOWN)} named" in inject.said


def test_two_files_at_one_path_keep_their_own_names(inject):
    messages = guest(
        *program(5, "app", 1, ["first"]), *program(6, "app", 2, ["second"]), p.switches(0, (100, 5), (200, 6))
    )
    assert symbols(inject(messages, [(150, PROGRAM), (250, PROGRAM)])) == ["first", "second"]


@pytest.mark.xdist_group("the host's perf map")
@pytest.mark.parametrize("path", ["/usr/bin/perf", "[vdso]", "/tmp/perf-5.map", "//anon"])
def test_a_guest_path_never_opens_a_host_file(inject, path):
    hosts = Path("/tmp/perf-5.map")
    hosts.write_text(f"{PROGRAM:x} 1000 host_function\n")
    messages = guest(
        p.file(1, path),
        p.task(p.EXEC, 10, 5, "x"),
        p.task(p.MAP, 10, 5, file=1, start=PROGRAM, size=1 << 24),
        p.switches(0, (50, 5)),
    )
    found = inject(messages, [(100 + i, PROGRAM + offset) for i, offset in enumerate(range(0x800, 0x400000, 0x10000))])
    hosts.unlink()
    assert set(symbols(found)) == {UNKNOWN}


def test_dropped_records_and_close_switches_are_counted_and_not_guessed(inject):
    messages = guest(
        *program(5, "one", 1, ["in_one"]),
        *program(6, "two", 2, ["in_two"]),
        p.task(p.RESET, 3000),
        p.switches(0, (100, 5), (2000, 6)),
        error=50,
    )
    assert symbols(inject(messages, [(1000, PROGRAM), (1990, PROGRAM), (2500, PROGRAM), (3500, PROGRAM)])) == [
        "in_one",
        UNKNOWN,
        "in_two",
        UNKNOWN,
    ]
    assert "1 unnamed: too close" in inject.said
    assert "1 unnamed: the guest dropped" in inject.said


def test_without_a_clock_only_the_kernel_is_named(inject):
    messages = guest(*program(5, "one", 1, ["in_one"]), p.switches(0, (100, 5)))
    assert symbols(inject(messages, [(1000, PROGRAM), (1001, TEXT)], clock=False)) == [UNKNOWN, "startup_64"]
    assert "-k CLOCK_MONOTONIC_RAW" in inject.said


def test_code_that_comes_and_goes_has_the_right_name_or_none(inject):
    new = BPF + 0x100000
    messages = guest(
        p.task(p.KSYMBOL_ADD, 100, name="bpf_one", start=new, size=64),
        p.task(p.KSYMBOL_REMOVE, 200, start=new),
        p.task(p.KSYMBOL_ADD, 300, name="bpf_two", start=new, size=64),
        p.task(p.KSYMBOL_REMOVE, 400, start=new),
        p.heartbeat(500),
        *p.snapshot(examples.module_lines("other"), 700),
    )
    rounds = (
        [(350, new), (50, new), (150, new), (250, new)],
        [(450, MODULE), (460, new)],
        [(600, MODULE)],
        [(800, MODULE)],
    )
    assert symbols(inject(messages, *rounds)) == [
        UNKNOWN,
        "bpf_one",
        UNKNOWN,
        "bpf_two",
        "zram_first",
        UNKNOWN,
        UNKNOWN,
        "other_first",
    ]


def test_each_boot_has_its_own_names(inject):
    second = [
        p.welcome(100, "boot-2"),
        p.clock(100, 2100),
        *p.snapshot(examples.kallsyms(prefix="new_"), 100),
        p.heartbeat(900, p.LAST),
    ]
    found = inject([*guest()[:-1], p.heartbeat(1000), *second], [(500, TEXT), (1500, TEXT), (2500, TEXT)])
    assert symbols(found) == ["startup_64", UNKNOWN, "new_startup_64"]
    assert found[0].machine == 100
    assert all(s.comm.startswith("web/") for s in found)


def test_guest_stacks_are_an_event_of_their_own(inject, perf):
    stack = p.stack(200, 5, TEXT + 0x210, TEXT + 0x110, PROGRAM + 0x110, PROGRAM + 0x10)
    messages = guest(
        *program(5, "app", 1, ["main", "ask"]), p.switches(0, (50, 5)), stack, p.stack(9000, 5, TEXT), stack_period=1000
    )
    found = inject(messages, [(100, PROGRAM)], [(300, PROGRAM)])
    assert [s.event == "guest-stacks" for s in found] == [False, True, False]
    report = judge.run_perf("report", "-i", "out", "--stdio", "--no-children", "-g", "folded,0,caller", perf=perf)
    assert "main;ask;do_syscall_64;schedule" in report


def test_the_profile_is_lean_and_portable(tool):
    messages = guest(*program(5, "hit", 1, ["main"]), *program(6, "idle", 2, ["unused"]), p.switches(0, (50, 5)))
    Path("capture").write_bytes(p.capture_file(messages))
    recording = perfdata.Recording()
    recording.sample(PROGRAM, 100, 100)
    tool(f"inject -i {recording.save(Path('in.data'))} -o out --capture capture")
    assert b"/bin/idle" not in Path("out/data").read_bytes()
    assert [path.stat().st_size < 1024 for path in Path("out/.debug").glob("virt-perf/*/elf")] == [True]
    shutil.rmtree("home/.debug")
    Path("out").rename("moved")
    assert judge.names("moved") == [UNKNOWN]
    assert judge.names("moved", portable=True) == ["main"]
    assert tool("export -i moved --format folded").stdout == "web;hit;main 1\n"


def test_perf_diff_compares_across_a_restart(tool, perf):
    for name, pid, text, weights in (("before", 100, TEXT, (3, 1)), ("after", 200, TEXT + 0x600000, (1, 3))):
        messages = [p.vm(pid, "web"), p.welcome(), p.clock(1, 1), *p.snapshot(examples.kallsyms(text)), p.started()]
        messages += [*program(pid + 5, "app", 1, ["main"]), p.switches(0, (50, pid + 5)), p.heartbeat(1000, p.LAST)]
        Path("capture").write_bytes(p.capture_file(messages))
        recording = perfdata.Recording()
        for time, address in enumerate([text + 0x210] * weights[0] + [PROGRAM] * weights[1], 100):
            recording.sample(address, time, pid)
        tool(f"inject -i {recording.save(Path('in.data'))} -o {name} --capture capture --single-file")
    rows = [
        line.split()
        for line in judge.run_perf(
            "kvm", "--guest", "diff", "--sort", "comm,symbol", "before", "after", perf=perf
        ).splitlines()
    ]
    assert ["75.00%", "-50.00%", "web/app", "[g]", "schedule"] in rows
    assert ["25.00%", "+50.00%", "web/app", "[u]", "main"] in rows


def test_a_capture_cut_short_is_good_up_to_the_cut(tool):
    Path("capture").write_bytes(p.capture_file(guest())[:-10])
    said = tool(f"inject -i {examples.kernel_recording().save(Path('in.data'))} -o out --capture capture").stderr
    assert "capture is cut short or damaged at offset" in said
    assert judge.names("out") == list(examples.KERNEL_TRUTH.values())
    Path("capture").write_bytes(b"VPCAPTUR\2" + bytes(15))
    tool.fails("show capture", "version 2", "upgrade")
    tool.fails("show in.data", "in.data is not a capture")
