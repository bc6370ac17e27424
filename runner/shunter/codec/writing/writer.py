"""Walks a value and writes its document."""

import base64
import dataclasses
import hashlib
import json
import math
from collections.abc import Callable, Iterator
from contextlib import suppress
from decimal import Decimal
from enum import Enum, IntEnum
from typing import Any, NamedTuple

from pydantic import BaseModel, RootModel
from pydantic_core import PydanticSerializationError, to_jsonable_python

from .built_ins import as_built_in
from .document import (
    GIVEN_TWICE,
    LONE_SURROGATE,
    MAX_DEPTH,
    NOT_FINITE,
    TOO_DEEP,
    Path,
    Unwritable,
    dumps,
    has_surrogate,
    place,
)
from .fields import CONTAINERS, SECRETS, UNKNOWN_TO_PYDANTIC, Field, fields_of
from .unions import classes_in, is_any, is_distinctive, is_literal, unions_in

FieldNames = frozenset[tuple[type, str]]

_MAX_CHECKED_DEPTH = 16  # pydantic's work on a recursive union doubles with each level
_ABSENT = object()


class Generated(NamedTuple):
    """The value that a default factory gave a field which the caller did not set."""

    name: str
    value: Any
    parent: Path
    alias: Path


class Writer:
    """Writes one value. Secrets are revealed, sets are sorted, and unset fields stay out where the reader can tell.

    Args:
        send_generated: If false, generated defaults are only listed in `generated`.
        send_tags: Whether an unset `Literal` with one value is sent. A union tells its members apart by it.
        any_bytes: Whether bytes that are not UTF-8 are escaped, for display, instead of refused.
    """

    def __init__(self, *, send_generated: bool = True, send_tags: bool = True, any_bytes: bool = False) -> None:
        self._send_generated, self._send_tags, self._any_bytes = send_generated, send_tags, any_bytes
        self._forced: FieldNames = frozenset()  # sent although they are unset
        self._deepest = 0
        self.generated: list[Generated] = []

    def document(self, value: object) -> Any:
        self.generated = []
        return self._node(value, None, ())

    def document_for(self, value: object, model: Any, read: Callable[[str], Any] | None = None) -> Any:
        """Like `document`, and `model` reads each instance in it as the same member of its union.

        Unset fields are added until it does. `Unwritable` says that no JSON can tell the members apart.
        """
        document = self.document(value)
        if not (unions := unions_in(model)).rivals or (read is None and self._deepest > _MAX_CHECKED_DEPTH):
            return document
        sent, first = classes_in(value), document
        if not (doubtful := sent.keys() & unions.rivals.keys()):
            return document
        taken: list[tuple[type, type]] = []
        for wanted in (is_literal, is_distinctive, is_any, None):
            try:
                copy = classes_in(read(dumps(document)) if read else unions.read(dumps(document)))
            except Exception:  # a discriminator may lack its tag; any other fault is for the receiver to report
                lost = doubtful
            else:
                short = [cls for cls in doubtful if copy[cls] < sent[cls]]
                taken = [(cls, other) for cls in short for other in unions.rivals[cls] if copy[other] > sent[other]]
                if not (lost := {cls for cls, _ in taken}):
                    return document
            if wanted:
                fields = ((cls, field) for cls in lost if issubclass(cls, BaseModel) for field in fields_of(cls))
                self._forced |= {(cls, field.name) for cls, field in fields if wanted(field, unions.rivals[cls])}
                document = self.document(value)
        if taken:
            given, arrives = min((cls.__name__, other.__name__) for cls, other in taken)
            raise Unwritable((), f"A {given} would arrive as a {arrives}. Give each a Literal field that names it")
        self._forced = frozenset()
        return self.document(value) if document != first else first

    def digest(self, value: object) -> str | None:
        """After writing: identifies the value apart from its generated defaults, or None if it has none."""
        if not self.generated:
            return None
        writer = Writer(send_generated=False)
        writer._forced = self._forced
        return hashlib.sha256(json.dumps(writer.document(value), sort_keys=True).encode()).hexdigest()[:32]

    def _node(self, value: Any, field: Field | None, path: Path) -> Any:
        cls = type(value)
        if cls is int or cls is bool or value is None or (cls is str and value.isascii()):
            return value
        if cls is float or cls is Decimal:
            if not (math.isfinite(value) if cls is float else value.is_finite()):
                raise Unwritable(path, NOT_FINITE)
            return value if cls is float else str(value)
        if cls is str:
            if has_surrogate(value):
                raise Unwritable(path, LONE_SURROGATE)
            return value
        if len(path) > self._deepest:
            self._deepest = len(path)
            if len(path) > MAX_DEPTH:
                raise Unwritable((), TOO_DEEP)
        if cls is dict:
            return self._mapping(value, field, path)
        if cls is list or cls is tuple:
            return [
                item
                if type(item) is int or (type(item) is str and item.isascii())
                else self._node(item, field, (*path, index))
                for index, item in enumerate(value)
            ]
        # `issubclass` would go through pydantic's metaclass, which is several times slower.
        if BaseModel in cls.__mro__ or dataclasses.is_dataclass(cls):
            return self._record(value, field, path)
        return self._other(value, field, path)

    def _other(self, value: Any, field: Field | None, path: Path) -> Any:
        if isinstance(value, Enum):
            return self._node(value.value, field, path)
        if isinstance(value, SECRETS):
            return self._node(value.get_secret_value(), field, path)
        if type(value) in (set, frozenset):  # sorted, so that every process writes the same
            writers = [Writer(send_generated=send, any_bytes=self._any_bytes) for send in (False, True)]
            ordered = sorted(value, key=lambda item: [dumps(each._node(item, field, path)) for each in writers])
            return self._node(ordered, field, path)
        if type(value) in (bytes, bytearray):
            return self._bytes(value, field.bytes_mode if field else "utf8", path)
        if isinstance(value, Iterator):
            return self._node(list(value), field, path)
        if (built_in := as_built_in(value)) is not value:
            return self._node(built_in, field, path)
        try:
            return to_jsonable_python(value)
        except (PydanticSerializationError, ValueError):
            raise Unwritable(path, f"This {type(value).__name__} cannot be written as JSON") from None

    def _bytes(self, value: bytes, mode: str, path: Path) -> str:
        if mode != "utf8":
            return value.hex() if mode == "hex" else base64.urlsafe_b64encode(value).decode()
        try:
            return value.decode(errors="backslashreplace" if self._any_bytes else "strict")
        except UnicodeDecodeError:
            raise Unwritable(path, "Bytes that are not UTF-8 need a type such as Base64Bytes") from None

    def _mapping(self, values: dict[Any, Any], field: Field | None, path: Path) -> dict[str, Any]:
        if field and field.aliases:
            for cls, aliases in field.aliases.items():
                if issubclass(cls, dict) and values.keys() <= aliases.keys():
                    return self._aliased(values, aliases, field, path)
        result: dict[str, Any] = {}
        for key, value in values.items():
            name = self._node(key, None, path)
            name = name if isinstance(name, str) else dumps(name)
            if name in result:
                raise Unwritable((*path, name), GIVEN_TWICE)
            result[name] = self._node(value, field, (*path, name))
        return result

    def _aliased(
        self, values: dict[str, Any], aliases: dict[str, Path], field: Field | None, path: Path
    ) -> dict[str, Any]:
        result: dict[str, Any] = {}
        for name, value in values.items():
            alias = aliases.get(name, (name,))
            place(result, alias, self._node(value, field, path + alias))
        return result

    def _record(self, owner: Any, holder: Field | None, path: Path) -> Any:
        cls: Any = type(owner)
        if (fields := fields_of(cls)) is UNKNOWN_TO_PYDANTIC:
            values = {each.name: getattr(owner, each.name) for each in dataclasses.fields(owner) if each.init}
            return self._aliased(values, holder.aliases.get(cls, {}) if holder else {}, holder, path)
        if RootModel in cls.__mro__:
            return self._field(fields[0], owner.root, path)
        # A pydantic dataclass does not know which of its fields were set.
        given, extra = (owner.model_fields_set, owner.model_extra) if BaseModel in cls.__mro__ else (None, None)
        result: dict[str, Any] = {}
        for field in fields:
            value = getattr(owner, field.name, _ABSENT)
            if value is not _ABSENT and (given is None or field.name in given or self._sends(field, owner, path)):
                if field.reader is not None:
                    value = self._field(field, value, path + field.alias)
                elif not (type(value) is int or (type(value) is str and value.isascii())):  # saves most fields a call
                    value = self._node(value, field, path + field.alias)
                if field.key is None:
                    place(result, field.alias, value)
                else:
                    result[field.key] = value
        return result | self._mapping(extra, None, path) if extra else result

    def _sends(self, field: Field, owner: BaseModel, path: Path) -> bool:
        """Whether an unset field is written."""
        if (field.is_tag and self._send_tags) or (self._forced and (type(owner), field.name) in self._forced):
            return True
        origin = _origin(field, owner)
        if origin is _Origin.CHANGED:
            return True
        if origin is _Origin.GENERATED or (field.generates and not self._send_generated):
            alias = () if field.alias == (field.name,) else field.alias
            self.generated.append(Generated(field.name, getattr(owner, field.name), path, alias))
            return self._send_generated
        return False

    def _field(self, field: Field, value: Any, path: Path) -> Any:
        if field.reader is not None:
            for form in _forms(field, value):
                with suppress(Exception):  # from a validator of the user's own
                    if field.reader.validate_json(dumps([form])) == (value,):
                        return form
        return self._node(value, field, path)


class _Origin(IntEnum):
    """Where the value of an unset field comes from."""

    CONSTANT = 0
    GENERATED = 1
    CHANGED = 2  # the caller altered the default in place


def _origin(field: Field, owner: BaseModel) -> _Origin:
    value = getattr(owner, field.name)
    if field.info.default_factory is None:
        return _Origin.CONSTANT if _equal(value, field.info.default) else _Origin.CHANGED
    if field.generates and not isinstance(value, (*CONTAINERS, BaseModel)):
        return _Origin.GENERATED
    if isinstance(value, BaseModel) and field.info.default_factory is type(value):
        origins = (_origin(inner, value) for inner in fields_of(type(value)))
        return _Origin.CHANGED if value.model_fields_set else max(origins, default=_Origin.CONSTANT)
    fresh = field.info.get_default(call_default_factory=True, validated_data=vars(owner))
    if _equal(value, fresh):
        return _Origin.CONSTANT
    again = field.info.get_default(call_default_factory=True, validated_data=vars(owner))
    return _Origin.CHANGED if _equal(fresh, again) else _Origin.GENERATED


def _forms(field: Field, value: object) -> Iterator[Any]:
    """What a type such as `Base64Bytes` or `Json` might read as this value."""
    assert field.reader is not None
    with suppress(Unwritable):
        yield (plain := Writer()._node(value, field, ()))
        yield dumps(plain)
    with suppress(TypeError, ValueError, AttributeError, PydanticSerializationError):
        yield field.reader.dump_python((value,), mode="json", round_trip=True, by_alias=True, warnings=False)[0]


def _equal(first: Any, second: Any) -> bool:
    with suppress(TypeError, ValueError):  # an array has no single answer
        if first is second or first == second:
            return True
    with suppress(Unwritable):  # a default that was not validated, such as "1" for a Decimal
        return bool(Writer().document(first) == Writer().document(second))
    return False
