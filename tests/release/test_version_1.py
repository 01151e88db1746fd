"""What version 1 wrote stays readable. The files in v1/ never change."""

import json
import lzma
import tarfile
from pathlib import Path

import pytest

from support import judge
from support import protocol as p
from support.fakes import FakeAgent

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


def test_that_agent_is_refused_with_the_remedy(tool):
    class FirstAgent(FakeAgent):
        def send(self, *_):
            super().send(next((kind, payload, packed) for kind, _, packed, payload in frames("agent-to-host.xz")))

    FirstAgent("vm.sock")
    tool.fails("capture --socket vm.sock --duration 0 -o capture", "of version 0.1.0", "upgrade the package")
