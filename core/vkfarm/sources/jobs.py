"""These are the kinds of job that sources give. A job's tag tells them apart."""

from collections.abc import Mapping
from typing import Annotated, Any

from pydantic import Field, TypeAdapter

from vkfarm.model.job import ShaderJob
from vkfarm.sources.harness.task import HarnessJob

AnyJob = ShaderJob | HarnessJob

_JOB: TypeAdapter[AnyJob] = TypeAdapter(Annotated[AnyJob, Field(discriminator="kind")])


def read_job(payload: Mapping[str, Any]) -> AnyJob:
    """Return the job whose stored JSON this is, or raise a ValidationError."""
    return _JOB.validate_python(payload)
