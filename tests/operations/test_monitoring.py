import json
import math
import re
import subprocess
from contextlib import contextmanager, suppress
from pathlib import Path

import httpx
import pytest
import yaml

from radvqa.registry import Registry
from support.load import generate_load
from support.operations import DOCKER, REPOSITORY, read_yaml, run_successfully
from support.programs import require_program
from support.server import TIMEOUT_S, find_free_port, run_server, wait_until

CASES = Path(__file__).with_name("alert_cases.yml")
RULES = [rule for group in read_yaml("prometheus/alerts.yml")["groups"] for rule in group["rules"]]
DASHBOARD = json.loads((DOCKER / "grafana/dashboards/radvqa.json").read_text())
PANELS = [panel for panel in DASHBOARD["panels"] if panel["type"] != "row"]


@contextmanager
def run_prometheus(port, directory):
    """Run the shipped configuration with another target, interval and job name, as annotations give."""
    config = read_yaml("prometheus/prometheus.yml")
    config["global"]["scrape_interval"] = "1s"
    config["rule_files"] = [str(DOCKER / "prometheus" / name) for name in config["rule_files"]]
    config["scrape_configs"][0]["job_name"] = "kubernetes-pods"
    config["scrape_configs"][0]["static_configs"] = [{"targets": [f"127.0.0.1:{port}"]}]
    (directory / "prometheus.yml").write_text(yaml.safe_dump(config))
    address = f"127.0.0.1:{find_free_port()}"
    flags = ["--config.file=prometheus.yml", "--storage.tsdb.path=data", f"--web.listen-address={address}"]
    with (
        subprocess.Popen(
            [require_program("prometheus"), *flags, "--log.level=warn"], cwd=directory
        ) as process,
        httpx.Client(base_url=f"http://{address}", timeout=TIMEOUT_S, trust_env=False) as http,
    ):

        def is_ready():
            assert process.poll() is None
            with suppress(httpx.ConnectError):
                return http.get("/-/ready").is_success

        def query_values(expression):
            reply = http.get("/api/v1/query", params={"query": expression}).json()
            assert reply["status"] == "success", reply
            values = (float(series["value"][1]) for series in reply["data"]["result"])
            return [value for value in values if math.isfinite(value)]

        try:
            wait_until(is_ready)
            yield query_values
        finally:
            process.kill()


@pytest.fixture(scope="module")
def query_values(tmp_path_factory, starter, radiology_png):
    """Return a query's finite values, from a Prometheus that scraped a loaded server with a shadow."""
    registry = tmp_path_factory.mktemp("registry")
    Registry(registry).publish(starter, "blue")
    Registry(registry).promote("blue:1", "shadow")
    with (
        run_server("--registry", registry) as server,
        run_prometheus(server.port, tmp_path_factory.mktemp("prometheus")) as query_values,
    ):
        wait_until(lambda: query_values("up == 1"))
        with generate_load(server.port, radiology_png, clients=8) as load:
            load.wait_for_answers(20)
        wait_until(lambda: query_values("rate(radvqa_shadow_answers_total[10m]) > 0"))
        yield query_values


def test_prometheus_configuration_passes_promtool():
    report = run_successfully(
        require_program("promtool"), "check", "config", DOCKER / "prometheus/prometheus.yml"
    )
    assert f"{len(RULES)} rules found" in report


def test_alert_fires_only_on_its_fault():
    run_successfully(require_program("promtool"), "test", "rules", CASES)
    assert set(re.findall(r'alertname="(\w+)"', CASES.read_text())) == {rule["alert"] for rule in RULES}


def test_operations_manual_lists_each_alert():
    manual = (REPOSITORY / "docs/operations.md").read_text()
    assert set(re.findall(r"`(Radvqa\w+)`", manual)) == {rule["alert"] for rule in RULES}


@pytest.mark.parametrize("panel", PANELS, ids=lambda panel: panel["title"])
def test_dashboard_query_returns_data(query_values, panel):
    assert panel["targets"]
    for target in panel["targets"]:
        assert query_values(target["expr"].replace("$__rate_interval", "10m")), target["expr"]


@pytest.mark.parametrize("rule", RULES, ids=lambda rule: rule["alert"])
def test_alert_reads_only_exported_series(query_values, rule):
    selectors = re.findall(r"\bradvqa_\w+(?:\{.*?\})?", rule["expr"])
    assert selectors
    assert [selector for selector in selectors if not query_values(selector)] == []


def test_grafana_provisioning_matches_dashboard():
    [source] = read_yaml("grafana/provisioning/datasources/prometheus.yaml")["datasources"]
    [provider] = read_yaml("grafana/provisioning/dashboards/radvqa.yaml")["providers"]
    services = read_yaml("compose.yaml")["services"]
    assert {panel["datasource"]["uid"] for panel in PANELS} == {source["uid"]}
    assert httpx.URL(source["url"]).host in services
    assert f"./grafana/dashboards:{provider['options']['path']}:ro" in services["grafana"]["volumes"]
