"""The options of `app.train`, checked."""

from typing import Annotated, Any

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, field_validator

from shunter.core.durations import in_seconds
from shunter.trains.train import Backoff, RemoteRunner

_Count = Annotated[int, Field(gt=0, le=1_000_000_000, strict=True)]
_Seconds = Annotated[float, Field(gt=0, le=1e9), BeforeValidator(in_seconds)]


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

    @field_validator("roles", "aliases", mode="before")
    @classmethod
    def _one_or_several(cls, names: object) -> object:
        return [names] if isinstance(names, str) else names or []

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
