"""The document that names no train: what FastAPI knows of the routes, and what the gateway adds to them."""

from collections.abc import Iterable, Iterator

import msgspec
from fastapi import FastAPI
from fastapi.openapi.utils import get_openapi
from fastapi.routing import RouteContext, iter_route_contexts
from pydantic import BaseModel

from shunter.errors import Forbidden, ShunterError
from shunter_api.http.gateway import needs_credentials
from shunter_api.http.signals import SentSignal
from shunter_api.openapi import errors, lookup, samples, signals, work
from shunter_api.openapi.schemas import SCHEMAS, Json

_DESCRIPTION = """\
A **train** is a named, typed unit of work. A **job** is one request to run a train.

Every error is a problem document (RFC 9457) whose `code` says what went wrong. Every answer has an `X-Request-Id`,
which is the request's own if it sent one. An unknown query parameter is refused.

`GET /v1/openapi.json` is this document with typed operations for the trains that the caller may use."""

_TAGS = {
    "work": "Give a train an input.",
    "jobs": "Find and manage jobs. A caller reaches those that it enqueued, and an operator reaches all.",
    "trains": "List, pause and resume trains.",
    "tenants": "See which tenants have work, and set their weights and pauses.",
    "schedules": "The schedules that the app declares, and those that callers put.",
    "status": "Probes and metrics.",
}
_BEARER = {"type": "http", "scheme": "bearer", "description": "An API key or a JWT."}
_HEADERS = {
    "Location": ("The job's path.", "string"),
    "Retry-After": ("Seconds to wait before trying again.", "integer"),
    "WWW-Authenticate": ("`Bearer`.", "string"),
    "X-Request-Id": ("Names the request in the server's log.", "string"),
}


def describe(api: FastAPI, bodies: Iterable[type[BaseModel]]) -> Json:
    """`bodies` are those that routes read for themselves, and FastAPI therefore does not know."""
    routes = [*work.router.routes, *lookup.router.routes, *signals.router.routes, *api.routes]
    document = get_openapi(title=api.title, version=api.version, description=_DESCRIPTION, routes=routes)
    kinds: set[type[ShunterError]] = set()
    for route in iter_route_contexts(routes):
        if getattr(route, "include_in_schema", False) and route.path_format in document["paths"]:
            for method in route.methods or ():
                kinds |= _complete(document["paths"][route.path_format][method.lower()], route)

    schemas = document["components"]["schemas"]
    for body in bodies:
        schemas[body.__name__] = body.model_json_schema(ref_template=SCHEMAS + "{model}")
        schemas[body.__name__].pop("$defs", None)  # which the listing of jobs has added already
    del schemas["HTTPValidationError"], schemas["ValidationError"]
    for name, sample in samples.OF_SCHEMAS.items():
        schemas[name]["examples"] = [sample]
    document["components"] = {
        "schemas": dict(sorted(schemas.items())),
        "headers": {
            name: {"description": description, "required": True, "schema": {"type": kind}}
            for name, (description, kind) in _HEADERS.items()
        },
        "examples": {
            code: {"value": errors.example_of_error(kind)} for code, kind in errors.BY_CODE.items() if kind in kinds
        },
        "securitySchemes": {"bearer": _BEARER},
    }
    document["tags"] = [{"name": name, "description": description} for name, description in _TAGS.items()]
    plain: Json = msgspec.json.decode(msgspec.json.encode(document))
    return plain


def _complete(operation: Json, route: RouteContext) -> set[type[ShunterError]]:
    """Gives the operation's errors."""
    path, roles = route.path or "", _roles(route)
    kinds = {errors.BY_CODE[code] for code in operation.pop("x-error-codes", ())} | set(_implied_errors(path, roles))
    operation["operationId"] = route.name
    operation["summary"] = operation["summary"].capitalize()
    operation["security"] = [{"bearer": []}] if needs_credentials(path) else []
    if roles:
        needs = f"Needs the role {' or '.join(f'`{role}`' for role in roles)}."
        operation["description"] = f"{operation.get('description', '')}\n\n{needs}".strip()
    for parameter in operation.get("parameters", ()):
        parameter["schema"] = _without_null(parameter["schema"])

    responses = operation["responses"]
    responses.pop("422", None)  # FastAPI's own shape, which the gateway never sends
    if "202" in responses and route.response_model not in (work.BatchResult, SentSignal):
        responses["202"]["headers"] = {"Location": {"$ref": "#/components/headers/Location"}}
    responses |= errors.responses_for(kinds)
    for response in responses.values():
        response.setdefault("headers", {})["X-Request-Id"] = {"$ref": "#/components/headers/X-Request-Id"}
    return kinds


def _roles(route: RouteContext) -> tuple[str, ...]:
    checks = (dependency.call for dependency in route.dependant.dependencies)
    return next((check.roles for check in checks if hasattr(check, "roles")), ())


def _implied_errors(path: str, roles: tuple[str, ...]) -> Iterator[type[ShunterError]]:
    yield from errors.OF_EVERY_ROUTE
    if needs_credentials(path):
        yield from errors.OF_AUTHENTICATED_ROUTES
    if roles:
        yield Forbidden
    yield from (kind for prefix, kind in errors.OF_PATHS_UNDER.items() if path.startswith(prefix))


def _without_null(schema: Json) -> Json:
    """A query or a header cannot say null: an optional parameter is left out."""
    match schema:
        case {"anyOf": [only, {"type": "null"}], **rest}:
            return {**only, **rest}
    return schema
