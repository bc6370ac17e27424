"""A train's JSON schemas, as its values are sent and as they are shown."""

from typing import Any

from pydantic.json_schema import GenerateJsonSchema, JsonSchemaValue
from pydantic_core import core_schema

from shunter.codec.masks import HIDDEN
from shunter.codec.schemas import is_secret

Json = dict[str, Any]

SCHEMAS = "#/components/schemas/"
_MASKED = {"type": "string", "const": HIDDEN}


class Lenient(GenerateJsonSchema):
    """A field whose type JSON Schema cannot describe may be anything, and spoils nothing else."""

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
        return dict(_MASKED) if is_secret(schema) else super().generate_inner(schema)


class Output(Lenient):
    """The owner gets a secret's value, where pydantic would describe its asterisks. An operator gets the asterisks."""

    def generate_inner(self, schema: Any) -> JsonSchemaValue:
        if not is_secret(schema):
            return super().generate_inner(schema)
        revealed = super().generate_inner({key: value for key, value in schema.items() if key != "serialization"})
        return {"anyOf": [{key: value for key, value in revealed.items() if key != "writeOnly"}, dict(_MASKED)]}
