"""An operator describes harnesses in a TOML file with these tables."""

from typing import Annotated, Self

from pydantic import AfterValidator, Field, model_validator

from vkfarm.manifest.load import read_tables
from vkfarm.manifest.schema import Fraction, PathText, Table, Title
from vkfarm.model.record import digest

ENGINE = "command"
"""A harness's results give this as their engine."""
DAY = 86_400


def _command(text: str) -> str:
    if not text.strip() or "\0" in text:
        raise ValueError("a command cannot be empty or hold a NUL")
    return text.replace("\r\n", "\n")


def _variables(variables: dict[str, str]) -> dict[str, str]:
    for name, value in variables.items():
        if not (name.isascii() and name.isidentifier()) or "\0" in value:
            raise ValueError(f"{name[:80]!r} cannot be set in an environment")
    return variables


def _format(name: str) -> str:
    from vkfarm.formats import FORMATS  # A run without harnesses need not load the readers.

    if name not in FORMATS:
        raise ValueError(f"{name[:80]!r} is not a format: choose among {', '.join(FORMATS)}")
    return name


Command = Annotated[str, Field(max_length=20_000), AfterValidator(_command)]
Seconds = Annotated[float, Field(gt=0, le=DAY)]


class Harness(Table):
    build: Command
    run: Command
    format: Annotated[str, AfterValidator(_format)] | None = None
    """Only a harness that records can do without one."""
    paths: Annotated[list[PathText], Field(min_length=1, max_length=200)]
    """Globs of the files whose change triggers it."""
    check: Command | None = None
    check_paths: Annotated[list[PathText], Field(max_length=200)] = []
    """Globs of the check's own files. By default they are the tests, and the files that `check` names."""
    data: list[Title] = []
    """Folders that it reads at /data/NAME. Each worker says which of its own folders a name stands for."""
    compiler_cache: bool = True
    environment: Annotated[dict[str, str], AfterValidator(_variables)] = {}
    devices: list[str] = []
    """The pools on which it runs, as texts like those of `--device`. By default it runs on every pool."""
    threshold: Fraction = 0.01
    software_threshold: Fraction = 0.1
    budget: Seconds = 300
    """The time allowed for finding changes. As much again is allowed for confirming them."""
    build_time_limit: Seconds = 3600
    run_time_limit: Seconds = 600
    record: bool | Command = False
    """Whether to record the GPU work and replay it. A command is recorded in place of `run`."""

    @model_validator(mode="after")
    def _has_rows(self) -> Self:
        if not self.format and not self.record:
            raise ValueError("give a format, or record = true")
        return self

    @property
    def digest(self) -> str:
        """Return the digest of all that bears on what is measured."""
        left_out = {"devices", "budget", "check_paths", *(() if self.record else ("record",))}
        return digest(self.model_dump_json(exclude=left_out).encode())


class Harnesses(Table):
    """The whole file is one table of harnesses."""

    harnesses: Annotated[dict[Title, Harness], Field(min_length=1, max_length=50)]


def read_harnesses(content: bytes, name: str) -> dict[str, Harness]:
    """Return the harnesses of a file, which messages call `name`."""
    return read_tables(Harnesses, content, name).harnesses
