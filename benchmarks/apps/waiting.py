"""Many callers that each wait for a job, on bare connections so that they cost the machine little."""

import asyncio
import resource
import time
from urllib.parse import urlsplit

from benchmarks.apps.workload import API_KEY, order
from shunter_client import AsyncClient


async def seconds_to_answer_all(url: str, callers: int, first: int) -> float:
    """From resuming the paused train `plain` until every caller has been told that its job succeeded."""
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    address = urlsplit(url)

    async def ask(job_id: object, seconds: float = 50) -> tuple[asyncio.StreamReader, asyncio.StreamWriter]:
        reader, writer = await asyncio.open_connection(address.hostname, address.port)
        head = f"GET /v1/jobs/{job_id}?wait={seconds} HTTP/1.1\r\nHost: {address.netloc}"
        writer.write(f"{head}\r\nAuthorization: Bearer {API_KEY}\r\n\r\n".encode())
        return reader, writer

    async with AsyncClient(url, api_key=API_KEY) as client:
        await client.pause_train("plain")
        jobs = await client.enqueue_many("plain", [order(number) for number in range(first, first + callers)])
        ids = [job.id for job in jobs if not isinstance(job, Exception)]
        assert len(ids) == callers
        connections = [await ask(job_id) for job_id in ids]
        reader, writer = await ask(ids[0], seconds=0.5)  # answered once all before it are waiting
        await reader.readuntil(b'"state":"queued"')
        writer.close()
        began = time.monotonic()
        await client.resume_train("plain")
        for reader, writer in connections:
            await reader.readuntil(b'"state":"succeeded"')
            writer.close()
        return time.monotonic() - began
