"""A train's JSON schemas, as its values are sent and as they are shown."""

from functools import lru_cache
from typing import Any

from pydantic.json_schema import GenerateJsonSchema, JsonSchemaValue
from pydantic_core import core_schema

from shunter.codec.masks import HIDDEN
from shunter.codec.schemas import is_secret
from shunter.trains.signal import Signal

Json = dict[str, Any]

SCHEMAS = "#/components/schemas/"
_MASKED = {"type": "string", "const": HIDDEN}


class Lenient(GenerateJsonSchema):
    """A field whose type JSON Schema cannot describe is described as any value, so the rest still works."""

    ignored_warning_kinds = {"skipped-choice", "non-serializable-default"}  # noqa: RUF012

    def handle_invalid_for_json_schema(self, schema: Any, error_info: str) -> JsonSchemaValue:
        return {}


class Sent(Lenient):
    def model_schema(self, schema: core_schema.ModelSchema) -> JsonSchemaValue:
        """Unknown fields are refused unless the model says otherwise."""
        described = super().model_schema(schema)
        if "properties" in described and "extra" not in schema["cls"].model_config:
            described["additionalProperties"] = False
        return described


class ShownInput(Lenient):
    def generate_inner(self, schema: Any) -> JsonSchemaValue:
        described = super().generate_inner(schema)
        if is_secret(schema) or described.get("format") == "password" or described.get("const") == HIDDEN:
            return _words_of(described) | _MASKED
        return described


class Output(Lenient):
    """The owner gets a secret's value, where pydantic would describe its asterisks. An operator gets the asterisks."""

    def generate_inner(self, schema: Any) -> JsonSchemaValue:
        if is_secret(schema):
            revealed = super().generate_inner({key: value for key, value in schema.items() if key != "serialization"})
            return {"anyOf": [revealed, dict(_MASKED)]}
        described = super().generate_inner(schema)
        if described.get("format") == "password":
            return _words_of(described) | {"type": "string", "format": "password"}
        return described


@lru_cache(maxsize=4096)
def payload_schema(signal: Signal[Any]) -> Json:
    schema: Json = signal.model.model_json_schema(schema_generator=Sent)
    return schema


def _words_of(secret: Json) -> Json:
    """Without its constraints, which the asterisks need not meet, and without `writeOnly`."""
    return {key: secret[key] for key in ("title", "description") if key in secret}
