import asyncio
import inspect
import secrets
from collections.abc import AsyncIterator
from contextlib import ExitStack, closing
from types import SimpleNamespace

import pytest

from shunter_client import AsyncClient, Client
from tests.sdk.relay import Relay
from tests.support.processes import Process


@pytest.fixture(scope="package")
def server(sqlite_databases, tmp_path_factory):
    """One real server for all of these tests, with caps small enough to reach."""
    folder = tmp_path_factory.mktemp("sdk")
    caps = {"max_input_json_bytes": 16_384, "max_request_body_bytes": 98_304}
    arguments = ["serve", "tests.sdk.trains:app"]
    with closing(Process(arguments, folder / "log", database_url=sqlite_databases.create(folder), **caps)) as process:
        yield SimpleNamespace(url=process.ready().url, key="alice-key", operator_key="operator-key")
    print(process.log)


@pytest.fixture(autouse=True)
def environment_without_a_server(monkeypatch):
    monkeypatch.delenv("SHUNTER_URL", raising=False)
    monkeypatch.delenv("SHUNTER_API_KEY", raising=False)


@pytest.fixture
def relay(server):
    with Relay(server.url) as relay:
        yield relay


@pytest.fixture
def tag():
    """Keeps a test's subjects, gates and keys apart from those of the others."""
    return secrets.token_hex(8)


class Driven:
    """An `AsyncClient` behind `Client`'s blocking interface, so that one test serves both."""

    def __init__(self, *arguments, **options):
        self._runner = asyncio.Runner(loop_factory=asyncio.new_event_loop)
        self._client = AsyncClient(*arguments, **options)

    def __getattr__(self, name):
        def method(*arguments, **options):
            result = getattr(self._client, name)(*arguments, **options)
            assert inspect.iscoroutine(result) or isinstance(result, AsyncIterator)
            return self._runner.run(result) if inspect.iscoroutine(result) else self._iterate(result)

        return method

    def _iterate(self, values):
        while (value := self._runner.get_loop().run_until_complete(anext(values, None))) is not None:
            yield value

    def close(self):
        self.aclose()
        self._runner.close()


@pytest.fixture(params=[Client, Driven], ids=["sync", "async"])
def connect(request, server):
    with ExitStack() as stack:

        def connect(url=server.url, **options):
            return stack.enter_context(closing(request.param(url, **{"api_key": server.key, **options})))

        yield connect


@pytest.fixture
def client(connect):
    return connect()


@pytest.fixture
def operator(connect, server):
    return connect(api_key=server.operator_key)
