"""A number that identifies what a model accepts, the same in every process that runs the same code."""

import dataclasses
import dis
import hashlib
import re
from collections.abc import Iterator
from contextlib import suppress
from enum import Enum
from functools import partial
from types import BuiltinFunctionType, CodeType, FunctionType, MethodType
from typing import Any

from pydantic import BaseModel

from shunter.codec import schemas
from shunter.codec.scalars import WRITERS
from shunter.codec.schemas import Schema

# Keys of a schema that only describe a value or write it out. References and names hold addresses or module names.
_IGNORED = frozenset(
    {"metadata", "title", "ref", "definitions", "json_schema_input_schema", "computed_fields", "generic_origin"}
    | {"model_name", "dataclass_name", "cls_name", "cls_repr"}
)


def fingerprint(schema: Schema) -> int:
    """A signed 64-bit number, never 0. Fields, types, aliases, constraints, defaults and validators' code count."""
    facts = ascii(_Describer(schema).part(schema))
    return int.from_bytes(hashlib.blake2b(facts.encode(), digest_size=8).digest(), signed=True) or 1


class _Describer:
    """Turns a schema into lists of plain values, which hold no address and do not depend on the hash seed."""

    def __init__(self, schema: Schema) -> None:
        self._definitions = schemas.definitions(schema)
        self._numbers: dict[str, int] = {}
        self._open: list[Any] = []  # the values being described, which ends any cycle among them

    def part(self, part: Any) -> Any:
        if isinstance(part, list | tuple):
            return [self.part(member) for member in part]
        if not isinstance(part, dict):
            return self._value(part)
        if not isinstance(part.get("type"), str):
            return [(self._value(key), self.part(member)) for key, member in part.items() if self._counts(key, member)]
        if part["type"] == "definitions":
            return self.part(part["schema"])
        if ref := part.get("schema_ref") or part.get("ref"):
            if ref in self._numbers:
                return "ref", self._numbers[ref]
            self._numbers[ref] = len(self._numbers)
            part = self._definitions[ref]
        return list(self._node(part))

    @staticmethod
    def _counts(key: Any, member: Any) -> bool:
        """A model's title is in its config, but a field may be called `title` too."""
        return key != "title" or isinstance(member, dict)

    def _node(self, node: Schema) -> Iterator[Any]:
        for key, setting in sorted(node.items()):
            if key in _IGNORED or key.startswith("serialization"):
                continue
            if key == "cls" and node["type"] != "is-instance":
                hooks = ("__init__" if schemas.has_own_init(node) else None, node.get("post_init"))
                names = ["__post_init__" if hook is True else hook for hook in hooks if hook]
                yield [self._value(getattr(setting, name)) for name in names]
            else:
                yield key, self._value(setting) if key == "default" else self.part(setting)

    def _value(self, value: Any) -> Any:
        if value is None or type(value) in (str, bytes, int, float, bool):
            return value
        if any(value is holder for holder in self._open):
            return "cycle"
        self._open.append(value)
        try:
            return self._object(value)
        finally:
            self._open.pop()

    def _object(self, value: Any) -> Any:
        if isinstance(value, Enum):
            return self._value(value.value)
        if isinstance(value, re.Pattern):
            return value.pattern, value.flags
        if type(value) in WRITERS:
            return type(value).__name__, str(value)
        if isinstance(value, list | tuple):
            return [self._value(member) for member in value]
        if isinstance(value, set | frozenset):
            return sorted(ascii(self._value(member)) for member in value)
        if isinstance(value, dict):
            return sorted(ascii(self._value(item)) for item in value.items())
        if isinstance(value, BaseModel):
            return self._value({name: field for name, field in value if name in value.model_fields_set})
        if isinstance(value, partial):
            return self._value((value.func, value.args, value.keywords))
        if isinstance(value, MethodType):
            return self._value((value.__func__, None if isinstance(value.__self__, type) else value.__self__))
        if isinstance(value, FunctionType):
            return self._function(value)
        if isinstance(value, CodeType):  # instructions name their constants, so lines and docstrings do not count
            return [(step.opname, self._value(step.argval)) for step in dis.get_instructions(value)]
        if isinstance(value, type | BuiltinFunctionType):
            return value.__qualname__
        cls = type(value)
        if isinstance(value, str) or hasattr(cls, "unicode_string"):  # the latter is one of pydantic's URLs
            return str(value)
        names = [field.name for field in dataclasses.fields(cls)] if dataclasses.is_dataclass(cls) else []
        parts = [getattr(value, name, None) for name in names]
        if callable(value):
            parts += [cls.__call__, getattr(value, "__wrapped__", None)]
        return cls.__qualname__, self._value(parts)

    def _function(self, function: FunctionType) -> Any:
        """Its code, what it closes over, and the constants and helper functions of its module that it uses."""
        enclosed = []
        for cell in function.__closure__ or ():
            with suppress(ValueError):  # the variable has no value yet
                enclosed.append(cell.cell_contents)
        if schemas.is_pydantics(function):
            return function.__qualname__, self._value(enclosed)
        used = {
            name: found
            for name in _global_names(function.__code__)
            if (found := function.__globals__.get(name)) is not None
            and (name.isupper() or getattr(found, "__globals__", None) is function.__globals__)
        }
        return self._value((function.__code__, function.__defaults__, function.__kwdefaults__, enclosed, used))


def _global_names(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _global_names(constant)
