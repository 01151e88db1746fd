"""Folded stacks as stock perf has them, to hold virt-perf's own against."""

import collections
import re

from support import judge

HEAD = re.compile(r"(?:VM: *(\d+) )? *(.*?) +-?\d+/-?\d+ +(\d+) +(\S.*?):(?: +|$)(.*)")
FRAME = re.compile(r"\s*[0-9a-f]+ (.*) \(([/\[].*|[^()]*)\)")


def frame_name(text):
    symbol, file = FRAME.fullmatch(text).groups()
    if symbol == "[unknown]":
        symbol = f"[{file.rsplit('/', 1)[1]}]" if "/" in file else file
        # perf script gives a module's path or its name, by whether it has a build-id.
        symbol = symbol.replace("-", "_").split(".ko")[0] + "]" if ".ko" in symbol else symbol
    # Some builds of perf add the parameters to a C++ name.
    return re.sub(r"^(\w+::\w+)\(\)$", r"\1", symbol).replace(";", ":")


def by_perf(profile, *options, perf="perf", root=None):
    """For each event, the periods of each "COMM;FRAME;...". A guest's comm has its VM in front.

    With `root`, perf looks for files only there, and for its cache in .debug there."""
    fields = "machine_pid,comm,pid,tid,period,event,ip,sym,dso"
    arguments = ["script", "-f", "--no-inline", "--max-stack=1024", "-i", profile, "-F", fields, *options]
    text = judge.run_perf(*arguments, *(["--symfs", root] if root else []), perf=perf, in_order=False)
    events = collections.defaultdict(collections.Counter)
    vm_names = dict(re.findall(r"^VM: *(\d+) +([^/\n]+)/.* \d+/\d+ ", text, re.MULTILINE))
    for sample in re.split(r"\n(?!\t)", text):
        if sample.strip():
            head, *chain = sample.rstrip().split("\n")
            machine, comm, period, event, leaf = HEAD.fullmatch(head).groups()
            # The first release lets perf rename a guest's idle task.
            comm = f"{vm_names[machine]}/{comm}" if machine and "/" not in comm else comm
            frames = [frame_name(frame) for frame in reversed(chain or ([leaf] if leaf else []))]
            events[event][";".join([comm.replace(";", ":"), *frames])] += int(period)
    return events


def by_tool(tool, profile, options=""):
    """The same for one event."""
    stacks = collections.Counter()
    for line in tool(f"export --format folded --weight period -i {profile} {options}").stdout.splitlines():
        stack, period = line.rsplit(" ", 1)
        vm, rest = stack.split(";", 1)
        on_host = vm == "host" or rest.startswith("[host] ")
        stacks[rest.removeprefix("[host] ") if on_host else f"{vm}/{rest}"] += int(period)
    return stacks


def differences(tool, profile, options="", **perf_options):
    """(event, stack, perf's period, the tool's) wherever the two differ."""
    events = by_perf(profile, *options.split(), **perf_options)
    assert events
    found = []
    for event, expected in events.items():
        own = by_tool(tool, profile, f"-e '{event}' {options}")
        found += [
            (event, stack, expected[stack], own[stack]) for stack in expected | own if expected[stack] != own[stack]
        ]
    return found
