"""Makes two-guests.tar.xz again, with stock perf in the KVM lab: PYTHONPATH=tests python3 -m recorded.make"""

import json
import shutil
import subprocess
import tempfile
from pathlib import Path

from lab import images, packages
from lab.host import KERNEL_OPTIONS, Host
from recorded.corpus import ARCHIVE
from support.paths import ROOT
from support.programs import compile_to

HERE = Path(__file__).parent
VCPUS = {"web": 2, "db": 1}
# The guests' stacks and environments may get into a sample, so the checkout stays out of PATH.
PLAIN_PATH = "export PATH=/run/out/bin:/usr/sbin:/usr/bin:/sbin:/bin\n"
# Emulated CPU 0 breaks guests, so they stay off it.
QEMU = """taskset -c 1,2 qemu-system-x86_64 -accel kvm -cpu host -m 400 -smp {vcpus} -nodefaults -display none \
    -name {name},debug-threads=on -pidfile {name}.pid -kernel {name}.vmlinuz -initrd {name}.cpio \
    -append 'console=ttyS0 quiet mitigations=off no_timer_check' -serial file:{name}.log -serial pipe:{name} \
    -device virtio-serial -chardev file,id=o,path={name}.tar -device virtserialport,chardev=o,nr=1 \
    -chardev socket,id=q,path={name}.qga,server=on,wait=off -device virtserialport,chardev=q,name=org.qemu.guest_agent.0 \
    >{name}.errors 2>&1 &
"""
# Busy emulated guests starve all else, so they run only while they are recorded.
BUSY = """#!/bin/bash
read_schedstat() {
    for thread in $(grep -l '/KVM$' /proc/{$(<web.pid),$(<db.pid)}/task/*/comm); do
        read -r run wait _ <${thread%comm}schedstat
        echo $EPOCHREALTIME ${thread%comm}schedstat $run $wait
    done >>$SCHEDSTAT
}
rm -f $SCHEDSTAT
read_schedstat
guest web 'killall -CONT alpha beta'
guest db 'killall -CONT load; keep compress'
sleep 2
guest web freeze
guest db freeze
read_schedstat
"""
CLOCK = "-k CLOCK_MONOTONIC_RAW"
USUAL = f"-a -e cpu-clock -F 199 {CLOCK}"
EXITS = f"-a -e cpu-clock/freq=199/ {CLOCK} -m 2048 -e kvm:kvm_exit/call-graph=no/ -e kvm:kvm_entry/call-graph=no/"
SHAPES = {
    "callgraph": f"kvm --host --guest record -g {USUAL}",
    "plain": "record -a -F 199",
    "one-process": "record -e cpu-clock -F 199 -p $(<web.pid)",
    "zstd": f"record -z {USUAL}",
    "pipe": f"record {USUAL}",
    "threads": f"record --threads {USUAL}",
    "exits": f"record {EXITS}",
    "traced": f"record -g {EXITS} -e sched:sched_wakeup/call-graph=no/ -e kvm:kvm_msr/call-graph=no/ --switch-events",
    "dwarf": f"record --call-graph dwarf,512 {USUAL}",
    "group": f"record -a -e '{{cpu-clock,task-clock}}:S' -F 199 {CLOCK}",
    "identifier": f"record --sample-identifier --switch-events {USUAL}",
    "guest-only": f"kvm --guest --guestkallsyms kallsyms --guestmodules modules record {USUAL}",
}


def add_tools(host, name):
    """The kernel unpacks one archive after the other, so perf is appended to the guest's."""
    with tempfile.TemporaryDirectory() as scratch, (host.folder / f"{name}.cpio").open("ab") as archive:
        Path(scratch).chmod(0o755)
        images.add_program(Path(scratch), shutil.which("perf"), "bin/perf")
        images.add(Path(scratch), host.folder / "bin/raw_clock", "bin/raw_clock")
        subprocess.run("find . | cpio --quiet -o -H newc -R 0:0", shell=True, cwd=scratch, stdout=archive, check=True)


class RecordedHost(Host):
    def prepare(self):
        (self.folder / "bin").mkdir()
        packages.kernel()
        compile_to(self.folder / "bin/raw_clock", HERE / "raw_clock.c", "-static")
        for name in VCPUS:
            images.build_guest(self.folder, name)
            add_tools(self, name)
        images.build_host(self.folder / "host.initramfs", newer=False)
        kernel = ["-kernel", packages.kernel().image, "-append", KERNEL_OPTIONS]
        return ["qemu-system-x86_64", "-cpu", "max", "-smp", "3", "-m", "3072", *kernel], Path("/")


def boot_guests(host):
    starts = "".join(f"make_control_pipes {name}\n" + QEMU.format(name=name, vcpus=n) for name, n in VCPUS.items())
    host.run(f"{PLAIN_PATH}{starts}await_guest web; await_guest db", seconds=1800)


def start_programs(host):
    """One jailed program starts before the guests' own recordings, and one during them. All wait, stopped."""
    forever = 36_000_000
    jailed = f"keep taskset -c 1 chroot /jail /bin/alpha {forever}"
    own = "perf record -qNB -o /tmp/own.data -a -e dummy --switch-events --buildid-mmap --no-bpf-event"
    follow = f"mkfifo /run/end; ({own} {CLOCK} -- sh -c 'touch /run/began; cat /run/end'; touch /run/ended) &"
    guest(host, "web", f"{jailed}; until pidof alpha; do sleep 1; done; freeze")
    guest(host, "db", "compress_with lz4")
    for name in VCPUS:
        guest(host, name, f"modprobe ptp_kvm; {follow} until [ -e /run/began ]; do sleep 1; done")
    spinners = f"{jailed}; keep taskset -c 1 alpha {forever}; keep taskset -c 1 beta {forever} naps"
    guest(host, "web", f"{spinners}; until [ $(pidof alpha beta | wc -w) = 4 ]; do sleep 1; done; sleep 1; freeze")
    guest(host, "db", f"keep load bpf {forever} filter; until grep -q _filter /proc/kallsyms; do sleep 1; done; freeze")


def guest(host, name, command):
    (host.folder / "command").write_text(command)
    return host.run(f'guest {name} "$(cat /run/out/command)"')


def record(host, shapes=SHAPES):
    (host.folder / "bin/busy").write_text(BUSY)
    (host.folder / "bin/busy").chmod(0o755)
    host.run("""mkdir -p host; guest db 'cat /proc/modules' >modules
        guest db 'grep -E " _[se]?text$" /proc/kallsyms' >kallsyms""")
    for name, command in shapes.items():
        output = f"-o - -- busy >host/{name}.data" if name == "pipe" else f"-o host/{name}.data -- busy"
        host.run(f"{PLAIN_PATH}rm -rf host/{name}.data; SCHEDSTAT={name}.schedstat perf {command} -N {output}")


def collect(host, corpus):
    """Gives each guest a tree for --guestmount, and its own recording and clock for --guest-data."""
    shutil.copytree(host.fetch("host"), corpus / "host")
    shutil.copy(host.fetch("traced.schedstat"), corpus / "schedstat")
    facts = {}
    for name in VCPUS:
        offset = int(guest(host, name, "raw_clock /dev/ptp0")) - int(host.run("raw_clock"))
        facts[name] = {"pid": int(host.run(f"cat {name}.pid")), "guest_minus_host_ns": offset}
        files = "proc/kallsyms proc/modules sys/kernel/notes" + " bin/alpha bin/beta jail/bin/alpha" * (name == "web")
        copy = f"for file in {files}; do mkdir -p $(dirname $file); cat /$file >$file; done"
        end = "[ -e /run/ended ] || echo >/run/end; until [ -e /run/ended ]; do sleep 1; done"
        guest(host, name, f"{end}; cd /tmp; {copy}; tar c own.data {files} >$(echo /dev/vport*p1)")
        tree = corpus / f"guests/{facts[name]['pid']}"
        tree.mkdir(parents=True)
        subprocess.run(["tar", "xf", host.fetch(f"{name}.tar"), "-C", tree], check=True)
        (tree / "own.data").rename(corpus / f"guests/{name}.data")
    (corpus / "guests.json").write_text(json.dumps(facts, indent=1))


def pack(corpus):
    """Refuses files that tell where they were made. perf unpacks the compressed recording for that."""
    contents = [path.read_bytes() for path in corpus.rglob("*") if path.is_file()]
    dump = ["perf", "script", "-fi", corpus / "host/zstd.data", "--show-mmap-events", "--show-task-events"]
    contents.append(subprocess.check_output(dump))
    for word in (str(ROOT), str(corpus.parent)):
        assert not any(word.encode() in content for content in contents), f"a file holds {word!r}"
    neutral = ["--sort=name", "--owner=0", "--group=0", "--numeric-owner", "--mtime=@0", "--mode=u+rw,go+rX"]
    subprocess.run(["tar", "c", "-I", "xz -9e", "-f", ARCHIVE, *neutral, "-C", corpus.parent, corpus.name], check=True)


def main():
    with tempfile.TemporaryDirectory() as folder, RecordedHost(Path(folder)) as host:
        boot_guests(host)
        start_programs(host)
        record(host)
        collect(host, Path(folder, "two-guests"))
        pack(Path(folder, "two-guests"))
    print(f"{ARCHIVE} has {ARCHIVE.stat().st_size} bytes")


if __name__ == "__main__":
    main()
