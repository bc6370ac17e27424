import os
from contextlib import ExitStack, asynccontextmanager

import httpx
import pytest

from shunter import App, Settings
from shunter_api import create_api
from shunter_api.cli.process import listen_on
from shunter_api.server import http_server
from tests.support.databases import PostgresDatabases, SqliteDatabases, missing
from tests.support.postgres import Cluster, server_binaries
from tests.support.processes import API_KEYS, Process


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    """Some tests log lone surrogates, which xdist cannot send between processes."""
    report = yield
    report.sections = [(name, text.encode(errors="backslashreplace").decode()) for name, text in report.sections]
    return report


@pytest.fixture(scope="session")
def postgres_databases():
    with ExitStack() as stack:
        if not (url := os.environ.get("SHUNTER_TEST_DATABASE_URL")):
            if not server_binaries():
                missing("Postgres (install its server, or set SHUNTER_TEST_DATABASE_URL)")
            # No test crashes the machine, so the shared cluster need not wait for the disk.
            url = stack.enter_context(Cluster(max_connections=300, fsync="off")).url()
        databases = PostgresDatabases(url)
        stack.callback(databases.close)
        yield databases


@pytest.fixture(scope="session")
def sqlite_databases(tmp_path_factory):
    return SqliteDatabases(tmp_path_factory.mktemp("sqlite"))


@pytest.fixture
def postgres_url(postgres_databases):
    yield (url := postgres_databases.create())
    postgres_databases.drop(url)


@pytest.fixture
def sqlite_url(sqlite_databases, tmp_path):
    return sqlite_databases.create(tmp_path)


@pytest.fixture(params=["sqlite", "postgres"])
def database_url(request):
    """Runs the test once on each database."""
    return request.getfixturevalue(f"{request.param}_url")


@pytest.fixture
def make_app(database_url):
    """`make_app(lease=2)`: an app on this test's database. Call it twice for two replicas."""
    return lambda **settings: App(
        Settings(**{"database_url": database_url, "api_keys": API_KEYS, "shutdown_grace": 0.2, **settings})
    )


@pytest.fixture
def app(make_app):
    return make_app()


@pytest.fixture
def served():
    """`async with served(app) as client`: runs the app behind a real socket in this process.

    `client("alice")` is an `httpx.AsyncClient` with that key, and `client.port` is the port.
    """

    @asynccontextmanager
    async def serve(app, api=None, **running):
        listener, clients = listen_on(("127.0.0.1", 0)), {}

        def client(name="alice"):
            if name not in clients:
                headers = {"Authorization": f"Bearer {name}-key"} if name else {}
                url = f"http://127.0.0.1:{client.port}"
                clients[name] = httpx.AsyncClient(base_url=url, headers=headers, timeout=70, verify=False)
            return clients[name]

        client.port = listener.getsockname()[1]
        async with app.running(**running), http_server(api or create_api(app), listener) as server:
            server.config.timeout_graceful_shutdown = 1
            try:
                yield client
            finally:
                for one in clients.values():
                    await one.aclose()

    return serve


@pytest.fixture
def start(tmp_path):
    """`start("serve", "tests.apps.NAME:app", database_url=url).ready()`: a real process, killed after the test."""
    processes = []

    def start(*arguments, **settings):
        processes.append(Process(arguments, tmp_path / f"process-{len(processes)}.log", **settings))
        return processes[-1]

    yield start
    for process in processes:
        process.close()
        print(process.log)
