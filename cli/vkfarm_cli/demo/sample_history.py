"""The demo's git history is made from the shipped conv2d study. The same study always gives the same hashes."""

import math
import os
import shutil
import tomllib
from collections.abc import Sequence
from dataclasses import dataclass
from importlib.resources import files
from pathlib import Path

import tomli_w

from vkfarm.errors import VkfarmError
from vkfarm.git.repository import Repository
from vkfarm.manifest.recipes import case_name
from vkfarm.model.device import Device
from vkfarm.model.result import Verdict
from vkfarm.report.model import Report

BENCHMARKS = ("conv2d/default",)
INTEGRATED_PRODUCTS = 5e9
"""An integrated GPU does this many multiplications in some tens of milliseconds."""
SHADERS = ("conv2d.comp", "conv2d_problem.glsl")
VARIANTS = ("clamp", "branch", "swapped", "clamp_hoisted", "branch_hoisted", "swapped_hoisted")
README = "# Sample kernels\n\nA convolution.\n"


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


CHANGES = (
    Change("Add conv2d"),
    Change("Load only if in range", "vkfarm.toml", 'default = "clamp"', 'default = "branch"'),
    Change("Walk past the last tap, to be safe", "conv2d.comp", "first_crs < p.crs;", "first_crs < 2 * p.crs;"),
    Change("Simplify the border test", "conv2d.comp", "x < p.width", "x <= p.width", branch="border-test", wrong=True),
    Change("Describe the layout", "README.md", "A convolution.", "A convolution of NCHW inputs with OIHW weights."),
)


def build(folder: Path) -> list[tuple[Change, str]]:
    """Write the repository afresh, and return each change with its commit."""
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    for name, content in _first_files().items():
        (folder / name).write_text(content, encoding="utf-8")
    _git(folder, 0, "init", "--quiet", "--initial-branch=main", "--object-format=sha1", "--template=")
    history = []
    for day, change in enumerate(CHANGES):
        if change.branch != "main":
            _git(folder, day, "switch", "--quiet", "--create", change.branch)
        if change.file:
            _edit(folder / change.file, change)
        _git(folder, day, "add", "--all", "--force")
        _git(folder, day, "commit", "--quiet", "--message", change.subject)
        history.append((change, _git(folder, day, "rev-parse", "HEAD")))
        _git(folder, day, "switch", "--quiet", "main")
    return history


def benchmarks_for(devices: Sequence[Device]) -> tuple[str, ...]:
    """Return the benchmarks to run. An integrated GPU would spend minutes on the largest case, so it is spared that."""
    if not any(device.integrated for device in devices):
        return BENCHMARKS
    cases = tomllib.loads(_first_files()["vkfarm.toml"])["kernels"]["conv2d"]["cases"]
    products = (math.prod(case[name] for name in ("N", "Cin", "H", "W", "Cout", "KH", "KW")) for case in cases)
    small = [case for case, count in zip(cases, products, strict=True) if count <= INTEGRATED_PRODUCTS]
    return tuple(f"{benchmark}/{case_name(case)}" for benchmark in BENCHMARKS for case in small)


def _first_files() -> dict[str, str]:
    shipped = files("vkfarm_kernels")
    study = tomllib.loads(shipped.joinpath("vkfarm.toml").read_text(encoding="utf-8"))["kernels"]["conv2d"]
    study["variants"] = {name: study["variants"][name] for name in VARIANTS}
    # The story starts with one kernel for every vendor.
    general = (override for override in study["overrides"] if "vendor" not in override["when"])
    study["overrides"] = [override for override in general if "variant" not in override]
    study.pop("tune", None)
    shaders = {name: shipped.joinpath(name).read_text(encoding="utf-8") for name in SHADERS}
    return {"vkfarm.toml": tomli_w.dumps({"kernels": {"conv2d": study}}), "README.md": README, **shaders}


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
