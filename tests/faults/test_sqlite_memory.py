"""A SQLite connection keeps what it compiles, so lists of many lengths must not make as many statements."""

import pytest
from sqlalchemy import event, select

from shunter import Settings
from shunter.store.dialects import database_for
from shunter.store.tables import jobs


@pytest.mark.parametrize(("column", "most"), [(jobs.c.seq, 1), (jobs.c.idempotency_key, 9)], ids=["numbers", "bytes"])
async def test_lists_of_any_length_share_few_statements(scene, sqlite_url, column, most):
    async with scene.observer(sqlite_url) as app:
        await app.enqueue("plain", idempotency_key="key")
    database, statements = database_for(Settings(database_url=sqlite_url)), set()
    [(value,)] = await database.read(select(column))
    async with database.reads.borrow() as link:
        event.listen(link.sql.sync_connection, "before_cursor_execute", lambda *call: statements.add(call[2]))
        for length in range(200):
            values = [value + value] * length + [value]
            assert (await link.sql.scalars(select(column).where(database.among(column, values)))).all() == [value]
    await database.close()
    assert 0 < len(statements) <= most
