"""A small made-up guest whose right answers are known."""

from support import perfdata
from support import protocol as p

TEXT, MODULE, BPF, PROGRAM = 0xFFFFFFFF8A000000, 0xFFFFFFFFC0100000, 0xFFFFFFFFC0400000, 0x401000
CORE_FUNCTIONS = ["startup_64", "do_syscall_64", "schedule", "clear_page"]
MODULES = f"zram 16384 0 - Live 0x{MODULE:x}\n"


def module_lines(name="zram", start=MODULE):
    return f"{start:x} t {name}_first\t[{name}]\n{start + 0x100:x} t {name}_last\t[{name}]\n"


def kallsyms(text=TEXT, prefix=""):
    lines = [f"{text:016x} T _text", f"{text:016x} T _stext"]
    lines += [f"{text + 0x100 * i:016x} T {prefix}{name}" for i, name in enumerate(CORE_FUNCTIONS)]
    lines += [f"{text + 0x1000:016x} T _etext"]
    return "\n".join(lines) + "\n" + module_lines() + f"{BPF:x} t bpf_prog_0123456789abcdef_burn\t[bpf]\n"


# The module comes first, since perf is known to lose a module that is hit before the kernel.
KERNEL_TRUTH = {
    MODULE: "zram_first",
    MODULE + 0x110: "zram_last",
    TEXT: "startup_64",
    TEXT + 0x110: "do_syscall_64",
    TEXT + 0x3FF: "clear_page",
    BPF + 8: "bpf_prog_0123456789abcdef_burn",
    TEXT + 0x1010: "[unknown]",
    MODULE + 0x80000: "[unknown]",
}


def kernel_recording(pids=(100,), **options):
    recording = perfdata.Recording(**options)
    for pid in pids:
        for i, ip in enumerate(KERNEL_TRUTH):
            recording.sample(ip, 1000 + pid * 100 + i, pid)
    recording.end_round()
    return recording


def program(pid, name, number, functions, path=None, time=10):
    """The messages for a process that runs one file."""
    return [
        p.file(number, path or f"/bin/{name}" if isinstance(name, str) else path),
        p.task(p.EXEC, time, pid, name),
        p.task(p.MAP, time, pid, file=number, start=PROGRAM, size=0x1000, offset=0x1000),
        *p.symbols(number, functions),
    ]


def guest(*messages, pid=100, name="web", error=0, stack_period=0):
    """A VM's part of a capture, on a clock that equals the host's."""
    opening = [
        p.vm(pid, name),
        p.welcome(),
        p.clock(1, 1, error),
        *p.snapshot(kallsyms(), modules=[("zram", MODULE, 16384, 1)]),
    ]
    return [*opening, p.started(stack_period=stack_period), *messages, p.heartbeat(10**12, p.SAME_KERNEL | p.LAST)]
