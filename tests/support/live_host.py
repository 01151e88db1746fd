"""A made-up host that goes on in real time, for top and monitor. Only its scheduler's counters are real."""

import contextlib
import os
import signal
import struct
import subprocess
import threading
import time
from pathlib import Path

from support import examples, perfdata
from support import protocol as p
from support.examples import PROGRAM, TEXT
from support.fakes import FakeAgent, now
from support.programs import programs

FINISHED_INIT = 82
# It writes nothing itself, and says where its output is.
PERF = """#!/bin/sh
[ "$1" = record ] || exit
echo $$ >>{}
while read -r _; do :; done
"""


class LiveAgent(FakeAgent):
    """Runs `app`, and on request `other`. Each has one function, called NAME_work."""

    PROGRAMS = ("app", "other")
    cpus = 1

    def __init__(self, path):
        self.boot, self.release, self.kallsyms = "boot-1", "6.1.0", examples.kallsyms()
        self.starts, self.fetched, self.lock = 0, [], threading.Lock()
        super().__init__(path, type(self).start)

    def send(self, *messages):
        welcome = p.welcome(self.clock(), self.boot, self.cpus, release=self.release)
        with self.lock:
            super().send(*(welcome if message[0] == p.WELCOME else message for message in messages))

    def start(self):
        self.send_kernel(self.kallsyms)
        began = self.clock()
        for number, name in enumerate(self.PROGRAMS, 1):
            self.send(*examples.program(4 + number, name, number, [], time=began)[:3])
        self.run("app")
        self.beats = True
        self.starts += 1

    def run(self, name):
        self.send(p.switches(0, (self.clock(), 5 + self.PROGRAMS.index(name))))

    def reboot(self, kallsyms):
        self.boot, self.kallsyms, self.beats = f"{self.boot}+", kallsyms, False
        self.booted += self.clock()
        self.send(p.welcome())

    def on_request(self, kind, payload):
        if kind == p.FETCH:
            (number,) = struct.unpack_from("<I", payload)
            self.send(*p.symbols(number, [f"{self.PROGRAMS[number - 1]}_work"]))
            self.fetched.append(number)


class Vm:
    """A process with vCPU threads, and an agent on NAME.sock that seems to be behind it."""

    def __init__(self, name, vcpus=1, agent=LiveAgent, socket=None):
        self.socket = socket or f"{name}.sock"
        Path(self.socket).unlink(missing_ok=True)
        self.agent = agent(self.socket)
        listener = self.agent.listener.fileno()
        command = [programs() / "vmm", "-name", name, str(vcpus), str(listener)]
        self.process = subprocess.Popen(command, pass_fds=[listener], stdout=subprocess.PIPE)
        with self.process.stdout as said:
            assert said.readline() == b"ready\n"
        self.pid = self.process.pid
        tasks = Path(f"/proc/{self.pid}/task").iterdir()
        names = {(task / "comm").read_text(): int(task.name) for task in tasks}
        self.tids = [names[f"CPU {vcpu}/KVM\n"] for vcpu in range(vcpus)]
        self.hits, self.is_busy = [TEXT + 0x110, PROGRAM], False

    def toggle_load(self):
        """All VMs that are busy share one CPU."""
        for tid in self.tids:
            os.sched_setaffinity(tid, [min(os.sched_getaffinity(0))])
        self.process.send_signal(signal.SIGUSR1)
        self.is_busy = not self.is_busy

    def stop(self):
        self.process.kill()
        self.process.wait()
        with contextlib.suppress(OSError, AttributeError):
            self.agent.connection.shutdown(2)


class LiveHost:
    """Gives each perf that is started the same samples: all `hits` of all VMs, twenty times a second."""

    period = 0.05

    def __init__(self):
        self.vms, self.outputs, self.seen, self.ended = [], [], 0, threading.Event()
        self.pids, self.perf = Path("perf.pids").resolve(), Path("perf").resolve()
        self.pids.write_text("")
        self.last_round = now()
        self.perf.write_text(PERF.format(self.pids))
        self.perf.chmod(0o755)
        self.feeder = threading.Thread(target=self.feed, daemon=True)
        self.feeder.start()

    def add(self, name, **options):
        self.vms.append(Vm(name, **options))
        return self.vms[-1]

    def stop(self, vm):
        self.vms.remove(vm)
        vm.stop()

    @property
    def targets(self):
        return " ".join(f"--socket {vm.socket}" for vm in self.vms)

    def next_round(self):
        recording, since_last_round, self.last_round = perfdata.Recording(), now() - self.last_round, now()
        for vm in list(self.vms):
            # This machine's other load has no samples, so a busy VM's stand for all of the CPU.
            recording.period = since_last_round // max(len(vm.hits), 1) if vm.is_busy else perfdata.PERIOD_NS
            for ip in vm.hits:
                mode = perfdata.GUEST_KERNEL if ip >> 63 else perfdata.GUEST_USER
                recording.sample(ip, now(), vm.pid, vm.tids[0], mode)
        recording.period = perfdata.PERIOD_NS
        recording.sample(0x1000, now(), 0, 0, perfdata.KERNEL)
        recording.end_round()
        return b"".join(recording.records)

    def take_new_perfs(self):
        for pid in self.pids.read_text().split()[self.seen :]:
            self.seen += 1
            with contextlib.suppress(OSError):
                self.outputs.append(open(f"/proc/{pid}/fd/1", "wb"))  # noqa: SIM115
                self.outputs[-1].write(perfdata.Recording().as_pipe() + perfdata.record(FINISHED_INIT, 0, b""))

    def write(self, records):
        for output in list(self.outputs):
            try:
                output.write(records)
                output.flush()
            except OSError:
                self.drop(output)

    def drop(self, output):
        self.outputs.remove(output)
        with contextlib.suppress(OSError):
            output.close()

    def feed(self):
        due = time.monotonic()
        while not self.ended.is_set():
            self.take_new_perfs()
            self.write(self.next_round())
            due = max(due + self.period, time.monotonic() + self.period / 2)
            time.sleep(max(due - time.monotonic(), 0))

    def close(self):
        self.ended.set()
        self.feeder.join()
        for output in list(self.outputs):
            self.drop(output)
        for vm in self.vms:
            vm.stop()
