"""Which of base's benchmarks each of head's is judged against."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import TypeVar

from vkfarm.errors import InputError
from vkfarm.manifest.recipes import case_identity, case_name, cases
from vkfarm.manifest.schema import Case, Manifest
from vkfarm.model.benchmark import DEFAULT, BenchmarkName
from vkfarm.model.device import Pool
from vkfarm.model.faults import Fault
from vkfarm.sources.suite.kernel_case import Instance, KernelCase
from vkfarm.sources.suite.planner import SuitePlanner

Side = Instance | Fault | None
"""A benchmark in one revision: drafted, at fault, or not there."""

_Value = TypeVar("_Value")


@dataclass(frozen=True)
class Pair:
    benchmark: BenchmarkName
    head: Side
    base: Side
    threshold: float
    rules: Side = None
    """The draft whose check head must pass: base's, wherever base has the kernel."""
    new_variant: str = ""
    """Its name, where `base` is base's default for want of the same variant."""


def attempt(action: Callable[[], _Value], *, on_base: bool) -> _Value | Fault:
    """An error in base's manifest is not this change's doing, so it is only a fault of that benchmark."""
    try:
        return action()
    except Fault as fault:
        return type(fault)(str(fault))
    except InputError as error:
        if not on_base:
            raise
        return Fault(str(error))


def pairs(
    base: SuitePlanner | None, head: SuitePlanner, pool: Pool, wanted: Callable[[str], bool]
) -> Iterator[list[Pair]]:
    """The pairs of each kernel and case, `default` first."""
    ours = head.suite.manifest.kernels
    theirs = base.suite.manifest.kernels if base else {}
    for name in ours | theirs:
        new = {case_identity(case): case for case in cases(ours[name], pool.software)} if name in ours else {}
        old = {case_identity(case): case for case in cases(theirs[name], pool.software)} if name in theirs else {}
        variants = [DEFAULT, *((ours[name].variants if name in ours else {}) | (theirs[name].variants if old else {}))]
        alike = base is not None and _alike(base.suite.manifest, head.suite.manifest, name)
        for identity in new | old:
            case: Case = new.get(identity) or old.get(identity, {})
            names = {variant: BenchmarkName.of(name, variant, case_name(case)) for variant in variants}
            if chosen := {variant: benchmark for variant, benchmark in names.items() if wanted(benchmark)}:
                after = head.problem(name, case, pool) if identity in new else None
                before = after if alike else base.problem(name, case, pool) if base and name in theirs else None
                found = (_pair(each, variant, before, after, identity in old) for variant, each in chosen.items())
                yield [pair for pair in found if pair]


def _alike(base: Manifest, head: Manifest, kernel: str) -> bool:
    """Whether one draft serves both sides. As text, because `==` overlooks the variants' order and 1 against 1.0."""
    if kernel not in base.kernels or kernel not in head.kernels:
        return False
    before, after = (
        (each.threshold, each.software_threshold, each.kernels[kernel].model_dump_json(exclude_unset=True))
        for each in (base, head)
    )
    return before == after


def _draft(problem: KernelCase | None, variant: str, *, on_base: bool) -> Side:
    if problem is None or (variant != DEFAULT and variant not in problem.ways):
        return None
    draft = attempt(problem.default if variant == DEFAULT else lambda: problem.draft(variant), on_base=on_base)
    return None if isinstance(draft, Instance) and not draft.serves else draft


def _pair(
    benchmark: BenchmarkName, variant: str, before: KernelCase | None, after: KernelCase | None, old_case: bool
) -> Pair | None:
    head = _draft(after, variant, on_base=False)
    base = _draft(before, variant, on_base=True) if old_case else None
    judge = before or after
    if judge is None or (head is None and base is None):
        return None
    new_variant = ""
    if base is None and old_case and variant != DEFAULT:
        base = _draft(before, DEFAULT, on_base=True)
        new_variant = variant if base else ""
    rules = _rules(before, head.variant) if before and isinstance(head, Instance) else None
    owner = next((side.variant for side in (base, rules, head) if isinstance(side, Instance)), variant)
    return Pair(benchmark, head, base, judge.threshold(owner), rules, new_variant)


def _rules(before: KernelCase, variant: str) -> Side:
    """Base's draft of the variant that head runs, or else of its default, even for a case that base did not serve."""
    if variant in before.ways:
        return attempt(lambda: before.draft(variant), on_base=True)
    fallback = before.kernel.default or next(iter(before.ways))
    return attempt(lambda: before.default() or before.draft(fallback), on_base=True)
