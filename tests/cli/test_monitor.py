"""The flight recorder: its triggers, its bounds, and what it leaves after a kill."""

import collections
import contextlib
import json
import os
import re
import resource
import signal
import time
from pathlib import Path

import pytest

from support import examples, judge, perfdata
from support import protocol as p
from support.examples import PROGRAM, TEXT
from support.fakes import FakeQga, hand_over, now, recording_of
from support.tool import wait_until

QUICK = "-o kept --interval 0.25 --timeout 60"


def start(tool, host, options, **more):
    process = tool.start(f"monitor {QUICK} {host.targets} {options}", **more)
    tool.until_said(process, "recording into")
    wait_until(lambda: all(vm.agent.fetched for vm in host.vms))
    return process


def stop(tool, process):
    process.terminate()
    return tool.finish(process).stderr


def profiles():
    return sorted(Path("kept").glob("perf-*Z.data"))


def guest_names(profile):
    return collections.Counter((s.comm, s.symbol) for s in judge.samples(profile) if s.machine)


def ring_size():
    size = 0
    for path in Path("kept/ring").iterdir():
        with contextlib.suppress(FileNotFoundError):
            size += path.stat().st_size
    return size


def test_a_signal_writes_the_kept_time_with_its_names(tool, live_host):
    live_host.add("web")
    process = start(tool, live_host, "--keep 2s --after 0.5s")
    time.sleep(2.5)
    pulled = now()
    process.send_signal(signal.SIGUSR2)
    tool.until_said(process, "wrote kept/perf-")
    stop(tool, process)
    (profile,) = profiles()
    assert set(guest_names(profile)) == {("web/app", "app_work"), ("web/app", "do_syscall_64")}
    times = [sample.time for sample in judge.samples(profile)]
    assert pulled < max(times) <= min(times) + 2e9
    assert [path.name for path in Path("kept").iterdir()] == [profile.name]
    (row,) = json.loads(tool(f"summary --json -i {profile}").stdout)
    assert (row["vm"], row["vcpu_source"]) == ("web", "counters")


def test_a_busy_neighbour_leaves_one_profile_that_blames_it(tool, live_host):
    web, db = live_host.add("web"), live_host.add("db")
    # On a busy machine, even the short turns of an idle vCPU have to wait.
    web.process.send_signal(signal.SIGSTOP)
    os.waitid(os.P_PID, web.pid, os.WSTOPPED)
    process = start(tool, live_host, "--keep 1m --after 1s --when web:steal>30% --when exits>1")
    time.sleep(1)
    assert not list(Path("kept/ring").glob("trigger*"))
    web.process.send_signal(signal.SIGCONT)
    for vm in (web, db):
        vm.toggle_load()
    tool.until_said(process, "web:steal>30% holds for web")
    tool.until_said(process, "wrote")
    time.sleep(1)
    assert "holds" not in stop(tool, process)
    (profile,) = profiles()
    findings = tool(f"summary -i {profile} --vm web").stdout.split("\n\n")[-1]
    assert re.match(r"In the \d+ s in which web:steal>30% held .*, web waits for a CPU .* is behind db;", findings)
    span = re.search(r"--time ([\d.,]+)", findings)[1]
    (row,) = json.loads(tool(f"summary -i {profile} --vm web --json --time {span}").stdout)
    assert row["steal_percent"] > 20


def rules_of(profile):
    return [(row.get("rule"), row.get("vm")) for row in json.loads((profile / "trigger.json").read_text())["rows"]]


def test_each_vm_has_its_own_hold_off(tool, live_host):
    web, db = live_host.add("web"), live_host.add("db")
    process = start(tool, live_host, f"--after 0 --when 'w* : cpu >= 5%, {db.pid}:cpu>5'")
    web.toggle_load()
    tool.until_said(process, "wrote")
    db.toggle_load()
    tool.until_said(process, "holds for db")
    assert "holds" not in stop(tool, process)
    assert [rules_of(profile) for profile in profiles()] == [[("w*:cpu>=5%", "web")], [(f"{db.pid}:cpu>5", "db")]]


def test_vms_whose_rule_holds_together_share_a_profile(tool, live_host):
    vms = [live_host.add(name) for name in ("web", "db")]
    process = start(tool, live_host, "--keep 1h --after 10m --when *:cpu>5%")
    for vm, name in zip(vms, ("web", "db"), strict=True):
        vm.toggle_load()
        tool.until_said(process, f"holds for {name}")
    stop(tool, process)
    assert rules_of(*profiles()) == [("*:cpu>5%", "web"), ("*:cpu>5%", "db")]


@pytest.mark.parametrize("more", ["", "--dry-run"])
def test_a_rule_for_a_mistyped_vm_is_refused_before_any_guest_is_touched(tool, live_host, more):
    web = live_host.add("web")
    tool.fails(f"monitor {QUICK} {live_host.targets} --when wbe:cpu>1 {more}", "Mend 'wbe'", "there are: web", status=2)
    assert not web.agent.starts
    assert not Path("kept/ring").exists()


def test_a_rule_waits_for_a_vm_that_is_chosen_and_down(tool, live_host):
    live_host.add("web")
    process = tool.start(f"monitor {QUICK} {live_host.targets} --socket down.sock --when db:cpu>1 --when exits>1k")
    tool.until_said(process, "cannot hold until a VM 'db' starts")
    tool.until_said(process, "exits>1k cannot hold while its figure is unknown")
    stop(tool, process)


def start_with_failing_savers(tool, live_host, monkeypatch, options):
    """No profile can be written until the directory `scratch` is made."""
    Path("scratch").mkdir()
    with monkeypatch.context() as patch:
        patch.setenv("TMPDIR", "scratch")
        process = start(tool, live_host, options)
    Path("scratch").rmdir()
    return process


def pull(tool, process):
    process.send_signal(signal.SIGUSR2)
    tool.until_said(process, "SIGUSR2 has come")


def incident_of(profile):
    (row,) = json.loads((profile / "trigger.json").read_text())["rows"]
    return row["from_ns"]


def put_sample(live_host, time):
    """Has perf give one more sample, whatever time it is by then, and waits until the ring has it."""
    recording, usual = perfdata.Recording(), live_host.next_round
    recording.sample(0x1000, time, 0, 0, perfdata.KERNEL)
    (sample,) = recording.records
    live_host.next_round = lambda: recording.records.pop() if recording.records else usual()

    def has_come():
        with contextlib.suppress(FileNotFoundError):
            return any(sample in path.read_bytes() for path in Path("kept/ring").glob("*.records"))

    wait_until(has_come)


def test_a_profile_that_is_written_late_holds_its_incident(tool, live_host, monkeypatch):
    live_host.add("web")
    process = start_with_failing_savers(tool, live_host, monkeypatch, "--keep 1s --after 0")
    process.send_signal(signal.SIGUSR2)
    # By the third failure, the ring would have dropped that time.
    for _ in range(3):
        tool.until_said(process, "It will be tried again")
    (row,) = json.loads(Path("kept/ring/trigger.json").read_text())["rows"]
    Path("scratch").mkdir()
    process.send_signal(signal.SIGUSR2)
    tool.until_said(process, "wrote")
    stop(tool, process)
    profile = profiles()[0]
    assert incident_of(profile) == row["from_ns"]
    times = [sample.time for sample in judge.samples(profile)]
    assert min(times) < row["from_ns"] < min(times) + 1e9
    assert guest_names(profile)["web/app", "app_work"]


def test_a_monitor_that_is_held_up_keeps_the_time_of_its_incident(tool, live_host):
    process = start(tool, live_host, "--keep 2s --after 1s")
    pull(tool, process)
    process.send_signal(signal.SIGSTOP)
    time.sleep(2.5)
    process.send_signal(signal.SIGCONT)
    tool.until_said(process, "wrote")
    stop(tool, process)
    assert min(sample.time for sample in judge.samples(*profiles())) < incident_of(*profiles())


def children_of(process):
    return [int(pid) for pid in Path(f"/proc/{process.pid}/task/{process.pid}/children").read_text().split()]


def saver_of(process):
    def savers():
        with contextlib.suppress(OSError):
            return [pid for pid in children_of(process) if b"--save" in Path(f"/proc/{pid}/cmdline").read_bytes()]

    wait_until(savers)
    return savers()[0]


def is_stopped(pid):
    return "\nState:\tT" in Path(f"/proc/{pid}/status").read_text()


@pytest.mark.parametrize("blow", [signal.SIGKILL, signal.SIGSTOP])
def test_a_saver_that_is_killed_or_stopped_costs_no_incident(tool, live_host, blow):
    process = start(tool, live_host, "--after 0")
    # The saver takes this for a segment, and cannot get past it before the blow.
    os.mkfifo(gate := Path("kept/ring/gate.records"))
    process.send_signal(signal.SIGUSR2)
    saver = saver_of(process)
    if blow == signal.SIGKILL:
        words = Path(f"/proc/{saver}/cmdline").read_text().split("\0")
        Path(words[words.index("--save") + 1] + ".partial-a1B2c3", "kcore_dir").mkdir(parents=True)
    os.kill(saver, blow)
    with gate.open("r+b", buffering=0):
        gate.unlink()
    tool.until_said(process, "wrote")
    stop(tool, process)
    assert list(Path("kept").iterdir()) == profiles()
    assert judge.samples(*profiles())


def test_it_outlasts_a_hangup_under_nohup_and_otherwise_leaves_its_ring(tool, live_host):
    tool.prefix = ["nohup"]
    process = start(tool, live_host, "--after 0")
    process.send_signal(signal.SIGHUP)
    process.send_signal(signal.SIGUSR2)
    tool.until_said(process, "wrote")
    written = now()
    wait_until(lambda: int(Path("kept/ring/heartbeat").read_text()) > written)
    stop(tool, process)
    assert not Path("kept/ring").exists()

    tool.prefix = ["env", "--default-signal=HUP"]
    process = start(tool, live_host, "")
    process.send_signal(signal.SIGHUP)
    tool.finish(process)
    tool("monitor -o kept --save out")
    assert judge.samples("out")


def test_a_perf_that_is_stopped_goes_on(tool, live_host):
    process = start(tool, live_host, "")
    perf = int(live_host.pids.read_text())
    os.kill(perf, signal.SIGSTOP)
    tool.until_said(process, "is made to go on")
    assert not is_stopped(perf)
    stop(tool, process)


def test_a_perf_that_hangs_is_replaced(tool, live_host):
    script = live_host.perf.read_text().replace("do :;", "do [ -e hang ] && rm hang && exec sleep 600;")
    live_host.perf.write_text(script)
    process = start(tool, live_host, "--timeout 0.5")
    Path("hang").touch()
    silenced = live_host.outputs.pop()
    tool.until_said(process, "perf record hangs")
    tool.until_said(process, "recording into")
    stop(tool, process)
    silenced.close()
    assert judge.samples(profiles()[0])


def test_a_stopped_monitor_holds_up_no_other_run(tool, live_host):
    web = live_host.add("web")
    process = start(tool, live_host, "")
    other = tool.start(f"monitor {QUICK} {live_host.targets} -o other")
    tool.until_said(other, "recording into")
    web.agent.tell()
    process.send_signal(signal.SIGSTOP)
    tool.until_said(other, "web: the virt-perf that follows it is stopped")
    assert "is stopped or stuck" in tool("monitor -o kept --save out").stderr
    assert guest_names("out")["web/app", "app_work"]
    process.send_signal(signal.SIGCONT)
    for each in (other, process):
        stop(tool, each)


def test_a_top_that_is_suspended_leaves_its_guests_to_the_monitor(tool, live_host):
    web = live_host.add("web")
    # The kernel suspends no process whose group is orphaned, as that of the tests may be.
    top = tool.start(f"top --timeout 60 {live_host.targets}", process_group=0)
    wait_until(lambda: web.agent.fetched)
    process = start(tool, live_host, "")
    top.send_signal(signal.SIGTSTP)
    wait_until(lambda: is_stopped(top.pid) and web.agent.starts == 2)
    top.send_signal(signal.SIGCONT)
    for each in (top, process):
        stop(tool, each)


def flood(live_host, samples_a_round, up_to):
    """Returns the sizes of the rounds so far. Only the first one tells the name of the sampled thread."""
    sizes = []

    def next_round():
        recording = perfdata.Recording()
        if not sizes:
            recording.comm(4242, 4242, "early", now())
        recording.sample(0x1000, now(), 4242, 4242, perfdata.KERNEL)
        recording.records += recording.records[-1:] * (samples_a_round if sum(sizes) < up_to else 0)
        recording.end_round()
        sizes.append(sum(map(len, recording.records)))
        return b"".join(recording.records)

    live_host.next_round = next_round
    return sizes


def test_the_ring_keeps_its_size_within_an_interval(tool, live_host):
    process = tool.start(f"monitor {QUICK} --interval 5m --keep 1h --size 1M")
    wait_until(Path("kept/ring/header").exists)
    rounds, sizes = flood(live_host, 2000, up_to=6 << 20), []
    wait_until(lambda: sizes.append(ring_size()) or sum(rounds) > 5 << 20)
    process.kill()
    process.wait()
    assert max(sizes) < 1.25 * 2**20
    tool("monitor -o kept --save out")
    assert "early" in {sample.comm for sample in judge.samples("out")}


def test_a_ring_that_holds_only_seconds_still_gives_the_incident(tool, live_host, monkeypatch):
    # The profile must not wait out --after, by when a flood would have pushed the incident out.
    process = start_with_failing_savers(tool, live_host, monkeypatch, "--size 1M --keep 1h --after 30m")
    rounds = flood(live_host, 2000, up_to=3 << 19)
    wait_until(lambda: sum(rounds) >= 3 << 19)
    tool.until_said(process, "--size holds less time")
    pull(tool, process)
    tool.until_said(process, "It will be tried again")
    put_sample(live_host, incident_of(Path("kept/ring")) + 1)
    Path("scratch").mkdir()
    tool.until_said(process, "wrote")
    stop(tool, process)
    (profile,) = profiles()
    times = [sample.time for sample in judge.samples(profile, in_order=False)]
    assert min(times) < incident_of(profile) < max(times)


def test_vms_come_go_and_reboot(tool, live_host):
    web, db = live_host.add("web"), live_host.add("db")
    process = start(tool, live_host, "--metrics m.prom")
    web.agent.tell()
    web.agent.reboot(examples.kallsyms(prefix="new_"))
    live_host.stop(db)
    again = live_host.add("db2", socket=db.socket)
    wait_until(lambda: again.agent.fetched and len(web.agent.fetched) > 1)
    tool("monitor -o kept --save out")
    metrics = Path("m.prom").read_text()
    stop(tool, process)
    names = guest_names("out")
    for name in ("web", "db", "db2"):
        assert names[f"{name}/app", "app_work"]
    assert names["web/app", "do_syscall_64"]
    assert names["web/app", "new_do_syscall_64"]
    assert set(re.findall(r'vm="(.*?)"', metrics)) == {"web", "db2"}


def test_names_come_back_after_a_step_of_the_clock(tool, live_host):
    web = live_host.add("web")
    process = start(tool, live_host, "")
    web.agent.tell(p.switches(0, (now() + 400 * 10**9, 5)))
    tool.until_said(process, "web: its clock steps")
    wait_until(lambda: web.agent.starts == 2)
    web.agent.run("other")
    wait_until(lambda: 2 in web.agent.fetched)
    tool("monitor -o kept --save out")
    stop(tool, process)
    assert guest_names("out")["web/other", "other_work"]


def test_a_silent_socket_is_opened_again_where_an_agent_can_be_deployed(tool, live_host):
    web = live_host.add("web")
    web.toggle_load()
    FakeQga("qga.sock")
    process = start(tool, live_host, f"--qga qga.sock,{web.pid} --timeout 1")
    starts, lost, send = web.agent.starts, web.agent.connection, web.agent.send
    web.agent.send = lambda *messages: web.agent.connection is lost or send(*messages)
    wait_until(lambda: web.agent.starts > starts)
    stop(tool, process)


def switch_busily(agent, count):
    """Many switches, each to the task that runs already."""
    moment = now()
    agent.send(p.switches(0, *((moment + i, 5) for i in range(count))))


def test_a_long_run_keeps_its_size_and_its_names(tool, live_host):
    web = live_host.add("web")
    process = start(tool, live_host, "--keep 1s --size 2M")
    for _ in range(400):
        switch_busily(web.agent, 4000)
        time.sleep(0.02)
    wait_until(lambda: ring_size() < 2 << 20)
    tool("monitor -o kept --save out")
    assert "stays unnamed" not in stop(tool, process)
    assert set(guest_names("out")) == {("web/app", "app_work"), ("web/app", "do_syscall_64")}
    assert web.agent.starts == 1


def test_a_guest_that_floods_costs_the_others_nothing(tool, live_host):
    live_host.add("web")
    flooder = live_host.add("flooder")
    process = start(tool, live_host, "--keep 4s --size 2M")
    flooder.agent.send(*[(0x1F0, bytes(500_000))] * 10)
    tool.until_said(process, "flooder: what it reports does not fit")
    wait_until(lambda: ring_size() < 2 << 20)
    tool("monitor -o kept --save out")
    stop(tool, process)
    assert guest_names("out")["web/app", "app_work"]


def test_a_guest_with_a_long_history_tells_its_state_anew(tool, live_host):
    web = live_host.add("web")
    process = start(tool, live_host, "--keep 1s --size 100M")

    def has_told_enough():
        with contextlib.suppress(OSError):
            web.agent.send((0x1F0, bytes(100_000)))
        return web.agent.starts > 1

    wait_until(has_told_enough)
    wait_until(lambda: len(web.agent.fetched) > 1 and ring_size() < 1 << 20)
    tool("monitor -o kept --save out")
    stop(tool, process)
    assert set(guest_names("out")) == {("web/app", "app_work"), ("web/app", "do_syscall_64")}


def test_what_a_killed_monitor_had_kept_is_recovered(tool, live_host):
    web = live_host.add("web")
    process = start(tool, live_host, "")
    web.agent.tell()
    process.kill()
    process.wait()
    for path in Path("kept/ring").glob("*.[rc][eo]*"):
        path.write_bytes(path.read_bytes()[:-3])
    tool("monitor -o kept --save out")
    assert guest_names("out")["web/app", "app_work"]
    again = tool.start(f"monitor {QUICK}")
    tool.until_said(again, "recording into")
    stop(tool, again)
    assert guest_names(*profiles()) == guest_names("out")


def test_a_full_disk_ends_it_and_loses_nothing(tool, live_host):
    web = live_host.add("web")
    process = start(tool, live_host, "--size 100M", limits={resource.RLIMIT_FSIZE: 1 << 20})
    web.agent.tell()
    web.hits = [PROGRAM] * 500
    said = tool.finish(process, status=1).stderr
    assert "cannot write to" in said
    tool(re.search("virt-perf (monitor .*) PROFILE", said)[1] + " out")
    assert guest_names("out")["web/app", "app_work"]


def test_record_and_top_beside_it_get_names(tool, live_host, monkeypatch, request):
    web = live_host.add("web")
    web.hits = [TEXT]
    process = tool.start(f"monitor {QUICK} {live_host.targets}")
    wait_until(lambda: web.agent.starts)
    assert json.loads(tool(f"list --json {live_host.targets}").stdout)[0]["way"] == "shared"
    assert "shares what it learns" in tool.start(f"doctor {live_host.targets}").communicate()[0].decode()
    top = tool.start(f"top --interval 0.2 {live_host.targets}")
    wait_until(lambda: top.stdout.readline().endswith(b" all\n"))

    # Only this recording hits the program, so only it asks for the file.
    Path("perf").rename("streaming-perf")
    request.getfixturevalue("slow_perf")
    record = tool.start(f"record {live_host.targets} -o out --timeout 60 -- true")
    web.agent.tell()
    recording = recording_of()
    for ip in (PROGRAM, TEXT):
        recording.sample(ip, now(), web.pid, web.tids[0])
    hand_over(recording)
    Path("done").touch()
    assert "reached through the monitor" in tool.finish(record).stderr
    assert judge.names("out") == ["app_work", "startup_64"]
    assert web.agent.starts == 1

    # When the monitor ends, top reaches the guest itself.
    stop(tool, process)
    wait_until(lambda: web.agent.starts == 2)
    stop(tool, top)


def test_a_snapshot_beside_it_names_a_later_recording(tool, live_host):
    web = live_host.add("web")
    start(tool, live_host, "")
    tool(f"capture {live_host.targets} --duration 0 -o snapshot")
    recording = recording_of()
    recording.sample(TEXT, now() + 60 * 10**9, web.pid, web.tids[0])
    tool(f"inject -i {recording.save(Path('in.data'))} --capture snapshot -o out")
    assert judge.names("out") == ["startup_64"]


def test_what_cannot_be_written_does_not_end_the_recording(tool, live_host, monkeypatch):
    live_host.add("web")
    for name in ("metrics", "scratch"):
        Path(name).mkdir()
    monkeypatch.setenv("TMPDIR", "scratch")
    process = start(tool, live_host, "--metrics metrics/m.prom --after 0")
    monkeypatch.delenv("TMPDIR")
    for name in ("metrics", "scratch"):
        Path(name).rename(f"no-{name}")
    tool.until_said(process, "each interval tries again")
    process.send_signal(signal.SIGUSR2)
    tool.until_said(process, "can still write it elsewhere")
    Path("metrics").mkdir()
    wait_until(Path("metrics/m.prom").exists)

    process.kill()
    process.wait()
    header = Path("kept/ring/header").rename("header")
    tool.until_said(tool.start(f"monitor {QUICK}"), "recording into")
    header.rename("kept/unsaved/ring/header")
    tool("monitor -o kept/unsaved --save out")
    assert guest_names("out")["web/app", "app_work"]


def test_two_monitors_do_not_share_a_directory(tool, live_host):
    process = start(tool, live_host, "")
    tool.fails(f"monitor {QUICK}", "another monitor records into")
    tool("monitor -o kept --save out")
    stop(tool, process)


@pytest.mark.parametrize(
    ("options", "words", "status"),
    [
        ("--when steal", "'steal' is no rule", 2),
        ("--when load>1", "one of: cpu, guest", 2),
        ("--when steal>200%", "can never hold", 2),
        ("--when web,db:steal>20%", "a rule of its own", 2),
        ("--when all:steal>20%", "leave out 'all:'", 2),
        ("--keep soon", "--keep takes a time", 2),
        ("--keep 5s", "--keep must hold", 2),
        ("--size 10", "--size takes a size", 2),
        ("--metrics absent/m.prom", "cannot keep the metrics", 1),
        ("--save out", "no monitor records into", 1),
        ("--socket absent.sock", "absent.sock", 1),
    ],
)
def test_bad_options_are_refused(tool, live_host, options, words, status):
    tool.fails(f"monitor -o kept {options}", words, status=status)
    assert not Path("kept/ring").exists()
