"""Plays a KVM host, and writes what `record --exits` would have recorded of it. Times are in microseconds."""

import struct
from pathlib import Path

from support import perfdata as pd

START = 1_000_000_000
TRACEPOINT, CONTEXT_SWITCH = 2, 1 << 26
EXIT, SWITCH = 4, 14
SWITCH_OUT, PREEMPTED = 1 << 13, 1 << 14
IDLE = (0, 0)

SVM = {
    "interrupt": 0x60,
    "cpuid": 0x72,
    "pause": 0x77,
    "wbinvd": 0x89,
    "hlt": 0x78,
    "io": 0x7B,
    "msr": 0x7C,
    "npf": 0x400,
}
VMX = {"EXTERNAL_INTERRUPT": 1, "HLT": 12, "IO_INSTRUCTION": 30, "MSR_WRITE": 32, "EPT_VIOLATION": 48}
VMX |= {"EPT_MISCONFIG": 49, "PREEMPTION_TIMER": 52, "APIC_WRITE": 56}
ARM = {"WFx": 0x01, "SYS64": 0x18, "DABT_LOW": 0x24}
FIELDS = {
    "kvm_entry": (),
    "kvm_msr": ("write", "ecx"),
    "kvm_mmio": ("type", "gpa"),
    "kvm_fast_mmio": ("gpa",),
    "kvm_sys_access": ("is_write", "Op0", "Op1", "CRn", "CRm", "Op2"),
    "kvm_userspace_exit": ("reason",),
    "kvm_wfx_arm64": ("is_wfe",),
    "sched_wakeup": ("pid", "target_cpu"),
}


def format_text(name, number, fields, printing='""'):
    lines = [f"\tfield:u64 {field};\toffset:{8 * i};\tsize:8;\tsigned:0;\n" for i, field in enumerate(fields, 1)]
    common = "\tfield:unsigned short common_type;\toffset:0;\tsize:2;\tsigned:0;\n"
    return f"name: {name}\nID: {number}\nformat:\n{common}\n{''.join(lines)}\nprint fmt: {printing}\n".encode()


class Host:
    """Event 1 is a cpu-clock of one millisecond. Threads are (pid, tid)."""

    def __init__(self, reasons=SVM, without=(), cpus=1, mode_of_kvm=pd.KERNEL):
        """Each event has one id, so with more `cpus` this is a recording with -C."""
        self.reasons, self.records, self.current, self.cpus = reasons, [], {}, cpus
        self.mode_of_kvm = mode_of_kvm
        self.exit_fields = ("ret", "esr_ec", "vcpu_pc") if reasons is ARM else ("exit_reason", "guest_rip", "info1")
        self.fields = {"kvm_exit": self.exit_fields} | FIELDS
        self.ids = {name: i for i, name in enumerate((name for name in self.fields if name not in without), 2)}

    def add(self, time, record):
        self.records.append((time, record))

    @staticmethod
    def trailer(thread, time, cpu):
        return pd.words(thread[0] | thread[1] << 32, START + int(1000 * time), 1, cpu)

    def name(self, thread, name):
        self.add(-1, pd.record(pd.COMM, 0, struct.pack("<II", *thread) + pd.padded(name) + self.trailer(thread, 0, 0)))

    def task(self, time, kind, thread):
        body = struct.pack("<4IQ", thread[0], thread[0], thread[1], thread[0], 0)
        self.add(time, pd.record(kind, 0, body + self.trailer(thread, time, 0)))

    def switch_own(self, time, thread, misc=0):
        """A switch record as -p gives it."""
        self.add(time, pd.record(SWITCH, misc, self.trailer(thread, time, 0)))

    def sample(self, time, thread, cpu=0, ip=0x1000, mode=pd.KERNEL, event=1, raw=b""):
        head = pd.words(ip, thread[0] | thread[1] << 32, START + int(1000 * time), event, cpu, pd.PERIOD_NS)
        self.add(time, pd.record(pd.SAMPLE, mode, head + raw))

    def trace(self, time, thread, name, **values):
        if name in self.ids:
            raw = pd.words(self.ids[name], *(values.get(field, 0) for field in self.fields[name])) + bytes(4)
            mode = self.mode_of_kvm if name.startswith("kvm") else pd.KERNEL
            self.sample(time, thread, mode=mode, event=self.ids[name], raw=struct.pack("<I", len(raw)) + raw)

    def exit(self, time, thread, reason, ip=1 << 63, info=0):
        code = self.reasons[reason]
        self.trace(time, thread, "kvm_exit", exit_reason=code, guest_rip=ip, info1=info, ret=2, esr_ec=code, vcpu_pc=ip)

    def enter(self, time, thread):
        self.trace(time, thread, "kvm_entry")

    def wake(self, time, thread, cpu=0):
        self.trace(time, IDLE, "sched_wakeup", pid=thread[1], target_cpu=cpu)

    def switch(self, time, arriving, cpu=0, preempted=False):
        leaving, self.current[cpu] = self.current.get(cpu, IDLE), arriving
        for misc, thread, other in ((SWITCH_OUT | PREEMPTED * preempted, leaving, arriving), (0, arriving, leaving)):
            body = struct.pack("<II", *other) + self.trailer(thread, time, cpu)
            self.add(time, pd.record(pd.SWITCH_CPU_WIDE, misc, body))

    def tracing_data(self):
        names = ", ".join(f'{{ {code}, "{name}" }}' for name, code in self.reasons.items())
        printing = f'"reason %s rip %lx", __print_symbolic(REC->exit_reason, {names}), REC->guest_rip'
        if self.reasons is ARM:
            printing = f'"TRAP: HSR_EC: 0 (%s), PC: %lx", __print_symbolic(REC->esr_ec, {names}), REC->vcpu_pc'
        data = bytes(12) + b"\x08" + bytes(4 + 2 * 9 + 4) + struct.pack("<I", len(self.ids))
        for name, number in self.ids.items():
            text = format_text(name, number, self.fields[name], *[printing] * (name == "kvm_exit"))
            data += name.split("_")[0].encode() + b"\0" + struct.pack("<IQ", 1, len(text)) + text
        return data

    def save(self, path):
        flags = pd.SAMPLE_ID_ALL | pd.USE_CLOCKID
        events = [(1, 0, pd.PERIOD_NS, pd.USUAL, flags | CONTEXT_SWITCH)]
        events += [(TRACEPOINT, number, 1, pd.USUAL | pd.RAW, flags) for number in self.ids.values()]
        table = b""
        for i, (kind, config, period, fields, bits) in enumerate(events):
            attr = struct.pack("<IIQQQQQ", kind, 128, config, period, fields, 0, bits).ljust(92, b"\0")
            table += (attr + struct.pack("<i", 4)).ljust(128, b"\0") + pd.words(104 + 8 * i, 8)
        data = b"".join(record for _, record in sorted(self.records, key=lambda timed: timed[0]))
        table_at = 104 + 8 * len(events)
        data_at, formats = table_at + len(table), self.tracing_data()
        features, cpus = 1 << 1 | 1 << 7, struct.pack("<II", self.cpus, self.cpus)
        header = b"PERFILE2" + pd.words(104, 144, table_at, len(table), data_at, len(data), 0, 0, features, 0, 0, 0)
        cpus_at = data_at + len(data) + 32
        sections = pd.words(cpus_at + 8, len(formats), cpus_at, 8) + cpus
        Path(path).write_bytes(header + pd.words(*range(1, len(events) + 1)) + table + data + sections + formats)
        return path
