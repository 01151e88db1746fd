"""inject --extract writes one VM's profile, for its owner."""

import json
from pathlib import Path

import pytest

from support import examples, judge
from support import perfdata as pd
from support import protocol as p
from support.examples import PROGRAM, TEXT

HOST_ADDRESS = 0xFFFFFFFFA5B0C7D0


def guest(pid, name):
    kallsyms = examples.kallsyms().replace("do_syscall_64", f"{name}_syscall")
    program = examples.program(5, f"{name}_app", 1, [f"{name}_main"])
    rest = [p.started(), *program, p.switches(0, (50, 5)), p.heartbeat(10**9, p.SAME_KERNEL | p.LAST)]
    return [p.vm(pid, name, 1), p.welcome(), p.clock(1, 1, 1), *p.snapshot(kallsyms), *rest]


@pytest.fixture
def recording(here):
    Path("capture").write_bytes(p.capture_file(guest(100, "owner"), guest(200, "secret")))
    recording = pd.Recording()
    recording.comm(9, 9, "secret_backup")
    for pid in (100, 200):
        recording.comm(pid, pid + 1, "CPU 0/KVM")
        recording.sample(PROGRAM, 1000 + pid, pid)
        recording.sample(TEXT + 0x110, 1001 + pid, pid)
        recording.sample(HOST_ADDRESS, 1002 + pid, pid, mode=pd.KERNEL)
    recording.switch(2000, (100, 101), (200, 201))
    recording.save(Path("in.data"))


def everything_in(profile):
    return b"".join(bytes(path) + (path.read_bytes() if path.is_file() else b"") for path in Path(profile).rglob("*"))


@pytest.mark.usefixtures("recording")
@pytest.mark.parametrize("layout", ["", "--single-file"])
def test_one_vm_keeps_its_names_and_nothing_else_stays(tool, perf, layout):
    tool(f"inject -i in.data -o all --capture capture {layout}")
    assert "2 samples" in tool("inject -i all -o own --vm owner --extract").stderr
    own = judge.samples("own", perf=perf, portable=True)
    assert own == [sample for sample in judge.samples("all", perf=perf) if sample.machine == 100]
    assert [sample.symbol for sample in own] == ["owner_main", "owner_syscall"]
    assert [vm["vm"] for vm in json.loads(tool("summary --json -i own").stdout)] == ["owner"]
    for secret in (b"secret", pd.words(HOST_ADDRESS), pd.words(200 | 201 << 32)):
        assert secret in (Path("all").read_bytes() if layout else everything_in("all"))
        assert secret not in everything_in("own")


@pytest.mark.usefixtures("recording")
def test_extracting_takes_a_profile_and_one_of_its_vms(tool):
    tool.fails("inject -i in.data -o own --vm 100 --extract", "takes a finished profile")
    tool("inject -i in.data -o all --capture capture")
    tool.fails("inject -i all -o own --vm db --extract", "no VM 'db'", "owner, secret")
    for options in ("", "--vm owner --all", "--vm owner --single-file", "--vm owner --capture capture"):
        tool.fails(f"inject -i all -o own --extract {options}", "--extract takes", status=2)
    tool.fails("inject -i all --vm owner --extract", "with -o", status=2)
    assert not Path("own").exists()


@pytest.mark.parametrize("name", ["exits", "dwarf", "group"])
def test_a_real_recording_loses_its_host_and_its_other_vm(tool, two_guests, name):
    web, db = two_guests.web, two_guests.db
    tool(f"inject -i {two_guests.recording(name)} -o all {two_guests.with_kernels}")
    if name == "group":
        tool.fails(f"inject -i all -o own --vm {web} --extract", "more than one VM")
        return
    tool(f"inject -i all -o own --vm {web} --extract")
    expected = [sample for sample in judge.samples("all") if sample.machine == web and "clock" in sample.event]
    assert judge.samples("own") == expected != []
    assert not [
        word for word in (f"vm-{db}", f"__{db}", f".{db}]", "qemu", "KVM") if word.encode() in everything_in("own")
    ]
    if name == "exits":
        assert {row["machine_pid"] for row in json.loads(Path("own/exits.json").read_text())["rows"]} == {web}
