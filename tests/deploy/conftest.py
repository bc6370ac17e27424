from contextlib import ExitStack, contextmanager

import httpx
import pytest

from tests.deploy.local import LocalCluster
from tests.deploy.tools import ROOT, render

KEY = "a-key-for-the-chart-tests-0123456789"  # in the value sets
APPS = ROOT / "tests/apps"


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    """`with installed(release) as cluster`. `cluster.api` is a client with an operator's key."""

    @contextmanager
    def install(release, trains=APPS / "deployed.py", **options):
        with LocalCluster(release, tmp_path_factory.mktemp("cluster"), trains, **options) as cluster:
            cluster.install()
            url, headers = cluster.pods["shunter-api"].url(), {"Authorization": f"Bearer {KEY}"}
            with httpx.Client(base_url=url, headers=headers, timeout=70) as cluster.api:
                yield cluster

    return install


@pytest.fixture(scope="module")
def empty_database(postgres_databases):
    """Each call gives the URL of a new database that has no tables."""
    with ExitStack() as stack:

        def create():
            url = postgres_databases.create(empty=True)
            stack.callback(postgres_databases.drop, url)
            return url

        yield create


@pytest.fixture(scope="module")
def cluster(installed, empty_database):
    """The `everything` value set, running on Postgres, with no runner."""
    release = render("everything", database={"url": empty_database()}, runners={"big-gpu": {"replicas": 0}})
    with installed(release) as cluster:
        yield cluster
