"""A guest with nothing inside. The file's name keeps it out of every run but ./dev lab field."""

import pytest

from support import judge

PROFILE = "/root/empty.data"
# The module does the work of dd, and is loaded only after the recording has begun. Its init code and its
# first moments have no names, so the work is long beside those.
WORK = (
    "head -c 8M /dev/urandom >/tmp/noise; modprobe zram; echo 16M >/sys/block/zram0/disksize; "
    "for i in $(seq 40); do dd status=none if=/tmp/noise of=/dev/zram0 bs=1M oflag=direct; done"
)


@pytest.fixture
def _without_qemu_ga(lab):
    lab.output("db", "systemctl mask -q --runtime --now qemu-guest-agent")
    yield
    lab.output("db", "rm -f /tmp/noise; modprobe -r zram; systemctl unmask -q --runtime qemu-guest-agent")
    lab.output("db", "systemctl start qemu-guest-agent")


@pytest.mark.usefixtures("_without_qemu_ga")
def test_its_ram_names_the_kernel_across_a_module_load(lab, host_perf, report):
    wait = "touch /run/began; until [ -e /run/over ]; do sleep 0.5; done; rm /run/began /run/over"
    record = f"virt-perf record --vm db --read-memory -F 499 -o {PROFILE} -- sh -c '{wait}'"
    lab.output("host", f"{record} >/root/said 2>&1 </dev/null & echo $! >/run/record.pid")
    lab.output("host", "until [ -e /run/began ]; do kill -0 $(cat /run/record.pid); sleep 0.5; done")
    lab.output("db", WORK)
    lab.output("host", "touch /run/over; while kill -0 $(cat /run/record.pid) 2>/dev/null; do sleep 0.5; done")
    found = [s for s in judge.samples(PROFILE, perf=host_perf) if s.comm.startswith("db/")]
    verdicts = judge.kernel_verdicts(found, lab.output("db", "cat /proc/kallsyms"))
    report(f"{lab.output('host', 'cat /root/said')}\ndb, from its RAM: kernel samples {dict(verdicts)}")
    assert verdicts["right"] >= 0.99 * verdicts.total() > 100
    assert verdicts["wrong"] == 0
    assert any(s.symbol.startswith(("zram_", "LZ4_")) for s in found)
