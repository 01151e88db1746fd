"""The reports weigh, merge and tell apart what perf does."""

import collections
import json
import re
import struct
import subprocess
from pathlib import Path

import pytest

from support import examples, judge
from support import perfdata as pd
from support import protocol as p
from support.examples import PROGRAM, TEXT
from support.paths import CACHE

HARDWARE, SOFTWARE, TRACEPOINT, RAW = 0, 1, 2, 4
FREQUENCY = 1 << 10
CORE, ATOM = 4 << 32, 8 << 32
LOST, LOST_SAMPLES = 2, 13
BUSY, QUIET = TEXT + 0x110, TEXT


class Events:
    """A recording of several events, each given as (name, type, config). Event i has the id i + 1."""

    def __init__(self, *events, frequency=1000, version=None):
        self.events, self.frequency, self.version, self.records = events, frequency, version, []

    def sample(self, event, ip, period, mode=pd.GUEST_KERNEL, time=None):
        time = time or 1000 + len(self.records)
        self.records.append(pd.record(pd.SAMPLE, mode, pd.words(ip, 100 | 101 << 32, time, event + 1, 0, period)))

    def save(self, path):
        def text(string):
            return struct.pack("<I", len(pd.padded(string))) + pd.padded(string)

        count, data = len(self.events), b"".join(self.records)
        table, names = b"", struct.pack("<II", count, 128)
        for i, (name, kind, config) in enumerate(self.events):
            flags = pd.SAMPLE_ID_ALL | FREQUENCY
            attr = struct.pack("<IIQQQQQ", kind, 128, config, self.frequency, pd.USUAL, 0, flags).ljust(128, b"\0")
            table += attr + pd.words(104 + 8 * i, 8)
            names += attr + struct.pack("<I", 1) + text(name or "") + pd.words(i + 1)
        features = ({5: text(self.version)} if self.version else {}) | ({12: names} if self.events[0][0] else {})
        table_at = 104 + 8 * count
        data_at = table_at + len(table)
        at, sections = data_at + len(data) + 16 * len(features), b""
        for feature in features.values():
            sections += pd.words(at, len(feature))
            at += len(feature)
        bits = sum(1 << feature for feature in features)
        header = b"PERFILE2" + pd.words(104, 144, table_at, len(table), data_at, len(data), 0, 0, bits, 0, 0, 0)
        ids = pd.words(*range(1, count + 1))
        Path(path).write_bytes(header + ids + table + data + sections + b"".join(features.values()))

    def inject(self, tool):
        Path("kallsyms").write_text(examples.kallsyms())
        self.save("in.data")
        tool("inject -i in.data -o perf.data --guestkallsyms kallsyms")


def leaves(tool, options=""):
    weights = collections.Counter()
    for line in tool(f"export --format folded {options}").stdout.splitlines():
        stack, weight = line.rsplit(" ", 1)
        weights[stack.split(";")[-1]] += int(weight)
    return weights


@pytest.fixture
def unequal(tool):
    recording = Events(("cycles", HARDWARE, 0))
    for _ in range(10):
        recording.sample(0, BUSY, 970)
        recording.sample(0, QUIET, 10)
        recording.sample(0, 0x1000, 20, pd.USER)
    recording.inject(tool)


@pytest.mark.usefixtures("unequal")
def test_unequal_periods_weigh_the_reports(tool):
    assert leaves(tool) == {"do_syscall_64": 9700, "startup_64": 100, "[unknown]": 200}
    assert set(leaves(tool, "--weight samples").values()) == {10}
    tool.fails("export --format folded --weight mass", "samples or period", status=2)
    assert re.search(r" 30 +- +98.0% +0.0% +2.0%", tool("summary").stdout)
    (vm,) = json.loads(tool("summary --json").stdout)
    assert [vm[what]["guest_kernel"] for what in ("samples", "period")] == [20, 9800]
    assert vm["time_ns"] is None
    tool("flame")
    page = json.loads(re.search('type="application/json">(.*?)</script>', Path("flame.html").read_text())[1])
    nodes = page["events"][0]["nodes"]
    assert (sum(nodes[2::4]), sum(nodes[3::4])) == (30, 10000)


@pytest.mark.usefixtures("unequal")
def test_pprof_has_periods_and_counts(tool, monkeypatch):
    monkeypatch.setenv("GOCACHE", str(CACHE / "go"))
    tool("export --format pprof -o profile.pb.gz")
    for options, weight in (([], "9700 97.00%"), (["-sample_index=samples"], "10 33.33%")):
        top = subprocess.check_output(["go", "tool", "pprof", "-top", *options, "profile.pb.gz"], text=True)
        assert re.search(f"{weight} .* do_syscall_64", top)


@pytest.mark.parametrize("name", ["raw_callgraph_branch-3.4", "hw_and_sw-3.4", "group_desc-4.14", "hybrid_topology"])
def test_commands_have_the_periods_that_perf_gives_them(tool, shared, name):
    recording = shared / f"perf-data/quipper/perf.data.{name}"
    expected = collections.defaultdict(collections.Counter)
    for line in judge.run_perf("script", "-f", "-G", "-i", recording, "-F", "comm,period,event").splitlines():
        comm, period, event = re.fullmatch(r" *(.*?) +(\d+) +(\S+): *", line).groups()
        expected[event][comm] += int(period)
    assert expected
    for event, periods in expected.items():
        found = collections.Counter()
        for line in tool(f"export --format folded -i {recording} -e {event} --weight period").stdout.splitlines():
            found[line.split(";")[1]] += int(line.rsplit(" ", 1)[1])
        assert found == periods


def test_a_group_that_reads_its_counters_is_weighed_by_their_growth(tool, two_guests):
    tool(f"inject -i {two_guests.recording('group')} -o perf.data")
    vms = json.loads(tool("summary --json").stdout)
    folded = [line.rsplit(" ", 1) for line in tool("export --format folded --weight period").stdout.splitlines()]
    assert len(vms) == 2
    for vm in vms:
        assert vm["period"]["total"] == sum(int(n) for stack, n in folded if stack.startswith(vm["vm"] + ";"))


@pytest.mark.parametrize(
    ("core", "atom", "merged"),
    [
        (("cpu_core/cycles/HG", HARDWARE, CORE), ("cpu_atom/cycles/HG", HARDWARE, ATOM), "cycles:HG"),
        (("cpu_core/br_inst_retired/", RAW, 0xC4), ("cpu_atom/br_inst_retired/", 8, 0x7EC4), "br_inst_retired"),
    ],
)
def test_the_kinds_of_core_are_one_event(tool, perf, monkeypatch, core, atom, merged):
    monkeypatch.setenv("PERF", perf)
    recording = Events(core, atom, ("cpu_core/instructions/", HARDWARE, CORE | 1))
    for event, ip, period in ((0, BUSY, 5), (1, BUSY, 7), (1, QUIET, 11), (2, QUIET, 100)):
        recording.sample(event, ip, period)
    recording.inject(tool)
    assert leaves(tool) == leaves(tool, f"-e {merged}") == {"do_syscall_64": 12, "startup_64": 11}
    assert leaves(tool, f"-e {atom[0]}") == {"do_syscall_64": 7, "startup_64": 11}
    (vm,) = json.loads(tool("summary --json").stdout)
    assert (vm["event"], vm["period"]["total"]) == (merged, 23)


@pytest.mark.parametrize("name", ["cpu-clock", None])
def test_two_events_of_one_name_stay_apart(tool, name):
    recording = Events(*[(name, SOFTWARE, 0)] * 2)
    for event, ip, time in ((1, QUIET, 9), (0, BUSY, 5), (1, QUIET, 5), (0, BUSY, 7), (1, QUIET, 3)):
        recording.sample(event, ip, 1, time=time)
    recording.inject(tool)
    assert leaves(tool) == {"do_syscall_64": 2}
    second = re.search(r"\S+#2", tool("export --format folded -e none", status=1).stderr)[0]
    assert leaves(tool, f"-e {second}") == {"startup_64": 3}


def test_a_damaged_frequency_divides_nothing(tool):
    recording = Events(("cpu_core/cycles/", HARDWARE, CORE), ("cpu_atom/cycles/", HARDWARE, ATOM))
    recording.sample(1, BUSY, 5)
    recording.save("in.data")
    damaged = bytearray(Path("in.data").read_bytes())
    struct.pack_into("<Q", damaged, 104 + 16 + 144 + 16, 0)
    Path("in.data").write_bytes(damaged)
    assert json.loads(tool("summary --json -i in.data").stdout)[0]["samples"]["total"] == 1


def test_a_tracepoint_with_a_guests_cpumode_is_no_cpu_sample(tool):
    recording = Events(("kvm:kvm_exit", TRACEPOINT, 9), ("mem:0x10", 5, 0), ("cpu-clock", SOFTWARE, 0))
    for event in (0, 0, 0, 1, 1, 2):
        recording.sample(event, BUSY, 1)
    recording.save("in.data")
    (vm,) = json.loads(tool("summary --json -i in.data").stdout)
    assert (vm["event"], vm["samples"]["total"]) == ("cpu-clock", 1)


def test_names_are_neither_cut_nor_merged(tool):
    names = ["JS:*handler (/app/x.js:3)", "f(int) ([clone .cold])", "unclosed (/a"]
    messages = examples.guest(
        p.file(1, "/opt/a (x86)/node (deleted)"),
        p.task(p.EXEC, 10, 5, "[host] qemu"),
        p.task(p.MAP, 10, 5, file=1, start=PROGRAM, size=4096, offset=4096),
        *p.symbols(1, names),
        p.switches(0, (50, 5)),
    )
    Path("capture").write_bytes(p.capture_file(messages))
    recording = pd.Recording()
    for i in range(3):
        recording.sample(PROGRAM + 0x100 * i, 100 + i, 100)
    recording.sample(0x1000, 200, 9, 9, pd.USER)
    tool(f"inject -i {recording.save(Path('in.data'))} -o perf.data --capture capture")
    vms = Path("perf.data/vms.json")
    vms.write_text(vms.read_text().replace('"web"', '"host"'))
    assert set(tool("export --format folded").stdout.splitlines()) == {
        "host;:9;[unknown] 1",
        *(f"host (pid 100);[guest] [host] qemu;{name} 1" for name in names),
    }


def test_a_gap_is_no_waiting_time(tool):
    recording = pd.Recording()
    recording.comm(100, 101, "CPU 0/KVM")
    recording.switch(1000, (100, 101), (9, 9))
    recording.switch(1300, (9, 9), (100, 101))
    recording.switch(2000, (100, 101), (9, 9))
    recording.records.append(pd.record(LOST, 0, pd.words(pd.EVENT_ID, 40) + recording.trailer(9, 9, 90000)))
    recording.switch(90000, (9, 9), (8, 8))
    recording.switch(95000, (8, 8), (100, 101))
    recording.switch(96000, (100, 101), (9, 9))
    recording.switch(96050, (9, 9), (100, 101))
    recording.records.append(pd.record(LOST_SAMPLES, 0, pd.words(40) + recording.trailer(0, 0, 0)))
    done = tool(f"summary --json -i {recording.save(Path('in.data'))}")
    (vm,) = json.loads(done.stdout)
    assert (vm["waiting"]["time_ns"], vm["lost_records"]) == (350, 40)
    assert "perf lost 40 records" in done.stderr


@pytest.mark.parametrize("command", ["flame", "export --format folded"])
def test_stacks_come_with_a_word_on_lost_records(tool, command):
    recording = pd.Recording()
    recording.sample(0x1000, 1, 9, mode=pd.USER)
    recording.records.append(pd.record(LOST, 0, pd.words(pd.EVENT_ID, 40) + recording.trailer(9, 9, 90000)))
    assert "perf lost 40 records" in tool(f"{command} -i {recording.save(Path('in.data'))}").stderr


def test_a_profile_from_a_newer_perf_is_called_that(tool):
    recording = Events(("cpu-clock", SOFTWARE, 0), version="99.1")
    recording.sample(0, 0x1000, 1, pd.USER)
    recording.records.append(pd.record(200, 0, pd.words(0)))
    recording.save("in.data")
    said = tool("flame -i in.data", status=1).stderr
    assert "from a newer perf, 99.1" in said
    assert "6.0 or later" not in said
