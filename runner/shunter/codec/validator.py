"""A model's validator with Shunter's rules built in, so that they cost a plain model nothing."""

from collections.abc import Callable, Collection, Mapping
from contextvars import ContextVar
from decimal import Decimal
from typing import Any

from pydantic_core import SchemaValidator, core_schema

from shunter.codec import schemas
from shunter.codec.schemas import Schema
from shunter.codec.shapes import LABEL, Leaf, Record, follow, shape_of
from shunter.codec.syntax import refusal

STEP_LABEL = f"{LABEL}step"


class Reading:
    """What one validation needs beyond the text. This one lets default factories run."""

    steps_left = 0
    exact: Mapping[float, str] = {}  # how the caller wrote each number

    def begin(self, steps: int) -> None:
        """Called before each attempt at the text."""
        self.steps_left = steps

    def default(self, name: str, generate: Callable[[], Any]) -> Any:
        return generate()


reading: ContextVar[Reading] = ContextVar("reading")


def build_validator(schema: Schema, without: Collection[str] = ()) -> SchemaValidator:
    """`without` names validators to leave out."""
    known = schemas.definitions(schema)
    looping = recursive_unions(schema)

    def change(node: Schema, config: Schema) -> Schema:
        kind = node["type"]
        if schemas.user_validator(node) in without:
            return _in_place_of(node, node.get("schema", {"type": "any"}))
        if kind == "model":
            node["custom_init"] = schemas.has_own_init(node) and "__init__" not in without
        elif kind == "float":
            node["allow_inf_nan"] = False
        elif kind == "decimal":
            lax = {key: value for key, value in node.items() if key != "ref"} | {
                "strict": False,
                "allow_inf_nan": False,
            }
            return _in_place_of(node, core_schema.no_info_before_validator_function(_exact_decimal, lax))
        elif kind == "union":
            node["choices"] = [(choice, f"{LABEL}{i}") for i, choice in enumerate(schemas.choices_of(node))]
            if _references(node) & looping:
                return _bounded(node, known)
        elif kind in schemas.RECORDS:
            if kind != "named-tuple" and schemas.refuses_unknown(node, config):
                node["extra_behavior"] = "forbid"
            for name, spec in schemas.fields_of(node):
                if schemas.generates(spec["schema"]):
                    spec["schema"]["default_factory"] = _recorded(name, spec["schema"]["default_factory"])
        return node

    return SchemaValidator(schemas.rewrite(schema, change, {}), _use_prebuilt=False)


def _in_place_of(node: Schema, replacement: Any) -> Schema:
    """The replacement, under the reference by which other nodes know the original."""
    if "ref" not in node:
        return dict(replacement)
    return {"type": "chain", "steps": [replacement], "ref": node["ref"]}


def _exact_decimal(value: Any) -> Any:
    if type(value) is float and (text := reading.get().exact.get(value)):
        return Decimal(text)
    return value


def _recorded(name: str, factory: Callable[..., Any]) -> Callable[..., Any]:
    def generate(*data: Any) -> Any:
        current = reading.get(None)
        return current.default(name, lambda: factory(*data)) if current else factory(*data)

    return generate


def _references(schema: Any) -> set[str]:
    return {node["schema_ref"] for node in schemas.nodes(schema) if "schema_ref" in node}


def recursive_unions(schema: Schema) -> set[str]:
    """The definitions that can reach themselves through a plain union."""
    known = schemas.definitions(schema)
    direct = {ref: _references(node) for ref, node in known.items()}
    looping = set()
    for ref, node in known.items():
        reached = _references([inner for inner in schemas.nodes(node) if inner["type"] == "union"])
        while more := {further for near in reached for further in direct[near]} - reached:
            reached |= more
        if ref in reached:
            looping |= reached
    return looping


def _bounded(union: Schema, known: dict[str, Schema]) -> Schema:
    """pydantic tries every member of a plain union at every level, which is exponential in a recursive model.

    Where a Literal field tells the members apart, it picks one. Otherwise the attempts are counted.
    """
    members = schemas.choices_of(union)
    # A member that always fails, and takes a step on the way without pydantic building Python objects for it.
    step = core_schema.with_default_schema(core_schema.none_schema(), default_factory=_take_step, on_error="default")
    counter = core_schema.chain_schema([step, core_schema.int_schema()])
    counted = {key: value for key, value in union.items() if key != "ref"}
    counted["choices"] = [(counter, STEP_LABEL), *union["choices"]]
    tagging = _tagging(members, known)
    if tagging is None:
        return _in_place_of(union, counted)
    key, labels = tagging

    def pick(value: Any) -> str:
        tag = value.get(key) if isinstance(value, dict) else None
        return labels.get(tag, LABEL) if isinstance(tag, str) else LABEL

    choices: dict[str, Any] = {f"{LABEL}{i}": member for i, member in enumerate(members)} | {LABEL: counted}
    return _in_place_of(union, core_schema.tagged_union_schema(choices, pick))


def _take_step() -> None:
    current = reading.get()
    current.steps_left -= 1
    if current.steps_left < 0:
        raise refusal((), "Too many members of nested unions could match; the model needs a discriminator")


def _tagging(members: list[Schema], known: dict[str, Schema]) -> tuple[str, dict[str, str]] | None:
    """The key that tells a union's objects apart, and the label of the one member that takes each of its values."""
    records = {}
    for index, member in enumerate(members):
        shape = follow(shape_of({"type": "definitions", "schema": member, "definitions": list(known.values())}))
        own = schemas.nodes(known[member["schema_ref"]] if "schema_ref" in member else member)
        if any(node["type"] in ("function-before", "function-wrap") and schemas.user_validator(node) for node in own):
            return None
        if isinstance(shape, Record):
            records[f"{LABEL}{index}"] = shape
        elif not isinstance(shape, Leaf) or shape.type == "any":
            return None
    for folded in next(iter(records.values())).tags if records else ():
        keys = {record.members[folded].key if folded in record.tags else None for record in records.values()}
        tags = [(tag, label) for label, r in records.items() for tag in r.tags.get(folded, ()) if isinstance(tag, str)]
        if len(keys) == 1 and len(dict(tags)) == len(tags):
            return str(keys.pop()), dict(tags)
    return None
