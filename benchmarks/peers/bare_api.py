"""The ceiling over HTTP: an ASGI app with no framework, which validates an order and answers once it is committed."""

from typing import Any

from benchmarks.apps.memory import settle_memory
from benchmarks.apps.workload import Order
from benchmarks.peers.bare import Adapter

queue = Adapter()


async def api(scope: dict[str, Any], receive: Any, send: Any) -> None:
    if scope["type"] == "lifespan":
        await receive()
        async with queue.running(worker=False):
            settle_memory()
            await send({"type": "lifespan.startup.complete"})
            await receive()
        await send({"type": "lifespan.shutdown.complete"})
        return
    body, answer, message = b"", b"", {"more_body": True}
    while message.get("more_body"):
        message = await receive()
        body += message.get("body", b"")
    if body:
        key = dict(scope["headers"]).get(b"idempotency-key", b"").decode() or None
        answer = f'{{"id":"{await queue.enqueue(Order.model_validate_json(body), key)}"}}'.encode()
    await send({"type": "http.response.start", "status": 202, "headers": [(b"content-length", b"%d" % len(answer))]})
    await send({"type": "http.response.body", "body": answer})
