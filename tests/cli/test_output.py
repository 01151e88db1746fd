"""Writing a profile deletes nothing but the profile before last."""

import shutil
from pathlib import Path

import pytest

from support import examples
from support import protocol as p

pytestmark = pytest.mark.usefixtures("guest_files")
INJECT = "inject -i in.data -o out --guestkallsyms kallsyms"


@pytest.mark.parametrize("folder", ["out", "out.old"])
@pytest.mark.parametrize("entry", ["data/2025/table.csv", "data", "data.1", "vms.json", ".debug/notes", "kcore_dir/a"])
def test_a_users_folder_does_not_pass_for_a_profile(tool, folder, entry):
    precious = Path(folder, entry)
    precious.parent.mkdir(parents=True)
    precious.write_text("precious")
    if folder != "out":
        Path("out").touch()
    tool.fails(INJECT, folder, "not a profile")
    assert precious.read_text() == "precious"


@pytest.mark.parametrize("added", ["data.1", "exits.json", "kcore_dir_notes"])
def test_a_folder_that_was_put_into_a_profile_is_kept(tool, added):
    tool(INJECT)
    Path("out", added).mkdir()
    tool.fails(INJECT, added, "not a profile")


@pytest.mark.parametrize(
    ("source", "options"),
    [
        ("in.data", "-i out.old"),
        ("in.data", "-i -"),
        ("in.data", "-i link"),
        ("in.data", "-i in.data --guest-data out.old,100"),
        ("capture", "-i in.data --capture out.old"),
        ("kallsyms", "-i in.data --guestkallsyms out.old,100"),
    ],
)
def test_no_input_is_replaced(tool, source, options):
    Path("capture").write_bytes(p.capture_file(examples.guest()))
    shutil.copy(source, "out.old")
    for link in ("link", "out"):
        Path(link).symlink_to("out.old")
    with Path("out.old" if options == "-i -" else "/dev/null").open("rb") as stdin:
        tool.fails(f"inject {options} -o out", "replace the input", stdin=stdin)
    assert Path("out.old").read_bytes() == Path(source).read_bytes()


def test_an_input_deep_inside_the_profile_before_last_is_kept(tool):
    tool(INJECT)
    tool(INJECT)
    Path("out.old/kcore_dir__100").mkdir(exist_ok=True)
    shutil.copy("kallsyms", "out.old/kcore_dir__100/copy")
    tool.fails("inject -i in.data -o out --guestkallsyms out.old/kcore_dir__100/copy", "replace the input")
    tool.fails(f"{INJECT} --debug-dir out.old/.debug", "replace the input")
