"""Adds typed operations and a typed job for each train.

A train's schemas are named `Stem_Input`, `Stem_Input_Model` and so on. Stems differ and hold no underscore, so models
of the same name in two trains stay apart, and none can take the name of one of Shunter's own.
"""

import itertools
import re
from collections.abc import Iterable, Iterator
from copy import deepcopy
from functools import lru_cache

from shunter.trains.spec import TrainSpec
from shunter_api.examples import example_of
from shunter_api.openapi import schemas
from shunter_api.openapi.schemas import SCHEMAS, Json


def with_trains(generic: Json, trains: Iterable[TrainSpec], *, operator: bool) -> Json:
    """`generic` is left as it is."""
    document = deepcopy(generic)
    components, paths, jobs = document["components"]["schemas"], document["paths"], []
    for train, stem in _with_stems(trains):
        components |= _schemas_of(train, stem) | _envelopes(generic["components"]["schemas"], train, stem)
        jobs.append(_ref(f"{stem}_Job"))
        for action in _actions(train, operator):
            template = generic["paths"][f"/v1/trains/{{name}}/{action}"]["post"]
            paths[f"/v1/trains/{train.name}/{action}"] = {"post": _operation(template, action, train, stem)}

    components["AnyJob"] = {
        "description": "`Job` stands for the jobs of other trains, and for those that do not fit today's models.",
        "anyOf": [*jobs, _ref("Job")],
    }
    components["JobPage"]["properties"]["items"]["items"] = _ref("AnyJob")
    for operation in (operation for path in generic["paths"] for operation in paths[path].values()):
        for response in operation["responses"].values():
            if (content := response.get("content", {}).get("application/json")) and content["schema"] == _ref("Job"):
                content["schema"] = _ref("AnyJob")
    return document


def _with_stems(trains: Iterable[TrainSpec]) -> Iterator[tuple[TrainSpec, str]]:
    """`orders.total` is `OrdersTotal`. If `orders-total` came before it, it is `OrdersTotal2`."""
    taken = set()
    for train in trains:
        plain = "".join(word[0].upper() + word[1:] for word in re.findall(r"[a-zA-Z0-9]+", train.name))
        plain = plain if plain[:1].isalpha() else f"Train{plain}"
        candidates = itertools.chain([plain], (f"{plain}{number}" for number in itertools.count(2)))
        stem = next(candidate for candidate in candidates if candidate.lower() not in taken)
        taken.add(stem.lower())
        yield train, stem


def _actions(train: TrainSpec, operator: bool) -> Iterator[str]:
    yield from ("enqueue", "enqueue-batch")
    if not train.must_be_queued:
        yield "run"
    if operator and not train.has_subject:
        yield "run-now"


@lru_cache(maxsize=4096)
def _schemas_of(train: TrainSpec, stem: str) -> Json:
    found: Json = {}
    for role, generate, generator in (
        ("Input", train.input_model.model_json_schema, schemas.Sent),
        ("ShownInput", train.input_model.model_json_schema, schemas.ShownInput),
        ("Output", train.output.json_schema, schemas.Output),
    ):
        name = f"{stem}_{role}"
        schema = generate(ref_template=f"{SCHEMAS}{name}_{{model}}", schema_generator=generator)
        nested = {f"{name}_{model}": definition for model, definition in schema.pop("$defs", {}).items()}
        found |= {title: {**definition, "title": title} for title, definition in {name: schema, **nested}.items()}
    return found


def _envelopes(generic: Json, train: TrainSpec, stem: str) -> Json:
    """Shunter's own schemas that hold an input or an output, with the train's types in those places."""
    output = _ref(f"{stem}_Output")
    changes = {
        "BatchItem": {"input": _ref(f"{stem}_Input")},
        "RunResult": {"output": output},
        "Job": {
            "train": {"type": "string", "const": train.name},
            "input": _ref(f"{stem}_ShownInput"),
            "output": {"anyOf": [output, {"type": "null"}]},
        },
    }
    if train.must_be_queued:
        del changes["RunResult"]
    return {
        f"{stem}_{name}": {key: value for key, value in generic[name].items() if key != "examples"}
        | {"title": f"{stem}_{name}", "properties": generic[name]["properties"] | properties}
        for name, properties in changes.items()
    }


def _operation(template: Json, action: str, train: TrainSpec, stem: str) -> Json:
    example = example_of(train.input_schema)
    if action == "enqueue-batch":
        items = template["requestBody"]["content"]["application/json"]["schema"]
        schema = items | {"title": f"{stem}_Batch", "items": _ref(f"{stem}_BatchItem")}
        body = {"schema": schema, "example": [{"input": example}]}
    else:
        body = {"schema": _ref(f"{stem}_Input"), "example": example}
    responses = template["responses"]
    if action == "run":
        ran = responses["200"] | {"content": {"application/json": {"schema": _ref(f"{stem}_RunResult")}}}
        responses = responses | {"200": ran}
    return template | {
        "tags": [train.name],
        "operationId": f"{stem}_{action.replace('-', '_')}",
        "description": f"{train.description}\n\n{template['description']}".strip(),
        "parameters": [parameter for parameter in template["parameters"] if parameter["in"] != "path"],
        "requestBody": {"required": True, "content": {"application/json": body}},
        "responses": responses,
    }


def _ref(name: str) -> Json:
    return {"$ref": SCHEMAS + name}
