"""What version 1 wrote and said stays readable. The files in v1/ never change."""

import json
import lzma
import socket
import subprocess
import tarfile
from pathlib import Path

import pytest

from support import judge
from support import protocol as p
from support.fakes import FakeAgent
from support.paths import AGENT
from support.tool import await_listener

V1 = Path(__file__).parent / "v1"


@pytest.fixture
def _recorded(here):
    with tarfile.open(V1 / "recording.tar.xz") as archive:
        archive.extractall()


def frames(name):
    with lzma.open(V1 / name) as stream:
        return list(iter(lambda: p.read_frame(stream), None))


@pytest.mark.usefixtures("_recorded")
def test_a_capture_gives_the_names_that_it_gave_then(tool):
    tool("inject -i raw.data -o out --capture guest.capture")
    # That release showed a guest's idle task as the host's.
    then = judge.samples("profile", portable=True)
    then = [s._replace(comm="plain/swapper") if s.machine and s.comm == "swapper" else s for s in then]
    assert judge.samples("out") == then
    assert {"spin_alpha", "chain_inner"} <= set(judge.names("out"))


@pytest.mark.usefixtures("_recorded")
def test_a_profile_gives_its_reports(tool):
    assert json.loads(tool("summary -i profile --json").stdout)[0]["vm"] == "plain"
    assert any(row["function"] == "cpuid_loop" for row in json.loads(tool("exits -i profile --json").stdout))


def test_the_host_understands_that_agent(tool):
    def replay(agent):
        said = frames("agent-to-host.xz")
        opening = said[: [kind for kind, *_ in said].index(p.STARTED) + 1]
        agent.send(
            *((kind, payload, packed) for kind, _, packed, payload in opening if kind not in (p.PONG, p.WELCOME))
        )

    FakeAgent("vm.sock", replay)
    tool("capture --socket vm.sock --duration 0 -o capture")
    assert " T _stext\n" in tool("show capture --kallsyms vm").stdout


def test_the_agent_understands_that_host(here):
    with subprocess.Popen([AGENT, "--listen", "vm.sock"]) as agent, socket.socket(socket.AF_UNIX) as host:
        await_listener("vm.sock")
        host.connect("vm.sock")
        host.settimeout(60)
        host.sendall(lzma.decompress((V1 / "host-to-agent.xz").read_bytes()))
        answers, kinds = host.makefile("rb"), []
        while p.STOPPED not in kinds:
            kinds.append(p.read_frame(answers)[0])
        agent.terminate()
    assert [kind for kind in dict.fromkeys(kinds) if kind in (p.WELCOME, p.PONG, p.KERNEL, p.STARTED)] == [
        p.WELCOME,
        p.PONG,
        p.KERNEL,
        p.STARTED,
    ]
