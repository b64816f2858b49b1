"""The table of regressions has a row for each commit to blame, and a column for each vendor."""

from collections.abc import Iterator, Sequence

from markupsafe import Markup

from vkfarm.model.result import Verdict
from vkfarm.report.figures import percent
from vkfarm.store.dashboard.regressions import Incident, RegressionRow
from vkfarm.util.text import count, listed
from vkfarm_dashboard.sections import acceptances
from vkfarm_dashboard.ui import theme
from vkfarm_dashboard.ui.markup import HtmlContent, breakable, html, joined, link, pill, table, tag
from vkfarm_dashboard.ui.pool_columns import CSV_FIELDS, PoolColumns
from vkfarm_dashboard.ui.spreadsheet import CsvRow

CSV_HEADER = (
    *("benchmark", *CSV_FIELDS, "verdict", "change", "state", "cause", "base", "head", "subject", "author"),
    *("culprits", "fixed_in", "acceptance", "run"),
)


def as_table(found: Sequence[Incident], columns: PoolColumns, repo: str) -> Markup:
    headings = ["Since", *map(theme.dotted, columns.vendors), "Benchmarks", "State"]
    rows = (
        [
            _since(incident),
            *(_vendor_cell(incident, keys, columns) for keys in columns.vendors.values()),
            _names(incident, repo),
            _state(incident),
        ]
        for incident in found
    )
    return table(headings, rows)


def _since(incident: Incident) -> HtmlContent:
    head, run = incident.head, incident.regressions[0].run
    if incident.cause == "commit":
        return link(theme.commit(head), "run", run=run), tag(
            "small", joined([head.author, theme.ago(head.committed_at)])
        )
    if incident.cause == "driver":
        return link("A new driver", "run", run=run), tag("small", "No commit is to blame; seen at ", theme.commit(head))
    if incident.base is None:
        return link(theme.commit(head), "run", run=run), tag("small", "or earlier: this is where it was first seen")
    what = "Creep over" if incident.cause == "creep" else "Somewhere in"
    span = link(
        [f"{what} {incident.commits} commits, ", tag("code", f"{incident.base.hash[:7]}..{head.hash[:7]}")],
        "run",
        run=run,
    )
    if incident.culprits:
        culprits = (
            tag("div", link(theme.commit(culprit), "run", run=incident.bisection)) for culprit in incident.culprits
        )
        return culprits, tag("small", "Found by bisecting. ", span)
    bisection = link("See the bisection", "run", run=incident.bisection) if incident.bisection else None
    return span, tag("small", bisection)


def _vendor_cell(incident: Incident, keys: list[str], columns: PoolColumns) -> HtmlContent:
    ours = [regression for regression in incident.regressions if regression.lineage in keys]
    if not ours:
        return tag("span.quiet", "·", title="None found on this vendor")
    flags = []
    for verdict in (Verdict.WRONG, Verdict.FAILED, Verdict.BROKEN, Verdict.SLOWER):
        if hit := [regression for regression in ours if regression.verdict == verdict]:
            worst = max(hit, key=lambda regression: regression.change or 0)
            flags.append(tag("div.tight", _to_result(theme.flag(verdict, _extent(worst, len(hit))), worst)))
    devices = [columns.short(key) for key in keys if any(regression.lineage == key for regression in ours)]
    return flags, tag("small", listed(devices, 3), title=", ".join(devices))


def _extent(worst: RegressionRow, number: int) -> str:
    if worst.change is None:
        return worst.verdict.value
    return f"{'up to ' if number > 1 else ''}{percent(worst.change)}"


def _to_result(content: HtmlContent, of: RegressionRow) -> Markup:
    return link(content, "run", run=of.run, pool=of.pool, benchmark=of.benchmark)


def _names(incident: Incident, repo: str) -> HtmlContent:
    worst, *others = dict.fromkeys(regression.benchmark for regression in incident.regressions)
    more = tag("small", f"and {count(len(others), 'other')}", title="\n".join(others[:20])) if others else None
    return link(breakable(worst), "history", repo=repo, benchmark=worst, at=incident.head.hash[:12]), more


def _state(incident: Incident) -> HtmlContent:
    if incident.fixed_in:
        return pill("good", "✓ fixed"), tag("small", "in ", theme.commit(incident.fixed_in))
    if incident.accepted_in:
        withdrawal = acceptances.withdraw_link(incident.accepted_in)
        return pill("accent", "accepted"), tag("small", html(incident.acceptance)), tag("small", withdrawal)
    blamed = {commit.hash: commit for commit in (*incident.culprits, incident.head) if incident.blamed_on(commit.hash)}
    offers = (acceptances.accept_link(commit, named=incident.commits > 1) for commit in blamed.values())
    accepted = dict.fromkeys(culprit for row in incident.regressions for culprit in row.accepted_culprits)
    notes = (f"{culprit[:7]} is accepted" for culprit in accepted if culprit not in blamed)
    return pill("slower", "open"), (tag("small", line) for line in (*offers, *notes))


def as_rows(found: Sequence[Incident], columns: PoolColumns) -> Iterator[CsvRow]:
    for incident in found:
        for regression in incident.regressions:
            yield {
                "benchmark": regression.benchmark,
                **columns.csv_fields(regression.lineage),
                "verdict": regression.verdict.value,
                "change": regression.change,
                "state": incident.state,
                "cause": incident.cause,
                "base": incident.base and incident.base.hash,
                "head": incident.head.hash,
                "subject": incident.head.subject,
                "author": incident.head.author,
                "culprits": " ".join(culprit.hash for culprit in incident.culprits),
                "fixed_in": incident.fixed_in and incident.fixed_in.hash,
                "acceptance": incident.acceptance,
                "run": regression.run,
            }
