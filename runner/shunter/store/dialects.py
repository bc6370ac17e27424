"""Picks the database that the settings name. Only its driver is imported."""

from shunter.core.settings import Settings
from shunter.store.database import Database


def database_for(settings: Settings) -> Database:
    """Connections are opened as they are needed, and belong to the event loop that first uses them."""
    if settings.database_url.startswith("sqlite"):
        from shunter.store.sqlite.database import Sqlite

        return Sqlite(settings)
    from shunter.store.postgres.database import Postgres

    return Postgres(settings)
