"""inject --extract writes one VM's profile, for its owner."""

import json
from pathlib import Path

import pytest

from support import examples, judge
from support import perfdata as pd
from support import protocol as p
from support.examples import PROGRAM, TEXT
from support.host_trace import IDLE, START, Host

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
        assert (
            report(tool, "exits -i own --time 10%-60%") == report(tool, f"exits -i all --vm {web} --time 10%-60%") != []
        )
        assert figures(tool, "-i own") == figures(tool, f"-i all --vm {web}")


def report(tool, command):
    return json.loads(tool(f"{command} --json").stdout)


def figures(tool, options):
    """A VM's summary, without what it says of others."""
    (row,) = report(tool, f"summary {options}")
    return {key: value for key, value in row.items() if key not in ("waiting", "findings", "host_programs", "host")}


@pytest.fixture
def _traced(tool):
    """Two VMs take turns on one CPU, make exits, and lose some records. The owner also has an I/O thread."""
    own, other, io = (100, 101), (200, 201), (100, 103)
    host = Host()
    for thread, name in ((own, "CPU 0/KVM"), (other, "CPU 0/KVM"), (io, "IO disk"), ((9, 9), "secret_backup")):
        host.name(thread, name)
    for time in (0, 2000):
        host.sample(time, IDLE)
    for turn in range(10):
        time, thread = 100 + 150 * turn, (own, other)[turn % 2]
        host.wake(time - 60, thread)
        host.switch(time, thread)
        host.enter(time + 5, thread)
        host.sample(time + 10, thread, ip=PROGRAM, mode=pd.GUEST_USER)
        host.exit(time + 20, thread, "npf", TEXT + 0x110)
        host.sample(time + 25, thread, ip=HOST_ADDRESS)
        host.enter(time + 30, thread)
        host.exit(time + 40, thread, "hlt", TEXT + 0x210)
        host.switch(time + 50, io)
        host.sample(time + 55, io, ip=HOST_ADDRESS)
        host.switch(time + 60, (9, 9))
        host.sample(time + 70, (9, 9), mode=pd.USER)
    host.add(780, pd.record(2, 0, pd.words(1, 3) + host.trailer((9, 9), 780, 0)))
    rows = [{"pid": 0, "tid": 0, "name": "time", "values": [START, 2 * START]}]
    for pid, name, value in ((100, "throttled_ns", 10**6), (200, "throttled_ns", 424242), (0, "idle_ns", 424242)):
        rows.append({"pid": pid, "tid": 0, "name": name, "values": [0, value]})
    rows.append({"pid": 100, "tid": 0, "name": "io_cgroup", "values": ["/sys/fs/cgroup/secret/424242"]})
    Path("in.data.counters.json").write_text(json.dumps({"version": 1, "rows": rows}))
    Path("capture").write_bytes(p.capture_file(guest(100, "owner"), guest(200, "secret")))
    tool(f"inject -i {host.save('in.data')} -o all --capture capture")
    tool("inject -i all -o own --vm owner --extract")


@pytest.mark.usefixtures("_traced")
@pytest.mark.parametrize("time", ["", "--time 20%-70%"])
def test_the_figures_of_an_extracted_profile_are_those_of_its_original(tool, time):
    tool("inject -i own -o again --vm owner --extract -z")
    expected = figures(tool, f"-i all --vm owner {time}")
    assert expected["samples"]["vcpu_host"] > 0
    assert expected["vcpu_ns"]["waiting"] > 0
    assert expected["throttled_ns"] > 0
    exits = report(tool, f"exits -i all --vm owner {time}")
    assert "owner_syscall" in {row["function"] for row in exits}
    for profile in ("own", "again"):
        assert figures(tool, f"-i {profile} {time}") == expected
        assert report(tool, f"exits -i {profile} {time}") == exits


@pytest.mark.usefixtures("_traced")
def test_an_extracted_profile_does_not_differ_from_its_original(tool):
    rows = report(tool, "diff all own")
    assert {row["vm"] for row in rows} == {"owner"}
    assert "owner_syscall" in {row["function"] for row in rows}
    assert [row["before"] for row in rows] == [row["after"] for row in rows]


@pytest.mark.usefixtures("_traced")
def test_the_times_of_a_vm_tell_nothing_of_others(tool):
    for secret in (b"secret", b"424242", pd.words(HOST_ADDRESS), pd.words(200 | 201 << 32), pd.words(9 | 9 << 32)):
        assert secret in everything_in("all")
        assert secret not in everything_in("own")
    assert {sample.machine for sample in judge.samples("own", portable=True)} == {100}


def test_a_profile_that_has_lost_the_hosts_work_does_not_call_it_nothing(tool, two_guests):
    tool(f"inject -i {two_guests.recording('exits')} -o all {two_guests.with_kernels}")
    tool(f"inject -i all -o own --vm {two_guests.web} --extract")
    Path("own/threads.data").unlink()
    assert tool("summary -i own").stdout.splitlines()[2].split()[-3:] == ["-", "-", "-"]
    tool.fails("exits -i own --time 0%-50%", "only the totals")
