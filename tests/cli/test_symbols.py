"""What stock perf calls the kinds of name that a symbol table can hold."""

from pathlib import Path

from support import judge, perfdata
from support import protocol as p
from support.examples import PROGRAM, guest, program

MANGLED = [
    "_ZN3app5Table4findEPKc",
    "_ZNSt6vectorIiSaIiEE9push_backERKi",
    "_ZN12_GLOBAL__N_14stepEv",
    "_ZZ4mainENKUliE_clEi",
    "_ZN4core3fmt5write17h0123456789abcdefE",
    "_ZN42_$LT$$RF$T$u20$as$u20$core..fmt..Debug$GT$3fmt17h0123456789abcdefE",
    "_RNvNtCs1234_7mycrate3foo3bar",
]


def shown(tool, names, perf="perf"):
    """Samples the first and the last byte of each function."""
    Path("capture").write_bytes(p.capture_file(guest(*program(5, "app", 1, names), p.switches(0, (100, 5)))))
    recording = perfdata.Recording()
    for i in range(len(names)):
        for last in (0, 1):
            recording.sample(PROGRAM + 0x100 * i + 0xFF * last, 1000 + 2 * i + last, 100, mode=perfdata.GUEST_USER)
    tool(f"inject -i {recording.save(Path('in.data'))} -o out --capture capture")
    found = judge.names("out", perf=perf)
    assert found[::2] == found[1::2]
    return found[::2]


def test_generated_names_and_stubs_reach_perf(tool, perf):
    names = ["main", "", "", "read@plt", "_ZN3app4stepEv@plt"]
    assert shown(tool, names, perf) == ["main", "fun_401100", "fun_401200", "read@plt", "app::step@plt"]


def test_a_stub_is_demangled_as_perf_demangles_its_function(tool):
    """perf demangles the functions, and virt-perf the stubs. Some builds of perf add parameters, or lack Rust."""
    found = shown(tool, MANGLED + [f"{name}@plt" for name in MANGLED])
    for function, stub in zip(found[: len(MANGLED)], found[len(MANGLED) :], strict=True):
        assert stub.endswith("@plt")
        assert not stub.startswith(("_Z", "_R"))
        assert function.removeprefix("void ").startswith((stub.removesuffix("@plt"), "_R", "_$LT$"))
