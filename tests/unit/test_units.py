"""Runs each cmocka test, also under the sanitizers, and replays the fuzzers' inputs."""

import os
import re
import subprocess
from pathlib import Path

import pytest

from fuzz.seeds import write_seeds
from support.paths import BUILD, ROOT, SANITIZED
from support.tool import ENVIRONMENT

UNITS = [
    (source.stem, name)
    for source in sorted(Path(__file__).parent.glob("*.c"))
    for name in re.findall(r"cmocka_unit_test\(\s*(\w+)\)", source.read_text())
]
FUZZ_TARGETS = sorted(source.stem for source in (ROOT / "tests/fuzz").glob("*.c") if source.stem != "replay")


def run(*command):
    done = subprocess.run(
        command, capture_output=True, text=True, env=os.environ | ENVIRONMENT, timeout=120, check=False
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout + done.stderr


@pytest.mark.parametrize(("program", "name"), UNITS)
def test_unit(program, name):
    for build in (BUILD, SANITIZED):
        assert "[  PASSED  ] 1 test(s)" in run(build / f"tests/unit-{program}", name)


@pytest.fixture(scope="module")
def seeds(tmp_path_factory):
    folder = tmp_path_factory.mktemp("seeds")
    write_seeds(folder)
    return folder


@pytest.mark.parametrize("target", FUZZ_TARGETS)
def test_fuzz_inputs_do_no_harm(target, seeds):
    for folder in (seeds / target, ROOT / "tests/fuzz/found" / target):
        if folder.exists() and any(folder.iterdir()):
            assert run(SANITIZED / f"tests/fuzz-{target}", folder)
