import asyncio
from typing import Any

from fastapi import APIRouter, Request, Response

from shunter_api.openapi.typed import with_trains
from shunter_api.routes.common import Anyone, answer
from shunter_api.routes.trains import usable_trains

router = APIRouter(tags=["trains"])


@router.get("/v1/openapi.json", response_model=dict[str, Any])
async def get_typed_openapi(asked: Anyone, request: Request) -> Response:
    """This document, with typed operations and a typed job for each train that the caller may use."""
    trains = await usable_trains(asked.runtime, asked.caller)
    operator = bool(asked.caller.principal and asked.caller.principal.is_operator)
    prefix = request.scope.get("root_path", "").rstrip("/")

    def render() -> Response:
        document = with_trains(request.app.openapi(), trains, operator=operator)
        return answer({**document, "servers": [{"url": prefix}]} if prefix else document)

    return await asyncio.to_thread(render)  # the schemas of many trains take a while
