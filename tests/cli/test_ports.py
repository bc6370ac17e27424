import pytest

from tests.support.processes import free_port


@pytest.mark.slow
def test_a_worker_and_its_metrics_port_load_neither_the_web_framework_nor_the_dashboard(start, sqlite_url):
    worker = start("worker", "shunter.demo:app", database_url=sqlite_url, env={"PYTHONPROFILEIMPORTTIME": "1"}).ready()
    assert "shunter_worker_slots" in worker.metrics()
    loaded = {line.rpartition("|")[2].strip() for line in worker.log.splitlines()}
    assert "shunter.runtime" in loaded
    assert not loaded & {"fastapi", "starlette", "jinja2", "shunter_api.dashboard"}


@pytest.mark.slow
def test_a_runner_has_metrics_on_its_metrics_port_only(start):
    port = free_port()
    runner = start("runner", "shunter.demo:app", "--metrics-port", str(port), runner_key="k" * 64).ready()
    assert runner.probe("/metrics") == 401
    runner.metrics_url = f"http://127.0.0.1:{port}"
    assert "shunter_runner_" in runner.metrics()
    assert [runner.probe(path) for path in ("/healthz", "/readyz", "/v1/trains")] == [200, 200, 404]
