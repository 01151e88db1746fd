"""The real agent serves a monitor, and through it a run that wants more."""

import collections
import signal
import subprocess
from pathlib import Path

import pytest

from support import protocol as p
from support.paths import AGENT
from support.tool import await_listener, wait_until

pytestmark = pytest.mark.usefixtures("_can_record")


def frames_of(path):
    """Returns the type and payload of each frame of a capture, which may be growing."""
    with Path(path).open("rb") as capture:
        return [(kind, payload) for kind, _, _, payload in iter(lambda: p.read_frame(capture), None)]


def stack_periods(path):
    return [int.from_bytes(payload[4:12], "little") for kind, payload in frames_of(path) if kind == p.STARTED]


def perf_events_of(agent):
    """Counts the perf events that the agent holds. Stacks take one more on each CPU."""
    return sum("perf_event" in str(fd.resolve()) for fd in Path(f"/proc/{agent.pid}/fd").iterdir())


def test_a_capture_gets_stacks_and_binaries_which_the_monitor_does_not_keep(tool, live_host):
    with subprocess.Popen([AGENT, "--listen", "vm.sock"], start_new_session=True) as agent:
        try:
            await_listener("vm.sock")
            target = f"--socket vm.sock,{agent.pid} --timeout 60"
            monitor = tool.start(f"monitor -o kept {target}")
            wait_until(lambda: any(map(stack_periods, Path("kept/ring").glob("*.capture"))))
            (kept,) = Path("kept/ring").glob("*.capture")
            events = perf_events_of(agent)

            capture = tool.start(f"capture -o out --guest-stacks --fetch-binaries {target}")
            tool.until_said(capture, "capturing")
            assert perf_events_of(agent) > events
            wait_until(lambda: {p.STACKS, p.BINARY} <= {kind for kind, _ in frames_of(*Path().glob("out*"))})
            capture.kill()
            capture.wait()

            wait_until(lambda: len(stack_periods(kept)) == 3)
            assert perf_events_of(agent) == events
            counts = collections.Counter(kind for kind, _ in frames_of(kept))
            assert (stack_periods(kept), counts[p.STACKS], counts[p.BINARY]) == ([0, 0, 0], 0, 0)
            monitor.send_signal(signal.SIGTERM)
            tool.finish(monitor)
        finally:
            agent.terminate()
