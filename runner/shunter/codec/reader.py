"""Validates well-formed JSON against one model, doing only the work that this model needs."""

import logging
from collections.abc import Collection
from typing import Any

import msgspec
from pydantic import ValidationError

from shunter.codec import schemas
from shunter.codec.envelope import TooLarge
from shunter.codec.pydantic_internals import json_validator
from shunter.codec.refusals import explain
from shunter.codec.schemas import Schema
from shunter.codec.shapes import shape_of
from shunter.codec.spelling import Speller
from shunter.codec.syntax import decode_exactly, encode, refusal
from shunter.codec.unions import Effort, looping_definitions
from shunter.codec.validator import Reading, harden, reading
from shunter.errors import InvalidInput

log = logging.getLogger("shunter.codec")


class Reader:
    def __init__(self, schema: Schema, without: Collection[str] = ()) -> None:
        nodes = list(schemas.nodes(schema))
        self.shape = shape_of(schema)
        hardened = harden(schema, without)
        self.validate = json_validator(hardened)
        self._effort = Effort(hardened) if looping_definitions(schema) else None
        self._has_decimals = any(node["type"] == "decimal" for node in nodes)
        self._spells_first = self._effort is not None or _may_pass_misspelled(schema)
        # Does text that `validate` accepts need nothing more?
        self.is_direct = not (self._has_decimals or self._spells_first)

    def read(self, text: bytes, context: Reading) -> Any:
        """The value, or InvalidInput. Text that fits as it is spelled is validated once and never walked."""
        clash = self._has_decimals and _note_numbers(text, context)
        token = reading.set(context)
        try:
            if self._spells_first or clash:
                return self._attempt(self._respelled(text, quote_decimals=clash), context)
            try:
                return self._attempt(text, context)
            except ValidationError:
                if (respelled := self._respelled(text)) is text:
                    raise
                return self._attempt(respelled, context)
        except ValidationError as error:
            raise explain(error, self.shape, text) from None
        except (InvalidInput, TooLarge):
            raise
        except Exception as error:
            raise validator_crashed(error) from None
        finally:
            reading.reset(token)

    def _attempt(self, text: bytes, context: Reading) -> Any:
        context.begin()
        return self.validate(text)

    def _respelled(self, text: bytes, *, quote_decimals: bool = False) -> bytes:
        document = decode_exactly(text)
        fit = Speller(quote_decimals=quote_decimals).fit(self.shape, document)
        if fit.fault:
            raise refusal(*fit.fault)
        if self._effort:
            self._effort.check(fit.node)
        return text if fit.node is document else encode(fit.node)


def validator_crashed(error: Exception) -> InvalidInput:
    log.warning("A validator or a default factory of an input model raised %s.", type(error).__name__, exc_info=error)
    return refusal((), "The input could not be validated")


def _note_numbers(text: bytes, context: Reading) -> bool:
    """pydantic reads numbers as floats. Notes each one's own text, and says if two different ones share a float."""
    written: list[str] = []
    msgspec.json.Decoder(float_hook=written.append).decode(text)
    context.exact = {float(number): number for number in written}
    return len(context.exact) < len(set(written))


def _may_pass_misspelled(schema: Schema) -> bool:
    """Could a key in the wrong case, or a field given twice, get past the validator unnoticed?"""
    found = False

    def inspect(node: Schema, config: Schema) -> Schema:
        nonlocal found
        if node["type"] in schemas.RECORDS:
            aliases = [spec["validation_alias"] for _, spec in schemas.fields_of(node) if "validation_alias" in spec]
            found |= not schemas.refuses_unknown(node, config)
            found |= any(config.get("validate_by_name") or not isinstance(alias, str) for alias in aliases)
        elif schemas.sees_raw_input(node):
            found |= any(inner["type"] in (*schemas.RECORDS, "definition-ref") for inner in schemas.nodes(node))
        found |= schemas.has_own_init(node) or node.get("on_error", "raise") != "raise"
        return node

    schemas.rewrite(schema, inspect, {})
    return found
