"""A VM that `record --exits` has kept out of the trace does not pass for one without exits."""

import json
import struct
from pathlib import Path

import pytest

from support import examples
from support import perfdata as pd
from support import protocol as p
from support.two_vms import NEIGHBOUR, SYSCALL, VCPU, new_host

CMDLINE = 11
UNTRACED = "lacks the exits of db, which were not traced"


def add_command_line(path, *words):
    """The file has two features, and both come before this one."""
    data = Path(path).read_bytes()
    features, table = struct.unpack_from("<Q", data, 72)[0], sum(struct.unpack_from("<QQ", data, 40))
    first, first_size, second, second_size = struct.unpack_from("<4Q", data, table)
    line = struct.pack("<I", len(words)) + b"".join(struct.pack("<I64s", 64, word.encode()) for word in words)
    sections = pd.words(first + 16, first_size, second + 16, second_size, len(data) + 16, len(line))
    header = data[:72] + pd.words(features | 1 << CMDLINE)
    Path(path).write_bytes(header + data[80:table] + sections + data[table + 32 :] + line)


@pytest.mark.parametrize("time", ["", "--time 0%-100%"])
def test_exits_says_which_vms_are_left_out(tool, time):
    """web and quiet are traced, and only web has made an exit."""
    host = new_host(window=1000)
    for thread in (VCPU, NEIGHBOUR, (50, 51)):
        host.sample(10, thread, ip=SYSCALL, mode=pd.GUEST_KERNEL)
    host.exit(20, VCPU, "npf", SYSCALL)
    host.enter(30, VCPU)
    only_some = "(common_pid>=1&&common_pid<=200)"
    add_command_line(host.save("in.data"), "perf", "record", "-e", "kvm:kvm_exit", "--filter", only_some)
    guests = (examples.guest(pid=pid, name=name) for pid, name in ((100, "web"), (200, "db"), (50, "quiet")))
    Path("capture").write_bytes(p.capture_file(*guests))
    tool("inject -i in.data -o perf.data --capture capture")

    tool.fails(f"exits --vm db {time}", UNTRACED)
    for vms in ("", "--vm web --vm db"):
        done = tool(f"exits --json {vms} {time}")
        assert [row["vm"] for row in json.loads(done.stdout)] == ["web"]
        assert UNTRACED in done.stderr
    for vm in ("web", "quiet"):
        assert "not traced" not in tool(f"exits --vm {vm} {time}").stderr
