"""Walking and copying pydantic's core schemas."""

import zlib
from collections.abc import Callable, Iterator
from typing import Any

from shunter.codec.pydantic_internals import validates_generic_secret
from shunter.codec.writing.fields import CONSTANT_FACTORIES, SECRETS

Schema = dict[str, Any]

RECORDS = ("model-fields", "typed-dict", "dataclass-args", "named-tuple")
COLLECTIONS = ("list", "set", "frozenset", "deque", "generator")
MAPPINGS = ("dict", "frozendict", "ordered-dict", "counter")

_CHILDREN = (
    *("schema", "items_schema", "keys_schema", "values_schema", "extras_schema", "fields", "choices", "steps"),
    *("lax_schema", "strict_schema", "json_schema", "python_schema", "definitions"),
)
# Nodes whose contents the codec can see. Any other might hold a secret.
KNOWN = frozenset(
    {*RECORDS, *COLLECTIONS, *MAPPINGS, "tuple", "model", "dataclass", "json", "union", "tagged-union"}
    | {"model-field", "typed-dict-field", "dataclass-field", "named-tuple-field", "definitions", "definition-ref"}
    | {"function-after", "function-before", "function-wrap", "function-plain", "default", "nullable", "chain"}
    | {"lax-or-strict", "json-or-python", "custom-error", "is-instance", "is-subclass", "callable"}
    | {"any", "none", "bool", "int", "float", "decimal", "fraction", "complex", "str", "bytes", "literal", "enum"}
    | {"date", "time", "datetime", "timedelta", "url", "multi-host-url", "uuid", "missing-sentinel", "ellipsis"}
)


def rewrite(schema: Schema, change: Callable[[Schema, Schema], Schema], config: Schema) -> Schema:
    """A copy in which every node, innermost first, has been through `change(node, config in force)`."""
    config = schema.get("config", config)

    def copy(child: Any) -> Any:
        if isinstance(child, list | tuple):
            return type(child)(map(copy, child))
        if not isinstance(child, dict):
            return child
        if isinstance(child.get("type"), str):
            return rewrite(child, change, config)
        return {name: copy(member) for name, member in child.items()}

    return change({key: copy(value) if key in _CHILDREN else value for key, value in schema.items()}, config)


def in_place_of(node: Schema, replacement: Any) -> Schema:
    """The replacement, under the reference by which other nodes know the original."""
    if "ref" not in node:
        return dict(replacement)
    return {"type": "chain", "steps": [replacement], "ref": node["ref"]}


def nodes(schema: Any) -> Iterator[Schema]:
    """Every node, without following references."""
    if isinstance(schema, dict) and isinstance(schema.get("type"), str):
        yield schema
        schema = [schema[key] for key in _CHILDREN if key in schema]
    if isinstance(schema, dict | list | tuple):
        for child in schema.values() if isinstance(schema, dict) else schema:
            yield from nodes(child)


def definitions(schema: Schema) -> dict[str, Schema]:
    return {node["ref"]: node for node in nodes(schema) if "ref" in node}


def fields_of(record: Schema) -> list[tuple[str, Schema]]:
    fields = record["fields"]
    return list(fields.items()) if isinstance(fields, dict) else [(field["name"], field) for field in fields]


def choices_of(union: Schema) -> list[Schema]:
    return [choice[0] if isinstance(choice, tuple) else choice for choice in union["choices"]]


def generates(node: Schema) -> bool:
    """Is this a default that may differ from one call to the next?"""
    return node.get("default_factory") not in (None, *CONSTANT_FACTORIES)


def is_secret(node: Schema) -> bool:
    """Does this node make a secret? Its validator says so even where its serializer has been replaced."""
    if not node["type"].startswith("function-"):
        return False
    function = node["function"]["function"]
    if isinstance(function, type) and issubclass(function, SECRETS):
        return True
    if validates_generic_secret(function):
        return True
    # A plain validator replaces the schema, and leaves the original only as the way to serialize.
    return node["type"] == "function-plain" and any(map(is_secret, nodes(node.get("serialization", {}).get("schema"))))


def needs_mask(node: Schema) -> bool:
    """Is this a secret, or a node that could hold one in a place that the codec does not look at?"""
    if node["type"] not in KNOWN or is_secret(node):
        return True
    unvisited = node.keys() - {*_CHILDREN, "json_schema_input_schema", "serialization", "metadata", "default"}
    return any(map(needs_mask, nodes([node[key] for key in unvisited if key.endswith("schema")])))


def refuses_unknown(record: Schema, config: Schema) -> bool:
    """Unknown fields are refused unless the class itself says otherwise."""
    return record.get("extra_behavior") != "allow" and config.get("extra_fields_behavior", "forbid") == "forbid"


def has_own_init(node: Schema) -> bool:
    """Such a model validates itself, with pydantic's rules. SQLModel's `__init__` adds nothing, so it is skipped."""
    return bool(node.get("custom_init")) and not node["cls"].__init__.__module__.startswith("sqlmodel")


def is_pydantics(function: object) -> bool:
    return (getattr(function, "__module__", None) or "").partition(".")[0] == "pydantic"


def user_validator(node: Schema) -> str | None:
    """The name of this node's validator, unless it is one of pydantic's own."""
    if not node["type"].startswith("function-"):
        return None
    function = node["function"]["function"]
    function = getattr(function, "func", function)
    if is_pydantics(function):
        return None
    return str(getattr(function, "__name__", type(function).__name__))


def sees_raw_input(node: Schema) -> bool:
    return node["type"] in ("function-before", "function-wrap") and user_validator(node) is not None


def checksum(schema: Schema) -> int:
    """Changes with fields, constraints and validators' names. Stored inputs hold it, so its recipe must not change."""

    def facts(node: Schema) -> object:
        settings = {key: value for key, value in node.items() if isinstance(value, str | int | float)}
        names = [name for name, _ in fields_of(node)] if node["type"] in RECORDS else None
        stable = sorted(item for item in settings.items() if not item[0].endswith("ref"))
        return stable, names, node.get("validation_alias"), node.get("expected"), generates(node), user_validator(node)

    return zlib.crc32(ascii([facts(node) for node in nodes(schema)]).encode()) or 1
