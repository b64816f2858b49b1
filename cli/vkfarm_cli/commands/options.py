"""The options that several commands share."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from vkfarm.model.run import Selection


class EngineChoice(StrEnum):
    KP = "kp"
    VULKAN = "vulkan"


class CacheChoice(StrEnum):
    WARM = "warm"
    COLD = "cold"


Only = Annotated[
    list[str] | None,
    typer.Option("--only", metavar="GLOB", help="Only these benchmarks, such as gemm or 'gemm/*/M=64,*'. Repeatable."),
]
Devices = Annotated[
    list[str] | None,
    typer.Option("--device", metavar="TEXT", help="Only devices whose vendor, name or driver holds this. Repeatable."),
]
All = Annotated[bool, typer.Option("--all", help="Measure unchanged benchmarks too.")]
Engine = Annotated[EngineChoice | None, typer.Option("--engine", help="Force an engine.")]
Cache = Annotated[CacheChoice | None, typer.Option("--cache", help="Override the manifest's cache mode.")]
Json = Annotated[bool, typer.Option("--json", help="Print one JSON object.")]
Markdown = Annotated[bool, typer.Option("--markdown", help="Print the text of the pull-request comment.")]
Wait = Annotated[bool, typer.Option("--wait", help="Follow the run, and print its report.")]
RepoName = Annotated[str | None, typer.Option("--repo", metavar="NAME", help="Needed when the farm has several.")]
Suite = Annotated[
    Path | None, typer.Option("--suite", metavar="PATH", help="The manifest.  [default: vkfarm.toml at the root]")
]


def selection(
    only: list[str] | None,
    devices: list[str] | None,
    everything: bool = False,
    engine: EngineChoice | None = None,
    cache: CacheChoice | None = None,
) -> Selection:
    return Selection.model_validate(
        {
            "only": only or (),
            "devices": devices or (),
            "all": everything,
            "engine": engine and engine.value,
            "cache": cache and cache.value,
        }
    )
