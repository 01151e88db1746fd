"""What the monitor deletes: its own oldest files, when they take too much room, and nothing else."""

import contextlib
import gzip
import shutil
import signal
import subprocess
import tarfile
from pathlib import Path

import pytest

from support import judge
from support.live_host import LiveAgent
from support.paths import ROOT
from support.tool import wait_until

MONITOR = "monitor -o kept --interval 0.25 --timeout 60 --after 0"


def start(tool, options=""):
    process = tool.start(f"{MONITOR} {options}")
    tool.until_said(process, "recording into")
    return process


def stop(tool, process):
    process.terminate()
    tool.finish(process)


def entries(folder="kept"):
    return {path.name for path in Path(folder).iterdir()}


def incident(tool, process):
    """Ends a monitor after a signal, and returns the profile that it has written."""
    before = entries()
    process.send_signal(signal.SIGUSR2)
    stop(tool, process)
    (name,) = entries() - before
    return name


def put(path, content=b"precious"):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_bytes(content)
    return Path(path)


def old_profile(name, size=1200 << 10):
    put(f"kept/{name}/data", b"PERFILE2".ljust(size))
    return name


def test_the_oldest_profiles_go_and_a_users_files_stay(tool, live_host):
    old_profile("perf-20200101-000000Z.data")
    old_profile("perf-20200102-000000Z.data.old")
    old_profile("perf-20200103-000000Z.data.partial-a1B2c3")
    stays = {old_profile(name) for name in ("perf-20200102-000000Z.data", "perf-mine.data", "perf-1-3Z.data")}
    users = ["perf-1-1Z.data", "perf-1-2Z.data/data", "perf-1-3Z.data/notes", "unsaved/ring/notes"]
    users += ["perf-1-4Z.data.partial-backup", "perf-1-5Z.data.partial-backup/notes"]
    for name in users:
        put(f"kept/{name}")
    Path("kept/perf-1-6Z.data").symlink_to("perf-mine.data")
    new = incident(tool, start(tool, "--profiles-size 2M"))
    assert entries() == stays | {new, "perf-1-6Z.data"} | {name.split("/")[0] for name in users}
    assert all(Path("kept", name).read_text() == "precious" for name in users)


def test_a_clock_that_was_set_back_costs_no_new_profile(tool, live_host):
    old_profile("perf-20990101-000000Z.data")
    Path("kept", incident(tool, start(tool))).rename("kept/perf-20980101-000000Z.data")
    put("kept/perf-20980101-000000Z.data/data.1", bytes(1200 << 10))
    first = incident(tool, start(tool, "--profiles-size 2M"))
    assert entries() == {"perf-20980101-000000Z.data", first}
    second = incident(tool, start(tool, "--profiles-size 1M"))
    assert entries() == {first, second}


def test_what_version_0_2_has_left_is_saved_and_pruned(tool, live_host):
    with tarfile.open(ROOT / "tests/release/v0.2/arm64.tar.xz") as archive:
        archive.extractall("release")
    Path("release/monitor").rename("kept")
    shutil.copytree("kept/ring", "kept/unsaved/ring")
    Path("release/profile").rename("kept/perf-20200101-000000Z.data")
    put("kept/perf-20200101-000000Z.data/data.1", bytes(2 << 20))
    stop(tool, start(tool, "--profiles-size 1M"))
    (recovered,) = entries() - {"unsaved"}
    assert "spin_alpha" in judge.names(f"kept/{recovered}")
    tool("monitor -o kept/unsaved --save out")


def test_rings_that_give_no_profile_neither_block_the_start_nor_pile_up(tool, live_host):
    put("kept/unsaved/notes")
    for _ in range(3):
        process = start(tool, "--profiles-size 1M")
        process.kill()
        process.wait()
        put("kept/ring/header", bytes(1 << 20))
    stop(tool, start(tool, "--profiles-size 1M"))
    assert len(entries()) == 2
    assert entries("kept/unsaved") == {"notes"}


@pytest.fixture
def small_disk(here):
    """Makes `kept` a disk of 32M, which goes with the process that has mounted it."""
    Path("disk").mkdir()
    script = "mount -t tmpfs -o size=32M none disk && cd disk && echo && read -r _"
    with subprocess.Popen(
        ["unshare", "-rm", "sh", "-c", script], stdin=subprocess.PIPE, stdout=subprocess.PIPE
    ) as holder:
        if not holder.stdout.readline():
            pytest.skip("this user may not mount a tmpfs")
        Path("kept").symlink_to(f"/proc/{holder.pid}/cwd")
        yield


def fill_disk():
    with contextlib.suppress(OSError), Path("kept/filler").open("wb", buffering=0) as filler:
        for _ in range(64 << 4):
            filler.write(bytes(1 << 16))


@pytest.mark.usefixtures("small_disk")
@pytest.mark.parametrize("while_it_runs", [False, True])
def test_old_profiles_make_room_on_a_full_disk(tool, live_host, while_it_runs):
    old = [old_profile(f"perf-2020010{day}-000000Z.data", 3 << 20) for day in range(1, 9)]
    process = while_it_runs and start(tool)
    if process:
        process.send_signal(signal.SIGSTOP)
    fill_disk()
    process = process or start(tool)
    process.send_signal(signal.SIGCONT)
    process.send_signal(signal.SIGUSR2)
    tool.until_said(process, "wrote")
    stop(tool, process)
    assert old[0] not in entries()
    assert entries() > {*old[4:], "filler"}
    assert judge.samples(max(Path("kept").glob("perf-*")))


def test_symbols_leave_perfs_cache_with_the_last_profile_that_uses_them(tool, live_host):
    web = live_host.add("web")

    def profile_of(program):
        web.agent.fetched.clear()
        web.agent.run = lambda _: LiveAgent.run(web.agent, program)
        process = start(tool, f"{live_host.targets} --profiles-size 1M")
        wait_until(lambda: web.agent.fetched)
        web.agent.tell()
        profile = Path("kept", incident(tool, process))
        put(profile / "data.1", b"")
        return profile

    def make_large(profile):
        put(profile / "data.1", bytes(2 << 20))
        return entries(profile / ".debug/virt-perf")

    of_app = make_large(profile_of("app"))
    renamed = profile_of("other").rename("renamed")
    assert not (of_app - entries(renamed / ".debug/virt-perf")) & entries("home/.debug/virt-perf")
    assert all(link.exists() for link in Path("home/.debug/.build-id").glob("*/*"))
    make_large(profile_of("other"))
    last = profile_of("app")
    assert entries() == {last.name}
    (renamed / "data.1").unlink()
    assert "other_work" in judge.names(renamed)


@pytest.mark.parametrize("name", ["notes", "ring.json", "ring.json.bak", "header", "1.records"])
def test_a_users_directory_called_ring_is_spared(tool, live_host, name):
    precious = put(f"kept/ring/{name}", b'{"version": 1, "rows": [{}]}')
    tool.fails(MONITOR, "holds files that are not a monitor's")
    assert precious.exists()


def test_only_the_rings_own_files_go_with_it(tool, live_host):
    Path("kept/ring").mkdir(parents=True)
    stop(tool, start(tool))
    assert entries("kept/ring") == set()
    process = start(tool)
    precious = put("kept/ring/notes")
    stop(tool, process)
    stop(tool, start(tool))
    assert precious.exists()


def test_a_users_file_is_not_taken_for_the_metrics(tool, live_host):
    precious = put("notes")
    tool.fails(f"{MONITOR} --metrics notes", "something other than a monitor's metrics")
    process = start(tool, "--metrics m.prom")
    wait_until(Path("m.prom").exists)

    # A second monitor that cannot start leaves those of the first, which is held still meanwhile.
    process.send_signal(signal.SIGSTOP)
    tool.fails(f"{MONITOR} -o other --metrics m.prom --socket absent.sock", "absent.sock")
    assert Path("m.prom").exists()
    process.kill()
    process.wait()

    # The directory is away while the file is replaced, so that no write is under way.
    Path("metrics").mkdir()
    left = Path("m.prom").rename("metrics/m.prom").read_text()
    process = start(tool, "-o other --metrics metrics/m.prom")
    wait_until(lambda: Path("metrics/m.prom").read_text() != left)
    Path("metrics").rename("away")
    tool.until_said(process, "each interval tries again")
    precious.rename("away/m.prom")
    Path("away").rename("metrics")
    stop(tool, process)
    assert Path("metrics/m.prom").read_text() == "precious"


def test_the_oldest_pprof_files_go_whatever_the_clock_does(tool, live_host):
    future = [put(f"spool/cpu-20990101-000000.{ms:03}Z.pb.gz", gzip.compress(b"")) for ms in range(1000)]
    precious = put("spool/cpu-20200101-000000.000Z.pb.gz")
    stop(tool, start(tool, "--pprof-dir spool"))
    assert precious.exists()
    assert not future[0].exists()
    assert len(entries("spool")) == 1001


@pytest.mark.usefixtures("guest_files")
def test_a_users_file_is_not_taken_for_the_profile_before_last(tool):
    line = "inject -i in.data -o out --guestkallsyms kallsyms"
    put("out")
    tool(line)
    tool.fails(line, "out.old", "not a profile")
    assert Path("out.old").read_text() == "precious"
