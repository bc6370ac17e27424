"""From 0.2.0 on, a release can run on the next one's schema, and beside its routines."""

from importlib.metadata import version

import pytest
from sqlalchemy import text, update

from shunter.errors import ConfigurationError
from shunter.store.postgres import routines
from shunter.store.tables import compatibility
from tests.worker.support import ended


@pytest.fixture
def replica(make_app):
    def replica():
        app = make_app()
        app.train("echo")(lambda: "done")
        return app

    return replica


async def migrate_further(app, oldest_release):
    database = app.runtime.store.database
    await database.write(text("ALTER TABLE shunter_queue ADD COLUMN of_a_later_release integer"))
    await database.write(text("UPDATE shunter_version SET version_num = '9999'"))
    await database.write(update(compatibility).values(oldest_release=oldest_release))


async def test_a_release_goes_on_and_starts_again_on_a_later_schema_that_allows_it(replica):
    async with replica().running() as app:
        await ended(app, await app.enqueue("echo"))
        await migrate_further(app, version("shunter"))
        assert (await ended(app, await app.enqueue("echo"))).output == "done"
    async with replica().running() as app:
        assert (await ended(app, await app.enqueue("echo"))).output == "done"


async def test_a_release_that_is_older_than_the_schema_allows_names_the_one_to_upgrade_to(replica):
    async with replica().running() as app:
        await migrate_further(app, "0.10.0")
    with pytest.raises(ConfigurationError, match=r"Upgrade Shunter to 0\.10\.0 or later"):
        async with replica().running():
            pass


@pytest.mark.parametrize("database_url", ["postgres"], indirect=True)
async def test_a_release_installs_its_routines_beside_those_of_another(replica, monkeypatch):
    count = text("SELECT count(*) FROM pg_proc WHERE proname LIKE 'shunter\\_exchange\\_%'")
    with monkeypatch.context() as other_release:
        other_release.setattr(routines, "_digest", lambda: "00000000")
        async with replica().running(worker=False) as app:
            job = await app.enqueue("echo")
    async with replica().running() as app:
        assert (await ended(app, job)).output == "done"
        assert await app.runtime.store.database.read(count) == [(2,)]
