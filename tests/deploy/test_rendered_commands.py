"""The chart's own commands, environment and probes, run without a cluster."""

import json
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest

from tests.deploy.conftest import APPS, KEY
from tests.deploy.local import ended, enqueue
from tests.deploy.tools import EXAMPLE, render
from tests.support.waiting import wait_for

pytestmark = pytest.mark.slow


def test_a_first_install_migrates_and_then_runs_a_job(cluster):
    assert "was migrated" in cluster.pods["shunter-migrate"].log
    assert ended(cluster.api, enqueue(cluster.api, "orders.total", prices=[2, 3]))["output"] == 5


def test_the_migration_of_an_upgrade_runs_beside_the_old_pods(cluster):
    migration = cluster.start(cluster.release.one("Job"))
    migration.succeeds()
    assert "already has" in migration.log


def test_a_train_runs_in_its_own_pool_and_in_no_other(cluster):
    report = enqueue(cluster.api, "reports.build")
    ended(cluster.api, enqueue(cluster.api, "orders.total"))
    assert cluster.api.get(f"/v1/jobs/{report}").json()["state"] == "queued"

    worker = cluster.start(cluster.release.one("Deployment", "shunter-worker-reports")).ready()
    assert ended(cluster.api, report)["output"] == worker.popen.pid


def test_a_remote_train_runs_in_the_runner_pool(installed, empty_database):
    release = render(
        "everything", database={"url": empty_database()}, workers={"orders": {"trains": ["orders.render"]}}
    )
    with installed(release, APPS / "deployed_remote.py") as cluster:
        runner = cluster.pods["shunter-runner-big-gpu"]
        assert ended(cluster.api, enqueue(cluster.api, "orders.render"))["output"] == runner.popen.pid
        assert "shunter_runner_runs_finished_total" in httpx.get(runner.url("metrics") + "/metrics").text
        runner.terminate()
        runner.stops_in_time()


def test_the_helm_test_passes(cluster):
    cluster.start(cluster.release.one("Pod")).succeeds()


def test_the_port_behind_the_ingress_gives_strangers_no_metrics(cluster):
    assert cluster.api.get("/metrics", headers={"Authorization": ""}).status_code == 401


def test_pods_write_nothing_to_their_working_or_home_folder(cluster):
    ended(cluster.api, enqueue(cluster.api, "orders.total"))
    assert [path.name for path in cluster.image.iterdir()] == ["trains.py"]


@pytest.mark.parametrize("name", ["shunter-worker-orders", "shunter-api"])
def test_a_terminated_pod_turns_unready_finishes_its_work_and_exits(cluster, name, tmp_path):
    old, gate = cluster.pods[name], tmp_path / "gate"
    order = {"prices": [7], "gate": str(gate)}

    def direct_run():
        return cluster.api.post("/v1/trains/orders.total/run", json=order).raise_for_status().json()

    def queued_job():
        job = ended(cluster.api, enqueue(cluster.api, "orders.total", **order))
        assert job["attempt"] == 1
        return job

    with ThreadPoolExecutor(1) as caller:
        answer = caller.submit(direct_run if name == "shunter-api" else queued_job)
        wait_for(gate.with_suffix(".reached").exists)
        old.terminate()
        wait_for(lambda: not old.passes("readiness"))
        assert old.passes("liveness")
        gate.touch()
        assert answer.result()["output"] == 7
    old.stops_in_time()
    cluster.pods[name] = cluster.start(old.item).ready()


def test_the_example_trains_run_from_existing_secrets(installed, empty_database):
    # As `kubectl create secret --from-file` leaves them, with a newline at the end.
    secret = {"database-url": empty_database() + "\n", "api-keys": json.dumps([{"name": "a", "key": KEY}]) + "\n"}
    release = render("existing-secrets")
    with installed(release, EXAMPLE / "trains.py", existing_secrets={"shunter-secrets": secret}) as cluster:
        job = ended(cluster.api, enqueue(cluster.api, "orders.total", prices=["1.10", "2.20"]))
        assert job["output"] == {"amount": "3.30"}


def test_the_sqlite_pod_keeps_its_jobs_on_its_volume(installed):
    with installed(render("sqlite")) as cluster:
        job = ended(cluster.api, enqueue(cluster.api, "words.count", text="one two"))
        old = cluster.pods["shunter-api"]
        old.terminate()
        old.stops_in_time()
        cluster.start(old.item).ready()

        assert ended(cluster.api, job["id"])["output"]["words"] == 2
        assert (cluster.folder / "volumes/data/shunter.db").exists()
        assert [path.name for path in cluster.image.iterdir()] == ["trains.py"]
