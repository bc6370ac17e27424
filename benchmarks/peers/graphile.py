"""graphile-worker, on Node. Running this module becomes its worker. It deletes finished jobs, so it has no history."""

import json
import os
import subprocess
import sys
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path

import asyncpg

from benchmarks.apps.workload import DATABASE_URL, SLOTS, Order

COMMAND = ["node", str(Path(__file__).with_suffix(".cjs"))]
VARIABLES = os.environ | {"NODE_PATH": f"{sys.prefix}/node_modules", "NODE_ENV": "production", "NO_LOG_SUCCESS": "1"}
_ADD_JOBS = """
    SELECT count(*) FROM graphile_worker.add_jobs(
        ARRAY(SELECT spec FROM json_populate_recordset(NULL::graphile_worker.job_spec, $1) spec))"""


class Adapter:
    async def install(self) -> None:
        subprocess.run([*COMMAND, "install"], env=VARIABLES, check=True)

    @asynccontextmanager
    async def running(self, *, worker: bool) -> AsyncIterator[None]:
        async with asyncpg.create_pool(DATABASE_URL, min_size=1) as self.pool:
            yield

    async def fill(self, train: str, orders: list[Order]) -> None:
        specs = [{"identifier": train, "payload": order.model_dump()} for order in orders]
        await self.pool.execute(_ADD_JOBS, json.dumps(specs))


if __name__ == "__main__":
    os.execvpe(COMMAND[0], [*COMMAND, "work", str(SLOTS)], VARIABLES)
