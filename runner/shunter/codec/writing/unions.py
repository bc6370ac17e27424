"""Finds the members of unions that JSON might not tell apart, and the fields that could."""

import dataclasses
from collections import Counter, abc
from contextlib import suppress
from enum import Enum
from functools import lru_cache
from itertools import permutations
from types import UnionType
from typing import Any, Union, get_args, get_origin, get_type_hints

from pydantic import BaseModel, TypeAdapter

from .fields import CONTAINERS, SECRETS, Field, fields_of, is_plain_record, is_subclass, parts_of


class Unions:
    """The unions of classes that a type holds, at any depth."""

    def __init__(self, model: Any) -> None:
        self._model = model
        self._reader: TypeAdapter[Any] | None = None
        self._forbids_extra = True  # as the server does, unless a model chooses for itself
        self.exist = False
        # For each class, the others that could be read in its place because no tag keeps them apart.
        self.rivals: dict[type, set[type]] = {}
        pending, seen = [model], set()
        while pending:
            for part in parts_of(pending.pop()):
                if get_origin(part) in (Union, UnionType):
                    self._add(part)
                elif _is_record(part) and (cls := get_origin(part) or part) not in seen:
                    seen.add(cls)
                    pending += _annotations_of(cls)
                    self._forbids_extra &= getattr(cls, "model_config", {}).get("extra") in (None, "forbid")

    def read(self, text: str) -> Any:
        self._reader = self._reader or TypeAdapter(self._model)
        return self._reader.validate_json(text, extra="forbid" if self._forbids_extra else None)

    def _add(self, union: Any) -> None:
        choices = [set(filter(None, map(_class_of_object, parts_of(choice)))) for choice in get_args(union)]
        for ours, theirs in permutations(filter(None, choices), 2):
            self.exist = True
            for cls in ours - {dict}:
                if rivals := {other for other in theirs - {cls} if not _tags_differ(cls, other)}:
                    self.rivals.setdefault(cls, set()).update(rivals)


def unions_in(model: Any) -> Unions:
    try:
        return _cached_unions(model)
    except TypeError:  # an annotation that cannot be hashed
        return Unions(model)


_cached_unions = lru_cache(maxsize=1024)(Unions)


def _is_record(part: Any) -> bool:
    return is_subclass(part, BaseModel) or is_plain_record(part)


def _class_of_object(part: Any) -> type | None:
    cls = get_origin(part) or part
    return dict if cls is Any or is_subclass(cls, abc.Mapping) else cls if _is_record(part) else None


def _annotations_of(cls: type) -> list[Any]:
    if issubclass(cls, BaseModel):
        return [info.annotation for info in cls.model_fields.values()]
    with suppress(NameError, TypeError):
        return list(get_type_hints(cls).values())
    return []


def _tags_differ(cls: type, other: type) -> bool:
    theirs = {field.alias: field.literals for field in fields_of(other) if field.literals}
    return any(
        field.is_tag and field.literals[0] not in theirs.get(field.alias, field.literals) for field in fields_of(cls)
    )


def is_literal(field: Field, rivals: set[type]) -> bool:
    return bool(field.literals) or is_subclass(field.info.annotation, Enum)


def is_distinctive(field: Field, rivals: set[type]) -> bool:
    return any(field.alias not in [theirs.alias for theirs in fields_of(rival)] for rival in rivals)


def is_any(field: Field, rivals: set[type]) -> bool:
    return True


def classes_in(value: Any) -> Counter[type]:
    counts: Counter[type] = Counter()
    pending = [value]
    while pending:
        counts[type(value := pending.pop())] += 1
        if isinstance(value, BaseModel):
            pending += vars(value).values()
        elif isinstance(value, CONTAINERS):
            pending += value.values() if isinstance(value, dict) else value
        elif isinstance(value, SECRETS):
            pending.append(value.get_secret_value())
        elif dataclasses.is_dataclass(type(value)):
            pending += (getattr(value, field.name, None) for field in dataclasses.fields(value))
    return counts
