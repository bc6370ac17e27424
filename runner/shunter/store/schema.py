"""Brings a database to the schema of this build."""

import logging

from sqlalchemy import Connection, inspect, text

from shunter.errors import ConfigurationError
from shunter.store.database import Database

VERSION_TABLE = "shunter_version"
VERSION = "0001"  # the last file in migrations/versions

log = logging.getLogger("shunter.store")


async def migrate(database: Database) -> bool:
    """Whether there was anything to do. Any number of processes may call this at once."""
    async with database.reads.borrow() as link:
        await database.check_server(link)
        if await link.sql.run_sync(_is_current):
            return False
    async with database.writes.borrow(transaction=True, unhurried=True) as link:
        await database.lock_schema(link)
        if await link.sql.run_sync(_is_current):
            return False
        await link.sql.run_sync(_upgrade)
    log.info("Migrated the database to schema %s.", VERSION)
    return True


def _is_current(connection: Connection) -> bool:
    if not inspect(connection).has_table(VERSION_TABLE):
        return False
    found = connection.scalar(text(f"SELECT version_num FROM {VERSION_TABLE}"))
    if found is not None and found > VERSION:
        raise ConfigurationError(
            f"The database has schema {found}, which is newer than the {VERSION} that this build of Shunter knows. "
            "Upgrade Shunter."
        )
    return bool(found == VERSION)


def _upgrade(connection: Connection) -> None:
    from alembic import command, config  # slow to import, and seldom needed

    settings = config.Config(attributes={"connection": connection})
    settings.set_main_option("script_location", "shunter.store:migrations")
    command.upgrade(settings, "head")
