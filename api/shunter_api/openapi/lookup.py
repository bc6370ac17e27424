"""The description of the job lookup, which the gateway serves without FastAPI."""

from typing import Annotated

from fastapi import APIRouter, Path, Query

from shunter.core.jobs import Job
from shunter_api.http.lookup import LONGEST_WAIT, ROUTE

router = APIRouter(tags=["jobs"])

JobId = Annotated[str, Path(alias="id", json_schema_extra={"format": "uuid"})]


@router.get(ROUTE, response_model=Job)
def get_job(
    job_id: JobId,
    wait: Annotated[
        float, Query(ge=0, le=LONGEST_WAIT, description="Answer when the job ends, or after this many seconds.")
    ] = 0,
) -> None:
    """With `wait`, a job that has not ended in time is given as it is then."""
