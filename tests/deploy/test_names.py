"""The names of the chart's objects, with what Kubernetes and KEDA add to them."""

import json
import re

import pytest

from tests.deploy.tools import CHART, Release, container_of, program, run, values_file, variables_of

pytestmark = pytest.mark.slow

LONGEST_RELEASE = "a" * 24 + "-" + "b" * 28  # Helm allows 53 characters
BY_QUEUE = {"autoscaling": {"enabled": True, "metric": "queue"}}


def rendered(release, **overrides):
    command = [program("helm"), "template", release, CHART, "--values", values_file("everything"), "--values", "-"]
    return Release(run(*command, input=json.dumps(overrides)))


@pytest.mark.parametrize("name", [LONGEST_RELEASE, "r" * 35])
def test_every_name_fits_and_still_leads_to_its_object(name):
    release = rendered(name, workers={"p" * 62 + "1": BY_QUEUE, "p" * 62 + "2": BY_QUEUE})
    names = [(item["kind"], item["metadata"]["name"]) for item in release]
    assert len(set(names)) == len(names)
    for kind, one in names:
        longest = {"ScaledObject": 63 - len("keda-hpa-"), "ConfigMap": 253}.get(kind, 63)
        assert len(one) <= longest and re.fullmatch(r"[a-z]([a-z0-9-]*[a-z0-9])?", one), (kind, one)
    for item in release:
        assert all(len(value) <= 63 for value in item["metadata"]["labels"].values())

    for scaler in release.all("ScaledObject", "HorizontalPodAutoscaler"):
        assert ("Deployment", scaler["spec"]["scaleTargetRef"]["name"]) in names
    variables = variables_of(release.all("Deployment")[0])
    runners = [url for variable, url in variables.items() if variable.startswith("RUNNER_")]
    addresses = [*runners, container_of(release.one("Pod"))["args"][1]]
    assert {re.match(r"http://([^.]+)", url)[1] for url in addresses} == {n for kind, n in names if kind == "Service"}
