"""Long work says what it is doing."""

import os
import pty
from pathlib import Path

import pytest

from support import perfdata as pd

FLAME = "flame -i in.data"
PHASE = "in.data: naming stacks with perf script"


@pytest.fixture(autouse=True)
def _perf_waits_for_the_test(here, monkeypatch):
    """Only a recording with copies of the stack goes through perf."""
    recording = pd.Recording(pd.USUAL | pd.CALLCHAIN | pd.USER_REGS | pd.USER_STACK)
    recording.sample(0x1000, 1, 9, 9, pd.USER, rest=pd.words(0, 0, 0))
    recording.save(Path("in.data"))
    os.mkfifo("go")
    Path("perf").write_text('#!/bin/sh\n[ "$1" = script ] && cat go\nexec perf "$@"\n')
    Path("perf").chmod(0o755)
    monkeypatch.setenv("PERF", str(here / "perf"))
    monkeypatch.setenv("TERM", "xterm")


def test_a_log_gets_plain_lines(tool):
    process = tool.start(FLAME)
    tool.until_said(process, f"virt-perf: {PHASE}")
    Path("go").write_text("")
    assert tool.finish(process).stderr.splitlines()[0].endswith(" ...")


def test_a_terminal_gets_one_line_that_is_erased(tool):
    screen, terminal = pty.openpty()
    process = tool.start(FLAME, stderr=terminal)
    shown = b""
    while shown.count(PHASE.encode()) < 2:
        shown += os.read(screen, 4096)
    Path("go").write_text("")
    while b"flame.html" not in shown:
        shown += os.read(screen, 4096)
    assert process.wait() == 0
    os.close(screen)
    os.close(terminal)
    assert b"\n" not in shown.split(b"\r\033[Kvirt-perf: wrote")[0]
