"""Writes an input so that the train receives what the caller passed.

`model_dump_json` would not do: it masks secrets, drops excluded fields, adds computed ones, uses the names meant
for output and applies serializers meant for display.
"""

import dataclasses
import json
from collections import deque
from collections.abc import Iterator, Mapping, Set
from contextlib import suppress
from functools import lru_cache
from typing import Any, Literal, NoReturn, cast, get_args, get_origin

from pydantic import (
    AliasChoices,
    AliasPath,
    BaseModel,
    ConfigDict,
    RootModel,
    Secret,
    SecretBytes,
    SecretStr,
    TypeAdapter,
)
from pydantic.fields import FieldInfo
from pydantic_core import to_jsonable_python

from shunter_client.errors import InvalidInput

_BytesMode = Literal["utf8", "base64", "hex"]
_SCALARS = frozenset({str, int, float, bool, type(None)})
_COLLECTIONS = (list, tuple, Set, deque)
_SECRETS = (SecretStr, SecretBytes, Secret)
_write = json.JSONEncoder(ensure_ascii=False, allow_nan=False, separators=(",", ":")).encode


@dataclasses.dataclass(frozen=True)
class RawJson:
    """An input that is JSON text already. It is sent as it is, so every digit of a number is kept."""

    text: str = dataclasses.field(repr=False)


def encode(value: object) -> bytes:
    """Refuses here what is not JSON at all, since in a batch it would spoil the items around it."""
    if value is None:
        return b"{}"
    try:
        return (_checked(value.text) if isinstance(value, RawJson) else _write(_plain(value))).encode()
    except RecursionError:
        reason = "it is nested too deeply, or contains itself"
    except UnicodeError:
        reason = "it holds a lone surrogate, or bytes that are not UTF-8"
    except json.JSONDecodeError as error:
        reason = f"{error.msg} at {f'line {error.lineno}, ' if error.lineno > 1 else ''}column {error.colno}"
    except (TypeError, ValueError) as error:
        reason = str(error)
    raise InvalidInput(f"The input is not valid as JSON: {reason}.", {"errors": [{"field": "", "reason": reason}]})


def _checked(text: str) -> str:
    def refuse(constant: str) -> NoReturn:
        raise ValueError(f"{constant} is not a JSON number")

    text = text.removeprefix("\ufeff").rstrip(" \t\r\n") or "{}"
    json.loads(text, parse_constant=refuse, parse_int=str, parse_float=str)
    return text


def _plain(value: Any, bytes_mode: _BytesMode = "utf8") -> Any:
    if type(value) in _SCALARS:
        return value
    if isinstance(value, Mapping):
        return {_key(key): _plain(item, bytes_mode) for key, item in value.items()}
    if isinstance(value, _COLLECTIONS):
        return [_plain(item, bytes_mode) for item in value]
    if isinstance(value, RootModel):
        return _fields(cast(Any, type(value)))[0].write(value.root)
    if isinstance(value, BaseModel):
        return _object(value, value.model_fields_set) | _plain(value.model_extra or {})
    if isinstance(value, _SECRETS):
        return _plain(value.get_secret_value(), bytes_mode)
    if hasattr(value, "__pydantic_fields__"):  # a pydantic dataclass, which does not know what was set
        return _object(value, value.__pydantic_fields__.keys())
    if dataclasses.is_dataclass(value):
        return {each.name: _plain(getattr(value, each.name)) for each in dataclasses.fields(value) if each.init}
    if isinstance(value, Iterator):
        return _plain(list(value), bytes_mode)
    return to_jsonable_python(value, bytes_mode=bytes_mode)


def _key(key: object) -> str:
    return key if type(key) is str else str(next(iter(to_jsonable_python({key: None}))))


def _object(model: Any, given: Set[str]) -> dict[str, Any]:
    document: dict[str, Any] = {}
    for field in _fields(model.__class__):
        value = getattr(model, field.name)
        if field.name in given or not field.goes_without_saying(value, model):
            _place(document, field.path, field.write(value))
    return document


def _place(target: Any, path: list[str | int], value: object) -> None:
    step, *rest = path
    if isinstance(step, int):
        target.extend([None] * (max(step + 1, -step) - len(target)))
    if not rest:
        target[step] = value
        return
    if (target[step] if isinstance(step, int) else target.get(step)) is None:
        target[step] = [] if isinstance(rest[0], int) else {}
    _place(target[step], rest, value)


class _Field:
    """How one field of a model is sent, worked out once."""

    def __init__(self, name: str, info: FieldInfo, config: ConfigDict) -> None:
        self.name, self.info = name, info
        alias = info.validation_alias if config.get("validate_by_alias", True) else None
        alias = alias.choices[0] if isinstance(alias, AliasChoices) else alias
        self.path: list[str | int] = alias.path if isinstance(alias, AliasPath) else [alias or name]
        self.is_tag = get_origin(info.annotation) is Literal and len(get_args(info.annotation)) == 1
        self.bytes_mode: _BytesMode = config.get("val_json_bytes", "utf8")
        self.codec: TypeAdapter[Any] | None = None
        if _has_own_format(annotation := info.rebuild_annotation()):
            # In a tuple, because an adapter for a bare model takes no config.
            self.codec = TypeAdapter(tuple[annotation], config=config)  # type: ignore[valid-type]

    def goes_without_saying(self, value: object, model: object) -> bool:
        """Whether the receiver arrives at `value` by itself when this unset field is left out."""
        if self.is_tag:  # a union tells its members apart by it
            return False
        if self.info.default_factory is None:
            default = self.info.default
        elif isinstance(value, (*_COLLECTIONS, Mapping, BaseModel)):  # such a factory mostly makes a constant
            default = self.info.get_default(call_default_factory=True, validated_data=vars(model))
        else:
            return False
        return bool(value == default or _plain(value, self.bytes_mode) == _plain(default, self.bytes_mode))

    def write(self, value: object) -> Any:
        """The value itself, unless its type reads back only a format of its own, as `Base64Bytes` does."""
        if self.codec is None:
            return _plain(value, self.bytes_mode)
        with suppress(TypeError, ValueError, AttributeError):
            if self._reads_back(plain := _plain(value, self.bytes_mode), value):
                return plain
        with suppress(TypeError, ValueError, AttributeError):
            [formatted] = self.codec.dump_python((value,), mode="json", round_trip=True, by_alias=True, warnings=False)
            if self._reads_back(formatted, value):
                return formatted
        return _plain(value, self.bytes_mode)

    def _reads_back(self, written: object, value: object) -> bool:
        return self.codec is not None and self.codec.validate_json(_write([written])) == (value,)


@lru_cache(maxsize=1024)
def _fields(model: Any) -> list[_Field]:
    config = getattr(model, "model_config", None) or getattr(model, "__pydantic_config__", ConfigDict())
    return [_Field(name, info, config) for name, info in model.__pydantic_fields__.items() if info.init is not False]


def _has_own_format(annotation: Any, aliases_seen: tuple[object, ...] = ()) -> bool:
    if isinstance(annotation, type) and issubclass(annotation, (BaseModel, *_SECRETS)):
        return False
    if hasattr(annotation, "__value__") and annotation not in aliases_seen:  # a `type` statement
        return _has_own_format(annotation.__value__, (*aliases_seen, annotation))
    return hasattr(annotation, "__get_pydantic_core_schema__") or any(
        _has_own_format(argument, aliases_seen) for argument in get_args(annotation)
    )
