"""This table lists the driver changes, and what each did to the times."""

from collections.abc import Sequence

from vkfarm.model.result import Verdict
from vkfarm.report.figures import percent
from vkfarm.store.dashboard.drivers import WIDER, DriverChange
from vkfarm.util.text import count
from vkfarm_dashboard.ui import page, theme
from vkfarm_dashboard.ui.markup import HtmlContent, link, pill, table, tag


def draw(changes: Sequence[DriverChange], repo: str) -> None:
    if not changes:
        return
    rows = (
        [
            theme.dotted(change.new.vendor, change.new.label),
            link(f"{change.old.driver} → {change.new.driver}", "run", run=change.run),
            _effect(change, repo),
            pill("unsure", "unpaired"),
            theme.ago(change.at),
        ]
        for change in changes
    )
    page.section(
        "Driver changes",
        f"The same commit, timed on different days, so a step is flagged only at {WIDER} times the usual threshold. "
        "It is the driver's: no commit is blamed, and no check fails.",
        table(["Device", "Driver", "Step", "", "When"], rows),
    )


def _effect(change: DriverChange, repo: str) -> HtmlContent:
    if not change.steps:
        return tag("span.quiet", "No times to compare")
    lines = []
    for verdict in (Verdict.SLOWER, Verdict.FASTER):
        if steps := [step for step in change.steps if step.verdict == verdict]:
            worst = steps[0]
            extent = f"{count(len(steps), 'benchmark')} {verdict}, up to" if len(change.steps) > 1 else verdict.value
            flag = link(
                theme.flag(verdict, f"{extent} {percent(worst.change)}"),
                "history",
                repo=repo,
                benchmark=worst.benchmark,
            )
            lines.append(tag("div", flag, tag("span.quiet", f" (threshold {worst.threshold * 100:g} %)")))
    return lines or f"≈ within the threshold of {max(step.threshold for step in change.steps) * 100:g} %"
