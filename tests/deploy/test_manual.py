"""The examples in docs/kubernetes.md and docs/monitoring.md."""

import os
import shutil
import sys

import pytest

from tests.deploy.tools import CHART, ROOT, Release, program, run, variables_of
from tests.support.manual import blocks


@pytest.fixture(scope="module")
def release(tmp_path_factory):
    """The page's values, each example on top of the last."""
    folder, arguments = tmp_path_factory.mktemp("values"), []
    for number, values in enumerate(blocks("docs/kubernetes.md", "yaml")):
        (file := folder / f"{number}.yaml").write_text(values)
        arguments += ["--values", file]
    return Release(run(program("helm"), "template", "shunter", CHART, *arguments))


@pytest.mark.slow
def test_the_values_add_up_to_the_release_that_the_page_describes(release):
    deployments = {item["metadata"]["name"] for item in release.all("Deployment")}
    assert deployments == {"shunter-api", "shunter-worker-orders", "shunter-worker-reports", "shunter-runner-gpu"}
    assert {"Ingress", "ScaledObject", "HorizontalPodAutoscaler", "PrometheusRule"} <= {i["kind"] for i in release}


@pytest.mark.slow
def test_the_remote_example_reads_variables_that_the_chart_sets(release):
    (code,) = blocks("docs/kubernetes.md", "python")
    variables = variables_of(release.one("Deployment", "shunter-worker-orders"))
    variables = {name: value if isinstance(value, str) else "0123" * 16 for name, value in variables.items()}
    assert run(sys.executable, "-c", code + "print(type(gpu).__name__)", env=variables) == "Remote\n"


@pytest.mark.slow
def test_the_trial_command_makes_one_pod_and_a_key():
    (script,) = (script for script in blocks("docs/kubernetes.md", "sh") if "helm install trial" in script)
    script = script.replace("helm install", '"$HELM" template')
    release = Release(run("sh", "-ec", script, cwd=ROOT, env=os.environ | {"HELM": program("helm")}))
    assert release.one("Deployment")["spec"]["replicas"] == 1
    assert release.one("Secret")["data"].keys() == {"api-keys"}


def test_the_scrape_example_loads_the_alert_rules(tmp_path):
    (config,) = blocks("docs/monitoring.md", "yaml")
    (tmp_path / "prometheus.yaml").write_text(config)
    shutil.copy(CHART / "files/alerts.yaml", tmp_path)
    assert "rules found" in run(program("promtool"), "check", "config", tmp_path / "prometheus.yaml")
