"""What `Inject[...]` is filled from. Each enqueue, run and `on_end` has a scope of its own."""

import inspect
import logging
import sys
from collections import ChainMap
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping
from contextlib import (
    AbstractAsyncContextManager,
    AbstractContextManager,
    AsyncExitStack,
    asynccontextmanager,
    contextmanager,
)
from typing import Any, NamedTuple, Self, get_args, get_type_hints

from shunter.errors import ConfigurationError
from shunter.train import INJECTED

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
        signature = factory.__init__ if isinstance(factory, type) else factory  # type: ignore[misc]
        try:
            needs = injected(get_type_hints(signature, include_extras=True))
        except (NameError, TypeError):  # a library's class or a partial, which asks for nothing of ours
            needs = {}
        if inspect.isasyncgenfunction(factory):
            factory = asynccontextmanager(factory)
        elif inspect.isgeneratorfunction(factory):
            factory = contextmanager(factory)
        self._registered[kind] = _Provider(factory, needs)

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
            name = getattr(kind, "__name__", repr(kind))
            if kind in path:
                raise ConfigurationError(f"{user} injects {name}, whose factory needs {name} itself.")
            if kind not in self._providers:
                raise ConfigurationError(f"{user} injects {name}, which is not registered in app.services.")
            self.check(self._providers[kind].needs.values(), user, (*path, kind))


class Scope:
    def __init__(self, providers: Mapping[Hashable, _Provider]) -> None:
        self._providers = providers
        self._made: dict[Hashable, Any] = {}
        self._clean_up = AsyncExitStack()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *raised: Any) -> None:
        """A service sees what was raised but cannot swallow it, and one that fails to close changes no result."""
        try:
            await self._clean_up.__aexit__(*raised)
        except Exception as error:
            if error is not raised[1]:
                log.warning("A service could not be closed.", exc_info=True)

    async def get(self, kind: Hashable) -> Any:
        if kind not in self._made:
            provider = self._providers[kind]
            service = provider.make(**{name: await self.get(need) for name, need in provider.needs.items()})
            if not provider.is_value:
                if inspect.iscoroutine(service):
                    service = await service
                if isinstance(service, AbstractAsyncContextManager):
                    service = await self._clean_up.enter_async_context(service)
                elif isinstance(service, AbstractContextManager):
                    service = self._clean_up.enter_context(service)
            self._made[kind] = service
        return self._made[kind]
