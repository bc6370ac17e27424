"""The trains of an app. Everything about a train is worked out once, when it is registered."""

import copy
import inspect
import re
from collections.abc import AsyncIterator, Callable, Iterable, Iterator, Mapping
from contextlib import asynccontextmanager
from functools import cached_property
from typing import Annotated, Any, get_args, get_origin, get_type_hints

from pydantic import BaseModel, ConfigDict, Field, PydanticUserError, ValidationError, field_validator

from shunter.codec import InputCodec, ValueCodec, to_json
from shunter.errors import ConfigurationError, TrainNotFound
from shunter.execution.remote import Remote
from shunter.services import Services, injected
from shunter.train import Backoff, NoInput, Train, TrainName, TrainOptions

NAME = re.compile(r"\w[\w.:-]{0,199}", re.ASCII)

_Count = Annotated[int, Field(gt=0, le=1_000_000_000, strict=True)]
_Seconds = Annotated[float, Field(gt=0, le=1e9)]

_HOOK_PARAMETERS = {
    "authorize": ("principal",),
    "authorize_input": ("principal", "input"),
    "queue_subject_key": ("input",),
    "on_queue": ("input", "ctx"),
    "on_end": ("input", "job", "ctx"),
}
# A method under one of these names would never be called, so its check or its ordering would be skipped unseen.
_MISNAMED = {
    "authorise": "authorize",
    "authorise_input": "authorize_input",
    "subject_key": "queue_subject_key",
    "on_enqueue": "on_queue",
    "on_queued": "on_queue",
}


class Policy(BaseModel):
    """The options of `app.train`."""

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
        return Backoff(backoff, max(backoff, Backoff.longest)) if isinstance(backoff, int | float) else backoff


class TrainSpec:
    def __init__(self, name: str, definition: Any, policy: Policy, services: Services) -> None:
        self.name = name
        self.aliases = policy.aliases
        self.names = (name, *policy.aliases)
        self.called_as = name  # the name or alias by which this spec was looked up
        self.definition = definition
        self.policy = policy
        self.description = inspect.cleandoc(definition.__doc__ or "")
        self._services = services
        self.cls: type[Train[Any, Any]] = _as_class(definition)

        self.has_hook = self._defines("on_queue")
        self.has_subject = self._defines("queue_subject_key")
        self.has_on_end = hasattr(self.cls, "on_end")
        self.authorizes = self._defines("authorize")
        self.authorizes_input = self._defines("authorize_input")
        self.is_async = inspect.iscoroutinefunction(self.cls.run)
        self.injected_attributes = injected(get_type_hints(self.cls, include_extras=True))
        self._read_signature()
        self._check()
        self._check_members()

    def under_alias(self, alias: str) -> "TrainSpec":
        spec = copy.copy(self)
        spec.called_as = alias
        return spec

    @property
    def must_be_queued(self) -> bool:
        """Whether HTTP callers are kept from running it directly, which would skip its hook and its key."""
        return (self.has_hook or self.has_subject) and not self.policy.direct_run

    @property
    def executor_name(self) -> str:
        executor = self.policy.executor
        return "remote" if isinstance(executor, Remote) else executor or ("async" if self.is_async else "thread")

    @cached_property
    def input_schema(self) -> dict[str, Any]:
        try:
            schema: dict[str, Any] = self.input_model.model_json_schema()
        except PydanticUserError:  # a field of a type that JSON Schema cannot describe
            return {"type": "object"}
        return schema

    @cached_property
    def output_schema(self) -> dict[str, Any]:
        return self.output.json_schema()

    @property
    def services(self) -> Iterable[Any]:
        return (*self.injected_attributes.values(), *self.injected_parameters.values())

    def accept(self, given: object, stored_limit: int) -> tuple[Any, bytes]:
        """The input and its stored form, from JSON as bytes, the train's model, or anything that JSON can hold."""
        if isinstance(given, self.input_model):
            return self.input.accept_instance(given, stored_limit)
        return self.input.accept(as_json(given), stored_limit)

    @asynccontextmanager
    async def built(self) -> AsyncIterator[Train[Any, Any]]:
        """An instance with its services, which are closed when the block ends."""
        async with self.built_to_run(()) as (instance, _):
            yield instance

    @asynccontextmanager
    async def built_to_run(
        self, parameters: Iterable[tuple[str, Any]]
    ) -> AsyncIterator[tuple[Train[Any, Any], dict[str, Any]]]:
        async with self._services.scope() as scope:
            instance = self.cls()
            for name, kind in self.injected_attributes.items():
                setattr(instance, name, await scope.get(kind))
            yield instance, {name: await scope.get(kind) for name, kind in parameters}

    def _defines(self, method: str) -> bool:
        return inspect.getattr_static(self.cls, method) is not inspect.getattr_static(Train, method)

    def _read_signature(self) -> None:
        hints = get_type_hints(self.cls.run, include_extras=True)
        names = list(inspect.signature(self.cls.run).parameters)
        if inspect.isfunction(inspect.getattr_static(self.cls, "run")):
            names = names[1:]  # self
        self.injected_parameters = injected({name: hints.get(name) for name in names})
        names = [name for name in names if name not in self.injected_parameters]
        self.context_parameter = next((name for name in names if name == "ctx" or _is_context(hints.get(name))), None)
        names = [name for name in names if name != self.context_parameter]
        if len(names) > 1:
            raise ConfigurationError(f"run takes an input, `ctx` and Inject[...] parameters, but not {names[1]}")
        self.takes_input = bool(names)

        declared_input, declared_output = _declared_types(self.cls)
        self.input_model: Any = declared_input or (hints.get(names[0]) if names else NoInput)
        if self.input_model is type(None):
            self.input_model = NoInput
        if self.input_model is None:
            raise ConfigurationError(f"annotate {names[0]} with the input's pydantic model")
        self.input: InputCodec[Any] = InputCodec(self.input_model)
        self.output = ValueCodec(declared_output or hints.get("return", Any))
        self.needs_services = bool(self.injected_attributes or self.injected_parameters)

    def _check(self) -> None:
        for method in ("authorize", "authorize_input"):
            if not isinstance(inspect.getattr_static(self.cls, method), classmethod | staticmethod):
                raise ConfigurationError(f"{method} must be a @classmethod")
        for method in ("on_queue", "on_end"):
            if hasattr(self.cls, method) and not inspect.iscoroutinefunction(getattr(self.cls, method)):
                raise ConfigurationError(f"{method} must be an async def")
        if inspect.iscoroutinefunction(self.cls.queue_subject_key):
            raise ConfigurationError("queue_subject_key must be a plain def")
        try:
            inspect.signature(self.cls).bind()
        except TypeError:
            raise ConfigurationError("__init__ takes no arguments: declare a service as `name: Inject[...]`") from None
        executor = self.policy.executor
        if executor not in (None, "async", "thread", "process") and not isinstance(executor, Remote):
            raise ConfigurationError('executor is "async", "thread", "process" or a Remote')
        if executor == "async" and not self.is_async:
            raise ConfigurationError('executor="async" needs run to be an async def')
        if executor == "thread" and self.is_async:
            raise ConfigurationError('executor="thread" needs run to be a plain def')

    def _check_members(self) -> None:
        for method, parameters in _HOOK_PARAMETERS.items():
            if hook := getattr(self.cls, method, None):
                unbound = inspect.isfunction(inspect.getattr_static(self.cls, method))
                try:
                    inspect.signature(hook, follow_wrapped=False).bind(*["self"] * unbound, *parameters)
                except TypeError:
                    raise ConfigurationError(f"{method} must take ({', '.join(parameters)})") from None
        for wrong, right in _MISNAMED.items():
            if callable(getattr(self.cls, wrong, None)) and not self._defines(right):
                raise ConfigurationError(f"{wrong} is never called: name it {right}")
        for option in Policy.model_fields.keys() - self.policy.model_fields_set - {"aliases"}:
            if hasattr(self.cls, option) and not inspect.isroutine(getattr(self.cls, option)):
                raise ConfigurationError(f"the attribute {option} has no effect: pass {option}= to app.train")


class Catalog(Mapping[str, TrainSpec]):
    """A look-up takes a train's name or one of its aliases. Iterating gives only the names."""

    def __init__(self, services: Services) -> None:
        self._services = services
        self._names: list[str] = []
        self._by_name_or_alias: dict[str, TrainSpec] = {}

    def __getitem__(self, name: str) -> TrainSpec:
        return self._by_name_or_alias[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._names)

    def __len__(self) -> int:
        return len(self._names)

    def register(self, name: str, definition: Any, options: TrainOptions) -> None:
        if not isinstance(name, str) or not NAME.fullmatch(name):
            raise ConfigurationError(f"A train's name is up to 200 letters, digits and _ . : -, not {name!r}.")
        if name in self._names:
            raise ConfigurationError(f"There are two trains named {name}.")
        try:
            spec = TrainSpec(name, definition, Policy.model_validate(options), self._services)
            self._check_names(spec)
        except ValidationError as error:
            problems = "; ".join(f"{problem['loc'][0]}: {problem['msg']}" for problem in error.errors())
            raise ConfigurationError(f"The train {name} cannot be registered: {problems}") from None
        except NameError as error:
            reason = f"its annotations are read now, and {error}. Define or import it above, at module level"
            raise ConfigurationError(f"The train {name} cannot be registered: {reason}") from error
        except ConfigurationError as error:
            raise ConfigurationError(f"The train {name} cannot be registered: {error}") from error
        self._names.append(name)
        self._by_name_or_alias |= {name: spec} | {alias: spec.under_alias(alias) for alias in spec.aliases}

    def _check_names(self, spec: TrainSpec) -> None:
        for name in spec.names:
            if not NAME.fullmatch(name):
                raise ConfigurationError(f"an alias is up to 200 letters, digits and _ . : -, not {name!r}")
            if spec.names.count(name) > 1:
                raise ConfigurationError(f"{name} is given twice among its name and aliases")
            if other := self.get(name):
                kind = "the name" if name == other.name else "an alias"
                raise ConfigurationError(f"{name} is already {kind} of the train {other.name}")

    def name_of(self, train: TrainName) -> str:
        """The train's own name, even when it is given by an alias. An unknown name is returned as it is."""
        if isinstance(train, str):
            return spec.name if (spec := self._by_name_or_alias.get(train)) else train
        return next((spec.name for spec in self.values() if spec.definition is train), "")

    def find(self, train: TrainName) -> TrainSpec:
        if (found := self._by_name_or_alias.get(train if isinstance(train, str) else self.name_of(train))) is None:
            name = train if isinstance(train, str) else getattr(train, "__name__", "")
            raise TrainNotFound(f"There is no such train: {name}." if NAME.fullmatch(name) else None)
        return found

    @property
    def pooled(self) -> list[str]:
        """The trains that run in a pool process."""
        return [train.name for train in self.values() if train.policy.executor == "process"]

    def check_services(self, trains: Iterable[str]) -> None:
        for name in trains:
            self._services.check(self[name].services, f"The train {name}")


def as_json(given: object) -> bytes:
    return given if isinstance(given, bytes) else to_json({} if given is None else given)


def _as_class(definition: type | Callable[..., Any]) -> type[Train[Any, Any]]:
    if not isinstance(definition, type):
        return type("FunctionTrain", (Train,), {"run": staticmethod(definition)})
    if not issubclass(definition, Train) or not hasattr(definition, "run"):
        raise ConfigurationError("a class must derive from Train and define run")
    return definition


def _declared_types(cls: type) -> tuple[Any, Any]:
    """`In` and `Out` of `Train[In, Out]`, where they are given."""
    for base in (base for ancestor in cls.__mro__ for base in vars(ancestor).get("__orig_bases__", ())):
        if get_origin(base) is Train:
            declared_input, declared_output = (None if hasattr(a, "__bound__") else a for a in get_args(base))
            return declared_input, declared_output
    return None, None


def _is_context(hint: object) -> bool:
    from shunter.execution.context import RunContext, SyncRunContext

    return hint in (RunContext, SyncRunContext)
