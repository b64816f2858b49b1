"""What a tuning has found: its headline, and the keys that its JSON gains."""

from collections import Counter
from collections.abc import Sequence

from vkfarm.manifest.recipes import case_name
from vkfarm.model.result import Verdict
from vkfarm.report import figures
from vkfarm.report.policy import tuning_status
from vkfarm.report.searches import DroppedTrials, StudySummary, TuningOutcome
from vkfarm.tuning.study import AT_THE_END, Study
from vkfarm.util.text import count, listed, printable


def summary(studies: Sequence[StudySummary]) -> str:
    states = Counter(study.state for study in studies)
    if states["running"]:
        tried = count(sum(study.tried for study in studies), "configuration")
        return f"tuning: {len(studies) - states['running']} of {count(len(studies), 'case')} done, {tried}"
    clauses = []
    for pool, device in {study.pool: study.device for study in studies}.items():
        own = [study for study in studies if study.pool == pool]
        if gains := sum(study.recommended for study in own):
            clauses.append(f"{gains} of {count(len(own), 'case')} on {device.label}")
    parts = [f"faster than the default in {listed(clauses, 6)}" if clauses else "nothing to recommend"]
    if states["stopped"]:
        parts.append(f"no answer for {count(states['stopped'], 'case')}")
    return "; ".join(parts)


def outcome(studies: Sequence[StudySummary]) -> TuningOutcome:
    return TuningOutcome(status=tuning_status(studies), tunings=studies, overrides=_text_to_paste(studies))


def _text_to_paste(studies: Sequence[StudySummary]) -> str:
    """Return one block for each place in the manifest. The block for its end comes last."""
    blocks: dict[str | None, list[str]] = {}
    for study in studies:
        if study.override:
            blocks.setdefault(study.place, []).append(study.override)
    places = sorted(blocks, key=lambda place: place == AT_THE_END)
    return "\n".join(f"# Add to {place}:\n\n" + "\n".join(blocks[place]) for place in places)


def entry(study: Study) -> StudySummary:
    """Return a study's entry in the report."""
    result = study.confirmation
    return StudySummary(
        kernel=study.kernel,
        case=case_name(study.case),
        pool=study.pool.key,
        device=study.pool.summary,
        state=study.stage if study.finished else "running",
        variant=study.variant or None,
        configurations=len(study.allowed),
        tried=len(study.trials),
        cached=sum(trial.cached for trial in study.trials),
        dropped=_dropped(study),
        parameters=study.finalists[0].configuration if result else None,
        verdict=result and result.verdict,
        change=result and result.change,
        interval=result and result.interval,
        default_us=study.default_us,
        best_us=result and result.head_us,
        engine=result and result.engine,
        recommended=study.recommended,
        override=_commented_override(study) if study.recommended else None,
        place=study.place if study.recommended else None,
        detail="; ".join(study.remarks),
    )


def _dropped(study: Study) -> list[DroppedTrials]:
    """Count the dropped configurations by verdict, with the first of each as its example."""
    screened = [(trial.configuration, trial.screening) for trial in study.trials if trial.screening]
    counts = Counter(screening.verdict for _, screening in screened)
    examples = {screening.verdict: (configuration, screening) for configuration, screening in reversed(screened)}
    return [
        DroppedTrials(verdict=verdict, count=counts[verdict], example=configuration, detail=screening.detail)
        for verdict, (configuration, screening) in sorted(examples.items())
        if verdict is not Verdict.NEW
    ]


def _commented_override(study: Study) -> str:
    assert study.confirmation
    comment = f"{figures.change(study.confirmation)} on {study.pool.label}, {study.pool.driver}"
    return f"# {' '.join(printable(comment).split())}\n{study.override}\n"
