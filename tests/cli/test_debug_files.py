"""Stripped programs get their names from debug files on the host, at once or later."""

import os
import re
import resource
import shutil
import struct
import subprocess
import tarfile
from pathlib import Path

import pytest

from support import judge, perfdata
from support import protocol as p
from support.examples import guest
from support.host_trace import Host
from support.paths import ROOT
from support.tool import Tool

BASE = 0x7F0000000000
SOURCE = "".join(f"static int {name}(int n) {{ return n * {i + 3}; }}\n" for i, name in enumerate(("hot", "warm")))
SOURCE += "int main(int n, char **v) { return hot(n) + warm(n); }\n"
REAL = ["hot", "hot", "hot", "warm", "main"]
INJECT = "inject -i in.data --capture capture"


class Program:
    """A real program and its debug file, and what an agent says of it once it is stripped."""

    def __init__(self, folder):
        self.folder = folder
        (folder / "app.c").write_text(SOURCE)
        script = """cc -g -Wl,--build-id app.c -o full; objcopy --only-keep-debug full app.debug; strip full -o app
            cc -g -O1 -Wl,--build-id app.c -o other; readelf -nlW full; nm -nS full"""
        facts = subprocess.check_output(["sh", "-ec", script], cwd=folder, text=True)
        self.id = re.search(r"Build ID: (\w+)", facts)[1]
        offset, address, size = re.search(r"LOAD +(\w+) (\w+) \w+ (\w+) \w+ R E", facts).groups()
        self.segment = [int(number, 16) for number in (address, offset, size)]
        found = re.findall(r"(\w+) (\w+) [tT] (hot|warm|main)\n", facts)
        self.functions = {name: (int(start, 16), int(size, 16)) for start, size, name in found}
        self.generated = [f"fun_{self.functions[name][0]:x}" for name in REAL[:-1]] + ["main"]

    def table(self):
        table, last = b"\x14" + bytes.fromhex(self.id) + b"\1\1" + p.varints(*self.segment), 0
        for name, (start, size) in self.functions.items():
            table += p.varints(start - last, size) + p.text(name * (name == "main"))
            last = start
        return table

    def record(self, *messages, sent=True, whole=False):
        """Writes in.data and capture. Each function is hit often, so that the injector's fast path counts too."""
        answer = [(p.SYMBOLS, self.table()), *[(p.BINARY, (self.folder / "app").read_bytes())] * whole]
        running = [
            p.file(1, "/bin/app", bytes.fromhex(self.id)),
            p.task(p.EXEC, 10, 5, "app"),
            p.task(p.MAP, 10, 5, file=1, start=BASE + self.segment[0], size=0x1000, offset=self.segment[1]),
            *[*answer, (p.FETCHED, struct.pack("<IB", 1, whole))] * sent,
        ]
        Path("capture").write_bytes(p.capture_file(guest(*running, p.switches(0, (100, 5)), *messages)))
        recording = perfdata.Recording()
        for i, name in enumerate(REAL):
            recording.sample(BASE + self.functions[name][0] + i, 1000 + i, 100, mode=perfdata.GUEST_USER)
        recording.save(Path("in.data"))

    def put(self, name, path):
        path = Path(path.format(id=self.id, split=f"{self.id[:2]}/{self.id[2:]}"))
        path.parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(self.folder / name, path)
        return path


@pytest.fixture(scope="module")
def app(tmp_path_factory):
    return Program(tmp_path_factory.mktemp("app"))


def tree(path):
    return {file: file.read_bytes() for file in [Path(path), *Path(path).rglob("*")] if file.is_file()}


def test_the_summary_counts_generated_names_apart_and_its_remedy_works(tool, app):
    app.record(p.os_release("debian"))
    said = tool(f"{INJECT} -o 'my profile'").stderr
    assert "4 of the named are in functions without a symbol" in said
    assert re.search(rf" 4  /bin/app, build-id {app.id}\n", said)
    assert "DEBUGINFOD_URLS=https://debuginfod.debian.net virt-perf inject -i 'my profile'\n" in said
    app.put("app.debug", "DIR/app.debug")
    tool(re.search("into DIR, and run: virt-perf (.*)", said)[1])
    assert judge.names("my profile") == REAL


def test_the_costliest_files_come_first(tool):
    recording, messages = perfdata.Recording(), [p.task(p.EXEC, 10, 5, "app"), p.switches(0, (100, 5))]
    for n in range(1, 8):
        messages += [p.file(n, f"/lib/{n}.so"), p.task(p.MAP, 10, 5, file=n, start=n << 20, size=4096, offset=4096)]
        messages += p.symbols(n, ["named" * (n == 7)])
        for i in range(n):
            recording.sample((n << 20) + 0x100 * (i % 2) * (n != 7), 1000 + 10 * n + i, 100, mode=perfdata.GUEST_USER)
    Path("capture").write_bytes(p.capture_file(guest(*messages)))
    recording.save(Path("in.data"))
    said = tool(f"{INJECT} -o out").stderr
    assert re.findall(r"(\d)  /lib/(\d).so, no build-id", said) == [(n, n) for n in "65432"]
    assert "6 such files in all" in said
    assert "--debug-dir" not in said
    assert "1  /lib/1.so" in tool(f"{INJECT} -o out -v").stderr


@pytest.mark.parametrize(
    ("release", "server", "packages"),
    [
        (("fedora",), "debuginfod.fedoraproject.org", "-debuginfo packages"),
        (("rocky", "rhel centos fedora"), None, "-debuginfo packages"),
        (("kali", "debian"), None, "-dbgsym packages"),
        (("https://guest.invalid/" + "x" * 500, "https://guest.invalid debian.invalid"), None, "debug packages"),
        (None, None, "debug packages"),
    ],
)
def test_the_remedy_comes_from_the_hosts_table(tool, app, release, server, packages):
    app.record(*([p.os_release(*release)] if release else []))
    said = tool(f"{INJECT} -o out -v").stderr
    assert re.findall(r"https://(\S+)", said) == [server] * bool(server)
    assert f"unpack their {packages}" in said
    assert "invalid" not in said + tool("show capture").stdout


@pytest.mark.parametrize(
    "place", [".build-id/{split}.debug", "usr/lib/debug/.build-id/{split}.debug", "{id}/debuginfo", "any/where/x"]
)
def test_a_debug_dir_is_searched_by_build_id(tool, app, place):
    app.record()
    app.put("other", "first/app.debug")
    app.put("app", "first/app")
    os.mkfifo("first/fifo")
    Path("first/loop").symlink_to(".")
    app.put("app.debug", f"second/{place}")
    said = tool(f"{INJECT} -o out --debug-dir first --debug-dir second").stderr
    assert judge.names("out") == REAL
    assert "warning" not in said
    assert "lack a real name" not in said


@pytest.mark.parametrize("layout", ["", "--single-file", "--compress"])
def test_a_finished_profile_is_named_again(tool, app, perf, layout):
    app.record()
    tool(f"{INJECT} -o out {layout}")
    before = judge.samples("out", perf=perf)
    assert [s.symbol for s in before] == app.generated
    app.put("app.debug", "dir/app.debug")
    Path("in.data").unlink()
    Path("capture").unlink()
    assert "/bin/app: " in tool("inject -i out --debug-dir dir").stderr
    assert judge.samples("out", perf=perf) == [s._replace(symbol=name) for s, name in zip(before, REAL, strict=True)]
    assert judge.samples("out.old", perf=perf) == before
    assert Path("out").is_file() == (layout == "--single-file")


def test_exits_and_joined_stacks_are_named_again_too(tool, app):
    app.record()
    host, vcpu = Host(), (100, 101)
    for time, name in ((10, "hot"), (20, "warm")):
        ip = BASE + app.functions[name][0] + 1
        host.sample(time, vcpu, ip=ip, mode=perfdata.GUEST_USER)
        host.exit(time + 1, vcpu, "cpuid", ip)
        host.sample(time + 2, vcpu)
        host.enter(time + 3, vcpu)
    host.save("in.data")
    reports = ("exits --json", "exits --json --time 0%-100%", "export --format folded --joined")
    tool(f"{INJECT} -o perf.data")
    assert all(app.generated[0] in tool(report).stdout for report in reports)
    app.put("app.debug", "dir/app.debug")
    tool("inject -i perf.data --debug-dir dir")
    tool(f"{INJECT} -o at-once --debug-dir dir")
    for report in reports:
        assert tool(report).stdout == tool(f"{report} -i at-once").stdout
    assert "web;app;warm;[exit cpuid];" in tool(reports[-1]).stdout


def test_naming_later_gives_the_profile_that_naming_at_once_gives(tool, app):
    """The programs of --fetch-binaries come along, and the profile needs nothing from this machine."""
    app.record(whole=True)
    app.put("app.debug", "dir/app.debug")
    tool(f"{INJECT} -o at-once --debug-dir dir")
    tool(f"{INJECT} -o later")
    Path("link").symlink_to("later")
    shutil.rmtree("home/.debug")
    tool("inject -i link/data --debug-dir dir")
    assert list(dict(sorted(tree("later").items())).values()) == list(dict(sorted(tree("at-once").items())).values())
    assert "%eax" in judge.run_perf("annotate", "-i", "later", "--stdio", "warm")
    kept = tree("later") | tree("later.old")
    assert "is left as it is" in tool("inject -i later --debug-dir dir").stderr
    assert tree("later") | tree("later.old") == kept


def test_a_program_that_the_guest_did_not_send_takes_a_copy_of_itself(tool, app):
    app.record(sent=False)
    assert f"5  /bin/app, build-id {app.id}" in tool(f"{INJECT} -o out").stderr
    app.put("app.debug", "dir/app.debug")
    assert "a copy of it is needed too" in tool("inject -i out --debug-dir dir").stderr
    assert set(judge.names("out")) == {"[unknown]"}
    app.put("app", "dir/bin/app")
    tool("inject -i out -o later --debug-dir dir")
    tool(f"{INJECT} -o at-once --debug-dir dir")
    assert judge.names("later") == judge.names("at-once") == REAL


@pytest.mark.parametrize(
    ("damage", "reason"),
    [
        ("truncate -s 2000 $0", "damaged"),
        ("echo text >$0", "not an ELF file"),
        ("cp $1/other $0", "another build"),
        ("rm $0; mkfifo $0", "not a regular file"),
        ("ln -sf nowhere $0", "No such file"),
    ],
)
def test_a_debug_file_that_cannot_be_used_is_named(tool, app, damage, reason):
    app.record()
    path = app.put("app.debug", "dir/.build-id/{split}.debug")
    subprocess.run(["sh", "-ec", damage, path, app.folder], check=True)
    for command in (f"{INJECT} -o out", "inject -i out"):
        said = tool(f"{command} --debug-dir dir").stderr
        assert re.search(f"/bin/app gets no further names: the debug file {path} cannot be used: .*{reason}", said)
    assert judge.names("out") == app.generated


def test_a_file_that_may_not_be_read_is_named(app, here):
    app.record()
    app.put("app.debug", "dir/secret.debug").chmod(0)
    powerless = Tool(prefix=["setpriv", "--bounding-set=-dac_override,-dac_read_search"] * (os.geteuid() == 0))
    said = powerless(f"{INJECT} -o out --debug-dir dir").stderr
    assert "dir/secret.debug under --debug-dir cannot be read: Permission denied" in said


def test_a_failure_leaves_the_profile_as_it_was(tool, app):
    app.record()
    tool(f"{INJECT} -o out")
    tool(f"{INJECT} -o file --single-file")
    app.put("app.debug", "dir/app.debug")
    shutil.rmtree("home/.debug")
    before = tree(".")
    tool.fails("inject -i file --debug-dir dir", "/bin/app", "cannot be named again")
    tool.fails("inject -i out --debug-dir missing", "--debug-dir missing")
    tool.fails("inject -i in.data --debug-dir dir", "no guest names yet", status=2)
    tool.fails("inject -i out", "--debug-dir", status=2)
    tool.fails("inject -i out --debug-dir dir", "too large", limits={resource.RLIMIT_FSIZE: 600})
    assert tree(".") == before


def test_a_profile_of_the_first_release_gets_a_clear_message(tool):
    with tarfile.open(ROOT / "tests/release/v1/recording.tar.xz") as archive:
        archive.extractall()
    before = tree("profile")
    tool.fails("inject -i profile --debug-dir home", "kept no build-ids", "inject the raw recording")
    assert tree("profile") == before
    assert "kept no build-ids" in tool("inject -i profile -o copy --debug-dir home").stderr


def test_a_fetched_program_tells_its_build_where_its_symbol_file_does_not(tool, app):
    """That is how the first release stored --fetch-binaries."""
    app.record(whole=True)
    tool(f"{INJECT} -o out")
    (symbols,) = Path("out/.debug/virt-perf").glob("*/debug")
    assert b".virt_perf.build" in symbols.read_bytes()
    symbols.write_bytes(symbols.read_bytes().replace(b".virt_perf.build", b".something.other"))
    app.put("app.debug", "dir/app.debug")
    tool("inject -i out --debug-dir dir")
    assert judge.names("out") == REAL
