"""Several commands share these options and the checks on them."""

import os
import re
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from vkfarm.errors import InputError
from vkfarm.model.run import Selection

if TYPE_CHECKING:
    from vkfarm.manifest.load import ExternalFile
    from vkfarm.report.model import Acceptance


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
ForcedEngine = Annotated[EngineChoice | None, typer.Option("--engine", help="Force an engine.")]
Cache = Annotated[CacheChoice | None, typer.Option("--cache", help="Override the manifest's cache mode.")]
Json = Annotated[bool, typer.Option("--json", help="Print one JSON object.")]
Markdown = Annotated[bool, typer.Option("--markdown", help="Print the text of the pull-request comment.")]
Full = Annotated[bool, typer.Option("--full", help="List every benchmark, with whole names and all figures.")]
Accept = Annotated[
    str | None, typer.Option(metavar="REASON", help="Pass a change that is meant, such as a removed case.")
]
Wait = Annotated[bool, typer.Option("--wait", help="Follow the run, and print its report.")]
RepoName = Annotated[
    str | None, typer.Option("--repo", metavar="NAME", help="[default: that of this clone, or the only one]")
]
SuitePath = Annotated[
    Path | None, typer.Option("--suite", metavar="PATH", help="The manifest.  [default: vkfarm.toml at the root]")
]
HarnessFile = Annotated[
    Path | None,
    typer.Option("--harness", metavar="FILE", help="Also build and run this file's harnesses, in a sandbox."),
]
Preset = Annotated[
    str | None,
    typer.Option("--preset", metavar="NAME", help="Use a project's ready-made harnesses: llama.cpp or ncnn."),
]
Model = Annotated[
    str | None, typer.Option("--model", metavar="FILE", help="With --preset, also time a whole run of this model.")
]
_SECONDS = {"s": 1, "m": 60, "min": 60, "h": 3600, "d": 86400, "w": 7 * 86400}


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


def harnesses(file: Path | None, preset_name: str | None, model: str | None) -> "ExternalFile | None":
    """Return the harnesses that a command on this machine is given, and offer them the model's folder."""
    from vkfarm.manifest.load import ExternalFile
    from vkfarm.sources.harness.presets import MODELS

    if file and preset_name:
        raise InputError("give --harness or --preset, not both")
    if model and preset_name:
        path = Path(model).expanduser().resolve()
        if not path.is_file() or "," in str(path.parent):
            raise InputError(f"--model {model} is not a file, or its folder's name holds a comma")
        os.environ["VKFARM_HARNESS_DATA"], model = f"{MODELS}={path.parent}", path.name
    return preset_file(preset_name, model) or (ExternalFile.read(file, "the harnesses") if file else None)


def preset_file(name: str | None, model: str | None) -> "ExternalFile | None":
    from vkfarm.sources.harness.presets import preset

    if model and not name:
        raise InputError("--model needs --preset")
    return preset(name, model) if name else None


def seconds(age: str, option: str) -> float:
    """Parse an age such as `12h`."""
    if not (found := re.fullmatch(r"(\d+(?:\.\d+)?) ?(min|[smhdw])", age.strip())):
        raise InputError(f"{option} takes a number and one of s, min, h, d and w, such as 12h or 90d, not {age!r}")
    return float(found[1]) * _SECONDS[found[2]]


def acceptance(reason: str | None) -> "Acceptance | None":
    from vkfarm.report.model import Acceptance

    if reason is not None and not reason.strip():
        raise InputError("--accept needs a reason, which the report shows")
    return Acceptance(author="the command's user", reason=reason) if reason else None


def check_fleet_options(fleet: bool, repo: str | None, wait: bool, suite: Path | None) -> None:
    """Refuse the options of a search that do not apply where it is to run."""
    if fleet and suite:
        raise InputError("--suite is for this machine; the fleet uses the suite that the repository was added with")
    if not fleet and (repo or wait):
        raise InputError(f"{'--repo' if repo else '--wait'} needs --fleet")
