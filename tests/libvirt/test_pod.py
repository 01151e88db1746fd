"""A real libvirt daemon and its guest in namespaces of their own, laid out as in a pod of KubeVirt."""

import json
import os
import subprocess
from pathlib import Path

import pytest

from lab import domains, images
from support.paths import ROOT
from support.tool import Tool, await_listener

POD = f"""mount -t tmpfs run /run
mkdir /run/libvirt /run/home
mount --bind . /run/home
ln -s /run/home/libvirt/libvirt-sock /run/libvirt/virtqemud-sock
. {ROOT}/tests/lab/helpers.sh
export -f make_control_pipes await_guest await_port
export HOME=/run/home XDG_RUNTIME_DIR=/run/home LIBVIRT_DEFAULT_URI=qemu:///session LIBVIRT_AUTOSTART=0
cd /run/home
exec setpriv --reuid=65534 --regid=65534 --clear-groups bash -ec '
    /usr/sbin/libvirtd 2>/dev/null &
    read -r
    make_control_pipes prod_db
    virsh -q create prod_db.xml >&2
    await_guest prod_db >&2
    await_port prod_db org.qemu.guest_agent.0 connected
    cat libvirt/qemu/run/prod_db.pid; echo
    read -r
    virsh dumpxml prod_db'
"""


def test_a_pods_libvirt_is_found_and_left_as_it_was(here):
    if os.geteuid():
        pytest.skip("it takes root")
    images.build_guest(here, "prod_db")
    Path("prod_db.xml").write_text(domains.domain_xml("prod_db", "/run/home", kvm=False))
    Path(".config/libvirt").mkdir(parents=True)
    Path(".config/libvirt/qemu.conf").write_text('stdio_handler = "file"\n')
    subprocess.run(["chown", "-R", "65534:65534", here], check=True)
    tool = Tool(prefix=["env", f"VIRT_PERF_AGENT={ROOT}/build/guest-agent/virt-perf-agent"])
    command = ["env", "-u", "XDG_CONFIG_HOME", "unshare", "--pid", "--mount-proc", "--kill-child", "bash", "-ec", POD]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, bufsize=1) as pod:
        try:
            await_listener("libvirt/libvirt-sock")
            pod.stdin.write("\n")
            inner_pid = int(pod.stdout.readline())
            init = children(pod.pid)[0]
            (pid,) = [child for child in children(init) if f"\t{inner_pid}\nNSpgid" in status(child)]

            (vm,) = json.loads(tool(f"list --json --process {pid}").stdout)
            assert (vm["name"], vm["pid"], vm["libvirt"], vm["way"]) == ("prod_db", pid, True, "deploy")
            tool(f"capture --duration 0 -o capture --timeout 60 --process {pid}")
            assert "an agent deployed by qemu-ga" in tool("show capture").stdout
            assert " start_kernel\n" in tool(f"show capture --kallsyms {pid}").stdout
            xml, _ = pod.communicate("\n", timeout=60)
            assert "org.qemu.guest_agent.0" in xml
            assert "virt-perf" not in xml
        finally:
            pod.kill()


def children(pid):
    return [int(child) for child in Path(f"/proc/{pid}/task/{pid}/children").read_text().split()]


def status(pid):
    return Path(f"/proc/{pid}/status").read_text()
