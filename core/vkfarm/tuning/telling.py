"""What a batch's results mean for a study."""

from collections.abc import Mapping, Sequence

from vkfarm.model.benchmark import DEFAULT
from vkfarm.model.result import Result, Verdict
from vkfarm.tuning.study import Screening, Study, Trial
from vkfarm.util.text import shortened

NO_ANSWER = "the device gave no answer"


def tell(study: Study, results: Sequence[Result]) -> tuple[Study, dict[str, Screening]]:
    """The study after the batch that it asked for, and the screenings to cache, by their plans."""
    if study.stage == "confirming":
        return _confirmed(study, results), {}
    default = next((each for each in results if each.variant == DEFAULT), None)
    if default is None:
        return study.ended("stopped", NO_ANSWER), {}
    if default.head_us is None:
        return study.ended("stopped", f"the default is {default.verdict}: {default.detail}"), {}
    study = study.but(default_us=default.head_us)
    # `undecided` in a ranking means that the device could not be used, which says nothing of the plan.
    found = {
        each.head_plan: _screening(each, study.default, default.head_us)
        for each in results
        if each.head_plan and each.verdict != Verdict.UNDECIDED
    }
    if study.stage == "final":
        return _after_final(study, found), {plan: each for plan, each in found.items() if each.change is None}
    study = study.but(trials=tuple(each if each.screening else _screened(each, found) for each in study.trials))
    if not all(each.screening for each in study.trials):
        study = study.ended("stopped", NO_ANSWER)
    return study, {each.plan: found[each.plan] for each in study.trials if each.plan in found}


def _screening(result: Result, anchor: str, anchor_us: float) -> Screening:
    if result.head_us is None:
        return Screening(verdict=result.verdict, detail=shortened(result.detail, 300))
    return Screening(verdict=Verdict.NEW, change=result.change or 0.0, anchor=anchor, anchor_us=anchor_us)


def _screened(trial: Trial, found: Mapping[str, Screening]) -> Trial:
    return trial.model_copy(update={"screening": found.get(trial.plan)})


def _after_final(study: Study, found: Mapping[str, Screening]) -> Study:
    if any(each.plan not in found for each in study.finalists):
        return study.ended("stopped", NO_ANSWER)
    changes = {plan: each.change for plan, each in found.items() if each.change is not None}
    trials = (_screened(each, found) if each.plan in found.keys() - changes else each for each in study.trials)
    ahead = [each for each in study.finalists if changes.get(each.plan, 0) < 0]
    study = study.but(trials=tuple(trials), finalists=tuple(sorted(ahead, key=lambda each: changes[each.plan])))
    return study.but(stage="confirming") if ahead else study.ended("done", "no configuration beat the default")


def _confirmed(study: Study, results: Sequence[Result]) -> Study:
    if not results:
        return study.ended("stopped", NO_ANSWER)
    [result] = results
    decided = result.verdict in (Verdict.FASTER, Verdict.SAME, Verdict.SLOWER)
    return study.but(
        stage="done" if decided else "stopped",
        confirmation=result.model_copy(update={"samples": ()}),
        default_us=result.base_us or study.default_us,
        remarks=tuple(filter(None, (result.detail, *study.remarks))),
    )
