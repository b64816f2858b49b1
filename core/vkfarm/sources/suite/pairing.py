"""Pairing decides which of base's benchmarks each of head's is judged against."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import TypeVar

from vkfarm.errors import BenchmarkError, InputError
from vkfarm.git.tree import IgnoredFileError
from vkfarm.manifest.recipes import case_identity, case_name, cases
from vkfarm.manifest.schema import Case, Manifest
from vkfarm.model.benchmark import DEFAULT, BenchmarkName
from vkfarm.model.device import Pool
from vkfarm.sources.suite.kernel_case import Instance, KernelCase
from vkfarm.sources.suite.planner import SuitePlanner

SideInstance = Instance | BenchmarkError | None
"""A benchmark in one revision is an instance, has a fault, or is not there."""

_Value = TypeVar("_Value")


@dataclass(frozen=True)
class Pair:
    benchmark: BenchmarkName
    head: SideInstance
    base: SideInstance
    threshold: float
    check_from: SideInstance = None
    """The instance whose check head must pass. It is base's wherever base has the kernel."""
    new_variant: str = ""
    """The name of a variant that base lacks, in which case `base` is base's default."""
    head_threshold: float = 0.0
    """The threshold that holds once head is the base."""


def attempt(action: Callable[[], _Value], *, on_base: bool) -> _Value | BenchmarkError:
    """Return the action's result or its fault. An error in base's manifest is only a fault of that benchmark."""
    try:
        return action()
    except BenchmarkError as fault:
        return type(fault)(str(fault))
    except InputError as error:
        if not on_base or isinstance(error, IgnoredFileError):
            raise
        return BenchmarkError(str(error))


def pairs(
    base: SuitePlanner | None, head: SuitePlanner, pool: Pool, wanted: Callable[[str], bool]
) -> Iterator[list[Pair]]:
    """Yield the pairs of each kernel and case, `default` first."""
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
                after = head.kernel_case(name, case, pool) if identity in new else None
                before = after if alike else base.kernel_case(name, case, pool) if base and name in theirs else None
                found = (
                    _pair(benchmark, variant, before, after, identity in old) for variant, benchmark in chosen.items()
                )
                yield [pair for pair in found if pair]


def _alike(base: Manifest, head: Manifest, kernel: str) -> bool:
    """Return whether one instance serves both sides. It compares text, since `==` overlooks order and 1 against 1.0."""
    if kernel not in base.kernels or kernel not in head.kernels:
        return False
    before, after = (
        (manifest.threshold, manifest.software_threshold, manifest.kernels[kernel].model_dump_json(exclude_unset=True))
        for manifest in (base, head)
    )
    return before == after


def _instance(kernel_case: KernelCase | None, variant: str, *, on_base: bool) -> SideInstance:
    if kernel_case is None or (variant != DEFAULT and variant not in kernel_case.variants):
        return None
    instance = attempt(
        kernel_case.default if variant == DEFAULT else lambda: kernel_case.instance(variant), on_base=on_base
    )
    return None if isinstance(instance, Instance) and not instance.serves else instance


def _pair(
    benchmark: BenchmarkName, variant: str, before: KernelCase | None, after: KernelCase | None, old_case: bool
) -> Pair | None:
    head = _instance(after, variant, on_base=False)
    base = _instance(before, variant, on_base=True) if old_case else None
    judge = before or after
    if judge is None or (head is None and base is None):
        return None
    new_variant = ""
    if base is None and old_case and variant != DEFAULT:
        base = _instance(before, DEFAULT, on_base=True)
        new_variant = variant if base else ""
    check_from = _check_from(before, head.variant) if before and isinstance(head, Instance) else None
    owner = next((side.variant for side in (base, check_from, head) if isinstance(side, Instance)), variant)
    head_threshold = after.threshold(head.variant) if after and isinstance(head, Instance) else 0.0
    return Pair(benchmark, head, base, judge.threshold(owner), check_from, new_variant, head_threshold)


def _check_from(before: KernelCase, variant: str) -> SideInstance:
    """Return base's instance of the variant that head runs, or else of its default, whether or not it serves."""
    if variant in before.variants:
        return attempt(lambda: before.instance(variant), on_base=True)
    fallback = before.kernel.default or next(iter(before.variants))
    return attempt(lambda: before.default() or before.instance(fallback), on_base=True)
