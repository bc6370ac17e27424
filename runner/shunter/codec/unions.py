"""Keeps recursive unions from taking exponential time.

pydantic tries every member of a plain union at every level. Where a Literal field tells the members apart, it is
made to pick one. Where nothing does, the work is estimated first, and input that needs too much is refused.
"""

from typing import Any

from shunter.codec import schemas
from shunter.codec.masks import members
from shunter.codec.schemas import Schema
from shunter.codec.shapes import (
    ANYTHING,
    LABEL,
    Choice,
    Items,
    Leaf,
    Record,
    Shape,
    candidates,
    follow,
    shape_at,
    shape_of,
)
from shunter.codec.syntax import refusal

_SPARE_VISITS = 10_000
_CHARACTERS_PER_VISIT = 256


def references(schema: Any) -> set[str]:
    return {node["schema_ref"] for node in schemas.nodes(schema) if "schema_ref" in node}


def looping_definitions(schema: Schema) -> set[str]:
    """The definitions on the way from a plain union back to itself."""
    known = schemas.definitions(schema)
    direct = {ref: references(node) for ref, node in known.items()}
    looping = set()
    for ref, node in known.items():
        reached = references([inner for inner in schemas.nodes(node) if inner["type"] == "union"])
        while more := {further for near in reached for further in direct[near]} - reached:
            reached |= more
        if ref in reached:
            looping |= reached
    return looping


def tagged(union: Schema, known: dict[str, Schema]) -> Schema:
    """The union, going straight to the one member that an object's tag allows."""
    choices = {f"{LABEL}{index}": choice for index, choice in enumerate(schemas.choices_of(union))}
    tagging = _tagging(choices, known)
    if tagging is None:
        return union
    key, labels = tagging

    def pick(value: Any) -> str:
        tag = value.get(key) if isinstance(value, dict) else None
        return labels.get(tag, LABEL) if isinstance(tag, str) else LABEL

    untagged = {name: value for name, value in union.items() if name != "ref"}
    return schemas.in_place_of(
        union, {"type": "tagged-union", "choices": choices | {LABEL: untagged}, "discriminator": pick}
    )


def _tagging(choices: dict[str, Schema], known: dict[str, Schema]) -> tuple[str, dict[str, str]] | None:
    """The key that tells a union's objects apart, and the label of the one member that takes each of its values."""
    records = {}
    for label, choice in choices.items():
        shape = follow(shape_of({"type": "definitions", "schema": choice, "definitions": list(known.values())}))
        if any(map(schemas.sees_raw_input, schemas.nodes(known.get(choice.get("schema_ref", ""), choice)))):
            return None
        if isinstance(shape, Record):
            records[label] = shape
        elif shape is ANYTHING or (not isinstance(shape, Leaf | Items)):
            return None
    for folded in next(iter(records.values())).tags if records else ():
        keys = {record.members[folded].key if folded in record.tags else None for record in records.values()}
        tags = [(tag, label) for label, r in records.items() for tag in r.tags.get(folded, ()) if isinstance(tag, str)]
        if len(keys) == 1 and len(dict(tags)) == len(tags):
            return str(keys.pop()), dict(tags)
    return None


class Effort:
    """Counts the values that validation would visit, repeats included, in time linear in the document."""

    def __init__(self, schema: Schema) -> None:
        self._shape = shape_of(schema)
        widths = [len(node["choices"]) for node in schemas.nodes(schema) if node["type"] == "union"]
        self._repeats_allowed = 2 * max(4, *widths)

    def check(self, document: Any) -> None:
        known: dict[tuple[Shape, int], int] = {}
        allowed = self._repeats_allowed * _visits(ANYTHING, document, known) + _SPARE_VISITS
        if _visits(self._shape, document, known) > allowed:
            raise refusal((), "Too many members of nested unions could match; the model needs a discriminator")


def _visits(shape: Shape, node: Any, known: dict[tuple[Shape, int], int]) -> int:
    if not isinstance(node, dict | list):
        return 1 + (len(node) // _CHARACTERS_PER_VISIT if isinstance(node, str) else 0)
    shape = follow(shape)
    if (shape, id(node)) not in known:
        if not isinstance(shape, Choice):
            inner = ((shape_at(shape, node, key), child) for key, child in members(node))
            # A member of the wrong sort fails without looking inside.
            count = sum(_visits(at, child, known) if at else isinstance(shape, Record) for at, child in inner)
            count += 1
        elif LABEL in shape.members:
            count = _visits(shape.members[shape.discriminator(node)], node, known)
        elif shape.discriminator:
            count = max(_visits(member, node, known) for member in candidates(shape, node))
        else:
            count = sum(_visits(member, node, known) for member in shape.members.values())
        known[shape, id(node)] = count
    return known[shape, id(node)]
