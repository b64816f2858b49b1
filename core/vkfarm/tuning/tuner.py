"""The tuner takes a study through its stages: batches to screen, a final among the best, and a confirmation."""

from collections.abc import Mapping, Sequence
from functools import cached_property

from vkfarm.errors import BenchmarkError, InputError, UnsupportedError
from vkfarm.manifest.load import Suite
from vkfarm.model.benchmark import DEFAULT
from vkfarm.model.result import Result
from vkfarm.model.run import TuneRequest
from vkfarm.shaders.compiler import Compiler
from vkfarm.sources.suite.planner import SuitePlanner
from vkfarm.tuning import optimizer, overrides, screening
from vkfarm.tuning.screening import NO_ANSWER, Recall, Screener, TrialBatch
from vkfarm.tuning.space import Space
from vkfarm.tuning.study import Choice, Screening, Study, Trial

FINALISTS = 5
WITHIN_REACH = 1.5
"""A finalist takes at most this many times as long as the best."""


class Tuner:
    """A tuner drives one study by `ask` and `tell`. All state is in the study, so a new tuner can carry on."""

    def __init__(self, suite: Suite, compiler: Compiler, request: TuneRequest, study: Study) -> None:
        self._planner = SuitePlanner(suite, compiler)
        self._compiler, self._request = compiler, request
        self._subject = study.kernel, study.case, study.pool, study.variants
        self._screener = Screener(self._planner, study.kernel, study.case, study.pool)
        self._optimizer: optimizer.Optimizer | None = None

    def ask(self, study: Study, recall: Recall) -> tuple[Study, TrialBatch | None]:
        """Return the study and the next batch to measure. There is no batch once the study is finished."""
        study = self._begin(study) if study.stage == "new" else _with_variants(study)
        while study.stage == "screening":
            if not (proposals := self._proposals(study)):
                study = _after_screening(study)
                break
            study, batch = self._screener.screen(study, proposals, (lambda _: {}) if self._request.fresh else recall)
            if batch:
                return study, batch
        if study.stage == "final":
            return study, self._screener.ranking([(trial, self._screener.plan(trial)) for trial in study.finalists])
        return self._confirm(study) if study.stage == "confirming" else (study, None)

    @staticmethod
    def tell(study: Study, results: Sequence[Result]) -> tuple[Study, dict[str, Screening]]:
        """Return the study after the results of its batch, and the screenings to cache, by their plans' digests."""
        if study.stage == "confirming":
            return _confirmed(study, results), {}
        study, found, fault = screening.ranked(study, results)
        if study.stage == "final" and not fault:
            return _after_final(study, found), {plan: shown for plan, shown in found.items() if shown.change is None}
        return study.ended("stopped", fault) if fault else study, screening.to_cache(study, found)

    @cached_property
    def _space(self) -> Space:
        return Space(self._planner, *self._subject)

    def _begin(self, study: Study) -> Study:
        try:
            variant = self._space.grids[0].variant
            allowed, sampled = self._space.candidates()
        except UnsupportedError as fault:
            return study.ended("done", str(fault))
        except BenchmarkError as fault:  # Such as a constraint that divides by `cores`, where a driver gives none.
            return study.ended("stopped", str(fault))
        try:
            default = self._screener.default.digest
        except BenchmarkError as fault:
            return study.ended("stopped", f"the default cannot run, so nothing can be timed against it: {fault}")
        if not allowed:
            return study.ended("stopped", "no configuration meets the constraints")
        remarks = (f"the search chose among a random {len(allowed):,} of the configurations",) if sampled else ()
        return study.updated(stage="screening", variant=variant, default=default, allowed=allowed, remarks=remarks)

    def _proposals(self, study: Study) -> list[Choice]:
        if (count := min(optimizer.BATCH, self._request.budget - len(study.trials))) <= 0:
            return []
        self._optimizer = self._optimizer or optimizer.Optimizer(
            [self._space.choice_at(place).settings for place in study.allowed]
        )
        trials = [
            optimizer.Evaluation(trial.settings, us) for trial, us in zip(study.trials, study.times(), strict=True)
        ]
        proposals = [dict(settings) for settings in self._optimizer.propose(trials, count)]
        return [Choice(variant=str(settings.pop("")), configuration=settings) for settings in proposals]

    def _confirm(self, study: Study) -> tuple[Study, TrialBatch | None]:
        """Return the batch that confirms the winner, as the manifest with its override pasted in."""
        winner = study.finalists[0]
        study = study.updated(variant=winner.variant)
        try:
            override = overrides.override_for(self._planner, study, winner.configuration)
            suite = overrides.with_overrides(self._planner.suite, study.kernel, DEFAULT, [override])
            planned = self._screener.default_of(SuitePlanner(suite, self._compiler))
        except (BenchmarkError, InputError) as fault:
            return study.ended("stopped", f"the best configuration does not work as an override: {fault}"), None
        text = overrides.as_toml(self._planner.suite.text, study.kernel, DEFAULT, [override])
        return study.updated(**text._asdict()), self._screener.comparison(planned)


def _with_variants(study: Study) -> Study:
    """Give the study's variant to trials that were stored without one of their own."""

    def named(trials: Sequence[Trial]) -> tuple[Trial, ...]:
        return tuple(trial.model_copy(update={"variant": trial.variant or study.variant}) for trial in trials)

    return study.updated(trials=named(study.trials), finalists=named(study.finalists))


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


def _after_final(study: Study, found: Mapping[str, Screening]) -> Study:
    if any(trial.plan not in found for trial in study.finalists):
        return study.ended("stopped", NO_ANSWER)
    changes = {plan: shown.change for plan, shown in found.items() if shown.change is not None}
    trials = (
        screening.screened(trial, found) if trial.plan in found.keys() - changes else trial for trial in study.trials
    )
    ahead = [trial for trial in study.finalists if changes.get(trial.plan, 0) < 0]
    study = study.updated(trials=tuple(trials), finalists=tuple(sorted(ahead, key=lambda trial: changes[trial.plan])))
    return study.updated(stage="confirming") if ahead else study.ended("done", "no configuration beat the default")


def _confirmed(study: Study, results: Sequence[Result]) -> Study:
    if not results:
        return study.ended("stopped", NO_ANSWER)
    [result] = results
    return screening.confirmed(study, result).updated(
        stage="done" if result.verdict.is_decided else "stopped",
        remarks=tuple(filter(None, (result.detail, *study.remarks))),
    )
