"""seeds.py DIRECTORY: writes starting inputs for each fuzz target."""

import base64
import json
import lzma
import struct
import subprocess
import sys
import tempfile
from pathlib import Path

from support import examples, perfdata
from support import protocol as p


def conversation():
    return examples.guest(
        *examples.program(5, "nginx", 1, ["main", "parse"]),
        p.task(p.FORK, 20, 6, parent=5),
        p.task(p.COMM, 30, 6, "worker"),
        p.task(p.KSYMBOL_ADD, 40, name="bpf_prog_x", start=examples.BPF + 0x1000, size=64),
        p.switches(0, (100, 5), (900, 6), (2000, 0)),
        p.stack(500, 5, examples.TEXT, examples.PROGRAM),
        *p.snapshot(examples.module_lines("other"), 600),
        p.task(p.RESET, 3000),
        p.welcome(5, "boot-2"),
        p.clock(5, 5000),
        stack_period=1000,
    )


def recordings(scratch):
    for sample_type in (perfdata.USUAL, perfdata.IP | perfdata.TID | perfdata.TIME):
        recording = examples.kernel_recording(sample_type=sample_type)
        recording.comm(100, 101, "CPU 0/KVM")
        recording.switch(5, (100, 101), (7, 7))
        yield from (recording.as_file(), recording.as_pipe())
    variants = (
        ["-z"],
        ["--call-graph=dwarf,64"],
        ["-e", "{cpu-clock,cs}:S"],
        ["-e", "kvm:kvm_exit", "-e", "kvm:kvm_entry"],
    )
    for options in variants:
        output = scratch / "perf.data"
        command = ["perf", "record", "-qN", "--synth=no", "--no-bpf-event", *options, "-o", output, "true"]
        if subprocess.run(command, capture_output=True, check=False).returncode == 0:
            yield output.read_bytes()


def programs(scratch):
    (scratch / "a.c").write_text("static int hidden(void) { return 1; } int shown(void) { return hidden(); }")
    subprocess.run(
        "cc -shared -nostdlib -Wl,--build-id,-z,noseparate-code,-z,norelro a.c -o a",
        shell=True,
        cwd=scratch,
        check=True,
    )
    whole = (scratch / "a").read_bytes()
    (scratch / "mini").write_bytes(lzma.compress(whole, preset=0))
    subprocess.run(
        "objcopy -S --add-gnu-debuglink=a --add-section .gnu_debugdata=mini a b", shell=True, cwd=scratch, check=True
    )
    without_sections = whole[:40] + bytes(8) + whole[48:60] + bytes(4) + whole[64:]
    return [whole, (scratch / "b").read_bytes(), without_sections, *callers(scratch), *go_programs(scratch)]


def callers(scratch):
    """Libraries with each kind of PLT stub, for the architectures whose compiler is installed."""
    (scratch / "c.c").write_text(
        "int lazy(void), taken(void); static void *pick(void) { return taken; }"
        'static int indirect(void) __attribute__((ifunc("pick")));'
        "int all(void) { return lazy() + taken() + indirect(); }"
    )
    for compiler in ("cc", "cc -Wl,-z,ibtplt", "cc -m32", "cc -m32 -Wl,-z,ibtplt", "aarch64-linux-gnu-gcc"):
        command = f"{compiler} -shared -fPIC -nostdlib -Wl,-z,noseparate-code,-z,norelro c.c -o c"
        if subprocess.run(command, shell=True, cwd=scratch, capture_output=True, check=False).returncode == 0:
            yield (scratch / "c").read_bytes()


def go_programs(scratch):
    """The library "b", with a table of one Go function in the oldest and in the newest form."""
    oldest = struct.pack("<I2xBB5QI", 0xFFFFFFFB, 1, 8, 1, 0x100, 40, 0x110, 0x100, 52)
    newest = struct.pack("<I2xBB8Q5I", 0xFFFFFFF1, 1, 8, 1, 0, 0x100, 92, 0, 0, 0, 72, 0, 12, 16, 0, 0)
    for table in (oldest, newest):
        (scratch / "table").write_bytes(table + b"main.hot\0")
        subprocess.run(["objcopy", "--add-section", ".gopclntab=table", "b", "go"], cwd=scratch, check=True)
        yield (scratch / "go").read_bytes()


def unwind_inputs(scratch):
    """Libraries with frames of each kind, with and without a search table, and a jitdump."""
    (scratch / "d.c").write_text(
        "int far(char *); int varying(int n) { _Alignas(64) char a[64]; return far(a) + far(__builtin_alloca(n)); }"
        'int outer(int n) { __asm__(".cfi_signal_frame"); return varying(n) + varying(1); }'
    )
    for compiler in ("cc", "cc -Wl,--no-eh-frame-hdr", "cc -m32", "aarch64-linux-gnu-gcc -Wl,-z,max-page-size=16"):
        command = f"{compiler} -O2 -s -shared -fPIC -nostdlib -Wl,-z,noseparate-code,-z,norelro d.c -o d"
        if subprocess.run(command, shell=True, cwd=scratch, capture_output=True, check=False).returncode == 0:
            yield (scratch / "d").read_bytes()
    yield from go_programs(scratch)
    eh_frame = bytes.fromhex(
        "14000000 00000000 01 7a5200 01 78 10 01 1b 0c0708 9001 0000 10000000 1c000000 e0efffff 00100000 00 44 0e20"
    )
    records = (
        (4, struct.pack("<3Q", len(eh_frame), 0, 0) + eh_frame),
        (0, struct.pack("<5Q", 0, 0, 0x1000, 0x1000, 0)),
        (1, struct.pack("<6Q", 0, 0, 0x1000, 0x1100, 0x1000, 0)),
    )
    dump = b"".join(struct.pack("<IIQ", kind, 16 + len(body), 0) + body for kind, body in records)
    yield struct.pack("<3I28x", 0x4A695444, 1, 40) + dump


def jitdumps():
    """Two loads and a move, whole and ending inside a record."""
    dump = struct.pack("<6I2Q", 0x4A695444, 1, 40, 62, 0, 1, 0, 0)
    for time, name in ((10, b"one\0"), (100, b"two\0")):
        dump += struct.pack("<IIQII4Q", 0, 64, time, 1, 1, 100, 100, 4, time) + name + b"code"
    dump += struct.pack("<IIQII5Q", 1, 64, 200, 1, 1, 164, 100, 164, 4, 100)
    return [dump, dump + b"\2", dump + b"\2\0"]


def qga_replies():
    def file(content):
        return [1000, {"count": len(content), "buf-b64": base64.b64encode(content.encode()).decode(), "eof": True}, {}]

    names = ["guest-file-open", "guest-file-read", "guest-file-close"]
    reading = [{"supported_commands": [{"name": name, "enabled": True} for name in names]}]
    for content in ("12.5 3", "boot", examples.MODULES, "", examples.kallsyms(), examples.MODULES, "", "", "6.1"):
        reading += file(content)
    running = [
        {},
        {"id": "debian"},
        {"pid": 5},
        {"exited": True, "exitcode": 1, "err-data": "L3J1bg=="},
    ]
    for replies in (reading, running):
        yield "".join(json.dumps({"return": reply}) + "\n" for reply in replies).encode()
    yield b'{"error": {"class": "CommandNotFound", "desc": "has been disabled"}}\n'


def write_seeds(directory):
    with tempfile.TemporaryDirectory() as scratch:
        seeds = {
            "frames": [p.capture_file(conversation()), bytes.fromhex("28b52ffd2003190000616263")],
            "capture": [b"".join(struct.pack("<HH", kind, len(body)) + body for kind, body in conversation())],
            "perfdata": list(recordings(Path(scratch))),
            "kallsyms": [
                (examples.MODULES + examples.kallsyms()).encode(),
                b"1000 20 jitted\n",
                examples.kallsyms().encode("utf-16"),
            ],
            "elf": programs(Path(scratch)),
            "unwind": list(unwind_inputs(Path(scratch))),
            "jitdump": jitdumps(),
            "memory": [bytes([choice]) for choice in (0, 9, 18, 35, 68, 109)]
            + [bytes([0, page, 0, 0, 8]) + bytes(range(1, 9)) for page in range(24)]
            + [struct.pack("<BBHQ", 255, page, 511, 0x403F3003) for page in range(12)],
            "qga": list(qga_replies()),
        }
    for target, inputs in seeds.items():
        (directory / target).mkdir(parents=True, exist_ok=True)
        for number, data in enumerate(inputs):
            (directory / target / f"seed-{number}").write_bytes(data)


if __name__ == "__main__":
    write_seeds(Path(sys.argv[1]))
