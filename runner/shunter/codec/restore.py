"""Rebuilds a flattened value. No validator runs: the value has been through them already."""

import dataclasses
from collections import defaultdict, deque
from collections.abc import Iterable
from enum import Enum
from itertools import repeat
from typing import Any

import pydantic
from pydantic import BaseModel

from shunter.codec.classes import Classes, UnknownClass
from shunter.codec.flatten import COLLECTIONS, FACTORIES, MAPPINGS
from shunter.codec.masks import gather, members
from shunter.codec.pydantic_internals import build
from shunter.codec.rows import StoredRow
from shunter.codec.scalars import READERS, zoned
from shunter.codec.writing.fields import SECRETS

_set = object.__setattr__


def restore(data: Any, kind: Any, classes: Classes) -> Any:
    if kind is None:
        return data
    if isinstance(kind, str):
        return READERS[kind](data)
    tag = kind[0]
    if tag == "zoned":
        return zoned(data, *kind[1:])
    if tag == "row":
        return StoredRow(restore(data, kind[2], classes))
    if tag in COLLECTIONS or tag in MAPPINGS:
        values = data.values() if isinstance(data, dict) else data
        items: Any = [restore(item, k, classes) for item, k in zip(values, _kinds(kind[1]), strict=False)]
        if isinstance(data, dict):
            items = zip(data, items, strict=True)
        if tag == "deque":
            return deque(items, kind[2])
        if tag == "defaultdict":
            return defaultdict(FACTORIES[kind[2]], items)
        return COLLECTIONS[tag](items) if tag in COLLECTIONS else MAPPINGS[tag](dict(items))
    return _instance(tag, classes.find(kind[1], data), restore(data, kind[2], classes), *kind[3:])


def mask_by_kind(data: Any, kind: Any) -> Any:
    """Where flattened data holds secrets."""
    if kind is None or isinstance(kind, str) or kind[0] == "zoned":
        return None
    if kind[0] in COLLECTIONS or kind[0] in MAPPINGS:
        pairs = zip(members(data), _kinds(kind[1]), strict=False)
        return gather((key, mask_by_kind(item, inner)) for (key, item), inner in pairs)
    return kind[0] == "secret" or mask_by_kind(data, kind[2])


def _kinds(kinds: Any) -> Iterable[Any]:
    distinct, which = kinds or ([None], None)
    return repeat(distinct[0]) if which is None else map(distinct.__getitem__, which)


def _instance(tag: str, cls: Any, inner: Any, unset: Iterable[str] = ()) -> Any:
    """Each tag builds only its own sort of class, whatever name was stored with it."""
    if tag in ("model", "model+", "root") and issubclass(cls, BaseModel):
        fields, extra, private = inner if tag == "model+" else ({"root": inner} if tag == "root" else inner, None, {})
        return _model(cls, fields, unset, extra, private)
    if tag == "dataclass" and dataclasses.is_dataclass(cls):
        return _dataclass(cls, inner)
    if tag == "enum" and issubclass(cls, Enum):
        return cls(inner)
    if tag == "secret" and issubclass(cls, SECRETS):
        return cls(inner)
    if tag == "namedtuple" and issubclass(cls, tuple):
        return tuple.__new__(cls, inner)
    if tag == "subclass" and issubclass(cls, type(inner)):
        return type(inner).__new__(cls, inner)
    if tag == "url" and cls.__module__.startswith("pydantic") and hasattr(cls, "unicode_string"):
        return cls(inner)
    if tag == "name-email" and cls is pydantic.NameEmail:
        return cls(*inner)
    raise UnknownClass(f"{cls.__qualname__} is no longer the sort of class that was stored.")


def _model(cls: type[BaseModel], fields: dict[str, Any], unset: Iterable[str], extra: Any, private: Any) -> BaseModel:
    declared = cls.model_fields
    given = (fields.keys() & declared.keys()).difference(unset).union(extra or ())
    if fields.keys() != declared.keys():
        stored, fields = fields, {}
        for name, info in declared.items():
            if name not in stored and info.is_required():
                raise UnknownClass(f"The stored {cls.__qualname__} has no {name}.")
            fields[name] = (
                stored[name] if name in stored else info.get_default(call_default_factory=True, validated_data=fields)
            )
    return build(cls, fields, given, extra, private)


def _dataclass(cls: Any, fields: dict[str, Any]) -> Any:
    value = object.__new__(cls)
    for field in dataclasses.fields(cls):
        if field.name in fields:
            _set(value, field.name, fields[field.name])
        elif field.default_factory is not dataclasses.MISSING:
            _set(value, field.name, field.default_factory())
        elif field.default is not dataclasses.MISSING:
            _set(value, field.name, field.default)
        elif field.init:
            raise UnknownClass(f"The stored {cls.__qualname__} has no {field.name}.")
    return value
