import asyncio
import os
import signal
import subprocess
import sys
import textwrap

import pytest

from shunter import App, Settings
from shunter.errors import ConfigurationError
from shunter.execution.process.pool import available_cpus
from shunter.testing import sandbox
from tests.apps import executors as trains
from tests.execution.conftest import TARGET, ended, outcome, running
from tests.support.processes import environment
from tests.support.waiting import eventually, wait_for

slow = pytest.mark.slow


async def hogging(app, folder):
    """A job that nothing but a kill can stop, with the ids of its process and of the program that it started."""
    job = await app.enqueue("process.hogs", folder.order())
    return job, [int(pid) for pid in (await eventually(lambda: folder.events))[-1].split()[1:]]


@slow
async def test_a_cancel_or_a_crash_ends_that_process_and_that_job_only(sqlite_url, folder):
    async with running(sqlite_url, "process.") as app:
        hog, pids = await hogging(app, folder)
        bystander = await app.enqueue("process.waits", folder.order())
        await folder.started(2)
        await app.cancel(hog.id)
        assert (await ended(app, hog)).state == "cancelled"
        await eventually(lambda: not any(map(trains.is_alive, pids)), timeout=1)

        for number, how in [(3, "exited with status 3"), (0, "SIGKILL")]:
            crashed = await outcome(app, "process.crashes", {"number": number})
            assert (crashed.error.code, crashed.error.type) == ("train_failed", "ProcessDied")
            assert how in crashed.error.message
        folder.release()
        assert (await ended(app, bystander)).output == 1


async def test_one_warm_process_serves_job_after_job_and_those_that_wait_lose_nothing(
    sqlite_url, folder, monkeypatch, capfd
):
    monkeypatch.setenv("TEST_SHUTDOWN_FOLDER", str(folder.path))
    async with running(sqlite_url, worker_processes=1) as app:
        pid = (await outcome(app, "process.pid")).output
        assert pid != os.getpid()
        assert await app.run("process.nests") is True
        assert "A train may print." in capfd.readouterr().out

        await app.enqueue("process.waits", folder.order())
        assert await folder.started() == pid
        queued = await app.enqueue("process.quick")
        direct = asyncio.create_task(app.run("process.quick"))
        assert (await outcome(app, "async.echo")).state == "succeeded"
        assert (await app.job(queued.id, wait=0.6)).state == "queued"  # for twice its timeout
        assert 'shunter_worker_processes{state="busy"} 1' in (await app.runtime.scrape()).decode()
        folder.release()
        assert (await ended(app, queued)).state == "succeeded"
        assert await direct is None
    assert (folder.path / f"shut-down-{pid}").exists()
    assert not trains.is_alive(pid)


@slow
async def test_a_worker_claims_no_more_jobs_than_it_has_processes(database_url, folder):
    async with running(database_url) as app:
        jobs = await app.enqueue_many("process.waits", [folder.order()] * 5)
        await folder.started(2)
        assert [(await app.job(job.id)).state for job in jobs] == ["running"] * 2 + ["queued"] * 3
        folder.release()
        assert {(await ended(app, job)).state for job in jobs} == {"succeeded"}


@slow
async def test_a_process_that_dies_while_idle_fails_no_job(sqlite_url):
    async with running(sqlite_url, worker_processes=1) as app:
        os.kill(pid := await app.run("process.pid"), signal.SIGKILL)
        await eventually(lambda: not trains.is_alive(pid))
        assert (await outcome(app, "process.pid")).output not in (None, pid)


@slow
def test_processes_die_with_their_worker_even_while_they_hold_the_gil(start, sqlite_url, folder):
    server = start("serve", TARGET, database_url=sqlite_url, worker_processes=1).ready()
    server.client().post("/v1/trains/process.hogs/enqueue", json=folder.order())
    pids = [int(pid) for pid in wait_for(lambda: folder.events)[0].split()[1:]]
    assert all(map(trains.is_alive, pids))
    server.kill()
    wait_for(lambda: not any(map(trains.is_alive, pids)), timeout=5)


@slow
def test_ctrl_c_and_a_service_managers_sigterm_leave_a_job_its_grace(start, sqlite_url, folder):
    server = start("serve", TARGET, database_url=sqlite_url, worker_processes=1).ready()
    listed = {train["name"]: train["executor"] for train in server.client().get("/v1/trains").json()["items"]}
    assert [listed[f"{kind}.echo"] for kind in trains.KINDS] == [kind.partition("-")[0] for kind in trains.KINDS]

    server.client().post("/v1/trains/process.waits/enqueue", json=folder.order())
    pid = int(wait_for(lambda: folder.events)[0].split()[1])
    assert os.getsid(pid) != os.getsid(server.popen.pid)  # a terminal signals only its own session
    os.kill(pid, signal.SIGTERM)
    server.signal(signal.SIGINT)
    wait_for(lambda: server.probe("/readyz") == 503)
    folder.release()
    assert server.popen.wait(30) == 0
    assert folder.events[1:] == ["cancelled False"]


def own_pid() -> int:
    return os.getpid()


@slow
def test_an_app_that_no_module_holds_needs_no_start_and_outlives_its_event_loop():
    app = App(Settings(worker_processes=1))
    app.train("pid", executor="process")(own_pid)
    pids = [asyncio.run(app.bus.run("pid")) for _ in range(2)]
    assert os.getpid() not in pids
    wait_for(lambda: not any(map(trains.is_alive, pids)))


async def test_a_train_that_no_process_could_import_stops_start_up(sqlite_url):
    app = App(Settings(database_url=sqlite_url))

    @app.train("local", executor="process")
    def local() -> None: ...

    with pytest.raises(ConfigurationError, match=r"local .* top level of a module"):
        await app.running().__aenter__()


async def test_a_sandbox_keeps_every_train_beside_its_fakes():
    async with sandbox(trains.app, services={trains.Greeting: "fake"}):
        assert [await trains.app.run(f"{kind}.pid") for kind in trains.KINDS] == [os.getpid()] * len(trains.KINDS)


DEFINES = """
import asyncio, os
from pydantic import BaseModel
from shunter import App, Inject

app = App()

class Said(BaseModel):
    text: str

@app.train("greet", executor="process")
def greet(input: Said, greeting: Inject[str]) -> Said:
    return Said(text=f"{greeting} {input.text}")
"""
IMPORTS = "import asyncio\nfrom defined import app, Said\n"
REGISTERS = 'app.services.register_value(str, "hello")\n'
STARTS = """
async def main():
    async with app.running():
        print(repr(await app.run("greet", Said(text="world"))))
asyncio.run(main())
"""
GUARDED = 'if __name__ == "__main__":' + textwrap.indent(STARTS, "    ")
GREETED = "Said(text='hello world')"


@slow
@pytest.mark.parametrize(
    ("command", "module", "script", "expected"),
    [
        ("host.py", "", DEFINES + REGISTERS + GUARDED, GREETED),
        ("-m host", DEFINES, IMPORTS + REGISTERS + GUARDED, GREETED),
        ("host.py", DEFINES + REGISTERS, IMPORTS + STARTS, GREETED),
        ("host.py", "", DEFINES + REGISTERS + STARTS, 'Start it under `if __name__ == "__main__":`'),
    ],
    ids=["all in a script", "services in the script", "a script that only uses it", "a script with no guard"],
)
def test_a_host_scripts_trains_are_found(tmp_path, command, module, script, expected):
    (tmp_path / "defined.py").write_text(module)
    (tmp_path / "host.py").write_text(script)
    ran = subprocess.run(
        [sys.executable, *command.split()],
        cwd=tmp_path,
        env=environment(worker_processes=1),
        capture_output=True,
        text=True,
    )
    assert expected in (ran.stdout + ran.stderr).splitlines()[-1], ran.stderr


@pytest.mark.parametrize(("quota", "most"), [("50000 100000\n", 1), ("max 100000\n", 1024), (None, 1024)])
def test_the_pool_defaults_to_the_cpus_that_the_container_may_use(tmp_path, quota, most):
    if quota:
        (tmp_path / "cpu.max").write_text(quota)
    usable = len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count()
    assert available_cpus(tmp_path / "cpu.max") == min(usable, most)
