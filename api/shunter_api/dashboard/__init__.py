"""The operator's dashboard at /ui: templates rendered on the server, kept fresh by htmx."""

from typing import NoReturn

from fastapi import APIRouter

from shunter_api.dashboard import assets, bulk, job, listing, overview, schedules, signing_in, starting
from shunter_api.dashboard.visit import Pages, Visit
from shunter_api.http.problems import NotFound

_rest = Pages()


@_rest.get("/{path:path}")
async def no_such_page(_: Visit) -> NoReturn:
    raise NotFound("The dashboard has no such page.")


router = APIRouter(include_in_schema=False)
router.include_router(assets.router)
for _module in (signing_in, overview, listing, bulk, job, starting, schedules):
    router.include_router(_module.pages.router)
router.include_router(_rest.router)
