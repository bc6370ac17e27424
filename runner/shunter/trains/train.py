"""What users write their trains with."""

import random
from collections.abc import Awaitable, Callable, Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated, Any, Generic, Literal, Protocol, TypedDict, TypeVar, runtime_checkable

from pydantic import BaseModel

from shunter.core.durations import Duration, in_seconds
from shunter.core.principal import Principal
from shunter.trains.queue_context import QueueContext

In = TypeVar("In", bound=BaseModel)
Out = TypeVar("Out")
Service = TypeVar("Service")

INJECTED = object()
Inject = Annotated[Service, INJECTED]
"""Marks an attribute of a train, or a parameter of its `run`, that comes from `app.services`."""


class NoInput(BaseModel):
    """The input of a train that takes none."""


class Train(Generic[In, Out]):
    """A train defines `run(input)` or `run(input, ctx)`: async, or a plain def that runs on a thread.

    It may also define `on_end(input, job, ctx)`, which is called at least once however a job ends.
    """

    defer_queue_promotion: bool = False
    """Commit the job as `staged` first, then run the hook with no session and no time limit."""

    if TYPE_CHECKING:
        run: Callable[..., Awaitable[Out] | Out]

    @classmethod
    def authorize(cls, principal: Principal) -> bool | Awaitable[bool]:
        """Asked on top of `roles`, before the input is read. Only a true answer lets the caller in."""
        return True

    @classmethod
    def authorize_input(cls, principal: Principal, input: In) -> bool | Awaitable[bool]:
        """Asked once the input is parsed. Only a true answer lets the caller in."""
        return True

    def queue_subject_key(self, input: In) -> str | None:
        """Jobs with the same key run one at a time, in order, across all trains."""
        return None

    async def on_queue(self, input: In, ctx: QueueContext) -> None:
        """Runs before the job exists. What it writes through `ctx.session` commits with the job, or not at all."""


@dataclass(frozen=True, init=False)
class Backoff:
    """The delay before a retry: `first`, times `factor` for each further failure, up to `longest`."""

    first: float = 1.0
    longest: float = 3600.0
    factor: float = 2.0
    jitter: float = 0.25  # the share by which a delay may differ, so that jobs which fail together spread out

    def __init__(
        self, first: Duration = first, longest: Duration = longest, factor: float = factor, jitter: float = jitter
    ) -> None:
        vars(self).update(first=in_seconds(first), longest=in_seconds(longest), factor=factor, jitter=jitter)
        if not (0 <= self.first <= self.longest <= 1e9 and 1 <= self.factor <= 1000 and 0 <= self.jitter <= 1):
            raise ValueError("backoff needs 0 <= first <= longest, a factor of 1 to 1000 and a jitter of 0 to 1")

    def delay(self, earlier_failures: int) -> float:
        delay = min(self.first * self.factor ** min(earlier_failures, 90), self.longest)
        return random.uniform(delay * (1 - self.jitter), min(delay * (1 + self.jitter), self.longest))


@runtime_checkable
class RemoteRunner(Protocol):
    """What `shunter.Remote` is to a train's options: where its runner is, and the key to sign with."""

    url: str
    key: bytes


class TrainOptions(TypedDict, total=False):
    aliases: Iterable[str]
    roles: Iterable[str]
    retries: int
    backoff: Duration | Backoff
    timeout: Duration
    at_most_once: bool
    hold_subject_on_failure: bool
    direct_run: bool
    max_concurrent_run: int | None
    concurrency: int | None
    rate: tuple[int, Duration] | None
    executor: Literal["async", "thread", "process"] | RemoteRunner | None


TrainName = str | type[Train[Any, Any]] | Callable[..., Any]
"""A train's name, or the function or class that was registered under it."""
