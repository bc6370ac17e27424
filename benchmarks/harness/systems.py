"""The systems that are measured: how to start each, and how to ask its database what became of its jobs."""

import tomllib
from dataclasses import dataclass, replace
from typing import Any

from benchmarks.harness.environment import REQUIREMENTS

UVICORN_OPTIONS = "--loop uvloop --http httptools --no-access-log --no-proxy-headers --no-server-header"


def peer_settings(name: str, *sections: str) -> dict[str, Any]:
    """A table of `peers/settings.toml`, overridden by these of its sub-tables."""
    table: dict[str, Any] = tomllib.loads(REQUIREMENTS.with_name("settings.toml").read_text()).get(name, {})
    for section in sections:
        table |= table.get(section, {})
    return {setting: value for setting, value in table.items() if not isinstance(value, dict)}


@dataclass(frozen=True)
class System:
    name: str
    label: str
    adapter: str
    # Each of these three follows `SELECT ... FROM`, and yields one row for each such job.
    jobs: str
    succeeded: str
    unfinished: str
    id_column: str = "id"
    # Arguments to Python. The server is also given `--port`.
    serve: str = f"-m uvicorn benchmarks.peers.api:api {UVICORN_OPTIONS}"
    work: str | None = "-m benchmarks.apps benchmarks.apps.actions:work {}"
    on_sqlite: bool = False
    needs_python: tuple[int, ...] = (3, 11)
    is_shunter: bool = False


SHUNTER = System(
    "shunter",
    "Shunter",
    "benchmarks.apps.trains",
    jobs="shunter_jobs",
    succeeded="shunter_outcomes WHERE state = 'succeeded'",
    unfinished="shunter_queue",
    serve="-m shunter_api.cli serve benchmarks.apps.trains:app --no-worker",
    work="-m shunter_api.cli worker benchmarks.apps.trains:app",
    is_shunter=True,
)
SHUNTER_ON_SQLITE = replace(SHUNTER, name="sqlite", label="Shunter on SQLite", on_sqlite=True)
BARE = System(
    "bare",
    "Bare statements",
    "benchmarks.peers.bare",
    SHUNTER.jobs,
    SHUNTER.succeeded,
    SHUNTER.unfinished,
    serve=f"-m uvicorn benchmarks.peers.bare_api:api {UVICORN_OPTIONS}",
)
PGQUEUER = System(
    "pgqueuer",
    "PgQueuer",
    "benchmarks.peers.pgqueuer",
    jobs="(SELECT id FROM pgqueuer UNION SELECT job_id FROM pgqueuer_log WHERE status = 'successful') AS jobs",
    succeeded="pgqueuer_log WHERE status = 'successful'",
    unfinished="pgqueuer",
)
OBAN = System(
    "oban",
    "Oban",
    "benchmarks.peers.oban",
    jobs="oban_jobs",
    succeeded="oban_jobs WHERE state = 'completed'",
    unfinished="oban_jobs WHERE state <> 'completed'",
    needs_python=(3, 12),
)
PROCRASTINATE = System(
    "procrastinate",
    "Procrastinate",
    "benchmarks.peers.procrastinate",
    jobs="procrastinate_jobs",
    succeeded="procrastinate_jobs WHERE status = 'succeeded'",
    unfinished="procrastinate_jobs WHERE status IN ('todo', 'doing')",
)
DBOS = System(
    "dbos",
    "DBOS",
    "benchmarks.peers.dbos",
    jobs="dbos.workflow_status",
    succeeded="dbos.workflow_status WHERE status = 'SUCCESS'",
    unfinished="dbos.workflow_status WHERE status IN ('ENQUEUED', 'PENDING')",
    id_column="workflow_uuid",
)
_GRAPHILE_JOBS = "graphile_worker._private_jobs"
_GRAPHILE_IDS = f"generate_series(1, pg_sequence_last_value(pg_get_serial_sequence('{_GRAPHILE_JOBS}', 'id'))) AS id"
GRAPHILE = System(
    "graphile",
    "graphile-worker",
    "benchmarks.peers.graphile",
    jobs=_GRAPHILE_IDS,  # it deletes a job that succeeds
    succeeded=f"(SELECT id FROM {_GRAPHILE_IDS} EXCEPT SELECT id FROM {_GRAPHILE_JOBS}) AS deleted",
    unfinished=_GRAPHILE_JOBS,
    work="-m benchmarks.peers.graphile",
)
SQLMODEL = System(
    "sqlmodel",
    "FastAPI with SQLModel",
    "benchmarks.peers.sqlmodel",
    jobs="job",
    succeeded="job WHERE false",
    unfinished="job",
    work=None,
)

SYSTEMS = {
    s.name: s for s in (SHUNTER, SHUNTER_ON_SQLITE, PGQUEUER, OBAN, PROCRASTINATE, DBOS, GRAPHILE, SQLMODEL, BARE)
}
