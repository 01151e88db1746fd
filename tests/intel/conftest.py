"""The Intel lab's files share one boot. Their names keep them out of every run but ./dev lab intel."""

import pytest

from intel.machine import IntelHost


@pytest.fixture(scope="session")
def booted(tmp_path_factory):
    with IntelHost(tmp_path_factory.mktemp("lab")) as host:
        yield host


@pytest.fixture
def host(booted, here):
    booted.calm()
    return booted
