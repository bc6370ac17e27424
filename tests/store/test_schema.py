from importlib.resources import files

import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from sqlalchemy import MetaData
from sqlmodel import SQLModel

from shunter import App, Settings
from shunter.errors import ConfigurationError
from shunter.store.schema import VERSION, VERSION_TABLE, migrate
from shunter.store.tables import metadata


@pytest.mark.filterwarnings("ignore:.*expression-based index")
async def test_the_migrations_make_the_tables_that_the_code_declares(bench):
    def differences(connection):
        unqualified = MetaData()
        for table in metadata.tables.values():
            table.to_metadata(unqualified, schema=None)
        context = MigrationContext.configure(connection, opts={"version_table": VERSION_TABLE})
        return compare_metadata(context, unqualified)

    async with bench.database.reads.borrow() as link:
        assert await link.sql.run_sync(differences) == []
    assert not await migrate(bench.database)


async def test_a_stricter_isolation_level_stops_start_up_with_the_remedy(postgres_url):
    url = f"{postgres_url}{'&' if '?' in postgres_url else '?'}default_transaction_isolation=serializable"
    with pytest.raises(ConfigurationError, match=r"serializable\. Run: ALTER ROLE"):
        async with App(Settings(database_url=url)).running():
            pass


def test_the_version_that_the_build_knows_is_its_last_migration():
    names = [file.name for file in files("shunter.store.migrations.versions").iterdir() if file.name.startswith("v")]
    assert max(names).startswith(f"v{VERSION}_")


def test_shunters_tables_stay_out_of_the_users_metadata():
    assert all(table.name.startswith("shunter_") for table in metadata.tables.values())
    assert not any(name.startswith("shunter_") for name in SQLModel.metadata.tables)
