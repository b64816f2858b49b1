"""What a study measures next: batches to screen, a final among the best, and the winner against the default."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property

from vkfarm.errors import InputError
from vkfarm.manifest.load import Suite
from vkfarm.manifest.recipes import case_name
from vkfarm.model.benchmark import DEFAULT
from vkfarm.model.faults import Fault, Unsupported
from vkfarm.model.job import Arm, Measurement
from vkfarm.model.result import Verdict
from vkfarm.model.run import TuneRequest
from vkfarm.shaders.compiler import Compiler
from vkfarm.sources.suite.planner import Planned, SuitePlanner
from vkfarm.tuning import optimizer, overrides, subjects
from vkfarm.tuning.space import Space
from vkfarm.tuning.study import Configuration, Screening, Study, Trial
from vkfarm.util.text import shortened

FINALISTS = 5
WITHIN_REACH = 1.5
"""A finalist takes at most this many times as long as the best."""
SCREENING_SET_UPS = 1
"""Making pipelines is most of a trial's cost, and one set-up's bias is far below what screening must tell apart."""

Recall = Callable[[Sequence[str]], Mapping[str, Screening]]
"""The cached screenings of those of these plans that have one on the study's pool."""


@dataclass(frozen=True)
class TrialBatch:
    measurement: Measurement
    modules: dict[str, bytes]


class Tuner:
    """For one study. It keeps only what it can work out again, so a new one carries on from any state."""

    def __init__(self, suite: Suite, compiler: Compiler, request: TuneRequest, study: Study) -> None:
        self._planner = SuitePlanner(suite, compiler)
        self._compiler, self._request = compiler, request
        self._subject = study.kernel, study.case, study.pool
        self._search: optimizer.Optimizer | None = None

    def ask(self, study: Study, recall: Recall) -> tuple[Study, TrialBatch | None]:
        """The study, and the batch whose results it must be told. There is none once it is finished."""
        study = self._begun(study) if study.stage == "new" else study
        while study.stage == "screening":
            study, batch = self._screen(study, recall)
            if batch:
                return study, batch
        if study.stage == "final":
            return study, self._ranking(
                study, [(each, self._space.plan(each.configuration)) for each in study.finalists]
            )
        return self._confirm(study) if study.stage == "confirming" else (study, None)

    @cached_property
    def _space(self) -> Space:
        return Space(self._planner, *self._subject)

    @cached_property
    def _default(self) -> Planned:
        return self._default_of(self._planner)

    def _default_of(self, planner: SuitePlanner) -> Planned:
        kernel, case, pool = self._subject
        return planner.plan(kernel, DEFAULT, case, pool)

    def _begun(self, study: Study) -> Study:
        try:
            variant = self._space.variant
            allowed, sampled = subjects.allowed(self._space)
        except Unsupported as fault:
            return study.ended("done", str(fault))
        except Fault as fault:  # Such as a constraint that divides by `cores`, where a driver gives none.
            return study.ended("stopped", str(fault))
        try:
            default = self._default.digest
        except Fault as fault:
            return study.ended("stopped", f"the default cannot run, so nothing can be timed against it: {fault}")
        if not allowed:
            return study.ended("stopped", "no configuration meets the constraints")
        remarks = (f"the search chose among a random {len(allowed):,} of the configurations",) if sampled else ()
        return study.but(stage="screening", variant=variant, default=default, allowed=allowed, remarks=remarks)

    def _screen(self, study: Study, recall: Recall) -> tuple[Study, TrialBatch | None]:
        if not (proposals := self._proposals(study)):
            return _after_screening(study), None
        outcomes = self._plans(study, proposals)
        digests = [each.digest for each in outcomes if isinstance(each, Planned)]
        cached = {} if self._request.fresh else recall(digests)
        known = {**cached, **{each.plan: each.screening for each in study.trials}}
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
        study = study.but(trials=(*study.trials, *trials))
        return study, self._ranking(study, list(arms.values()), SCREENING_SET_UPS) if arms else None

    def _proposals(self, study: Study) -> list[Configuration]:
        if (count := min(optimizer.BATCH, self._request.budget - len(study.trials))) <= 0:
            return []
        self._search = self._search or optimizer.Optimizer(
            [subjects.configuration_at(self._space, at) for at in study.allowed]
        )
        trials = [
            optimizer.Evaluation(each.configuration, us) for each, us in zip(study.trials, study.times(), strict=True)
        ]
        return [dict(each) for each in self._search.propose(trials, count)]

    def _plans(self, study: Study, configurations: Sequence[Configuration]) -> list[Planned | Screening]:
        """Each one's plan, or why it has none. Their builds run side by side."""
        for configuration in configurations:
            with suppress(Fault, InputError):
                self._planner.start(self._planner.problem(*self._subject, configuration).draft(study.variant))
        outcomes: list[Planned | Screening] = []
        for configuration in configurations:
            try:
                outcomes.append(self._space.plan(configuration))
            except (Fault, InputError) as fault:
                verdict = Verdict.UNSUPPORTED if isinstance(fault, Unsupported) else Verdict.FAILED
                outcomes.append(Screening(verdict=verdict, detail=shortened(str(fault), 300)))
        return outcomes

    def _ranking(
        self, study: Study, entries: Sequence[tuple[Trial, Planned]], set_ups: int | None = None
    ) -> TrialBatch:
        """The default comes first: it is what the others are timed against, and checked against without a reference."""
        arms = [_arm(study, None, self._default)]
        arms += [_arm(study, trial, planned) for trial, planned in entries if trial.plan != study.default]
        measurement = Measurement(arms=tuple(arms), threshold=self._threshold, set_ups=set_ups)
        return TrialBatch(measurement, _modules(self._default, *(planned for _, planned in entries)))

    def _confirm(self, study: Study) -> tuple[Study, TrialBatch | None]:
        """What is confirmed is the manifest with the override in it, just as it would be pasted."""
        winner = study.finalists[0]
        try:
            override = overrides.override_for(self._planner, study, winner.configuration)
            suite = overrides.with_override(self._planner.suite, study.kernel, override)
            planned = self._default_of(SuitePlanner(suite, self._compiler))
        except (Fault, InputError) as fault:
            return study.ended("stopped", f"the best configuration does not work as an override: {fault}"), None
        measurement = Measurement(
            base=self._default.plan, arms=(_arm(study, winner, planned),), threshold=self._threshold
        )
        place, text = overrides.as_toml(self._planner.suite.text, study.kernel, override)
        return study.but(override=text, place=place), TrialBatch(measurement, _modules(self._default, planned))

    @cached_property
    def _threshold(self) -> float:
        problem = self._planner.problem(*self._subject)
        draft = problem.default()
        return problem.threshold(draft.variant if draft else DEFAULT)


def _after_screening(study: Study) -> Study:
    timed = [(us, each) for each, us in zip(study.trials, study.times(), strict=True) if us is not None]
    if not timed:
        return study.ended("stopped", "every configuration was dropped")
    timed.sort(key=lambda pair: pair[0])
    finalists: dict[str, Trial] = {}
    for us, each in timed:
        if us <= WITHIN_REACH * timed[0][0] and each.plan != study.default:
            finalists.setdefault(each.plan, each)
    if not finalists:
        return study.ended("done", "no configuration beat the default")
    return study.but(stage="final", finalists=tuple(finalists.values())[:FINALISTS])


def _arm(study: Study, trial: Trial | None, planned: Planned) -> Arm:
    variant = DEFAULT
    if trial:
        settings = ",".join(f"{name}={value!r}" for name, value in trial.configuration.items())
        variant = f"{study.variant}({settings})".replace("/", "%2F")
    benchmark = f"{study.kernel}/{variant}/{case_name(study.case)}"
    return Arm(benchmarks=(benchmark,), plan=planned.plan, flops=planned.flops, bytes=planned.bytes)


def _modules(*plans: Planned) -> dict[str, bytes]:
    return {digest: code for each in plans for digest, code in each.modules.items()}
