"""The handshake of Firecracker and Cloud Hypervisor, against a stand-in. tests/lab has AF_VSOCK."""

import json
import os
import socket
import subprocess
from pathlib import Path

import pytest

from support import examples
from support.fakes import HybridVsock
from support.paths import AGENT
from support.tool import wait_until

SNAPSHOT = "capture --duration 0 -o capture"


@pytest.mark.parametrize(("address", "port"), [("web.vsock", 910), ("web.vsock:52,100", 52)])
def test_an_agent_is_reached_through_the_vmms_socket(tool, address, port):
    HybridVsock("web.vsock", port)
    (vm,) = json.loads(tool(f"list --json --vsock {address}").stdout)
    assert (vm["pid"], vm["detail"]) == (100 if "," in address else os.getpid(), "its agent, on vsock")
    assert "warning" not in tool(f"{SNAPSHOT} --vsock {address}").stderr
    assert tool("show capture --kallsyms web").stdout == examples.kallsyms()


def test_a_broken_connection_is_made_again(tool):
    vmm = HybridVsock("web.vsock")
    process = tool.start("capture -o capture --vsock web.vsock,100")
    tool.until_said(process, "capturing")
    vmm.connection.shutdown(socket.SHUT_RDWR)
    wait_until(lambda: vmm.passed == 2)
    process.terminate()
    tool.finish(process)


@pytest.mark.parametrize(
    ("vmm", "words"),
    [
        ({"port": 1}, "virt-perf-agent --hybrid-vsock=910"),
        ({"answer": b"HTTP/1.1 400\r\n"}, "does not answer as a VMM's vsock does"),
        ({"answer": b"OK " + b"1" * 100}, "does not answer as a VMM's vsock does"),
        ({"answer": b""}, "timed out while waiting for its agent"),
    ],
    ids=["no agent", "the API's socket", "an endless line", "silence"],
)
def test_a_failed_handshake_is_explained(tool, vmm, words):
    HybridVsock("web.vsock", **vmm)
    tool.fails(f"{SNAPSHOT} --vsock web.vsock,100 --timeout {0.5 if 'timed out' in words else 60}", words)


def test_a_socket_that_any_user_can_connect_to_is_pointed_out(tool):
    HybridVsock("web.vsock")
    Path("web.vsock").chmod(0o777)
    assert "writable by all" in tool("list --vsock web.vsock").stderr


@pytest.mark.parametrize(
    ("address", "words"),
    [("7:1024,100", "the port must be from 1 to 1023"), ("2,100", "a guest's CID is from 3"), ("4000000000", ",PID")],
)
def test_a_wrong_address_is_explained(tool, address, words):
    tool.fails(f"list --vsock {address}", words)


@pytest.mark.parametrize("option", ["--vsock=1024", "--hybrid-vsock=0", "--vsock=9x"])
def test_the_agent_listens_on_no_port_that_a_user_could_take_first(option):
    done = subprocess.run([AGENT, option], capture_output=True, text=True, check=False, timeout=60)
    assert (done.returncode, "must be from 1 to 1023" in done.stderr) == (2, True)
