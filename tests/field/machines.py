"""Starts, stops and enters the field lab's host and guests.

The host runs on QEMU's emulation of AMD's virtualization. It boots once, with its guests, and its state is
saved. Each start restores that state on throwaway copies of the disks. All that describes a running lab is in the
cache, so any process can use it. Commands travel over ssh, and the emulated network reaches nothing outside.
"""

import contextlib
import json
import shlex
import shutil
import socket
import subprocess
import sys
import time
from pathlib import Path
from typing import NamedTuple

from field import disks
from lab import suites
from support.paths import CACHE, cache_entry
from support.programs import programs


class Guest(NamedTuple):
    vcpus: int
    disk: str
    server: str
    probe: str


GUESTS = {
    "web": Guest(2, "vdb", "nginx", "systemctl is-active nginx"),
    "db": Guest(1, "vdc", "postgresql", "pg_isready"),
}
ADDRESSES = {"host": "10.0.2.20", "web": "10.0.2.21", "db": "10.0.2.22"}
KERNEL_OPTIONS = (
    "console=ttyS0 rw loglevel=5 mitigations=off no_timer_check cryptomgr.notests net.ifnames=0 "
    "systemd.default_timeout_start_sec=900 systemd.ssh_auto=no"
)
HOST_KERNEL_OPTIONS = (
    f"{KERNEL_OPTIONS} panic=-1 tsc=reliable clocksource=tsc numa_balancing=disable systemd.hostname=host"
)
# A nested guest pays dearly for each module, each service and each character on its console.
GUEST_KERNEL_OPTIONS = " ".join(
    [
        f"{KERNEL_OPTIONS} quiet systemd.show_status=0",
        # The emulated XSAVE is inconsistent under KVM, and the kernel would turn it off with a long warning.
        "noxsave",
        "modprobe.blacklist=ahci,i2c_i801,lpc_ich,kvm_amd,ccp,pcspkr,psmouse,serio_raw,joydev,evdev,button,qemu_fw_cfg",
        *(
            f"systemd.mask={unit}.service"
            for unit in ("apparmor", "systemd-logind", "modprobe@drm", "modprobe@efi_pstore")
        ),
    ]
)
# Five-level page tables only slow the emulation. The guests' CPUs and their RAM are on the second NUMA node.
EMULATOR = (
    "qemu-system-x86_64 -accel tcg,thread=multi -cpu max,la57=off -smp 3,sockets=3 -m 5G -rtc clock=vm -nodefaults "
    "-object memory-backend-ram,id=far,size=1536M -numa node,memdev=far,cpus=0 "
    "-object memory-backend-ram,id=near,size=3584M -numa node,memdev=near,cpus=1-2 "
    "-display none -no-reboot -serial file:console.log -qmp unix:qmp,server=on,wait=off -daemonize "
    "-kernel host.vmlinuz -initrd host.cpio -device virtio-net-pci,netdev=net,romfile= -device virtio-rng-pci"
)
SSH = (
    "ssh -F none -i key -l root -o BatchMode=yes -o IdentitiesOnly=yes -o LogLevel=ERROR -o StrictHostKeyChecking=no "
    "-o UserKnownHostsFile=/dev/null -o KexAlgorithms=curve25519-sha256"
)
BOOT_SECONDS = 1800
# Three of these ports stay free for devices that a test plugs in.
PCIE_PORTS = 7
# The kernel patches its text as a tracepoint gets its first and its second user; see hold_keys.c for the danger. So
# those of --exits get two that record nothing, while the guests are still paused.
HOLD_TRACEPOINTS = """cd /sys/kernel/tracing/instances
    for name in held1 held2; do
        mkdir $name; echo 0 >$name/tracing_on
        for event in kvm:kvm_{exit,entry,msr,mmio,fast_mmio,hypercall,userspace_exit} sched:sched_wakeup; do
            echo $event >>$name/set_event
        done
    done"""


def say(text):
    print(f"field lab: {text}", file=sys.stderr, flush=True)


def wait_until(condition, what, seconds=BOOT_SECONDS):
    deadline = time.monotonic() + seconds
    while not condition():
        if time.monotonic() > deadline:
            sys.exit(f"field lab: waited {seconds} s in vain for {what}")
        time.sleep(1)


def domain_xml(name):
    guest = GUESTS[name]
    # The emulated host's CPU 0 breaks guests, so they stay off it.
    return f"""<domain type='kvm'>
  <name>{name}</name>
  <memory unit='GiB'>1</memory>
  <vcpu cpuset='1-2'>{guest.vcpus}</vcpu>
  <cpu mode='host-passthrough'/>
  <os>
    <type arch='x86_64' machine='q35'>hvm</type>
    <kernel>/var/lib/libvirt/boot/guest.vmlinuz</kernel>
    <initrd>/var/lib/libvirt/boot/guest.cpio</initrd>
    <cmdline>{GUEST_KERNEL_OPTIONS} systemd.hostname={name} systemd.wants={guest.server}.service</cmdline>
  </os>
  <features><acpi/><apic/></features>
  <clock offset='utc'><timer name='hpet' present='no'/></clock>
  <devices>
    <disk type='block'><driver name='qemu' type='raw'/><source dev='/dev/{guest.disk}'/><target dev='vda' bus='virtio'/></disk>
    <interface type='bridge'><source bridge='br0'/><model type='virtio'/><rom enabled='no'/></interface>
    <controller type='usb' model='none'/>
    <controller type='pci' model='pcie-root'/>
    {"<controller type='pci' model='pcie-root-port'/>" * PCIE_PORTS}
    <memballoon model='virtio'/>
    <serial type='pty'><log file='/var/log/libvirt/qemu/{name}-console.log'/></serial>
    <channel type='unix'><target type='virtio' name='org.qemu.guest_agent.0'/></channel>
  </devices>
</domain>"""


def free_ports(count):
    with contextlib.ExitStack() as stack:
        return [stack.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1] for _ in range(count)]


class Lab:
    """The lab whose host runs Debian `suite`. Its machines are called host, web and db."""

    def __init__(self, suite):
        self.suite = suites.codename(suite)
        self.folder = CACHE.resolve() / f"field-{self.suite}"
        # As a daemon, the emulator moves to the root directory, so files that it opens later need full paths.
        self._state = shlex.quote(str(self.folder / "state.zst"))

    def qmp(self, command, **arguments):
        # A socket's path is limited to 107 bytes, which a relative one never exceeds.
        with contextlib.chdir(self.folder), socket.socket(socket.AF_UNIX) as monitor:
            monitor.connect("qmp")
            with monitor.makefile("rw") as stream:
                for request in ({"execute": "qmp_capabilities"}, {"execute": command, "arguments": arguments}):
                    print(json.dumps(request), file=stream, flush=True)
                    reply = next((r for r in map(json.loads, stream) if "return" in r or "error" in r), {})
        if "error" in reply:
            sys.exit(f"field lab: QEMU refuses {command}: {reply['error']['desc']}")
        return reply.get("return")

    def status(self):
        """Returns "down", or the emulator's state, such as "running" or "paused"."""
        try:
            return (self.qmp("query-status") or {"status": "down"})["status"]
        except (FileNotFoundError, ConnectionError):
            return "down"

    def pause(self):
        self.qmp("stop")

    def resume(self):
        self.qmp("cont")

    def down(self):
        if self.status() != "down":
            with contextlib.suppress(ConnectionError):
                self.qmp("quit")
        wait_until(lambda: self.status() == "down", "the emulator to end")

    def up(self):
        """Leaves the lab running, whatever its state was."""
        with cache_entry(self.folder.name):
            was_down = self.status() == "down"
            if was_down:
                self._prepare()
                say(f"restoring the {self.suite} host and its guests")
                self._start_emulator("-snapshot", "-incoming", f"exec:zstd -dc {self._state}")
                wait_until(lambda: self.status() != "inmigrate", "the saved state to load")
            if self.status() == "down":
                sys.exit(f"field lab: the saved state does not load; delete {self.folder}")
            self.resume()
            if was_down:
                self.output("host", HOLD_TRACEPOINTS)
                self.output(
                    "host", "for name in $(virsh -q list --name --state-paused); do virsh -q resume $name; done"
                )
                self._hold_keys()

    def _hold_keys(self):
        """See hold_keys.c. On one emulated CPU the keys can change safely."""
        for machine in ("host", "web"):
            self.copy_in(machine, programs(), ["hold_keys"], "/var/tmp")
        self.output("host", "systemd-run -q -p Type=forking /var/tmp/hold_keys")
        pin = "virsh -q 'vcpupin web 0 {0}; vcpupin web 1 {0}'".format
        self.output("host", pin(1))
        self.output("web", "systemd-run -q -p Type=forking /var/tmp/hold_keys")
        self.output("host", pin("1-2"))

    def _prepare(self):
        """Makes the disks and the saved state, unless they are current."""
        version = subprocess.check_output([EMULATOR.split()[0], "--version"])
        wanted = suites.digest(disks.recipe(), version, EMULATOR, HOST_KERNEL_OPTIONS, *map(domain_xml, GUESTS))
        stamp = self.folder / "recipe"
        if stamp.exists() and stamp.read_text() == wanted:
            return
        shutil.rmtree(self.folder, ignore_errors=True)
        self.folder.mkdir(mode=0o700)
        say(f"making the disks in {self.folder}")
        disks.make(self.suite, self.folder)
        self._start_emulator()
        try:
            self._boot()
            self._save()
        finally:
            self.down()
        stamp.write_text(wanted)

    def _start_emulator(self, *options):
        ports = dict(zip(ADDRESSES, free_ports(len(ADDRESSES)), strict=True))
        (self.folder / "ports.json").write_text(json.dumps(ports))
        forwards = ",".join(f"hostfwd=tcp:127.0.0.1:{ports[name]}-{ADDRESSES[name]}:22" for name in ports)
        command = [*EMULATOR.split(), "-append", HOST_KERNEL_OPTIONS, *options]
        command += ["-netdev", f"user,id=net,restrict=on,ipv6=off,{forwards}"]
        for name in ADDRESSES:
            command += ["-drive", f"file={self.folder}/{name}.img,format=raw,if=virtio,cache=unsafe"]
        subprocess.run(command, cwd=self.folder, stdin=subprocess.DEVNULL, check=True)

    def _boot(self):
        say(f"booting the host, which is done once and takes minutes; its console is {self.folder}/console.log")
        self._await_system("host")
        # On a slow machine udev loads KVM late, or gives up on it.
        self.output("host", "modprobe kvm_amd; udevadm settle -t 900")
        say("booting the guests")
        for name in GUESTS:
            self.output("host", f"virsh -q 'define /dev/stdin; start {name}'", input=domain_xml(name))
        for name, guest in GUESTS.items():
            self._await_system(name)
            self.output(name, f"until {guest.probe}; do sleep 1; done")
            self.output("host", f"""virsh qemu-agent-command --block {name} '{{"execute":"guest-ping"}}'""")

    def _await_system(self, machine):
        self.output(machine, "until systemctl is-system-running --wait | grep -E 'running|degraded'; do sleep 1; done")

    def _save(self):
        say("saving the booted state")
        # QEMU refuses to load the state of a CPU that was inside a guest.
        self.output("host", f"for name in {' '.join(GUESTS)}; do virsh -q suspend $name; done")
        # The emulator's side of a connection is not saved.
        self.hang_up(*ADDRESSES)
        self.pause()
        self.qmp("migrate-set-parameters", **{"max-bandwidth": 1 << 40})
        self.qmp("migrate", uri=f"exec:zstd -q -1 >{self._state}.part && mv {self._state}.part {self._state}")
        wait_until(self._is_saved, "the state to be saved", 600)

    def _is_saved(self):
        migration = self.qmp("query-migrate")
        if migration["status"] == "failed":
            sys.exit(f"field lab: QEMU cannot save its state: {migration.get('error-desc', 'it gives no reason')}")
        return migration["status"] == "completed" and (self.folder / "state.zst").exists()

    def _ssh(self, machine, *options):
        port = json.loads((self.folder / "ports.json").read_text())[machine]
        return [*SSH.split(), "-S", f"{machine}.ssh", "-p", str(port), *options, "127.0.0.1"]

    def _connect(self, machine):
        """Opens the connection that later commands share, unless it is open. Returns whether it is."""
        if self.status() != "running":
            sys.exit(f"field lab: the {self.suite} lab is {self.status()}; its console is {self.folder}/console.log")
        quiet = {"cwd": self.folder, **dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.DEVNULL)}
        attempts = (self._ssh(machine, "-O", "check"), self._ssh(machine, "-MNf", "-o", "ConnectTimeout=60"))
        return any(subprocess.run(attempt, check=False, **quiet).returncode == 0 for attempt in attempts)

    def hang_up(self, *machines):
        """Closes the shared connections, as is needed when a machine has been reset."""
        for machine in machines:
            subprocess.run(self._ssh(machine, "-O", "exit"), cwd=self.folder, capture_output=True, check=False)

    def command_line(self, machine, *options):
        """The command that runs its last argument in the shell of `machine`, from any directory."""
        wait_until(lambda: self._connect(machine), f"ssh to {machine}")
        return ["env", "-C", str(self.folder), *self._ssh(machine, *options)]

    def run(self, machine, script, **options):
        """Runs a shell script as root. `options` are those of subprocess.run()."""
        return subprocess.run([*self.command_line(machine), script], check=False, **options)

    def output(self, machine, script, input=""):
        """Runs a script that has to succeed, and returns what it prints."""
        done = self.run(machine, f"set -e; {script}", input=input, capture_output=True, text=True, errors="replace")
        if done.returncode:
            sys.exit(f"field lab: status {done.returncode} on {machine} of: {script}\n{done.stdout}{done.stderr}")
        return done.stdout

    def copy_in(self, machine, source, names, place):
        """Copies the files or directories `names` in `source` to the directory `place`."""
        with subprocess.Popen(["tar", "-C", source, "-c", *names], stdout=subprocess.PIPE) as tar:
            place = shlex.quote(place)
            done = self.run(machine, f"mkdir -p {place} && tar -C {place} -xm", stdin=tar.stdout)
        if tar.returncode or done.returncode:
            sys.exit(f"field lab: cannot copy {', '.join(names)} from {source} to {machine}")

    def copy_out(self, machine, source, names, place):
        """Copies the files or directories `names` in the machine's `source` to the directory `place`."""
        Path(place).mkdir(parents=True, exist_ok=True)
        archive = shlex.join(["tar", "-C", str(source), "-c", *names])
        with subprocess.Popen([*self.command_line(machine), archive], stdout=subprocess.PIPE) as tar:
            done = subprocess.run(["tar", "-C", place, "-x"], stdin=tar.stdout, check=False)
        if tar.returncode or done.returncode:
            sys.exit(f"field lab: cannot copy {', '.join(names)} from {source} on {machine} to {place}")

    def start_loads(self):
        """Starts wrk and pgbench, and returns once both guests have been busy for 95% of two seconds."""
        for name in GUESTS:
            self.output(name, f"systemctl start load-{name}")
        for name in GUESTS:
            wait_until(lambda name=name: self.idle_share(name) < 0.05, f"{name} to be saturated", 300)

    def stop_loads(self):
        for name in GUESTS:
            self.output(name, f"systemctl stop load-{name}")

    def idle_share(self, machine):
        before, after = self.output(machine, "head -1 /proc/stat; sleep 2; head -1 /proc/stat").splitlines()
        ticks = [int(b) - int(a) for a, b in zip(before.split()[1:9], after.split()[1:9], strict=True)]
        idle, iowait = ticks[3:5]
        return (idle + iowait) / sum(ticks)
