"""Both kinds of study measure a case in the same way: configurations beside the default, and then a confirmation."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import TypeVar

from vkfarm.errors import BenchmarkError, InputError, UnsupportedError
from vkfarm.manifest.recipes import case_name
from vkfarm.model.benchmark import DEFAULT, BenchmarkName
from vkfarm.model.device import Pool
from vkfarm.model.job import Arm, Measurement
from vkfarm.model.plan import Scalar
from vkfarm.model.result import Result, Verdict
from vkfarm.sources.suite.kernel_case import Instance
from vkfarm.sources.suite.planner import CompiledPlan, SuitePlanner
from vkfarm.tuning.study import CaseTrials, Choice, Screening, Trial
from vkfarm.util.text import shortened

NO_ANSWER = "the device gave no answer"
SCREENING_REPLICATES = 1
"""Making pipelines is most of a trial's cost, and one replicate's bias is far below what screening must tell apart."""

Recall = Callable[[Sequence[str]], Mapping[str, Screening]]
"""This returns the cached screenings of those of these plans that have one on the study's pool."""
_Case = TypeVar("_Case", bound=CaseTrials)


@dataclass(frozen=True)
class TrialBatch:
    measurements: tuple[Measurement, ...]
    """Each is of another case."""
    modules: dict[str, bytes]
    comparisons: int = 1
    """The study confirms so many cases in all."""


class Screener:
    """A screener plans the measurements of one case. `baseline` is the variant that it treats as the default."""

    def __init__(
        self, planner: SuitePlanner, kernel: str, case: Mapping[str, Scalar], pool: Pool, baseline: str = DEFAULT
    ) -> None:
        self._planner, self._kernel, self._case, self._pool, self._baseline = planner, kernel, case, pool, baseline

    @cached_property
    def default(self) -> CompiledPlan:
        return self.default_of(self._planner)

    def default_of(self, planner: SuitePlanner) -> CompiledPlan:
        return planner.plan(self._kernel, self._baseline, self._case, self._pool)

    def instance(self, choice: Choice) -> Instance:
        kernel_case = self._planner.kernel_case(self._kernel, self._case, self._pool, choice.configuration)
        instance = kernel_case.default() if choice.variant == DEFAULT else kernel_case.instance(choice.variant)
        if instance is None:
            raise UnsupportedError(f"no variant serves {case_name(self._case)} on {self._pool.label}")
        return instance

    def plan(self, choice: Choice) -> CompiledPlan:
        """Return the choice's plan, or raise BenchmarkError if it does not build or fit the device."""
        return self._planner.plan(self._kernel, choice.variant, self._case, self._pool, choice.configuration)

    @cached_property
    def threshold(self) -> float:
        instance = self.instance(Choice(variant=self._baseline, configuration={}))
        return instance.kernel_case.threshold(instance.variant)

    def screen(self, known: _Case, choices: Sequence[Choice], recall: Recall) -> tuple[_Case, TrialBatch | None]:
        """Return the case with these further trials, and a batch for those that need measuring."""
        outcomes = self._plans(choices)
        cached = recall([outcome.digest for outcome in outcomes if isinstance(outcome, CompiledPlan)])
        screenings = {**cached, **{trial.plan: trial.screening for trial in known.trials}}
        trials, arms = [], {}
        for choice, outcome in zip(choices, outcomes, strict=True):
            if isinstance(outcome, Screening):
                trials.append(Trial(**dict(choice), screening=outcome))
                continue
            plan = outcome.digest
            trials.append(Trial(**dict(choice), plan=plan, screening=screenings.get(plan), cached=plan in cached))
            if plan not in screenings:
                arms[plan] = choice, outcome
        batch = self.ranking(list(arms.values()), SCREENING_REPLICATES) if arms else None
        return known.updated(trials=(*known.trials, *trials)), batch

    def ranking(self, entries: Sequence[tuple[Choice, CompiledPlan]], replicates: int | None = None) -> TrialBatch:
        """Return a batch that ranks the entries. The default comes first, since the others are compared with it."""
        arms = [self._arm(DEFAULT, self.default)]
        arms += [self._arm(_label(choice), plan) for choice, plan in entries if plan.digest != self.default.digest]
        measurement = Measurement(arms=tuple(arms), threshold=self.threshold, replicates=replicates)
        return TrialBatch((measurement,), _modules(self.default, *(plan for _, plan in entries)))

    def comparison(self, planned: CompiledPlan) -> TrialBatch:
        """Return a batch that compares a plan with the default by the ordinary paired rule."""
        measurement = Measurement(
            base=self.default.plan, arms=(self._arm("tuning", planned),), threshold=self.threshold
        )
        return TrialBatch((measurement,), _modules(self.default, planned))

    def _plans(self, choices: Sequence[Choice]) -> list[CompiledPlan | Screening]:
        """Return each choice's plan, or why it has none. Their builds run side by side."""
        for choice in choices:
            with suppress(BenchmarkError, InputError):
                self._planner.start(self.instance(choice))
        outcomes: list[CompiledPlan | Screening] = []
        for choice in choices:
            try:
                outcomes.append(self.plan(choice))
            except (BenchmarkError, InputError) as fault:
                verdict = Verdict.UNSUPPORTED if isinstance(fault, UnsupportedError) else Verdict.FAILED
                outcomes.append(Screening(verdict=verdict, detail=shortened(str(fault), 300)))
        return outcomes

    def _arm(self, label: str, planned: CompiledPlan) -> Arm:
        benchmark = BenchmarkName.of(self._kernel, label, case_name(self._case))
        return Arm(benchmarks=(benchmark,), plan=planned.plan, flops=planned.flops, bytes=planned.bytes)


def ranked(known: _Case, results: Sequence[Result]) -> tuple[_Case, dict[str, Screening], str]:
    """Return the case after a ranking, what that showed of each plan, and why the case cannot go on, if so."""
    default = next((result for result in results if result.benchmark.is_default), None)
    if default is None:
        return known, {}, NO_ANSWER
    if default.head_us is None:
        return known, {}, f"the default is {default.verdict}: {default.detail}"
    # `undecided` in a ranking means that the device could not be used, which says nothing of the plan.
    found = {
        result.head_plan: _screening(result, known.default, default.head_us)
        for result in results
        if result.head_plan and result.verdict != Verdict.UNDECIDED
    }
    trials = tuple(trial if trial.screening else screened(trial, found) for trial in known.trials)
    fault = "" if all(trial.screening for trial in trials) else NO_ANSWER
    return known.updated(default_us=default.head_us, trials=trials), found, fault


def screened(trial: Trial, found: Mapping[str, Screening]) -> Trial:
    return trial.model_copy(update={"screening": found.get(trial.plan)})


def to_cache(known: CaseTrials, found: Mapping[str, Screening]) -> dict[str, Screening]:
    """Return the screenings of trials, which leaves out the default unless it was tried too."""
    return {trial.plan: found[trial.plan] for trial in known.trials if trial.plan in found}


def confirmed(known: _Case, result: Result) -> _Case:
    confirmation = result.model_copy(update={"samples": ()})
    return known.updated(confirmation=confirmation, default_us=result.base_us or known.default_us)


def _label(choice: Choice) -> str:
    settings = ",".join(f"{name}={value!r}" for name, value in choice.configuration.items())
    return f"{choice.variant}({settings})".replace("/", "%2F")


def _modules(*plans: CompiledPlan) -> dict[str, bytes]:
    return {digest: code for compiled in plans for digest, code in compiled.modules.items()}


def _screening(result: Result, anchor: str, anchor_us: float) -> Screening:
    if result.head_us is None:
        return Screening(verdict=result.verdict, detail=shortened(result.detail, 300))
    return Screening(verdict=Verdict.NEW, change=result.change or 0.0, anchor=anchor, anchor_us=anchor_us)
