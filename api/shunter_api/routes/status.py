from dataclasses import dataclass
from typing import Annotated, Literal

from fastapi import APIRouter, Request, Response
from fastapi.responses import PlainTextResponse
from prometheus_client import CONTENT_TYPE_LATEST

from shunter.errors import Unavailable
from shunter.principal import OPERATOR
from shunter.runtime import Runtime
from shunter_api.routes.common import Asked, admitted, answer

router = APIRouter(tags=["status"])


@dataclass
class Status:
    status: Literal["ok"] = "ok"


def check_health(runtime: Runtime) -> Status:
    if not runtime.healthy:
        raise Unavailable("The event loop is stuck, or a background service keeps failing.")
    return Status()


def check_readiness(runtime: Runtime) -> Status:
    if not runtime.ready:
        raise Unavailable("Shutting down." if runtime.shutdown.begun else "The database is unavailable.")
    return Status()


@router.get("/healthz", response_model=Status)
async def get_health(request: Request) -> Response:
    """Fails only for what a restart would mend. A database outage is not that."""
    return answer(check_health(request.app.state.shunter.runtime))


@router.get("/readyz", response_model=Status)
async def get_readiness(request: Request) -> Response:
    """Fails while the database is away, and from the start of a shutdown."""
    return answer(check_readiness(request.app.state.shunter.runtime))


@router.get("/metrics", response_class=PlainTextResponse)
async def get_metrics(asked: Annotated[Asked, admitted(roles=("metrics", OPERATOR))]) -> Response:
    """In the text format of Prometheus."""
    return Response(await asked.runtime.scrape(), media_type=CONTENT_TYPE_LATEST)
