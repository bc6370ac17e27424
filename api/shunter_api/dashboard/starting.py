"""The Queue and Run dialogs. Both go through admission as the operator, who needs the train's roles like anyone."""

import json
from collections.abc import Iterator
from typing import Any, NamedTuple
from uuid import uuid4

from fastapi import Response

from shunter.core.jobs import MAX_PRIORITY
from shunter.core.options import Options, read_options
from shunter_api.dashboard.visit import Pages, Visit
from shunter_api.examples import example_of

pages = Pages()


class FieldHelp(NamedTuple):
    name: str
    kind: str
    required: bool
    description: str


@pages.get("/trains/{name}/queue")
async def queue_dialog(visit: Visit) -> Response:
    return await _dialog(visit, "queue")


@pages.get("/trains/{name}/run")
async def run_dialog(visit: Visit) -> Response:
    return await _dialog(visit, "run")


@pages.post("/trains/{name}/queue")
async def queue(visit: Visit) -> Response:
    admission, name = visit.runtime.admission, visit.part("name")
    with visit.logged("queue", name) as fields, admission.counting_refusals(name):
        train = await admission.find(name, visit.caller)
        input, options = await _read_form(visit)
        admitting = admission.enqueue(train, input, visit.caller, options)
        fields["job_id"] = job_id = (await visit.call.unless_caller_leaves(admitting)).id
    return visit.go_to(f"jobs/{job_id}")


@pages.post("/trains/{name}/run")
async def run(visit: Visit) -> Response:
    admission, name = visit.runtime.admission, visit.part("name")
    with visit.logged("run", name) as fields, admission.counting_refusals(name):
        train = await admission.find(name, visit.caller)
        input, options = await _read_form(visit)
        admitting = admission.run_now(train, input, visit.caller, options.idempotency_key, keyed_too=True)
        fields["job_id"] = job_id = (await visit.call.unless_caller_leaves(admitting)).id
    return visit.go_to(f"jobs/{job_id}")


async def _read_form(visit: Visit) -> tuple[bytes, Options]:
    form = await visit.form()
    options = {name: value for name in Options._fields if (value := form.text(name).strip())}
    return form.raw("input"), read_options(options)


async def _dialog(visit: Visit, verb: str) -> Response:
    train = await visit.runtime.admission.find(visit.part("name"), visit.caller)
    return visit.render(
        "dialogs/start.html",
        verb=verb,
        train=train,
        example=json.dumps(example_of(train.input_schema), indent=2, ensure_ascii=False),
        fields=list(_fields_of(train.input_schema)),
        idempotency_key=uuid4(),  # so that sending the form again, after an answer was lost, makes no second job
        max_priority=MAX_PRIORITY,
    )


def _fields_of(root: dict[str, Any]) -> Iterator[FieldHelp]:
    model = _resolved(root, root)
    for name, field in model.get("properties", {}).items():
        yield FieldHelp(name, _kind_of(field, root), name in model.get("required", ()), field.get("description", ""))


def _resolved(schema: dict[str, Any], root: dict[str, Any]) -> dict[str, Any]:
    target: dict[str, Any] = root.get("$defs", {}).get(schema.get("$ref", "").rpartition("/")[2], schema)
    return target


def _kind_of(field: dict[str, Any], root: dict[str, Any]) -> str:
    if choices := field.get("anyOf") or field.get("oneOf"):
        return " | ".join(dict.fromkeys(_kind_of(choice, root) for choice in choices))
    if values := _resolved(field, root).get("enum"):
        return " | ".join(json.dumps(value, ensure_ascii=False) for value in values)
    if isinstance(items := field.get("items"), dict):
        return f"list of {_kind_of(items, root)}"
    return str(field.get("$ref", "").rpartition("/")[2] or field.get("format") or field.get("type", "any"))
