"""What a search (tune, bisect) found, as a terminal shows it."""

from collections.abc import Iterator
from typing import Any

from rich.table import Table
from rich.text import Text

from vkfarm.model.result import Verdict
from vkfarm.report import figures
from vkfarm.report.headline import headline, subject
from vkfarm.report.model import Report
from vkfarm.util.text import count, listed
from vkfarm_cli.render.terminal import HEADLINE_STYLES, STYLES, console, plain_table, text

Entry = dict[str, Any]


def print_search(report: Report) -> None:
    out = console()
    out.print(text(subject(report), "dim"))
    out.print(text(headline(report), HEADLINE_STYLES.get(report.status, "bold red")), soft_wrap=True)
    notes = [text("\n".join(f"Note: {note}" for note in report.notes))] if report.notes else []
    if not report.settled and (waiting := report.outcome.get("waiting_for")):
        out.print(text(f"No live worker for {listed(waiting)}: the search goes on when one returns.", "yellow"))
    for part in (*(_tuning(report) if report.kind == "tune" else _bisection(report)), *notes):
        out.print()
        out.print(part, soft_wrap=isinstance(part, Text))


def _device(entry: Entry) -> str:
    device = entry["device"]
    return f"{device['name']}{' [software]' if device['software'] else ''}, {device['driver']}"


def _change(entry: Entry) -> str:
    if entry["change"] is None:
        return str(entry["verdict"] or "")
    interval = f" {figures.interval(entry['interval'])}" if entry["interval"] else ""
    return f"{entry['verdict']} {figures.percent(entry['change'])}{interval}"


def _style(entry: Entry) -> str:
    return STYLES.get(Verdict(entry["verdict"]), "") if entry["verdict"] else ""


def _settings(configuration: Entry | None) -> str:
    return " ".join(f"{name}={value}" for name, value in (configuration or {}).items())


def _tuning(report: Report) -> Iterator[Table | Text]:
    tunings = report.outcome.get("tunings", [])
    for device in dict.fromkeys(map(_device, tunings)):
        own = [each for each in tunings if _device(each) == device]
        table = plain_table("case", "tried", "best", "against default", "time")
        for each in own:
            tried = f"{each['tried']} of {each['configurations']:,}"
            tried += f", {each['cached']} cached" if each["cached"] else ""
            best = " ".join(filter(None, [each["variant"], _settings(each["parameters"])]))
            instead = {"done": "the default", "running": "to come", "stopped": "no answer"}[each["state"]]
            times = " → ".join(figures.duration(each[side]) for side in ("default_us", "best_us") if each[side])
            cells = f"{each['kernel']} {each['case']}", tried, best if each["parameters"] else instead
            table.add_row(*map(text, cells), text(_change(each), _style(each)), text(times))
        yield text(device, "bold")
        yield table
        if remarks := [remark for each in own for remark in _remarks(each)]:
            yield text("\n".join(remarks), "dim")
    if overrides := report.outcome.get("overrides"):
        yield text(overrides.rstrip())


def _remarks(tuning: Entry) -> Iterator[str]:
    case = f"{tuning['kernel']} {tuning['case']}"
    if tuning["detail"]:
        yield f"{case}: {tuning['detail']}"
    for each in tuning["dropped"]:
        cause = each["detail"].partition("\n")[0]
        yield f"{case}: dropped {each['count']} {each['verdict']}, such as {_settings(each['example'])}: {cause}"


def _bisection(report: Report) -> Iterator[Table | Text]:
    steps, subjects = report.outcome.get("steps", []), report.outcome.get("subjects", {})
    for title in dict.fromkeys(_title(each, subjects) for each in steps):
        table = plain_table("benchmark", "device", "change")
        for each in steps:
            if _title(each, subjects) == title:
                table.add_row(text(each["benchmark"]), text(_device(each)), text(_change(each), _style(each)))
        yield text(title, "bold")
        yield table
    if "comparisons" in report.outcome:
        spent = count(report.outcome["comparisons"], "comparison")
        yield text(f"{spent} for {count(report.outcome['commits'], 'commit')}", "dim")


def _title(step: Entry, subjects: dict[str, str]) -> str:
    span = f"{step['base'][:7]}..{step['head'][:7]}"
    if step["finding"] == "culprit":
        return f"{step['head']} {subjects[step['head']]}"
    if step["finding"] == "gradual":
        return f"Gradual over {span}: no one commit is slower than the one before it"
    opening = "Undecided for" if step["finding"] == "undecided" else "One of"
    listing = "".join(f"\n  {each[:7]} {subjects[each]}" for each in step["commits"] if each in subjects)
    return f"{opening} {count(len(step['commits']), 'commit')} in {span}: {step['detail']}{listing}"
