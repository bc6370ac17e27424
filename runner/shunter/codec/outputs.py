"""Outputs and junction results: kept so that they load as they were, and shown as plain JSON."""

from collections import deque
from contextlib import suppress
from datetime import date
from decimal import Decimal
from enum import Enum
from typing import Any
from uuid import UUID

from msgspec import UNSET
from pydantic import BaseModel, PydanticUserError, TypeAdapter, ValidationError

from shunter.codec import masks, schemas
from shunter.codec.classes import Classes
from shunter.codec.declared import type_check
from shunter.codec.envelope import MARK, Header, seal, unseal
from shunter.codec.flatten import ForeignType, flatten, within
from shunter.codec.pydantic_internals import schema_of
from shunter.codec.restore import mask_by_kind, restore
from shunter.codec.shapes import shape_of
from shunter.codec.syntax import decode, decode_exactly, encode
from shunter.codec.wire import secret_texts, to_json_without_generated
from shunter.codec.writing.built_ins import as_built_in
from shunter.codec.writing.document import BINARY_PREFIX, MAX_DEPTH
from shunter.codec.writing.fields import SECRETS
from shunter.errors import ConfigurationError

_BY_ANNOTATION = "annotation"  # the kind of a value that only its annotation knows how to read
_SIMPLE = frozenset({str, int, bool, type(None), float, Decimal, UUID, date})
_MAX_LAYOUTS = 256
_ANY: TypeAdapter[Any] = TypeAdapter(Any)


class ValueCodec:
    """Keeps the values that one function returns."""

    def __init__(self, annotation: Any) -> None:
        try:
            self._adapter: TypeAdapter[Any] = _ANY if annotation is Any else TypeAdapter(annotation)
            self._adapter.rebuild()
        except (PydanticUserError, NameError, TypeError):  # pydantic cannot describe it, so any value is allowed
            self._adapter = _ANY
        self._fits = type_check(Any if self._adapter is _ANY or annotation is type(None) else annotation)
        self._schema = dict(self._adapter.core_schema)
        nodes = list(schemas.nodes(self._schema))
        self._classes = Classes(node["cls"] for node in nodes if isinstance(node.get("cls"), type))
        self._shows_as_is = all(map(_shows_as_is, nodes)) and not any(map(schemas.needs_mask, nodes))
        self._shape = None
        if any(map(schemas.needs_mask, nodes)):
            with suppress(ConfigurationError):
                self._shape = shape_of(self._schema)
        # For each layout of a flat model seen so far: its header, and how many nulls it has if it holds fractions.
        self._layouts: dict[tuple[Any, ...], tuple[bytes, int | None]] = {}

    def as_declared(self, value: object) -> object:
        """The value itself if it has the declared type. Otherwise what it validates to, or ValueError."""
        if self._fits(value):
            return value
        with suppress(ValueError, TypeError):  # pydantic does not take a database row for a model, for example
            return self._adapter.validate_python(value, by_name=True)
        try:
            return self._adapter.validate_python(_plain(value), by_name=True)
        except ValidationError as error:  # whose own text quotes the value, which may be secret
            first = error.errors()[0]
            reason = f"{'.'.join(map(str, first['loc']))}: {first['msg']}".removeprefix(": ")
            raise ValueError(f"The returned {type(value).__name__} does not fit the declared type. {reason}") from None

    def dump(self, value: Any) -> bytes:
        """The stored form, or ValueError."""
        if value is None:
            return b"null"
        if BaseModel not in type(value).__mro__:  # quicker than isinstance, which asks the metaclass
            return self._dump(value)
        fields = value.__dict__
        layout = (type(value), *fields, *map(type, fields.values()), *value.model_fields_set)
        if known := self._layouts.get(layout):
            header, nulls = known
            text = encode(fields)
            # A float that is not finite is written as null, and such a Decimal by name.
            if nulls is None or (text.count(b"null") == nulls and b"NaN" not in text and b"Inf" not in text):
                return header + text
        stored = self._dump(value)
        if not known and len(self._layouts) < _MAX_LAYOUTS:
            self._learn(layout, value, stored)
        return stored

    def load(self, stored: bytes) -> Any:
        """What was dumped. ValueError if the classes that it was made of have changed too much."""
        if stored[0] != MARK:
            return decode(stored)
        header, text = unseal(stored)
        if header.kind == _BY_ANNOTATION:
            return self._adapter.validate_json(text, by_name=True)
        return restore(decode(text) if header.state is UNSET else header.state, header.kind, self._classes)

    def json_schema(self, **options: Any) -> dict[str, Any]:
        try:
            return self._adapter.json_schema(mode="serialization", **options)
        except PydanticUserError:
            return {}

    def _learn(self, layout: tuple[Any, ...], value: Any, stored: bytes) -> None:
        cls, types = type(value), list(map(type, value.__dict__.values()))
        if not (self._shows_as_is and _SIMPLE.issuperset(types)):
            return
        if cls.__private_attributes__ or value.model_extra is not None:
            return
        header, text = unseal(stored)
        plain = all(map(_shows_as_is, schemas.nodes(schema_of(cls))))
        if plain and header.state is UNSET and not header.secrets and text == encode(value.__dict__):
            nulls = types.count(type(None)) if float in types or Decimal in types else None
            self._layouts[layout] = stored.removesuffix(text), nulls

    def _dump(self, value: Any) -> bytes:
        try:
            try:
                state, kind = flatten(value)
            except ForeignType as error:
                return self._dump_by_annotation(value, error)
            own = encode(state)
            if kind is None and self._shows_as_is:
                return own
            text, hidden = self._shown(value, state, kind)
            return seal(Header(secrets=hidden, kind=kind, state=UNSET if text == own else state), text)
        except ValueError:
            raise
        except Exception as error:  # from a property or a serializer of the value's own
            raise ValueError(f"The value cannot be stored: {type(error).__name__}.") from error

    def _dump_by_annotation(self, value: Any, error: ValueError) -> bytes:
        """A class of the user's own is kept if its annotation writes it and reads it back unchanged."""
        if self._adapter is not _ANY:
            with suppress(ValueError):
                text = self._adapter.dump_json(value, by_alias=True, warnings="error")
                copy = self._adapter.validate_json(text, by_name=True)
                if type(copy) is type(value) and copy == value:
                    return seal(Header(kind=_BY_ANNOTATION, secrets=self._declared(decode_exactly(text))), text)
        raise error

    def _shown(self, value: Any, state: Any, kind: Any) -> tuple[bytes, list[Any]]:
        """The JSON that the owner sees, and the masks that operators see it through."""
        in_state = mask_by_kind(state, kind) if b'"secret"' in encode(kind) else None
        try:
            value, text = self._serialized(value, state, kind)
            if not (in_state or self._shape):
                return text, []
            document, mask = _reveal(self._adapter.dump_python(value, **_SHOWING), decode_exactly(text))
        except (ValueError, TypeError):  # pydantic has no JSON for it
            return encode(state), [mask for mask in (in_state, *self._declared(state)) if mask]
        # A serializer of the user's own may have written a secret out.
        astray = secret_texts(value).difference(masks.hidden_text(document, mask))
        found = [mask, masks.mask_by_text(document, astray) if astray else None, *self._declared(document)]
        return encode(document), [mask for i, mask in enumerate(found) if mask and mask not in found[:i]]

    def _serialized(self, value: Any, state: Any, kind: Any) -> tuple[Any, bytes]:
        """The value, or a copy that pydantic can write, and its JSON."""
        with suppress(ValueError, TypeError):
            text = self._adapter.dump_json(value, **_SHOWING)
            if BINARY_PREFIX.encode() not in text:
                return value, text
        copy = restore(state, _with_data_urls(kind), self._classes)
        return copy, self._adapter.dump_json(copy, **_SHOWING)

    def _declared(self, document: Any) -> list[Any]:
        mask = self._shape and masks.mask_by_shape(document, [self._shape])
        return [mask] if mask else []


def show_output(stored: bytes, *, masked: bool) -> bytes:
    """Plain JSON. Secrets are as they are for the owner, and masked for operators."""
    header, text = unseal(stored)
    if not (masked and header.secrets):
        return text
    document = decode_exactly(text)
    for mask in header.secrets:
        document = masks.hide(document, mask)
    return encode(document)


def _with_data_urls(kind: Any) -> Any:
    """The kind by which bytes that are not text are restored as data URLs."""
    if isinstance(kind, tuple):
        return tuple(map(_with_data_urls, kind))
    return f"shown-{kind}" if kind in ("base64", "bytearray") else kind


def _plain(value: Any, depth: int = 0) -> Any:
    """The value, with built-in types in place of other libraries' in its lists and dicts."""
    if depth > MAX_DEPTH or isinstance(value, Enum) or hasattr(value, "_make"):  # the last is a named tuple
        return value
    value = as_built_in(value)
    if type(value) is dict:
        return {key: _plain(item, depth + 1) for key, item in value.items()}
    return type(value)(_plain(item, depth + 1) for item in value) if type(value) in (list, tuple) else value


def _built_in(value: Any) -> Any:
    if (built_in := as_built_in(value)) is value:
        raise TypeError(f"A {type(value).__name__} has no JSON.")
    return built_in


_SHOWING: dict[str, Any] = {"by_alias": True, "warnings": False, "fallback": _built_in}


def _reveal(dumped: Any, node: Any) -> tuple[Any, Any]:
    """Puts back into JSON the secrets that a dump to Python objects still holds, and says where they are."""
    if isinstance(dumped, dict) and isinstance(node, dict):
        if len(dumped) == len(node) and not any(isinstance(key, SECRETS) for key in dumped):
            pairs = dict(zip(node, map(_reveal, dumped.values(), node.values()), strict=True))
            return {key: pair[0] for key, pair in pairs.items()}, masks.gather((k, p[1]) for k, p in pairs.items())
    elif isinstance(dumped, list | tuple | deque) and isinstance(node, list) and len(dumped) == len(node):
        items = list(map(_reveal, dumped, node))
        return [item for item, _ in items], masks.gather(enumerate(mask for _, mask in items))
    if isinstance(dumped, SECRETS) and not isinstance(inner := dumped.get_secret_value(), bytes):
        shown = decode_exactly(_ANY.dump_json(inner, **_SHOWING))
        return _reveal(_ANY.dump_python(inner, **_SHOWING), shown)[0], True
    if any(isinstance(part, SECRETS) for part in within(dumped)):
        return decode_exactly(to_json_without_generated(dumped)), True
    return node, None


def _shows_as_is(node: schemas.Schema) -> bool:
    special = ("serialization", "serialization_alias", "serialization_exclude", "serialization_exclude_if")
    return not any(node.get(key) for key in (*special, "computed_fields"))
