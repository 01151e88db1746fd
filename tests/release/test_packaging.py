"""Installed outside the checkout, the tool does its main job."""

import contextlib
import os
import socket
import subprocess
from pathlib import Path

import pytest

from lab import cross
from support import examples, judge
from support import protocol as p
from support.paths import CACHE, ROOT, TOOL
from support.tool import Tool, await_listener

# Optimising takes most of a build's time, and has no bearing on what is packaged where.
# Both packages compile the same files with the same flags, so ccache compiles each once.
QUICK = {"CFLAGS": "-O0 -g0 -fno-lto", "CCACHE_DIR": str(CACHE / "ccache"), "CCACHE_MAXSIZE": "200M"}

# These tests share the packages.
uses_dist = pytest.mark.xdist_group("packaging")


def shell(script, **environment):
    done = subprocess.run(
        ["bash", "-ec", script], capture_output=True, text=True, env=os.environ | environment, check=False
    )
    assert done.returncode == 0, done.stdout[-3000:] + done.stderr[-3000:]
    return done.stdout


def assert_works(prefix):
    tool = Tool(prefix / "bin/virt-perf")
    tool("inject -i in.data -o out --guestkallsyms kallsyms")
    assert judge.names("out") == list(examples.KERNEL_TRUTH.values())
    assert f"agent: {prefix}/libexec/virt-perf/virt-perf-agent" in tool.start("doctor").communicate()[0].decode()
    assert "statically linked" in shell(f"file {prefix}/libexec/virt-perf/virt-perf-agent")


@pytest.fixture(scope="module")
def dist(tmp_path_factory):
    folder = tmp_path_factory.mktemp("dist")
    shell(f"{ROOT}/host/packaging/make-packages {folder}", **QUICK, XZ_OPT="-0", DPKG_DEB_COMPRESSOR_TYPE="none")
    return folder


@uses_dist
@pytest.mark.usefixtures("guest_files")
def test_the_debian_packages(dist, here):
    shell(f"dpkg -x {dist}/virt-perf_*.deb host; dpkg -x {dist}/virt-perf-agent_*.deb guest")
    assert_works(here / "host/usr")
    host, guest = (
        {path.relative_to(root) for path in Path(root).rglob("*") if path.is_file()} for root in ("host", "guest")
    )
    assert not host & guest
    assert (
        "ExecStart=/usr/bin/virt-perf-agent" in Path("guest/usr/lib/systemd/system/virt-perf-agent.service").read_text()
    )
    assert {"virt-perf-agent", "60-virt-perf-agent.rules", "virt-perf-agent.8.gz"} <= {path.name for path in guest}
    assert {"virt-perf-monitor.service", "alerts.yml", "virt-perf-top.1.gz"} <= {path.name for path in host}
    assert "libvirt0" in shell(f"dpkg -f {dist}/virt-perf_*.deb Depends")


# The quick builds have no debug information to put into a package of its own.
QUICK_RPM = "-D '_binary_payload w.ufdio' -D 'debug_package %{nil}'"


@uses_dist
@pytest.mark.usefixtures("guest_files")
def test_the_rpm_spec_builds_the_tarball(dist, here):
    shell(
        f"rpmbuild --nodeps --with static {QUICK_RPM} -D '_topdir {here}/rpm' -D '_libexecdir /usr/libexec' -tb {dist}/virt-perf-*.tar.xz",
        **QUICK,
    )
    assert len(list(Path("rpm/RPMS").rglob("virt-perf-*.rpm"))) >= 2
    shell("rpm2cpio rpm/RPMS/*/virt-perf-[0-9]*.rpm | cpio -id")
    assert_works(here / "usr")


@uses_dist
def test_the_rpm_spec_builds_the_agent_alone(dist, here):
    options = f"--nodeps --without host --with static {QUICK_RPM} -D '_topdir {here}/rpm'"
    shell(f"rpmbuild {options} -tb {dist}/virt-perf-*.tar.xz", **QUICK)
    assert not list(Path("rpm/RPMS").rglob("virt-perf-[0-9]*.rpm"))
    shell("rpm2cpio rpm/RPMS/*/virt-perf-agent-[0-9]*.rpm | cpio -id")
    assert "statically linked" in shell("file usr/bin/virt-perf-agent")


def test_the_agent_cross_builds_for_arm64(here):
    options = cross.meson_options(host=False) or pytest.skip("the distribution's archive has no arm64")
    shell(
        f"meson setup arm {ROOT} -Dwerror=true -Dbuildtype=plain -Db_lto=false {' '.join(map(str, options))}; ninja -C arm"
    )
    agent = ["qemu-aarch64", "arm/guest-agent/virt-perf-agent", "--listen", "vm.sock"]
    # Any user's agent says what it runs on, though only root's can read the kernel.
    with contextlib.ExitStack() as stack, socket.socket(socket.AF_UNIX) as host:
        stack.callback(stack.enter_context(subprocess.Popen(agent)).terminate)
        await_listener("vm.sock")
        host.connect("vm.sock")
        host.settimeout(60)
        host.sendall(p.frame(p.HELLO, 1, b"\1\0"))
        kind, *_, payload = p.read_frame(host.makefile("rb"))
    assert kind == p.WELCOME
    assert b"aarch64" in payload


@pytest.mark.parametrize(
    ("line", "completed"), [("rec", "record"), ("inject --guestk", "--guestkallsyms"), ("export --format p", "pprof")]
)
def test_bash_completes(line, completed):
    script = f"COMP_WORDS=(virt-perf {line}); COMP_CWORD={len(line.split())}; _virt_perf {TOOL}; echo ${{COMPREPLY[@]}}"
    assert shell(f". {ROOT}/host/packaging/completion.bash; {script}") == f"{completed}\n"
