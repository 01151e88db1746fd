"""The four ways to a guest, and the faults on the way, under a real libvirtd and qemu-ga."""

import hashlib
import json
import re
import signal
import socket
from pathlib import Path

import pytest

from support import examples, judge, perfdata
from support import protocol as p
from support.fakes import now
from support.tool import Tool, wait_until

# Emulated guests on a busy machine are slow.
PATIENT = "--timeout 60"
# Without --connect, it would also take the KVM guests of whoever runs the tests.
ALL = "--all --connect qemu:///session"
SNAPSHOT = f"capture --duration 0 -o capture {PATIENT}"
# The directory of a deployment, and its shell.
SCRIPT = "virt-perf-deploy|sh -s virt-perf"
ZOMBIES = 'grep -s "virt-perf.*) Z " /proc/[0-9]*/stat || true'
GUEST_STATE = (
    "find / -xdev | sort | md5sum; find /run /tmp; cut -d\\  -f1 /proc/modules; cut -d\\  -f3 /proc/self/autogroup"
)


def state_of(session, name):
    return session.shell(f"virsh dumpxml {name}; virsh dumpxml --inactive {name}"), session.guest(name, GUEST_STATE)


def without_taint(state):
    return re.sub(r" *<(taint|deprecation).*\n", "", "".join(state))


@pytest.fixture
def bare(session):
    """The guest that holds only qemu-ga, which every test must leave as it was."""
    before = without_taint(state_of(session, "bare"))
    yield
    wait_until(lambda: not session.guest("bare", "pidof virt-perf-agent || true"))
    assert without_taint(state_of(session, "bare")) == before


def assert_has_kallsyms(tool, session, name):
    shown = tool(f"show capture --kallsyms {name}").raw
    assert hashlib.md5(shown).hexdigest() in session.guest(name, "md5sum /proc/kallsyms")


def start_capture(tool, target, output="capture"):
    process = tool.start(f"capture {target} -o {output} {PATIENT}")
    tool.until_said(process, "capturing")
    return process


def interrupt(tool, process):
    process.send_signal(signal.SIGINT)
    return tool.finish(process).stderr


@pytest.mark.usefixtures("bare")
def test_nothing_is_touched_unasked(tool, session):
    listed = {row["name"]: row for row in json.loads(tool("list --json").stdout)}
    assert (listed["bare"]["way"], listed["ready"]["way"], listed["bare"]["vcpus"]) == ("deploy", "agent", 1)
    assert b"guest=bare" in Path(f"/proc/{listed['bare']['pid']}/cmdline").read_bytes()
    assert "tainted" in tool(f"capture {ALL} --dry-run").stdout
    said = tool(SNAPSHOT).stderr
    assert said.count("reached through") == said.count("its running agent") == 1
    assert "custom-ga-command" not in (session.folder / ".cache/libvirt/qemu/log/bare.log").read_text()
    assert_has_kallsyms(tool, session, "ready")


@pytest.mark.usefixtures("bare")
@pytest.mark.parametrize("identity", ["echo bare", "virsh domuuid bare", "virsh domid bare"])
def test_the_agent_is_deployed_and_removed(tool, session, identity):
    assert "deployed by qemu-ga" in tool(f"{SNAPSHOT} --vm {session.shell(identity).strip()}").stderr
    assert_has_kallsyms(tool, session, "bare")
    assert Path("capture").stat().st_size <= 1_200_000 or " Linux 6.1." not in tool("show capture").stdout


@pytest.mark.usefixtures("bare")
def test_noexec_directories_are_passed_over(tool, session):
    session.guest("bare", "mount -o remount,noexec /run; mount -o remount,noexec /tmp")
    assert "deployed by qemu-ga" in tool(f"{SNAPSHOT} --vm bare").stderr
    session.guest("bare", "mount -o remount,exec /run; mount -o remount,exec /tmp")


@pytest.mark.usefixtures("bare")
def test_a_guest_of_another_architecture_gets_its_own_agent_or_none(tool, session):
    session.shell("cp libexec/virt-perf/virt-perf-agent work/virt-perf-agent-riscv64; echo wrong >work/native")
    chooser = Tool(tool.program, [*tool.prefix, "env", "VIRT_PERF_AGENT=native"])
    session.guest("bare", "echo riscv64 >/tmp/arch; mount --bind /tmp/arch /proc/sys/kernel/arch")
    try:
        assert "the host has no agent for riscv64" in tool(f"{SNAPSHOT} --vm bare").stderr
        assert "deployed by qemu-ga" in chooser(f"{SNAPSHOT} --vm bare").stderr
        session.shell("mv work/virt-perf-agent-riscv64 work/native")
        assert "deployed by qemu-ga" in chooser(f"{SNAPSHOT} --vm bare").stderr
    finally:
        session.guest("bare", "umount /proc/sys/kernel/arch; rm /tmp/arch")


@pytest.mark.usefixtures("bare")
def test_a_run_that_is_killed_while_it_deploys_leaves_nothing_in_the_guest(tool, session):
    # It is so large that it is still on its way when the host is killed.
    session.shell("truncate -s 60M work/large")
    killed = Tool(tool.program, [*tool.prefix, "env", "VIRT_PERF_AGENT=large"]).start(f"{SNAPSHOT} --vm bare")
    session.guest("bare", "until [ -s /run/.virt-perf-deploy.*/virt-perf-agent ]; do sleep 0.1; done")
    killed.kill()
    killed.communicate()
    wait_until(lambda: not re.search(SCRIPT, session.guest("bare", "ls -a /run; ps")))
    assert "deployed by qemu-ga" in tool(f"{SNAPSHOT} --vm bare").stderr


@pytest.mark.usefixtures("bare")
def test_ctrl_c_ends_a_deployment_that_waits_for_its_channel(tool, session):
    # A socket that leads nowhere, so the script never finds a port.
    pid = next(row["pid"] for row in json.loads(tool("list --json").stdout) if row["name"] == "bare")
    with socket.socket(socket.AF_UNIX) as nowhere:
        nowhere.bind("nowhere")
        nowhere.listen()
        Path("nowhere").chmod(0o666)
        process = tool.start(f"capture --vm bare --socket nowhere,{pid} -o capture --timeout 30")
        session.guest("bare", "until [ -e /run/.virt-perf-deploy.* ]; do sleep 0.1; done")
        process.send_signal(signal.SIGINT)
        assert "interrupted while" in tool.finish(process, 1).stderr
    assert not re.search(SCRIPT, session.guest("bare", "ls -a /run; ps"))


@pytest.mark.usefixtures("bare")
def test_no_deploy_reads_the_kernels_files(tool, session):
    assert "qemu-ga alone" in tool(f"{SNAPSHOT} --vm bare --no-deploy").stderr
    assert_has_kallsyms(tool, session, "bare")


@pytest.fixture
def guest_log(session):
    """Gives what qemu-ga in the guest bare has logged during the test."""
    session.guest("bare", "syslogd -O /run/messages; until [ -s /run/messages ]; do sleep 0.1; done")
    yield lambda: session.guest("bare", "grep -v syslogd /run/messages || true").splitlines()
    session.guest("bare", "killall syslogd; while pidof syslogd; do sleep 0.1; done; rm -f /run/messages /dev/log")


def test_a_deployment_logs_one_line_that_names_it_and_leaves_no_zombie(tool, session, guest_log):
    process = start_capture(tool, "--vm bare")
    growing = next(Path().glob("*capture*"))
    wait_until(lambda: session.guest("bare", "alpha 50; echo ran") and "    file " in tool(f"show {growing}").stdout)
    wait_until(lambda: not session.guest("bare", ZOMBIES))
    assert "deployed by qemu-ga" in interrupt(tool, process)
    wait_until(lambda: not session.guest("bare", f"pidof virt-perf-agent; {ZOMBIES}"))
    first, *rest = guest_log()
    assert re.search(r'"/bin/sh -s virt-perf on the host starts its profiling agent, run \d+"$', first)
    # The pauses between these double, so seven are more than the run may take.
    assert all("guest-exec-status" in line for line in rest)
    assert 1 <= len(rest) <= 7


def test_qemu_ga_alone_logs_only_when_something_has_changed(tool, session, guest_log):
    def checks():
        with growing.open("rb") as stream:
            return sum(frame[0] == p.HEARTBEAT for frame in iter(lambda: p.read_frame(stream), None))

    def await_checks(count):
        awaited = checks() + count
        wait_until(lambda: checks() >= awaited, 120)

    process = start_capture(tool, "--vm bare --no-deploy")
    growing = next(Path().glob("*capture*"))
    at_start = guest_log()
    await_checks(3)
    assert guest_log() == at_start
    for command in ("modprobe lz4", "rmmod lz4; modprobe lz4", "rmmod lz4 lz4_compress"):
        session.guest("bare", command)
        await_checks(3)
        assert bool(re.search(r" lz4$", tool(f"show {growing}").stdout, re.MULTILINE)) == ("modprobe" in command)
    interrupt(tool, process)
    assert len(guest_log()) <= 40
    assert not re.search(
        "/proc/|/sys/", session.guest("bare", "for fd in /proc/$(pidof qemu-ga)/fd/*; do readlink $fd; done")
    )


def test_blocked_commands_are_reported_as_blocked(tool, session):
    session.restart_qga("bare", "-b guest-exec")
    assert re.search(
        "qemu-ga alone.*blocked.*guest-exec", tool("capture --duration 0 -o capture --vm bare --timeout 20").stderr
    )
    session.restart_qga("bare", "-b guest-exec,guest-file-open")
    said = tool(f"capture --duration 0 -o capture {ALL} --timeout 20").stderr
    assert re.search("bare: .*blocked.*guest-file-open.*virt-perf-agent", said)
    assert_has_kallsyms(tool, session, "ready")
    findings = json.loads(tool(f"doctor --vm bare --json {PATIENT}", status=1).stdout)
    assert any(
        f["subject"] == "bare" and "guest-exec" in f["detail"] and "--allow-rpcs" in f["remedy"] for f in findings
    )
    session.restart_qga("bare")
    assert "virt-perf" not in session.shell("virsh dumpxml bare")


def test_a_guest_without_qemu_ga_or_a_paused_one_spoils_nothing(tool, session):
    session.guest("bare", "stop_qga")
    session.await_port("bare", "org.qemu.guest_agent.0", "disconnected")
    assert "bare: qemu-ga does not run" in tool(f"{SNAPSHOT} {ALL}").stderr
    session.restart_qga("bare")
    session.shell("virsh suspend bare")
    assert "virsh resume bare" in tool(f"{SNAPSHOT} {ALL}").stderr
    session.shell("virsh resume bare")
    tool.fails(f"{SNAPSHOT} --vm nobody", "nobody", "virt-perf list")


@pytest.fixture
def _may_read_memory():
    scope = Path("/proc/sys/kernel/yama/ptrace_scope")
    if scope.exists() and int(scope.read_text()):
        pytest.skip("Yama keeps a user from the memory of its own VMs")


@pytest.mark.usefixtures("_may_read_memory")
def test_ram_names_a_guest_without_qemu_ga_or_a_paused_one(tool, session):
    session.guest("bare", "stop_qga")
    session.await_port("bare", "org.qemu.guest_agent.0", "disconnected")
    tool.fails(f"{SNAPSHOT} --vm bare", "--read-memory")
    assert "--read-memory" in tool("doctor --vm bare", status=1).stdout
    assert "its RAM" in tool(f"{SNAPSHOT} --vm bare --read-memory").stderr
    assert_has_kallsyms(tool, session, "bare")
    session.restart_qga("bare")
    session.shell("virsh suspend ready")
    said = tool(f"{SNAPSHOT} --vm ready --read-memory").stderr
    session.shell("virsh resume ready")
    assert "its RAM, for kernel names only (paused)" in said
    assert_has_kallsyms(tool, session, "ready")


@pytest.mark.usefixtures("_may_read_memory")
@pytest.mark.parametrize("comes", [True, False])
def test_ram_stands_in_for_an_agent_that_is_late(tool, session, comes):
    session.guest("ready", "killall -STOP virt-perf-agent")
    try:
        process = start_capture(tool, "--vm ready --read-memory")
        early = now()
        if comes:
            session.guest("ready", "killall -CONT virt-perf-agent")
            session.await_following("ready")
            growing = next(Path().glob("*capture*"))
            wait_until(
                lambda: session.guest("ready", "alpha 50; echo ran") and "    file " in tool(f"show {growing}").stdout
            )
        late = now()
        said = interrupt(tool, process)
    finally:
        session.guest("ready", "killall -CONT virt-perf-agent")
    assert ("its running agent" if comes else "no agent answered before the end") in said
    assert "warning" not in said
    shown = tool("show capture").stdout
    assert shown.count("  boot ") == 1
    assert bool(re.search(r"file +\d+ symbols ", shown)) == comes
    recording, pid = perfdata.Recording(), int(re.search(r"pid (\d+)", shown)[1])
    address = int(session.guest("ready", "grep -w vfs_read /proc/kallsyms").split()[0], 16)
    for time in (early, late):
        recording.sample(address + 1, time, pid)
    tool(f"inject -i {recording.save(Path('in.data'))} --capture capture -o profile")
    assert judge.names("profile") == ["vfs_read"] * 2


def test_hidden_addresses_are_reported_and_left_hidden(tool, session):
    session.guest("ready", "echo 2 >/proc/sys/kernel/kptr_restrict")
    tool.fails(f"{SNAPSHOT} --vm ready", "kernel.kptr_restrict")
    assert session.guest("ready", "cat /proc/sys/kernel/kptr_restrict; echo 0 >/proc/sys/kernel/kptr_restrict") == "2\n"


@pytest.mark.usefixtures("bare")
def test_a_second_run_is_told_that_the_vm_is_busy_and_ctrl_c_cleans_up(tool):
    first = start_capture(tool, "--vm bare")
    tool.fails(f"{SNAPSHOT} --vm bare", "busy")
    assert "warning" not in interrupt(tool, first)


@pytest.mark.usefixtures("bare")
def test_the_agent_of_a_killed_run_exits_and_the_next_run_clears_the_rest(tool, session):
    start_capture(tool, "--vm bare").kill()
    wait_until(lambda: session.guest("bare", "pidof virt-perf-agent || true") == "")
    assert "ua-virt-perf" in session.shell("virsh dumpxml bare")
    assert "deployed by qemu-ga" in tool(f"{SNAPSHOT} --vm bare").stderr


def test_a_process_that_holds_its_memory_lock_does_not_block_the_agent(tool, session):
    start = "modprobe fuse; stall /jail >/run/said & until [ -s /run/said ]; do sleep 0.1; done; echo $!"
    pid = int(session.guest("bare", start))
    said = tool(f"capture --vm bare --duration 1 -o capture {PATIENT}").stderr
    session.guest("bare", f"kill -9 {pid}; rm /run/said")
    assert re.findall("warning: (.*)", said)[0].endswith("kept the agent waiting")
    assert re.search(r"file +\d+ symbols .*/virt-perf-agent", tool("show capture").stdout)


def test_an_idle_agent_uses_no_cpu(session):
    switches = "grep ctxt_switches /proc/$(pidof virt-perf-agent)/status"
    assert len(set(session.guest("ready", f"sleep 1; {switches}; sleep 2; {switches}").splitlines())) == 2


def test_a_capture_outlives_a_restart_of_libvirtd_and_a_pause(tool, session):
    process = start_capture(tool, ALL)
    session.stop_daemon()
    session.start_daemon()
    session.shell("virsh suspend bare; sleep 3; virsh resume bare")
    session.await_following("ready")
    session.guest("ready", "alpha 3000")
    interrupt(tool, process)
    assert re.search(r"file +\d+ symbols .* /bin/alpha", tool("show capture").stdout)
    # libvirtd writes the rest of the XML anew when it restarts.
    assert "virt-perf" not in session.shell("virsh dumpxml bare")
    wait_until(lambda: not session.guest("bare", "pidof virt-perf-agent || true"))
    assert_has_kallsyms(tool, session, "bare")


def test_inject_asks_only_the_vm_that_was_recorded(tool, session):
    pid = next(row["pid"] for row in json.loads(tool("list --json").stdout) if row["name"] == "ready")
    address = int(session.guest("ready", 'grep -m1 " T schedule$" /proc/kallsyms').split()[0], 16)
    recording = perfdata.Recording()
    recording.sample(address, now(), pid)
    recording.save(Path("in.data"))
    tool(f"inject -i in.data -o out --vm ready {PATIENT}")
    assert judge.names("out") == ["schedule"]
    examples.kernel_recording((pid,)).save(Path("old.data"))
    session.shell("cp work/old.data work/older.data; touch -d yesterday work/older.data")
    assert "started after the recording" in tool("inject -i older.data -o out --vm ready").stderr


def test_a_reboot_gives_a_second_boot(tool, session):
    process = start_capture(tool, "--vm ready")
    session.guest("ready", "reboot -f")
    session.start_agent("ready")
    session.await_following("ready")
    assert "seen in 2 boots" in interrupt(tool, process)
    assert_has_kallsyms(tool, session, "ready")


def test_qemu_ga_alone_notices_a_reboot(tool, session):
    process = start_capture(tool, "--vm bare --no-deploy")
    growing = next(Path().glob("*capture*"))
    session.guest("bare", "reboot -f")
    wait_until(lambda: tool(f"show {growing}").stdout.count("  boot ") == 2, 120)
    interrupt(tool, process)
    assert_has_kallsyms(tool, session, "bare")


@pytest.mark.parametrize("restart", [False, True], ids=["alone", "after a restart of libvirtd"])
def test_a_deployed_agent_is_deployed_again_after_a_reboot(tool, session, restart):
    process = start_capture(tool, "--vm bare")
    if restart:
        session.stop_daemon()
        wait_until(lambda: not session.is_following("bare"))
        session.start_daemon()
        session.await_following("bare")
    session.guest("bare", "reboot -f")
    session.await_following("bare")
    assert "seen in 2 boots" in interrupt(tool, process)
    assert_has_kallsyms(tool, session, "bare")


def test_a_vm_whose_memory_is_on_the_move_is_skipped(tool, session):
    # A live dump is a migration into a file, and this one has no reader.
    session.shell("mkfifo work/dump; (exec 3<>work/dump; virsh dump --live bare work/dump) >/dev/null 2>&1 &")
    wait_until(lambda: "Unbounded" in session.shell("virsh domjobinfo bare || true"))
    assert "bare: it is migrating" in tool(f"{SNAPSHOT} {ALL}").stderr
    session.shell("timeout 20 cat work/dump >/dev/null || true")


def test_a_vm_that_is_saved_or_destroyed_keeps_what_it_sent(tool, session):
    process = start_capture(tool, ALL)
    session.shell("virsh destroy bare; virsh save ready ready.state")
    said = tool.finish(process).stderr
    assert said.count("it stopped, was saved or migrated away") == 2
    assert " T schedule\n" in tool("show capture --kallsyms bare").stdout


def test_udev_starts_the_installed_agent_of_a_guest_that_blocks_everything(tool, session):
    session.boot("packaged")
    session.restart_qga("packaged", "-b guest-exec,guest-file-open")
    wait_until(lambda: session.guest("packaged", "systemctl is-active udev || true") == "active\n")
    for _ in range(2):
        assert "its installed agent, on a hot-plugged channel" in tool(f"{SNAPSHOT} --vm packaged").stderr
        wait_until(lambda: session.guest("packaged", "systemctl is-active virt-perf-agent || true") == "inactive\n")
    # The host's own checks may fail here.
    findings = json.loads(tool.start(f"doctor --vm packaged --json {PATIENT}").communicate()[0])
    checks = {f["check"]: f["status"] for f in findings if f["subject"] == "packaged"}
    assert checks == {"kvm": "warning", "qemu-ga": "ok", "agent": "ok"}
    session.restart_qga("packaged")
    wait_until(lambda: session.guest("packaged", "systemctl is-active virt-perf-agent || true") == "inactive\n")
    assert "its installed agent, on a hot-plugged channel" in tool(f"{SNAPSHOT} --vm packaged").stderr


def test_a_vm_that_migrates_away_keeps_what_it_sent_and_is_cleared_over_there(tool, session):
    session.shell("virsh destroy bare || true; virsh undefine bare")
    session.boot("bare")
    with session.second_host() as there:
        process = start_capture(tool, "--vm bare")
        session.shell(f"virsh migrate --p2p --tunnelled bare '{there}'")
        assert re.search("migrated away.*the next run removes it", tool.finish(process).stderr)
        assert " T schedule\n" in tool("show capture --kallsyms bare").stdout
        assert "deployed by qemu-ga" in tool(f"{SNAPSHOT} --connect {there} --vm bare").stderr
        assert "virt-perf" not in session.shell(f"virsh -c '{there}' dumpxml bare")
