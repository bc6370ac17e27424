"""The Python SDK for Shunter."""

from shunter_client import errors
from shunter_client.async_client import AsyncClient
from shunter_client.batches import BatchResults
from shunter_client.client import Client
from shunter_client.encoding import RawJson
from shunter_client.errors import ShunterError
from shunter_client.items import Item
from shunter_client.models import (
    Attempt,
    BulkRefusal,
    BulkResult,
    Enqueued,
    Job,
    JobError,
    JobState,
    Junction,
    Limits,
    Progress,
    Schedule,
    TrainInfo,
    TrainStatus,
)
from shunter_client.refs import TrainRef

__all__ = [
    "AsyncClient",
    "Attempt",
    "BatchResults",
    "BulkRefusal",
    "BulkResult",
    "Client",
    "Enqueued",
    "Item",
    "Job",
    "JobError",
    "JobState",
    "Junction",
    "Limits",
    "Progress",
    "RawJson",
    "Schedule",
    "ShunterError",
    "TrainInfo",
    "TrainRef",
    "TrainStatus",
    "errors",
]
