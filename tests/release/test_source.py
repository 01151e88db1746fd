"""Rules for the source that no compiler checks."""

import collections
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
            found.setdefault(folder, set()).update(included - {folder, "common", f"{program}/base"})
    assert found == allowed_arrows()


def product_sources():
    """Each source's path and its text without comments."""
    paths = [path for program in ("common", "guest-agent", "host") for path in (ROOT / program).rglob("*.[ch]")]
    return {str(path.relative_to(ROOT)): re.sub(r"(?s)/\*.*?\*/", "", path.read_text()) for path in paths}


def test_the_host_calls_the_parsers_of_untrusted_data_only_from_its_helpers():
    parsers = re.compile(
        r"\b(?:vp_elf_(?!reader_)\w+|vp_buildid_from_elf|vp_minimal_elf_read|vp_choose_perf_aliases"
        r"|g?elf_(?:begin|memory|get\w+)|tep_\w+|cplus_demangle)\("
    )
    found = {
        path for path, text in product_sources().items() if re.fullmatch(r"host/.*\.c", path) and parsers.search(text)
    }
    assert found == {
        "host/base/demangle.c",
        "host/perfdata/trace_format.c",
        "host/symbols/aliases.c",
        "host/symbols/elf_reader.c",
        "host/symbols/minimal_elf.c",
    }


def test_no_tag_is_defined_twice():
    """A debugger, an editor and a reader each take a struct's tag to mean one thing."""
    places = collections.defaultdict(list)
    for path, text in product_sources().items():
        for tag in re.findall(r"\b(?:struct|union|enum) (\w+) \{", text):
            places[tag].append(path)
    assert len(places) > 300
    twice = [f"{tag}: {' '.join(paths)}" for tag, paths in places.items() if len(paths) > 1]
    assert not twice, "\n".join(twice)
