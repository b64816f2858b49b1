"""The table of regressions: a row for each commit to blame, and a column for each vendor."""

from collections.abc import Iterator, Sequence

from markupsafe import Markup

from vkfarm.model.result import Verdict
from vkfarm.report.figures import percent
from vkfarm.store.dashboard.regressions import Incident, RegressionRow
from vkfarm.util.text import count, listed
from vkfarm_dashboard import theme
from vkfarm_dashboard.markup import Content, breakable, html, joined, link, pill, table, tag
from vkfarm_dashboard.pool_columns import PoolColumns
from vkfarm_dashboard.spreadsheet import Row


def as_table(found: Sequence[Incident], roster: PoolColumns, repo: str) -> Markup:
    headings = ["Since", *map(theme.dotted, roster.vendors), "Benchmarks", "State"]
    rows = (
        [
            _since(each),
            *(_damage(each, keys, roster) for keys in roster.vendors.values()),
            _names(each, repo),
            _state(each),
        ]
        for each in found
    )
    return table(headings, rows)


def _since(incident: Incident) -> Content:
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
        culprits = (tag("div", link(theme.commit(each), "run", run=incident.bisection)) for each in incident.culprits)
        return culprits, tag("small", "Found by bisecting. ", span)
    bisection = link("See the bisection", "run", run=incident.bisection) if incident.bisection else None
    return span, tag("small", bisection)


def _damage(incident: Incident, keys: list[str], roster: PoolColumns) -> Content:
    ours = [each for each in incident.regressions if each.line in keys]
    if not ours:
        return tag("span.quiet", "·", title="None found on this vendor")
    flags = []
    for verdict in (Verdict.WRONG, Verdict.FAILED, Verdict.BROKEN, Verdict.SLOWER):
        if hit := [each for each in ours if each.verdict == verdict]:
            worst = max(hit, key=lambda each: each.change or 0)
            flags.append(tag("div.tight", _to_result(theme.flag(verdict, _extent(worst, len(hit))), worst)))
    devices = [roster.short(key) for key in keys if any(each.line == key for each in ours)]
    return flags, tag("small", listed(devices, 3), title=", ".join(devices))


def _extent(worst: RegressionRow, number: int) -> str:
    if worst.change is None:
        return worst.verdict.value
    return f"{'up to ' if number > 1 else ''}{percent(worst.change)}"


def _to_result(content: Content, of: RegressionRow) -> Markup:
    return link(content, "run", run=of.run, pool=of.pool, benchmark=of.benchmark)


def _names(incident: Incident, repo: str) -> Content:
    worst, *others = dict.fromkeys(each.benchmark for each in incident.regressions)
    more = tag("small", f"and {count(len(others), 'other')}", title="\n".join(others[:20])) if others else None
    return link(breakable(worst), "history", repo=repo, benchmark=worst, at=incident.head.hash[:12]), more


def _state(incident: Incident) -> Content:
    if incident.fixed_in:
        return pill("good", "✓ fixed"), tag("small", "in ", theme.commit(incident.fixed_in))
    if incident.state == "accepted":
        return pill("accent", "accepted"), tag("small", html(incident.acceptance))
    return pill("slower", "open")


def as_rows(found: Sequence[Incident], roster: PoolColumns) -> Iterator[Row]:
    for incident in found:
        for each in incident.regressions:
            yield {
                "benchmark": each.benchmark,
                **roster.columns(each.line),
                "verdict": each.verdict.value,
                "change": each.change,
                "state": incident.state,
                "cause": incident.cause,
                "base": incident.base and incident.base.hash,
                "head": incident.head.hash,
                "subject": incident.head.subject,
                "author": incident.head.author,
                "culprits": " ".join(culprit.hash for culprit in incident.culprits),
                "fixed_in": incident.fixed_in and incident.fixed_in.hash,
                "acceptance": incident.acceptance,
                "run": each.run,
            }
