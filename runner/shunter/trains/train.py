"""What users write their trains with."""

import random
import re
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated, Any, Generic, Protocol, TypeVar, runtime_checkable

from pydantic import BaseModel

from shunter.core.callables import is_async, is_generator, signature_of
from shunter.core.durations import Duration, in_seconds
from shunter.core.principal import Principal
from shunter.errors import ConfigurationError
from shunter.trains.queue_context import QueueContext

In = TypeVar("In", bound=BaseModel)
Out = TypeVar("Out")
Service = TypeVar("Service")

NAME = re.compile(r"\w[\w.:-]{0,199}", re.ASCII)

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


@dataclass(frozen=True, init=False)
class Debounce:
    """Of a burst of jobs with one `key`, only the last runs: `wait` after it, and at most `longest` after the first."""

    key: Callable[[Any], object] | None  # of the input; with none, all of a principal's and tenant's jobs share one
    wait: float
    longest: float | None

    def __init__(
        self, key: Callable[[Any], object] | None = None, *, wait: Duration, longest: Duration | None = None
    ) -> None:
        wait, longest = in_seconds(wait), in_seconds(longest)
        limits = (wait,) if longest is None else (wait, longest)
        if key is not None and not is_function_of_input(key):
            raise ConfigurationError("The key of a debounce must be a plain function of the input.")
        if not all(type(limit) in (int, float) and 0 < wait <= limit <= 1e9 for limit in limits):
            raise ConfigurationError("A debounce needs 0 < wait <= longest, each as seconds or a timedelta.")
        vars(self).update(key=key, wait=wait, longest=longest)


def takes_arguments(function: Any, count: int) -> bool:
    """Whether calling it with so many positional arguments would run its body."""
    if not callable(function) or is_generator(function):
        return False
    try:
        signature_of(function).bind(*range(count))
    except TypeError:
        return False
    except ValueError:  # some built-in callables, such as an `attrgetter`, have no signature
        pass
    return True


def is_function_of_input(function: Any) -> bool:
    return takes_arguments(function, 1) and not is_async(function)


@runtime_checkable
class RemoteRunner(Protocol):
    """What `shunter.Remote` is to a train's options: where its runner is, and the key to sign with."""

    url: str
    key: bytes


TrainName = str | type[Train[Any, Any]] | Callable[..., Any]
"""A train's name, or the function or class that was registered under it."""
