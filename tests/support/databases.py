"""A fresh, migrated database for each test. On Postgres it is cloned from a template."""

import asyncio
import os
import secrets
import shutil
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import urlsplit

import asyncpg
import pytest

from shunter import Settings
from shunter.store.dialects import database_for
from shunter.store.schema import migrate


def missing(what):
    """CI has to have everything. Elsewhere, say plainly what was not tested."""
    if os.environ.get("CI"):
        pytest.fail(f"{what} is missing, and CI needs it.")
    pytest.skip(f"{what} is missing.")


def run_apart(coroutine):
    """Run a coroutine from synchronous code, whether or not this thread has an event loop."""
    with ThreadPoolExecutor(1) as thread:
        return thread.submit(asyncio.run, coroutine).result()


async def migrated(url):
    database = database_for(Settings(database_url=url))
    await migrate(database)
    await database.close()


def with_database(url, name):
    return urlsplit(url)._replace(path=f"/{name}").geturl()


class PostgresDatabases:
    def __init__(self, url):
        self.url = url
        self._template = None

    def create(self, *, empty=False):
        if not (empty or self._template):
            self._template = self.create(empty=True)
            run_apart(migrated(self._template))
        name = f"shunter_test_{secrets.token_hex(6)}"
        self._execute(f"CREATE DATABASE {name}" + ("" if empty else f" TEMPLATE {urlsplit(self._template).path[1:]}"))
        return with_database(self.url, name)

    def drop(self, url):
        self._execute(f"DROP DATABASE {urlsplit(url).path[1:]} WITH (FORCE)")

    def close(self):
        if self._template:
            self.drop(self._template)

    def _execute(self, statement):
        async def execute():
            connection = await asyncpg.connect(self.url)
            await connection.execute(statement)
            await connection.close()

        run_apart(execute())


class SqliteDatabases:
    def __init__(self, folder):
        self._template = folder / "template.db"
        run_apart(migrated(f"sqlite:///{self._template}"))

    def create(self, folder):
        return f"sqlite:///{shutil.copy(self._template, folder / 'shunter.db')}"
