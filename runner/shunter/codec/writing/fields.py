"""What writing needs to know about the fields of a model."""

from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache
from typing import Any, Literal, get_args, get_origin

import pydantic
from pydantic import AliasChoices, AliasPath, BaseModel, ConfigDict, TypeAdapter
from pydantic.fields import FieldInfo

from .document import Path

SECRETS = (pydantic.SecretStr, pydantic.SecretBytes, pydantic.Secret)
CONSTANT_FACTORIES = (list, dict, set, frozenset, tuple, str, bytes, int, float, bool)
CONTAINERS = (list, tuple, set, frozenset, deque, dict)
_NOT_FORMATS = (pydantic.AfterValidator, pydantic.BeforeValidator, pydantic.WrapValidator, pydantic.Discriminator)
UNKNOWN_TO_PYDANTIC: list["Field"] = []


class Field:
    """How one field is sent, worked out once."""

    def __init__(self, name: str, info: FieldInfo, config: ConfigDict) -> None:
        self.name, self.info = name, info
        alias = info.validation_alias if config.get("validate_by_alias", True) else None
        alias = alias.choices[0] if isinstance(alias, AliasChoices) else alias
        self.alias: Path = tuple(alias.path) if isinstance(alias, AliasPath) else (alias or name,)
        self.key = str(self.alias[0]) if len(self.alias) == 1 else None
        literal = next((part for part in parts_of(info.annotation) if not hasattr(part, "__value__")), None)
        self.literals = get_args(literal) if get_origin(literal) is Literal else ()
        self.is_tag = len(self.literals) == 1
        self.generates = info.default_factory not in (None, *CONSTANT_FACTORIES)
        self.bytes_mode: str = config.get("val_json_bytes", "utf8")
        self.reader: TypeAdapter[Any] | None = None  # for a type that reads only a format of its own
        self.aliases: dict[type, dict[str, Path]] = {}  # of the typed dicts and plain dataclasses in it
        parts = list(parts_of(annotation := info.rebuild_annotation()))
        has_format, has_records = any(map(_is_format, parts)), any(map(is_plain_record, parts))
        if has_format or has_records:
            with suppress(pydantic.PydanticUserError, NameError):
                # In a tuple, because an adapter for a bare model takes no config.
                adapter = TypeAdapter(tuple[annotation], config=config)  # type: ignore[valid-type]
                self.reader = adapter if has_format else None
                if has_records and config.get("validate_by_alias", True):
                    self.aliases = dict(_aliases_in(adapter.core_schema))


@lru_cache(maxsize=1024)
def fields_of(cls: Any) -> list[Field]:
    if issubclass(cls, BaseModel):
        return [Field(name, info, cls.model_config) for name, info in cls.model_fields.items()]
    if not pydantic.dataclasses.is_pydantic_dataclass(cls):
        return UNKNOWN_TO_PYDANTIC
    config = getattr(cls, "__pydantic_config__", ConfigDict())
    return [Field(name, info, config) for name, info in cls.__pydantic_fields__.items() if info.init is not False]


def parts_of(annotation: Any, seen: tuple[object, ...] = ()) -> Iterator[Any]:
    """An annotation and all that it mentions, short of the fields of classes."""
    yield annotation
    if hasattr(annotation, "__value__") and annotation not in seen:  # a `type` statement
        yield from parts_of(annotation.__value__, (*seen, annotation))
    if get_origin(annotation) is not Literal:
        for argument in get_args(annotation):
            yield from parts_of(argument, seen)


def _is_format(part: Any) -> bool:
    if isinstance(part, _NOT_FORMATS) or is_subclass(get_origin(part) or part, (BaseModel, *SECRETS)):
        return False
    return hasattr(part, "__get_pydantic_core_schema__")


def is_subclass(part: Any, bases: Any) -> bool:
    return isinstance(part, type) and issubclass(part, bases)


def is_plain_record(part: Any) -> bool:
    """A typed dict, a named tuple or a dataclass."""
    cls = get_origin(part) or part
    return isinstance(cls, type) and any(
        hasattr(cls, sign) for sign in ("__total__", "_fields", "__dataclass_fields__")
    )


def _aliases_in(schema: Any) -> Iterator[tuple[type, dict[str, Path]]]:
    """Only the core schema has these aliases, since such a class takes its config from the model that holds it."""
    if isinstance(schema, dict) and schema.get("type") in ("typed-dict", "dataclass") and "cls" in schema:
        record = schema.get("schema", schema)  # a dataclass lists only names; its arguments have the aliases
        while "fields" not in record and "schema" in record:
            record = record["schema"]
        fields = record.get("fields", {})
        aliases = {}
        for name, field in fields.items() if isinstance(fields, dict) else ((each["name"], each) for each in fields):
            alias = field.get("validation_alias", name)
            aliases[name] = (alias,) if isinstance(alias, str) else tuple(alias[0] if type(alias[0]) is list else alias)
        if any(alias != (name,) for name, alias in aliases.items()):
            yield schema["cls"], aliases
    if isinstance(schema, dict | list | tuple):
        for child in schema.values() if isinstance(schema, dict) else schema:
            yield from _aliases_in(child)
