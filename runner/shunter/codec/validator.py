"""A model's schema with Shunter's rules built in, so that they cost a plain model nothing."""

from collections.abc import Callable, Collection, Iterable, Mapping
from contextvars import ContextVar
from decimal import Decimal
from enum import Enum
from functools import partial
from typing import Any

from pydantic_core import core_schema

from shunter.codec import schemas, unions
from shunter.codec.schemas import Schema
from shunter.codec.shapes import LABEL


class Reading:
    """What one validation needs beyond the text. This one lets default factories run."""

    exact: Mapping[float, str] = {}  # how the caller wrote each number

    def begin(self) -> None:
        """Called before each attempt at the text."""

    def default(self, name: str, generate: Callable[[], Any]) -> Any:
        return generate()


reading: ContextVar[Reading] = ContextVar("reading")


def harden(schema: Schema, without: Collection[str] = ()) -> Schema:
    """A copy of the schema with the rules built in, and `without` the validators of those names."""
    known = schemas.definitions(schema)
    looping = unions.looping_definitions(schema)

    def change(node: Schema, config: Schema) -> Schema:
        kind = node["type"]
        if schemas.user_validator(node) in without:
            return schemas.in_place_of(node, node.get("schema", {"type": "any"}))
        if kind == "model":
            node["custom_init"] = schemas.has_own_init(node) and "__init__" not in without
        elif kind == "float":
            node["allow_inf_nan"] = False
        elif kind in (*schemas.COLLECTIONS, *schemas.MAPPINGS, "tuple"):
            node["fail_fast"] = True  # a hundred thousand errors take far longer to build than to send
        elif kind == "decimal":
            lax = {key: value for key, value in node.items() if key != "ref"} | {
                "strict": False,
                "allow_inf_nan": False,
            }
            return schemas.in_place_of(node, core_schema.no_info_before_validator_function(_exact_decimal, lax))
        elif kind == "literal" and (members := _enums_by_value(node["expected"])):
            bare = {key: value for key, value in node.items() if key != "ref"}
            return schemas.in_place_of(
                node, core_schema.no_info_before_validator_function(partial(_as_member, members), bare)
            )
        elif kind == "tagged-union":
            choices = node["choices"]
            node["choices"] = {value: choices[tag] for value, tag in _enums_by_value(choices).items()} | choices
        elif kind == "union":
            node["choices"] = [(choice, f"{LABEL}{i}") for i, choice in enumerate(schemas.choices_of(node))]
            if unions.references(node) & looping:
                return unions.tagged(node, known)
        elif kind in schemas.RECORDS:
            if kind != "named-tuple" and schemas.refuses_unknown(node, config):
                node["extra_behavior"] = "forbid"
            for name, spec in schemas.fields_of(node):
                if schemas.generates(spec["schema"]):
                    spec["schema"]["default_factory"] = _recorded(name, spec["schema"]["default_factory"])
        return node

    return schemas.rewrite(schema, change, {})


def _enums_by_value(tags: Iterable[Any]) -> dict[str | int, Enum]:
    """The enum members among the tags that pydantic would not read from JSON, since none equals its own value."""
    return {
        tag.value: tag for tag in tags if isinstance(tag, Enum) and type(tag.value) in (str, int) and tag != tag.value
    }


def _as_member(members: dict[str | int, Enum], value: Any) -> Any:
    return members.get(value, value) if type(value) in (str, int) else value


def _exact_decimal(value: Any) -> Any:
    if type(value) is float and (current := reading.get(None)) and (text := current.exact.get(value)):
        return Decimal(text)
    return value


def _recorded(name: str, factory: Callable[..., Any]) -> Callable[..., Any]:
    def generate(*data: Any) -> Any:
        current = reading.get(None)
        return current.default(name, lambda: factory(*data)) if current else factory(*data)

    return generate
