"""The demo's git histories. They start from `samples/`, whose bytes decide the hashes that the recordings hold."""

import math
import os
import shutil
import tomllib
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from vkfarm.errors import VkfarmError
from vkfarm.git.repository import Repository
from vkfarm.manifest.recipes import case_name
from vkfarm.model.device import Device
from vkfarm.model.result import Verdict
from vkfarm.report.model import Report

BENCHMARKS = ("conv2d/default",)
INTEGRATED_PRODUCTS = 5e9
"""An integrated GPU does this many multiplications in some tens of milliseconds."""
SAMPLES = Path(__file__).parent / "samples"


@dataclass(frozen=True)
class Change:
    subject: str
    file: str = ""
    old: str = ""
    new: str = ""
    branch: str = "main"
    wrong: bool = False

    def shows_in(self, report: Report) -> bool:
        """Return whether every live pool answered, and found wrong output exactly where it was planted."""
        live = report.model_copy(update={"pools": tuple(pool for pool in report.pools if not pool.mark)})
        for pool in live.pools:
            verdicts = {result.verdict for result in pool.results}
            if pool.state != "done" or Verdict.FAILED in verdicts or (Verdict.WRONG in verdicts) != self.wrong:
                return False
        return not live.nothing_ran


@dataclass(frozen=True)
class Story:
    """A repository of the demo."""

    repo: str
    changes: tuple[Change, ...]
    sample: str = ""
    """The folder in `SAMPLES` that holds its first commit's files, if it has any."""


CHANGES = (
    Change("Add conv2d"),
    Change("Load only if in range", "vkfarm.toml", 'default = "clamp"', 'default = "branch"'),
    Change("Walk past the last tap, to be safe", "conv2d.comp", "first_crs < p.crs;", "first_crs < 2 * p.crs;"),
    Change("Simplify the border test", "conv2d.comp", "x < p.width", "x <= p.width", branch="border-test", wrong=True),
    Change("Describe the layout", "README.md", "A convolution.", "A convolution of NCHW inputs with OIHW weights."),
)


CONVOLUTION = Story("vkfarm-demo", CHANGES, "conv2d")
SPLIT = Story(
    "vkfarm-demo-split",
    (
        Change("Add tone"),
        Change("Share the exposure within a pixel", "vkfarm.toml", 'default = "wide"', 'default = "quad"'),
    ),
    "tone",
)
LLAMA_CPP = Story(
    "llama.cpp-15056",
    (Change("Stand in for llama.cpp's 6c7a4411"), Change("Stand in for llama.cpp's b54e48f4: load only if in range")),
)
"""Imported figures belong to commits, so two empty ones stand in for llama.cpp's."""


def build(folder: Path, story: Story = CONVOLUTION) -> list[tuple[Change, str]]:
    """Write the repository afresh, and return each change with its commit."""
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    for path in (SAMPLES / story.sample).iterdir() if story.sample else ():
        shutil.copyfile(path, folder / path.name)
    _git(folder, 0, "init", "--quiet", "--initial-branch=main", "--object-format=sha1", "--template=")
    history = []
    for day, change in enumerate(story.changes):
        if change.branch != "main":
            _git(folder, day, "switch", "--quiet", "--create", change.branch)
        if change.file:
            _edit(folder / change.file, change)
        _git(folder, day, "add", "--all", "--force")
        _git(folder, day, "commit", "--quiet", "--allow-empty", "--message", change.subject)
        history.append((change, _git(folder, day, "rev-parse", "HEAD")))
        _git(folder, day, "switch", "--quiet", "main")
    return history


def benchmarks_for(devices: Sequence[Device]) -> tuple[str, ...]:
    """Return the benchmarks to run. An integrated GPU would spend minutes on the largest case, so it is spared that."""
    if not any(device.integrated for device in devices):
        return BENCHMARKS
    cases = tomllib.loads((SAMPLES / CONVOLUTION.sample / "vkfarm.toml").read_text(encoding="utf-8"))["kernels"][
        "conv2d"
    ]["cases"]
    products = (math.prod(case[name] for name in ("N", "Cin", "H", "W", "Cout", "KH", "KW")) for case in cases)
    small = [case for case, count in zip(cases, products, strict=True) if count <= INTEGRATED_PRODUCTS]
    return tuple(f"{benchmark}/{case_name(case)}" for benchmark in BENCHMARKS for case in small)


def _edit(path: Path, change: Change) -> None:
    content = path.read_text(encoding="utf-8")
    if content.count(change.old) != 1:
        raise VkfarmError(f"the demo cannot edit {change.file}: it must hold {change.old!r} exactly once")
    path.write_text(content.replace(change.old, change.new), encoding="utf-8")


def _git(folder: Path, day: int, *arguments: str) -> str:
    identity = {"NAME": "Sample Author", "EMAIL": "author@example.com", "DATE": f"2025-08-{day + 4:02}T12:00:00Z"}
    environment = {f"GIT_{role}_{part}": value for role in ("AUTHOR", "COMMITTER") for part, value in identity.items()}
    environment |= {"GIT_CONFIG_GLOBAL": os.devnull, "GIT_CONFIG_NOSYSTEM": "1"}
    return Repository(folder).git(*arguments, environment=environment)
