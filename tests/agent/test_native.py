"""The real agent on this machine's kernel, which plays the guest.

A native recording is relabelled as a host's recording of that guest."""

import collections
import os
import re
import shutil
import signal
import socket
import struct
import subprocess
from pathlib import Path

import pytest

from support import judge, perfdata
from support import protocol as p
from support.paths import AGENT, CACHE, ROOT
from support.programs import programs
from support.tool import await_listener

VMM = 4_000_000
AS_NOBODY = "setpriv --reuid=65534 --regid=65534 --clear-groups"

pytestmark = pytest.mark.usefixtures("_can_record")


@pytest.fixture
def agent(here, request):
    """Its parameter is the version of Linux to which it is held."""
    here.chmod(0o755)
    shutil.copytree(programs(), "bin")
    # In a session of its own: the kernel hangs up on a process group that holds a stopped process
    # and loses its last tie to a terminal's session.
    held = ["bin/old_kernel", *request.param.split(".")] if hasattr(request, "param") else []
    with subprocess.Popen([*held, AGENT, "--listen", "vm.sock"], start_new_session=True) as process:
        await_listener("vm.sock")
        yield process
        assert process.poll() is None
        process.terminate()


@pytest.fixture
def profile(tool, agent):
    """Runs a shell script under capture, and gives the user samples as stock perf names them."""

    def run(script, options=""):
        capture = tool.start(f"capture --socket vm.sock,{VMM} -o capture {options}")
        tool.until_said(capture, "capturing")
        record = "perf record -qaBN --synth=no -e cpu-clock -F 1999 -k CLOCK_MONOTONIC_RAW -o native -- sh -ec"
        subprocess.run([*record.split(), script], check=True)
        capture.send_signal(signal.SIGINT)
        run.said = tool.finish(capture).stderr
        perfdata.as_if_in_a_guest(Path("native").read_bytes(), VMM, os.cpu_count()).save(Path("host.data"))
        tool("inject -i host.data -o out --capture capture")
        return judge.samples("out")

    return run


def functions(found, comm):
    """Those that have a tenth or more of a program's user samples."""
    counts = collections.Counter(s.symbol for s in found if s.comm == f"vm/{comm}" and not s.ip >> 63)
    return {name for name, count in counts.items() if count * 10 >= counts.total()}


def generated_name(path, function):
    """What a function is called once its program is stripped."""
    address = re.search(rf"(\w+) [tT] {function}\n", subprocess.check_output(["nm", path], text=True))[1]
    return f"fun_{int(address, 16):x}"


def spinner_verdicts(found):
    """Other programs on this machine, the agent among them, have code at the same addresses."""
    return judge.spinner_verdicts(s for s in found if s.comm.endswith(("/alpha", "/beta", "/[guest]")))


def assert_spinners_are_named(found):
    verdicts = spinner_verdicts(found)
    assert verdicts["wrong"] == 0
    assert verdicts["right"] >= 0.9 * verdicts.total() > 0


def test_a_snapshot_is_the_kernels_own_kallsyms(tool, agent):
    tool("capture --socket vm.sock --duration 0 -o capture")
    # Any program on this machine may load BPF code meanwhile.
    lasting = re.compile(r"^(?!.*\[bpf\]).*", re.MULTILINE).findall
    assert lasting(tool("show capture --kallsyms vm").stdout) == lasting(Path("/proc/kallsyms").read_text())
    shown = tool("show capture").stdout
    for fact in (f"pid {agent.pid}", os.uname().release, Path("/proc/sys/kernel/random/boot_id").read_text().strip()):
        assert fact in shown


def test_threads_workers_and_short_lived_processes(profile):
    found = profile(
        "bin/alpha 300 threads; bin/beta 300 workers; for i in $(seq 20); do bin/alpha 10; bin/beta 10; done"
    )
    assert_spinners_are_named(found)
    assert any(s.pid != s.tid for s in found if s.symbol == "spin_alpha")
    assert len({s.pid for s in found if s.symbol == "spin_beta"}) > 10
    assert judge.kernel_verdicts(found, Path("/proc/kallsyms").read_text())["wrong"] == 0


def test_a_chroot_shows_one_path_whenever_its_process_started(profile, here):
    Path("jail/bin").mkdir(parents=True)
    shutil.copy("bin/jailed", "jail/bin/alpha")
    with subprocess.Popen(["chroot", "jail", "/bin/alpha", "600000", "naps"]) as earlier:
        found = profile("chroot jail /bin/alpha 400")
        earlier.kill()
    jailed = [s for s in found if s.symbol == "spin_jailed"]
    assert len({s.pid for s in jailed}) == 2
    assert {s.file for s in jailed} == {f"{here}/jail/bin/alpha"}


def test_containers_and_replaced_files_share_a_path_but_no_names(profile):
    contained = "unshare -mpf sh -c 'mount -t tmpfs none box; cp bin/{} box/alpha; box/alpha 300'"
    replaced = (
        "cp bin/alpha alpha; ./alpha 500 & sleep 0.2; cp bin/jailed new; mv new alpha; ./alpha 300; rm alpha; wait"
    )
    found = profile(f"mkdir box; {contained.format('alpha')}; {contained.format('jailed')}; {replaced}")
    assert_spinners_are_named(found)
    assert functions(found, "alpha") == {"spin_alpha", "spin_jailed"}


def test_libraries_that_follow_each_other_at_one_address(profile):
    found = profile("bin/load plugins 300 bin/libone.so bin/libtwo.so")
    order = [s.symbol for s in found if s.symbol in ("plugin_one", "plugin_two")]
    assert order == sorted(order)
    assert functions(found, "load") == {"plugin_one", "plugin_two"}


def test_the_vdso_and_jit_code_also_in_a_container(profile):
    contained = "unshare -mpf sh -c 'exec 3<bin/load; mount -t tmpfs none /tmp; cat <&3 >/tmp/boxed; chmod +x /tmp/boxed; /tmp/boxed jit 300 inside'"
    found = profile(f"cp bin/load jit; cp bin/load clock; ./jit jit 300 'JS:*hot code'; ./clock vdso 300; {contained}")
    for pid in {s.pid for s in found if s.comm == "vm/jit"}:
        Path(f"/tmp/perf-{pid}.map").unlink()
    assert (functions(found, "jit"), functions(found, "boxed")) == ({"JS:*hot code"}, {"inside"})
    assert any("time" in s.symbol for s in found if s.comm == "vm/clock" and s.file == "[guest.vdso]")


def inject_with_guest_data(tool, script, perf="perf"):
    Path("guests").mkdir()
    Path(f"guests/{VMM}").symlink_to("/")
    record = f"{perf} record -qaN -k CLOCK_MONOTONIC_RAW"
    both = f"{record} -e dummy --switch-events -o guest.data {record} -e cpu-clock -o native sh -ec"
    subprocess.run([*both.split(), script], check=True)
    perfdata.as_if_in_a_guest(Path("native").read_bytes(), VMM, os.cpu_count()).save(Path("host.data"))
    tool(f"inject -i host.data -o out --guestmount guests --guest-data guest.data,{VMM}")
    return judge.samples("out")


def test_a_guests_own_perf_data_names_its_processes(tool, perf):
    load = f"{programs()}/alpha 300 naps & {programs()}/beta 300 workers; wait"
    assert_spinners_are_named(inject_with_guest_data(tool, load, perf))


def test_an_endless_debug_file_under_guestmount_is_passed_over(tool, here):
    strip = f"touch l.dbg; objcopy -S -R .note.gnu.build-id --add-gnu-debuglink=l.dbg {programs()}/load load"
    found = inject_with_guest_data(tool, f"{strip}; truncate -s 1T l.dbg; ./load chain 200")
    assert generated_name(f"{programs()}/load", "chain_inner") in {s.symbol for s in found if s.file == f"{here}/load"}


def test_a_guest_without_perf_events_still_gives_its_kernel(tool):
    if int(Path("/proc/sys/kernel/perf_event_paranoid").read_text()) < 1:
        pytest.skip("anyone may open perf events here")
    with subprocess.Popen(["setpriv", "--bounding-set=-perfmon,-sys_admin", AGENT, "--listen", "vm.sock"]) as agent:
        await_listener("vm.sock")
        said = tool("capture --socket vm.sock --duration 0.3 -o capture").stderr
        agent.terminate()
    assert "no usable perf events" in said
    assert " schedule\n" in tool("show capture --kallsyms vm").stdout


STRIPPED = {
    "its unwind table": ("strip load", None),
    "a debug file beside a partial table": (
        "objcopy --only-keep-debug load l.dbg; objcopy -S -K main --add-gnu-debuglink=l.dbg load",
        "chain_inner",
    ),
    "a debug file": ("objcopy --only-keep-debug load l.dbg; objcopy -S --add-gnu-debuglink=l.dbg load", "chain_inner"),
    "MiniDebugInfo": (
        "objcopy --only-keep-debug load mini; xz mini; objcopy -S --add-section .gnu_debugdata=mini.xz load",
        "chain_inner",
    ),
}


@pytest.mark.parametrize("source", STRIPPED)
def test_a_stripped_program_is_named_from(profile, source):
    prepare, name = STRIPPED[source]
    name = name or generated_name("bin/load", "chain_inner")
    assert functions(profile(f"cp bin/load .; {prepare}; ./load chain 300"), "load") == {name}


def test_a_stripped_go_program_is_named(profile):
    Path("hot.go").write_text(
        "package main\nvar sum int\n//go:noinline\nfunc hot() { for i := 0; i < 1000000; i++ { sum += i } }\n"
        "func main() { for i := 0; i < 300; i++ { hot() } }\n"
    )
    subprocess.run(f"GOCACHE={CACHE}/go go build -ldflags='-s -w' hot.go", shell=True, check=True)
    assert functions(profile("./hot"), "hot") == {"main.hot"}


def test_debuginfod_names_a_stripped_program(profile, tool, here, monkeypatch):
    subprocess.run(
        f"cc -g -D_GNU_SOURCE -Wl,--build-id {ROOT}/tests/programs/load.c -o full; strip full -o load",
        shell=True,
        check=True,
    )
    assert functions(profile("./load chain 300"), "load") == {generated_name("full", "chain_inner")}
    build_id = subprocess.check_output(["readelf", "-n", "full"], text=True).split("Build ID: ")[1].split()[0]
    Path(f"server/buildid/{build_id}").mkdir(parents=True)
    shutil.copy("full", f"server/buildid/{build_id}/debuginfo")
    monkeypatch.setenv("DEBUGINFOD_URLS", f"file://{here}/server")
    tool("inject -i host.data -o out --capture capture")
    monkeypatch.delenv("DEBUGINFOD_URLS")
    assert functions(judge.samples("out"), "load") == {"chain_inner"}


def test_fetched_binaries_can_be_annotated(profile):
    profile("cp bin/load .; ./load chain 300; rm load", "--fetch-binaries")
    assert "$0x493df" in judge.run_perf("annotate", "-i", "out", "--stdio", "chain_inner")


def test_the_guests_own_stacks_show_a_known_chain(profile):
    profile("bin/load chain 500", "--guest-stacks")
    report = judge.run_perf("report", "-i", "out", "--stdio", "--no-children", "-g", "folded,0,caller")
    assert "main;chain;repeat;chain_outer;chain_middle;chain_inner" in report


def test_records_that_the_guest_drops_give_no_wrong_name(profile, agent):
    stalled = f"kill -STOP {agent.pid}; taskset -c 0 sh -c 'for i in $(seq 6000); do /bin/true; done'; bin/beta 200; kill -CONT {agent.pid}"
    found = profile(f"bin/alpha 200; {stalled}; bin/alpha 4000")
    assert spinner_verdicts(found)["wrong"] == 0
    assert [s.symbol for s in found if s.symbol in ("spin_alpha", "spin_beta")][-1] == "spin_alpha"
    assert "dropped 0 records" not in profile.said


@pytest.mark.parametrize("trick", ["ln -s $PWD/secret", "ln $PWD/secret", "mkfifo"])
def test_a_user_cannot_have_another_file_read_as_a_perf_map(profile, trick):
    Path("secret").write_text("0 7fffffff SECRET\n")
    Path("secret").chmod(0o600)
    profile(f"sh -c 'echo $$ >pid; {trick} /tmp/perf-$$.map; exec {AS_NOBODY} bin/load jit 300'; touch secret")
    Path(f"/tmp/perf-{Path('pid').read_text().strip()}.map").unlink()
    assert f"/tmp/perf-{Path('pid').read_text().strip()}.map".encode() in Path("out/data").read_bytes()
    assert "perf-" not in subprocess.check_output(
        [AGENT.parents[1] / "host/virt-perf", "show", "capture"], text=True
    ).replace("virt-perf-", "")


@pytest.mark.skipif(not Path("/dev/fuse").exists(), reason="no FUSE")
def test_a_user_whose_process_blocks_in_the_kernel_costs_only_its_own_names(profile):
    with subprocess.Popen(["bin/stall", "home"], stdout=subprocess.PIPE) as stall:
        try:
            assert stall.stdout.readline() == b"stalled\n"
            found = profile("bin/alpha 200; setpriv --reuid=1 bin/beta 200")
        finally:
            stall.kill()
    assert (functions(found, "alpha"), functions(found, "beta")) == ({"spin_alpha"}, {"spin_beta"})
    assert "kept the agent waiting" in profile.said
    assert functions(profile(f"{AS_NOBODY} bin/beta 200"), "beta") == {"spin_beta"}
    assert "warning" not in profile.said


def test_a_damaged_program_costs_only_its_own_names(profile):
    program = bytearray(Path("bin/load").read_bytes())
    table = struct.unpack_from("<Q", program, 40)[0]
    program[table:] = b"\xff" * (len(program) - table)
    Path("bin/load").write_bytes(program)
    found = profile("bin/load chain 200; bin/alpha 200")
    assert functions(found, "load") == {generated_name(f"{programs()}/load", "chain_inner")}
    assert functions(found, "alpha") == {"spin_alpha"}


def test_the_agent_serves_only_what_it_announced_and_outlives_its_host(tool, agent):
    with socket.socket(socket.AF_UNIX) as host, host.makefile("rb") as answers:
        host.connect("vm.sock")
        requests = [
            (p.HELLO, b"\1\0"),
            (0x55, b"later"),
            (p.START, bytes(8)),
            (p.STOP, b""),
            (p.FETCH, b"\1\0\0\0\1"),
            (p.PING, bytes(8)),
        ]
        host.sendall(b"junk" + b"".join(p.frame(kind, 7, payload) for kind, payload in requests))
        kinds = []
        while p.PONG not in kinds or p.FETCHED not in kinds:
            kinds.append(p.read_frame(answers)[0])
        assert [kind for kind in dict.fromkeys(kinds) if kind not in (p.PROGRESS, p.FETCHED)] == [
            p.WELCOME,
            p.CPUS,
            p.OS_RELEASE,
            p.KALLSYMS,
            p.KERNEL,
            p.STARTED,
            p.HEARTBEAT,
            p.STOPPED,
            p.PONG,
        ]
        host.sendall(p.frame(p.HELLO, 8, b"\1\0") + p.frame(p.START, 8, bytes(8)))
        assert answers.read(1000)
    tool("capture --socket vm.sock --duration 0 -o capture")
    assert AGENT.stat().st_size <= 2_500_000 or "VIRT_PERF_BUILD" in os.environ


@pytest.mark.parametrize("agent", ["5.4", "4.3"], indirect=True)
def test_an_old_kernel_still_gives_programs_and_stacks(profile):
    found = profile("bin/alpha 500", "--guest-stacks")
    assert_spinners_are_named([s for s in found if s.event != "guest-stacks"])
    assert any(s.event == "guest-stacks" and s.symbol == "spin_alpha" for s in found)


@pytest.mark.parametrize("agent", ["4.1", "3.10"], indirect=True)
def test_an_older_one_gives_its_kernel_and_says_why(tool, agent):
    assert "only its kernel is named" in tool("capture --socket vm.sock --duration 0.5 -o capture").stderr
    assert " T _stext\n" in tool("show capture --kallsyms vm").stdout
