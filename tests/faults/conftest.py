import asyncio
from contextlib import asynccontextmanager

import pytest

from shunter import App, Settings
from tests.apps import faulty
from tests.support.processes import API_KEYS
from tests.support.proxy import Proxy
from tests.support.waiting import eventually


class Scene:
    """Real processes and in-process replicas of `tests.apps.faulty`, and what their trains have done."""

    def __init__(self, start, folder):
        self._start = start
        self._folder = folder
        (folder / "events").touch()

    def spawn(self, command, url, *arguments, **settings):
        environment = {"FAULT_FOLDER": str(self._folder)}
        return self._start(command, "tests.apps.faulty:app", *arguments, database_url=url, env=environment, **settings)

    async def process(self, command, url, *arguments, **settings):
        return await asyncio.to_thread(self.spawn(command, url, *arguments, **settings).ready)

    def app(self, url, **settings):
        settings = {"database_url": url, "api_keys": API_KEYS, "shutdown_grace": 0.2, **settings}
        return faulty.register(App(Settings(**settings)), self._folder)

    @asynccontextmanager
    async def observer(self, url, **settings):
        """A replica in this process that enqueues, looks and reclaims, and runs no queued job."""
        async with self.app(url, **settings).running(worker=False) as app:
            yield app

    @property
    def events(self):
        return (self._folder / "events").read_text().splitlines()

    async def saw(self, *events):
        await eventually(lambda: set(events) <= set(self.events), 60)

    def release(self, *attempts):
        """`release("head-1")` lets the first attempt at the job named head finish."""
        for attempt in attempts:
            (self._folder / attempt).touch()


@pytest.fixture
def scene(start, tmp_path):
    scene = Scene(start, tmp_path)
    yield scene
    print(scene.events)


@pytest.fixture
def proxy(postgres_url):
    with Proxy(postgres_url) as proxy:
        yield proxy
