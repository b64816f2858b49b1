"""The table of driver changes, and what each did to the times."""

from collections.abc import Sequence

from vkfarm.model.result import Verdict
from vkfarm.report.figures import percent
from vkfarm.store.dashboard.drivers import WIDER, DriverChange
from vkfarm.util.text import count
from vkfarm_dashboard import page, theme
from vkfarm_dashboard.markup import Content, link, pill, table, tag


def draw(changes: Sequence[DriverChange], repo: str) -> None:
    if not changes:
        return
    rows = (
        [
            theme.dotted(each.new.vendor, each.new.label),
            link(f"{each.old.driver} → {each.new.driver}", "run", run=each.run),
            _effect(each, repo),
            pill("unsure", "unpaired"),
            theme.ago(each.at),
        ]
        for each in changes
    )
    page.section(
        "Driver changes",
        f"The same commit, timed on different days, so a step is flagged only at {WIDER} times the usual threshold. "
        "It is the driver's: no commit is blamed, and no check fails.",
        table(["Device", "Driver", "Step", "", "When"], rows),
    )


def _effect(change: DriverChange, repo: str) -> Content:
    if not change.steps:
        return tag("span.quiet", "No times to compare")
    lines = []
    for verdict in (Verdict.SLOWER, Verdict.FASTER):
        if steps := [each for each in change.steps if each.verdict == verdict]:
            worst = steps[0]
            extent = f"{count(len(steps), 'benchmark')} {verdict}, up to" if len(change.steps) > 1 else verdict.value
            flag = link(
                theme.flag(verdict, f"{extent} {percent(worst.change)}"),
                "history",
                repo=repo,
                benchmark=worst.benchmark,
            )
            lines.append(tag("div", flag, tag("span.quiet", f" (threshold {worst.threshold * 100:g} %)")))
    return lines or f"≈ within the threshold of {max(each.threshold for each in change.steps) * 100:g} %"
