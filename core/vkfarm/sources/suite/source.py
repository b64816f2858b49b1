"""A suite as a source of benchmarks."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Self

from vkfarm.errors import BenchmarkError, InputError, NotFoundError
from vkfarm.git.tree import Tree
from vkfarm.manifest.load import ExternalFile, Suite, read_suite
from vkfarm.manifest.recipes import case_name, cases, for_base
from vkfarm.model import limits
from vkfarm.model.benchmark import DEFAULT, BenchmarkName, benchmark_filter
from vkfarm.model.device import Pool
from vkfarm.shaders.compiler import Compiler
from vkfarm.sources.base import BenchmarkSource, PlanRequest, SourcePlan
from vkfarm.sources.suite.pairing import pairs
from vkfarm.sources.suite.planner import SuitePlanner
from vkfarm.sources.suite.work import Sides, WorkBuilder
from vkfarm.util.globs import path_filter


class SuiteSource(BenchmarkSource):
    noun = "kernel"

    def __init__(self, sides: Sides, compiler: Compiler, notes: Sequence[str] = ()) -> None:
        self._sides, self._compiler, self._notes = sides, compiler, notes
        self._suites = [planner.suite for planner in (sides.head, sides.base) if planner]

    @classmethod
    def read(
        cls,
        base: Tree | None,
        head: Tree,
        path: str,
        external: ExternalFile | None,
        compiler: Compiler,
        *,
        optional: bool,
    ) -> Self | None:
        """Read both sides' manifests. An optional suite may have no kernels, and is None if neither side has it."""
        try:
            head_suite = read_suite(head, path, external)
        except NotFoundError:
            if optional and not (base and base.read(path, limits.MANIFEST_BYTES)):
                return None
            raise
        base_planner, notes = None, list[str]()
        if base:
            base_suite, notes = _base_suite(base, head_suite, path, external)
            base_planner = SuitePlanner(base_suite, compiler)
        sides = Sides(base_planner, SuitePlanner(head_suite, compiler), shared=bool(notes or external))
        source = cls(sides, compiler, notes)
        if not optional and not source.kernels:
            raise InputError(f"{source.title}: there are no kernels; each is a table such as [kernels.gemm]")
        return source

    @property
    def title(self) -> str:
        return self._sides.head.suite.name

    @property
    def kernels(self) -> set[str]:
        return {name for suite in self._suites for name in suite.manifest.kernels}

    def benchmarks(self) -> Iterator[BenchmarkName]:
        for suite in self._suites:
            for name, kernel in suite.manifest.kernels.items():
                for case in (*kernel.cases, *(kernel.software_cases or ())):
                    for variant in (DEFAULT, *kernel.variants):
                        yield BenchmarkName.of(name, variant, case_name(case))

    def watches(self, changed: Sequence[str]) -> bool:
        head = self._sides.head
        named = {path for name in head.suite.manifest.kernels for path in head.paths_read(name, built_only=False)}
        watched = path_filter(head.suite.manifest.watch)
        return any(path in named or watched(path) for path in changed)

    def plan(self, request: PlanRequest) -> SourcePlan:
        sides, wanted = self._sides, benchmark_filter(request.selection.only)
        builder = WorkBuilder(sides, request.selection, request.ranking)
        work = {
            pool.key: builder.work(pairs(sides.base, sides.head, pool, wanted), partial(request.fleet.owes_check, pool))
            for pool in request.pools
        }
        built_only = bool(request.pools) and not request.selection.only
        paths = {name: sorted(sides.head.paths_read(name, built_only)) for name in sides.head.suite.manifest.kernels}
        return SourcePlan(
            work,
            modules=builder.modules,
            notes=[*self._notes, *sorted(sides.head.warnings)],
            paths=paths,
            uncovered=self._uncovered(request.changed, paths, built_only) if request.changed else set(),
            compiler=self._compiler.identity if builder.modules else "",
        )

    def _uncovered(self, changed: Sequence[str], paths: dict[str, list[str]], built_only: bool) -> set[str]:
        """Return the changed files that no kernel reads, among those that a manifest watches or names."""
        base, head = self._sides.base, self._sides.head
        read = {self.title}.union(*paths.values())
        named = {path for name in paths for path in head.paths_read(name, built_only=False)}
        if base:
            read.update(*(base.paths_read(name, built_only) - named for name in base.suite.manifest.kernels))
        watched = path_filter(glob for suite in self._suites for glob in suite.manifest.watch)
        return {path for path in changed if path not in read and (watched(path) or path in named)}

    def plan_digest(self, pool: Pool, benchmark: BenchmarkName) -> str:
        planner = self._sides.head
        with suppress(BenchmarkError, InputError):
            for case in cases(planner.kernel(benchmark.kernel), pool.software):
                if case_name(case) == benchmark.case:
                    instance = planner.instance(benchmark.kernel, benchmark.variant, case, pool)
                    planner.start(instance)
                    return planner.finish(instance, instance.layout).digest
        return ""


def _base_suite(base: Tree, head: Suite, path: str, external: ExternalFile | None) -> tuple[Suite, list[str]]:
    """Return base's suite, or else head's manifest over base's files with a note that says why."""
    borrowed = replace(head, tree=base, manifest=for_base(head.manifest))
    try:
        return borrowed if external else read_suite(base, path, like=head), []
    except NotFoundError:
        base.read(head.name, 0)  # An unknown commit is an error, unlike a commit without a manifest.
        return borrowed, [f"Base has no {head.name}, so it uses head's."]
    except InputError as error:
        return borrowed, [f"Base's manifest cannot be read, so it uses head's. {error}"]
