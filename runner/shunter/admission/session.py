"""The session that hooks get: a real SQLModel session that connects on first use and cannot end its transaction."""

import asyncio
import functools
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Sequence
from contextlib import asynccontextmanager
from typing import Any, NoReturn

from sqlalchemy import Connection, inspect
from sqlalchemy.orm import SessionTransaction
from sqlalchemy.orm.attributes import flag_modified
from sqlalchemy.util import await_
from sqlmodel import Session
from sqlmodel.ext.asyncio.session import AsyncSession

from shunter.store.open_transactions import SessionMisuse
from shunter.store.pool import Link


class _SyncSession(Session):
    connect: Callable[[], Awaitable[Link]]
    misuse: SessionMisuse | None = None
    shared = False  # between tasks that run at once

    def get_bind(self, *_: Any, **__: Any) -> Connection:
        return await_(self.connect()).for_session()

    def begin(self, nested: bool = False) -> SessionTransaction:
        return super().begin(nested=True) if nested else self._refuse("begin a transaction in")

    def flush(self, objects: Sequence[Any] | None = None) -> None:
        """A flush ends by marking every object clean, which would lose what another task has changed meanwhile."""
        before = [(one, dict(vars(one))) for one in self] if self.shared and self._is_dirty() else []
        super().flush(objects)
        for one, values in before:
            state = inspect(one)
            for name, value in [*vars(one).items()] if state.persistent else ():
                attribute = state.mapper.column_attrs.get(name)
                if attribute and value is not values.get(name) and not attribute.columns[0].primary_key:
                    flag_modified(one, name)

    def _is_dirty(self) -> bool:
        return bool(self.new or self.dirty or self.deleted)

    def commit(self) -> NoReturn:
        self._refuse("commit")

    def rollback(self) -> NoReturn:
        self._refuse("roll back")

    def close(self) -> NoReturn:
        self._refuse("close")

    def reset(self) -> NoReturn:
        self._refuse("reset")

    def _refuse(self, verb: str) -> NoReturn:
        # Remembered, so that a hook which catches this cannot commit what it believes it has rolled back.
        self.misuse = SessionMisuse(
            f"You cannot {verb} this session: Shunter commits its writes together, or not at all."
        )
        raise self.misuse


class HookSession(AsyncSession):
    """Nested hooks share it and may run at once, so its calls take turns."""

    sync_session_class = _SyncSession
    sync_session: _SyncSession

    def __init__(self, connect: Callable[[], Awaitable[Link]]) -> None:
        super().__init__(expire_on_commit=False, close_resets_only=False, join_transaction_mode="rollback_only")
        self.sync_session.connect = connect
        self._turn = asyncio.Lock()
        self._whose_turn: asyncio.Task[Any] | None = None
        self._first_user: asyncio.Task[Any] | None = None
        self._added_out_of_turn: list[object] = []

    @property
    def busy(self) -> bool:
        return self._turn.locked()

    @property
    def only_added(self) -> bool:
        """Whether all that it holds is new objects."""
        return not self.sync_session.identity_map and not self.sync_session.deleted

    def add(self, instance: object, *, _warn: bool = True) -> None:
        if self._whose_turn in (None, self._user()):
            self.sync_session.add(instance)
        else:
            self._added_out_of_turn.append(instance)  # another task may be in the middle of a flush

    def add_all(self, instances: Iterable[object]) -> None:
        for instance in instances:
            self.add(instance)

    async def last_flush(self) -> None:
        """When nobody else may use the session any more."""
        self.sync_session.shared = False
        self._first_user = None
        await self.flush()

    def take_away(self) -> None:
        """From now on every use raises."""
        Session.close(self.sync_session)

    @asynccontextmanager
    async def turn(self) -> AsyncIterator[None]:
        if self._whose_turn is self._user():
            yield
            return
        async with self._turn:
            self._whose_turn = asyncio.current_task()
            try:
                yield
            finally:
                self._whose_turn = None
                added, self._added_out_of_turn = self._added_out_of_turn, []
                self.add_all(added)

    def _user(self) -> asyncio.Task[Any] | None:
        task = asyncio.current_task()
        self._first_user = self._first_user or task
        self.sync_session.shared |= task is not self._first_user
        return task


def _in_turn(method: Callable[..., Awaitable[Any]]) -> Callable[..., Awaitable[Any]]:
    @functools.wraps(method)
    async def in_turn(self: HookSession, *arguments: Any, **keywords: Any) -> Any:
        async with self.turn():
            return await method(self, *arguments, **keywords)

    return in_turn


for _name in (
    *("exec", "execute", "scalar", "scalars", "get", "get_one", "stream", "stream_scalars", "refresh"),
    *("delete", "delete_all", "merge", "merge_all", "flush", "connection", "run_sync"),
):
    setattr(HookSession, _name, _in_turn(getattr(AsyncSession, _name)))
