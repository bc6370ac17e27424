"""A million jobs in seconds: enqueue one for real, then copy its rows in SQL.

Use these through `trial.start_from`, so that rows which need the same database build it only once.
"""

from benchmarks.harness.trial import Trial

MILLION = 1_000_000


def add_ballast(trial: Trial, finished: int, waiting: int) -> None:
    """Jobs of the train `plain`: first those that have succeeded, then those that are due."""
    if finished:
        trial.fill(1)
        trial.drain_rate()
        copy_newest_job(trial, finished - 1)
    if waiting:
        trial.fill(1)
        copy_newest_job(trial, waiting - 1)


def add_waiting_flows(trial: Trial, count: int) -> None:
    """Jobs of the train `waiting` that have begun, and wait for a signal or its timeout."""
    trial.fill(1, "waiting")
    with trial.worker() as worker:
        worker.wait_until(lambda: trial.count("shunter_queue WHERE wait_kind IS NOT NULL"), "the flow was waiting")
    copy_newest_job(trial, count - 1)


def copy_newest_job(trial: Trial, copies: int) -> None:
    """Copy the job that `trial.fill` made last, in whatever state it now is. All jobs so far become ballast.

    Each copy has its own id, age, times and order number. It shares the original's train, tenant and subject.
    """
    database = trial.database
    seq = database.value("SELECT max(seq) FROM shunter_jobs")
    if trial.system.on_sqlite:
        job_id = "substr(id, 1, 24) || printf('%08x', n)"
    else:
        job_id = "(left(id::text, 28) || lpad(to_hex(n), 8, '0'))::uuid"

    changed = {"rank": "rank + n", "id": job_id, "input": _renumbered_input(trial, copies)}
    for table in ("shunter_jobs", "shunter_queue", "shunter_outcomes", "shunter_steps"):
        if database.columns_of(table):  # an older checkout lacks the last
            _copy_rows(trial, table, seq, copies, changed)
    if not trial.system.on_sqlite:
        database.column(f"SELECT setval(pg_get_serial_sequence('shunter_jobs', 'seq'), {seq + copies})")
    database.tidy()
    trial.regard_as_ballast()


def copy_only_schedule(trial: Trial, copies: int) -> None:
    """Each copy has its own id and order number, and is expected to tick once."""
    seq = trial.database.value("SELECT seq FROM shunter_caller_schedules")
    changed = {"id": "id || '-' || n", "input": _renumbered_input(trial, copies)}
    _copy_rows(trial, "shunter_caller_schedules", seq, copies, changed)
    trial.database.column(f"UPDATE shunter_schedule_counts SET count = count + {copies}")


def _renumbered_input(trial: Trial, copies: int) -> str:
    """SQL for the input of the copy `n` of the newest order."""
    number = trial.expect(copies) - 1
    old, new = f"""'"number":{number},'""", f"""'"number":' || ({number} + n) || ','"""
    if trial.system.on_sqlite:
        return f"CAST(replace(CAST(input AS text), {old}, {new}) AS blob)"
    return f"convert_to(replace(convert_from(input, 'UTF8'), {old}, {new}), 'UTF8')"


def _copy_rows(trial: Trial, table: str, seq: int, copies: int, changed: dict[str, str]) -> None:
    database = trial.database
    if trial.system.on_sqlite:
        counting = f"WITH RECURSIVE c (n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM c) SELECT n FROM c LIMIT {copies}"
    else:
        counting = f"SELECT generate_series(1, {copies}) AS n"
    times = {name: f"{name} + n * 1e-6" for name in database.columns_of(table, "double%")}
    names = database.columns_of(table)
    values = [(times | {"seq": "seq + n"} | changed).get(name, name) for name in names]
    database.column(f"""
        INSERT INTO {table} ({", ".join(names)})
        SELECT {", ".join(values)} FROM {table} CROSS JOIN ({counting}) AS copies WHERE seq = {seq}""")
