"""The description of the signal route, which the gateway serves without FastAPI."""

from typing import Annotated, Any

from fastapi import APIRouter, Body, Header, Path

from shunter import errors
from shunter_api.http.signals import ROUTE, SentSignal
from shunter_api.openapi import samples
from shunter_api.openapi.errors import OF_INPUT, raises
from shunter_api.openapi.lookup import JobId
from shunter_api.openapi.work import DigestHeader, Key

router = APIRouter(tags=["jobs"])

_KEY = "A repeat by the same sender, for the same job and signal, is accepted once more but not delivered."


@router.post(
    ROUTE,
    status_code=202,
    response_model=SentSignal,
    response_description="The signal is committed.",
    openapi_extra=raises(
        *OF_INPUT, errors.SignalNotFound, errors.InvalidState, errors.IdempotencyConflict, errors.TooManySignals
    ),
)
def send_signal(
    job_id: JobId,
    name: Annotated[str, Path(description="The signal's name.", examples=[samples.SIGNAL])],
    payload: Annotated[Any, Body(description="The payload itself. A blank body is `{}`.", examples=[{}])] = None,
    key: Annotated[Key, Header(alias="Idempotency-Key", description=_KEY)] = None,
    input_digest: DigestHeader = None,
) -> None:
    """Send a signal that the job's train declares. One that comes before the job waits for it is kept.

    The sender needs one of the signal's roles. If it has none, the sender is the job's owner or an operator.
    """
