"""The jobs that a run enqueues. They are trusted, commit at once, and wait out a database outage."""

from collections.abc import Awaitable, Callable, Sequence
from uuid import UUID

from shunter.admission.batch import Result, enqueue_batch
from shunter.admission.enqueue import Admission
from shunter.admission.options import Options
from shunter.background import despite_outages
from shunter.errors import Unavailable
from shunter.execution.run import DetachedRun
from shunter.principal import Caller, Principal, TrustedScope
from shunter.train import TrainName


async def enqueue_children(
    admission: Admission,
    train: TrainName,
    items: Sequence[tuple[object, Options]],
    caller: Caller,
    patiently: Callable[[Callable[[], Awaitable[list[Result]]]], Awaitable[list[Result]]] = despite_outages,
) -> list[Result]:
    """Every item has an idempotency key, so all can be sent again."""
    with admission.counting_refusals(train):
        spec = await admission.find(train, caller)

    async def enqueue() -> list[Result]:
        answers = await enqueue_batch(admission, spec, items, caller)
        if any(isinstance(answer, Unavailable) for answer in answers):
            raise Unavailable
        return answers

    return await patiently(enqueue)


def as_parent(principal: Principal | None, job_id: UUID | None, traceparent: str | None = None) -> Caller:
    return Caller(principal, TrustedScope(), job_id, traceparent)


class DetachedParent(DetachedRun):
    """What `app.bus.run` gives a train while Shunter is running."""

    def __init__(self, admission: Admission) -> None:
        super().__init__()
        self._admission = admission

    async def enqueue(self, train: TrainName, items: Sequence[tuple[object, Options]]) -> list[Result]:
        return await enqueue_children(self._admission, train, items, as_parent(None, None))
