"""From two revisions to each pool's work."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Literal

from vkfarm.errors import InputError, NotFoundError
from vkfarm.git.tree import Tree
from vkfarm.manifest.load import Suite, read_suite
from vkfarm.manifest.recipes import case_name
from vkfarm.model import limits
from vkfarm.model.benchmark import DEFAULT, BenchmarkName, benchmark_filter
from vkfarm.model.device import Pool
from vkfarm.model.run import Selection
from vkfarm.shaders.compiler import Compiler
from vkfarm.sources.harness.source import Harnessed, Plans
from vkfarm.sources.suite.pairing import pairs
from vkfarm.sources.suite.planner import SuitePlanner
from vkfarm.sources.suite.work import Sides, Work, WorkBuilder
from vkfarm.util.globs import path_filter
from vkfarm.util.text import suggestion


@dataclass(frozen=True)
class RunPlan:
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
    archives: dict[str, bytes] = field(default_factory=dict)
    """The sources that the harnesses' tasks need, by digest."""

    @property
    def comparisons(self) -> int:
        return sum(len(work.measurements) + len(work.tasks) for work in self.work.values())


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
    compiler: Compiler | None = None,
    harnessed: Harnessed | None = None,
) -> RunPlan:
    """`suite` is the manifest's path in the trees, unless one `outside` them serves both sides."""
    base = base if kind == "compare" else None
    suites, notes = _suites(base, head, suite, outside, optional=harnessed is not None)
    if not harnessed and not any(each.manifest.kernels for each in suites):
        raise InputError(f"{suites[0].name}: there are no kernels; each is a table such as [kernels.gemm]")
    _check_filters(selection.only, suites, harnessed)
    preparation = RunPlan({pool.key: Work() for pool in pools}, {}, notes, [], {})
    if suites:
        with compiler or Compiler() as compiler:
            old = SuitePlanner(suites[1], compiler) if suites[1:] else None
            sides = Sides(old, SuitePlanner(suites[0], compiler), shared=bool(notes or outside))
            settlement = WorkBuilder(sides, selection, ranking=kind == "bench")
            wanted = benchmark_filter(selection.only)
            work = {pool.key: settlement.work(pairs(old, sides.head, pool, wanted)) for pool in pools}
        sources, uncovered = _coverage(sides, suites, changed, built_only=bool(pools) and not selection.only)
        identity = compiler.identity if settlement.modules else ""
        preparation = RunPlan(work, settlement.modules, notes, uncovered, sources, identity)
    if harnessed:
        _check_names(suites, harnessed)
        preparation = _joined(preparation, harnessed.plan(pools, selection, changed))
    if selection.only and pools and all(each == Work() for each in preparation.work.values()):
        raise InputError(f"--only {', '.join(selection.only)} matches no benchmark that these devices run")
    return preparation


def _suites(
    base: Tree | None, head: Tree, path: str, outside: Path | None, *, optional: bool
) -> tuple[list[Suite], list[str]]:
    """Head's and then base's, with what there is to say of them. An optional suite may be absent from both."""
    try:
        ours = read_suite(head, path, outside)
    except NotFoundError:
        if optional and not outside and not (base and base.read(path, limits.MANIFEST_BYTES)):
            return [], []
        raise
    if base is None:
        return [ours], []
    theirs, notes = _base_suite(base, ours, path, outside)
    return [ours, theirs], notes


def _coverage(
    sides: Sides, suites: Sequence[Suite], changed: Sequence[str], *, built_only: bool
) -> tuple[dict[str, list[str]], list[str]]:
    """What each of head's kernels reads, and the changed files under `watch` that no kernel does."""
    sources = {name: sorted(sides.head.sources(name, built_only)) for name in suites[0].manifest.kernels}
    read = {suites[0].name}.union(*sources.values())
    named = {path for name in sources for path in sides.head.sources(name, False)} if changed else set()
    if sides.base and changed:
        read.update(*(sides.base.sources(name, built_only) - named for name in sides.base.suite.manifest.kernels))
    watched = path_filter(glob for each in suites for glob in each.manifest.watch)
    return sources, sorted({path for path in changed if path not in read and (watched(path) or path in named)})


def _joined(kernels: RunPlan, harnesses: Plans) -> RunPlan:
    return replace(
        kernels,
        work={
            key: replace(work, measurements=(own := kernels.work[key]).measurements, results=own.results + work.results)
            for key, work in harnesses.work.items()
        },
        notes=kernels.notes + harnesses.notes,
        uncovered=sorted({*kernels.uncovered, *harnesses.triggering} - harnesses.covered),
        sources=kernels.sources | harnesses.sources,
        archives=harnesses.archives,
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


def _benchmarks(suites: Iterable[Suite]) -> Iterator[str]:
    for suite in suites:
        for name, kernel in suite.manifest.kernels.items():
            for case in (*kernel.cases, *(kernel.software_cases or ())):
                yield from (f"{name}/{variant}/{case_name(case)}" for variant in (DEFAULT, *kernel.variants))


def _check_names(suites: Sequence[Suite], harnessed: Harnessed) -> None:
    for suite in suites:
        if shared := suite.manifest.kernels.keys() & harnessed.harnesses.keys():
            raise InputError(f"{suite.name}: the kernel {min(shared)} has the name of a harness; rename one of them")


def _check_filters(globs: Sequence[str], suites: Sequence[Suite], harnessed: Harnessed | None) -> None:
    harnesses = [f"{name}/{DEFAULT}/*" for name in harnessed.harnesses] if harnessed else []
    for glob in globs:
        if (harnessed and harnessed.may_select(glob)) or any(map(benchmark_filter([glob]), _benchmarks(suites))):
            continue
        benchmarks = [*_benchmarks(suites), *harnesses]
        known = {BenchmarkName(benchmark).spellings[2 - min(glob.count("/"), 2)] for benchmark in benchmarks}
        hint = suggestion(glob, sorted(known)[:2000]) or (f"; the first is {benchmarks[0]}" if benchmarks else "")
        owners = [*(suite.name for suite in suites[:1]), *(["the harnesses"] if harnessed else [])]
        raise InputError(f"--only '{glob}' matches no benchmark of {' or '.join(owners)}{hint}")
