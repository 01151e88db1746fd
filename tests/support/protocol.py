"""The agent protocol and the capture file, written from docs/protocol.md alone."""

import struct
import zlib

HELLO, START, PING, STOP, FETCH, BYE, FETCH_TEXT = range(1, 8)
(
    WELCOME,
    KALLSYMS,
    KERNEL,
    STARTED,
    PONG,
    PTP,
    HEARTBEAT,
    TASKS,
    SWITCHES,
    STACKS,
    FILE,
    SYMBOLS,
    BINARY,
    FETCHED,
    STOPPED,
    NOTICE,
    CPUS,
    RELEASED,
    STACK_PERIOD,
    PROGRESS,
) = range(0x101, 0x115)
TEXT, OS_RELEASE = 0x115, 0x116
VM, CLOCK, HOST_CLOCKS, ACCESS, PROBLEM, DROPPED, END, VCPU_IDS = range(0x8001, 0x8009)
EXEC, FORK, COMM, MAP, KSYMBOL_ADD, KSYMBOL_REMOVE, RESET, EXIT = range(1, 9)
FOLLOW, WITH_TASKS, FETCH_EARLY = 1, 2, 4
SERVES_EARLY, SERVES_TEXT = 1, 2
SAME_TABLE, CUT = 1, 2
SAME_KERNEL, LAST = 1, 2
MAGIC, HEADER_SIZE, CHUNK = b"\x89VPF", 24, 512 << 10


def frame(kind, channel, payload=b"", compressed=False):
    header = MAGIC + struct.pack("<HHIII", kind, compressed, channel, len(payload), zlib.crc32(payload))
    return header + struct.pack("<I", zlib.crc32(header)) + payload


def read_frame(stream):
    """(kind, channel, compressed, payload), or None at the end."""
    window = b""
    while window != MAGIC:
        byte = stream.read(1)
        if not byte:
            return None
        window = window[-3:] + byte
    kind, flags, channel, size = struct.unpack("<HHII8x", stream.read(HEADER_SIZE - 4))
    return kind, channel, bool(flags), stream.read(size)


def text(value):
    return (value if isinstance(value, bytes) else value.encode()) + b"\0"


def varints(*numbers):
    out = bytearray()
    for number in numbers:
        rest = number
        while rest >= 0x80:
            out.append(rest & 0x7F | 0x80)
            rest >>= 7
        out.append(rest)
    return bytes(out)


def welcome(now=0, boot="boot-1", cpus=1, features=SERVES_EARLY | SERVES_TEXT, release="6.1.0"):
    """With None for `features`, it is as the first release sent it."""
    payload = struct.pack("<HIQ", 1, cpus, now) + b"".join(map(text, ("test", "x86_64", release, boot)))
    return WELCOME, payload + (b"" if features is None else struct.pack("<I", features))


def snapshot(kallsyms, time=0, modules=()):
    """The messages of one snapshot. A module is (name, start, size, instance)."""
    data = kallsyms if isinstance(kallsyms, bytes) else kallsyms.encode()
    report = struct.pack("<4Q", time, time, 0, 0) + text("_text") + b"\3abc"
    parts = b"".join(text(name) + varints(*numbers, 0) + b"\2id" for name, *numbers in modules)
    return [(KALLSYMS, data[at : at + CHUNK]) for at in range(0, len(data), CHUNK)] + [(KERNEL, report + parts)]


def started(flags=FOLLOW | WITH_TASKS, stack_period=0):
    return STARTED, struct.pack("<IQ", flags, stack_period)


def heartbeat(time, flags=SAME_KERNEL):
    return HEARTBEAT, struct.pack("<QB", time, flags)


def task(kind, time, pid=0, name="", tid=None, parent=0, file=0, start=0, size=0, offset=0):
    return TASKS, varints(kind, time, pid, pid if tid is None else tid, parent, file, start, size, offset) + text(name)


def switches(cpu, *entries):
    """An entry is (time, tid)."""
    payload, last = [cpu], 0
    for time, tid in entries:
        payload += [time - last, tid + 1]
        last = time
    return SWITCHES, varints(*payload)


def stack(time, tid, *frames):
    return STACKS, struct.pack(f"<Q4I{len(frames)}Q", time, 0, tid, tid, len(frames), *frames)


def file(number, path, build_id=b""):
    return FILE, struct.pack("<IBB", number, 0, len(build_id)) + build_id + text(path)


def kernel_text(start=0, code=b"", status=0):
    return TEXT, struct.pack("<BQ", status, start) + code


def os_release(name, like=""):
    return OS_RELEASE, text(name) + text(like)


def symbols(number, names, start=0x401000, size=0x100, gap=0):
    """The answer to a FETCH: functions in a row, in a segment at file offset 0x1000."""
    table = b"\0\0\1" + varints(start, 0x1000, (size + gap) * len(names))
    table += b"".join(varints(size + gap if i else start, size) + text(name) for i, name in enumerate(names))
    pieces = [(SYMBOLS, table[at : at + CHUNK]) for at in range(0, len(table), CHUNK)]
    return [*pieces, (FETCHED, struct.pack("<IB", number, 0))]


def cpus(*entries):
    """An entry is (guest CPU, firmware index, APIC id), with -1 for unknown."""
    return CPUS, b"".join(varints(cpu, index + 1, apic_id + 1) for cpu, index, apic_id in entries)


def released(*numbers):
    return RELEASED, varints(*numbers)


def stack_period(time, period):
    return STACK_PERIOD, struct.pack("<QQ", time, period)


def clock(guest_time, host_time, error=0):
    return CLOCK, struct.pack("<4Q", guest_time, host_time, error, 0)


def vm(pid, name, vcpus=1):
    return VM, struct.pack("<I", pid) + text(name) + struct.pack(
        f"<{vcpus + 1}I", vcpus, *range(pid + 1, pid + 1 + vcpus)
    )


def capture_file(*vms):
    """Each argument is one VM's messages, starting with its vm()."""
    frames = (frame(kind, number, payload) for number, messages in enumerate(vms, 1) for kind, payload in messages)
    return b"VPCAPTUR" + struct.pack("<IIQ", 1, 0, 0) + b"".join(frames) + frame(END, 0)
