"""A tuning is made of studies. This module says which they are, and which tuner drives each."""

import itertools
from collections.abc import Iterator, Sequence
from typing import Any, Protocol

from vkfarm.errors import InputError
from vkfarm.manifest.load import Suite
from vkfarm.manifest.overrides import device_condition
from vkfarm.manifest.recipes import case_identity, case_name, cases
from vkfarm.manifest.schema import Case, Kernel
from vkfarm.model.benchmark import DEFAULT, BenchmarkName, benchmark_filter
from vkfarm.model.device import Pool
from vkfarm.model.result import Result
from vkfarm.model.run import TuneRequest
from vkfarm.shaders.compiler import Compiler
from vkfarm.tuning.rules.tuner import FEWEST_CASES, RuleTuner
from vkfarm.tuning.screening import Recall, TrialBatch
from vkfarm.tuning.study import AnyStudy, CaseTrials, RuleStudy, Screening, Study
from vkfarm.tuning.tuner import Tuner
from vkfarm.util.text import count, listed

MOST_CASES = 1000


class AnyTuner(Protocol):
    """A tuner takes the study that it was made for, in its latest state."""

    def ask(self, study: Any, recall: Recall) -> tuple[AnyStudy, TrialBatch | None]: ...

    def tell(self, study: Any, results: Sequence[Result]) -> tuple[AnyStudy, dict[str, Screening]]: ...


def tuner_for(suite: Suite, compiler: Compiler, request: TuneRequest, study: AnyStudy) -> AnyTuner:
    if isinstance(study, RuleStudy):
        return RuleTuner(suite, compiler, request, study)
    return Tuner(suite, compiler, request, study)


def new_studies(suite: Suite, pools: Sequence[Pool], request: TuneRequest) -> list[AnyStudy]:
    """Return a study for each pool and each tunable case that `--only` selects, or with `--rule` each such kernel."""
    kernels = {name: kernel for name, kernel in suite.manifest.kernels.items() if kernel.tune_tables}
    if not kernels:
        raise InputError(f"{suite.name}: no kernel has a `tune` table, such as tune.parameters = {{ TILE = [8, 16] }}")
    selector = _Selector(request.selection.only)
    found: list[AnyStudy] = []
    total = 0
    for pool, (name, kernel) in itertools.product(pools, kernels.items()):
        where = device_condition(pool, pools)
        offered = _rule_cases(kernel, pool) if request.rule else cases(kernel, pool.software)
        selected = [(case, variants) for case in offered if (variants := selector.variants(name, kernel, case))]
        total += len(selected)
        if request.rule:
            found += _rule_studies(name, pool, where, selected)
        else:
            found += (
                Study(kernel=name, case=case, pool=pool, where=where, variants=() if DEFAULT in variants else variants)
                for case, variants in selected
            )
    if selector.unused:
        raise InputError(
            f"--only '{selector.unused[0]}' matches no case that these devices can tune; "
            f"the kernels with a `tune` table are {listed(list(kernels), 10)}"
        )
    if total > MOST_CASES:
        raise InputError(f"{total:,} cases to tune pass the limit of {MOST_CASES:,}: choose some with --only")
    return found


class _Selector:
    def __init__(self, only: Sequence[str]) -> None:
        self._filters = {glob: benchmark_filter([glob]) for glob in only}
        self.unused = list(self._filters)

    def variants(self, name: str, kernel: Kernel, case: Case) -> tuple[str, ...]:
        """Return which of `default` and the tunable variants the globs select for this case."""
        selected: dict[str, None] = {} if self._filters else {DEFAULT: None}
        for variant in (DEFAULT, *(table.variant or DEFAULT for table in kernel.tune_tables)):
            benchmark = BenchmarkName.of(name, variant, case_name(case))
            if globs := [glob for glob, selects in self._filters.items() if selects(benchmark)]:
                selected[variant] = None
                self.unused = [glob for glob in self.unused if glob not in globs]
        return tuple(selected)


def _rule_cases(kernel: Kernel, pool: Pool) -> list[Case]:
    if pool.software and kernel.software_cases is not None:
        return kernel.software_cases
    return list(
        {
            case_identity(case): case
            for case in (*kernel.cases, *kernel.rule.cases, *kernel.rule.shortlist_cases)
            if case
        }.values()
    )


def _rule_studies(
    name: str, pool: Pool, where: str, selected: Sequence[tuple[Case, tuple[str, ...]]]
) -> Iterator[RuleStudy]:
    """Yield one rule for `default` where that is selected, and otherwise one for each selected variant."""
    named = dict.fromkeys(variant for _, variants in selected for variant in variants)
    for variant in [DEFAULT] if DEFAULT in named else named:
        own = tuple(CaseTrials(case=case) for case, variants in selected if variant in variants)
        study = RuleStudy(kernel=name, variant=variant, pool=pool, where=where, cases=own)
        remark = f"a rule needs {count(FEWEST_CASES, 'case')} or more: list further ones in `rule.cases`"
        yield study if len(own) >= FEWEST_CASES else study.ended("stopped", remark)
