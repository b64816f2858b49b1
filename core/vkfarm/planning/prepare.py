"""Planning asks each source of a run for its work, and joins the answers."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations
from typing import Literal

from vkfarm.errors import InputError
from vkfarm.model.device import Pool
from vkfarm.model.run import Selection
from vkfarm.planning.inputs import RunInputs
from vkfarm.shaders.compiler import Compiler
from vkfarm.sources.base import BenchmarkSource, FleetView, PlanRequest, SourcePlan, Work
from vkfarm.util.text import suggestion


@dataclass(frozen=True)
class RunPlan:
    work: dict[str, Work]
    """Each pool's work, by the pool's key."""
    comparisons: int
    """The number of comparisons over all pools, which share one error rate."""
    modules: dict[str, bytes]
    """The SPIR-V that the jobs need, by digest."""
    archives: dict[str, bytes]
    """The source archives that the jobs need, by digest."""
    notes: list[str]
    uncovered: list[str]
    """The changed files that some source watches and none measures."""
    paths: dict[str, list[str]]
    """The files that each of head's kernels reads."""
    compiler: str
    """The version of the compiler, if anything had to be compiled."""


def prepare(
    inputs: RunInputs,
    pools: Sequence[Pool],
    selection: Selection,
    kind: Literal["compare", "bench"] = "compare",
    *,
    compiler: Compiler | None = None,
    fleet: FleetView | None = None,
) -> RunPlan:
    """Return the plan of a run on these pools. The inputs of a `bench` run have no base."""
    request = PlanRequest(pools, selection, inputs.changed, ranking=kind == "bench", fleet=fleet or FleetView())
    with compiler or Compiler() as compiler:
        sources = inputs.sources(compiler)
        _check_filters(selection.only, sources)
        _check_names(sources)
        plan = _joined([source.plan(request) for source in sources], pools, inputs.notes)
    if selection.only and pools and not any(work.expected_results for work in plan.work.values()):
        raise InputError(f"--only {', '.join(selection.only)} matches no benchmark that these devices run")
    return plan


def _joined(parts: Sequence[SourcePlan], pools: Sequence[Pool], notes: Sequence[str]) -> RunPlan:
    comparisons = sum(job.own_comparisons for part in parts for work in part.work.values() for job in work.jobs)

    def work_of(pool: Pool) -> Work:
        shares = [part.work[pool.key] for part in parts]
        jobs = [job.model_copy(update={"comparisons": comparisons}) for share in shares for job in share.jobs]
        return Work(jobs, [result for share in shares for result in share.results])

    covered = {path for part in parts for path in part.covered}
    return RunPlan(
        work={pool.key: work_of(pool) for pool in pools},
        comparisons=comparisons,
        modules={digest: code for part in parts for digest, code in part.modules.items()},
        archives={digest: archive for part in parts for digest, archive in part.archives.items()},
        notes=[*notes, *(note for part in parts for note in part.notes)],
        uncovered=sorted({path for part in parts for path in part.uncovered} - covered),
        paths={kernel: paths for part in parts for kernel, paths in part.paths.items()},
        compiler="; ".join(part.compiler for part in parts if part.compiler),
    )


def _check_names(sources: Sequence[BenchmarkSource]) -> None:
    for first, second in combinations(sources, 2):
        if shared := set(first.kernels).intersection(second.kernels):
            clash = f"the {first.noun} {min(shared)} has the name of a {second.noun}"
            raise InputError(f"{first.title}: {clash}; rename one of them")


def _check_filters(globs: Sequence[str], sources: Sequence[BenchmarkSource]) -> None:
    for glob in globs:
        if any(source.may_select(glob) for source in sources):
            continue
        benchmarks = [benchmark for source in sources for benchmark in source.benchmarks()]
        known = {benchmark.spellings[2 - min(glob.count("/"), 2)] for benchmark in benchmarks}
        hint = suggestion(glob, sorted(known)[:2000]) or (f"; the first is {benchmarks[0]}" if benchmarks else "")
        owners = " or ".join(source.title for source in sources)
        raise InputError(f"--only '{glob}' matches no benchmark of {owners}{hint}")
