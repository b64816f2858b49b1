"""A heartbeat says that a device is alive, and which job it works on."""

from datetime import timedelta

from pydantic import Field

from vkfarm.model.record import Record


class Beat(Record):
    """The limits keep a damaged heartbeat from failing the statement that stores everyone's."""

    device: str = Field(pattern=r"^[^\x00]+$")
    lease: timedelta = Field(ge=timedelta(), le=timedelta(days=365))
    migration: int = Field(ge=0, lt=2**31)
    """This is the last migration that the worker knows."""
    job: int | None = Field(default=None, ge=0, lt=2**63)
    attempt: int | None = Field(default=None, ge=0, lt=2**31)
