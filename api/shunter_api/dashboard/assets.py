"""The dashboard's own files. Each is addressed by its content, so a browser may keep it for good."""

import hashlib
from functools import cache
from importlib.resources import files
from pathlib import PurePath

from fastapi import APIRouter, Request, Response

from shunter_api.http.problems import NotFound

_MEDIA_TYPES = {".css": "text/css", ".js": "text/javascript", ".svg": "image/svg+xml"}

router = APIRouter()


@cache
def _assets() -> dict[str, tuple[bytes, str]]:
    folder = files(__package__) / "static"
    contents = {file.name: file.read_bytes() for file in folder.iterdir() if PurePath(file.name).suffix in _MEDIA_TYPES}
    return {name: (content, hashlib.sha256(content).hexdigest()[:12]) for name, content in contents.items()}


def asset_url(name: str) -> str:
    return f"static/{name}?v={_assets()[name][1]}"


@router.get("/ui/static/{name}")
async def get_asset(request: Request, name: str) -> Response:
    if name not in _assets():
        raise NotFound
    content, version = _assets()[name]
    # In a rolling deploy, this replica may be asked for another one's version.
    caching = "max-age=31536000, immutable" if request.query_params.get("v") == version else "no-store"
    headers = {"cache-control": caching, "x-content-type-options": "nosniff"}
    return Response(content, headers=headers, media_type=_MEDIA_TYPES[PurePath(name).suffix])
