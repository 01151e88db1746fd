import pytest

from field.machines import GUESTS
from support.programs import programs


@pytest.fixture(scope="session", autouse=True)
def _cause_program(lab):
    for guest in GUESTS:
        lab.copy_in(guest, programs(), ["cause"], "/usr/local/bin")
