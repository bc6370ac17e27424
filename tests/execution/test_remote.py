"""A worker and a real runner, and what happens when either, or the network between them, fails."""

import asyncio
import signal
import ssl
import subprocess
import time
from contextlib import asynccontextmanager, closing, suppress
from urllib.parse import urlsplit

import pytest

from shunter.core.hard_exit import EXIT_UNSTOPPABLE
from shunter.errors import Unavailable, WorkerLost
from shunter.execution.remote import executor
from tests.apps import executors as trains
from tests.execution.conftest import TARGET, ended, outcome, outcomes, point_at, running
from tests.support.postgres import free_port
from tests.support.proxy import Proxy
from tests.support.waiting import eventually

slow = pytest.mark.slow
LEASE = 3


@asynccontextmanager
async def worker(database_url, url, key=trains.KEY, **settings):
    point_at(url, key)
    async with running(database_url, ("remote", "async"), **settings) as app:
        yield app


class Network(Proxy):
    """Stands between the worker and a runner."""

    @property
    def address(self):
        return f"http://127.0.0.1:{urlsplit(self.url).port}"


@pytest.fixture
def network(runner):
    with Network(runner.url) as network:
        yield network


@pytest.fixture
def own_runner(start):
    return lambda **settings: start("runner", TARGET, runner_key=trains.KEY, **settings).ready()


async def until_attempt(app, job, number):
    async def reached():
        return (await app.job(job.id)).attempt >= number

    await eventually(reached)


async def test_the_runner_runs_the_train_itself_and_without_admission_limits(sqlite_url, runner, folder):
    async with worker(sqlite_url, runner.url) as app:
        both = asyncio.gather(*(app.run("remote.waits", folder.order()) for _ in range(2)))
        assert await folder.started(2) == runner.popen.pid
        folder.release()
        assert await both == [1, 1]


async def test_a_runner_that_cannot_be_reached_costs_no_retry(database_url, runner, folder):
    folder.release()
    async with worker(database_url, f"http://127.0.0.1:{free_port()}") as app:
        job = await app.enqueue("remote.waits_once", folder.order())
        await eventually(lambda: app.runtime.metrics.attempts_undelivered["remote.waits_once",])
        point_at(runner.url)
        assert outcomes(await ended(app, job))[-2:] == ["released", "succeeded"]


async def test_a_direct_run_that_reaches_no_runner_is_unavailable_and_keeps_its_key_free(database_url, runner, served):
    async with worker(database_url, f"http://127.0.0.1:{free_port()}") as app:
        with pytest.raises(Unavailable):
            await app.bus.run("remote.echo")
    async with served(app, worker=False) as client:
        request = {"url": "/v1/trains/remote.echo/run", "json": {"text": "hi"}, "headers": {"Idempotency-Key": "k"}}
        refused = await client().post(**request)
        assert (refused.status_code, refused.json()["code"]) == (503, "unavailable")
        assert "127.0.0.1" not in refused.text
        point_at(runner.url)
        assert (await client().post(**request)).json()["output"] == "hi"


async def test_a_backlog_is_left_alone_while_its_runner_is_away(sqlite_url):
    async with worker(sqlite_url, f"http://127.0.0.1:{free_port()}", worker_concurrency=2) as app:
        *_, last = await app.enqueue_many("remote.echo", [{}] * 100)
        await eventually(lambda: app.runtime.metrics.attempts_undelivered["remote.echo",])
        assert (await outcome(app, "async.echo")).state == "succeeded"
        assert (await app.job(last.id)).attempt == 0


@slow
async def test_https_needs_a_trusted_certificate(sqlite_url, runner, tmp_path, monkeypatch):
    certificate, key = tmp_path / "certificate.pem", tmp_path / "key.pem"
    making = "openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=runner -addext subjectAltName=IP:127.0.0.1"
    subprocess.run([*making.split(), "-keyout", key, "-out", certificate], check=True, capture_output=True)
    tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    tls.load_cert_chain(certificate, key)

    async def pump(source, sink):
        with closing(sink), suppress(OSError):
            while data := await source.read(65_536):
                sink.write(data)

    async def terminate_tls(from_worker, to_worker):
        from_runner, to_runner = await asyncio.open_connection("127.0.0.1", runner.port)
        await asyncio.gather(pump(from_worker, to_runner), pump(from_runner, to_worker))

    async with (
        await asyncio.start_server(terminate_tls, "127.0.0.1", 0, ssl=tls) as proxy,
        worker(sqlite_url, f"https://127.0.0.1:{proxy.sockets[0].getsockname()[1]}") as app,
    ):
        with pytest.raises(Unavailable):
            await app.run("remote.pid")
        monkeypatch.setattr(executor, "_tls", lambda: ssl.create_default_context(cafile=certificate))
        assert await app.run("remote.pid") == runner.popen.pid


async def test_a_wrong_key_delivers_nothing_and_the_log_says_why(sqlite_url, runner, folder, caplog):
    async with worker(sqlite_url, runner.url, "another key") as app:
        with pytest.raises(Unavailable):
            await app.run("remote.waits", folder.order())
    assert "need the same key" in caplog.text
    assert folder.events == []


async def test_a_broken_connection_stops_the_work_and_is_a_lost_attempt(sqlite_url, network, folder):
    async with worker(sqlite_url, network.address) as app:
        again = await app.enqueue("remote.waits", folder.order())
        once = await app.enqueue("remote-async.waits_once", folder.order())
        direct = asyncio.create_task(app.run("remote.waits", folder.order()))
        await folder.started(3)
        network.cut()
        await eventually(lambda: folder.events.count("cancelled True") == 3)
        folder.release()
        network.restore()
        assert (await ended(app, once)).error.code == "worker_lost"
        with pytest.raises(WorkerLost):
            await direct
        job = await ended(app, again)
        assert (outcomes(job)[0], job.state) == ("lost", "succeeded")


@slow
async def test_a_job_that_is_lost_three_times_fails(database_url, network, folder):
    async with worker(database_url, network.address) as app:
        job = await app.enqueue("remote.waits", folder.order())
        for times in (1, 2, 3):
            await folder.started(times)
            network.cut()
            network.restore()
        assert (await ended(app, job)).error.code == "worker_lost"
        assert app.runtime.metrics.attempts_lost["remote.waits",] == 3


@slow
async def test_when_the_network_falls_silent_the_work_stops_before_its_subject_is_freed(sqlite_url, network, folder):
    async with worker(sqlite_url, network.address, lease=LEASE) as app:
        await app.enqueue("remote.waits_once", folder.order(subject="s"))
        await folder.started()
        successor = await app.enqueue("async.follows", folder.order(subject="s"))
        network.stall()
        await ended(app, successor)
        assert folder.events[1:] == ["cancelled True", "followed"]


@slow
@pytest.mark.parametrize("fault", ["cut", "stall"])
async def test_a_runner_exits_rather_than_let_a_thread_outlive_its_subject(sqlite_url, own_runner, folder, fault):
    runner = own_runner()
    with Network(runner.url) as network:
        async with worker(sqlite_url, network.address, lease=LEASE) as app:
            stubborn = await app.enqueue("remote.stubborn", folder.order(subject="s"))
            successor = await app.enqueue("async.follows", folder.order(subject="s", number=await folder.started()))
            getattr(network, fault)()
            await app.cancel(stubborn.id)
            assert (await ended(app, successor)).output is False
    assert runner.popen.wait() == EXIT_UNSTOPPABLE


@slow
async def test_a_runner_whose_train_holds_the_gil_is_gone_before_its_concurrency_is_freed(
    sqlite_url, own_runner, folder
):
    runner = own_runner()
    async with worker(sqlite_url, runner.url, lease=LEASE) as app:
        assert (await outcome(app, "remote.hogs", folder.order())).error.code == "worker_lost"
        assert runner.popen.poll() == 1


@slow
async def test_the_runner_stops_work_whose_worker_is_frozen_or_dead(sqlite_url, runner, start, folder):
    server = start("serve", TARGET, database_url=sqlite_url, lease=LEASE, env={"TEST_RUNNER_URL": runner.url}).ready()
    server.client().post("/v1/trains/remote.waits/enqueue", json=folder.order())
    for times, number in enumerate([signal.SIGSTOP, signal.SIGKILL], 1):
        await folder.started(times)
        server.signal(number)
        await eventually(lambda times=times: folder.events.count("cancelled True") == times, timeout=LEASE)
        server.signal(signal.SIGCONT)


@slow
async def test_a_run_outlasts_the_lease_while_both_event_loops_are_blocked(sqlite_url, runner, folder):
    async with worker(sqlite_url, runner.url, lease=LEASE) as app:
        job = await app.enqueue("remote-async.blocks", folder.order(subject="s"))
        await folder.started()
        time.sleep(1.5 * LEASE)
        folder.release()
        assert outcomes(await ended(app, job)) == ["succeeded"]


@slow
async def test_sigterm_lets_work_finish_within_the_grace_and_gives_back_the_rest(sqlite_url, own_runner, folder):
    runner = own_runner(shutdown_grace=1.5, env={"TEST_SHUTDOWN_FOLDER": str(folder.path)})
    (folder.path / "quick").mkdir()
    quick = type(folder)(folder.path / "quick")
    async with worker(sqlite_url, runner.url) as app:
        finishes = await app.enqueue("remote.waits", quick.order())
        returns = await app.enqueue("remote.waits", folder.order(subject="s"))
        once = await app.enqueue("remote.waits_once", folder.order())
        await asyncio.gather(quick.started(), folder.started(2))
        runner.signal(signal.SIGTERM)
        await eventually(lambda: runner.probe("/readyz") == 503)
        assert runner.probe("/healthz") == 200
        with pytest.raises(Unavailable):
            await app.run("remote.echo")
        quick.release()

        assert outcomes(await ended(app, finishes)) == ["succeeded"]
        assert (await ended(app, once)).error.code == "worker_lost"
        await until_attempt(app, returns, 2)
        assert outcomes(await app.job(returns.id))[0] == "released"
    assert runner.popen.wait(10) == 0
    assert (folder.path / f"shut-down-{runner.popen.pid}").exists()


@slow
async def test_a_loop_that_is_blocked_past_a_timeout_fails_the_runners_health(sqlite_url, runner, folder):
    async with worker(sqlite_url, runner.url) as app:
        job = await app.enqueue("remote-async.hangs", folder.order())
        await eventually(lambda: runner.probe("/healthz") == 503)
        folder.release()
        assert (await ended(app, job)).error.code == "train_timeout"
        assert runner.probe("/healthz") == 200


@slow
async def test_a_runner_with_a_smaller_cap_takes_what_fits(sqlite_url, own_runner):
    runner = own_runner(max_request_body_bytes=4096, max_input_json_bytes=1024)
    async with worker(sqlite_url, runner.url) as app:
        assert (
            "runner's max_request_body_bytes" in (await outcome(app, "remote.echo", {"text": "x" * 5000})).error.message
        )
        assert len((await outcome(app, "remote.parent", {"number": 80})).output) == 81
