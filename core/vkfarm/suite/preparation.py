"""From two revisions to each pool's work."""

import fnmatch
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

from vkfarm.device import Pool
from vkfarm.errors import InputError, NotFoundError
from vkfarm.result import DEFAULT
from vkfarm.run import Selection
from vkfarm.suite.compiler import Compiler
from vkfarm.suite.faults import suggestion
from vkfarm.suite.pairing import pairs
from vkfarm.suite.planning import Planner
from vkfarm.suite.reading import Suite, read_suite
from vkfarm.suite.recipes import case_name
from vkfarm.suite.tree import Tree
from vkfarm.suite.work import Settlement, Sides, Work

__all__ = ["Preparation", "Work", "prepare"]


@dataclass(frozen=True)
class Preparation:
    work: dict[str, Work]
    """By the pool's key."""
    modules: dict[str, bytes]
    """The SPIR-V that the measurements need, by digest."""
    notes: list[str]
    uncovered: list[str]
    """The changed files under `watch` that no benchmark reads."""
    sources: dict[str, list[str]]
    """The paths that each of head's kernels reads."""
    compiler: str = ""
    """The version of glslc, if anything had to be compiled."""

    @property
    def comparisons(self) -> int:
        return sum(len(work.measurements) for work in self.work.values())


def prepare(
    base: Tree | None,
    head: Tree,
    pools: Sequence[Pool],
    selection: Selection,
    *,
    kind: Literal["compare", "bench"],
    suite: str = "vkfarm.toml",
    outside: Path | None = None,
    changed: Sequence[str] = (),
) -> Preparation:
    """`suite` is the manifest's path in the trees, unless one `outside` them serves both sides."""
    ours = read_suite(head, suite, outside)
    theirs, notes = _base_suite(base, ours, suite, outside) if base and kind == "compare" else (None, [])
    suites = [ours, theirs] if theirs else [ours]
    if not any(each.manifest.kernels for each in suites):
        raise InputError(f"{ours.name}: there are no kernels; each is a table such as [kernels.gemm]")
    _check_filters(selection.only, suites)
    with Compiler() as compiler:
        old = Planner(theirs, compiler) if theirs else None
        sides = Sides(old, Planner(ours, compiler), shared=bool(notes or outside))
        settlement = Settlement(sides, selection, ranking=kind == "bench")
        wanted = _filter(selection.only)
        work = {pool.key: settlement.work(pairs(old, sides.head, pool, wanted)) for pool in pools}
    if selection.only and pools and not any(each.measurements or each.results for each in work.values()):
        raise InputError(f"--only {', '.join(selection.only)} matches no benchmark that these devices run")
    built_only = bool(pools) and not selection.only
    sources = {name: sorted(sides.head.sources(name, built_only)) for name in ours.manifest.kernels}
    read = {ours.name}.union(*sources.values())
    if old and changed:
        read.update(*(old.sources(name, built_only) for name in old.suite.manifest.kernels))
    watched = _matcher(form for each in suites for glob in each.manifest.watch for form in _watch_forms(glob))
    uncovered = sorted({path for path in changed if path not in read and watched(path)})
    return Preparation(
        work, settlement.modules, notes, uncovered, sources, compiler.identity if settlement.modules else ""
    )


def _base_suite(base: Tree, ours: Suite, path: str, outside: Path | None) -> tuple[Suite, list[str]]:
    borrowed = replace(ours, tree=base)
    try:
        return borrowed if outside else read_suite(base, path, like=ours), []
    except InputError as error:
        if isinstance(error, NotFoundError):
            base.read(ours.name, 0)  # An unknown commit is an error, unlike a commit without a manifest.
            return borrowed, [f"Base has no {ours.name}, so it uses head's."]
        return borrowed, [f"Base's manifest cannot be read, so it uses head's. {error}"]


def _matcher(globs: Iterable[str]) -> Callable[[str], bool]:
    pattern = re.compile("|".join(map(fnmatch.translate, globs)) or "(?!)")
    return lambda text: pattern.match(text) is not None


def _watch_forms(glob: str) -> set[str]:
    """`**/` may stand for no folder at all, and a folder stands for all that it holds."""
    glob = glob.removeprefix("./").strip("/")
    return {form + tail for form in (glob, glob.replace("**/", "")) for tail in ("", "/*")}


def _spellings(benchmark: str) -> tuple[str, str, str]:
    """What a glob may match: the whole name, kernel/variant, and the kernel."""
    return benchmark, benchmark.rpartition("/")[0], benchmark.partition("/")[0]


def _filter(globs: Sequence[str]) -> Callable[[str], bool]:
    matches = _matcher(globs)
    return lambda benchmark: not globs or benchmark in globs or any(map(matches, _spellings(benchmark)))


def _benchmarks(suites: Iterable[Suite]) -> Iterator[str]:
    for suite in suites:
        for name, kernel in suite.manifest.kernels.items():
            for case in (*kernel.cases, *(kernel.software_cases or ())):
                yield from (f"{name}/{variant}/{case_name(case)}" for variant in (DEFAULT, *kernel.variants))


def _check_filters(globs: Sequence[str], suites: Sequence[Suite]) -> None:
    for glob in globs:
        if not any(map(_filter([glob]), _benchmarks(suites))):
            known = {_spellings(benchmark)[2 - min(glob.count("/"), 2)] for benchmark in _benchmarks(suites)}
            hint = suggestion(glob, sorted(known)[:2000]) or f"; the first is {next(_benchmarks(suites))}"
            raise InputError(f"--only '{glob}' matches no benchmark of {suites[0].name}{hint}")
