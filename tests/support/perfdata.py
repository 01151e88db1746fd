"""Builds and takes apart perf.data files, with no help from the code under test."""

import struct
import time as clocks

MMAP, COMM, FORK, SAMPLE, MMAP2, SWITCH_CPU_WIDE = 1, 3, 7, 9, 10, 15
ATTR, FINISHED_ROUND = 64, 68
KERNEL, USER, GUEST_KERNEL, GUEST_USER = 1, 2, 4, 5
IP, TID, TIME, ADDR, READ, CALLCHAIN, ID, CPU, PERIOD = (1 << bit for bit in range(9))
RAW, BRANCHES, USER_REGS, USER_STACK, WEIGHT, IDENTIFIER = (1 << b for b in (10, 11, 12, 13, 14, 16))
USUAL = IP | TID | TIME | ID | CPU | PERIOD
ATTR_SIZE, EVENT_ID, PERIOD_NS = 128, 7, 1_000_000
SAMPLE_ID_ALL, USE_CLOCKID = 1 << 18, 1 << 25


def record(kind, misc, body):
    return struct.pack("<IHH", kind, misc, 8 + len(body)) + body


def padded(name):
    return name.encode() + bytes(8 - len(name.encode()) % 8)


def words(*values):
    return struct.pack(f"<{len(values)}Q", *values)


class Recording:
    """One cpu-clock event, and the records that are added to it."""

    def __init__(self, sample_type=USUAL, clock=True):
        self.type, self.clock, self.records, self.period = sample_type, clock, [], PERIOD_NS

    def attr(self):
        flags = SAMPLE_ID_ALL | (USE_CLOCKID if self.clock else 0)
        attr = bytearray(ATTR_SIZE)
        struct.pack_into("<IIQQQQQ", attr, 0, 1, ATTR_SIZE, 0, PERIOD_NS, self.type, 0, flags)
        struct.pack_into("<QQIi", attr, 72, 8 if self.type & BRANCHES else 0, 0x1C0, 64, clocks.CLOCK_MONOTONIC_RAW)
        return bytes(attr)

    def fields(self, *pairs):
        return words(*(value for bit, value in pairs if self.type & bit))

    def trailer(self, pid, tid, time, cpu=0):
        return self.fields((TID, pid | tid << 32), (TIME, time), (ID, EVENT_ID), (CPU, cpu), (IDENTIFIER, EVENT_ID))

    def sample(self, ip, time, pid, tid=None, mode=GUEST_KERNEL, rest=b""):
        tid = pid + 1 if tid is None else tid
        fixed = self.fields(
            (IDENTIFIER, EVENT_ID),
            (IP, ip),
            (TID, pid | tid << 32),
            (TIME, time),
            (ADDR, 0xADD),
            (ID, EVENT_ID),
            (CPU, 0),
            (PERIOD, self.period),
        )
        self.records.append(record(SAMPLE, mode, fixed + rest))

    def comm(self, pid, tid, name, time=0, misc=0):
        self.records.append(
            record(COMM, misc, struct.pack("<II", pid, tid) + padded(name) + self.trailer(pid, tid, time))
        )

    def switch(self, time, leaving, arriving, preempted=True):
        """The threads are (pid, tid)."""
        misc = 1 << 13 | preempted << 14
        self.records.append(record(SWITCH_CPU_WIDE, misc, struct.pack("<II", *arriving) + self.trailer(*leaving, time)))
        self.records.append(record(SWITCH_CPU_WIDE, 0, struct.pack("<II", *leaving) + self.trailer(*arriving, time)))

    def end_round(self):
        self.records.append(record(FINISHED_ROUND, 0, b""))

    def as_file(self):
        data = b"".join(self.records)
        attrs_at = 104 + 8
        data_at = attrs_at + ATTR_SIZE + 16
        header = b"PERFILE2" + words(104, ATTR_SIZE + 16, attrs_at, ATTR_SIZE + 16, data_at, len(data)) + bytes(48)
        return header + words(EVENT_ID) + self.attr() + words(104, 8) + data

    def as_pipe(self):
        return b"PERFILE2" + words(16) + record(ATTR, 0, self.attr() + words(EVENT_ID)) + b"".join(self.records)

    def save(self, path):
        path.write_bytes(self.as_file())
        return path


def records_of(data):
    """(kind, misc, body) for each record of a file."""
    at, size = struct.unpack_from("<QQ", data, 40)
    end = at + size
    while at < end:
        kind, misc, length = struct.unpack_from("<IHH", data, at)
        yield kind, misc, data[at + 8 : at + length]
        at += length


def as_if_in_a_guest(native, pid, cpus):
    """What a host would have recorded if this machine were its guest."""
    sample_type = struct.unpack_from("<Q", native, struct.unpack_from("<Q", native, 24)[0] + 24)[0]
    present = [field for field in (IDENTIFIER, IP, TID, TIME, ID, CPU) if sample_type & field]
    host = Recording()
    for cpu in range(cpus):
        host.comm(pid, pid + 1 + cpu, f"CPU {cpu}/KVM")
    for kind, misc, body in records_of(native):
        if kind == SAMPLE:
            fields = dict(zip(present, struct.unpack_from(f"<{len(present)}Q", body), strict=True))
            mode = GUEST_KERNEL if misc & 7 == KERNEL else GUEST_USER
            host.sample(fields[IP], fields[TIME], pid, pid + 1 + fields[CPU], mode)
        elif kind == FINISHED_ROUND:
            host.end_round()
    return host
