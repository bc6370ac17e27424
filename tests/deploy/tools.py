"""The programs that these tests run, and the chart as helm renders it."""

import functools
import json
import shutil
import subprocess

import yaml

from tests.support.databases import missing
from tests.support.processes import ROOT

CHART = ROOT / "helm/shunter"
EXAMPLE = ROOT / "examples/docker"
VALUE_SETS = sorted(path.name.removesuffix("-values.yaml") for path in CHART.glob("ci/*-values.yaml"))
NAMESPACE = "work"
ALERTS = {
    rule["alert"]: rule for rule in yaml.safe_load((CHART / "files/alerts.yaml").read_text())["groups"][0]["rules"]
}


def program(name):
    found = shutil.which(name) or shutil.which(name, path=ROOT / ".tools/bin")
    if not found:
        missing(name)
    return found


def run(*command, **options):
    """The command's output. It must succeed."""
    done = subprocess.run(command, capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def values_file(value_set):
    return CHART / f"ci/{value_set}-values.yaml"


@functools.cache  # helm takes seconds under emulation
def _template(value_set, overrides):
    files = ["--values", values_file(value_set)] if value_set else []
    command = [program("helm"), "template", "shunter", CHART, "--namespace", NAMESPACE, *files, "--values", "-"]
    return subprocess.run(command, input=overrides, capture_output=True, text=True)


def render(value_set, **overrides):
    done = _template(value_set, json.dumps(overrides))
    assert done.returncode == 0, done.stderr
    return Release(done.stdout)


def refusal(value_set, **overrides):
    done = _template(value_set, json.dumps(overrides))
    assert done.returncode != 0, "helm accepted the values"
    return done.stderr


class Release(list):
    """The rendered objects."""

    def __init__(self, manifests):
        super().__init__(filter(None, yaml.safe_load_all(manifests)))

    def all(self, *kinds):
        return [item for item in self if item["kind"] in kinds]

    def one(self, kind, name=None):
        (found,) = (item for item in self.all(kind) if name in (None, item["metadata"]["name"]))
        return found

    def selected_by(self, selector):
        """The names of the objects whose pods have these labels."""
        return [
            item["metadata"]["name"]
            for item in self.all("Deployment", "Job", "Pod")
            if selector.items() <= pod_of(item)["metadata"]["labels"].items()
        ]


def pod_of(item):
    return item if item["kind"] == "Pod" else item["spec"]["template"]


def container_of(item):
    (container,) = pod_of(item)["spec"]["containers"]
    return container


def variables_of(item):
    return {entry["name"]: entry.get("value") or entry["valueFrom"] for entry in container_of(item)["env"]}


def hooks_of(item):
    return item["metadata"].get("annotations", {}).get("helm.sh/hook", "").split(",")
