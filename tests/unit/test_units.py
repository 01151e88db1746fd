"""Runs each cmocka test, also under the sanitizers, and replays the fuzzers' inputs."""

import functools
import os
import re
import subprocess
from pathlib import Path

import pytest

from fuzz.seeds import write_seeds
from support.paths import BUILD, ROOT, SANITIZED, STRICT
from support.tool import ENVIRONMENT

HERE = Path(__file__).parent
SOURCES = {
    "-".join(path.relative_to(HERE).with_suffix("").parts): path.read_text() for path in sorted(HERE.rglob("*.c"))
}
# RUN_TESTS lists the cases, each as the first argument of a macro.
CASES = {name: re.findall(r"\w\(\s*(\w+)", source.partition("\nRUN_TESTS(")[2]) for name, source in SOURCES.items()}
# cmocka's skip() takes no reason, so the conditions in front of it have to tell.
SKIPS = {name: re.findall(r"if (\([^;]*\))\s+skip\(\)", source) for name, source in SOURCES.items()}
BUILDS = [BUILD] if "VIRT_PERF_BUILD" in os.environ else [STRICT, SANITIZED]
FUZZ_TARGETS = sorted(source.stem for source in (ROOT / "tests/fuzz").glob("*.c") if source.stem != "replay")


@functools.cache
def run(*command):
    """A program runs once for all its cases, since the sanitizers are slow to start and to end."""
    assert command[0].exists(), f"{command[0]} is not built; is it in its folder's meson.build?"
    streams = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "errors": "replace"}
    return subprocess.run(command, env=os.environ | ENVIRONMENT, timeout=300, check=False, **streams)


def of_program(program, *values):
    return pytest.param(program, *values, marks=pytest.mark.xdist_group(program))


@pytest.mark.parametrize(("program", "case"), [of_program(name, case) for name in CASES for case in CASES[name]])
def test_unit(program, case):
    for build in BUILDS:
        done = run(build / "tests/unit" / program)
        if done.returncode:
            done = run(build / "tests/unit" / program, case)
        assert done.returncode == 0, done.stdout
        if f"[  SKIPPED ] {case}\n" in done.stdout:
            pytest.skip(f"{case} of {program} skips if {' or '.join(SKIPS[program])}")
        assert f"[       OK ] {case}\n" in done.stdout


@pytest.mark.parametrize("program", [of_program(name) for name in CASES])
def test_the_cases_of_a_program_pass_together(program):
    for build in BUILDS:
        done = run(build / "tests/unit" / program)
        assert done.returncode == 0, done.stdout
        assert done.stdout.count("[ RUN      ]") == len(CASES[program])


@pytest.fixture(scope="module")
def seeds(tmp_path_factory):
    folder = tmp_path_factory.mktemp("seeds")
    write_seeds(folder)
    return folder


@pytest.mark.parametrize("target", FUZZ_TARGETS)
def test_fuzz_inputs_do_no_harm(target, seeds):
    folders = [folder for folder in (seeds / target, ROOT / "tests/fuzz/found" / target) if any(folder.glob("*"))]
    assert folders, "the target has no seeds"
    for folder in folders:
        done = run(BUILDS[-1] / f"tests/fuzz-{target}", folder)
        assert done.returncode == 0, done.stdout
        assert done.stdout
