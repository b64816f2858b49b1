"""The check and the comment with which the bot answers a run."""

from dataclasses import dataclass
from functools import cached_property

from vkfarm.errors import ErrorCode
from vkfarm.model.result import Verdict
from vkfarm.report.markdown import markdown, run_url, title
from vkfarm.report.markup import one_line
from vkfarm.report.model import Report
from vkfarm.report.policy import RunFacts, check_state, is_untouched
from vkfarm.store import reports
from vkfarm.store.database import Connection
from vkfarm.store.forge.outbox import CheckPost, TextPost


@dataclass(frozen=True)
class Answer:
    report: Report
    dashboard_url: str | None
    only: tuple[str, ...]
    edited: bool
    """The sources or the manifest changed, of a kernel that is not `unchanged`."""

    @cached_property
    def markdown(self) -> str:
        return markdown(self.report, self.dashboard_url, self.only)

    @cached_property
    def facts(self) -> RunFacts:
        return RunFacts(self.report, filtered=bool(self.only), edited=self.edited)

    def check(self, remark: str, *, with_summary: bool) -> CheckPost:
        line = title(self.report, self.only)
        if is_untouched(self.facts) and self.report.nothing_ran:
            line = "No kernel changed"
        line = ": ".join(filter(None, [line, self.report.error])) + (f"; {remark}" if remark else "")
        url = run_url(self.dashboard_url, self.report.run) if self.dashboard_url and self.report.run else None
        summary = self.markdown if with_summary else ""
        return CheckPost(state=check_state(self.facts), title=one_line(line, 500), summary=summary, url=url)

    def comment(self, number: int) -> TextPost:
        """Return the comment. It is not first posted until it has news, so that its notification says something."""
        bad = check_state(self.facts).is_failure
        finished = [pool for pool in self.report.pools if pool.state == "done"]
        news = any(result.verdict != Verdict.UNCHANGED for pool in finished for result in pool.results)
        # Until the main branch has a manifest, every pull request lacks it: the check alone says so.
        if self.report.error_code is ErrorCode.NO_MANIFEST:
            return TextPost(number=number, body=self.markdown, may_post=False)
        return TextPost(
            number=number,
            body=self.markdown,
            may_post=not is_untouched(self.facts) and (bad or news or self.report.state == "done"),
            bad=True if bad else False if self.report.state == "done" and not self.only else None,
        )


def answer(connection: Connection, run: int, dashboard_url: str | None) -> Answer:
    report = reports.report(connection, run)
    only, edited = reports.filters(connection, run), reports.has_edits(connection, run)
    return Answer(report, dashboard_url, only, edited)
