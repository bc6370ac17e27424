"""Writes an in-process caller's value as the JSON that an HTTP caller would have sent."""

import base64
import dataclasses
import math
from collections import abc
from contextlib import suppress
from decimal import Decimal
from enum import Enum
from functools import lru_cache
from typing import Any

from pydantic import BaseModel
from pydantic_core import PydanticSerializationError, to_jsonable_python

from shunter.codec import schemas
from shunter.codec.defaults import Gap, freeze
from shunter.codec.envelope import Default
from shunter.codec.flatten import fields_of, within
from shunter.codec.schemas import SECRETS
from shunter.codec.shapes import ANYTHING, Choice, Field, Items, Leaf, Mapping, Record, Shape, follow, shape_of
from shunter.codec.spelling import place
from shunter.codec.syntax import (
    GIVEN_TWICE,
    LONE_SURROGATE,
    MAX_DEPTH,
    NOT_FINITE,
    TOO_DEEP,
    Path,
    decode_exactly,
    encode,
    has_surrogate,
    leaves,
    refusal,
)
from shunter.errors import InvalidInput


def to_json(value: object) -> bytes:
    """Secrets are revealed. A model's unset fields are left out, unless its default would not give their values."""
    return Writer().write(value)


def secret_texts(value: object) -> set[str]:
    """The strings and numbers that the secrets in a value consist of."""
    texts: set[str] = set()
    for inner in within(value):
        if isinstance(inner, SECRETS):
            with suppress(InvalidInput):
                texts.update(leaves(decode_exactly(Writer(for_instance=True).write(inner))))
    return texts


class Writer:
    def __init__(self, *, for_instance: bool = False) -> None:
        """For an instance, which is stored beside its JSON, generated defaults go to `defaults` instead."""
        self._for_instance = for_instance
        self.defaults: list[Default] = []

    def write(self, value: object) -> bytes:
        document = self._node(value, ANYTHING, ())
        try:
            return encode(document)
        except ValueError:
            raise refusal((), "A number has too many digits, or a key holds a lone surrogate") from None

    def _node(self, value: Any, shape: Shape, path: Path) -> Any:
        if value is None or type(value) in (int, bool) or (type(value) is str and value.isascii()):
            return value
        if isinstance(value, Enum):
            return self._node(value.value, shape, path)
        if isinstance(value, str):
            if has_surrogate(value):
                raise refusal(path, LONE_SURROGATE)
            return str.__str__(value)
        if isinstance(value, SECRETS):
            return self._node(value.get_secret_value(), shape, path)
        if len(path) > MAX_DEPTH:
            raise refusal((), TOO_DEEP)
        if isinstance(value, BaseModel):
            shape = _shape_of_model(type(value))
            if type(value).__pydantic_root_model__:
                return self._node(value.root, shape, path)  # type: ignore[attr-defined]
        shape = _narrowed(shape, value)
        if isinstance(value, BaseModel) or dataclasses.is_dataclass(type(value)):
            return self._object(
                value, fields_of(value) | (getattr(value, "__pydantic_extra__", None) or {}), shape, path
            )
        if isinstance(value, abc.Mapping):
            return self._object(value, value, shape, path)
        if isinstance(value, abc.Collection) and not isinstance(value, bytes | bytearray):
            items = shape if isinstance(shape, Items) else Items()
            if isinstance(value, abc.Set):  # in one order in every process, for the sake of idempotency keys
                value = sorted(value, key=lambda item: Writer(for_instance=self._for_instance).write(item))
            return [self._node(item, items.at(i, len(value)), (*path, i)) for i, item in enumerate(value)]
        return self._scalar(value, shape, path)

    def _scalar(self, value: Any, shape: Shape, path: Path) -> Any:
        if not (
            value.is_finite() if isinstance(value, Decimal) else not isinstance(value, float) or math.isfinite(value)
        ):
            raise refusal(path, NOT_FINITE)
        if isinstance(value, bytes | bytearray):
            encoding = shape.type if isinstance(shape, Leaf) else None
            if encoding in ("hex", "base64"):
                return value.hex() if encoding == "hex" else base64.urlsafe_b64encode(value).decode()
            if self._for_instance:
                return value.decode(errors="backslashreplace")
        try:
            return to_jsonable_python(value)
        except (PydanticSerializationError, ValueError):
            raise refusal(path, f"This {type(value).__name__} cannot be written as JSON") from None

    def _object(self, owner: Any, values: abc.Mapping[Any, Any], shape: Shape, path: Path) -> dict[str, Any]:
        result: dict[str, Any] = {}
        fields = {field.name: field for field in shape.fields} if isinstance(shape, Record) else {}
        for key, value in values.items():
            if field := fields.get(key):
                if not self._leaves_out(owner, field, value, path):
                    spelling = field.spellings[0]
                    place(result, spelling, self._field(owner, field, value, path + spelling))
                continue
            name = self._node(key, ANYTHING, path)
            name = name if isinstance(name, str) else encode(name).decode()
            if name in result:
                raise refusal((*path, name), GIVEN_TWICE)
            result[name] = self._node(value, shape.values if isinstance(shape, Mapping) else ANYTHING, (*path, name))
        return result

    def _leaves_out(self, owner: Any, field: Field, value: Any, path: Path) -> bool:
        if not isinstance(owner, BaseModel) or field.name in owner.__pydantic_fields_set__:
            return False
        if not field.generated:  # an unset list may have been appended to
            factory = field.schema.get("default_factory")
            return bool(value == (factory() if factory else field.schema.get("default")))
        if self._for_instance:
            default = freeze(field.name, value)
            default.parent, default.key = path, Gap(path, field).key
            self.defaults.append(default)
        return self._for_instance

    def _field(self, owner: Any, field: Field, value: Any, path: Path) -> Any:
        """A type such as Base64Str is written by its own serializer, since its validator expects that form."""
        if isinstance(owner, BaseModel) and _has_own_form(field) and not any(map(_needs_walking, within(value))):
            try:
                dumped = type(owner).__pydantic_serializer__.to_python(
                    owner, mode="json", include={field.name}, by_alias=False, round_trip=True, warnings=False
                )
                value = dumped[field.name]
            except (PydanticSerializationError, KeyError, TypeError):
                pass  # the field is excluded, or the model serializes itself
        return self._node(value, field.shape, path)


def _needs_walking(value: Any) -> bool:
    return isinstance(value, (BaseModel, *SECRETS)) or (isinstance(value, float) and not math.isfinite(value))


@lru_cache(maxsize=4096)
def _has_own_form(field: Field) -> bool:
    """Serializers that only present a value, such as one that rounds it, are not a form that it is read from."""
    nodes = list(schemas.nodes(field.schema))
    decodes = any(node["type"].startswith("function-") or node["type"] == "is-instance" for node in nodes)
    serializers = [node["serialization"] for node in nodes if "serialization" in node]
    return any(node["type"] == "json" for node in nodes) or (
        decodes and any(not serializer.get("is_field_serializer") for serializer in serializers)
    )


@lru_cache(maxsize=1024)
def _shape_of_model(cls: type[BaseModel]) -> Shape:
    return shape_of(dict(cls.__pydantic_core_schema__))


def _narrowed(shape: Shape, value: Any) -> Shape:
    """The member of a union that a Python value belongs to."""
    shape = follow(shape)
    if not isinstance(shape, Choice):
        return shape
    for member in shape.members.values():
        member = _narrowed(member, value)
        if isinstance(member, Record):
            names = {field.name for field in member.fields}
            is_typed_dict = member.cls is not None and issubclass(member.cls, dict)
            if type(value) is member.cls or (is_typed_dict and isinstance(value, dict) and value.keys() <= names):
                return Items() if isinstance(value, tuple) else member
        elif isinstance(member, Mapping if isinstance(value, abc.Mapping) else Items):
            return member
    return ANYTHING
