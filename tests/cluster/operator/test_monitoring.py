"""The alerts under promtool, and the dashboard's queries on a real Prometheus that scrapes the operator."""

import json
import re
import subprocess
import urllib.parse
from datetime import timedelta
from pathlib import Path

import pytest
import yaml

from gpurdma.controller.labels.views import known_code
from gpurdma.model.base import format_time, now
from tests.lab.api import REPORTS
from tests.lab.chart import CHART
from tests.lab.operator_process import NAMESPACE, fetch
from tests.lab.processes import Process, free_port
from tests.lab.publishing import publish
from tests.lab.reports import healthy, timed
from tests.lab.tools import ROOT, tool
from tests.lab.waiting import wait_for, wait_until_equal

RULES = CHART / "monitoring/rules.yaml"
DASHBOARD = json.loads((CHART / "monitoring/dashboard.json").read_text())


def rendered(plane, *settings):
    text = plane.helm(
        "template", "gpurdma", CHART, f"--namespace={NAMESPACE}", *(f"--set={one}" for one in settings)
    )
    return {(one["kind"], one["metadata"]["name"]): one for one in yaml.safe_load_all(text) if one}


def test_the_alerts_fire_when_they_should():
    command = [tool("promtool"), "test", "rules", Path(__file__).with_name("alerts.yaml")]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


def test_the_chart_ships_them_only_on_request(control_plane):
    parts = ("serviceMonitor", "rules", "dashboard")
    everything = rendered(
        control_plane,
        *(f"metrics.{part}.{value}" for part in parts for value in ("enabled=true", "labels.release=p")),
    )
    added = {
        kind: everything[kind, name] for kind, name in everything.keys() - rendered(control_plane).keys()
    }

    assert added.keys() == {"ServiceMonitor", "PrometheusRule", "ConfigMap"}
    assert all(one["metadata"]["labels"]["release"] == "p" for one in added.values())
    assert added["PrometheusRule"]["spec"] == yaml.safe_load(RULES.read_text())
    assert json.loads(added["ConfigMap"]["data"]["gpurdma.json"]) == DASHBOARD
    service, monitor = everything["Service", "gpurdma-metrics"], added["ServiceMonitor"]["spec"]
    assert monitor["selector"]["matchLabels"].items() <= service["metadata"]["labels"].items()
    assert monitor["endpoints"][0]["port"] == service["spec"]["ports"][0]["name"]


def test_routing_labels_reach_every_alert_and_cannot_hide_its_node(control_plane):
    on = "metrics.rules.enabled=true"
    rules = rendered(control_plane, on, "metrics.rules.alertLabels.team=gpu")["PrometheusRule", "gpurdma"]
    expected = yaml.safe_load(RULES.read_text())
    for rule in expected["groups"][0]["rules"]:
        rule["labels"]["team"] = "gpu"
    assert rules["spec"] == expected
    for wrong in ("node", "on-call"):
        with pytest.raises(RuntimeError, match=f"'{wrong}'"):
            rendered(control_plane, on, f"metrics.rules.alertLabels.{wrong}=x")


def test_each_panel_shows_the_fleet(scene, template, tmp_path):
    scene.add("a", "b", "flapping")
    scene.add("legacy", kind="peermem")
    scene.add("broken", kind="broken")
    scene.add("rebooted", "half", kind="partial")
    publish(scene.plane, "b", timed(timed(healthy(4), 380), 120, only=2))
    users = [{"podUID": str(n), "transport": each} for n, each in enumerate(("host", "gpudirect", "host"))]
    for name in ("a", "rebooted"):
        scene.plane.request("PATCH", f"{REPORTS}/{name}/status", {"status": {"users": users}})
    scene.reboot("rebooted", "second-boot")
    flapping = {"code": "LinkFlapping", "severity": "error", "fault": True, "devices": ["mlx5_0", "mlx5_1"]}
    publish(scene.plane, "flapping", healthy=False, findings=[flapping])
    mark = {"check": "automatic", "mode": "reach", "code": "MtuMismatch"}
    scene.plane.request("PATCH", f"{REPORTS}/flapping", {"spec": {"failedCheck": mark}})
    for name, hours in (("a", 13), ("legacy", 1)):
        baseline = {"since": format_time(now() - timedelta(hours=hours)), "rails": [{"nic": "mlx5_0"}]}
        scene.plane.request("PATCH", f"{REPORTS}/{name}/status", {"status": {"baseline": baseline}})
    unchecked = scene.start_idle()
    assert unchecked.samples("gpurdma_node_untried_rail_seconds") == {}
    unchecked.terminate()
    operator = scene.start_idle(template(), "--link-checks")
    scraping = {"job_name": "gpurdma", "static_configs": [{"targets": [f"127.0.0.1:{operator.port}"]}]}
    config = {"global": {"scrape_interval": "1s"}, "rule_files": [str(RULES)], "scrape_configs": [scraping]}
    (tmp_path / "prometheus.yaml").write_text(json.dumps(config))
    address = f"127.0.0.1:{free_port()}"
    flags = (
        f"--config.file={tmp_path}/prometheus.yaml",
        f"--storage.tsdb.path={tmp_path}/data",
        f"--web.listen-address={address}",
    )
    prometheus = scene.enter_context(Process([tool("prometheus"), *flags], tmp_path / "prometheus.log"))

    def ask(query):
        prometheus.require_running()
        status, text = fetch(f"http://{address}/api/v1/query?{urllib.parse.urlencode({'query': query})}")
        assert status == 200, text
        return {
            tuple(one["metric"].values()): float(one["value"][1])
            for one in json.loads(text)["data"]["result"]
        }

    queries = {
        panel["title"]: panel["targets"][0]["expr"].replace("$__rate_interval", "1m")
        for panel in DASHBOARD["panels"]
    }
    expected = {
        "Capable nodes": {(): 4},
        "Nodes that are not capable": {(): 2},
        "Nodes without a verdict": {(): 1},
        "Agents that do not start": {(): 0},
        "Most agents silent": {(): 0},
        "Nodes by path": {("dmabuf",): 3, ("peermem",): 1, ("partial",): 1, ("none",): 1, ("unknown",): 1},
        "Nodes by finding": {
            ("ProprietaryKernelModule",): 1,
            ("IommuTranslation",): 1,
            ("RailPortDown",): 2,
            ("LowBandwidth",): 1,
            (known_code("LinkFlapping"),): 1,
        },
        "Nodes that are not healthy": {
            ("LowBandwidth", "b"): 1,
            ("RailPortDown", "half"): 1,
            (known_code("LinkFlapping"), "flapping"): 1,
        },
        "Flapping links": {("flapping",): 2},
        "Failed link checks": {("MtuMismatch", "flapping"): 1},
        "Rails that have not been tried": {("a",): pytest.approx(13 * 3600, abs=600)},
        "Slowest rails": {("b",): 120},
        "Nodes without dma-buf": {
            ("legacy", "peermem"): 1,
            ("broken", "none"): 1,
            ("rebooted", "unknown"): 1,
            ("half", "partial"): 1,
        },
        "Queue depth": {(): 0},
        "API errors": {("network",): 0},
    }
    for title, answer in expected.items():
        wait_until_equal(lambda title=title: ask(queries[title]), answer)
    assert len(ask(queries["Oldest reports"])) == 7
    assert operator.samples("gpurdma_node_healthy") == {
        ("a",): 1,
        ("legacy",): 1,
        ("b",): 0,
        ("half",): 0,
        ("flapping",): 0,
    }
    assert operator.samples("gpurdma_node_incapable").keys() == {
        ("IommuTranslation", "broken"),
        ("RailPortDown", "half"),
    }
    assert operator.samples("gpurdma_node_pods") == {("a", "gpudirect"): 1, ("a", "host"): 2}
    scene.add("late")
    wait_for(lambda: ask(queries["Node patches"]).get((), 0) > 0)
    assert queries.keys() == {*expected, "Oldest reports", "Node patches"}

    exported = set(re.findall(r"^# TYPE (gpurdma_\w+)", operator.get("/metrics")[1], re.MULTILINE))
    assert set(re.findall(r"gpurdma_\w+", RULES.read_text())) <= exported
    assert set(re.findall(r"gpurdma_\w+", (ROOT / "docs/operations.md").read_text())) == exported
