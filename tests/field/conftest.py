"""The lab of the field tests, with the build installed."""

import os
import shlex

import pytest

from field import builds
from field.machines import Lab
from support.paths import cache_entry


@pytest.fixture(scope="session")
def lab():
    lab = Lab(os.environ["VIRT_PERF_FIELD_HOST"])
    # Two runs at once would see each other's loads.
    with cache_entry(f"{lab.folder.name}-in-use"):
        found = lab.status()
        lab.up()
        builds.install(lab, os.environ["VIRT_PERF_FIELD_BUILD"])
        yield lab
        if found == "down":
            lab.down()
        elif found == "paused":
            lab.pause()


@pytest.fixture(scope="session")
def host_perf(lab, tmp_path_factory):
    """A program that runs the host's stock perf."""
    program = tmp_path_factory.mktemp("field") / "perf"
    program.write_text(f'#!/bin/bash\nexec {shlex.join(lab.command_line("host"))} perf "${{@@Q}}"\n')
    program.chmod(0o755)
    return program


@pytest.fixture
def report(capsys):
    def show(text):
        with capsys.disabled():
            print(f"\n{text}")

    return show
