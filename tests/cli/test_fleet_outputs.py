"""The monitor's metrics and pprof files, read by the real Prometheus tools and by pprof."""

import contextlib
import json
import re
import socket
import subprocess
import urllib.parse
import urllib.request
from pathlib import Path

import pytest

from lab import packages
from support.paths import CACHE, ROOT
from support.tool import wait_until

ALERTS = ROOT / "host/packaging/alerts.yml"
HOSTILE = b'6.1"} 1\nvirt_perf_forged{a="\\\xff'


@pytest.fixture(scope="module")
def prometheus():
    """Unpacked, since installing it would start its services."""
    names = filter(packages.is_available, ("prometheus", "promtool", "prometheus-node-exporter"))
    return packages.unpack("prometheus", *names) / "usr/bin"


def free_address():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return f"127.0.0.1:{server.getsockname()[1]}"


@contextlib.contextmanager
def running(*command):
    with subprocess.Popen(command, stderr=subprocess.DEVNULL) as process:
        try:
            yield
        finally:
            process.kill()


def query(address, expression):
    url = f"http://{address}/api/v1/query?{urllib.parse.urlencode({'query': expression})}"
    try:
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(url) as answer:
            return json.load(answer)["data"]["result"]
    except OSError:
        return []


def test_prometheus_gets_the_metrics_through_node_exporter(tool, live_host, prometheus):
    web, db = live_host.add('w"e\\b', socket="web.sock"), live_host.add("db")
    web.agent.release = HOSTILE
    Path("textfiles").mkdir()
    tool.start(f"monitor -o kept --interval 0.25 --metrics textfiles/virt-perf.prom {live_host.targets}")
    exporter, server = free_address(), free_address()
    scraping = {"job_name": "node", "static_configs": [{"targets": [exporter]}]}
    settings = {"global": {"scrape_interval": "500ms"}, "scrape_configs": [scraping], "rule_files": [str(ALERTS)]}
    Path("prometheus.yml").write_text(json.dumps(settings))
    collectors = ("--collector.disable-defaults", "--collector.textfile", "--collector.textfile.directory=textfiles")
    with (
        running(prometheus / "prometheus-node-exporter", f"--web.listen-address={exporter}", *collectors),
        running(
            prometheus / "prometheus",
            f"--web.listen-address={server}",
            "--config.file=prometheus.yml",
            "--storage.tsdb.path=tsdb",
        ),
    ):
        wait_until(lambda: len(query(server, "virt_perf_guest_info")) == 2)
        for vm in (web, db):
            vm.toggle_load()
        wait_until(lambda: query(server, 'virt_perf_neighbour_info{vm="db"}'))
        wait_until(lambda: query(server, 'rate(virt_perf_vcpu_seconds_total{vm="db",state="steal"}[3s]) > 0.3'))
        kernels = {row["metric"]["vm"]: row["metric"]["kernel"] for row in query(server, "virt_perf_guest_info")}
        assert kernels == {"db": "6.1.0", 'w"e\\b': '6.1"} 1?virt_perf_forged{a="\\?'}
        assert not query(server, "virt_perf_forged or max_over_time(node_textfile_scrape_error[1h]) > 0")
    metrics = Path("textfiles/virt-perf.prom")
    assert metrics.stat().st_mode & 0o004
    subprocess.run([prometheus / "promtool", "check", "metrics"], input=metrics.read_bytes(), check=True)
    documented = (ROOT / "docs/man/virt-perf-monitor.1.scd").read_text()
    documented += subprocess.check_output([ROOT / "docs/man/counters.py"], text=True)
    documented = documented.replace("\\", "")
    written = set(re.findall(r"^# TYPE (\w+)", metrics.read_text(), re.MULTILINE))
    assert (
        written
        == set(re.findall(r"virt_perf_\w+", documented))
        >= set(re.findall(r"virt_perf_\w+", ALERTS.read_text()))
    )


def test_a_vcpu_without_samples_has_all_its_time_in_the_metrics(tool, live_host):
    web = live_host.add("web")
    web.hits = []
    web.toggle_load()
    tool.start(f"monitor -o kept --interval 0.25 --metrics metrics {live_host.targets}")

    def seconds():
        text = Path("metrics").read_text() if Path("metrics").exists() else ""
        return {
            state: float(value)
            for state, value in re.findall(r'^virt_perf_vcpu_sec.*state="(\w+)"} (.*)', text, re.MULTILINE)
        }

    wait_until(lambda: seconds().get("host", 0) > 0.5)
    assert set(seconds()) == {"guest", "host", "steal", "asleep"}
    assert seconds()["guest"] == 0


def test_the_example_alerts_fire(here, prometheus):
    def series(state, step):
        return {"series": f'virt_perf_vcpu_seconds_total{{vm="web",state="{state}"}}', "values": f"0+{step}x30"}

    alert = {
        "exp_labels": {"vm": "web", "severity": "warning"},
        "exp_annotations": {"summary": "web waits for a CPU 25% of the time"},
    }
    checks = [
        {"eval_time": "5m", "alertname": "VmStealHigh", "exp_alerts": []},
        {"eval_time": "20m", "alertname": "VmStealHigh", "exp_alerts": [alert]},
    ]
    test = {"interval": "1m", "input_series": [series("steal", 15), series("guest", 45)], "alert_rule_test": checks}
    Path("test.yml").write_text(json.dumps({"rule_files": [str(ALERTS)], "tests": [test]}))
    subprocess.run([prometheus / "promtool", "test", "rules", "test.yml"], check=True)


def test_each_interval_gives_a_labelled_pprof_file(tool, live_host, monkeypatch):
    monkeypatch.setenv("GOCACHE", str(CACHE / "go"))
    web = live_host.add("web")
    process = tool.start(f"monitor -o kept --interval 0.5 --pprof-dir series {live_host.targets}")
    wait_until(lambda: web.agent.fetched)
    wait_until(lambda: len(list(Path("series").glob("*.pb.gz"))) > 2)
    process.terminate()
    tool.finish(process)
    files = sorted(Path("series").iterdir())
    assert len(files) > 5
    command = ["go", "tool", "pprof", "-top", "-tagfocus=vm=web", "-tagshow=process", *files]
    top = subprocess.check_output(command, text=True)
    assert re.search(r"Type: cpu\nTime: .*\nDuration: \S+s,", top)
    assert re.search(r"\n +\d+ms .* app_work", top)
    assert re.search(r"\n +\d+ms .* do_syscall_64", top)
