from contextlib import asynccontextmanager
from uuid import UUID

import pytest
import pytest_asyncio
from sqlalchemy import select

from shunter import Remote, Settings
from shunter.store.tables import jobs
from tests.apps import executors as trains
from tests.support.processes import API_KEYS, Process
from tests.support.waiting import eventually

TARGET = "tests.apps.executors:app"


class Folder:
    """What the trains of one test have noted."""

    def __init__(self, path):
        self.path = path

    def order(self, **fields):
        return {"folder": str(self.path), **fields}

    @property
    def events(self):
        file = self.path / "events"
        return file.read_text().splitlines() if file.exists() else []

    async def started(self, times=1):
        """The id of the process in which a train started for that time."""

        def starts():
            return [int(event.split()[1]) for event in self.events if event.startswith("started")][times - 1 :]

        return (await eventually(starts))[0]

    async def told_to_stop(self):
        await eventually((self.path / "told").exists)

    def release(self):
        (self.path / "released").touch()


@pytest.fixture
def folder(tmp_path):
    yield (folder := Folder(tmp_path))
    folder.release()


@pytest.fixture(scope="package")
def runner(tmp_path_factory):
    """A real runner, whose database URL leads nowhere and whose limits would let one direct run by at a time."""
    home = tmp_path_factory.mktemp("runner")
    settings = {"database_url": f"sqlite:///{home}/never/made.db", "global_max_concurrent_run": 1}
    process = Process(["runner", TARGET], home / "log", runner_key=f"{trains.KEY}\n", api_keys=None, **settings)
    try:
        yield process.ready()
        assert not (home / "never").exists()
    finally:
        process.close()
        print(process.log)


def point_at(url, key=trains.KEY):
    vars(trains.runner).update(vars(Remote(url, key)))


@asynccontextmanager
async def running(database_url, only="", **settings):
    """The shared app, whose worker takes the trains whose names start with `only`."""
    settings = {"api_keys": API_KEYS, "shutdown_grace": 0.2, "worker_processes": 2, **settings}
    trains.app.settings = Settings(database_url=database_url, **settings)
    async with trains.app.running(trains=[name for name in trains.app.trains if name.startswith(only)]) as app:
        yield app


async def ended(app, job):
    job = await app.job(job.id, wait=30)
    assert job.state.ended, job
    return job


async def outcome(app, train, input=None, **options):
    return await ended(app, await app.enqueue(train, input, **options))


async def children_of(app, job):
    rows = await app.runtime.store.database.read(select(jobs.c.id).where(jobs.c.parent_id == job.id))
    return [await app.job(UUID(int=row.id.int)) for row in rows]


def outcomes(job):
    return [attempt.outcome for attempt in job.attempts]


@pytest.fixture(scope="module", params=["sqlite", pytest.param("postgres", marks=pytest.mark.slow)])
def shared_database(request, tmp_path_factory):
    databases = request.getfixturevalue(f"{request.param}_databases")
    if request.param == "sqlite":
        yield databases.create(tmp_path_factory.mktemp("executors"))
    else:
        yield (url := databases.create())
        databases.drop(url)


@pytest_asyncio.fixture(scope="module", loop_scope="module")
async def shared_app(shared_database, runner):
    point_at(runner.url)
    async with running(shared_database) as app:
        yield app


# The quick run has each executor once, and so relays both a plain def and an async one.
@pytest.fixture(
    params=[pytest.param(k, marks=pytest.mark.slow) if k in ("process-async", "remote") else k for k in trains.KINDS]
)
def kind(request):
    return request.param
