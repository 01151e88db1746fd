"""A profile that was copied in part, or mixed with another, gives no wrong name or figure."""

import json
import os
import shutil
import struct
import tarfile
from pathlib import Path

import pytest

from support import examples, judge
from support import perfdata as pd
from support import protocol as p
from support.examples import PROGRAM, TEXT
from support.host_trace import START, Host
from support.paths import ROOT

VCPU = (100, 101)
KALLSYMS = "kcore_dir__100/kallsyms"
SIDECARS = [KALLSYMS, "vms.json", "exits.json", "counters.json", "sites.json", "sites.bin"]
REPORTS = ["summary", "exits", "exits --time 0%-100%", "export --format folded --joined", "inject -o again"]


def make_profile(tool, name, began=0, exits=3):
    """The VM, its functions and its program are all called after the profile."""
    host = Host()
    host.sample(began + 1, VCPU, ip=PROGRAM, mode=pd.GUEST_USER)
    host.sample(began + 2, VCPU, ip=TEXT + 0x310, mode=pd.GUEST_KERNEL)
    for i in range(exits):
        host.exit(began + 10 + 10 * i, VCPU, "npf", TEXT + 0x110 + 0x100 * (i % 3))
        host.enter(began + 15 + 10 * i, VCPU)
    host.add(began + 100, pd.record(pd.FINISHED_ROUND, 0, b""))
    times = [START + 1000 * began, START + 1000 * (began + 100)]
    rows = [{"pid": 0, "tid": 0, "name": "time", "values": times}]
    Path("in.data.counters.json").write_text(json.dumps({"version": 1, "rows": rows}))
    opening = [p.vm(100, name), p.welcome(), p.clock(1, 1), *p.snapshot(examples.kallsyms(prefix=f"{name}_"))]
    rest = [*examples.program(5, name, 1, [f"{name}_main"]), p.switches(0, (50, 5))]
    Path("capture").write_bytes(p.capture_file([*opening, p.started(), *rest, p.heartbeat(10**12, p.LAST)]))
    tool(f"inject -i {host.save('in.data')} -o {name} --capture capture")


def as_an_earlier_release(profile):
    """Those wrote neither a manifest nor ids."""
    data = Path(profile, "data").read_bytes()
    Path(profile, "data").write_bytes(data[: -16 - struct.unpack("<Q", data[-16:-8])[0]])
    for table in Path(profile).glob("*.json"):
        table.write_text(json.dumps({"version": 1, "rows": json.loads(table.read_text())["rows"]}))


@pytest.mark.parametrize("name", SIDECARS)
def test_a_file_of_another_profile_is_refused(tool, name):
    make_profile(tool, "own")
    make_profile(tool, "foe", began=1000, exits=4)
    shutil.copy(f"foe/{name}", f"own/{name}")
    for report in REPORTS:
        tool.fails(f"{report} -i own", f"own/{name} is damaged, or is from another profile")


@pytest.mark.parametrize("name", [KALLSYMS, "sites.bin"])
def test_a_file_that_is_cut_between_two_entries_is_refused_until_it_is_removed(tool, name):
    make_profile(tool, "own")
    path = Path("own", name)
    os.truncate(path, 24 if name == "sites.bin" else path.read_bytes().index(b"\n", 100) + 1)
    tool.fails("export --format folded -i own", name, "remove that file")
    path.unlink()
    done = tool("export --format folded -i own")
    assert f"lacks 1 of its files, such as {name}" in done.stderr
    assert "own_main" in done.stdout


def test_a_table_that_a_copy_has_left_behind_is_refused(tool):
    make_profile(tool, "foe")
    Path("in.data.counters.json").unlink()
    tool("inject -i in.data -o own --capture capture")
    shutil.copytree("own", "foe", symlinks=True, dirs_exist_ok=True, ignore=shutil.ignore_patterns(".build-id"))
    tool.fails("summary -i foe", "foe/counters.json")


def test_the_counters_of_an_earlier_recording_are_left_out(tool):
    make_profile(tool, "foe")
    shutil.copy("in.data.counters.json", "stale")
    make_profile(tool, "own", began=1000)
    shutil.copy("stale", "in.data.counters.json")
    assert "from another recording" in tool("inject -i in.data -o out --capture capture").stderr
    assert not Path("out/counters.json").exists()


@pytest.mark.parametrize("damage", ["cut", "foreign"])
def test_stock_perf_takes_no_names_from_such_a_kallsyms(tool, perf, damage):
    examples.kernel_recording().save(Path("in.data"))
    for name in ("own", "foe"):
        Path("kallsyms").write_text(examples.kallsyms(prefix=f"{name}_"))
        tool(f"inject -i in.data -o {name} --guestkallsyms kallsyms")

    def names():
        return {s.symbol for s in judge.samples("own", perf=perf) if s.ip in (TEXT + 0x110, TEXT + 0x3FF)}

    assert names() == {"own_do_syscall_64", "own_clear_page"}
    text = Path("own" if damage == "cut" else "foe", KALLSYMS).read_text()
    Path("own", KALLSYMS).write_text(text[: text.index("own_schedule") + 13] if damage == "cut" else text)
    assert names() == {"[unknown]"}


@pytest.mark.parametrize("name", SIDECARS[1:])
def test_a_file_without_a_manifest_is_tested_against_the_records(tool, name):
    make_profile(tool, "own")
    make_profile(tool, "foe", began=1000, exits=4)
    expected = tool("exits -i own").stdout
    for profile in ("own", "foe"):
        as_an_earlier_release(profile)
    assert tool("exits -i own").stdout == expected
    shutil.copy(f"foe/{name}", f"own/{name}")
    tool.fails("exits -i own", f"own/{name} is damaged, or is from another profile")


def test_sites_without_a_manifest_must_all_be_used(tool):
    make_profile(tool, "own")
    as_an_earlier_release("own")
    os.truncate("own/sites.bin", 24)
    tool.fails("exits -i own --time 0%-100%", "own/sites.bin")


@pytest.mark.parametrize("in_a_line", [False, True])
def test_a_cut_kallsyms_of_0_2_0_gives_no_wrong_name(tool, in_a_line):
    with tarfile.open(ROOT / "tests/release/v0.2/arm64.tar.xz") as archive:
        archive.extractall()

    def names():
        lines = tool("export --format folded -i profile").stdout.splitlines()
        return {name for line in lines for name in line.rpartition(" ")[0].split(";") if name[0] != "["}

    whole, path = names(), Path("profile/kcore_dir__169/kallsyms")
    os.truncate(path, path.read_bytes().index(b"\n", 20000) + 1 + 22 * in_a_line)
    assert names() < whole
