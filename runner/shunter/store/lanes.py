"""SQL that reaches one tenant's queue rows through the claim's index, whatever the other tenants have there."""

from collections.abc import Iterable

from shunter.store.queue_rules import IN_LANE_ORDER, LAST_PRIORITY_LEVEL, PRIORITY_OF_RANK
from shunter.store.records import Stage

IN_LANE = f"stage = lanes.lane_stage AND train = lanes.name AND {PRIORITY_OF_RANK} = lanes.level"


def with_lanes(stages: Iterable[Stage], trains: str = "true") -> str:
    """A WITH clause for `lanes`: each stage, train and priority that has jobs. `trains` is a condition on `t`."""
    return f"""
        WITH stages (lane_stage) AS (VALUES {", ".join(f"({stage:d})" for stage in stages)}),
        levels (level) AS (VALUES {", ".join(f"({level})" for level in range(LAST_PRIORITY_LEVEL + 1))}),
        occupied AS MATERIALIZED (
            SELECT lane_stage, t.name FROM stages CROSS JOIN shunter_trains t WHERE {trains} AND (
                SELECT rank FROM shunter_queue WHERE stage = lane_stage AND train = t.name
                ORDER BY {IN_LANE_ORDER} LIMIT 1) IS NOT NULL),
        lanes AS MATERIALIZED (
            SELECT * FROM (SELECT * FROM occupied CROSS JOIN levels) lanes WHERE (
                SELECT rank FROM shunter_queue WHERE {IN_LANE} ORDER BY tenant, rank LIMIT 1) IS NOT NULL)"""
