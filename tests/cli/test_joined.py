"""The host's work under the guest code that it is for: in exports, in a comparison, and on the page."""

import itertools
import json
from pathlib import Path

import pytest

from support import perfdata as pd
from support.examples import PROGRAM
from support.host_trace import IDLE
from support.two_vms import BACKUP, SYSCALL, VCPU, inject, new_host, unpack_corpus


def folded(tool, options=""):
    return tool(f"export --format folded {options}").stdout.splitlines()


def host_with_exits(**options):
    host = new_host(window=100, **options)
    host.name(IDLE, "swapper")
    host.switch(-10, VCPU)
    host.sample(5, VCPU, ip=PROGRAM, mode=pd.GUEST_USER)
    for time, reason in ((10, "npf"), (30, "npf"), (60, "io")):
        host.exit(time, VCPU, reason, SYSCALL, info=0x3F8 << 16)
        host.sample(time + 5, VCPU)
        host.enter(time + 10, VCPU)
    host.sample(90, BACKUP, cpu=1, mode=pd.USER)
    return host


def test_each_host_sample_goes_under_its_exit_and_counts_once(tool):
    inject(tool, host_with_exits())
    others = ["host;backup;[unknown] 1", "host;swapper;[unknown] 2"]
    assert folded(tool) == [*others, "web;[host] CPU 0/KVM;[unknown] 3", "web;app;main 1"]
    assert folded(tool, "--joined") == [
        *others,
        "web;app;do_syscall_64;[exit npf];[unknown] 2",
        "web;app;main 1",
        "web;other;do_syscall_64;[exit io];[unknown] 1",
    ]
    Path("perf.data/sites.bin").write_bytes(b"cut")
    tool.fails("export --format folded --joined", "perf.data/sites.bin is damaged")


def test_without_exits_a_host_sample_goes_under_the_current_process(tool):
    inject(tool, host_with_exits(without=["kvm_exit", "kvm_entry"]))
    assert folded(tool, "--joined --vm web") == [
        "web;app;[host];[unknown] 2",
        "web;app;main 1",
        "web;other;[host];[unknown] 1",
    ]
    tool("inject -i in.data -o one-file --capture capture --single-file")
    assert "no stacks are joined" in tool("export --format folded --joined -i one-file").stderr


def test_without_the_hosts_symbols_a_joined_stack_starts_at_kvm(tool, two_guests):
    tool(f"inject -i {two_guests.recording('traced')} {two_guests.with_tasks} -o perf.data")
    stacks = [line.rsplit(" ", 1)[0].split(";") for line in folded(tool, "--joined") if "[exit msr]" in line]
    assert {stack[4] for stack in stacks} == {"[kvm]"}
    assert all(len(set(pair)) == 2 for stack in stacks for pair in itertools.pairwise(stack))


@pytest.fixture
def before_and_after(tool):
    """web computes for half of its samples. Afterwards it is twice as long, and a device takes a quarter."""
    for output, window in (("before", 100_000), ("after", 200_000)):
        host = new_host(window=window)
        host.switch(-10, VCPU)
        for time in range(1000, window, 2000):
            host.sample(time, VCPU, ip=PROGRAM, mode=pd.GUEST_USER)
        for time in range(1500, window, 4000) if output == "after" else ():
            host.exit(time, VCPU, "io", SYSCALL)
            host.sample(time + 1, VCPU)
            host.enter(time + 400, VCPU)
        inject(tool, host, output)


@pytest.mark.usefixtures("before_and_after")
def test_a_comparison_is_by_rate_and_puts_the_largest_change_first(tool):
    rows = json.loads(tool("diff before after --json --vm web").stdout)
    assert [(row["level"], row["process"], row["function"]) for row in rows] == [
        ("vm", None, None),
        ("process", "other", None),
        ("function", "other", "do_syscall_64"),
        ("function", "other", "work"),
    ]
    assert rows[0]["before"] == {"guest_percent": 50, "host_percent": 0, "waiting_percent": 0, "exits_per_second": 0}
    assert rows[0]["after"] == {"guest_percent": 50, "host_percent": 25, "waiting_percent": 0, "exits_per_second": 250}
    assert rows[2]["after"]["host_percent"] == 25
    assert "25.0  (+25.0)" in tool("diff before after").stdout
    tool.fails("diff before", "missing BEFORE AFTER", status=2)
    tool.fails("diff before nowhere", "nowhere")
    tool.fails("diff before after --flame after/data", "would replace", status=2)


def test_a_comparison_claims_no_change_on_a_side_that_was_not_sampled(tool):
    corpus = unpack_corpus("arm64-guest")
    for name in ("clock", "apart"):
        tool(f"inject -i {corpus}/{name}.data --guestkallsyms {corpus}/guest.kallsyms -o {name}")
    guest = next(row for row in json.loads(tool("diff clock apart --json").stdout) if row["vm"] != "host")
    assert min(guest[side]["guest_percent"] for side in ("before", "after")) > 0
    # The clock's samples hide the host's work inside KVM_RUN, and these stacks are of the guests' half.
    assert (guest["before"]["host_percent"], guest["after"]["host_percent"]) == (None, None)


def boxes(browser):
    return {box.text: box for box in browser.find_elements("css selector", "#graph div")}


@pytest.mark.usefixtures("before_and_after")
def test_the_page_has_the_reports_a_timeline_and_other_views(tool, browser, here):
    from selenium.webdriver import ActionChains

    host = host_with_exits()
    host.name(VCPU, "<img src=x>")
    inject(tool, host)
    tool("flame --joined")
    browser.get(f"file://{here}/flame.html")
    assert "web spends" in browser.find_element("id", "findings").text
    assert "write port 0x3f8" in browser.find_element("css selector", "#exits pre").get_attribute("textContent")
    assert "STEAL" in browser.find_element("css selector", "#summary pre").get_attribute("textContent")
    assert "web <img src=x>" in browser.find_element("id", "lanes").text
    assert not browser.find_elements("tag name", "img")
    assert "swapper" not in boxes(browser)
    browser.find_element("id", "idle").click()
    assert "swapper" in boxes(browser)

    strip = browser.find_element("id", "strip")
    ActionChains(browser).click_and_hold(strip).move_by_offset(strip.size["width"] // 4, 0).release().perform()
    assert set(boxes(browser)) == {"all", "web", "other", "do_syscall_64", "[exit io]", "[unknown]"}
    browser.find_element("id", "whole").click()
    browser.find_element("id", "inverted").click()
    assert boxes(browser)["main"].location["y"] < boxes(browser)["[exit npf]"].location["y"]
    boxes(browser)["main"].click()
    assert "guest user, /bin/app" in browser.find_element("id", "tip").text

    tool("diff before after --flame diff.html")
    browser.get(f"file://{here}/diff.html")
    boxes(browser)["do_syscall_64"].click()
    assert "0.00% of one CPU before, 25.00% after" in browser.find_element("id", "tip").text
    browser.find_element("css selector", "#event option").click()
    assert "work" in boxes(browser)
    assert "do_syscall_64" not in boxes(browser)
