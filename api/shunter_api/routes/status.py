"""The probes and metrics on the API's own port, where the metrics need a role."""

from typing import Annotated

from fastapi import APIRouter, Request, Response
from fastapi.responses import PlainTextResponse

from shunter.core.principal import OPERATOR
from shunter_api.probes import ProbedApp, Status, probe
from shunter_api.routes.common import Admitted, admitted

router = APIRouter(tags=["status"])


@router.get("/healthz", response_model=Status)
async def get_health(request: Request) -> Response:
    """Fails only for what a restart would mend. A database outage is not that."""
    return await _probe(request, "/healthz")


@router.get("/readyz", response_model=Status)
async def get_readiness(request: Request) -> Response:
    """Fails while the database is away, locked or full, and from the start of a shutdown."""
    return await _probe(request, "/readyz")


@router.get("/metrics", response_class=PlainTextResponse)
async def get_metrics(request: Request, _: Annotated[Admitted, admitted(roles=("metrics", OPERATOR))]) -> Response:
    """In the text format of Prometheus."""
    return await _probe(request, "/metrics")


async def _probe(request: Request, path: str) -> Response:
    body, media_type = await probe(ProbedApp(request.app.state.shunter), path)
    return Response(body, media_type=media_type)
