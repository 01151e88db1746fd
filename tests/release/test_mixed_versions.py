"""The agent refuses to follow tasks for the host of 0.1.0, whose recorded requests are replayed."""

import lzma
import socket
import struct
import subprocess
from pathlib import Path

from support import protocol as p
from support.paths import AGENT
from support.tool import await_listener


def test_the_first_host_gets_one_message_and_no_tasks(here):
    with subprocess.Popen([AGENT, "--listen", "vm.sock"]) as agent, socket.socket(socket.AF_UNIX) as host:
        try:
            await_listener("vm.sock")
            host.connect("vm.sock")
            host.settimeout(60)
            host.sendall(lzma.decompress((Path(__file__).parent / "v1/host-to-agent.xz").read_bytes()))
            answers, payloads = host.makefile("rb"), {}
            while p.STOPPED not in payloads:
                kind, _, _, payload = p.read_frame(answers)
                payloads.setdefault(kind, []).append(payload)
        finally:
            agent.terminate()
    (notice,) = payloads[p.NOTICE]
    assert b"of version 0.1.0" in notice
    assert b"upgrade virt-perf on the host" in notice
    assert struct.unpack("<IQ", payloads[p.STARTED][0]) == (p.FOLLOW, 0)
    assert p.TASKS not in payloads
