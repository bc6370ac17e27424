"""Claims for a worker that has process trains, which need a free process as well as a free slot."""

from collections.abc import Container, Sequence

from shunter.store.lifecycle import Lifecycle
from shunter.store.records import SUSPECT_AFTER_LOSSES, Demand, Exchange, Verdict


async def exchange_with_pool(
    lifecycle: Lifecycle, verdicts: Sequence[Verdict], demand: Demand, pooled: Container[str], room: int
) -> Exchange:
    """Claims at most `room` jobs of the `pooled` trains."""
    in_pool, others = _only(demand, pooled, True), _only(demand, pooled, False)
    if not in_pool.trains or room >= demand.slots:
        return await lifecycle.exchange(verdicts, demand)
    if not others.trains:
        return await lifecycle.exchange(verdicts, in_pool._replace(slots=max(room, 0)))
    if room <= 0:
        return await lifecycle.exchange(verdicts, others)

    first = await lifecycle.exchange(verdicts, in_pool._replace(slots=room))
    if any(job.losses >= SUSPECT_AFTER_LOSSES for job in first.claimed):
        return first
    second = await lifecycle.exchange((), others._replace(slots=demand.slots - len(first.claimed)))
    due_in = min((due for due in (first.due_in, second.due_in) if due is not None), default=None)
    return first._replace(claimed=[*second.claimed, *first.claimed], due_in=due_in)


def _only(demand: Demand, trains: Container[str], among: bool) -> Demand:
    kept = [pair for pair in zip(demand.trains, demand.models, strict=True) if (pair[0] in trains) == among]
    return demand._replace(trains=[name for name, _ in kept], models=[model for _, model in kept])
