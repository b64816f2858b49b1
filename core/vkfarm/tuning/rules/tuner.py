"""The rule tuner screens many cases in rounds, times a shortlist on them all, learns a rule, and confirms it."""

import math
from collections.abc import Sequence
from functools import cache, cached_property

import numpy as np

from vkfarm.errors import BenchmarkError, InputError
from vkfarm.manifest.load import Suite
from vkfarm.manifest.overrides import all_of
from vkfarm.manifest.recipes import case_name
from vkfarm.manifest.schema import KernelOverride
from vkfarm.model.benchmark import DEFAULT
from vkfarm.model.plan import Scalar
from vkfarm.model.result import Result
from vkfarm.model.run import TuneRequest
from vkfarm.report.searches import RuleLoss
from vkfarm.shaders.compiler import Compiler
from vkfarm.sources.suite.planner import SuitePlanner
from vkfarm.tuning import overrides, screening
from vkfarm.tuning.optimizer import Floats, Mask
from vkfarm.tuning.rules.decision_tree import Leaf, learn, picks
from vkfarm.tuning.rules.portfolio import Portfolio
from vkfarm.tuning.rules.space import RuleSpace
from vkfarm.tuning.screening import NO_ANSWER, Recall, Screener, TrialBatch
from vkfarm.tuning.study import CaseTrials, Choice, RuleStudy, Screening

FEWEST_CASES = 3
FOLDS = 5
ROUND = 10
"""Each case gets so many trials before the model is fitted again."""


class RuleTuner:
    """A rule tuner drives one rule study by `ask` and `tell`. All state is in the study, so a new one can carry on."""

    cases_at_once = 4
    """A batch measures so many cases, which a pool's devices share and an interruption loses."""

    def __init__(self, suite: Suite, compiler: Compiler, request: TuneRequest, study: RuleStudy) -> None:
        self._planner = SuitePlanner(suite, compiler)
        self._compiler, self._request = compiler, request
        self._screeners = {
            _name(known): Screener(self._planner, study.kernel, known.case, study.pool, study.variant)
            for known in study.cases
        }
        self._known_table: _Table | None = None

    def ask(self, study: RuleStudy, recall: Recall) -> tuple[RuleStudy, TrialBatch | None]:
        """Return the study and the next batch to measure. There is no batch once the study is finished."""
        try:
            while not study.finished:
                if len(study.cases) < FEWEST_CASES:
                    return study.ended("stopped", f"a rule needs {FEWEST_CASES} cases that can be measured"), None
                if not study.queue:
                    study = self._advance(study)
                    continue
                study, batches = self._take(study, (lambda _: {}) if self._request.fresh else recall)
                if batches:
                    measurements = tuple(measurement for batch in batches for measurement in batch.measurements)
                    modules = {digest: code for batch in batches for digest, code in batch.modules.items()}
                    return study, TrialBatch(measurements, modules, len(study.cases))
        except BenchmarkError as fault:  # Such as a constraint that divides by `cores`, where a driver gives none.
            study = study.ended("stopped", str(fault))
        return study, None

    @staticmethod
    def tell(study: RuleStudy, results: Sequence[Result]) -> tuple[RuleStudy, dict[str, Screening]]:
        """Return the study after the results of its batch, and the screenings to cache, by their plans' digests."""
        screenings: dict[str, Screening] = {}
        for known in (known for known in study.cases if _name(known) in study.asked):
            own = [result for result in results if result.benchmark.case == _name(known)]
            if study.stage != "confirming":
                known, found, fault = screening.ranked(known, own)
                screenings |= screening.to_cache(known, found)
                study = _without(study, known, fault) if fault else _with(study, known)
            elif not own or own[0].change is None:
                fault = f"{own[0].verdict}: {own[0].detail}" if own else NO_ANSWER
                return study.ended("stopped", f"the rule could not be confirmed on {_name(known)}: {fault}"), {}
            else:
                study = _with(study, screening.confirmed(known, own[0]))
        return study.updated(asked=()), screenings

    def starting_with(self, study: RuleStudy, columns: Sequence[int]) -> RuleStudy:
        """Begin a new study with a round of these columns, in place of random ones."""
        study = self._begin(study)
        served = zip(study.cases, self._table(study).serves, strict=True)
        return study.updated(
            queue={_name(known): tuple(column for column in columns if serves[column]) for known, serves in served}
        )

    def _advance(self, study: RuleStudy) -> RuleStudy:
        """Return the study with its next round queued, or at its next stage."""
        if study.stage == "new":
            return self._begin(study)
        if study.stage == "screening":
            return self._next_round(study)
        return self._learn(study) if study.stage == "final" else _concluded(study)

    def _begin(self, study: RuleStudy) -> RuleStudy:
        for known in study.cases:
            try:
                study = _with(study, known.updated(default=self._screeners[_name(known)].default.digest))
            except BenchmarkError as fault:
                study = _without(study, known, f"the default cannot run: {fault}")
        if not study.cases:
            return study
        allowed, sampled = self._table(study).space.candidates()
        if not allowed:
            return study.ended("stopped", "no configuration meets the constraints")
        remarks = [f"the search chose among a random {len(allowed):,} of the configurations"] if sampled else []
        threshold = min(self._screeners[_name(known)].threshold for known in study.cases)
        return study.updated(
            stage="screening", allowed=allowed, threshold=threshold, remarks=(*study.remarks, *remarks)
        )

    def _next_round(self, study: RuleStudy) -> RuleStudy:
        """Queue a round of the search. When the budget is spent, queue what the shortlists lack."""
        table = self._table(study)
        times = table.times(study)
        rows = np.flatnonzero(self._searched(study))
        cases = [{name: values[row] for name, values in table.features.items()} for row in rows]
        portfolio = Portfolio(cases, [choice.settings for choice in table.choices], table.serves[rows], times[rows])
        counts = [min(ROUND, self._request.budget - len(study.cases[row].trials)) for row in rows]
        proposals = dict(zip(rows.tolist(), portfolio.propose(counts), strict=True))
        if not any(proposals.values()):
            shortlists = tuple(tuple(portfolio.shortlist(fitted[rows])) for fitted in _fits(study))
            listed = sorted(set().union(*shortlists))
            lacking = enumerate(table.serves & np.isnan(times))
            proposals = {row: [column for column in listed if lacks[column]] for row, lacks in lacking}
            study = study.updated(stage="final", shortlists=shortlists)
        queue = {_name(study.cases[row]): tuple(columns) for row, columns in proposals.items() if columns}
        return study.updated(queue=queue)

    def _searched(self, study: RuleStudy) -> Mask:
        """Return which cases are searched: those that are not only for the shortlist, or else all."""
        kernel = self._planner.kernel(study.kernel)
        spared = [case for case in kernel.rule.shortlist_cases if case not in (*kernel.cases, *kernel.rule.cases)]
        searched = np.array([known.case not in spared for known in study.cases])
        return searched if searched.any() else ~searched

    def _take(self, study: RuleStudy, recall: Recall) -> tuple[RuleStudy, list[TrialBatch]]:
        """Take cases from the queue until there are enough that need measuring."""
        queue = dict(study.queue)
        batches: dict[str, TrialBatch] = {}
        pasted = self._pasted(study) if study.stage == "confirming" else None
        for known in (known for known in study.cases if _name(known) in study.queue):
            if len(batches) == self.cases_at_once:
                break
            screener, columns = self._screeners[_name(known)], queue.pop(_name(known))
            if pasted:
                batches[_name(known)] = screener.comparison(screener.default_of(pasted))
                continue
            known, batch = screener.screen(known, [self._table(study).choices[column] for column in columns], recall)
            study = _with(study, known)
            batches |= {_name(known): batch} if batch else {}
        return study.updated(queue=queue, asked=tuple(batches)), list(batches.values())

    def _learn(self, study: RuleStudy) -> RuleStudy:
        """Learn the rule from all cases, and again without each fold, which tells its loss on cases not fitted."""
        table, rows = self._table(study), np.arange(len(study.cases))
        times = table.times(study)
        defaults = np.array([_default_us(known) for known in study.cases])
        best = np.fmin(np.fmin.reduce(times, axis=1), defaults)
        unseen, rules = np.zeros(len(rows)), []
        for fitted, shortlist in zip(_fits(study), study.shortlists, strict=False):
            # What was dropped on any case is not safe on others.
            columns = [column for column in shortlist if not np.isinf(times[:, column]).any()]
            losses = np.log(np.column_stack([defaults, times[:, columns]]) / best[:, None])
            leaves = learn(table.guard_features(columns) | table.features, losses, fitted)
            lost = losses[rows, picked := picks(leaves, losses)]
            unseen[~fitted] = lost[~fitted]
            rules.append((leaves, columns, picked, lost))
        leaves, columns, picked, lost = rules[0]
        loss = RuleLoss(
            fitted=math.expm1(lost.mean()),
            held_out=math.expm1(unseen.mean()),
            worst=math.expm1(unseen.max()),
            worst_case=_name(study.cases[unseen.argmax()]),
        )
        if not leaves:
            return study.updated(loss=loss).ended("done", "no rule beat the default")
        study = study.updated(
            loss=loss, rule=tuple(self._override(study, leaf, columns[leaf.column - 1]) for leaf in leaves)
        )
        intended = [table.choices[columns[pick - 1]] if pick else None for pick in picked]
        return self._queue_confirmation(study, intended)

    def _override(self, study: RuleStudy, leaf: Leaf, column: int) -> KernelOverride:
        table = self._table(study)
        choice = table.choices[column]
        return KernelOverride(
            when=all_of(study.where, *dict.fromkeys([*leaf.conditions, *table.guards[column]])),
            variant=choice.variant if study.variant == DEFAULT and choice.variant not in ("", DEFAULT) else None,
            parameters=choice.configuration,
        )

    def _queue_confirmation(self, study: RuleStudy, intended: Sequence[Choice | None]) -> RuleStudy:
        """Queue each case whose plan changes when the rule is pasted into the manifest."""
        pasted, others = self._pasted(study), 0
        queue: dict[str, tuple[int, ...]] = {}
        for known, choice in zip(study.cases, intended, strict=True):
            screener = self._screeners[_name(known)]
            try:
                plan = screener.default_of(pasted).digest
            except (BenchmarkError, InputError) as fault:
                return study.ended("stopped", f"the rule does not work as overrides: {fault}")
            others += plan != (screener.plan(choice).digest if choice else known.default)
            queue |= {_name(known): ()} if plan != known.default else {}
        if others:
            remark = f"the manifest's other overrides alter the rule on {others} of the cases, so its loss may differ"
            study = study.updated(remarks=(*study.remarks, remark))
        text = overrides.as_toml(self._planner.suite.text, study.kernel, study.variant, study.rule)
        return study.updated(stage="confirming", queue=queue, **text._asdict())

    def _pasted(self, study: RuleStudy) -> SuitePlanner:
        suite = overrides.with_overrides(self._planner.suite, study.kernel, study.variant, study.rule)
        return SuitePlanner(suite, self._compiler)

    def _table(self, study: RuleStudy) -> "_Table":
        if self._known_table is None or self._known_table.size != (len(study.cases), len(study.allowed)):
            self._known_table = _Table(self._planner, study)
        return self._known_table


class _Table:
    """The table has a row for each of a study's cases, and a column for each choice that it may try."""

    def __init__(self, planner: SuitePlanner, study: RuleStudy) -> None:
        self._cases = [known.case for known in study.cases]
        self._allowed = study.allowed
        self.size = len(study.cases), len(study.allowed)
        self.space = RuleSpace(planner, study.kernel, study.variant, self._cases, study.pool)
        self.choices = [self.space.choice_at(place) for place in study.allowed]
        self.features = self.space.features()

    @cached_property
    def guards(self) -> list[tuple[str, ...]]:
        return [self.space.guards(place) for place in self._allowed]

    @cached_property
    def serves(self) -> Mask:
        @cache
        def column(variant: str, guards: tuple[str, ...]) -> list[bool]:
            return [self.space.holds(case, variant, guards) for case in self._cases]

        pairs = zip(self.choices, self.guards, strict=True)
        return np.array([column(choice.variant, guards) for choice, guards in pairs], dtype=bool).T

    def guard_features(self, columns: Sequence[int]) -> dict[str, list[Scalar]]:
        """Return the guards of these columns as features, so that a rule can treat their two sides differently."""
        return {
            guard: [self.space.holds(case, self.choices[column].variant, [guard]) for case in self._cases]
            for column in columns
            for guard in self.guards[column]
        }

    def times(self, study: RuleStudy) -> Floats:
        """Return the times, which are NaN where untried and infinite where the choice was dropped."""
        columns: dict[frozenset[object], list[int]] = {}
        for column, choice in enumerate(self.choices):
            columns.setdefault(frozenset(choice.settings.items()), []).append(column)
        times = np.full(self.size, np.nan)
        for row, known in enumerate(study.cases):
            for trial, us in zip(known.trials, known.times(), strict=True):
                times[row, columns[frozenset(trial.settings.items())]] = us or math.inf
        return np.where(self.serves, times, np.nan)


def _concluded(study: RuleStudy) -> RuleStudy:
    done = study.updated(stage="done")
    return done if done.recommended else done.ended("done", "the rule's gain was not confirmed to pass the threshold")


def _name(known: CaseTrials) -> str:
    return case_name(known.case)


def _with(study: RuleStudy, changed: CaseTrials) -> RuleStudy:
    return study.updated(cases=tuple(changed if known.case == changed.case else known for known in study.cases))


def _without(study: RuleStudy, lost: CaseTrials, fault: str) -> RuleStudy:
    """Take a case out. That changes the folds, so any shortlists are made again."""
    return study.updated(
        cases=tuple(known for known in study.cases if known.case != lost.case),
        stage="screening" if study.stage == "final" else study.stage,
        remarks=(*study.remarks, f"{_name(lost)} was left out: {fault}"),
    )


def _fits(study: RuleStudy) -> list[Mask]:
    """Return the sets of cases to learn from: all of them, and then all but each fold."""
    folds = np.random.default_rng(0).permutation(len(study.cases)) % FOLDS
    return [folds >= 0, *(folds != fold for fold in np.unique(folds))]


def _default_us(known: CaseTrials) -> float:
    """Return the default's time on the scale of the trials' times. Without any, 1 serves, since nothing is compared."""
    anchored = (
        us / (1 + (trial.screening.change or 0.0))
        for trial, us in zip(known.trials, known.times(), strict=True)
        if us and trial.screening and trial.screening.anchor == known.default
    )
    return next(anchored, known.default_us or 1.0)
