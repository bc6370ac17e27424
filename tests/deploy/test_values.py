"""Values that cannot work are refused when the chart is rendered."""

import json

import pytest
import yaml

from shunter.core.settings import Settings
from tests.deploy.tools import CHART, refusal

# The chart names every fault at once, so one slow run of helm can answer for many.
CASES = {
    "nothing given": (
        None,
        {},
        ["image.repository and image.tag are required", "app is required", "A database is required", "admits nobody"],
    ),
    "two replicas on SQLite": ("sqlite", {"api": {"replicas": 2}}, ["SQLite serves one pod only"]),
    "autoscaling on SQLite": ("sqlite", {"api": {"autoscaling": {"enabled": True}}}, ["SQLite serves one pod only"]),
    "workers and a URL on SQLite": (
        "sqlite",
        {"workers": {"extra": {}}, "database": {"url": "sqlite:///other.db"}},
        ["SQLite serves one pod only", "cannot be combined with database.url", "must start with postgres://"],
    ),
    "parts that contradict each other": (
        "everything",
        {
            "database": {"existingSecret": "mine"},
            "auth": {"existingSecret": "mine"},
            "runnerAuth": {"existingSecret": "mine"},
            "settings": {"max_request_body_bytes": 1_000_000},
            "api": {"trains": ["orders.total"], "autoscaling": {"metric": "queue", "minReplicas": 11}},
            "workers": {"orders": {"autoscaling": {"metric": "cpu"}}, "x" * 64: {}},
            "defaults": {"env": [{"name": "SHUNTER_SHUTDOWN_GRACE", "value": "900"}]},
        },
        [
            "database.url or database.existingSecret, not both",
            "auth.apiKeys or auth.existingSecret, not both",
            "runnerAuth.key or runnerAuth.existingSecret, not both",
            "max_request_body_bytes must be at least 4 times",
            "api: only a worker pool takes `trains`",
            "api.autoscaling: only a worker pool can scale by `queue`",
            "api.autoscaling: minReplicas is above maxReplicas",
            "workers.orders.autoscaling: only the metric `queue` can scale to 0",
            "holds at most 63 characters",
            "the chart sets SHUNTER_SHUTDOWN_GRACE",
        ],
    ),
    "parts that lack what they need": (
        "existing-secrets",
        {
            "settings": {"jwt_issuer": "https://id.example.com"},
            "runners": {"gpu": {}},
            "ingress": {"enabled": True},
            "networkPolicy": {"enabled": True},
            "monitoring": {"alerts": {"enabled": True}},
            "defaults": {"resources": None},
            "api": {"autoscaling": {"enabled": True}},
            "workers": {"default": {"autoscaling": {"enabled": True, "metric": "queue"}}},
        },
        [
            "go together",
            "runners need a key",
            "needs ingress.host",
            "networkPolicy.apiFrom is empty",
            "monitoring.alerts need metrics",
            "scaling by CPU needs resources.requests.cpu",
            "needs monitoring.prometheusUrl",
        ],
    ),
    "a policy that shuts Prometheus out": (
        "everything",
        {"networkPolicy": {"metricsFrom": []}},
        ["Prometheus could not scrape"],
    ),
    "a misspelt alert": (
        "everything",
        {"monitoring": {"alerts": {"overrides": {"ShunterBacklog": {"threshold": 5}}}}},
        ["no alert called ShunterBacklog."],
    ),
    "a threshold for an alert without one": (
        "everything",
        {"monitoring": {"alerts": {"overrides": {"ShunterNoLiveWorker": {"threshold": 5}}}}},
        ["ShunterNoLiveWorker: this alert has no threshold"],
    ),
    "slips of the pen": (
        "existing-secrets",
        {
            "image": {"tag": 1.1},
            "app": "trains.py",
            "settings": {"shutdown_grase": 60, "database_url": "postgres://db", "lease": 0},
            "workers": {"Big_Pool": {}, "small": {"replica": 2, "trains": []}},
        },
        ["tag", "app", "shutdown_grase", "database_url", "lease", "Big_Pool", "replica", "trains"],
    ),
}


@pytest.mark.slow
@pytest.mark.parametrize(("value_set", "overrides", "causes"), CASES.values(), ids=CASES)
def test_values_that_cannot_work_are_refused_with_their_causes(value_set, overrides, causes):
    message = refusal(value_set, **overrides)
    assert [cause for cause in causes if cause not in message] == [], message


def test_the_values_schema_lists_every_setting_that_is_not_secret():
    listed = json.loads((CHART / "values.schema.json").read_text())["definitions"]["settings"]["properties"]
    assert listed.keys() == Settings.model_fields.keys() - {"database_url", "api_keys", "runner_key"}


def test_the_charts_default_settings_are_shunters_own():
    settings = yaml.safe_load((CHART / "values.yaml").read_text())["settings"]
    assert settings == {name: Settings.model_fields[name].default for name in settings}
