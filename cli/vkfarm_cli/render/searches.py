"""This module prints what a tuning or a bisection found."""

from collections.abc import Iterator, Mapping, Sequence

from rich.table import Table
from rich.text import Text

from vkfarm.report import figures
from vkfarm.report.headline import headline, subject
from vkfarm.report.model import Report
from vkfarm.report.searches import (
    BisectionOutcome,
    BisectionStep,
    RuleSummary,
    SearchOutcome,
    StudySummary,
    TuningOutcome,
    TuningSummary,
)
from vkfarm.util.text import count, listed
from vkfarm_cli.render.tables import STYLES
from vkfarm_cli.render.terminal import console, headline_style, plain_table, text


def print_search(report: Report) -> None:
    out = console()
    out.print(text(subject(report), "dim"))
    out.print(text(headline(report), f"bold {headline_style(report)}"), soft_wrap=True)
    notes = [text("\n".join(f"Note: {note}" for note in report.notes))] if report.notes else []
    if not report.settled and (waiting := report.outcome.waiting_for):
        out.print(text(f"No live worker for {listed(list(waiting))}: the search goes on when one returns.", "yellow"))
    for part in (*_findings(report.outcome), *notes):
        out.print()
        out.print(part, soft_wrap=isinstance(part, Text))


def _findings(outcome: SearchOutcome) -> Iterator[Table | Text]:
    if isinstance(outcome, TuningOutcome):
        yield from _tuning(outcome)
    elif isinstance(outcome, BisectionOutcome):
        yield from _bisection(outcome)


def _device(entry: TuningSummary | BisectionStep) -> str:
    return f"{entry.device.label}, {entry.device.driver}"


def _change(entry: StudySummary | BisectionStep) -> Text:
    if entry.verdict is None:
        return text("")
    change = "" if entry.change is None else f" {figures.percent(entry.change)}"
    interval = f" {figures.interval(entry.interval)}" if entry.interval else ""
    return text(f"{entry.verdict}{change}{interval}", STYLES.get(entry.verdict, ""))


def _settings(configuration: Mapping[str, object] | None) -> str:
    return " ".join(f"{name}={value}" for name, value in (configuration or {}).items())


def _tuning(outcome: TuningOutcome) -> Iterator[Table | Text]:
    for device in dict.fromkeys(map(_device, outcome.tunings)):
        studies = [study for study in outcome.tunings if _device(study) == device]
        table = plain_table("case", "tried", "best", "against default", "time")
        for study in studies:
            tried = f"{study.tried} of {study.configurations:,}" + (f", {study.cached} cached" if study.cached else "")
            best = " ".join(filter(None, [study.variant, _settings(study.parameters)]))
            instead = {"done": "the default", "running": "to come", "stopped": "no answer"}[study.state]
            times = " → ".join(figures.duration(time) for time in (study.default_us, study.best_us) if time)
            cells = f"{study.kernel} {study.case}", tried, best if study.parameters else instead
            table.add_row(*map(text, cells), _change(study), text(times))
        yield text(device, "bold")
        yield table
        if remarks := [remark for study in studies for remark in _remarks(study, f"{study.kernel} {study.case}")]:
            yield text("\n".join(remarks), "dim")
    for device in dict.fromkeys(map(_device, outcome.rules)):
        yield text(device, "bold")
        yield from _rules([rule for rule in outcome.rules if _device(rule) == device])
    if outcome.overrides:
        yield text(outcome.overrides.rstrip())


def _rules(rules: Sequence[RuleSummary]) -> Iterator[Table | Text]:
    table = plain_table("rule for", "cases", "trials", "entries", "against default", "loss, unseen cases", "fitted")
    remarks: list[str] = []
    for rule in rules:
        name = f"{rule.kernel}/{rule.variant}"
        trials = f"{rule.tried:,}" + (f", {rule.cached:,} cached" if rule.cached else "")
        instead = {"done": "the default stays", "running": "to come", "stopped": "no answer"}[rule.state]
        change = instead if rule.change is None else figures.percent(rule.change)
        losses = [figures.percent(rule.loss.held_out), figures.percent(rule.loss.fitted)] if rule.loss else ["", ""]
        table.add_row(*map(text, (name, str(rule.cases), trials, str(rule.entries), change, *losses)))
        if rule.loss and rule.loss.worst:
            remarks.append(
                f"{name}: the worst loss when unseen is {figures.percent(rule.loss.worst)}, on {rule.loss.worst_case}"
            )
        if rule.slower:
            slower = [f"{case} ({figures.percent(change)})" for case, change in rule.slower.items()]
            remarks.append(f"{name}: slower than the default on {listed(slower, 10)}")
        remarks += _remarks(rule, name)
    yield table
    if any(rule.loss for rule in rules):
        remarks.insert(0, "A loss is the mean extra time over each case's best known configuration.")
    if remarks:
        yield text("\n".join(remarks), "dim")


def _remarks(study: TuningSummary, case: str) -> Iterator[str]:
    if study.detail:
        yield f"{case}: {study.detail}"
    for dropped in study.dropped:
        cause = dropped.detail.partition("\n")[0]
        yield f"{case}: dropped {dropped.count} {dropped.verdict}, such as {_settings(dropped.example)}: {cause}"


def _bisection(outcome: BisectionOutcome) -> Iterator[Table | Text]:
    for title in dict.fromkeys(_title(step, outcome.subjects) for step in outcome.steps):
        table = plain_table("benchmark", "device", "change")
        for step in outcome.steps:
            if _title(step, outcome.subjects) == title:
                table.add_row(text(step.benchmark), text(_device(step)), _change(step))
        yield text(title, "bold")
        yield table
    yield text(f"{count(outcome.comparisons, 'comparison')} for {count(outcome.commits, 'commit')}", "dim")


def _title(step: BisectionStep, subjects: Mapping[str, str]) -> str:
    span = f"{step.base[:7]}..{step.head[:7]}"
    if step.finding == "culprit":
        return f"{step.head} {subjects[step.head]}"
    if step.finding == "gradual":
        return f"Gradual over {span}: it is slower as a whole, and none of the parts that were compared is"
    opening = "Undecided for" if step.finding == "undecided" else "One of"
    listing = "".join(f"\n  {commit[:7]} {subjects[commit]}" for commit in step.commits if commit in subjects)
    return f"{opening} {count(len(step.commits), 'commit')} in {span}: {step.detail}{listing}"
