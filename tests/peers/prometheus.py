"""A real Prometheus on loopback with the files in configs/, and promtool."""

import http.client
import json
import math
import re
import subprocess
from contextlib import ExitStack, closing
from pathlib import Path
from urllib.parse import urlencode

import yaml
from prometheus_client.parser import text_string_to_metric_families

from tests.peers.mqtt import is_listening, wait_until
from tests.support import find_program
from tools.benchmarks.pipeline import find_free_port

CONFIG_DIRECTORY = Path(__file__).parents[2] / "configs"


def http_get(port, path="/metrics", **headers):
    with closing(http.client.HTTPConnection("127.0.0.1", port, timeout=5)) as connection:
        connection.request("GET", path, headers=headers)
        response = connection.getresponse()
        return response.status, response.read().decode()


def read_sample(port, metric, **labels):
    """Scrape rtdic directly, and return the first matching sample or None."""
    families = text_string_to_metric_families(http_get(port)[1])
    samples = (entry for family in families for entry in family.samples if entry.name == metric)
    return next((entry.value for entry in samples if labels.items() <= entry.labels.items()), None)


def read_health(port):
    """Return whether `rtdic_healthy` is 1, or False if the server does not respond."""
    try:
        return "\nrtdic_healthy 1.0\n" in http_get(port)[1]
    except (OSError, http.client.HTTPException):
        return False


def run_promtool(*arguments, text=None):
    result = subprocess.run(
        [find_program("promtool"), *arguments], input=text, capture_output=True, text=True
    )
    assert result.returncode == 0, result.stdout + result.stderr


def check_metrics(port):
    status, page = http_get(port)
    assert status == 200 and "rtdic_healthy" in page
    run_promtool("check", "metrics", text=page)


class Prometheus(ExitStack):
    """Scrapes rtdic's `port` five times a second. It takes about 5 s to begin, so start it early."""

    def __init__(self, directory, port):
        super().__init__()
        self.port = find_free_port()
        self._target = f"127.0.0.1:{port}"
        config = yaml.safe_load((CONFIG_DIRECTORY / "prometheus.yml").read_text())
        config["global"] = {"scrape_interval": "200ms", "evaluation_interval": "200ms"}
        config["rule_files"] = [str(CONFIG_DIRECTORY / name) for name in config["rule_files"]]
        (job,) = config["scrape_configs"]
        job["static_configs"] = [{"targets": [self._target]}]
        (directory / "prometheus.yml").write_text(yaml.safe_dump(config))
        command = [
            find_program("prometheus"),
            f"--config.file={directory / 'prometheus.yml'}",
            f"--storage.tsdb.path={directory / 'tsdb'}",
            f"--web.listen-address=127.0.0.1:{self.port}",
            "--log.level=warn",
        ]
        self.callback(self.enter_context(subprocess.Popen(command, env={})).kill)  # with no proxy settings

    def query(self, expression):
        """Return the labels and the value of each series."""
        wait_until(lambda: is_listening(self.port) and http_get(self.port, "/-/ready")[0] == 200, 30)
        status, body = http_get(self.port, "/api/v1/query?" + urlencode({"query": expression}))
        assert status == 200, f"{expression}: {body}"
        return [(entry["metric"], float(entry["value"][1])) for entry in json.loads(body)["data"]["result"]]

    def check_dashboard(self):
        """Check that every query returns data. The run must be measuring, with a gauge and an alarm."""
        dashboard = json.loads((CONFIG_DIRECTORY / "grafana-dashboard.json").read_text())
        queries = [target["expr"] for panel in dashboard["panels"] for target in panel.get("targets", [])]
        for variable in dashboard["templating"]["list"]:
            if variable["type"] == "query":
                series, label = re.fullmatch(r"label_values\((.*), (\w+)\)", variable["query"]).groups()
                queries.append(f'{series.removesuffix("}")}, {label}!=""}}')
        assert len(queries) > 20
        wait_until(lambda: self.query("rate(rtdic_frames_measured_total[1m]) > 0"), 30)
        variables = {"$instance": self._target, "$source": ".*", "$__rate_interval": "1m"}
        for query in queries:
            expanded_query = re.sub(r"\$\w+", lambda match: variables[match[0]], query)
            assert any(math.isfinite(value) for _, value in self.query(expanded_query)), (
                f"no data for {expanded_query}"
            )

    def wait_for_alert(self, alert):
        """Wait for the rule to fire, and return its labels."""
        return wait_until(lambda: self.query(f'ALERTS{{alertname="{alert}", alertstate="firing"}}'), 30)[0][0]
