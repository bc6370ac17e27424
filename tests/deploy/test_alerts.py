"""The alert rules, as a file for Prometheus and as the chart's PrometheusRule."""

from pathlib import Path

import pytest
import yaml

from tests.deploy.tools import ALERTS, program, render, run

CASES = Path(__file__).with_name("alerts_test.yaml")


def test_alerts_fire_when_they_should_and_not_otherwise():
    assert "SUCCESS" in run(program("promtool"), "test", "rules", CASES)


def test_every_alert_has_a_case_in_which_it_fires():
    checks = [check for case in yaml.safe_load(CASES.read_text())["tests"] for check in case["alert_rule_test"]]
    assert {check["alertname"] for check in checks if "exp_alerts" in check} == ALERTS.keys()


@pytest.mark.slow
def test_the_chart_narrows_the_rules_to_its_release_and_applies_overrides(tmp_path):
    release = render("everything")
    spec = release.one("PrometheusRule")["spec"]
    rules = {rule["alert"]: rule for rule in spec["groups"][0]["rules"]}
    (relabeling,) = release.one("PodMonitor")["spec"]["podMetricsEndpoints"][0]["relabelings"]

    assert (relabeling["targetLabel"], relabeling["replacement"]) == ("job", "work/shunter")
    assert rules.keys() == ALERTS.keys() - {"ShunterDeadLetters"}
    for name, rule in rules.items():
        assert rule["expr"].count('job="work/shunter"') == rule["expr"].count("{") == ALERTS[name]["expr"].count("{")
    backlog = rules["ShunterBacklogOld"]
    assert backlog["expr"].endswith(") > 1800")
    assert (backlog["for"], backlog["labels"]) == ("15m", {"severity": "warning", "namespace": "work"})

    (tmp_path / "rules.yaml").write_text(yaml.safe_dump(spec))
    assert "SUCCESS" in run(program("promtool"), "check", "rules", tmp_path / "rules.yaml")
