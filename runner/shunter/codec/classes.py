"""Names for classes, and finding a class again among those already loaded. Nothing is ever imported."""

import sys
from collections.abc import Iterable, Iterator
from weakref import WeakValueDictionary

from pydantic import BaseModel

_named: WeakValueDictionary[str, type] = WeakValueDictionary()


class UnknownClass(ValueError):
    """A stored value is of a class that this process does not have, or that no longer takes it."""


def name_of(cls: type) -> str:
    module = "__main__" if cls.__module__ == "__mp_main__" else cls.__module__
    name = f"{module}:{cls.__qualname__}"
    if _named.get(name) is not cls:
        _named[name] = cls
    return name


class Classes:
    """Finds classes by name, preferring those that an annotation mentions."""

    def __init__(self, expected: Iterable[type]) -> None:
        self._expected = {name_of(cls): cls for cls in expected}
        self._found = dict(self._expected)

    def find(self, name: str, content: object) -> type:
        if cls := self._found.get(name) or _named.get(name):
            return cls
        # A generic model may not have been given these parameters here; it compares equal without them.
        for cls in (*self._search(name), *self._search(name.partition("[")[0])):
            self._found[name] = cls
            return cls
        if isinstance(content, dict):  # it may have been renamed
            alike = [cls for cls in self._expected.values() if _field_names(cls) == content.keys()]
            if len(alike) == 1:
                return alike[0]
        raise UnknownClass(f"The stored value is a {name}, and no such class is loaded.")

    def _search(self, name: str) -> Iterator[type]:
        module, _, qualname = name.partition(":")
        found: object = sys.modules.get(module)
        for part in qualname.split("."):
            found = getattr(found, "__dict__", {}).get(part)  # not getattr, which lets a module import lazily
        if isinstance(found, type):
            yield found
        yield from (cls for cls in _subclasses(BaseModel) if (cls.__module__, cls.__qualname__) == (module, qualname))
        yield from (cls for cls in self._expected.values() if cls.__qualname__ == qualname)  # it moved


def _field_names(cls: type) -> set[str]:
    return set(cls.model_fields if issubclass(cls, BaseModel) else getattr(cls, "__dataclass_fields__", ()))


def _subclasses(cls: type) -> Iterator[type]:
    direct: list[type] = type.__subclasses__(cls)
    for subclass in direct:
        yield subclass
        yield from _subclasses(subclass)
