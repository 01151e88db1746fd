"""What stock perf calls the kinds of name that a symbol table can hold."""

from pathlib import Path

from support import judge, perfdata
from support import protocol as p
from support.examples import PROGRAM, guest, program

CXX = {
    "_ZN3app5Table4findEPKc": "app::Table::find",
    "_ZNSt6vectorIiSaIiEE9push_backERKi": "std::vector<int, std::allocator<int> >::push_back",
    "_ZN12_GLOBAL__N_14stepEv": "(anonymous namespace)::step",
    "_ZZ4mainENKUliE_clEi": "main::{lambda(int)#1}::operator()",
}
RUST = {
    "_ZN4core3fmt5write17h0123456789abcdefE": "core::fmt::write",
    "_ZN42_$LT$$RF$T$u20$as$u20$core..fmt..Debug$GT$3fmt17h0123456789abcdefE": "<&T as core::fmt::Debug>::fmt",
    "_RNvNtCs1234_7mycrate3foo3bar": "mycrate::foo::bar",
}
BEYOND_PERF = {
    "_ZN3app6crunchE" + "5layerI" * 1000 + "i" + "E" * 1000: "app::crunch",
    "_D3app5parseFiZv": "app.parse(int)",
    "_ada_main": "main",
}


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


def test_a_stub_is_demangled_as_perf_demangles_its_function(tool, perf):
    """perf demangles the functions, and virt-perf the stubs. Some builds of perf add the parameters."""
    found = shown(tool, [*CXX, *(f"{name}@plt" for name in CXX)], perf)
    assert found[len(CXX) :] == [f"{name}@plt" for name in CXX.values()]
    for function, expected in zip(found, CXX.values(), strict=False):
        assert function == expected or function.startswith(f"{expected}(")


def test_every_perf_shows_the_names_that_some_cannot_demangle(tool, perf):
    names = RUST | BEYOND_PERF
    assert shown(tool, list(names), perf) == list(names.values())
