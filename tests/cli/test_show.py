"""`show --kallsyms` knows a VM by the same words as the reports do."""

from pathlib import Path

import pytest

from support import protocol as p

UUID = "0b7d2c1e-3f4a-4b5c-8d6e-7f8091a2b3c4"


@pytest.fixture(autouse=True)
def _capture(tool):
    def guest(pid, name, uuid=b""):
        kind, record = p.vm(pid, name)
        return [(kind, record + uuid), p.welcome(), *p.snapshot(f"ffffffff81000000 T of_{pid}\n")]

    guests = (guest(100, "web"), guest(200, "web"), guest(300, "a/b"), guest(400, "a_b", p.text(UUID)))
    Path("capture").write_bytes(p.capture_file(*guests))


@pytest.mark.parametrize(
    ("word", "pid"), [("web (pid 100)", 100), ("web-200", 200), ("200", 200), ("a/b", 300), ("a_b", 400), (UUID, 400)]
)
def test_a_word_finds_its_one_vm(tool, word, pid):
    assert tool(f"show capture --kallsyms '{word}'").stdout == f"ffffffff81000000 T of_{pid}\n"


def test_a_name_of_two_vms_is_refused(tool):
    tool.fails("show capture --kallsyms web", "'web (pid 100)', 'web (pid 200)'")
