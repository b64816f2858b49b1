"""The override that makes a manifest select a tuned configuration. `manifest.overrides` writes it as text."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

from vkfarm.errors import BenchmarkError, InputError
from vkfarm.manifest.load import Suite
from vkfarm.manifest.overrides import accepts_table, as_list_entry, as_table, kernel_path
from vkfarm.manifest.schema import KernelOverride
from vkfarm.model.benchmark import DEFAULT
from vkfarm.model.plan import Scalar
from vkfarm.sources.suite.planner import SuitePlanner
from vkfarm.tuning.study import AT_THE_END, Configuration, Study


def override_for(planner: SuitePlanner, study: Study, configuration: Configuration) -> KernelOverride:
    """Return the configuration as an override. It comes last, so it repeats those that its parameters trigger."""
    plain, tuned = (
        planner.kernel_case(study.kernel, study.case, study.pool, given).instance(study.variant)
        for given in ({}, configuration)
    )
    matched = [
        override
        for override in tuned.resolved.overrides
        if id(override) in tuned.matched and tuned.matched != plain.matched
    ]
    return KernelOverride(
        when=" and ".join([study.where, *_case_terms(planner, study)]),
        variant=study.variant or None,
        parameters={name: value for override in matched for name, value in override.parameters.items()} | configuration,
        defines={name: value for override in matched for name, value in override.defines.items()},
    )


def _case_terms(planner: SuitePlanner, study: Study) -> Iterator[str]:
    """Yield a condition for each name that some case sets and that has a value in every case."""
    kernel = planner.kernel(study.kernel)
    cases = [study.case, *kernel.all_cases]
    for name in dict.fromkeys(name for case in cases for name in case):
        with suppress(BenchmarkError, InputError):
            own, *_ = [_value(planner, study, case, name) for case in cases]
            yield f"{name} == {own!r}" if not isinstance(own, bool) else f"{name} == {int(own)}"


def _value(planner: SuitePlanner, study: Study, case: Mapping[str, Scalar], name: str) -> Scalar:
    if name in case:
        return case[name]
    instance = planner.kernel_case(study.kernel, case, study.pool).instance(study.variant)
    with instance.located():
        return instance.scope.value(name, "cases")


def with_overrides(suite: Suite, kernel: str, variant: str, added: Sequence[KernelOverride]) -> Suite:
    """Return the suite with the overrides pasted in: as the kernel's for `default`, or else as the variant's."""
    table = suite.manifest.kernels[kernel]
    if variant == DEFAULT:
        table = table.model_copy(update={"overrides": [*table.overrides, *added]})
    else:
        own = table.variants[variant].model_copy(update={"overrides": [*table.variants[variant].overrides, *added]})
        table = table.model_copy(update={"variants": table.variants | {variant: own}})
    kernels = suite.manifest.kernels | {kernel: table}
    return replace(suite, manifest=suite.manifest.model_copy(update={"kernels": kernels}))


class OverrideText(NamedTuple):
    override: str
    place: str
    in_list: bool


def as_toml(manifest: str, kernel: str, variant: str, added: Sequence[KernelOverride]) -> OverrideText:
    """Return the overrides as tables, or as entries for an inline list."""
    keys = [override.model_dump(exclude_defaults=True) for override in added]
    if accepts_table(manifest, kernel, variant):
        return OverrideText("\n\n".join(as_table(kernel, override, variant) for override in keys), AT_THE_END, False)
    place = f"the end of the list `overrides = [...]` in [{kernel_path(kernel, variant)}], after a comma"
    return OverrideText("\n".join(map(as_list_entry, keys)), place, True)
