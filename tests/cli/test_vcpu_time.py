"""Every nanosecond of a vCPU, its exits, and the findings, on made-up hosts and on a real one."""

import json
import re
from pathlib import Path

import pytest

from support import examples
from support import perfdata as pd
from support import protocol as p
from support.examples import PROGRAM, TEXT
from support.host_trace import ARM, EXIT, FIELDS, IDLE, PREEMPTED, START, SVM, SWITCH_OUT, VMX
from support.two_vms import BACKUP, NEIGHBOUR, SECOND_VCPU, SYSCALL, VCPU, WINDOW, inject, new_host


def summary(tool, options=""):
    return {row["vm"]: row for row in json.loads(tool(f"summary --json {options}").stdout)}


def microseconds(times):
    return {state: ns / 1000 for state, ns in times.items()}


@pytest.fixture
def eventful(tool):
    host = new_host(window=1000)
    host.switch(-500, VCPU)
    host.exit(20, VCPU, "msr", SYSCALL)
    host.trace(21, VCPU, "kvm_msr", write=1, ecx=0x6E0)
    host.enter(30, VCPU)
    host.exit(100, VCPU, "interrupt", PROGRAM)
    host.switch(110, BACKUP, preempted=True)
    host.switch(310, NEIGHBOUR)
    host.switch(410, VCPU)
    host.enter(415, VCPU)
    host.exit(500, VCPU, "hlt", TEXT)
    host.switch(540, IDLE)
    host.switch(600, BACKUP)
    host.wake(800, VCPU)
    host.switch(850, VCPU, preempted=True)
    host.enter(860, VCPU)
    host.exit(900, VCPU, "io", SYSCALL, info=0x3F8 << 16)
    host.trace(905, VCPU, "kvm_userspace_exit", reason=2)
    host.enter(950, VCPU)
    host.switch(5000, IDLE)
    inject(tool, host)


@pytest.mark.usefixtures("eventful")
def test_each_nanosecond_of_the_window_has_one_state(tool):
    web = summary(tool)["web"]
    assert (web["window_ns"], web["vcpu_source"], web["unrecorded_ns"]) == (1_000_000, "trace", 0)
    assert microseconds(web["vcpu_ns"]) == {"guest": 265, "host": 125, "waiting": 350, "asleep": 260}
    assert web["steal_percent"] == pytest.approx(35)
    assert web["halt_polling_ns"] == 40_000
    assert web["waiting"]["behind"] == [
        {"name": "host/backup", "time_ns": 250_000},
        {"name": "vm-200", "time_ns": 100_000},
    ]
    later = summary(tool, "--vm web --time 1.0004,")
    assert list(later) == ["web"]
    assert microseconds(later["web"]["vcpu_ns"]) == {"guest": 175, "host": 105, "waiting": 60, "asleep": 260}
    tool.fails("summary --time 7,8", "nothing in that time", "1.000000 to 1.001000")
    tool.fails("summary --vm nobody", "no VM 'nobody'", "web")


@pytest.mark.usefixtures("eventful")
def test_exits_rank_by_their_time_on_a_cpu(tool):
    def shown(options=""):
        keys = ("reason", "process", "function", "handling_ns", "waiting_ns", "time_ns", "to_vmm")
        return [tuple(row[key] for key in keys) for row in json.loads(tool(f"exits --json {options}").stdout)]

    assert shown() == [
        ("io", "other", "do_syscall_64", 50_000, 0, 50_000, 1),
        ("interrupt", "other", "work", 15_000, 300_000, 315_000, 0),
        ("msr", "app", "do_syscall_64", 10_000, 0, 10_000, 0),
        ("hlt", "other", "startup_64", 50_000, 50_000, 360_000, 0),
    ]
    assert shown("-i perf.data/data --vm 100 --time 0%-100%") == shown()
    assert shown("--time 1,1.0002") == shown()[1:3]
    text = tool("exits").stdout
    headings = [text.index(f"  {heading}  ") for heading in ("REASON", "PROCESS", "CAUSE", "MEAN")]
    assert headings == sorted(headings)
    assert "write port 0x3f8 (serial port)" in text


def test_without_wakeups_the_summary_says_what_it_cannot_tell(tool):
    host = new_host(without=["sched_wakeup"])
    host.switch(100, VCPU)
    inject(tool, host)
    assert summary(tool)["web"]["vcpu_source"] == "switches"
    assert "the wait after a wake-up counts as sleep" in tool("summary").stdout


def test_a_vcpu_has_no_state_before_its_start_or_after_its_end(tool):
    host = new_host()
    host.task(40_000, pd.FORK, VCPU)
    host.switch(40_100, VCPU)
    host.enter(40_200, VCPU)
    host.exit(60_000, VCPU, "io")
    host.task(60_100, EXIT, VCPU)
    host.current[0] = (100, 2**32 - 1)
    host.switch(60_110, IDLE)
    inject(tool, host)
    web = summary(tool)["web"]
    assert microseconds(web["vcpu_ns"]) == {"guest": 19_800, "host": 200, "waiting": 100, "asleep": 0}
    assert (web["unrecorded_ns"], web["findings"]) == (79_900_000, [])


def test_a_wait_behind_a_thread_that_ends_is_that_threads(tool):
    host = new_host()
    host.switch(-10, VCPU)
    host.switch(100, BACKUP, preempted=True)
    host.current[0] = (9, 2**32 - 1)
    host.switch(600, VCPU)
    inject(tool, host)
    assert summary(tool)["web"]["waiting"]["behind"] == [{"name": "host/backup", "time_ns": 500_000}]


@pytest.mark.parametrize("without", [(), (*FIELDS, "kvm_exit")], ids=["with tracepoints", "with a guest's id"])
def test_time_on_cpus_that_were_not_recorded_is_not_called_waiting(tool, without):
    host = new_host(cpus=2, without=without)
    host.switch(90_000, VCPU)
    host.sample(95_000, VCPU, ip=PROGRAM, mode=pd.GUEST_USER)
    inject(tool, host)
    web = summary(tool)["web"]
    assert (web["vcpu_ns"], web["waiting"], web["findings"]) == (None, None, [])
    assert "covers only some CPUs" in tool("summary").stderr


def test_a_vcpu_that_leaves_the_recorded_cpus_gives_its_exit_no_time(tool):
    host = new_host(cpus=2)
    host.switch(-10, VCPU)
    host.exit(10, VCPU, "interrupt")
    host.switch(20, BACKUP, preempted=True)
    host.switch(90_000, VCPU)
    host.enter(90_010, VCPU)
    inject(tool, host)
    (row,) = json.loads(tool("exits --json").stdout)
    assert (row["count"], row["timed"], row["waiting_ns"]) == (1, 0, None)
    changes = json.loads(tool("diff --json perf.data perf.data").stdout)
    assert {row["after"]["waiting_percent"] for row in changes} == {None}


@pytest.mark.parametrize("heir", [(100, 101), (9, 101)], ids=["in the VMM", "in another process"])
def test_a_thread_that_gets_the_tid_of_a_vcpu_is_none(tool, heir):
    host = new_host()
    host.sample(100, VCPU, ip=SYSCALL, mode=pd.GUEST_KERNEL)
    host.task(1000, EXIT, VCPU)
    host.task(2000, pd.FORK, heir)
    host.switch(2100, heir)
    for time in range(3000, 9000, 1000):
        host.sample(time, heir)
    inject(tool, host)
    web = summary(tool)["web"]
    assert (web["samples"]["vcpu_host"], web["samples"]["other"]) == (0, 6 * (heir[0] == 100))
    assert (len(web["vcpus"]), web["unrecorded_ns"]) == (1, 99_000_000)


def test_the_exit_for_a_clocks_sample_is_the_profilers(tool):
    host = new_host()
    host.switch(-10, VCPU)
    for time in (1000, 2000, 3000):
        host.exit(time, VCPU, "interrupt", SYSCALL)
        if time < 3000:
            host.sample(time + 1, VCPU, ip=SYSCALL, mode=pd.GUEST_KERNEL)
        host.enter(time + 2, VCPU)
    inject(tool, host)
    for options in ("", "--time 0%-100%"):
        assert {row["profiler"]: row["count"] for row in json.loads(tool(f"exits --json {options}").stdout)} == {
            True: 2,
            False: 1,
        }
    web = summary(tool)["web"]
    assert (web["exits"], web["profiling"]["exits"]) == (1, 2)


def test_the_trace_gives_the_host_what_a_clock_cannot_sample(tool):
    host = new_host()
    host.switch(-10, VCPU)
    exits_every(100, 40, "msr", 0x6E0)(host)
    for time in range(50, WINDOW, 1000):
        host.sample(time, VCPU, ip=SYSCALL, mode=pd.GUEST_KERNEL)
    inject(tool, host)
    web = summary(tool)["web"]
    assert web["time_ns"]["vcpu_host"] == pytest.approx(web["vcpu_ns"]["host"], rel=0.01)


def test_a_wfe_is_spinning_and_no_halt(tool):
    host = new_host(reasons=ARM)
    host.switch(-10, VCPU)
    for time in range(100, WINDOW, 100):
        host.exit(time, VCPU, "WFx")
        host.trace(time + 1, VCPU, "kvm_wfx_arm64", is_wfe=time > 100)
        host.enter(time + 40, VCPU)
    inject(tool, host)
    rows = json.loads(tool("exits --json").stdout)
    assert [(row["reason"], row["halt"], row["count"]) for row in rows] == [("WFE", False, 998), ("WFx", True, 1)]
    web = summary(tool)["web"]
    assert [finding["kind"] for finding in web["findings"]] == ["spinning"]
    assert web["halt_polling_ns"] == 40_000


def test_a_recording_of_one_process_blames_nobody(tool):
    host = new_host()
    host.switch_own(10, VCPU, SWITCH_OUT | PREEMPTED)
    host.switch_own(60_000, VCPU)
    inject(tool, host)
    (finding,) = summary(tool)["web"]["findings"]
    assert finding["text"].endswith("record the whole host with --exits to see behind whom")


def test_a_later_boot_has_the_threads_of_the_first(tool):
    """On arm64, KVM's tracepoints bear the guest's cpumode, so they go to the machine of that boot."""
    host = new_host(reasons=ARM, mode_of_kvm=pd.GUEST_KERNEL)
    host.switch(-10, VCPU)
    for time in (1000, 90_000):
        host.exit(time, VCPU, "SYS64", SYSCALL)
        host.enter(time + 50, VCPU)
        host.sample(time + 60, VCPU, ip=SYSCALL, mode=pd.GUEST_KERNEL)
    first = [*examples.guest()[:-1], p.heartbeat(START + 40_000_000)]
    second = [p.welcome(100, "boot-2"), p.clock(100, START + 50_000_000), *p.snapshot(examples.kallsyms(), 100)]
    Path("capture").write_bytes(p.capture_file([*first, *second, p.heartbeat(START, p.LAST)]))
    tool(f"inject -i {host.save('in.data')} -o perf.data --capture capture")
    assert len(list(Path("perf.data").glob("kcore_dir__*"))) == 2
    web = summary(tool)["web"]
    assert (web["exits"], web["vcpu_ns"]["host"]) == (2, 100_000)


MSR, MMIO = "kvm_msr", "kvm_mmio"
CAUSES = [
    (SVM, "msr", 1, (MSR, {"write": 1, "ecx": 0x830}), "write MSR 0x830 (APIC ICR)", "ipi"),
    (SVM, "io", 0x70 << 16 | 1, None, "read port 0x70 (RTC)", "device"),
    (SVM, "npf", 4, None, "RAM", "ram"),
    (SVM, "npf", 0xC, (MMIO, {"type": 2, "gpa": 0xFEE00380}), "write MMIO 0xfee00380 (APIC timer)", "timer"),
    (SVM, "cpuid", 0, None, None, "cpuid"),
    (VMX, "MSR_WRITE", 0, (MSR, {"write": 1, "ecx": 0x6E0}), "write MSR 0x6e0 (TSC deadline)", "timer"),
    (VMX, "IO_INSTRUCTION", 0xC050 << 16 | 1, None, "write port 0xc050", "device"),
    (VMX, "IO_INSTRUCTION", 0x608 << 16 | 0xB, None, "read port 0x608 (ACPI timer)", "device"),
    (VMX, "EPT_MISCONFIG", 0, ("kvm_fast_mmio", {"gpa": 0xFE003000}), "write MMIO 0xfe003000", "device"),
    (VMX, "EPT_VIOLATION", 0x181, (MMIO, {"type": 0, "gpa": 0xFED000F0}), "read MMIO 0xfed000f0 (HPET)", "device"),
    (VMX, "EPT_VIOLATION", 0x182, None, "RAM", "ram"),
    (VMX, "APIC_WRITE", 0x300, None, "write register 0x300 (APIC ICR)", "ipi"),
    (VMX, "PREEMPTION_TIMER", 0, None, None, "timer"),
    (ARM, "DABT_LOW", 0, None, "RAM", "ram"),
    (ARM, "DABT_LOW", 0, (MMIO, {"type": 2, "gpa": 0x9000000}), "write MMIO 0x9000000", "device"),
    (
        ARM,
        "SYS64",
        0,
        ("kvm_sys_access", {"is_write": 1, "Op0": 3, "CRn": 12, "CRm": 11, "Op2": 5}),
        "write S3_0_C12_C11_5 (ICC_SGI1R_EL1)",
        "ipi",
    ),
]


@pytest.mark.parametrize("reasons", [SVM, VMX, ARM], ids=["AMD", "Intel", "arm64"])
def test_an_exit_names_its_register_port_or_memory(tool, reasons):
    host, expected = new_host(reasons=reasons), set()
    for time, (vendor, reason, info, follower, cause, category) in enumerate(CAUSES, 100):
        if vendor is reasons:
            host.exit(time, VCPU, reason, info=info)
            if follower:
                host.trace(time + 0.2, VCPU, follower[0], **follower[1])
            host.enter(time + 0.5, VCPU)
            expected.add((reason, cause, category))
    inject(tool, host)
    rows = json.loads(tool("exits --json").stdout)
    assert {(row["reason"], c["cause"], c["category"]) for row in rows for c in row["causes"]} == expected


def test_an_msr_that_is_traced_before_its_exit_is_still_its_cause(tool):
    host = new_host()
    host.exit(10, VCPU, "msr")
    host.trace(11, VCPU, MSR, write=1, ecx=0x6E0)
    host.enter(12, VCPU)
    host.trace(19, VCPU, MSR, write=1, ecx=0x830)
    for time in (20, 30):
        host.exit(time, VCPU, "msr")
        host.enter(time + 1, VCPU)
    inject(tool, host)
    (row,) = json.loads(tool("exits --json").stdout)
    assert {cause["category"]: cause["count"] for cause in row["causes"]} == {"timer": 1, "ipi": 1, None: 1}


def test_a_fault_is_not_called_ram_where_mmio_was_not_recorded(tool):
    host = new_host(without=["kvm_mmio", "kvm_userspace_exit"])
    host.exit(10, VCPU, "npf")
    host.enter(20, VCPU)
    inject(tool, host)
    (row,) = json.loads(tool("exits --json").stdout)
    assert (row["causes"][0]["cause"], row["to_vmm"]) == (None, None)


def exits_every(period, cost, reason, follower=None, **details):
    def play(host):
        for time in range(period, WINDOW, period):
            host.exit(time, VCPU, reason, SYSCALL, **details)
            if follower:
                host.trace(time + 1, VCPU, "kvm_msr", write=1, ecx=follower)
            host.enter(time + cost, VCPU)

    return play


def preempted_by(thread):
    def play(host):
        host.name(SECOND_VCPU, "CPU 1/KVM")
        for time in range(6000, WINDOW, 10000):
            host.exit(time, VCPU, "interrupt")
            host.switch(time + 1, thread, preempted=True)
            host.switch(time + 3990, VCPU)
            host.enter(time + 3991, VCPU)

    return play


def sleeps(polling):
    def play(host):
        for time in range(20, WINDOW - 1000, 1000):
            host.exit(time, VCPU, "hlt")
            host.switch(time + polling, IDLE)
            host.wake(time + 970, VCPU)
            host.switch(time + 975, VCPU)
            host.enter(time + 980, VCPU)
        host.exit(WINDOW - 980, VCPU, "hlt")
        host.switch(WINDOW - 975, IDLE)

    return play


def ticks_on_intel(host):
    """A tick of 1000 Hz takes one exit to set the timer, and one when that expires."""
    for time in range(1000, WINDOW, 1000):
        host.exit(time, VCPU, "PREEMPTION_TIMER")
        host.enter(time + 90, VCPU)
        host.exit(time + 100, VCPU, "MSR_WRITE")
        host.trace(time + 101, VCPU, "kvm_msr", write=1, ecx=0x6E0)
        host.enter(time + 190, VCPU)


def wakes_slowly(host):
    for time in range(20, WINDOW - 1000, 1000):
        host.switch(time, IDLE)
        host.wake(time + 100, VCPU)
        host.switch(time + 500, VCPU)


PLANTED = {
    "a tick on Intel": (ticks_on_intel, None, "Nothing stands out"),
    "slow wake-ups": (wakes_slowly, None, "Nothing stands out"),
    "cheap timers": (exits_every(8, 0.2, "msr", 0x6E0), "timer_storm", "about 25% .* 1249[89]0 exits"),
    "PAUSE": (exits_every(100, 30, "pause"), "spinning", "lock's holder"),
    "CPUID": (exits_every(100, 30, "cpuid"), "exits", "CPUID.*do_syscall_64"),
    "interrupts": (exits_every(100, 30, "interrupt"), "interrupts", "smp_affinity_list"),
    "other exits": (exits_every(100, 30, "wbinvd"), "exits", "most of all wbinvd"),
    "the ACPI timer": (
        exits_every(2000, 900, "io", info=0x608 << 16),
        "clocksource",
        "reading the ACPI timer",
    ),
    "a busy guest": (exits_every(1000, 5, "msr", 0x6E0), None, "Nothing stands out"),
    "a slow tick": (exits_every(4000, 900, "msr", 0x6E0), None, "Nothing stands out"),
    "an idle guest": (sleeps(5), None, "Nothing stands out"),
    "a neighbour": (preempted_by(NEIGHBOUR), "neighbour", "for 40% of the time .* behind vm-200"),
    "a host program": (preempted_by(BACKUP), "neighbour", "behind host/backup"),
    "its own vCPUs": (preempted_by(SECOND_VCPU), "crowded", "its own threads"),
    "a quota": (preempted_by(IDLE), "throttling", "quota"),
    "halt polling": (sleeps(200), "halt_polling", "20% of one CPU.*halt_poll_ns"),
    "timers": (exits_every(100, 30, "msr", 0x6E0), "timer_storm", "30% .* 9990 exits.*TSC deadline.*do_syscall_64"),
    "IPIs": (exits_every(100, 30, "msr", 0x830), "ipi_storm", "APIC ICR"),
    "a device": (exits_every(2000, 900, "io", info=0x1F0 << 16), "emulated_device", r"port 0x1f0 \(IDE\).*virtio"),
    "faults": (exits_every(2000, 900, "npf"), "memory_faults", "tells whether"),
}


@pytest.mark.parametrize("cause", PLANTED)
def test_the_summary_ends_with_the_planted_cause(tool, cause):
    play, kind, words = PLANTED[cause]
    host = new_host(reasons=VMX if "Intel" in cause else SVM)
    host.switch(-10, VCPU)
    play(host)
    inject(tool, host)
    assert [finding["kind"] for finding in summary(tool)["web"]["findings"]] == [kind] * bool(kind)
    assert re.search(words, tool("summary").stdout.splitlines()[-1])


@pytest.mark.parametrize(
    ("counter", "growth", "kind", "remedy"),
    [
        ("swapped_in_bytes", 1 << 30, "memory_faults", "more memory"),
        ("became_resident_bytes", 500 * 4096, "small_pages", "compact "),
        ("became_resident_bytes", 0, "memory_faults", "khugepaged"),
    ],
)
def test_the_remedy_for_faults_fits_their_cause(tool, counter, growth, kind, remedy):
    host = new_host()
    host.switch(-10, VCPU)
    exits_every(2000, 900, "npf")(host)
    rows = [
        {"pid": 0, "name": "time", "values": [START, 2 * START]},
        {"pid": 100, "name": counter, "values": [0, growth]},
    ]
    Path("in.data.counters.json").write_text(json.dumps({"version": 1, "rows": rows}))
    inject(tool, host)
    (finding,) = summary(tool)["web"]["findings"]
    assert (finding["kind"], re.findall("more memory|compact |khugepaged", finding["text"])) == (kind, [remedy])


def plain_profile(tool, **rates):
    """A second of samples. The counters grow at `rates` a second, from before it until after it."""
    recording = pd.Recording()
    for thread, name in ((VCPU, "CPU 0/KVM"), (BACKUP, "backup"), ((100, 100), "qemu"), ((100, 103), "IO io1")):
        recording.comm(*thread, name)
    plays = [(*VCPU, pd.GUEST_KERNEL)] * 3 + [(*VCPU, pd.KERNEL), (*BACKUP, pd.USER), (100, 103, pd.USER)]
    for i in range(601):
        recording.sample(TEXT, START + i * START // 600, *plays[i % 6])
    rows = [{"pid": 0, "tid": 0, "name": "time", "values": [START // 2, START * 3 // 2, START * 5 // 2]}]
    for name, rate in rates.items():
        tid = 101 if name in ("run_ns", "wait_ns") else 0
        rows.append({"pid": 100, "tid": tid, "name": name, "values": [7 + int(rate) * i for i in range(3)]})
    Path("in.data.counters.json").write_text(json.dumps({"version": 1, "rows": rows}))
    Path("capture").write_bytes(p.capture_file(examples.guest()))
    tool(f"inject -i {recording.save(Path('in.data'))} -o perf.data --capture capture")
    return summary(tool)["web"]


def test_counters_give_the_states_and_samples_divide_the_running_time(tool):
    web = plain_profile(tool, run_ns=0.4e9, wait_ns=0.05e9, exits=601, throttled_ns=0)
    assert (web["window_ns"], web["vcpu_source"], web["waiting"]) == (START, "counters", None)
    expected = {"guest": 0.3e9, "host": 0.1e9, "waiting": 0.05e9, "asleep": 0.55e9}
    assert web["vcpu_ns"] == pytest.approx(expected, rel=0.01)
    assert (web["exits"], web["throttled_ns"], web["halt_polling_ns"], web["findings"]) == (300, 0, None, [])
    assert web["other_threads"] == [{"name": "iothread", "time_ns": 100 * pd.PERIOD_NS}]
    assert web["host_programs"] == [{"name": "backup", "time_ns": 100 * pd.PERIOD_NS}]


@pytest.mark.parametrize(
    ("rates", "kind", "words"),
    [
        ({"wait_ns": 0.5e9, "throttled_ns": 0.48e9}, "throttling", "48%"),
        ({"halt_poll_success_ns": 0.1e9, "halt_poll_fail_ns": 0.2e9}, "halt_polling", "30% of one CPU"),
        ({"swapped_in_bytes": 8 << 20}, "memory_faults", "8.0 MiB"),
    ],
)
def test_counters_alone_find_a_cause(tool, rates, kind, words):
    (finding,) = plain_profile(tool, **{"run_ns": 0.5e9, "wait_ns": 0} | rates)["findings"]
    assert finding["kind"] == kind
    assert words in finding["text"]


def test_counters_claim_nothing_of_what_perf_or_they_did_not_see(tool):
    """perf's -p sampled web alone, and the second vCPU of web ended half way."""
    recording = pd.Recording()
    for thread in (VCPU, SECOND_VCPU, NEIGHBOUR):
        recording.comm(*thread, f"CPU {thread[1] % 100 - 1}/KVM")
    for i in range(101):
        recording.sample(TEXT, START + i * START // 100, *VCPU)
    rows = [{"pid": 0, "tid": 0, "name": "time", "values": [START, START * 3 // 2, START * 2]}]
    for (pid, tid), readings in ((VCPU, 3), (SECOND_VCPU, 2), (NEIGHBOUR, 3)):
        values = [START // 4 * i for i in range(readings)]
        rows += [{"pid": pid, "tid": tid, "name": name, "values": values} for name in ("run_ns", "wait_ns")]
    Path("in.data.counters.json").write_text(json.dumps({"version": 1, "rows": rows}))
    Path("capture").write_bytes(p.capture_file(examples.guest()))
    tool(f"inject -i {recording.save(Path('in.data'))} -o perf.data --capture capture")
    web, neighbour = summary(tool).values()
    assert (web["unrecorded_ns"], web["vcpu_ns"]["asleep"]) == (START // 2, 0)
    assert [finding["kind"] for finding in web["findings"]] == ["neighbour"]
    assert neighbour["vcpu_ns"] == {"guest": None, "host": None, "waiting": START // 2, "asleep": 0}
    assert "KVM's counters could not be read" in tool("summary").stdout


def test_a_recording_without_states_claims_nothing(tool):
    assert plain_profile(tool)["vcpu_ns"] is None
    assert "cannot tell" in tool("summary").stdout


def test_the_states_of_real_guests_agree_with_schedstat(tool, two_guests):
    tool(f"inject -i {two_guests.recording('traced')} {two_guests.with_tasks} -o perf.data")
    readings = two_guests.schedstat()
    assert len(readings) == 3
    for tid, (span, run, wait) in readings.items():
        rows = json.loads(tool(f"summary --json --time {span}").stdout)
        ((window, times),) = [(row["window_ns"], v["vcpu_ns"]) for row in rows for v in row["vcpus"] if v["tid"] == tid]
        assert sum(times.values()) == window
        assert times["guest"] + times["host"] == pytest.approx(run, rel=0.03)
        assert times["waiting"] == pytest.approx(wait, rel=0.03)
