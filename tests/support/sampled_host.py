"""Plays a host for a second, and writes what a plain `record` would have kept of it: samples and counters.

Each CPU repeats a turn of slots, one for each millisecond. The PMU behaves as the kernel's does: cycles stop while a
CPU is halted, the kernel shortens the period to keep up its frequency, and each sample of a guest is an exit."""

import collections
import json
import struct
from pathlib import Path
from typing import NamedTuple

from support import examples
from support import perfdata as pd
from support import protocol as p
from support.examples import TEXT

START, MS, SLOTS, SLOTS_A_READING = 1_000_000_000, 1_000_000, 1000, 100
HALT, POLL, WORK = TEXT + 0x10, TEXT + 0x110, TEXT + 0x210
FUNCTIONS = {TEXT: "_text", HALT: "pv_native_safe_halt", POLL: "poll_idle", WORK: "work", TEXT + 0x1000: "_etext"}
HARDWARE, SOFTWARE, FREQUENCY = 0, 1, 1 << 10


class Thread(NamedTuple):
    pid: int
    tid: int
    name: str
    # A vCPU is in the guest at this address, and on the host without one.
    ip: int = 0

    def at(self, ip):
        return self._replace(ip=ip)


IDLE = Thread(0, 0, "")
WEB, WEB_1, DB = (
    Thread(100, 101, "CPU 0/KVM", WORK),
    Thread(100, 102, "CPU 1/KVM", WORK),
    Thread(200, 201, "CPU 0/KVM", WORK),
)
WEB_IO, DB_IO, BACKUP = Thread(100, 110, "IO io1"), Thread(200, 210, "IO io1"), Thread(900, 900, "backup")


class SampledHost:
    """`turns` gives each CPU's turn. A vCPU in `waits` wants that CPU in every slot that another thread has."""

    def __init__(self, *turns, waits=(), cycles=False, sampled=None, gigahertz=None, arch="x86_64"):
        self.turns, self.waits, self.cycles, self.arch = turns, dict(waits), cycles, arch
        self.sampled = range(len(turns)) if sampled is None else sampled
        self.gigahertz = gigahertz or [3] * len(turns)
        self.threads = {thread.tid: thread for turn in turns for thread in turn} | {t.tid: t for t in self.waits}
        self.vcpus = [thread for thread in self.threads.values() if thread.name.endswith("/KVM")]
        # Further counters of web, each with its growth in a second or with its level.
        self.rates, self.levels = {}, {}

    def halts(self, thread):
        return thread == IDLE or thread.ip == HALT

    def samples(self):
        """The time, the CPU, the thread and the period of each sample."""
        for cpu in self.sampled:
            turn = self.turns[cpu]
            busy = sum(not self.halts(thread) for thread in turn)
            for slot in range(SLOTS):
                thread, time = turn[slot % len(turn)], START + slot * MS
                if not self.cycles:
                    yield time, cpu, thread, MS
                elif not self.halts(thread):
                    count = len(turn) // busy
                    yield from (
                        (time + i * MS // count, cpu, thread, self.gigahertz[cpu] * MS // count) for i in range(count)
                    )
            yield START + SLOTS * MS, cpu, IDLE, 0

    def seems_in_guest(self, thread):
        return bool(thread.ip) or (self.arch == "aarch64" and thread.name.endswith("/KVM"))

    def recording(self):
        data = b""
        for thread in self.threads.values():
            if thread.tid:
                trailer = pd.words(thread.pid | thread.tid << 32, 0, 1, 0)
                data += pd.record(pd.COMM, 0, struct.pack("<II", *thread[:2]) + pd.padded(thread.name) + trailer)
        for time, cpu, thread, period in sorted(self.samples()):
            mode, ip = (pd.GUEST_KERNEL, thread.ip or WORK) if self.seems_in_guest(thread) else (pd.KERNEL, 0x1000)
            data += pd.record(pd.SAMPLE, mode, pd.words(ip, thread.pid | thread.tid << 32, time, cpu + 1, cpu, period))
        flags = pd.SAMPLE_ID_ALL | pd.USE_CLOCKID | FREQUENCY
        attr = struct.pack("<IIQQQQQ44xi", HARDWARE if self.cycles else SOFTWARE, 128, 0, 1000, pd.USUAL, 0, flags, 4)
        ids = pd.words(*(cpu + 1 for cpu in self.sampled))
        features = [
            struct.pack("<I", 16) + self.arch.encode().ljust(16, b"\0"),
            struct.pack("<II", *[len(self.turns)] * 2),
        ]
        data_at = 104 + len(ids) + 144
        header = b"PERFILE2" + pd.words(
            104, 144, 104 + len(ids), 144, data_at, len(data), 0, 0, 1 << 6 | 1 << 7, 0, 0, 0
        )
        first = data_at + len(data) + 32
        sections = pd.words(first, len(features[0]), first + len(features[0]), len(features[1]))
        return header + ids + attr.ljust(128, b"\0") + pd.words(104, len(ids)) + data + sections + b"".join(features)

    def counters(self):
        rates, levels = collections.Counter(), {(0, 0, "cpus"): len(self.turns)}
        for vcpu in self.vcpus:
            rates.update({(*vcpu[:2], name): 0 for name in ("run_ns", "wait_ns", "guest_ns")})
            rates.update({(vcpu.pid, 0, name): 0 for name in ("exits", "throttled_ns", "other_threads_ns")})
        for cpu, turn in enumerate(self.turns):
            waiters = [vcpu for vcpu, its_cpu in self.waits.items() if its_cpu == cpu]
            levels |= {(*vcpu[:2], "cpu"): cpu for vcpu in waiters}
            for thread in turn:
                share = SLOTS * MS // len(turn)
                rates.update({(*vcpu[:2], "wait_ns"): share for vcpu in waiters if thread.tid not in (0, vcpu.tid)})
                if thread.name.endswith("/KVM"):
                    rates.update({(*thread[:2], "run_ns"): share, (*thread[:2], "guest_ns"): share * bool(thread.ip)})
                    levels[*thread[:2], "cpu"] = cpu
                else:
                    rates[thread.pid, 0, "other_threads_ns" if thread.tid else "idle_ns"] += share
        rates.update((thread.pid, 0, "exits") for _, _, thread, _ in self.samples() if thread.ip)
        rates.update({(WEB.pid, WEB.tid if name == "wait_ns" else 0, name): int(n) for name, n in self.rates.items()})
        levels |= {(WEB.pid, 0, name): level for name, level in self.levels.items()}
        steps = range(0, SLOTS + 1, SLOTS_A_READING)
        series = {(0, 0, "time"): [START + step * MS for step in steps]}
        series |= {key: [rate * step // SLOTS for step in steps] for key, rate in rates.items()}
        series |= {key: [level] * len(steps) for key, level in levels.items()}
        return [{"pid": pid, "tid": tid, "name": name, "values": values} for (pid, tid, name), values in series.items()]

    def inject(self, tool, output="perf.data", counters=True, names=True):
        """Returns the summary's rows by VM."""
        Path("in.data").write_bytes(self.recording())
        Path("in.data.counters.json").unlink(missing_ok=True)
        if counters:
            Path("in.data.counters.json").write_text(json.dumps({"version": 1, "rows": self.counters()}))
        kallsyms = "".join(f"{address:x} T {name}\n" for address, name in FUNCTIONS.items())
        messages = [p.vm(WEB.pid, "web"), p.welcome(), p.clock(1, 1), *p.snapshot(kallsyms), examples.guest()[-1]]
        Path("capture").write_bytes(p.capture_file(messages if names else messages[:1]))
        tool(f"inject -i in.data -o {output} --capture capture")
        return {row["vm"]: row for row in json.loads(tool(f"summary --json -i {output}").stdout)}
