"""top, by its keys and by what is on the screen."""

import json
import os
import re
import shlex
import signal
import subprocess
import time
from pathlib import Path

import pytest

from support import examples, judge
from support.examples import TEXT
from support.live_host import Vm
from support.terminal import Terminal
from support.tool import ENVIRONMENT, wait_until

COLOUR = re.compile(r"\x1b\[[\d;]*3[0-7]m")


def is_running(pid):
    try:
        return "zombie" not in Path(f"/proc/{pid}/status").read_text()
    except OSError:
        return False


@pytest.fixture
def top(tool):
    """Runs top under a shell, which afterwards says how it ended and how it left the terminal."""
    opened = []

    def start(options, environment="", **size):
        settings = " ".join(f"{name}={value}" for name, value in ENVIRONMENT.items())
        command = f"echo $$ >top.pid; exec env {settings} LC_ALL=C.UTF-8 {environment} {tool.program} top {options}"
        script = f"""trap : INT QUIT; ulimit -c 0; echo before top; stty -g >before; sh -c {shlex.quote(command)}
            status=$?; stty -g >after; echo "ended with $status"; sleep 600"""
        opened.append(Terminal(f"sh -c {shlex.quote(script)}", **size))
        return opened[-1]

    yield start
    for terminal in opened:
        terminal.close()
        wait_until(lambda: not is_running(int(Path("top.pid").read_text())))


def test_the_table_is_sorted_filtered_and_paused(live_host, top):
    web, db, _ = live_host.add("web", vcpus=2), live_host.add("db"), live_host.add("idle")
    web.toggle_load()
    db.toggle_load()
    terminal = top(f"{live_host.targets} --interval 0.3", width=110)
    terminal.shows(
        r"^VM +CPU +GUEST +HOST +STEAL +BEHIND +POLLING +THROTTLED +EXITS/S .*NAMES\nweb .*all\ndb .*\nidle "
    )
    terminal.shows(r"^db +(\S+ +){3}[5-9]\d\.\d% +(web|idle) ")
    terminal.shows(r"^web waits for a CPU")
    terminal.press("Left")
    terminal.shows(r"sorted by VM\n\n.*\ndb .*\nidle .*\nweb ")
    terminal.press("r")
    terminal.shows(r"in reverse\n\n.*\nweb .*\nidle .*\ndb ")
    terminal.press("/", "D", "x", "BSpace", "Enter")
    terminal.shows(r"NAMES\nidle .*\ndb .*\n\n")
    terminal.press("Escape")
    terminal.shows(r"NAMES\nweb ")
    terminal.press("h")
    terminal.shows("^STEAL +The part in which they wait")
    terminal.press("q", "p")
    terminal.shows("PAUSED")
    paused = terminal.screen()
    time.sleep(1.2)
    assert terminal.screen() == paused
    live_host.stop(web)
    terminal.press("p")
    terminal.shows(r"top: .* 2 VMs")
    terminal.press("q")
    terminal.shows("ended with 0")
    assert not list(Path().glob("virt-perf-top-*"))


def test_a_vm_shows_its_code_and_the_last_minute_is_saved(live_host, top):
    web = live_host.add("web", vcpus=2)
    web.agent.kallsyms = examples.kallsyms().replace("schedule", "\x1b]0;owned\x07漢字")
    web.hits.append(TEXT + 0x210)
    terminal = top(f"{live_host.targets} --interval 0.5")
    terminal.shows("^web ")
    terminal.press("Enter")
    terminal.shows(rf"^VCPU +TID .* SHARE +PROCESS\n +0 +{web.tids[0]} .*100\.0% +app\n +1 +{web.tids[1]} ")
    terminal.shows(r"SHARE +IN THE GUEST +SHARE +ON THE HOST")
    for function in (r"\[u\] app_work", r"\[g\] do_syscall_64", r"\[g\] \?\]0;owned\?漢字"):
        terminal.shows(rf"^ *3\d\.\d% +{function}")
    web.agent.run("other")
    terminal.shows(r"\[u\] other_work")
    terminal.shows("^web is mostly idle.*\\n(.*\\n)?Not examined in full")
    terminal.press("d")
    terminal.shows("(?s)since libvirt does not manage it.*^THREAD +RUN")
    terminal.press("d")
    for width, height in ((12, 3), (1, 1), (60, 20)):
        terminal.tmux("resize-window", "-x", width, "-y", height)
        time.sleep(0.2)
    terminal.shows(r"\A(.*\n){19}Esc back")
    terminal.press("s")
    profile = terminal.shows(r"wrote (perf-\S+);")[1]
    assert {"app_work", "other_work", "do_syscall_64"} <= set(judge.names(profile))
    terminal.press("Escape")
    terminal.shows("sorted by")


@pytest.mark.parametrize("ending", ["q", "C-c", signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT, signal.SIGSEGV, "perf"])
def test_the_terminal_is_restored_after(live_host, top, ending):
    live_host.add("web")
    terminal = top(f"{live_host.targets} --interval 0.2")
    terminal.shows("^web ")
    assert "before top" not in terminal.screen()
    if ending == "perf":
        os.kill(int(live_host.pids.read_text()), signal.SIGKILL)
        live_host.close()
        terminal.shows("perf record has ended")
    elif isinstance(ending, str):
        terminal.press(ending)
    else:
        os.kill(int(Path("top.pid").read_text()), ending)
    status = {"perf": 1, signal.SIGQUIT: 131, signal.SIGSEGV: 139}.get(ending, 0)
    terminal.shows(rf"before top(.*\n)*ended with {status}$")
    assert Path("before").read_text() == Path("after").read_text()
    assert terminal.tmux("display", "-p", "#{cursor_flag}#{alternate_on}") == "10\n"


@pytest.mark.parametrize("no_color", ["", "1"])
def test_no_color_is_honoured(live_host, top, no_color):
    terminal = top("--interval 0.2", f"NO_COLOR={no_color}")
    terminal.shows("^VM +CPU")
    assert bool(COLOUR.search(terminal.screen("-e"))) != bool(no_color)


def test_without_a_terminal_it_prints_tables_or_the_rows_of_summary(live_host, tool):
    web = live_host.add("web")
    printed = tool(f"top {live_host.targets} --interval 0.2 --count 3").stdout
    assert len(re.findall(r"1 VM, the last .*\nVM +CPU .*\nweb ", printed)) == 3
    assert "\x1b" not in printed
    lines = tool(f"top {live_host.targets} --interval 0.5 --count 2 --json").stdout.splitlines()
    (first,), (second,) = map(json.loads, lines)
    assert (first["vm"], second["machine_pid"], second["vcpu_source"]) == ("web", web.pid, "counters")
    assert sum(second["vcpu_ns"].values()) == second["window_ns"]
    tool(f"inject -i {examples.kernel_recording().save(Path('in.data'))} -o perf.data")
    assert list(first) == list(json.loads(tool("summary --json").stdout)[0])


def test_without_targets_no_guest_is_touched(live_host, tool):
    web = live_host.add("web")
    (row,) = json.loads(tool("top --interval 1 --count 1 --json").stdout)
    assert row["machine_pid"] == web.pid
    assert web.agent.connection is None


def test_a_closed_pipe_ends_it_and_a_kill_leaves_nothing_for_long(live_host, tool):
    killed = tool.start("top --interval 0.1")
    killed.stdout.readline()
    killed.kill()
    killed.wait()
    assert list(Path().glob("virt-perf-top-*"))
    process = tool.start("top --interval 0.1")
    process.stdout.readline()
    process.stdout.close()
    assert process.wait(60) == 0
    assert not list(Path().glob("virt-perf-top-*"))


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ("--interval 0", "--interval takes"),
        ("--count 0", "--count takes"),
        ("--sort run_ns", "steal"),
        ("-F 0", "-F takes"),
    ],
)
def test_bad_options_are_refused(tool, options, words):
    tool.fails(f"top {options}", words, status=2)


@pytest.mark.usefixtures("_can_record")
def test_stock_perf_gives_it_the_hosts_functions(tool, top, perf, monkeypatch):
    monkeypatch.setenv("PERF", str(perf))
    monkeypatch.setenv("TMPDIR", os.getcwd())
    web = Vm("web")
    try:
        web.toggle_load()
        terminal = top(f"--socket {web.socket} --interval 0.5 -F 199")
        terminal.shows("^web ")
        terminal.press("/", "w", "e", "b", "Enter", "Enter")
        terminal.shows(r"\d% +\[\.\] spin_in_vmm")
        terminal.press("s")
        profile = terminal.shows(r"wrote (perf-\S+);")[1]
    finally:
        web.stop()
    report = subprocess.check_output([perf, "report", "-i", profile, "--stdio"], text=True, stderr=subprocess.DEVNULL)
    assert re.search(r"CPU 0/KVM +vmm +\[\.\] spin_in_vmm", report)
    terminal.press("q")
    wait_until(lambda: not list(Path().glob("virt-perf-top-*")))
