"""Rules for the source that no compiler checks."""

import graphlib
import re
from pathlib import Path

from release import layers
from support.paths import ROOT


def test_no_table_has_a_hash_that_a_guest_can_predict():
    """GLib's constant string chunks and its quarks all use g_str_hash(). Use vp_string_hash()."""
    forbidden = re.compile(
        r"\b(?:g_str_hash|g_string_hash|g_bytes_hash|g_string_chunk_insert_const|g_quark_from_string)\b"
    )
    sources = [*(ROOT / "host").rglob("*.[ch]")]
    assert len(sources) > 100
    assert not [path for path in sources if forbidden.search(re.sub(r"(?s)/\*.*?\*/", "", path.read_text()))]


def allowed_arrows():
    arrows = {"common": set()}
    for program, table in (("guest-agent", layers.AGENT), ("host", layers.HOST)):
        for folder, targets in table.items():
            arrows[str(Path(program, folder))] = {f"{program}/{target}" for target in targets.split()}
    return arrows


def test_the_allowed_arrows_make_no_cycle():
    graphlib.TopologicalSorter(allowed_arrows()).prepare()


def test_each_folder_includes_exactly_the_folders_that_its_arrows_name():
    found = {}
    for program in ("common", "guest-agent", "host"):
        for source in (ROOT / program).rglob("*.[ch]"):
            folder = str(source.parent.relative_to(ROOT))
            included = set(re.findall(r'#include "(.+)/', source.read_text()))
            included -= {f"{program}/{target}" for target in layers.TEMPORARY.get(folder, "").split()}
            found.setdefault(folder, set()).update(included - {folder, "common", f"{program}/base"})
    assert found == allowed_arrows()
