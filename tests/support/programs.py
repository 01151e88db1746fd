"""Builds the programs with known answers."""

import functools
import shutil
import subprocess
import tempfile
from pathlib import Path

from support.paths import CACHE, ROOT

SOURCES = ROOT / "tests/programs"
# Each variant's function, and its linker's option for a build-id.
SPINNERS = {"alpha": "sha1", "beta": "md5", "jailed": "none"}


def compile_to(output, source, *options, compiler="cc"):
    """Another test process may be using the output, so it is replaced only if it differs."""
    with tempfile.TemporaryDirectory(dir=CACHE) as scratch:
        fresh = Path(scratch, output.name)
        command = [compiler, "-O0", "-D_GNU_SOURCE", "-fno-omit-frame-pointer", SOURCES / source, "-o", fresh, *options]
        subprocess.run(command, check=True)
        if not output.exists() or output.read_bytes() != fresh.read_bytes():
            shutil.move(fresh, output)


def build_spinners(folder, compiler="cc"):
    for slot, (name, build_id) in enumerate(SPINNERS.items()):
        names = [f"spin_{name}" if i == slot else f"never_runs_{i}" for i in range(3)]
        defines = [f"-D{macro}={value}" for macro, value in zip(("FIRST", "SECOND", "THIRD"), names, strict=True)]
        # Samples are judged by address, so these must not lie where other static programs do.
        # With separate code, the size of the build-id does not move the functions.
        linking = f"-Wl,--build-id={build_id},-Ttext-segment=0x5a00000,-z,separate-code"
        compile_to(folder / name, "spin.c", "-static", f"-DSLOT={slot}", *defines, linking, compiler=compiler)


@functools.cache
def programs():
    folder = CACHE / "known-programs"
    folder.mkdir(parents=True, exist_ok=True)
    build_spinners(folder)
    for name in ("one", "two"):
        compile_to(folder / f"lib{name}.so", "plugin.c", "-shared", "-fPIC", f"-DWORK=plugin_{name}", "-Wl,--build-id")
    compile_to(folder / "load", "load.c", "-pie", "-fPIE", "-Wl,--build-id")
    compile_to(folder / "old_kernel", "old_kernel.c")
    compile_to(folder / "knock", "knock.c")
    compile_to(folder / "hold_keys", "hold_keys.c", "-static")
    compile_to(folder / "cause", "cause.c", "-static", "-pthread")
    compile_to(folder / "stall", "stall.c", "-static", "-pthread")
    compile_to(folder / "vmm", "vmm.c", "-pthread")
    compile_to(folder / "work", "work.c", "-static")
    return folder


@functools.cache
def slots(folder=None):
    """The function that runs at each range of addresses."""
    found = {}
    for name in SPINNERS:
        for line in subprocess.check_output(["nm", "-S", (folder or programs()) / name], text=True).splitlines():
            if line.endswith(f" spin_{name}"):
                start, size = (int(field, 16) for field in line.split()[:2])
                found[range(start, start + size)] = f"spin_{name}"
    assert len(found) == len(SPINNERS), "two programs run at one address"
    return found


def frames_program(name="frames", *options):
    """Built as distributions build their programs."""
    program = CACHE / "programs" / name
    program.parent.mkdir(parents=True, exist_ok=True)
    optimised = ("-O2", "-fomit-frame-pointer", "-fno-partial-inlining", "-fno-ipa-cp")
    compile_to(program, "frames.c", *optimised, "-pthread", *options)
    return program
