"""A message that a train can wait for, and what the wait gives."""

import inspect
from collections.abc import Awaitable, Callable, Iterable
from dataclasses import dataclass
from typing import Any, Generic, TypeVar, overload

from pydantic import BaseModel

from shunter.codec import InputCodec
from shunter.core.jobs import Job
from shunter.core.principal import Principal
from shunter.errors import ConfigurationError
from shunter.trains.train import NAME, NoInput, takes_arguments

Payload = TypeVar("Payload", bound=BaseModel)
Authorize = Callable[[Principal, Job], bool | Awaitable[bool]]


@dataclass(frozen=True)
class Received(Generic[Payload]):
    payload: Payload
    sender: Principal | None  # None if the program itself sent it


class Signal(Generic[Payload]):
    """With `roles`, a sender needs one of them. Without, it is the job's owner or an operator.

    `authorize(principal, job)` is asked on top of that, before the payload is read.
    """

    @overload
    def __init__(
        self: "Signal[NoInput]", name: str, *, roles: Iterable[str] = (), authorize: Authorize | None = None
    ) -> None: ...

    @overload
    def __init__(
        self, name: str, model: type[Payload], *, roles: Iterable[str] = (), authorize: Authorize | None = None
    ) -> None: ...

    def __init__(
        self, name: str, model: Any = NoInput, *, roles: Iterable[str] = (), authorize: Authorize | None = None
    ) -> None:
        if not isinstance(name, str) or not NAME.fullmatch(name):
            raise ConfigurationError(f"A signal's name is up to 200 letters, digits and _ . : -, not {name!r}.")
        model = model or NoInput
        self.model: type[Payload] = model
        if not (inspect.isclass(model) and issubclass(model, BaseModel)) or model is BaseModel:
            raise ConfigurationError(f"The payload of the signal {name} must be a pydantic model, not {model!r}.")
        self.name = name
        self.codec: InputCodec[Payload] = InputCodec(self.model)
        self.roles = frozenset([roles] if isinstance(roles, str) else roles or ())
        self.authorize = authorize
        if not all(isinstance(role, str) for role in self.roles):
            raise ConfigurationError(f"The roles of the signal {name} must be text.")
        if authorize is not None and not takes_arguments(authorize, 2):
            raise ConfigurationError(f"authorize of the signal {name} must be a function of (principal, job).")

    def __repr__(self) -> str:
        return f"Signal({self.name!r}, {self.model.__name__})"
