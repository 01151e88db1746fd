"""A VM has one name across restarts, and each of its spellings selects the same in every report."""

import json
import shlex
from pathlib import Path

import pytest

from support import examples
from support import protocol as p
from support.examples import TEXT
from support.host_trace import Host
from support.perfdata import GUEST_KERNEL

UUID = "0f8fad5b-d9cb-469f-a165-70867728950e"


def make_profile(tool, vms, options="", output="perf.data", uuids=None):
    """Each VM has as many samples and exits as its pid has hundreds."""
    host, guests = Host(), []
    for pid, name in vms.items():
        guests.append(examples.guest(pid=pid, name=name))
        kind, payload = guests[-1][0]
        guests[-1][0] = (kind, payload + p.text((uuids or {}).get(pid, "")))
        for i in range(pid // 100):
            host.sample(pid + 10 * i, (pid, pid + 1), ip=TEXT + 0x110, mode=GUEST_KERNEL)
            host.exit(pid + 10 * i + 1, (pid, pid + 1), "npf", TEXT + 0x110)
            host.enter(pid + 10 * i + 2, (pid, pid + 1))
    Path("capture").write_bytes(p.capture_file(*guests))
    tool(f"inject -i {host.save('in.data')} -o {output} --capture capture {options}")


def chosen_by(tool, word):
    """The pids that a word selects, which every report must agree on."""
    option = f"--vm {shlex.quote(word)}"
    reports = ("summary", "exits", "exits --time 0%-100%")
    found = [{row["machine_pid"] for row in json.loads(tool(f"{r} --json {option}").stdout)} for r in reports]
    assert found[0] == found[1] == found[2]
    stacks = tool(f"export --format folded {option}").stdout.splitlines()
    assert sum(int(line.split()[-1]) for line in stacks) == sum(found[0]) // 100
    return found[0]


@pytest.mark.parametrize("layout", ["", "--single-file"])
def test_a_name_selects_every_process_and_a_spelling_one(tool, layout):
    make_profile(tool, {100: "web", 200: "web", 400: "a/b"}, layout)
    words = {"web": {100, 200}, "web (pid 100)": {100}, "web-100": {100}, "web-200": {200}, "200": {200}}
    words |= {"a/b": {400}, "a_b": {400}, "a_b (pid 400)": {400}}
    assert {word: chosen_by(tool, word) for word in words} == words
    assert "web (pid 200)" in tool("exits").stdout


def test_a_name_wins_over_the_spelling_of_another(tool):
    make_profile(tool, {100: "a/b", 200: "a_b", 400: "100", 800: "x;y"}, uuids={800: UUID})
    words = {"a/b": {100}, "a_b": {200}, "a_b-200": {200}, "100": {400}, "x:y": {800}, UUID: {800}}
    assert {word: chosen_by(tool, word) for word in words} == words


def test_a_table_of_an_earlier_release_knows_a_restart_too(tool):
    make_profile(tool, {100: "web", 200: "web"})
    table = json.loads(Path("perf.data/vms.json").read_text())
    table["rows"] = [{"vm": row["comm"], "pid": row["pid"], "vcpu_tids": row["vcpu_tids"]} for row in table["rows"]]
    Path("perf.data/vms.json").write_text(json.dumps(table))
    assert chosen_by(tool, "web") == {100, 200}


@pytest.mark.parametrize(
    ("vms", "word"),
    [({100: "web", 200: "web"}, "web"), ({100: "a/b", 200: "a_b"}, "a_b"), ({100: "web", 200: "100"}, "100")],
)
def test_an_ambiguous_word_extracts_nothing(tool, vms, word):
    make_profile(tool, vms)
    exact = f"--vm '{vms[200]} (pid 200)'"
    tool.fails(f"inject -i perf.data -o own --extract --vm {word}", "ambiguous", exact)
    assert not Path("own").exists()
    tool(f"inject -i perf.data -o own --extract {exact}")
    assert [(row["vm"], row["machine_pid"]) for row in json.loads(tool("summary -i own --json").stdout)] == [
        (vms[200], 200)
    ]


def test_a_vm_that_is_not_there_does_not_extract_its_namesake(tool):
    make_profile(tool, {100: "a_b"})
    tool.fails("inject -i perf.data -o own --extract --vm a/b", "no VM 'a/b'")
    tool.fails("inject -i perf.data -o own --extract --vm host", "is the host")


def test_the_processes_of_one_uuid_are_extracted_together(tool):
    make_profile(tool, {100: "web", 200: "web", 400: "db"}, uuids={100: UUID, 200: UUID})
    assert "3 samples" in tool("inject -i perf.data -o own --extract --vm web").stderr


def test_a_restart_does_not_make_a_vm_another_in_a_comparison(tool):
    make_profile(tool, {100: "web"}, output="before")
    make_profile(tool, {100: "web", 200: "web"}, output="after")
    assert {row["vm"] for row in json.loads(tool("diff before after --json").stdout)} == {"web"}
    twins = {row["vm"] for row in json.loads(tool("diff after after --json").stdout)}
    assert twins == {"web (pid 100)", "web (pid 200)"}
