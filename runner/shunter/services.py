"""What `Inject[...]` is filled from. Each enqueue, run and `on_end` has a scope of its own."""

import inspect
import logging
from collections.abc import Callable, Hashable, Iterable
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


class Services:
    """Registering a type again replaces it, which is how a test puts in a fake."""

    def __init__(self) -> None:
        self._providers: dict[Hashable, _Provider] = {}

    def register_value(self, kind: Hashable, value: object) -> None:
        """One object for every scope. Shunter never closes it."""
        self._providers[kind] = _Provider(lambda: value, {}, is_value=True)

    def register_factory(self, kind: Hashable, factory: Callable[..., Any]) -> None:
        """Called at most once in a scope, with its own `Inject[...]` parameters filled in.

        It may be sync or async. If it is a generator, or returns a context manager, that ends with the scope.
        """
        signature = factory.__init__ if isinstance(factory, type) else factory  # type: ignore[misc]
        try:
            needs = injected(get_type_hints(signature, include_extras=True))
        except (NameError, TypeError):  # a library's class or a partial, which asks for nothing of ours
            needs = {}
        if inspect.isasyncgenfunction(factory):
            factory = asynccontextmanager(factory)
        elif inspect.isgeneratorfunction(factory):
            factory = contextmanager(factory)
        self._providers[kind] = _Provider(factory, needs)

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
    def __init__(self, providers: dict[Hashable, _Provider]) -> None:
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
