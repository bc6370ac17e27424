"""What `Inject[...]` is filled from. Each enqueue, run and `on_end` has a scope of its own."""

import inspect
import logging
import sys
from collections import ChainMap
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping
from contextlib import (
    AbstractAsyncContextManager,
    AbstractContextManager,
    asynccontextmanager,
    contextmanager,
)
from functools import partial
from typing import Any, NamedTuple, Self, get_args

from shunter.core.callables import VARIADIC, Unresolved, layers, signature_of
from shunter.errors import ConfigurationError
from shunter.trains.train import INJECTED

log = logging.getLogger("shunter")


def injected(hints: dict[str, Any]) -> dict[str, Any]:
    return {name: get_args(hint)[0] for name, hint in hints.items() if INJECTED in getattr(hint, "__metadata__", ())}


class _Provider(NamedTuple):
    make: Callable[..., Any]
    needs: dict[str, Any]
    is_value: bool = False


def _constant(value: object) -> _Provider:
    return _Provider(lambda: value, {}, is_value=True)


class Services:
    """Registering a type again replaces it."""

    def __init__(self) -> None:
        self.registered_by: set[str] = set()  # the modules that a pool process imports to get the same services
        self._registered: dict[Hashable, _Provider] = {}
        self._providers: Mapping[Hashable, _Provider] = self._registered

    def register_value(self, kind: Hashable, value: object) -> None:
        """One object for every scope. Shunter never closes it."""
        self.registered_by.add(sys._getframe(1).f_globals.get("__name__", ""))
        self._registered[kind] = _constant(value)

    def register_factory(self, kind: Hashable, factory: Callable[..., Any]) -> None:
        """Called at most once in a scope, with its own `Inject[...]` parameters filled in.

        It may be sync or async. If it is a generator, or returns a context manager, that ends with the scope.
        """
        self.registered_by.add(sys._getframe(1).f_globals.get("__name__", ""))
        try:
            self._registered[kind] = _Provider(factory, _needs_of(factory))
        except ConfigurationError as error:
            raise ConfigurationError(f"The factory of {_name(kind)} cannot be registered: {error}.") from None

    @contextmanager
    def replaced(self, fakes: Mapping[Any, object]) -> Iterator[None]:
        """Inside the block these values stand in for the services, also for those that are registered later."""
        real = self._providers
        self._providers = ChainMap({kind: _constant(fake) for kind, fake in fakes.items()}, real)  # type: ignore[arg-type]
        try:
            yield
        finally:
            self._providers = real

    def scope(self) -> "Scope":
        return Scope(self._providers)

    def check(self, kinds: Iterable[Hashable], user: str, path: tuple[Hashable, ...] = ()) -> None:
        for kind in kinds:
            name = _name(kind)
            if kind in path:
                raise ConfigurationError(f"{user} injects {name}, whose factory needs {name} itself.")
            if kind not in self._providers:
                raise ConfigurationError(f"{user} injects {name}, which is not registered in app.services.")
            self.check(self._providers[kind].needs.values(), user, (*path, kind))


class Scope:
    def __init__(self, providers: Mapping[Hashable, _Provider]) -> None:
        self._providers = providers
        self._made: dict[Hashable, Any] = {}
        self._open: list[AbstractAsyncContextManager[Any] | AbstractContextManager[Any]] = []

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, _kind: object, raised: BaseException | None, _traceback: object) -> None:
        """Close the services, newest first. The first error, of the block or of a service, is the one that counts.

        Every remaining service sees that error. An `ExitStack` would let one swallow it, and the next would commit.
        """
        error = raised
        while self._open:
            service = self._open.pop()
            details = (type(error), error, error.__traceback__) if error else (None, None, None)
            try:
                if isinstance(service, AbstractAsyncContextManager):
                    await service.__aexit__(*details)
                else:
                    service.__exit__(*details)
            except BaseException as failure:
                if error is None or not isinstance(failure, Exception):  # a cancellation is never dropped
                    error = failure
                elif failure is not error:
                    log.warning("A service could not be closed.", exc_info=True)
        if error and error is not raised:
            raise error

    async def get(self, kind: Hashable) -> Any:
        if kind not in self._made:
            provider = self._providers[kind]
            made = provider.make(**{name: await self.get(need) for name, need in provider.needs.items()})
            self._made[kind] = made if provider.is_value else await self._opened(made)
        return self._made[kind]

    async def _opened(self, made: Any) -> Any:
        """Goes by what the factory gave, since a decorator or a lambda hides what kind of function is behind it."""
        while inspect.iscoroutine(made):
            made = await made
        if inspect.isasyncgen(made):
            made = asynccontextmanager(_constant(made).make)()
        elif inspect.isgenerator(made):
            made = contextmanager(_constant(made).make)()

        if isinstance(made, AbstractAsyncContextManager):
            service = await made.__aenter__()
        elif isinstance(made, AbstractContextManager):
            service = made.__enter__()
        else:
            return made
        self._open.append(made)
        return service


def _needs_of(factory: Callable[..., Any]) -> dict[str, Any]:
    """The type of each `Inject[...]` parameter."""
    if not callable(factory):
        raise ConfigurationError("it is not callable. To share one object, use register_value")
    try:
        signature = _signature(factory)
    except (TypeError, ValueError):  # a built-in type has no signature, and asks for nothing of ours
        return {}
    bound = {name for layer in layers(factory) if isinstance(layer, partial) for name in layer.keywords}
    parameters = {
        name: one for name, one in signature.parameters.items() if name not in bound and one.kind not in VARIADIC
    }
    needs = injected({name: one.annotation for name, one in parameters.items()})
    # A decorator that takes any arguments may itself supply those that its function needs.
    decorated = any(hasattr(layer, "__wrapped__") for layer in layers(factory))
    for name, one in parameters.items():
        required = one.default is one.empty and not decorated
        if isinstance(hint := one.annotation, Unresolved) and (required or "Inject" in hint.text):
            raise ConfigurationError(
                f"the annotation of {name} is needed now, and {hint.reason}. Define or import it above, at module level"
            )
        if name in needs and one.kind is one.POSITIONAL_ONLY:
            raise ConfigurationError(f"{name} is positional-only, but services are passed by name")
        if name not in needs and required:
            raise ConfigurationError(f"its parameter {name} needs a default, or the annotation Inject[...]")
    return needs


def _signature(factory: Callable[..., Any]) -> inspect.Signature:
    *_, innermost = layers(factory)
    signature = signature_of(factory)
    if isinstance(innermost, type) and inspect.isfunction(init := innermost.__init__):  # type: ignore[misc]
        # A class has no globals in which to look up annotations that are strings, but its `__init__` has.
        resolved = signature_of(init).parameters
        parameters = signature.parameters.values()
        return signature.replace(
            parameters=[p.replace(annotation=resolved.get(p.name, p).annotation) for p in parameters]
        )
    return signature


def _name(kind: Hashable) -> str:
    return getattr(kind, "__name__", repr(kind))
