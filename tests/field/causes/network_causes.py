"""Causes in a VM's network."""

import pytest

from field.causes.planting import Cause, check, job
from field.machines import ADDRESSES

TAP = "$(virsh -q domiflist web | awk 'NR == 1 { print $1 }')"
WEB = ADDRESSES["web"]
BYTES = "cat /sys/class/net/eth*/statistics/?x_bytes | awk '{ sum += $1 } END { print sum }'"
SETTLE = ("host", "sleep 2")
# nginx serves a file of 256 KiB to the host.
PAGE = ("web", "head -c 262144 /dev/urandom >/var/www/html/large")
FETCH = f"""python3 -c 'import socket
while True:
    with socket.create_connection(("{WEB}", 80)) as server:
        server.sendall(b"GET /large HTTP/1.0\\r\\n\\r\\n")
        while server.recv(1 << 20): pass'"""
DOWNLOADS = [PAGE, job("host", FETCH)]
PLAIN_TAP = (
    "host",
    f"virsh -q domiftune web {TAP} --live --inbound 0 --outbound 0; tc qdisc del dev {TAP} ingress; "
    f"tc qdisc replace dev {TAP} root noqueue; ip link set {TAP} txqueuelen 1000",
)
# A second interface, of a sort that each cause chooses, leads to a bridge of its own.
MAC, FAR = "52:54:00:00:00:09", "192.0.2.2"
NO_SECOND = [
    ("host", "systemctl stop planted.slice"),
    ("host", f"virsh -q detach-interface web bridge --mac {MAC} --live; sleep 8; ip link del br1"),
]


def iperf(options, address=WEB):
    return [
        job("web", "iperf3 -s"),
        ("web", "until ss -Hltn | grep -q :5201; do sleep 0.3; done"),
        job("host", f"taskset -c 0 iperf3 -c {address} -t 3600 -i 0 {options}"),
        SETTLE,
    ]


def second(model, driver=""):
    xml = f"<interface type='bridge'><source bridge='br1'/><mac address='{MAC}'/><model type='{model}'/>{driver}"
    xml += "<rom enabled='no'/></interface>"
    return [
        ("host", "ip link add br1 up type bridge; ip address add 192.0.2.1/24 dev br1"),
        ("host", f'echo "{xml}" >/tmp/nic.xml; virsh -q attach-device web /tmp/nic.xml --live'),
        ("web", f"until ip link set eth1 up; do sleep 1; done; ip address add {FAR}/24 dev eth1"),
    ]


def limit(load, command, says):
    return Cause("network_limit", "web", [*load, ("host", command), SETTLE], [PLAIN_TAP], BYTES, says=says)


CAUSES = {
    "healthy-serving": Cause(None, "web", [*DOWNLOADS, SETTLE], []),
    "healthy-receiving": Cause(None, "web", iperf(""), []),
    "healthy-sending": Cause(None, "web", iperf("-R -P 4"), []),
    "healthy-below-its-bandwidth": Cause(
        None,
        "web",
        [("host", f"virsh -q domiftune web {TAP} --live --inbound 900000 --outbound 900000"), *iperf("-b 8M")],
        [PLAIN_TAP],
    ),
    "network_limit-outbound": limit(DOWNLOADS, f"virsh -q domiftune web {TAP} --live --outbound 200", "outbound"),
    "network_limit-inbound": limit(iperf(""), f"virsh -q domiftune web {TAP} --live --inbound 500", "inbound"),
    "network_limit-tbf": limit(
        iperf(""), f"tc qdisc replace dev {TAP} root tbf rate 4mbit burst 16k latency 50ms", "tbf"
    ),
    "network_limit-delay": limit(DOWNLOADS, f"tc qdisc replace dev {TAP} root netem delay 80ms", "80"),
    "network_limit-loss": limit(iperf(""), f"tc qdisc replace dev {TAP} root netem loss 10%", "netem"),
    "network_drops-short-queue": Cause(
        "network_drops",
        "web",
        [*iperf("-u -b 10M -l 1000 --pacing-timer 50000"), ("host", f"ip link set {TAP} txqueuelen 4"), SETTLE],
        [PLAIN_TAP],
        BYTES,
        says="txqueuelen",
    ),
    "network_drops-flood": Cause("network_drops", "web", iperf("-u -b 0 -l 64"), [], says="takes only"),
    "network_queue-emulated": Cause("network_queue", "web", [*second("e1000e"), *iperf("", FAR)], NO_SECOND),
    "network_queue-no-vhost": Cause(
        "network_queue",
        "web",
        [*second("virtio", "<driver name='qemu'/>"), *iperf("-R -P 2", FAR)],
        NO_SECOND,
        says="vhost",
    ),
}


@pytest.mark.parametrize("name", CAUSES)
def test_cause(lab, report, name):
    check(lab, name, CAUSES[name], report)
