"""Kernel files as people really copy them out of a guest."""

import subprocess
from pathlib import Path

import pytest

from support import examples, judge
from support import perfdata as pd

NAMES = list(examples.KERNEL_TRUTH.values())
INJECT = "inject -i in.data -o out"
BOTH = f"{INJECT} --guestkallsyms kallsyms --guestmodules modules"
SAVED = {
    "ssh -t": lambda text: text.replace("\n", "\r\n").encode() + b"Connection to vm closed.\r\n",
    "sudo": lambda text: b"[sudo] password for me: " + text.encode(),
    "pasted": lambda text: (
        b"me@vm:~$ cat it\n" + text.replace("\t", "    ").replace("\n", "  \n").encode() + b"me@vm:~$ "
    ),
    "no last line end": lambda text: text.rstrip().encode(),
    "notepad": lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"),
    "powershell": lambda text: text.replace("\n", "\r\n").encode("utf-16"),
    "colours": lambda text: b"\x1b[?2004l\r" + text.encode() + b"\x1b[0m",
}

pytestmark = pytest.mark.usefixtures("guest_files")


@pytest.mark.parametrize("way", SAVED)
def test_any_way_of_saving_gives_the_same_profile(tool, way):
    tool(BOTH)
    for path in (Path("kallsyms"), Path("modules")):
        path.write_bytes(SAVED[way](path.read_text()))
    assert "warning" not in tool(BOTH).stderr
    for part in ("data", "kcore_dir__100/kallsyms"):
        assert Path("out", part).read_bytes() == Path("out.old", part).read_bytes()


def test_a_kernel_without_markers_and_with_a_livepatch_is_named(tool):
    lines = [line for line in examples.kallsyms().splitlines(True) if " _text" not in line and " _stext" not in line]
    patch = f"{examples.TEXT + 0x100:x} t .klp.sym.vmlinux.do_syscall_64,0\t[patch]\n"
    Path("kallsyms").write_text("0000000000000000 A fixed_percpu_data\n" + "".join(lines) + patch)
    tool(BOTH)
    assert judge.names("out") == NAMES


def test_a_32_bit_guest_is_named(tool):
    Path("kallsyms").write_text("c1000000 T _text\nc1000100 T work\nc1001000 T _etext\nf8000000 t driver\t[m]\n")
    recording = pd.Recording()
    for time, address in enumerate([0xC1000104, 0xF8000004, 0x8048000], 1):
        recording.sample(address, time, 100, mode=pd.GUEST_USER)
    recording.save(Path("in.data"))
    tool(f"{INJECT} --guestkallsyms kallsyms")
    assert judge.names("out") == ["work", "driver", "[unknown]"]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("", "empty"),
        (examples.kallsyms()[:95], "cut off"),
        ("0000000000000000 T _text\n" * 9, "kptr_restrict"),
        (examples.MODULES, "another file"),
    ],
)
def test_a_useless_kallsyms_is_refused_with_its_cause(tool, content, cause):
    Path("kallsyms").write_text(content)
    tool.fails(BOTH, "kallsyms", cause)


def test_symbols_of_another_boot_name_nothing(tool):
    Path("kallsyms").write_text(examples.kallsyms(examples.TEXT + 0x4000000))
    assert "another boot" in tool(BOTH).stderr
    assert set(judge.names("out")) == {"[unknown]"}


def test_one_kallsyms_does_not_name_several_vms(tool):
    examples.kernel_recording((100, 200)).save(Path("in.data"))
    tool.fails(f"{INJECT} --guestkallsyms kallsyms", "kallsyms,100", "100, 200")
    assert "vm-100 has no symbols" in tool(f"{INJECT} --guestkallsyms=kallsyms,200 -fv").stderr
    assert judge.names("out") == ["[unknown]"] * len(NAMES) + NAMES


def test_guestmount_gives_each_vm_its_own_names_and_build_ids(tool):
    examples.kernel_recording((100, 200)).save(Path("in.data"))
    for pid in (100, 200):
        Path(f"guests/{pid}/proc").mkdir(parents=True)
        Path(f"guests/{pid}/proc/kallsyms").write_text(examples.kallsyms(prefix=f"vm{pid}_"))
    Path("guests/100/proc/modules").write_text(examples.MODULES)
    for path, build_id in (("kernel/notes", b"\x11" * 20), ("module/zram/notes/.note.gnu.build-id", b"\x22" * 8)):
        note = Path("guests/100/sys", path)
        note.parent.mkdir(parents=True)
        note.write_bytes(b"\4\0\0\0" + bytes([len(build_id)]) + b"\0\0\0\3\0\0\0GNU\0" + build_id)
    tool(f"{INJECT} --guestmount guests")
    assert [name for name in judge.names("out") if "clear" in name] == ["vm100_clear_page", "vm200_clear_page"]
    listed = [line.split() for line in judge.run_perf("buildid-list", "-i", "out").splitlines()]
    assert ["11" * 20, "[guest.kernel.kallsyms.100]"] in listed
    assert ["22" * 8, "[zram]"] in listed


def test_a_link_in_a_guests_tree_does_not_lead_to_the_host(tool):
    Path("guests/100/proc").mkdir(parents=True)
    Path("guests/100/proc/kallsyms").symlink_to(Path("kallsyms").resolve())
    tool(f"{INJECT} --guestmount guests")
    assert set(judge.names("out")) == {"[unknown]"}


def test_a_vmlinux_is_relocated_or_refused(tool):
    functions = "".join(
        f".globl {name}\n.type {name},@function\n{name}: .fill 0x100\n.size {name},0x100\n"
        for name in examples.CORE_FUNCTIONS
    )
    Path("k.s").write_text(f".globl _text,_stext,_etext\n_text:\n_stext:\n{functions}.fill 0xc00\n_etext: nop\n")
    subprocess.run("as k.s -o k.o && ld -e _text -Ttext=0xffffffff81000000 k.o -o vmlinux", shell=True, check=True)
    tool.fails(f"{INJECT} --guestvmlinux vmlinux", "vmlinux", "KASLR")
    Path("base").write_text(f"{examples.TEXT:x} T _text\n")
    tool(f"{INJECT} --guestvmlinux vmlinux --guestkallsyms base")
    assert judge.names("out")[2:5] == NAMES[2:5]
