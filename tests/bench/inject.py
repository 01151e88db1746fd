"""Injection beside cp and perf inject."""

import shutil

from bench.fleet import Fleet
from bench.measure import measure
from support.paths import TOOL

INJECT = f"{TOOL} inject -q -i in.data -o out --capture"
CASES = {
    "virt-perf, kernel names": f"{INJECT} kernel.capture",
    "virt-perf, kernel names, one file": f"{INJECT} kernel.capture --single-file",
    "virt-perf, processes too": f"{INJECT} tasks.capture",
}


def prepare(size):
    fleet = Fleet(vms=2, vcpus=2, symbols=200_000, processes=200)
    fleet.write_recording("in.data", size)
    fleet.write_capture("kernel.capture", with_tasks=False)
    fleet.write_capture("tasks.capture", with_tasks=True)


def run():
    prepare(500 * 10**6)
    commands = {"cp": "cp in.data out", "perf inject": "perf inject -i in.data -o out"} | CASES
    # In turns, so that a slow spell of the machine falls on all of them.
    turns = [{name: measure(command) for name, command in commands.items()} for _ in range(5)]
    results = {name: (min(t[name][0] for t in turns), max(t[name][1] for t in turns)) for name in commands}
    print(f"{'500 MB':36}{'seconds':>8}{'MiB':>7}{'/ cp':>7}{'perf inject /':>15}")
    for name, (seconds, peak) in results.items():
        print(
            f"{name:36}{seconds:8.2f}{peak:7.1f}{seconds / results['cp'][0]:7.2f}{results['perf inject'][0] / seconds:15.1f}",
            flush=True,
        )
    if shutil.disk_usage(".").free < 10.5 * 10**9:
        print("5 GB: left out, since /dev/shm has less than 10.5 GB free")
        return
    prepare(5 * 10**9)
    for name, command in CASES.items():
        print("5 GB, {:30}{:8.2f}{:7.1f}".format(name.removeprefix("virt-perf, "), *measure(command)), flush=True)
