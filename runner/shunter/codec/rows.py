"""A database row that has been stored and loaded."""

from collections.abc import ItemsView, Iterator, KeysView, ValuesView
from typing import Any


class StoredRow:
    """Reads as the rows of asyncpg, SQLAlchemy and sqlite3 do: by position, by key or by attribute."""

    def __init__(self, columns: dict[str, Any]) -> None:
        self._mapping = columns

    @property
    def _fields(self) -> tuple[str, ...]:
        return tuple(self._mapping)

    def _asdict(self) -> dict[str, Any]:
        return dict(self._mapping)

    def keys(self) -> KeysView[str]:
        return self._mapping.keys()

    def values(self) -> ValuesView[Any]:
        return self._mapping.values()

    def items(self) -> ItemsView[str, Any]:
        return self._mapping.items()

    def get(self, name: str, default: Any = None) -> Any:
        return self._mapping.get(name, default)

    def __getitem__(self, key: str | int | slice) -> Any:
        return self._mapping[key] if isinstance(key, str) else tuple(self)[key]

    def __getattr__(self, name: str) -> Any:
        try:
            return vars(self)["_mapping"][name]
        except KeyError:
            raise AttributeError(name) from None

    def __iter__(self) -> Iterator[Any]:
        return iter(self._mapping.values())

    def __len__(self) -> int:
        return len(self._mapping)

    def __eq__(self, other: object) -> bool:
        return tuple(self) == (tuple(other) if isinstance(other, StoredRow) else other)

    def __hash__(self) -> int:
        return hash(tuple(self))

    def __repr__(self) -> str:
        return f"StoredRow({self._mapping!r})"
