"""A made-up host with busy guests: its recording, and its guests' captures."""

import random
import struct
from array import array
from pathlib import Path

from support import examples, perfdata
from support import protocol as p

ROUND_SAMPLES, SAMPLE_WORDS, TIME_WORD = 20000, 7, 3
SAMPLE_INTERVAL, SWITCH_INTERVAL = 250_000, 1_000_000
FUNCTION_SIZE, PROGRAM_FUNCTIONS, START = 128, 2000, 10**9


class Fleet:
    """Every CPU is sampled at 4 kHz, and every vCPU switches task 1000 times a second."""

    def __init__(self, vms, vcpus, symbols, processes):
        self.pids, self.vcpus = range(1000, 1000 + 100 * vms, 100), vcpus
        self.symbols, self.processes = symbols // vms, processes // vms
        self.chance = random.Random(1)
        self.threads = [(pid, pid + 1 + vcpu) for pid in self.pids for vcpu in range(vcpus)]
        self.threads += [None] * (len(self.threads) // 2)
        self.end = START

    def hot(self, count):
        """Few functions take most samples, and a long tail takes the rest."""
        return int(count ** self.chance.random()) * 7919 % count * FUNCTION_SIZE + self.chance.randrange(FUNCTION_SIZE)

    def one_round(self):
        """A third each of host, guest kernel and guest user samples, CPU by CPU as perf writes them."""
        recording, per_cpu = perfdata.Recording(), ROUND_SAMPLES // len(self.threads)
        for thread in self.threads:
            for _ in range(per_cpu):
                if not thread:
                    recording.sample(0x5000, 0, 7, 7, perfdata.USER)
                elif self.chance.random() < 0.5:
                    recording.sample(examples.TEXT + self.hot(self.symbols), 0, *thread)
                else:
                    recording.sample(examples.PROGRAM + self.hot(PROGRAM_FUNCTIONS), 0, *thread, perfdata.GUEST_USER)
        return array("Q", b"".join(recording.records)), per_cpu

    def write_recording(self, path, size):
        words, per_cpu = self.one_round()
        with open(path, "wb") as out:
            header_size = out.write(perfdata.Recording().as_file())
            while out.tell() < size:
                times = array("Q", range(self.end, self.end + per_cpu * SAMPLE_INTERVAL, SAMPLE_INTERVAL))
                words[TIME_WORD::SAMPLE_WORDS] = times * len(self.threads)
                out.write(words.tobytes() + perfdata.record(perfdata.FINISHED_ROUND, 0, b""))
                self.end += per_cpu * SAMPLE_INTERVAL
            data_size = out.tell() - header_size
            out.seek(48)
            out.write(struct.pack("<Q", data_size))

    def kallsyms(self):
        lines = (f"{examples.TEXT + i * FUNCTION_SIZE:x} T kernel_function_{i}\n" for i in range(self.symbols))
        return "".join(lines) + f"{examples.TEXT + self.symbols * FUNCTION_SIZE:x} T _etext\n"

    def tasks(self):
        names = [f"program_function_{i}" for i in range(PROGRAM_FUNCTIONS)]
        for number in range(1, 11):
            yield p.file(number, f"/bin/program{number}")
            yield from p.symbols(number, names, size=FUNCTION_SIZE)
        for pid in range(1, self.processes + 1):
            yield p.task(p.EXEC, 10, pid, f"program{pid % 10}")
            yield p.task(p.MAP, 10, pid, file=pid % 10 + 1, start=examples.PROGRAM, size=1 << 20, offset=0x1000)
        second = b"".join(p.varints(SWITCH_INTERVAL, self.chance.randrange(self.processes) + 2) for _ in range(999))
        for moment in range(START - 10**8 + 100_000, self.end, 10**9):
            for vcpu in range(self.vcpus):
                yield p.SWITCHES, p.varints(vcpu, moment, 2) + second

    def write_capture(self, path, with_tasks):
        rest = [p.welcome(cpus=self.vcpus), p.clock(1, 1, 5000), *p.snapshot(self.kallsyms())]
        rest += [p.started(), *self.tasks()] if with_tasks else []
        rest.append(p.heartbeat(self.end, p.SAME_KERNEL | p.LAST))
        Path(path).write_bytes(p.capture_file(*([p.vm(pid, f"vm{pid}", self.vcpus), *rest] for pid in self.pids)))
