"""Time and memory for a usual host, and for one ten times its size."""

from bench import remaps
from bench.fleet import Fleet
from bench.measure import measure
from support.fakes import FakeAgent
from support.paths import TOOL


def run():
    remaps.run()
    for vms, symbols, processes in ((6, 200_000, 5_000), (64, 2_000_000, 50_000)):
        fleet = Fleet(vms, 4, symbols, processes)
        fleet.write_recording("in.data", vms * 8 * 10**6)
        fleet.write_capture("capture", with_tasks=True)
        kallsyms = fleet.kallsyms()
        for pid in fleet.pids:
            FakeAgent(f"{vms}-{pid}.sock", lambda agent, text=kallsyms: agent.send_kernel(text))
        sockets = " ".join(f"--socket {vms}-{pid}.sock,{pid}" for pid in fleet.pids)
        commands = {
            "capture": f"{TOOL} capture -q --duration 0 -o out {sockets}",
            "cp": "cp in.data out",
            "inject": f"{TOOL} inject -q -i in.data -o profile{vms} --capture capture",
            "summary": f"{TOOL} summary -i profile{vms}",
        }
        print(f"{vms} VMs, {4 * vms} vCPUs, {symbols} symbols, {processes} processes, {8 * vms} MB")
        for name, command in commands.items():
            print("  {:10}{:7.2f} s{:8.1f} MiB".format(name, *measure(command)), flush=True)
