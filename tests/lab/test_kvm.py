"""The main job, on real KVM guests of an emulated host. The tests share one boot."""

import collections
import json
import re

import pytest

from lab.host import Host
from support import judge
from support import protocol as p
from support.programs import programs

# Emulated guests that are busy answer slowly.
RECORD = "virt-perf record --timeout 90 -F 499"
KEEP_RAW = """cat >keep-raw <<'END'
#!/bin/bash
perf "$@"
while [ $# -gt 0 ]; do [ "$1" = -o ] && cp "$2" /run/lab/raw.data; shift; done
exit 0
END
chmod +x keep-raw
"""


@pytest.fixture(scope="module")
def host(tmp_path_factory):
    with Host(tmp_path_factory.mktemp("lab")) as host:
        host.start_libvirt_guests()
        yield host


@pytest.fixture(autouse=True)
def _same_perf_and_calm_afterwards(host, here, monkeypatch):
    monkeypatch.setenv("PATH", str(host.folder / "bin"), prepend=":")
    yield
    host.run("guest web calm; guest db calm")


def of_vm(found, name):
    return [s for s in found if s.comm.startswith(f"{name}/")]


def fetch_samples(host, name="perf.data"):
    return judge.samples(host.fetch(name), portable=True)


@pytest.fixture
def report_figure(record_property):
    def report(what, verdicts):
        record_property(what, f"{verdicts['right']} right and {verdicts['wrong']} wrong of {verdicts.total()}")

    return report


def test_one_command_names_two_unprepared_guests(host, report_figure):
    modules = host.run("guest web 'cat /proc/modules'")
    host.run("guest web 'keep chroot /jail /bin/alpha 600000; until pidof alpha; do sleep 0.1; done; freeze'")
    said = host.run(f"{KEEP_RAW} PERF=./keep-raw {RECORD} --all -- busy-guests 6")
    assert said.count("deployed by qemu-ga") == said.count("clock: ptp_kvm") == 2
    found = fetch_samples(host)
    assert judge.times_and_addresses(host.folder / "perf.data") == judge.times_and_addresses(
        host.fetch("raw.data"), "--guest-code"
    )
    users = judge.spinner_verdicts(found)
    report_figure("user samples with ptp_kvm", users)
    assert users["right"] >= 0.99 * users.total() > 100
    assert users["wrong"] <= 0.002 * users.total()
    assert {s.file for s in found if s.symbol == "spin_jailed"} == {"/jail/bin/alpha"}

    host.run("virt-perf capture -q --all --no-deploy --timeout 90 --duration 0 -o capture")
    kernel = collections.Counter()
    for name in ("web", "db"):
        kallsyms = host.run(f"virt-perf show capture --kallsyms {name}")
        # The clock's modules were there only during the recording.
        lasting = [s for s in of_vm(found, name) if s.file not in ("[ptp]", "[ptp_kvm]", "[pps_core]")]
        kernel += judge.kernel_verdicts(lasting, kallsyms)
    report_figure("kernel samples", kernel)
    assert kernel["right"] >= 0.995 * kernel.total() > 100
    assert kernel["wrong"] == 0
    assert any(s.symbol.endswith("_filter") for s in found)
    assert any(s.file == "[lz4_compress]" for s in found)
    assert host.run("guest web 'cat /proc/modules'") == modules


def test_user_samples_without_ptp_kvm(host, report_figure):
    host.run("guest web 'mv /lib/modules /lib/hidden'")
    load = "keep alpha 600000; keep beta 600000 naps; keep chroot /jail /bin/alpha 600000; sleep 3; calm"
    busy = f'guest web "{load}"'
    # The guest's clock stands still in a pause.
    said = host.run(f"{RECORD} --vm web -- bash -c '{busy}; virsh -q \"suspend web; resume web\"; sleep 1; {busy}'")
    host.run("guest web 'mv /lib/hidden /lib/modules'")
    assert "clock: TSC offset" in said
    users = judge.spinner_verdicts(fetch_samples(host))
    report_figure("user samples with " + re.search("clock: (.*)", said)[1], users)
    assert users["right"] >= 0.99 * users.total() > 100
    assert users["wrong"] == 0


def test_modules_and_bpf_programs_that_come_and_go(host):
    work = "for i in $(seq 12); do compress; done"
    host.run("guest web 'compress_with lz4'")
    steps = f"{work}; sleep 1; compress_with lz4hc; rmmod lz4 lz4_compress; sleep 1; {work}; load bpf 1000 one_bpf; load bpf 1000 two_bpf"
    (host.folder / "steps").write_text(steps)
    host.run(f"{RECORD} --vm web --kernel-only -- bash -c 'guest web \"$(cat /run/out/steps)\"'")
    stages = ("LZ4_compress_fast", "LZ4HC", "_one_bpf", "_two_bpf")
    seen = [i for s in fetch_samples(host) for i, stage in enumerate(stages) if s.machine and stage in s.symbol]
    assert seen == sorted(seen)
    assert set(seen) == {0, 1, 2, 3}


def test_a_guests_ram_names_its_kernel_across_a_module_load(host, report_figure):
    steps = "compress_with lz4hc; sleep 1; for i in 1 2 3 4; do compress; done"
    said = host.run(f"{RECORD} --vm db --no-deploy --read-memory -- bash -c 'guest db \"{steps}\"'")
    assert "reached through its RAM" in said
    found = of_vm(fetch_samples(host), "db")
    host.run("virt-perf capture -q --vm db --no-deploy --timeout 90 --duration 0 -o capture")
    kernel = judge.kernel_verdicts(found, host.run("virt-perf show capture --kallsyms db"))
    host.run("guest db 'compress_with lz4'")
    report_figure("kernel samples named from RAM", kernel)
    assert kernel["right"] >= 0.99 * kernel.total() > 100
    assert kernel["wrong"] == 0
    assert any(s.file == "[lz4hc_compress]" for s in found)


def test_stacks_exits_and_waiting(host):
    pin = "for name in web db; do taskset -apc {} $(cat /run/libvirt/qemu/$name.pid) >/dev/null; done"
    commands = f'{pin.format(1)}; guest web "keep load chain 600000"; guest db "load cpuid 3000; load chain 3000"; guest web calm; {pin.format("1,2")}'
    said = host.run(f"{RECORD} --all --exits --guest-stacks -m 2048 -- bash -c '{commands}'")
    assert "main;chain;repeat;chain_outer;chain_middle;chain_inner" in host.run(
        "perf report --stdio --no-children -g folded,0,caller 2>&1"
    )
    exits = json.loads(host.run("virt-perf exits --json"))
    assert [
        (row["vm"], row["process"], row["count"])
        for row in exits
        if (row["reason"], row["function"]) == ("cpuid", "cpuid_loop")
    ] == [("db", "load", 3000)], said
    assert any(row["halt"] for row in exits)
    for row in json.loads(host.run("virt-perf summary --json")):
        others = [culprit["name"] for culprit in row["waiting"]["behind"] if culprit["name"] != row["vm"]]
        assert {row["vm"], others[0]} == {"web", "db"}


def test_a_vm_that_is_named_by_a_word_is_the_only_one_traced(host):
    host.run(f"{RECORD} db --no-deploy -o chosen --exits -BN -- bash -c 'guest web true; guest db true'")
    script = "perf script -i chosen -F trace:pid,event -F sw:pid,event 2>/dev/null"
    traced = host.run(f"{script} | awk '/ kvm:/ {{ print $1 }}' | sort -u")
    assert traced.split() == [host.run("cat /run/libvirt/qemu/db.pid").strip()]


@pytest.fixture(scope="module")
def plain(host):
    """A third guest, which stays. So the tests that count the VMs of --all come before."""
    host.run("start_plain_qemu plain; await_guest plain")
    (vm,) = [vm for vm in json.loads(host.run("virt-perf list -q --json")) if not vm["libvirt"]]
    return vm


@pytest.mark.usefixtures("plain")
def test_a_pipeline_and_a_capture_beside_perf_on_plain_qemu(host):
    load = "keep beta 600000; keep load bpf 600000 piped; until grep -q _piped /proc/kallsyms; do sleep 1; done; freeze"
    host.run(f"guest plain '(virt-perf-agent >/dev/null 2>&1 &); {load}'")
    busy = """bash -c 'guest plain "killall -CONT beta load; sleep 3; freeze"'"""
    perf = "perf record -q -a -e cpu-clock -F 499 -k CLOCK_MONOTONIC_RAW"
    piped = host.run(
        f"{perf} -o - -- {busy} | virt-perf inject --timeout 90 --socket plain.sock -i - -o - | perf report -i - --stdio"
    )
    assert re.search(r"plain/load .*_piped", piped), piped
    assert re.search(r"plain/beta .*spin_beta", piped), piped
    host.run(f"""virt-perf capture --timeout 90 --socket plain.sock -o capture 2>capture.log & capture=$!
        until grep -q capturing capture.log; do sleep 0.2; done
        {perf} -o own.data -- {busy}; kill $capture; wait $capture
        virt-perf inject -i own.data -o beside --capture capture
        virt-perf inject --timeout 90 -i own.data -o by-qga --qga plain.qga""")
    beside, by_qga = (of_vm(fetch_samples(host, name), "plain") for name in ("beside", "by-qga"))
    assert any((s.comm, s.symbol) == ("plain/beta", "spin_beta") for s in beside)
    assert any(s.symbol.endswith("_piped") for s in by_qga)
    host.run(f"{perf} --kcore -o with-kcore -- {busy}; virt-perf inject -i with-kcore -o kept --capture capture")
    assert "_piped" in host.run("cmp with-kcore/kcore_dir/kcore kept/kcore_dir/kcore; perf report -i kept --stdio")
    assert "plain" in host.run("virt-perf list")
    findings = host.run("guest plain 'killall -CONT beta'; virt-perf doctor --timeout 90 --vm db")
    assert re.search(r"ok +host: recording: .* guest samples", findings)
    host.run("guest plain calm")


def test_a_vm_outside_libvirt_is_found_with_its_sockets(host, plain):
    assert (plain["name"], plain["vcpus"]) == ("plain", 2)
    assert plain["detail"] == "its agent, or else one deployed by qemu-ga"
    host.run("guest plain 'killall virt-perf-agent || true'")
    no_libvirt = "LIBVIRT_DEFAULT_URI=qemu+unix:///system?socket=/nowhere"
    said = host.run(f"{no_libvirt} virt-perf capture --all --timeout 20 --duration 0 -o capture")
    assert re.search(rf"plain \(pid {plain['pid']}\): \d{{5,}} kernel symbols", said), said


@pytest.mark.usefixtures("plain")
def test_vsock_serves_only_the_hosts_root_and_carries_a_recording(host, report_figure):
    host.run("""guest plain 'for m in vmw_vsock_virtio_transport vsock_loopback; do modprobe $m; done'
        guest plain 'mv /lib/modules /lib/hidden'
        guest plain '(taskset -c 1 virt-perf-agent --vsock & virt-perf-agent --hybrid-vsock=911 &) >/dev/null 2>&1'""")
    hello = p.frame(p.HELLO, 1, b"\1\0").hex()
    knock = f"{programs()}/knock 7 {{}} {hello}"
    host.run(f"for port in 910 911; do until {knock.format('$port')}; do sleep 0.2; done; done")
    as_nobody = f"cp {programs()}/knock /run; setpriv --reuid=65534 /run/knock 7 {{}} {hello}"
    assert [host.run(way.format(port)).strip() for way in (knock, as_nobody) for port in (910, 911)] == [
        *("served", "served"),
        *("refused", "served"),
    ]
    # Not even the guest's root is served, by either of the guest's own addresses.
    assert host.run(f"guest plain 'knock 1 910 {hello}; knock 7 911 {hello}'").split() == ["refused"] * 2

    load = "keep taskset -c 0 alpha 600000; keep taskset -c 1 beta 600000; keep chroot /jail /bin/alpha 600000"
    (host.folder / "steps").write_text(f"{load}; sleep 6; calm")
    said = host.run(f"{RECORD} --vsock 7 -- bash -c 'guest plain \"$(cat /run/out/steps)\"'")
    assert "on vsock" in said
    assert "clock: TSC offset" in said
    users = judge.spinner_verdicts(of_vm(fetch_samples(host), "plain"))
    report_figure("user samples on vsock, with " + re.search("clock: (.*)", said)[1], users)
    assert users["right"] >= 0.99 * users.total() > 100
    assert users["wrong"] == 0


def test_perf_annotates_a_real_kernel_unless_it_is_locked_down(host):
    """Lockdown cannot be undone, so this comes last."""
    host.run("guest web 'compress_with lz4'")
    work = "for i in $(seq 6); do compress; done"
    (host.folder / "steps").write_text(work)
    said = host.run(
        f"{RECORD} --vm web --kernel-only --fetch-binaries -- bash -c 'guest web \"$(cat /run/out/steps)\"'"
    )
    assert "cannot show its kernel" not in said
    found, profile = of_vm(fetch_samples(host), "web"), host.folder / "perf.data"
    for file in ("[guest.kernel.kallsyms.", "[lz4_compress]"):
        hits = collections.Counter(s.symbol for s in found if s.file.startswith(file))
        for name, _ in hits.most_common(3) or pytest.fail(f"no samples in {file}"):
            text = judge.run_perf("--buildid-dir", profile / ".debug", "annotate", "-i", profile, "--stdio", name)
            starts = {int(address, 16) for address in re.findall(r"^ +[\d.]+ +: +([0-9a-f]{16}):", text, re.MULTILINE)}
            # With other bytes than those that ran, the samples would fall inside instructions.
            assert {s.ip for s in found if s.symbol == name and s.file.startswith(file)} <= starts
            assert "(bad)" not in text
    security = "/sys/kernel/security"
    host.run(f"guest web 'mount -t securityfs none {security}; echo confidentiality >{security}/lockdown'")
    said = host.run("virt-perf capture --vm web --timeout 90 --duration 0 --fetch-binaries -o capture 2>&1")
    assert "it forbids reading /proc/kcore" in said
