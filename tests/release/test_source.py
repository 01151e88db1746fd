"""Rules for the source that no compiler checks."""

import re

from support.paths import ROOT


def test_no_table_has_a_hash_that_a_guest_can_predict():
    """GLib's constant string chunks and its quarks all use g_str_hash(). Use vp_string_hash()."""
    forbidden = re.compile(
        r"\b(?:g_str_hash|g_string_hash|g_bytes_hash|g_string_chunk_insert_const|g_quark_from_string)\b"
    )
    sources = [*(ROOT / "host").rglob("*.[ch]")]
    assert len(sources) > 100
    assert not [path for path in sources if forbidden.search(re.sub(r"(?s)/\*.*?\*/", "", path.read_text()))]
