"""The row that an application commits together with a job."""

from uuid import UUID

from sqlmodel import Field, SQLModel


class Draft(SQLModel, table=True):
    job_id: UUID = Field(primary_key=True)
    customer: str
    cents: int
