"""What a tuning has found: its headline, and the keys that its JSON gains."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

from vkfarm.manifest.recipes import case_name
from vkfarm.model.result import Verdict
from vkfarm.report import figures
from vkfarm.report.model import Status
from vkfarm.tuning.study import AT_THE_END, Study
from vkfarm.util.text import count, listed, printable

Entry = dict[str, Any]
"""One study, as the JSON has it."""


def summary(entries: Sequence[Entry]) -> str:
    states = Counter(each["state"] for each in entries)
    if states["running"]:
        tried = count(sum(each["tried"] for each in entries), "configuration")
        return f"tuning: {len(entries) - states['running']} of {count(len(entries), 'case')} done, {tried}"
    clauses = []
    for pool, device in {each["pool"]: each["device"] for each in entries}.items():
        own = [each for each in entries if each["pool"] == pool]
        if gains := sum(each["recommended"] for each in own):
            label = device["name"] + " [software]" * device["software"]
            clauses.append(f"{gains} of {count(len(own), 'case')} on {label}")
    parts = [f"faster than the default in {listed(clauses, 6)}" if clauses else "nothing to recommend"]
    if states["stopped"]:
        parts.append(f"no answer for {count(states['stopped'], 'case')}")
    return "; ".join(parts)


def outcome(entries: Sequence[Entry]) -> dict[str, Any]:
    complete = all(each["state"] == "done" for each in entries) and any(each["tried"] for each in entries)
    return {
        "status": int(Status.PASSED if complete else Status.INCOMPLETE),
        "tunings": list(entries),
        "overrides": _by_place([each for each in entries if each["recommended"]]),
    }


def _by_place(entries: Sequence[Entry]) -> str:
    """One block to paste for each place, that for the manifest's end last."""
    places = sorted(dict.fromkeys(each["place"] for each in entries), key=lambda place: place == AT_THE_END)
    return "\n".join(
        f"# Add to {place}:\n\n" + "\n".join(each["override"] for each in entries if each["place"] == place)
        for place in places
    )


def _commented(study: Study) -> str:
    assert study.confirmation
    comment = f"{figures.change(study.confirmation)} on {study.pool.label}, {study.pool.driver}"
    return f"# {' '.join(printable(comment).split())}\n{study.override}\n"


def entry(study: Study) -> Entry:
    result = study.confirmation
    dropped = [
        (each, each.screening) for each in study.trials if each.screening and each.screening.verdict != Verdict.NEW
    ]
    examples = {screening.verdict: (each, screening) for each, screening in reversed(dropped)}
    counts = Counter(screening.verdict for _, screening in dropped)
    return {
        "kernel": study.kernel,
        "case": case_name(study.case),
        "pool": study.pool.key,
        "device": study.pool.model_dump(include={"vendor", "name", "driver", "software"}),
        "state": study.stage if study.finished else "running",
        "variant": study.variant or None,
        "configurations": len(study.allowed),
        "tried": len(study.trials),
        "cached": sum(each.cached for each in study.trials),
        "dropped": [
            {"verdict": verdict.value, "count": counts[verdict], "example": each.configuration, "detail": why.detail}
            for verdict, (each, why) in sorted(examples.items())
        ],
        "parameters": study.finalists[0].configuration if result else None,
        "verdict": result and result.verdict.value,
        "change": result and result.change,
        "interval": result and result.interval,
        "default_us": study.default_us,
        "best_us": result and result.head_us,
        "engine": result and result.engine,
        "recommended": study.recommended,
        "override": _commented(study) if study.recommended else None,
        "place": study.place if study.recommended else None,
        "detail": "; ".join(study.remarks),
    }
