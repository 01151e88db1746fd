"""summary and exits beside perf, on two million exits of 50 and of 500 VMs."""

import random
import struct
from pathlib import Path

from bench.measure import measure
from support import examples
from support import perfdata as pd
from support import protocol as p
from support.host_trace import CONTEXT_SWITCH, PREEMPTED, SVM, SWITCH_OUT, TRACEPOINT, format_text
from support.paths import TOOL

CPUS, VCPUS, EXITS_A_TURN, TURNS_A_ROUND = 20, 4, 5, 200
START, NS_IN_GUEST, NS_ON_HOST, NS_A_TURN = 10**9, 40_000, 5_000, 250_000
FUNCTIONS, FUNCTION_SIZE, HOST_TEXT = 2000, 128, 0xFFFFFFFFA0000000
REASONS = {"msr": 0, "npf": 0, "interrupt": 0, "io": 0x3F8 << 16, "cpuid": 0}
CLOCK, EXIT, ENTRY, WAKEUP = range(4)
TRACEPOINTS = {
    EXIT: ("kvm", "kvm_exit", ("exit_reason", "guest_rip", "isa", "info1", "vcpu_id")),
    ENTRY: ("kvm", "kvm_entry", ("vcpu_id",)),
    WAKEUP: ("sched", "sched_wakeup", ("pid", "target_cpu")),
}
TRACING_DATA, ARCH, NRCPUS, CPUID, EVENT_DESC = 1, 6, 7, 9, 12


def sized(data):
    return pd.words(len(data)) + data


def string(text):
    return struct.pack("<I", len(pd.padded(text))) + pd.padded(text)


def tracing_data():
    """It has all that stock perf needs to read the tracepoints too."""
    page = b"".join(
        b"\tfield: %s;\toffset:%d;\tsize:%d;\tsigned:0;\n" % field
        for field in ((b"u64 timestamp", 0, 8), (b"local_t commit", 8, 8), (b"char data", 16, 4080))
    )
    names = ", ".join(f'{{ {code}, "{name}" }}' for name, code in SVM.items())
    printing = f'"reason %s rip %lx", __print_symbolic(REC->exit_reason, {names}), REC->guest_rip'
    data = b"\x17\x08\x44tracing0.6\0\0\x08" + struct.pack("<I", 4096)
    data += b"header_page\0" + sized(page) + b"header_event\0" + sized(b"") + struct.pack("<II", 0, len(TRACEPOINTS))
    for event, (system, name, fields) in TRACEPOINTS.items():
        text = format_text(name, event, fields, *[printing] * (event == EXIT))
        data += system.encode() + b"\0" + struct.pack("<I", 1) + sized(text)
    return data + bytes(4 + 4 + 8)


def attr(event):
    flags = pd.SAMPLE_ID_ALL | pd.USE_CLOCKID
    clock = (1, 128, 0, NS_A_TURN, pd.USUAL, 0, flags | CONTEXT_SWITCH)
    fields = clock if event == CLOCK else (TRACEPOINT, 128, event, 1, pd.USUAL | pd.RAW, 0, flags)
    return (struct.pack("<IIQQQQQ", *fields).ljust(92, b"\0") + struct.pack("<i", 4)).ljust(128, b"\0")


def ids(event):
    return pd.words(*range(1 + event * CPUS, 1 + (event + 1) * CPUS))


class CrowdedHost:
    """The vCPUs of each CPU take turns. Most turns end in a preemption, and every fourth in a halt."""

    def __init__(self, vms):
        self.pids, self.chance = range(1000, 1000 + 10 * vms, 10), random.Random(1)
        self.threads = [(pid, pid + 1 + vcpu) for pid in self.pids for vcpu in range(VCPUS)]
        self.round, self.has_time, self.end = bytearray(), bytearray(), START

    def add(self, record, time_at):
        self.round += record
        self.has_time += bytes(time_at) + b"\1" + bytes(len(record) - time_at - 1)

    def sample(self, event, time, thread, cpu, ip=HOST_TEXT, mode=pd.KERNEL, values=()):
        body = pd.words(ip, thread[0] | thread[1] << 32, time, 1 + event * CPUS + cpu, cpu, 1 if event else NS_A_TURN)
        body += struct.pack("<I", 12 + 8 * len(values)) + pd.words(event, *values) + bytes(4) if event else b""
        self.add(pd.record(pd.SAMPLE, mode, body), 24)

    def guest_address(self):
        return examples.TEXT + int(20 ** self.chance.random()) * 7919 % FUNCTIONS * FUNCTION_SIZE + 8

    def turn(self, time, cpu, thread, following, halts):
        vcpu, end = thread[1] - thread[0] - 1, time + NS_A_TURN
        for number in range(EXITS_A_TURN):
            self.sample(ENTRY, time := time + NS_ON_HOST, thread, cpu, values=[vcpu])
            if not number:
                self.sample(CLOCK, time + 1000, thread, cpu, self.guest_address(), pd.GUEST_KERNEL)
            reason = "hlt" if halts and number == EXITS_A_TURN - 1 else self.chance.choice(list(REASONS))
            values = [SVM[reason], examples.TEXT + SVM[reason] * FUNCTION_SIZE, 2, REASONS.get(reason, 0), vcpu]
            self.sample(EXIT, time := time + NS_IN_GUEST, thread, cpu, values=values)
        self.sample(WAKEUP, time + 1000, thread, cpu, values=[following[1], cpu])
        for misc, own, other in ((SWITCH_OUT | PREEMPTED * (not halts), thread, following), (0, following, thread)):
            trailer = pd.words(own[0] | own[1] << 32, end, 1 + cpu, cpu)
            self.add(pd.record(pd.SWITCH_CPU_WIDE, misc, struct.pack("<II", *other) + trailer), 24)

    def rounds(self, exits):
        """Each is the first one again, at a later time. One sum of two long integers moves all its times."""
        for cpu in range(CPUS):
            queue = self.threads[cpu::CPUS]
            for turn in range(TURNS_A_ROUND):
                threads = queue[turn % len(queue)], queue[(turn + 1) % len(queue)]
                self.turn(START + cpu + turn * NS_A_TURN, cpu, *threads, halts=turn % 4 == 3)
        records = int.from_bytes(self.round, "little")
        step = int.from_bytes(self.has_time, "little") * TURNS_A_ROUND * NS_A_TURN
        for _ in range(exits // (CPUS * TURNS_A_ROUND * EXITS_A_TURN)):
            yield records.to_bytes(len(self.round), "little") + pd.record(pd.FINISHED_ROUND, 0, b"")
            records += step
            self.end += TURNS_A_ROUND * NS_A_TURN

    def write_recording(self, path, exits):
        names = {CLOCK: "cpu-clock"} | {event: f"{system}:{name}" for event, (system, name, _) in TRACEPOINTS.items()}
        features = {
            TRACING_DATA: tracing_data(),
            ARCH: string("x86_64"),
            NRCPUS: struct.pack("<II", CPUS, CPUS),
            CPUID: string("AuthenticAMD,25,1,1"),
            EVENT_DESC: struct.pack("<II", len(names), 128)
            + b"".join(attr(e) + struct.pack("<I", CPUS) + string(name) + ids(e) for e, name in names.items()),
        }
        with Path(path).open("wb") as out:
            table_at = out.write(bytes(104) + b"".join(map(ids, names)))
            table_size = out.write(b"".join(attr(e) + pd.words(104 + 8 * CPUS * e, 8 * CPUS) for e in names))
            for pid, tid in self.threads:
                name = pd.padded(f"CPU {tid - pid - 1}/KVM")
                out.write(pd.record(pd.COMM, 0, struct.pack("<II", pid, tid) + name + pd.words(0, 0, 1, 0)))
            out.writelines(self.rounds(exits))
            data_at, at = table_at + table_size, out.tell() + 16 * len(features)
            sizes = pd.words(104, 144, table_at, table_size, data_at, out.tell() - data_at, 0, 0)
            for feature in features.values():
                out.write(pd.words(at, len(feature)))
                at += len(feature)
            out.writelines(features.values())
            out.seek(0)
            out.write(b"PERFILE2" + sizes + pd.words(sum(1 << number for number in features)))

    def write_capture(self, path):
        lines = "".join(f"{examples.TEXT + i * FUNCTION_SIZE:x} T function_{i}\n" for i in range(FUNCTIONS))
        guest = [p.welcome(cpus=VCPUS), p.clock(1, 1, 5000)]
        guest += p.snapshot(f"{lines}{examples.TEXT + FUNCTIONS * FUNCTION_SIZE:x} T _etext\n")
        guest.append(p.heartbeat(self.end, p.SAME_KERNEL | p.LAST))
        Path(path).write_bytes(p.capture_file(*([p.vm(pid, f"vm{pid}", VCPUS), *guest] for pid in self.pids)))


def run(exits=2_000_000):
    summaries = []
    for vms in (50, 500):
        host = CrowdedHost(vms)
        host.write_recording("in.data", exits)
        host.write_capture("capture")
        commands = {
            "inject": f"{TOOL} inject -q -i in.data -o {vms} --capture capture",
            "summary": f"{TOOL} summary -q -i {vms}",
            "perf report": f"perf report --stdio -i {vms}",
            "exits --time": f"{TOOL} exits -q -i {vms} --time 1,1000",
            "perf kvm stat report": "perf kvm -i in.data stat report",
        }
        results = {
            name: measure(command, 1 if name == "inject" else 3, "perf" in name) for name, command in commands.items()
        }
        print(
            f"{vms} VMs, {VCPUS * vms} vCPUs on {CPUS} CPUs, {exits} exits, {Path('in.data').stat().st_size >> 20} MiB"
        )
        for name, result in results.items():
            print("  {:22}{:7.2f} s{:8.1f} MiB".format(name, *result))
        for theirs, ours in (("perf report", "summary"), ("perf kvm stat report", "exits --time")):
            print(f"  {theirs} / {ours}: {results[theirs][0] / results[ours][0]:.1f}", flush=True)
        summaries.append(results["summary"][0])
    print(f"summary of 500 VMs / of 50: {summaries[1] / summaries[0]:.1f}")
