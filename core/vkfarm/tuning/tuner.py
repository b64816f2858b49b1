"""The tuner takes a study through its stages: batches to screen, a final among the best, and a confirmation."""

import itertools
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property

from vkfarm.errors import BenchmarkError, InputError, UnsupportedError
from vkfarm.manifest.load import Suite
from vkfarm.manifest.overrides import device_condition
from vkfarm.manifest.recipes import case_name, cases
from vkfarm.model.benchmark import DEFAULT, BenchmarkName, benchmark_filter
from vkfarm.model.device import Pool
from vkfarm.model.job import Arm, Measurement
from vkfarm.model.result import Result, Verdict
from vkfarm.model.run import TuneRequest
from vkfarm.shaders.compiler import Compiler
from vkfarm.sources.suite.planner import CompiledPlan, SuitePlanner
from vkfarm.tuning import optimizer, overrides
from vkfarm.tuning.space import Space
from vkfarm.tuning.study import Configuration, Screening, Study, Trial
from vkfarm.util.text import listed, shortened

NO_ANSWER = "the device gave no answer"
MOST_STUDIES = 1000
FINALISTS = 5
WITHIN_REACH = 1.5
"""A finalist takes at most this many times as long as the best."""
SCREENING_REPLICATES = 1
"""Making pipelines is most of a trial's cost, and one replicate's bias is far below what screening must tell apart."""

Recall = Callable[[Sequence[str]], Mapping[str, Screening]]
"""This returns the cached screenings of those of these plans that have one on the study's pool."""


@dataclass(frozen=True)
class TrialBatch:
    measurement: Measurement
    modules: dict[str, bytes]


def new_studies(suite: Suite, pools: Sequence[Pool], only: Sequence[str]) -> list[Study]:
    """Return a study for each pool and each tunable case that `--only` selects."""
    tables = {name: kernel.tune for name, kernel in suite.manifest.kernels.items() if kernel.tune}
    if not tables:
        raise InputError(f"{suite.name}: no kernel has a `tune` table, such as tune.parameters = {{ TILE = [8, 16] }}")
    found, used = [], set()
    for pool, (name, table) in itertools.product(pools, tables.items()):
        for case in cases(suite.manifest.kernels[name], pool.software):
            benchmarks = [
                BenchmarkName.of(name, variant, case_name(case)) for variant in (DEFAULT, table.variant or DEFAULT)
            ]
            globs = {glob for glob in only if any(map(benchmark_filter([glob]), benchmarks))}
            used |= globs
            if globs or not only:
                found.append(Study(kernel=name, case=case, pool=pool, where=device_condition(pool, pools)))
    if unused := [glob for glob in only if glob not in used]:
        raise InputError(
            f"--only '{unused[0]}' matches no case that these devices can tune; "
            f"the kernels with a `tune` table are {listed(list(tables), 10)}"
        )
    if len(found) > MOST_STUDIES:
        raise InputError(f"{len(found):,} cases to tune pass the limit of {MOST_STUDIES:,}: choose some with --only")
    return found


class Tuner:
    """A tuner drives one study by `ask` and `tell`. All state is in the study, so a new tuner can carry on."""

    def __init__(self, suite: Suite, compiler: Compiler, request: TuneRequest, study: Study) -> None:
        self._planner = SuitePlanner(suite, compiler)
        self._compiler, self._request = compiler, request
        self._subject = study.kernel, study.case, study.pool
        self._optimizer: optimizer.Optimizer | None = None

    def ask(self, study: Study, recall: Recall) -> tuple[Study, TrialBatch | None]:
        """Return the study and the next batch to measure. There is no batch once the study is finished."""
        study = self._begin(study) if study.stage == "new" else study
        while study.stage == "screening":
            study, batch = self._screen(study, recall)
            if batch:
                return study, batch
        if study.stage == "final":
            return study, self._ranking(
                study, [(trial, self._space.plan(trial.configuration)) for trial in study.finalists]
            )
        return self._confirm(study) if study.stage == "confirming" else (study, None)

    @staticmethod
    def tell(study: Study, results: Sequence[Result]) -> tuple[Study, dict[str, Screening]]:
        """Return the study after the results of its batch, and the screenings to cache, by their plans' digests."""
        if study.stage == "confirming":
            return _confirmed(study, results), {}
        default = next((result for result in results if result.benchmark.is_default), None)
        if default is None:
            return study.ended("stopped", NO_ANSWER), {}
        if default.head_us is None:
            return study.ended("stopped", f"the default is {default.verdict}: {default.detail}"), {}
        study = study.updated(default_us=default.head_us)
        # `undecided` in a ranking means that the device could not be used, which says nothing of the plan.
        found = {
            result.head_plan: _screening(result, study.default, default.head_us)
            for result in results
            if result.head_plan and result.verdict != Verdict.UNDECIDED
        }
        if study.stage == "final":
            return _after_final(study, found), {
                plan: screening for plan, screening in found.items() if screening.change is None
            }
        study = study.updated(
            trials=tuple(trial if trial.screening else _screened(trial, found) for trial in study.trials)
        )
        if not all(trial.screening for trial in study.trials):
            study = study.ended("stopped", NO_ANSWER)
        return study, {trial.plan: found[trial.plan] for trial in study.trials if trial.plan in found}

    @cached_property
    def _space(self) -> Space:
        return Space(self._planner, *self._subject)

    @cached_property
    def _default(self) -> CompiledPlan:
        return self._default_of(self._planner)

    def _default_of(self, planner: SuitePlanner) -> CompiledPlan:
        kernel, case, pool = self._subject
        return planner.plan(kernel, DEFAULT, case, pool)

    def _begin(self, study: Study) -> Study:
        try:
            variant = self._space.variant
            allowed, sampled = self._space.candidates()
        except UnsupportedError as fault:
            return study.ended("done", str(fault))
        except BenchmarkError as fault:  # Such as a constraint that divides by `cores`, where a driver gives none.
            return study.ended("stopped", str(fault))
        try:
            default = self._default.digest
        except BenchmarkError as fault:
            return study.ended("stopped", f"the default cannot run, so nothing can be timed against it: {fault}")
        if not allowed:
            return study.ended("stopped", "no configuration meets the constraints")
        remarks = (f"the search chose among a random {len(allowed):,} of the configurations",) if sampled else ()
        return study.updated(stage="screening", variant=variant, default=default, allowed=allowed, remarks=remarks)

    def _screen(self, study: Study, recall: Recall) -> tuple[Study, TrialBatch | None]:
        if not (proposals := self._proposals(study)):
            return _after_screening(study), None
        outcomes = self._plans(study, proposals)
        digests = [outcome.digest for outcome in outcomes if isinstance(outcome, CompiledPlan)]
        cached = {} if self._request.fresh else recall(digests)
        known = {**cached, **{trial.plan: trial.screening for trial in study.trials}}
        trials, arms = [], {}
        for configuration, outcome in zip(proposals, outcomes, strict=True):
            if isinstance(outcome, Screening):
                trials.append(Trial(configuration=configuration, screening=outcome))
                continue
            plan = outcome.digest
            trials.append(
                Trial(configuration=configuration, plan=plan, screening=known.get(plan), cached=plan in cached)
            )
            if plan not in known:
                arms[plan] = trials[-1], outcome
        study = study.updated(trials=(*study.trials, *trials))
        return study, self._ranking(study, list(arms.values()), SCREENING_REPLICATES) if arms else None

    def _proposals(self, study: Study) -> list[Configuration]:
        if (count := min(optimizer.BATCH, self._request.budget - len(study.trials))) <= 0:
            return []
        self._optimizer = self._optimizer or optimizer.Optimizer(
            [self._space.configuration_at(place) for place in study.allowed]
        )
        trials = [
            optimizer.Evaluation(trial.configuration, us) for trial, us in zip(study.trials, study.times(), strict=True)
        ]
        return [dict(configuration) for configuration in self._optimizer.propose(trials, count)]

    def _plans(self, study: Study, configurations: Sequence[Configuration]) -> list[CompiledPlan | Screening]:
        """Return each configuration's plan, or why it has none. Their builds run side by side."""
        for configuration in configurations:
            with suppress(BenchmarkError, InputError):
                self._planner.start(self._planner.kernel_case(*self._subject, configuration).instance(study.variant))
        outcomes: list[CompiledPlan | Screening] = []
        for configuration in configurations:
            try:
                outcomes.append(self._space.plan(configuration))
            except (BenchmarkError, InputError) as fault:
                verdict = Verdict.UNSUPPORTED if isinstance(fault, UnsupportedError) else Verdict.FAILED
                outcomes.append(Screening(verdict=verdict, detail=shortened(str(fault), 300)))
        return outcomes

    def _ranking(
        self, study: Study, entries: Sequence[tuple[Trial, CompiledPlan]], replicates: int | None = None
    ) -> TrialBatch:
        """Return a batch that ranks the entries. The default comes first, since the others are compared with it."""
        arms = [_arm(study, None, self._default)]
        arms += [_arm(study, trial, planned) for trial, planned in entries if trial.plan != study.default]
        measurement = Measurement(arms=tuple(arms), threshold=self._threshold, replicates=replicates)
        return TrialBatch(measurement, _modules(self._default, *(planned for _, planned in entries)))

    def _confirm(self, study: Study) -> tuple[Study, TrialBatch | None]:
        """Return the batch that confirms the winner, as the manifest with its override pasted in."""
        winner = study.finalists[0]
        try:
            override = overrides.override_for(self._planner, study, winner.configuration)
            suite = overrides.with_override(self._planner.suite, study.kernel, override)
            planned = self._default_of(SuitePlanner(suite, self._compiler))
        except (BenchmarkError, InputError) as fault:
            return study.ended("stopped", f"the best configuration does not work as an override: {fault}"), None
        measurement = Measurement(
            base=self._default.plan, arms=(_arm(study, winner, planned),), threshold=self._threshold
        )
        place, text = overrides.as_toml(self._planner.suite.text, study.kernel, override)
        return study.updated(override=text, place=place), TrialBatch(measurement, _modules(self._default, planned))

    @cached_property
    def _threshold(self) -> float:
        kernel_case = self._planner.kernel_case(*self._subject)
        instance = kernel_case.default()
        return kernel_case.threshold(instance.variant if instance else DEFAULT)


def _after_screening(study: Study) -> Study:
    timed = [(us, trial) for trial, us in zip(study.trials, study.times(), strict=True) if us is not None]
    if not timed:
        return study.ended("stopped", "every configuration was dropped")
    timed.sort(key=lambda pair: pair[0])
    finalists: dict[str, Trial] = {}
    for us, trial in timed:
        if us <= WITHIN_REACH * timed[0][0] and trial.plan != study.default:
            finalists.setdefault(trial.plan, trial)
    if not finalists:
        return study.ended("done", "no configuration beat the default")
    return study.updated(stage="final", finalists=tuple(finalists.values())[:FINALISTS])


def _arm(study: Study, trial: Trial | None, planned: CompiledPlan) -> Arm:
    variant = DEFAULT
    if trial:
        settings = ",".join(f"{name}={value!r}" for name, value in trial.configuration.items())
        variant = f"{study.variant}({settings})".replace("/", "%2F")
    benchmark = BenchmarkName.of(study.kernel, variant, case_name(study.case))
    return Arm(benchmarks=(benchmark,), plan=planned.plan, flops=planned.flops, bytes=planned.bytes)


def _modules(*plans: CompiledPlan) -> dict[str, bytes]:
    return {digest: code for compiled in plans for digest, code in compiled.modules.items()}


def _screening(result: Result, anchor: str, anchor_us: float) -> Screening:
    if result.head_us is None:
        return Screening(verdict=result.verdict, detail=shortened(result.detail, 300))
    return Screening(verdict=Verdict.NEW, change=result.change or 0.0, anchor=anchor, anchor_us=anchor_us)


def _screened(trial: Trial, found: Mapping[str, Screening]) -> Trial:
    return trial.model_copy(update={"screening": found.get(trial.plan)})


def _after_final(study: Study, found: Mapping[str, Screening]) -> Study:
    if any(trial.plan not in found for trial in study.finalists):
        return study.ended("stopped", NO_ANSWER)
    changes = {plan: screening.change for plan, screening in found.items() if screening.change is not None}
    trials = (_screened(trial, found) if trial.plan in found.keys() - changes else trial for trial in study.trials)
    ahead = [trial for trial in study.finalists if changes.get(trial.plan, 0) < 0]
    study = study.updated(trials=tuple(trials), finalists=tuple(sorted(ahead, key=lambda trial: changes[trial.plan])))
    return study.updated(stage="confirming") if ahead else study.ended("done", "no configuration beat the default")


def _confirmed(study: Study, results: Sequence[Result]) -> Study:
    if not results:
        return study.ended("stopped", NO_ANSWER)
    [result] = results
    decided = result.verdict.is_decided
    return study.updated(
        stage="done" if decided else "stopped",
        confirmation=result.model_copy(update={"samples": ()}),
        default_us=result.base_us or study.default_us,
        remarks=tuple(filter(None, (result.detail, *study.remarks))),
    )
