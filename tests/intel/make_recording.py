"""Makes timer-storm.tar.xz again: ./dev lab intel recording"""

import bisect
import shutil
import subprocess
import tempfile
from pathlib import Path

from intel.machine import IntelHost
from support import judge
from support.paths import ROOT

ARCHIVE = Path(__file__).with_name("timer-storm.tar.xz")
# record deletes perf's own file and the capture once it has a profile, so the recorded command links to them.
RECORD = """rm -rf perf.data.raw-*; mkdir -p kept-storm
    virt-perf record -q {options} -- bash -c "ln -f perf.data.raw-*/perf.data kept-storm/{name}.data
        ln -f perf.data.raw-*/guests.capture kept-storm/{name}.capture
        guest web 'cause timers & sleep {seconds}; kill \\$!'"
    cp perf.data/counters.json kept-storm/{name}.data.counters.json
"""


def around(addresses, kallsyms):
    """The lines for the functions that hold those addresses. The capture already has the whole table."""
    lines = [
        (int(line.split()[0], 16), line) for line in kallsyms.splitlines(keepends=True) if line.split()[1] in "tTwW"
    ]
    starts = sorted({start for start, _ in lines})
    wanted = {starts[bisect.bisect(starts, address) - 1] for address in addresses}
    return "".join(line for start, line in lines if start in wanted)


def main():
    with tempfile.TemporaryDirectory() as scratch, IntelHost(Path(scratch)) as host:
        host.calm()
        host.run(RECORD.format(options="--exits", name="traced", seconds=0.4))
        host.run(RECORD.format(options="--all", name="plain", seconds=3))
        files = Path(shutil.move(host.fetch("kept-storm"), Path(scratch, "files")))
        (files / "traced.capture").unlink()
        found = judge.samples(host.fetch("perf.data"), portable=True)
        (files / "kallsyms").write_text(around({s.ip for s in found if s.machine and s.ip >> 63}, host.kallsyms()))
        for file in files.iterdir():
            assert not any(str(path).encode() in file.read_bytes() for path in (ROOT, host.folder)), file
        neutral = ["--owner=0", "--group=0", "--numeric-owner", "--mtime=@0", "--mode=644"]
        names = sorted(file.name for file in files.iterdir())
        subprocess.run(["tar", "c", "-I", "xz -9e", "-f", ARCHIVE, *neutral, "-C", files, *names], check=True)
    print(f"{ARCHIVE} has {ARCHIVE.stat().st_size} bytes")


if __name__ == "__main__":
    main()
