import asyncio
from contextlib import asynccontextmanager

import asyncpg

from tests.support.waiting import eventually

LEASE = 4  # short enough to wait out, and long enough to keep on a busy machine


def held(name, subject=None):
    return {"name": name, "subject": subject, "held": True}


async def exit_code(process):
    await eventually(lambda: process.popen.poll() is not None, 60)
    return process.popen.returncode


async def probe_turns(process, path, status):
    await eventually(lambda: asyncio.to_thread(lambda: process.probe(path) == status), 60)


@asynccontextmanager
async def connected(url):
    connection = await asyncpg.connect(url)
    try:
        yield connection
    finally:
        await connection.close()
