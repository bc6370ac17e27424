"""The options of `app.train`, checked."""

from collections.abc import Callable, Iterable
from typing import Annotated, Any, Literal, TypedDict

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, InstanceOf, ValidationInfo, field_validator

from shunter.core.durations import Duration, in_seconds
from shunter.trains.signal import Signal
from shunter.trains.train import Backoff, Debounce, RemoteRunner, is_function_of_input

_Count = Annotated[int, Field(gt=0, le=1_000_000_000, strict=True)]
_Seconds = Annotated[float, Field(gt=0, le=1e9), BeforeValidator(in_seconds)]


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
    signals: Iterable[Signal[Any]]
    tenant: Callable[[Any], object] | None
    tenant_concurrency: int | None
    tenant_rate: tuple[int, Duration] | None
    tenant_max_queued: int | None
    debounce: Debounce | None
    expires_in: Duration | None


class Policy(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)

    aliases: tuple[str, ...] = ()
    roles: frozenset[str] = frozenset()
    retries: int = Field(0, ge=0, le=1_000_000_000, strict=True)
    backoff: Backoff = Backoff()
    timeout: _Seconds = 3600
    at_most_once: bool = False
    hold_subject_on_failure: bool = False
    direct_run: bool = False
    max_concurrent_run: _Count | None = None
    concurrency: _Count | None = None
    rate: tuple[_Count, _Seconds] | None = None
    executor: Any = None
    signals: tuple[InstanceOf[Signal], ...] = ()  # type: ignore[type-arg]
    tenant: Callable[[Any], object] | None = None
    tenant_concurrency: _Count | None = None
    tenant_rate: tuple[_Count, _Seconds] | None = None
    tenant_max_queued: _Count | None = None
    debounce: InstanceOf[Debounce] | None = None
    expires_in: _Seconds | None = None

    @field_validator("roles", "aliases", "signals", mode="before")
    @classmethod
    def _one_or_several(cls, given: object) -> object:
        return [given] if isinstance(given, str | Signal) else given or []

    @field_validator("backoff", mode="before")
    @classmethod
    def _first_delay(cls, backoff: object) -> object:
        first = in_seconds(backoff)
        return Backoff(first, max(first, Backoff.longest)) if isinstance(first, int | float) else backoff

    @field_validator("executor")
    @classmethod
    def _known_executor(cls, executor: object) -> object:
        if executor not in (None, "async", "thread", "process") and not isinstance(executor, RemoteRunner):
            raise ValueError('executor is "async", "thread", "process" or a Remote')
        return executor

    @field_validator("tenant", mode="before")
    @classmethod
    def _function_of_the_input(cls, tenant: object) -> object:
        if tenant is not None and not is_function_of_input(tenant):
            raise ValueError("tenant must be a plain function of the input, such as `lambda input: input.shop`")
        return tenant

    @field_validator("signals")
    @classmethod
    def _can_be_waited_for(cls, signals: tuple[Signal[Any], ...], info: ValidationInfo) -> object:
        names = [signal.name for signal in signals]
        if repeated := {name for name in names if names.count(name) > 1}:
            raise ValueError(f"there are two signals named {min(repeated)}")
        if signals and info.data.get("at_most_once"):
            raise ValueError("an at_most_once train cannot wait, since it would have to run again to resume")
        return signals
