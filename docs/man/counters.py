#!/usr/bin/env python3
"""Prints the source of virt-perf-counters(7), from the rows of the table of counters."""

import re
from pathlib import Path

COUNTERS = Path(__file__).resolve().parents[2] / "host/counters"
AREAS = {"cpu": "CPU TIME", "disk": "DISKS", "network": "NETWORK", "memory": "MEMORY", "setup": "SET-UP"}
STRINGS = r'(?:"(?:[^"\\]|\\.)*"\s*)+'
KINDS = {"SUM": "sum", "LEVEL": "level", "RATIO": "ratio", "TEXT": "text"}
UNITS = {"COUNT": "", "BYTES": " of bytes", "NS": " of nanoseconds", "PERCENT": " in percent"}

HEAD = """virt-perf-counters(7)

# NAME

virt-perf-counters - the counters and settings that virt-perf reads

# EXAMPLES

```
sudo virt-perf monitor --when 'db:disk_latency_ns>20ms'
sudo virt-perf top --sort disk_bytes
sudo virt-perf summary --json
```

# DESCRIPTION

*record*, *top* and *monitor* always read these counters, and need nothing in a guest
for them. They come from _/proc_, the cgroups, KVM, netlink and libvirt's bulk
statistics. A counter that cannot be read is unknown and never zero, and the VM's
verdict says why.

Each entry gives the counter's name, what it belongs to, its kind, and its metric.
The name is the key in the JSON of *summary* and *top*, and the word in *diff*. Any
number of a VM or of its devices and threads is also a figure for *--when* and
*--sort*. There it stands for the total over the VM's disks or interfaces, and for the
worst of its threads.

*sum*
	The JSON has its growth over the window, and its metric has the growth since the
	monitor began. Tables and rules take it for each second, so a sum of nanoseconds
	is in percent there.

*level*
	The JSON, tables and rules have its mean, and its metric has its last value.

*ratio*
	It follows from sums, as a latency does.

*text*
	It is a setting. The last one that was not empty is shown, and its metric has that
	in the label *value*.

The metric of a VM's counter has the label *vm*. That of a disk, for example, also has
the label *disk*.
"""


def text_of(strings):
    return "".join(re.findall(r'"((?:[^"\\]|\\.)*)"', strings))


def escaped(text):
    return re.sub(r"([\\*_])", r"\\\1", text)


def metric_of(name, kind, unit):
    seconds = "_seconds" if unit == "NS" and kind != "TEXT" else ""
    return name.removesuffix("_ns") + seconds + {"SUM": "_total", "TEXT": "_info"}.get(kind, "")


def entries(source, scopes):
    for row in re.split(r"^(?=COUNTER\(|FIGURE\(|DERIVED\()", re.sub(r"(?s)/\*.*?\*/", "", source), flags=re.M)[1:]:
        form, name, words, text = re.match(rf'(\w+)\(\w+,\s*"(\w+)",([\w\s,]+)({STRINGS})', row).groups()
        kind, unit, scope = (["LEVEL"] * (form == "DERIVED") + words.replace(",", " ").split())[:3]
        if re.search(r"\.is_hidden\s*=\s*true", row):
            continue
        word, has_metrics = scopes[scope]
        given = re.search(r'\.metric\s*=\s*"(\w*)"', row)
        metric = given[1] if given else metric_of(name, kind, unit) if has_metrics else ""
        facts = f"{word}, {KINDS[kind]}{UNITS[unit] * (kind != 'TEXT')}" + f", virt_perf_{metric}" * bool(metric)
        yield f"*{escaped(name)}* ({escaped(facts)})\n\t{escaped(text_of(text))}\n"


def main():
    rows = re.findall(r'SCOPE\((\w+), "(\w+)", [\w"]+, (\w+)\)', (COUNTERS / "table.h").read_text())
    scopes = {scope: (word, has_metrics == "true") for scope, word, has_metrics in rows}
    print(HEAD)
    for area in re.findall(r"rows/(\w+)\.def", (COUNTERS / "rows/all.def").read_text()):
        print(f"# {AREAS.get(area, area.upper())}\n")
        print(*entries((COUNTERS / f"rows/{area}.def").read_text(), scopes), sep="\n")
    print("# SEE ALSO\n\n*virt-perf-summary*(1), *virt-perf-top*(1), *virt-perf-monitor*(1)")


main()
