"""A guest that floods, trickles, lies or goes silent harms neither the host nor another VM."""

import functools
import itertools
import json
import os
import re
import resource
import subprocess
import time
from pathlib import Path

import pytest

from support import examples, judge, perfdata
from support import protocol as p
from support.fakes import FakeAgent, FakeQga, HybridVsock, now
from support.tool import wait_until

CAPS = {resource.RLIMIT_DATA: 1 << 30, resource.RLIMIT_CPU: 60, resource.RLIMIT_FSIZE: 1 << 30}
NAMES = list(examples.KERNEL_TRUTH.values())
EVIL = b"\x1b]0;x\x07\n1 T y;</script>"


def packed(data):
    return subprocess.run(["zstd", "-cq"], input=data, capture_output=True, check=True).stdout


def flood(kind, payload):
    def behave(agent):
        message = (kind, packed(payload), True)
        while True:
            agent.send(*[message] * 16)

    return behave


def junk(agent):
    while True:
        agent.connection.sendall(os.urandom(1 << 20))


def trickle(agent):
    for byte in p.frame(p.KALLSYMS, agent.nonce, bytes(100000)):
        agent.connection.sendall(bytes([byte]))
        time.sleep(0.05)


def after_kernel(*messages):
    """They come before STARTED, at which a host that wants only a snapshot leaves."""
    return lambda agent: agent.send(*p.snapshot(examples.kallsyms(), now()), *messages, p.started())


def many_boots(agent):
    """The host starts each new boot anew, and the last one then behaves."""
    agent.on_start = None
    after_kernel(*(p.welcome(now(), f"boot{i}") for i in range(100)))(agent)


def many_forks(agent):
    agent.send_kernel()
    events = b"".join(p.task(p.FORK, 1, pid, parent=pid - 1)[1] for pid in range(2, 30002))
    agent.send(*[(p.TASKS, packed(events), True)] * 110)


AGENTS = {
    "floods kallsyms": (flood(p.KALLSYMS, b"ffffffff81000000 T a\n" * 40000), "past the limit"),
    "floods switches": (flood(p.SWITCHES, bytes(999999)), "past the limit"),
    "floods unknown messages": (flood(0x777, bytes(999999)), "past the limit"),
    "floods junk": (junk, "past the limit"),
    "sends a zip bomb": (lambda agent: agent.send((p.KALLSYMS, packed(bytes(1 << 26)), True)), "1 MiB"),
    "trickles": (trickle, "timed out"),
    "goes silent": (lambda _: time.sleep(600), "timed out"),
    "hangs up": (lambda agent: agent.connection.shutdown(2), "broke"),
    "cuts a message short": (after_kernel((p.TASKS, b"\x80")), "malformed TASKS"),
    "sends files unasked": (after_kernel((p.BINARY, b"x")), "not asked for"),
    "reboots without end": (many_boots, "64 boots"),
    "reconnects without end": (after_kernel(*[p.welcome(now(), cpus=4096), p.started()] * 1100), "1024 connections"),
    "floods snapshots": (flood(*p.snapshot("")[0]), "10000 snapshots"),
    "hides its addresses": (lambda agent: agent.send_kernel("0000000000000000 T _text\n"), "kernel.kptr_restrict"),
}
FULL_READ = json.dumps({"return": {"count": 49152, "buf-b64": "A" * 65536, "eof": False}}).encode() + b"\n"
QGAS = {
    "has no end of file": ({"on_read": lambda: FULL_READ}, "past the limit|takes too long"),
    "has no end of line": ({"on_read": lambda: bytes(4 << 20)}, "past the limit"),
    "nests deeply": ({"on_read": lambda: b"[" * 100000 + b"\n"}, "malformed"),
    "lies about its count": ({"on_read": lambda: b'{"return": {"count": 9, "buf-b64": "!"}}\n'}, "malformed"),
    "goes silent": ({"on_read": lambda: b""}, "does not answer"),
    "quotes an escape": ({"on_read": lambda: b'{"error": {"desc": "\\u001b[2J"}}\n'}, r"\?\[2J"),
    "is Windows": ({"system": "mswindows"}, "Windows"),
}


def inject_beside_a_good_guest(tool, target, timeout):
    FakeAgent("good.sock")
    recording = perfdata.Recording()
    for (address, pid), moment in zip(itertools.product(examples.KERNEL_TRUTH, (100, 200)), itertools.count(now())):
        recording.sample(address, moment, pid)
    recording.save(Path("in.data"))
    said = tool(f"inject -i in.data -o out --socket good.sock,100 {target},200 --timeout {timeout}", limits=CAPS).stderr
    found = judge.samples("out")
    assert [s.symbol for s in found if s.comm.startswith("good/")] == NAMES
    return said, [s.symbol for s in found if s.comm.startswith("bad/")]


@pytest.mark.parametrize("behaviour", AGENTS)
def test_an_agent_that(tool, behaviour):
    behave, message = AGENTS[behaviour]
    FakeAgent("bad.sock", behave)
    said, names = inject_beside_a_good_guest(tool, "--socket bad.sock", 2 if message == "timed out" else 30)
    assert re.search(f"warning: bad: .*{message}", said), said
    # A breach of a limit keeps what came before it.
    if behaviour == "reboots without end":
        assert all(name in (right, "[unknown]") for name, right in zip(names, NAMES, strict=True))
    else:
        assert names == (NAMES if behaviour == "reconnects without end" else ["[unknown]"] * len(NAMES))


@pytest.mark.parametrize("behaviour", ["floods junk", "sends a zip bomb", "trickles", "sends files unasked"])
def test_an_agent_on_vsock_that(tool, behaviour):
    behave, message = AGENTS[behaviour]
    HybridVsock("bad.vsock", on_start=behave)
    said, names = inject_beside_a_good_guest(tool, "--vsock bad.vsock", 2 if message == "timed out" else 30)
    assert re.search(f"warning: bad: .*{message}", said), said
    assert names == ["[unknown]"] * len(NAMES)


def add_a_good_guest_and_hostile_ones(host):
    """Returns the good one, and the names of the others."""
    behaviours = ("floods junk", "sends a zip bomb", "trickles", "goes silent", "hangs up", "cuts a message short")
    names = [behaviour.replace(" ", "-") for behaviour in behaviours]
    for name, behaviour in zip(names, behaviours, strict=True):
        host.add(name, agent=functools.partial(FakeAgent, on_start=AGENTS[behaviour][0]))
    return host.add("good"), names


def test_monitor_goes_on_beside_hostile_guests(tool, live_host):
    good, names = add_a_good_guest_and_hostile_ones(live_host)
    process = tool.start(f"monitor -o kept --interval 0.25 --timeout 60 {live_host.targets}", limits=CAPS)
    tool.until_said(process, "recording into")
    wait_until(lambda: good.agent.fetched)
    tool("monitor -o kept --save out")
    process.terminate()
    tool.finish(process)
    found = {(s.comm.split("/")[0], s.symbol) for s in judge.samples("out") if s.machine}
    assert {("good", "app_work"), ("good", "do_syscall_64")} <= found
    assert {pair for pair in found if pair[0] != "good"} == {(name, "[unknown]") for name in names}


def test_top_does_not_wait_for_a_guest_that_trickles(tool, live_host):
    live_host.add("bad", agent=functools.partial(FakeAgent, on_start=trickle))
    assert "\nbad " in tool(f"top --interval 0.25 --count 4 --timeout 600 {live_host.targets}").stdout


def test_top_goes_on_beside_hostile_guests(tool, live_host):
    _, names = add_a_good_guest_and_hostile_ones(live_host)
    process, sources = tool.start(f"top --interval 0.25 --timeout 60 {live_host.targets}", limits=CAPS), {}

    def is_named():
        words = process.stdout.readline().decode().split() or [""]
        sources[words[0]] = words[-1]
        return sources.get("good") == "all" and set(names) <= set(sources)

    wait_until(is_named)
    process.terminate()
    tool.finish(process)
    assert "all" not in [sources[name] for name in names]


@pytest.mark.parametrize("behaviour", QGAS)
def test_a_qemu_ga_that(tool, behaviour):
    options, message = QGAS[behaviour]
    FakeQga("bad.qga", **options)
    said, names = inject_beside_a_good_guest(tool, "--qga bad.qga", 3)
    assert re.search(f"warning: bad: .*({message})", said), said
    assert names == ["[unknown]"] * len(NAMES)


def test_a_guest_that_forks_without_end_keeps_its_kernels_names(tool):
    FakeAgent("bad.sock", many_forks)
    said, names = inject_beside_a_good_guest(tool, "--socket bad.sock", 30)
    assert re.search("warning: bad: .*past the limit", said)
    assert names[:5] == NAMES[:5]


def test_a_guest_cannot_write_the_hosts_records(tool):
    FakeAgent(
        "bad.sock",
        after_kernel(p.vm(100, "good"), (p.DROPPED, b"forged\0"), (p.END, b""), (0x7FF, b"from a later version")),
    )
    said, names = inject_beside_a_good_guest(tool, "--socket bad.sock", 30)
    assert "warning" not in said
    assert names == NAMES


def test_what_an_earlier_client_left_is_passed_over(tool):
    FakeQga("bad.qga", stale=b'urn": {}}\n\xff{"return": 5}\n{"error": {}}\n')
    assert inject_beside_a_good_guest(tool, "--qga bad.qga", 30)[1] == NAMES
    FakeAgent("stale.sock", before_welcome=p.frame(p.KALLSYMS, 1, bytes(5000))[:100])
    tool("capture --socket stale.sock --duration 0 -o capture")
    assert tool("show capture --kallsyms stale").stdout == examples.kallsyms()


def test_names_from_a_guest_stay_text(tool):
    kallsyms = examples.kallsyms().encode().replace(b"schedule", b"s\x1b[2J").replace(b"[zram]", b"[../../z\x1b]")
    messages = [
        p.vm(100, "web"),
        p.welcome(boot=EVIL),
        p.clock(1, 1),
        *p.snapshot(kallsyms),
        p.started(),
        (p.NOTICE, p.text(EVIL)),
    ]
    messages += [
        *examples.program(5, EVIL, 1, [EVIL], path=b"/../../" + EVIL),
        p.switches(0, (50, 5)),
        p.heartbeat(1000, p.LAST),
    ]
    Path("capture").write_bytes(p.capture_file(messages))
    recording = perfdata.Recording()
    for moment, address in enumerate((examples.PROGRAM, examples.TEXT + 0x200, examples.MODULE), 100):
        recording.sample(address, moment, 100)
    said = tool(f"inject -i {recording.save(Path('in.data'))} -o out --capture capture").stderr
    folded = tool("export -i out --format folded").stdout
    kallsyms = Path("out/kcore_dir__100/kallsyms").read_text()
    printed = [
        said,
        folded,
        kallsyms,
        tool("show capture").stdout,
        tool("show capture --kallsyms web").stdout,
        judge.run_perf("report", "-i", "out", "--stdio"),
    ]
    assert not re.search("[\x00-\x08\x0b-\x1f]|^1 T y", "\n".join(printed), re.MULTILINE)
    assert [line.count(";") for line in folded.splitlines()] == [2, 2, 2]
    assert {path.name for path in Path("home").iterdir()} == {".debug"}
    assert all(
        re.fullmatch(r"[0-9a-f]+|elf|kallsyms|virt-perf|\.build-id", path.name)
        for path in Path("out/.debug").rglob("*")
    )


def test_a_second_run_says_that_the_vm_is_busy(tool):
    FakeAgent("web.sock")
    first = tool.start("capture --socket web.sock,100 -o first")
    tool.until_said(first, "capturing")
    tool.fails("capture --socket web.sock,100 --duration 0 -o second", "busy")
    first.terminate()
    assert "warning" not in tool.finish(first).stderr
    assert not Path("second").exists()
