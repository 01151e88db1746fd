"""The docs agree with the program."""

import re

import pytest

from support.paths import ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md")), *sorted((ROOT / "docs/man").glob("*.scd"))]


def test_every_option_is_in_its_man_page(tool):
    commands = re.findall(r"^  (\w+)  +[A-Z]", tool("--help").stdout, re.MULTILINE)
    assert len(commands) == 13
    for command in commands:
        pages = "".join((ROOT / f"docs/man/{page}.1.scd").read_text() for page in ("virt-perf", f"virt-perf-{command}"))
        for option in re.findall(r"^  (?:-\w, )?(--[\w-]+)", tool(f"{command} --help").stdout, re.MULTILINE):
            assert f"*{option}*" in pages, (command, option)


def test_every_command_in_the_docs_parses(tool):
    text = "".join(page.read_text() for page in PAGES).replace("\\\n", " ")
    commands = re.findall(r"(?:^|\| +)(?:sudo )?virt-perf (\w+) (-(?:'.*?'|[^|&\n>])*)", text, re.MULTILINE)
    assert len(commands) > 20
    for command, options in commands:
        tool(f"{command} --help {options}")


@pytest.mark.parametrize("page", [page for page in PAGES if page.suffix == ".md"], ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    assert not [link for link in re.findall(r"\]\(([^)#]+)", page.read_text()) if not (page.parent / link).exists()]


def test_every_message_under_troubleshooting_is_in_the_source():
    source = "".join(
        path.read_text() for folder in ("host", "common", "guest-agent") for path in (ROOT / folder).rglob("*.[ch]")
    )
    source = re.sub(r'"\s+"', "", source)
    messages = re.findall(r"^\| `(.+?)` \|", (ROOT / "docs/troubleshooting.md").read_text(), re.MULTILINE)
    assert len(messages) > 20
    assert not [message for message in messages if message not in source]


def test_every_warning_in_the_source_is_under_troubleshooting():
    page = (ROOT / "docs/troubleshooting.md").read_text()
    documented = re.findall(r"^\| `(.+?)` \|", page, re.MULTILINE)
    rows, count = [], 0
    # A source's failure and a guest's problem are printed as warnings too.
    warns = "vp_warn|vp_warn_vm|vp_fail|vp_guest_add_problem"
    for path in sorted((ROOT / "host").rglob("*.c")):
        source = re.sub(r'"\s+"', "", re.sub(r'"\s*PRI\w+\s*"', "u", path.read_text()))
        for text in re.findall(rf'\b(?:{warns})\([^";]*?"((?:[^"\\]|\\.)*)"', source):
            count += 1
            phrase = max(re.split(r"%[\d.*]*[a-z]+|\\.|[,.;:] ", text), key=len).strip()
            # A format with hardly any words of its own only passes another message on.
            if len(phrase.split()) > 2 and not any(message in text for message in documented):
                rows.append(f"| `{phrase}` | CAUSE AND REMEDY, for {path.relative_to(ROOT)}: {text} |")
    assert count > 50
    assert not rows, "add to docs/troubleshooting.md:\n" + "\n".join(rows)


def test_every_notice_of_the_agent_is_under_troubleshooting():
    documented = re.findall(r"^\| `(.+?)` \|", (ROOT / "docs/troubleshooting.md").read_text(), re.MULTILINE)
    source = re.sub(r'"\s+"', "", "".join(path.read_text() for path in (ROOT / "guest-agent").rglob("*.c")))
    notices = re.findall(r'(?:\bvp_port_notice\([^";]*?,|^\t\[[A-Z_]+\] =)\s*"(.*?)"', source, re.MULTILINE)
    assert len(notices) > 15
    assert not [text for text in notices if len(text.split()) > 2 and not any(known in text for known in documented)]


def test_every_kind_of_finding_has_its_section():
    kinds = set(re.findall(r'^RULE\(\w+,\s*"(\w+)"', (ROOT / "host/findings/rules.def").read_text(), re.MULTILINE))
    assert len(kinds) > 10
    assert kinds == set(re.findall(r"^### (\w+)$", (ROOT / "docs/findings.md").read_text(), re.MULTILINE))
