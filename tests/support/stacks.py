"""The guests' own stacks, as stock perf shows them."""

import collections
import re

from support import judge


def stacks_by_comm(profile, perf="perf"):
    """Each stack is a list of function names, leaf first."""
    text = judge.run_perf("script", "-f", "-i", profile, "-F", "comm,event,ip,sym", perf=perf)
    found = collections.defaultdict(list)
    for comm, frames in re.findall(r"^ *(\S.*?) +guest-stacks\S*: *((?:\n\t.*)+)", text, re.MULTILINE):
        found[comm].append([line.split(None, 1)[1] for line in frames.strip().splitlines()])
    return found
