"""What a tuning has found: its headline, and the keys that its JSON gains."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

from vkfarm.manifest.recipes import case_name
from vkfarm.model.result import Verdict
from vkfarm.report import figures
from vkfarm.report.policy import tuning_status
from vkfarm.report.searches import DroppedTrials, RuleSummary, StudySummary, TuningOutcome, TuningSummary
from vkfarm.tuning.study import AnyStudy, RuleStudy, Study, Trial
from vkfarm.util.text import count, listed, printable


def summary(studies: Sequence[TuningSummary]) -> str:
    noun = "rule" if any(isinstance(study, RuleSummary) for study in studies) else "case"
    states = Counter(study.state for study in studies)
    if states["running"]:
        tried = count(sum(study.tried for study in studies), "configuration")
        return f"tuning: {len(studies) - states['running']} of {count(len(studies), noun)} done, {tried}"
    clauses = []
    for pool, device in {study.pool: study.device for study in studies}.items():
        own = [study for study in studies if study.pool == pool]
        if gains := sum(study.recommended for study in own):
            clauses.append(f"{gains} of {count(len(own), noun)} on {device.label}")
    parts = [f"faster than the default in {listed(clauses, 6)}" if clauses else "nothing to recommend"]
    if states["stopped"]:
        parts.append(f"no answer for {count(states['stopped'], noun)}")
    return "; ".join(parts)


def outcome(studies: Sequence[TuningSummary]) -> TuningOutcome:
    return TuningOutcome(
        status=tuning_status(studies),
        tunings=[study for study in studies if isinstance(study, StudySummary)],
        rules=[study for study in studies if isinstance(study, RuleSummary)],
        overrides=_text_to_paste(studies),
    )


def _text_to_paste(studies: Sequence[TuningSummary]) -> str:
    """Return one block for each place in the manifest. The block for its end comes last."""
    blocks: dict[str | None, list[str]] = {}
    for study in sorted(studies, key=lambda study: not study.in_list):
        if study.override:
            blocks.setdefault(study.place, []).append(study.override)
    return "\n".join(f"# Add to {place}:\n\n" + "\n".join(texts) for place, texts in blocks.items())


def entry(study: AnyStudy) -> StudySummary | RuleSummary:
    """Return a study's entry in the report."""
    return _rule_entry(study) if isinstance(study, RuleStudy) else _case_entry(study)


def _case_entry(study: Study) -> StudySummary:
    result = study.confirmation
    return StudySummary(
        **_common_keys(study, study.trials, figures.change(result) if result else ""),
        case=case_name(study.case),
        parameters=study.finalists[0].configuration if result else None,
        verdict=result and result.verdict,
        change=result and result.change,
        interval=result and result.interval,
        default_us=study.default_us,
        best_us=result and result.head_us,
        engine=result and result.engine,
    )


def _rule_entry(study: RuleStudy) -> RuleSummary:
    trials = [trial for known in study.cases for trial in known.trials]
    gain = f"{figures.percent(study.change or 0.0)} over {count(len(study.cases), 'case')}"
    return RuleSummary(
        **_common_keys(study, trials, gain),
        cases=len(study.cases),
        entries=len(study.rule),
        loss=study.loss,
        change=study.change,
        slower={
            case_name(known.case): known.confirmation.change
            for known in study.cases
            if known.confirmation and known.confirmation.verdict is Verdict.SLOWER
        },
    )


def _common_keys(study: AnyStudy, trials: Sequence[Trial], gain: str) -> dict[str, Any]:
    comment = " ".join(printable(f"{gain} on {study.pool.label}, {study.pool.driver}").split())
    return {
        "kernel": study.kernel,
        "pool": study.pool.key,
        "device": study.pool.summary,
        "state": study.stage if study.finished else "running",
        "variant": study.variant or None,
        "configurations": len(study.allowed),
        "tried": len(trials),
        "cached": sum(trial.cached for trial in trials),
        "dropped": _dropped(trials),
        "recommended": study.recommended,
        "override": f"# {comment}\n{study.override}\n" if study.recommended else None,
        "place": study.place if study.recommended else None,
        "in_list": study.in_list,
        "detail": "; ".join(study.remarks),
    }


def _dropped(trials: Sequence[Trial]) -> list[DroppedTrials]:
    """Count the dropped configurations by verdict, with the first of each as its example."""
    screened = [(trial.configuration, trial.screening) for trial in trials if trial.screening]
    counts = Counter(screening.verdict for _, screening in screened)
    examples = {screening.verdict: (configuration, screening) for configuration, screening in reversed(screened)}
    return [
        DroppedTrials(verdict=verdict, count=counts[verdict], example=configuration, detail=screening.detail)
        for verdict, (configuration, screening) in sorted(examples.items())
        if verdict is not Verdict.NEW
    ]
