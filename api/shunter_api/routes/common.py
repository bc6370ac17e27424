"""What the routes share. None of them declares a body: FastAPI would read it before the caller is authorized."""

from dataclasses import dataclass
from typing import Annotated, Any

import msgspec
from fastapi import Depends, Request, Response

from shunter.core.principal import OPERATOR, Caller
from shunter.errors import Forbidden, Unauthenticated
from shunter.runtime import Runtime
from shunter_api.http.bodies import Bodies
from shunter_api.http.call import Call

_encode = msgspec.json.Encoder().encode


@dataclass(slots=True)
class Admitted:
    runtime: Runtime
    call: Call
    caller: Caller
    body: bytes


@dataclass(frozen=True)
class RouteCheck:
    roles: tuple[str, ...]
    query: tuple[str, ...]

    async def __call__(self, request: Request) -> Admitted:
        call: Call = request.scope["shunter.call"]
        bodies: Bodies = request.scope["shunter.bodies"]
        if call.caller is None or call.caller.principal is None:
            raise Unauthenticated
        if self.roles and not call.caller.principal.has_any(self.roles):
            raise Forbidden(f"This needs the role {' or '.join(self.roles)}.")
        call.query(*self.query)
        return Admitted(request.app.state.shunter.runtime, call, call.caller, await bodies.read(call))


def admitted(*, roles: tuple[str, ...] = (), query: tuple[str, ...] = ()) -> Any:
    """A dependency that checks the caller's role, then the query's names, and then reads the body under its cap."""
    return Depends(RouteCheck(roles, query))


Anyone = Annotated[Admitted, admitted()]
Operator = Annotated[Admitted, admitted(roles=(OPERATOR,))]


def answer(value: object, status: int = 200, headers: dict[str, str] | None = None) -> Response:
    """Encoded by msgspec, which passes a job's raw input and output through untouched."""
    return Response(_encode(value), status, headers, media_type="application/json")
