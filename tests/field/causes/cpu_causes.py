"""Causes in the host's CPUs, in exits and in a VM's set-up."""

import pytest

from field.causes.planting import PROGRESS, Cause, check, job, kinds, pin, record, restart, run_steps, service

UNPIN = [pin("web", "1-2"), pin("db", "1-2")]
FAVOUR_JOBS = ("host", "systemctl set-property --runtime planted.slice CPUWeight=500")
LEVEL_JOBS = ("host", "systemctl set-property --runtime planted.slice CPUWeight=")
HOG = "sha256sum /dev/zero"
HALT_POLL = "/sys/module/kvm/parameters/halt_poll_ns"
CLOCK = "/sys/devices/system/clocksource/clocksource0/current_clocksource"
HASHED = "cat /proc/$(pidof -s sha256sum)/io | awk '/^rchar/ { print $2 }'"
IPIS = "awk '/CAL:/ { print $2 + $3 }' /proc/interrupts"
ENCRYPT = "openssl enc -aes-256-ctr -K 00 -iv 00 -bufsize 1048576 -in /dev/zero -out /dev/null"
ENCRYPTED = "awk '/^rchar/ { print $2 }' /proc/$(pidof openssl)/io"
READ = "dd if=/dev/vda of=/dev/null bs=4k iflag=direct"
READS = "awk '{ print $1 }' /sys/block/vda/stat"
PASS_THROUGH = "virt-xml -q db --edit --cpu clearxml=yes,mode=host-passthrough"
RPS = "/sys/class/net/lo/queues/rx-0/rps_cpus"
RNG_IRQS = "$(awk '/virtio.*-input$/ { print $1 + 0 }' /proc/interrupts)"


def clock(source, before=(), after=()):
    plant = [*before, ("db", f"echo {source} >{CLOCK}"), service("db")]
    return Cause("clocksource", "db", plant, [("db", f"echo kvm-clock >{CLOCK}"), *after], PROGRESS["db"], gain=1.05)


def hpet(present):
    """An HPET keeps an idle guest's QEMU busy under emulation, so the guests have none otherwise."""
    return restart("db", f"virt-xml -q db --edit --clock hpet_present={present}")


def cpu_model(cpu):
    plant = [*restart("db", f"virt-xml -q db --edit --cpu clearxml=yes,{cpu}"), job("db", ENCRYPT)]
    after = [*restart("db"), job("db", ENCRYPT)]
    return Cause("cpu_model", "db", plant, [("host", PASS_THROUGH)], ENCRYPTED, after_remedy=after, says="aes")


CAUSES = {
    "healthy-idle": Cause(None, "db", [], []),
    "healthy-db": Cause(None, "db", [service("db")], []),
    "healthy-web": Cause(None, "web", [service("web")], []),
    "healthy-hashing": Cause(None, "db", [job("db", HOG)], []),
    "healthy-encrypting": Cause(None, "db", [job("db", ENCRYPT)], []),
    "neighbour-program": Cause(
        "neighbour",
        "db",
        [pin("db", "2"), service("db"), job("host", f"taskset -c 2 {HOG}")],
        UNPIN,
        PROGRESS["db"],
        says="sha256sum",
    ),
    "neighbour-vm": Cause(
        "neighbour",
        "db",
        [
            pin("db", "2"),
            pin("web", "2"),
            ("host", "virsh -q schedinfo web --live cpu_shares=1500"),
            service("db"),
            job("web", f"taskset -c 0 {HOG}"),
        ],
        [*UNPIN, ("host", "virsh -q schedinfo web --live cpu_shares=100")],
        PROGRESS["db"],
        says="web",
    ),
    "throttling-vcpu": Cause(
        "throttling",
        "db",
        [service("db"), ("host", "virsh -q schedinfo db --live vcpu_quota=40000")],
        [("host", "virsh -q schedinfo db --live vcpu_quota=-1")],
        PROGRESS["db"],
    ),
    "throttling-slice": Cause(
        "throttling",
        "db",
        [service("db"), ("host", "systemctl set-property --runtime machine.slice CPUQuota=50%")],
        [("host", "systemctl set-property --runtime machine.slice CPUQuota=")],
        PROGRESS["db"],
    ),
    "crowded-vcpus": Cause("crowded", "web", [job("web", HOG), job("web", HOG), pin("web", "1")], UNPIN, HASHED),
    "spinning-on-one-cpu": Cause("spinning", "web", [job("web", "cause ipis"), pin("web", "1")], UNPIN, IPIS),
    "spinning-behind-a-program": Cause(
        "spinning",
        "web",
        [
            ("host", "virsh -q 'vcpupin web 0 1; vcpupin web 1 2'"),
            job("web", "cause ipis"),
            job("host", f"taskset -c 2 {HOG}"),
            FAVOUR_JOBS,
        ],
        [*UNPIN, LEVEL_JOBS],
        IPIS,
    ),
    "io_thread-quota": Cause(
        "io_thread",
        "db",
        [job("db", READ), ("host", "virsh -q schedinfo db --live emulator_quota=5000")],
        [("host", "virsh -q schedinfo db --live emulator_quota=-1")],
        READS,
        says="quota",
    ),
    "io_thread-starved": Cause(
        "io_thread",
        "db",
        [
            pin("db", "2"),
            ("host", "virsh -q emulatorpin db 0"),
            job("db", READ),
            job("host", f"taskset -c 0 {HOG}"),
            FAVOUR_JOBS,
        ],
        [*UNPIN, ("host", "virsh -q emulatorpin db 1-2"), LEVEL_JOBS],
        READS,
    ),
    "halt_polling": Cause(
        "halt_polling",
        "db",
        [("host", f"echo 20000000 >{HALT_POLL}"), job("db", "cause naps")],
        [("host", f"echo 200000 >{HALT_POLL}")],
    ),
    "exits-timers": Cause("exits", "db", [job("db", "cause timers")], []),
    "exits-cpuid": Cause("exits", "db", [job("db", "cause cpuids")], []),
    "timer_storm": Cause("timer_storm", "db", [job("db", "cause timers")], [], options="--exits"),
    "ipi_storm": Cause("ipi_storm", "web", [job("web", "cause ipis")], [], options="--exits"),
    "emulated_device": Cause("emulated_device", "db", [job("db", "cause device")], [], says="serial port"),
    "clocksource-acpi_pm": clock("acpi_pm"),
    "clocksource-hpet": clock("hpet", hpet("yes"), hpet("no")),
    "interrupts-packets": Cause(
        "interrupts",
        "db",
        [
            pin("db", "2"),
            service("db"),
            ("host", f"echo 4 >{RPS}"),
            job("host", "taskset -c 0 ping -qf -l 50 localhost"),
        ],
        [*UNPIN, ("host", f"echo 0 >{RPS}")],
        PROGRESS["db"],
    ),
    "interrupts-device": Cause(
        "interrupts",
        "db",
        [
            pin("db", "2"),
            service("db"),
            ("host", f"for i in {RNG_IRQS}; do echo 2 >/proc/irq/$i/smp_affinity_list; done"),
            job("host", "taskset -c 0 dd if=/dev/hwrng of=/dev/null bs=4k"),
        ],
        [*UNPIN, ("host", f"for i in {RNG_IRQS}; do echo 0 >/proc/irq/$i/smp_affinity_list; done")],
        PROGRESS["db"],
    ),
    # Under emulation, a guest's kernel may not survive a guest of its own.
    "nested": Cause("nested", "db", [("db", "sync; modprobe kvm_amd"), job("db", "cause nested")], restart("db")[1:]),
    "cpu_model-feature": cpu_model("mode=host-passthrough,disable=aes"),
    "cpu_model-old": cpu_model("model=qemu64"),
}


@pytest.mark.parametrize("name", CAUSES)
def test_cause(lab, report, name):
    check(lab, name, CAUSES[name], report)


def test_no_kvm(lab, report):
    """Emulation within emulation never gets as far as a service, so the boot is the work."""
    lab.output("db", "sync")
    emulate = "virt-xml -q db --edit --cpu clearxml=yes; virt-xml -q db --edit --xml ./@type=qemu"
    lab.output("host", f"{emulate}; virsh -q 'destroy db; start db'")
    try:
        rows, text = record(lab, "no_kvm")
        assert (kinds(rows["db"])[:1], kinds(rows["web"])) == (["no_kvm"], []), text
        report(rows["db"]["findings"][0]["text"])
        lab.output("host", rows["db"]["findings"][0]["remedy"])
    finally:
        run_steps(lab, restart("db", PASS_THROUGH)[1:])
    rows, text = record(lab, "no_kvm-cured")
    assert "no_kvm" not in kinds(rows["db"]), text
