"""What top and monitor cost on a made-up host, and whether a week changes that."""

import collections
import contextlib
import functools
import os
import random
import resource
import signal
import struct
import subprocess
import termios
import threading
import time
from array import array
from pathlib import Path

from bench.fleet import FUNCTION_SIZE, PROGRAM_FUNCTIONS, SAMPLE_WORDS, TIME_WORD, Fleet
from support import examples, judge, perfdata
from support import protocol as p
from support.fakes import now
from support.live_host import LiveAgent, LiveHost
from support.paths import TOOL
from support.programs import compile_to
from support.tool import wait_until

SYMBOLS, PROCESSES, PROGRAMS, VCPUS = 100_000, 200, 10, 4
MODULES, MODULES_LOADED, MODULE_FUNCTIONS = 100, 40, 200
KASLR_STEP, KASLR_SLOTS = 2 << 20, 400
ROUND_SECONDS, MEASURED_SECONDS, PERF_SECONDS, DAY = 0.5, 30, 10, 86400
HASTE = 2000


class Clock:
    """The time that the tool sees."""

    haste, since = 1, 0

    def __call__(self, clock=time.CLOCK_MONOTONIC_RAW):
        raw = now()
        base = raw if clock == time.CLOCK_MONOTONIC_RAW else time.clock_gettime_ns(clock)
        return base + (raw - self.since) * (self.haste - 1)


CLOCK, MADE_UP = Clock(), Fleet(1, VCPUS, SYMBOLS, PROCESSES)


@functools.cache
def kernel_lines():
    """The lines of each MiB of the kernel, with @ for the digits of their addresses that KASLR changes."""
    pieces = collections.defaultdict(list)
    for line in MADE_UP.kallsyms().splitlines(keepends=True):
        pieces[int(line[:11], 16)].append("@" + line[11:])
    return {mib: "".join(lines) for mib, lines in pieces.items()}


def kallsyms(slide=0, modules=()):
    """A module is its number and its address."""
    core = (lines.replace("@", f"{mib + (slide >> 20):x}") for mib, lines in kernel_lines().items())
    others = (
        f"{start + i * FUNCTION_SIZE:x} t module{number}_function_{i}\t[module{number}]\n"
        for number, start in modules
        for i in range(MODULE_FUNCTIONS)
    )
    return "".join([*core, *others])


@functools.cache
def program_symbols(number):
    return p.symbols(number, [f"program_function_{i}" for i in range(PROGRAM_FUNCTIONS)], size=FUNCTION_SIZE)


@functools.cache
def later_switches(count, step, _variant):
    return b"".join(p.varints(step, random.randrange(PROCESSES) + 2) for _ in range(count))


class BusyAgent(LiveAgent):
    """Reports as the real one does to a monitor, with ptp_kvm. Each vCPU switches 1,000 times a second.

    All guests run one kernel, each at its own address, and each with its own choice and order of modules."""

    cpus, told, last_pid = VCPUS, 0, PROCESSES

    def __init__(self, path):
        self.slide = random.randrange(KASLR_SLOTS) * KASLR_STEP
        first = examples.MODULE + random.randrange(1024) * 4096
        self.modules = [(n, first + i * 0x10000) for i, n in enumerate(random.sample(range(MODULES), MODULES_LOADED))]
        super().__init__(path)

    def clock(self):
        return CLOCK() - self.booted

    def process(self, pid, moment):
        mapping = {"file": pid % PROGRAMS + 1, "start": examples.PROGRAM, "size": 1 << 20, "offset": 0x1000}
        return p.task(p.EXEC, moment, pid, f"program{pid % PROGRAMS}"), p.task(p.MAP, moment, pid, **mapping)

    def pair(self):
        moment = self.clock()
        return p.PTP, struct.pack("<3Q", moment, CLOCK(time.CLOCK_REALTIME), 1000 * CLOCK.haste)

    def start(self):
        self.told = 0
        self.send(self.pair())
        self.send_kernel(kallsyms(self.slide, self.modules))
        began = self.clock()
        self.send(*(p.file(number, f"/bin/program{number}") for number in range(1, PROGRAMS + 1)))
        self.send(*(message for pid in range(1, PROCESSES + 1) for message in self.process(pid, began)))
        self.told = self.clock()

    def report(self):
        """Also starts and ends a process."""
        if not self.told:
            return
        moment, self.last_pid = self.clock(), self.last_pid + 1
        count = min((moment - self.told) // 10**6, 1000)
        rest = later_switches(
            count // 50 * 50, 10**6 * CLOCK.haste // (1 if CLOCK.haste == 1 else 100), self.last_pid % 16
        )
        switches = ((p.SWITCHES, p.varints(cpu, self.told, 2) + rest) for cpu in range(VCPUS))
        life = (*self.process(self.last_pid, self.told), p.task(p.EXIT, moment, self.last_pid))
        self.send(*life, *switches, self.pair(), p.heartbeat(moment))
        self.told = moment

    def on_request(self, kind, payload):
        if kind == p.FETCH:
            (number,) = struct.unpack_from("<I", payload)
            self.send(*program_symbols(number))
            self.fetched.append(number)


class BusyHost(LiveHost):
    """All vCPUs are always in their guests, half of the time in the kernel."""

    def __init__(self, frequency):
        self.per_vcpu, self.rounds, self.sampled, self.written = round(frequency * ROUND_SECONDS), {}, CLOCK(), 0
        self.period = self.per_vcpu / frequency if CLOCK.haste == 1 else 0.04
        # Otherwise each agent's thread would find the cache empty, and fill it too.
        kernel_lines()
        super().__init__()

    def samples_of(self, vm):
        """Eight different rounds of each VM take turns."""
        key = vm.pid, self.written % 8
        if key not in self.rounds:
            recording = perfdata.Recording()
            for tid in vm.tids:
                for i in range(self.per_vcpu):
                    if i % 2:
                        recording.sample(examples.TEXT + vm.agent.slide + MADE_UP.hot(SYMBOLS), 0, vm.pid, tid)
                    else:
                        ip = examples.PROGRAM + MADE_UP.hot(PROGRAM_FUNCTIONS)
                        recording.sample(ip, 0, vm.pid, tid, perfdata.GUEST_USER)
            self.rounds[key] = b"".join(recording.records)
        return self.rounds[key]

    def next_round(self):
        vms, until = list(self.vms), CLOCK()
        words = array("Q", b"".join(map(self.samples_of, vms)))
        step = (until - self.sampled) // self.per_vcpu
        times = array("Q", (self.sampled + i * step for i in range(self.per_vcpu)))
        words[TIME_WORD::SAMPLE_WORDS] = times * (len(vms) * VCPUS)
        self.sampled, self.written = until, self.written + 1
        for vm in vms:
            try:
                vm.agent.report()
            except OSError:
                vm.agent.told = 0
        return words.tobytes() + perfdata.record(perfdata.FINISHED_ROUND, 0, b"")

    def add_busy(self, name):
        """Its threads are stopped, since thousands that only wake up would load this machine more than the tool."""
        self.add(name, vcpus=VCPUS, agent=BusyAgent).process.send_signal(signal.SIGSTOP)


def cpu_seconds(pid):
    return sum(int((task / "schedstat").read_text().split()[0]) for task in Path(f"/proc/{pid}/task").iterdir()) / 1e9


def mib(pid, field):
    return int(Path(f"/proc/{pid}/status").read_text().split(f"{field}:")[1].split()[0]) / 1024


def disk_mib(path):
    return int(subprocess.run(["du", "-sk", path], capture_output=True, check=False).stdout.split()[0]) / 1024


def drain(terminal):
    with contextlib.suppress(OSError), open(terminal, "rb", buffering=0) as screen:
        while screen.read(1 << 16):
            pass


@contextlib.contextmanager
def start(host, line, **settings):
    """On a terminal, so that top draws its screen."""
    environment = os.environ | {"PERF": str(host.perf), "TERM": "xterm"} | settings
    ours, theirs = os.openpty()
    termios.tcsetwinsize(theirs, (50, 120))
    threading.Thread(target=drain, args=[ours], daemon=True).start()
    with open(theirs, "r+b", buffering=0) as terminal:
        command = [TOOL, *line.split(), *host.targets.split()]
        tool = subprocess.Popen(command, env=environment, stdin=terminal, stdout=terminal)
    with tool:
        try:
            yield tool
        finally:
            tool.terminate()


def peer_seconds(host, seconds):
    """What perf kvm report takes for the samples of that time, with one kernel's names and no processes."""
    Path("kallsyms").write_text(kallsyms())
    host.rounds.clear()
    for vm in host.vms:
        vm.agent.slide = 0
    rounds = (host.next_round() for _ in range(int(seconds / host.period)))
    Path("stream").write_bytes(perfdata.Recording().as_pipe() + b"".join(rounds))
    began = resource.getrusage(resource.RUSAGE_CHILDREN)
    with Path("stream").open("rb") as stream:
        command = "perf kvm --guestkallsyms kallsyms report --stdio -i -"
        subprocess.run(command.split(), stdin=stream, capture_output=True, check=True)
    ended = resource.getrusage(resource.RUSAGE_CHILDREN)
    return ended.ru_utime + ended.ru_stime - began.ru_utime - began.ru_stime


def perf_cost(arguments, samples_a_second):
    """Returns the share of a CPU and the MiB of the real perf, with the arguments that the made-up one got.

    It samples this machine's CPUs at the rate of the whole made-up host, and is flushed as often as the tool does it."""
    rate = str(samples_a_second // os.cpu_count())
    arguments[arguments.index("-F") + 1] = rate
    with subprocess.Popen(["perf", *arguments], stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0) as perf:
        received = []
        reader = threading.Thread(
            target=lambda: received.extend(map(len, iter(lambda: perf.stdout.read(1 << 20), b"")))
        )
        reader.start()
        time.sleep(2)
        before = cpu_seconds(perf.pid)
        for _ in range(int(PERF_SECONDS / ROUND_SECONDS)):
            perf.stdin.write(b"ping\n")
            time.sleep(ROUND_SECONDS)
        cost = (cpu_seconds(perf.pid) - before) / PERF_SECONDS, mib(perf.pid, "VmHWM")
        perf.terminate()
        reader.join()
    assert sum(received) > samples_a_second * PERF_SECONDS * 16, "the kernel has throttled perf's sampling"
    return cost


def steady_cost(line, frequency, vms):
    with contextlib.closing(BusyHost(frequency)) as host:
        measure(host, line, frequency, vms)


def measure(host, line, frequency, vms):
    for number in range(vms):
        host.add_busy(f"vm{number}")
    with start(host, f"{line} -q --timeout 60") as tool:
        wait_until(lambda: all(len(vm.agent.fetched) >= PROGRAMS for vm in host.vms), 300)
        time.sleep(10)
        before = cpu_seconds(tool.pid)
        time.sleep(MEASURED_SECONDS)
        taken, peak = cpu_seconds(tool.pid) - before, mib(tool.pid, "VmHWM")
        arguments = Path(f"/proc/{int(host.pids.read_text())}/cmdline").read_text().split("\0")[2:-1]
    host.ended.set()
    host.feeder.join()
    peer = peer_seconds(host, MEASURED_SECONDS)
    share, (perfs_share, perfs_peak) = taken / MEASURED_SECONDS, perf_cost(arguments, frequency * vms * VCPUS)
    print(
        f"{line.split()[0]}, {vms} VMs with {vms * VCPUS} vCPUs: {share + perfs_share:.2%} of a CPU and at most"
        f" {peak + perfs_peak:.0f} MiB, of which perf has {perfs_share:.2%} and {perfs_peak:.0f} MiB;"
        f" the rest is {taken / peer:.1f} times perf kvm report",
        flush=True,
    )


def run_week(vms=8):
    """Each day a VM is replaced, one reboots, and four profiles are written."""
    compile_to(Path("haste.so").resolve(), "haste.c", "-shared", "-fPIC")
    CLOCK.haste, CLOCK.since = HASTE, now()
    host = BusyHost(19)
    for number in range(vms):
        host.add_busy(f"vm{number}")
    line = "monitor -q -o kept --keep 2h --interval 300 --timeout 3600 --profiles-size 32M --metrics m.prom"
    haste = {"LD_PRELOAD": str(Path("haste.so").resolve()), "HASTE": str(HASTE), "HASTE_SINCE": str(CLOCK.since)}
    with start(host, line, **haste) as tool:
        for day in range(1, 8):
            wait_until(lambda: all(vm.agent.told for vm in host.vms))
            old = host.vms[0]
            host.stop(old)
            host.add(f"day{day}", vcpus=VCPUS, agent=BusyAgent, socket=old.socket)
            host.vms[0].agent.told = 0
            host.vms[0].agent.reboot(None)
            looks = []
            for look in range(40):
                time.sleep(DAY / HASTE / 40)
                if look % 10 == 5:
                    tool.send_signal(signal.SIGUSR2)
                descriptors = len(os.listdir(f"/proc/{tool.pid}/fd"))
                looks.append((mib(tool.pid, "VmRSS"), descriptors, disk_mib("kept/ring"), disk_mib("kept")))
            most = map(max, zip(*looks, strict=True))
            print(
                f"day {day}:",
                "{:.0f} MiB, {} descriptors, ring {:.0f} MiB, {:.0f} MiB on disk".format(*most),
                flush=True,
            )
    host.close()
    names = judge.names(max(Path("kept").glob("perf-*")))
    print(f"the last profile names {1 - names.count('[unknown]') / len(names):.1%} of its {len(names)} samples")


def run():
    resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
    steady_cost("monitor -o kept --metrics m.prom", 19, 64)
    steady_cost("top", 49, 64)
    steady_cost("monitor -o kept --metrics m.prom --size 4G", 19, 500)
