"""Writes models and references from the JSON Schemas of trains and signals, with datamodel-code-generator."""

import ast
import itertools
import json
import keyword
import re
from collections.abc import Collection, Sequence
from typing import Any

import datamodel_code_generator as codegen

from shunter_client import TrainInfo

Schema = dict[str, Any]

_HEADER = (
    '"""The trains of a Shunter server, written by `shunterctl generate`. Run that again rather than edit this."""'
)
_POINTER = "#/$defs/"
_RESERVED = (
    "Any",
    "Annotated",
    "BaseModel",
    "ConfigDict",
    "Decimal",
    "Field",
    "Literal",
    "Model",
    "SignalRef",
    "TrainRef",
)
_IGNORED = ("title", "examples", "contentMediaType", "contentSchema")
# Any other format stays a string, for the server to check: its type would rewrite the value, or need another package.
_FORMATS = ("date-time", "date", "time", "duration", "decimal", "password", "binary", "uuid", "uuid4")
_OPTIONS: dict[str, Any] = {
    "input_file_type": codegen.InputFileType.JsonSchema,
    "output_model_type": codegen.DataModelType.PydanticV2BaseModel,
    "target_python_version": codegen.PythonVersion.PY_311,
    "formatters": [codegen.Formatter.BUILTIN],
    "builtin_format_line_length": 120,
    "custom_file_header": _HEADER,
    "untrusted_input": True,
    "allow_remote_refs": False,
    "skip_root_model": True,
    "use_annotated": True,
    "field_constraints": True,
    "use_type_alias": True,
    "use_double_quotes": True,
    "use_schema_description": True,
    "use_tuple_for_fixed_items": True,
    "use_one_literal_as_default": True,
    "strict_nullable": True,
    "keep_singular_words_in_item_names": False,
    "enum_field_as_literal": codegen.LiteralType.All,
    "output_datetime_class": codegen.DatetimeClassType.Datetime,
    "allow_population_by_field_name": True,
}


def module_for(trains: Sequence[TrainInfo]) -> str:
    definitions: dict[str, Schema] = {}
    types = [
        (
            _merge(definitions, train.input_schema, _class_name(f"{train.name} input"), is_input=True),
            _merge(definitions, train.output_schema, _class_name(f"{train.name} output"), is_input=False),
        )
        for train in trains
    ]
    # After every train, so that adding a signal renames none of the trains' models or references.
    signals = [
        (
            train.name,
            each.name,
            _merge(definitions, each.payload_schema, _class_name(f"{each.name} payload"), is_input=True),
        )
        for train in trains
        for each in train.signals
    ]
    if not trains:
        return f"{_HEADER}\n"
    imports = ["shunter_client.TrainRef", *(["shunter_client.SignalRef"] if signals else [])]
    models = str(codegen.generate({"$defs": definitions}, additional_imports=imports, **_OPTIONS))
    taken = {node.id for node in ast.walk(ast.parse(models)) if isinstance(node, ast.Name)} | set(definitions)

    def reference(label: str, kind: str, name: str, *models: str) -> str:
        taken.add(constant := _unused(_constant_name(label), taken, "_"))
        listed = ", ".join(models)
        return f"{constant}: {kind}[{listed}] = {kind}({json.dumps(name)}, {listed})"

    references = [reference(each.name, "TrainRef", each.name, *own) for each, own in zip(trains, types, strict=True)]
    references += [reference(f"{train} {name}", "SignalRef", name, payload) for train, name, payload in signals]
    return "\n".join([models.rstrip(), "", "", *references, ""])


def _merge(definitions: dict[str, Schema], schema: Schema, fallback: str, *, is_input: bool) -> str:
    """Adds a schema's models to `definitions`, and returns the name of its own.

    Equal models are shared. Two that only have the same name are kept apart, and so are the models that use them.
    """
    if is_input and schema.get("title") == "NoInput" and not schema.get("properties"):
        return "None"
    own = dict(schema.get("$defs", {}))
    root = {key: value for key, value in schema.items() if key != "$defs"}
    if root.keys() == {"$ref"}:  # a recursive model
        root_name = root["$ref"].removeprefix(_POINTER)
    else:
        root_name = _unused(root.get("title", fallback) if "properties" in root else fallback, own)
        own[root_name] = root
    names: dict[str, str] = {}
    adapted: dict[str, Schema] = {}
    tried: set[str] = set(_RESERVED)
    clashing = list(own)
    while clashing:
        for name in clashing:
            wanted = _class_name(name)
            names[name] = _unused(wanted if is_input or wanted not in tried else f"{wanted}Output", tried)
            tried.add(names[name])
        adapted = {name: _adapt(model, names, is_input) for name, model in own.items()}
        clashing = [name for name in own if definitions.get(names[name], adapted[name]) != adapted[name]]
    definitions.update({names[name]: model for name, model in adapted.items()})
    return names[root_name]


def _adapt(schema: Any, names: dict[str, str], is_input: bool) -> Any:
    """Renames the models that a schema refers to, and rewrites what the generator would take amiss."""
    if isinstance(schema, list):
        return [_adapt(each, names, is_input) for each in schema]
    if isinstance(schema, str) and schema.startswith(_POINTER):
        return _POINTER + names[schema.removeprefix(_POINTER)]
    if not isinstance(schema, dict):
        return schema
    adapted: Schema = {}
    for key, value in schema.items():
        if key in ("properties", "patternProperties", "mapping"):  # their keys are names, not keywords
            adapted[key] = {name: _adapt(each, names, is_input) for name, each in value.items()}
        elif key in ("default", "const", "enum"):
            adapted[key] = value
        elif key not in _IGNORED and (key != "format" or value in _FORMATS):
            adapted[key] = _adapt(value, names, is_input)
    if "properties" in adapted:
        adapted.setdefault("additionalProperties", False)  # or a misspelt field would be dropped without a word
    elif adapted.get("additionalProperties") is True:
        adapted["additionalProperties"] = {}  # a dict, rather than a model with no fields
    if is_input and [each.get("type") for each in adapted.get("anyOf", ())[:2]] == ["number", "string"]:
        # pydantic describes a Decimal so. Without this member, one would be rounded to a float.
        adapted["anyOf"].insert(0, {"type": "string", "format": "decimal"})
    return adapted


def _class_name(text: str) -> str:
    name = "".join(word[0].upper() + word[1:] for word in re.findall(r"[A-Za-z0-9]+", text))
    return name if name[:1].isalpha() and not keyword.iskeyword(name) else f"Model{name}"


def _constant_name(train: str) -> str:
    name = "_".join(re.findall(r"[A-Za-z0-9]+", train)).upper()
    return name if name[:1].isalpha() else f"TRAIN_{name}"


def _unused(name: str, taken: Collection[str], separator: str = "") -> str:
    candidates = itertools.chain([name], (f"{name}{separator}{number}" for number in itertools.count(2)))
    return next(each for each in candidates if each not in taken)
