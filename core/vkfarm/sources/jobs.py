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
    return _JOB.validate_python(payload if "kind" in payload else _tagged(payload))


def _tagged(payload: Mapping[str, Any]) -> dict[str, Any]:
    """Return a job that was stored before jobs had tags, when a harness's job had an empty `measurements`."""
    if "harness" in payload:
        return {key: value for key, value in payload.items() if key != "measurements"} | {"kind": "harness"}
    return {**payload, "kind": "shader"}
