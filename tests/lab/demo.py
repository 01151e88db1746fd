"""Profiles two guests that hold only qemu-ga and one that holds nothing, under the system libvirt of an emulated KVM host."""

import shutil
import tempfile
from pathlib import Path

from lab import domains, images
from lab.host import Host
from support.paths import BUILD


def show(host, command, filter_command="cat"):
    print(f"\n# {command}", flush=True)
    print(host.run(f"{command} 2>&1 | {filter_command}"), end="", flush=True)


def show_guest_with_nothing_inside(host):
    images.build_guest(host.folder, "box", qga=False)
    (host.folder / "box.xml").write_text(domains.domain_xml("box", "/run/lab", kvm=True))
    print("\nBooting a third guest, which has neither qemu-ga nor an agent.", flush=True)
    host.run("""cp /run/out/box.{cpio,vmlinuz} .
        make_control_pipes box; virsh -q create /run/out/box.xml; await_guest box
        guest box 'keep load bpf 600000 filter; keep dd if=/dev/urandom of=/dev/null bs=64k'""")
    show(host, "virt-perf record --vm box --read-memory -F 499 -o box.data -- sleep 3")
    host.run("virsh -q destroy box")
    show(host, "perf report -i box.data --stdio", "awk '/^ +[0-9].* box/ && ++rows <= 4' | sed 's/ *$//'")


def show_why_it_is_slow(host):
    show(host, "virt-perf record --all --timeout 60 -F 499 -m 2048 -q -g --exits -- busy-guests 5")
    show(host, "virt-perf exits --top 6")
    show(host, "virt-perf flame --joined")
    show(host, "virt-perf summary")


def main():
    print("Booting an emulated KVM host with libvirt and two guests. This takes a few minutes.", flush=True)
    with tempfile.TemporaryDirectory() as folder, Host(Path(folder)) as host:
        host.start_libvirt_guests()
        show(host, "virt-perf list")
        # Guests inside an emulator are slow to answer.
        show(host, "virt-perf record --all --timeout 60 -F 499 -- busy-guests 5")
        show(host, "perf report --stdio", "awk '/^ +[0-9]/ && ++rows <= 12' | sed 's/ *$//'")
        show_guest_with_nothing_inside(host)
        show_why_it_is_slow(host)
        results = BUILD / "demo"
        shutil.rmtree(results, ignore_errors=True)
        shutil.copytree(host.fetch("perf.data"), results / "perf.data", symlinks=True)
        shutil.copy(host.fetch("flame.html"), results)
    print(f"\nThe profile: {results}/perf.data\nThe page: {results}/flame.html")


if __name__ == "__main__":
    main()
