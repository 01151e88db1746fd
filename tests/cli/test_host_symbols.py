"""A profile directory holds the host's symbols, and no report shows those of another machine."""

import os
import shutil
import struct
import subprocess
from pathlib import Path

import pytest

from support import folded, judge
from support import perfdata as pd

TEXT, SIZE, MODULE = 0xFFFFFFFF81000000, 0x4000, 0xFFFFFFFFC0100000
MMAP_BUILD_ID = 1 << 14


def kallsyms(text=TEXT, size=SIZE):
    core = {0: "T _text", 0x1000: "T schedule", 0x2000: "t vcpu_run", size: "T _etext", 0x9000: "D _edata"}
    lines = [f"{text + offset:x} {name}" for offset, name in core.items()]
    return "\n".join([*lines, f"{MODULE:x} t svm_exit\t[kvm_amd]", f"{MODULE + 0x100:x} t svm_last\t[kvm_amd]", ""])


def other_host(build_id=b""):
    """Its kernel lies where this machine's may."""
    recording = pd.Recording()
    for start, size, offset, name in (
        (TEXT, SIZE, TEXT, "[kernel.kallsyms]_text"),
        (MODULE, 0x1000, 0, "/lib/modules/9.9/kvm-amd.ko.xz"),
    ):
        identity = struct.pack("<I20sII", 20, build_id, 0, 0) if build_id and offset else b""
        body = struct.pack("<iIQQQ", -1, 0, start, size, offset) + identity + pd.padded(name)
        kind, misc = (pd.MMAP2, pd.KERNEL | MMAP_BUILD_ID) if identity else (pd.MMAP, pd.KERNEL)
        recording.records.append(pd.record(kind, misc, body + recording.trailer(0, 0, 0)))
    recording.comm(9, 9, "qemu")
    for time, ip in enumerate((TEXT + 0x1010, TEXT + 0x2010, MODULE + 0x10), 100):
        recording.sample(ip, time, 9, 9, pd.KERNEL)
    return recording


def leaves(tool, profile):
    return {stack.rsplit(";", 1)[1] for stack in folded.by_tool(tool, profile)}


def test_given_symbols_travel_with_the_profile(tool, perf):
    other_host().save(Path("in.data"))
    Path("kallsyms").write_text(kallsyms().replace("\n", "\r\n"))
    tool("inject -i in.data -o first --kallsyms kallsyms")
    Path("kallsyms").unlink()
    tool("inject -i first -o out")
    assert judge.names("out", perf=perf) == ["schedule", "vcpu_run", "svm_exit"]
    assert leaves(tool, "out") == leaves(tool, "out/data") == {"schedule", "vcpu_run", "svm_exit"}


def test_another_boots_symbols_name_the_kernel_and_no_module(tool, perf):
    other_host().save(Path("in.data"))
    Path("kallsyms").write_text(kallsyms(TEXT + 0x600000))
    tool("inject -i in.data -o out --kallsyms kallsyms")
    assert judge.names("out", perf=perf) == ["schedule", "vcpu_run", "[unknown]"]
    assert leaves(tool, "out") == {"schedule", "vcpu_run", "[kvm_amd]"}


def test_symbols_that_cannot_be_the_hosts_are_refused(tool):
    recording = other_host()
    recording.save(Path("in.data"))
    Path("larger").write_text(kallsyms(size=SIZE + 16))
    Path("hidden").write_text("0000000000000000 T _text\n")
    tool.fails("inject -i in.data -o out --kallsyms larger", "larger is of another kernel")
    tool.fails("inject -i in.data -o out --kallsyms hidden", "hidden has no address for _text", "as root")
    tool.fails("inject -i in.data -o out --kallsyms absent", "cannot read absent")
    assert not Path("out").exists()
    assert "only in a directory" in tool("inject -i in.data -o file --single-file --kallsyms larger").stderr
    assert "of another kernel" in tool("inject -i - -o out --kallsyms larger", data=recording.as_pipe()).stderr
    assert len(judge.samples("out")) == 3


@pytest.mark.parametrize("build_id", [b"", b"x" * 20])
def test_this_machines_symbols_do_not_name_another_host(tool, perf, build_id):
    other_host(build_id).save(Path("in.data"))
    said = tool("inject -i in.data -o out").stderr
    assert "--kallsyms" in said
    assert ("perf will wrongly show" in said) == (not build_id)
    assert leaves(tool, "in.data") == leaves(tool, "out") == {"[kernel.kallsyms]", "[kvm_amd]"}
    if build_id:
        assert set(judge.names("out", perf=perf)) == {"[unknown]"}
    Path("kallsyms").write_text(kallsyms())
    tool("inject -i out -o mended --kallsyms kallsyms")
    assert "vcpu_run" in leaves(tool, "mended")


LIBRARY = "volatile long sink; void NAME(void (*then)(void)) { then(); sink++; }"
PROGRAM = """
#include <unistd.h>
void caller(void (*)(void));
static void NAME(void) { for (volatile long i = 0; i < 200000; i++); for (int i = 0; i < 1000; i++) getppid(); }
int main(void) { for (int i = 0; i < 100; i++) caller(NAME); }
"""


def build(library_name, program_name, build_id):
    for source, options in (
        (
            LIBRARY,
            ["-shared", "-fPIC", f"-DNAME={library_name}", f"-Wl,--defsym=caller={library_name}", "-o", "libcaller.so"],
        ),
        (PROGRAM, [f"-DNAME={program_name}", "-xnone", Path("libcaller.so").resolve(), "-o", "app"]),
    ):
        command = ["cc", "-fno-omit-frame-pointer", f"-Wl,--build-id={build_id}", "-xc", "-", *options]
        subprocess.run(command, input=source, text=True, check=True)


def append_records(path, extra):
    data = Path(path).read_bytes()
    start, size = struct.unpack_from("<QQ", data, 40)
    tail, features = bytearray(data[start + size :]), int.from_bytes(data[72:104], "little").bit_count()
    for at in range(0, 16 * features, 16):
        struct.pack_into("<Q", tail, at, struct.unpack_from("<Q", tail, at)[0] + len(extra))
    Path(path).write_bytes(data[:48] + pd.words(size + len(extra)) + data[56 : start + size] + extra + tail)


@pytest.mark.usefixtures("_can_record")
@pytest.mark.parametrize(
    ("options", "build_id", "large"),
    [("", "uuid", True), ("-B", "uuid", False), ("--buildid-mmap", "uuid", False), ("", "none", False)],
)
def test_the_hosts_programs_keep_their_names_when_others_take_their_place(tool, options, build_id, large):
    build("right_caller", "right_leaf", build_id)
    judge.run_perf("record", "-g", "-N", "-e", "cpu-clock", "-F", 2000, *options.split(), "-o", "in.data", "./app")
    if large:
        # From this size on, a thread saves the symbols.
        records = pd.records_of(Path("in.data").read_bytes())
        samples = b"".join(pd.record(*record) for record in records if record[0] == pd.SAMPLE)
        append_records("in.data", samples * ((17 << 20) // len(samples)))
    tool("inject -i in.data -o out")
    before = folded.by_tool(tool, "out")
    assert any(stack.endswith(("main;right_caller;right_leaf", "main;caller;right_leaf")) for stack in before)
    assert any("do_syscall_64" in stack for stack in before)
    assert " do_syscall_64\n" in Path("out/kcore_dir/kallsyms").read_text()

    build("wrong_caller", "wrong_leaf", build_id)
    shutil.copytree("out", "copy", symlinks=True)
    assert folded.by_tool(tool, "copy/data") == before
    assert not [stack for stack in folded.by_tool(tool, "in.data") if "wrong" in stack or "right" in stack]
    if build_id != "none" and not large:
        (stacks,) = folded.by_perf("copy", root="copy").values()
        assert stacks == before
        assert "wrong" not in judge.run_perf("script", "-i", "copy")
        assert "right_leaf" in judge.names("copy", portable=True)


@pytest.mark.usefixtures("_can_record")
def test_a_vdso_without_a_recorded_build_id_keeps_its_names(tool):
    source = "#include <time.h>\nint main(void) { for (long i = 0; i < 20000000; i++) time(0); }"
    subprocess.run(["cc", "-xc", "-", "-o", "app"], input=source, text=True, check=True)
    judge.run_perf("record", "-B", "-N", "-e", "cpu-clock", "-o", "in.data", "./app")
    tool("inject -i in.data -o out")
    before = [sample.symbol for sample in judge.samples("in.data") if sample.file == "[vdso]"]
    assert before
    for portable in (False, True):
        assert [s.symbol for s in judge.samples("out", portable=portable) if s.file == "[vdso]"] == before


@pytest.mark.usefixtures("_can_record")
def test_a_perf_map_of_the_host_travels_too(tool):
    judge.run_perf("record", "-e", "cpu-clock", "-o", "in.data", "true")
    data, pid = Path("in.data").read_bytes(), os.getpid()
    jit = pd.Recording(pd.IP | pd.TID | pd.TIME | pd.PERIOD)
    assert struct.unpack_from("<Q", data, struct.unpack_from("<Q", data, 24)[0] + 24)[0] == jit.type
    body = struct.pack("<IIQQQ", pid, pid, 0x10000, 0x1000, 0x10000) + pd.padded("//anon") + jit.trailer(pid, pid, 0)
    jit.records.append(pd.record(pd.MMAP, pd.USER, body))
    jit.sample(0x10010, 1 << 62, pid, pid, pd.USER)
    append_records("in.data", b"".join(jit.records))
    perf_map = Path(f"/tmp/perf-{pid}.map")
    perf_map.write_text("10000 100 jitted\n")
    try:
        tool("inject -i in.data -o out")
        os.utime("in.data", (1000, 1000))
        assert "jitted" not in leaves(tool, "in.data"), "that recording is older than this boot"
    finally:
        perf_map.unlink()
    assert "jitted" in leaves(tool, "out")
