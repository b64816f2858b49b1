"""The Overview page shows what is slower or wrong on the main branch, on which vendor, and since which commit."""

from collections import defaultdict
from dataclasses import dataclass

import streamlit as st

from vkfarm.git.repository import Commit
from vkfarm.model.repo import Repo
from vkfarm.report.figures import percent
from vkfarm.report.model import Report
from vkfarm.report.policy import blemish
from vkfarm.store import reports
from vkfarm.store.dashboard import branch, drivers, regressions
from vkfarm.store.database import Connection
from vkfarm.store.history import main_branch
from vkfarm.store.history.gaps import SkippedCommits, skipped_commits, unanswered_commits
from vkfarm.util.text import count, listed
from vkfarm_dashboard.database import reading
from vkfarm_dashboard.sections import acceptances, driver_changes, incidents
from vkfarm_dashboard.ui import forms, page, theme
from vkfarm_dashboard.ui.markup import HtmlContent, joined, link, tag
from vkfarm_dashboard.ui.pool_columns import PoolColumns
from vkfarm_dashboard.ui.spreadsheet import CsvRow
from vkfarm_dashboard.views import runs

COMMITS = 12
RUNS = 5


@dataclass(frozen=True)
class PolledState:
    """This part of the page is cheap to poll, and changes whenever the rest does."""

    tip: int
    tally: list[regressions.RegressionCount]
    unfinished: list[Report]
    recent: list[int]


@dataclass(frozen=True)
class Overview:
    polled: PolledState
    tip: Commit | None
    measured: set[int]
    reached: dict[str, int | None]
    skipped: list[SkippedCommits]
    unanswered: list[tuple[str, SkippedCommits]]
    undecided: list[branch.UndecidedCommit]
    blemishes: dict[str, set[str]]
    """For each reason that the newest results are not green, the lineages that have it."""
    columns: PoolColumns
    open: list[regressions.Incident]
    drivers: list[drivers.DriverChange]
    running: list[Report]
    recent: list[Report]


def _poll(connection: Connection, repo: str) -> PolledState:
    unfinished = reports.reports(connection, branch.unfinished(connection, repo, 2 * RUNS), results=False)
    recent = reports.recent(connection, RUNS, repo=repo)
    return PolledState(main_branch.tip(connection, repo), regressions.tally(connection, repo), unfinished, recent)


def _read(connection: Connection, repo: str) -> Overview:
    polled = _poll(connection, repo)
    newest = branch.newest_runs(connection, repo)
    reached = branch.reached(connection, newest)
    found = regressions.incidents(connection, repo, "open", COMMITS)
    unfinished = [report.run for report in polled.unfinished if report.run]
    blemishes: dict[str, set[str]] = defaultdict(set)
    for lineage, result in branch.latest_remarkable(connection, newest):
        blemishes[blemish(result)].add(lineage)
    return Overview(
        polled=polled,
        tip=main_branch.commits(connection, repo, [polled.tip]).get(polled.tip),
        measured={run.position for run in newest},
        reached={key: position for key, (position, _) in reached.items()},
        skipped=skipped_commits(connection, repo),
        unanswered=unanswered_commits(connection, repo, min((run.position for run in newest), default=polled.tip)),
        undecided=branch.undecided(connection, newest),
        blemishes=blemishes,
        columns=PoolColumns.read(
            connection, regressions.unfixed_on(connection, repo) | {key: source for key, (_, source) in reached.items()}
        ),
        open=found,
        drivers=drivers.changes(connection, repo),
        running=reports.reports(connection, unfinished, brief=True),
        recent=reports.reports(connection, [run for run in polled.recent if run not in unfinished], brief=True),
    )


def draw() -> None:
    repo, names = page.repository()
    if repo is None:
        page.no_repository("Overview")
        return
    with reading() as connection:
        overview = _read(connection, repo.name)
    with st.container():  # However many elements this holds, the form keeps its place, and with it the focus.
        _status(overview, repo, names)
    forms.commit_form(repo.name)
    if overview.recent:
        page.section("Latest runs", link("All runs →", "runs", repo=repo.name), runs.as_table(overview.recent))
    if not acceptances.dialog(repo.name, overview.open, overview.columns):
        page.watch(lambda connection: _poll(connection, repo.name), overview.polled, seconds=4)


def _status(overview: Overview, repo: Repo, names: list[str]) -> None:
    with st.container(horizontal=True, vertical_alignment="center"):
        page.title(_headline(overview, repo), _context(overview, repo))
        with st.container(width=240):
            page.repository_choice(repo, names)
    if overview.measured:
        page.write(tag("div.cards", (_card(overview, vendor) for vendor in overview.columns.vendors)))
    else:
        page.empty(
            "Post the newest commit, below or from a shell:", f"vkfarm run {repo.main_branch} --repo {repo.name}"
        )
    if said := acceptances.outcome():
        page.write(said)
    _regressions(overview, repo.name)
    driver_changes.draw(overview.drivers, repo.name)
    page.section("Running now", None if overview.running else "Nothing is running or waiting.")
    if overview.running:
        page.write(runs.as_table(overview.running))


def _headline(overview: Overview, repo: Repo) -> str:
    if not overview.measured:
        return f"Nothing on {repo.main_branch} has been measured yet"
    clauses = []
    for word, verdicts in (("wrong", {"wrong"}), ("failing", {"failed", "broken"}), ("slower", {"slower"})):
        rows = [row for row in overview.polled.tally if row.state == "open" and row.verdict in verdicts]
        if vendors := list(dict.fromkeys(_vendor_name(overview.columns, row.vendor) for row in rows)):
            clauses.append(f"{word} on {listed(vendors, 5)}")
    if clauses:
        return f"{repo.main_branch} is {', '.join(clauses)}"
    blind_spots = _blind_spots(overview, overview.columns.keys, "its tip")
    gaps = [f"{reason} on {overview.columns.named(set(keys))}" for reason, keys in blind_spots.items()]
    gaps += [
        f"{reason} on {overview.columns.named(set(keys))}"
        for reason, keys in _blemishes(overview, overview.columns.keys).items()
    ]
    caveat = f", but {', and '.join(gaps)}" if gaps else ""
    return f"No open regression on {repo.main_branch}{caveat}"


def _blind_spots(overview: Overview, keys: list[str], tip: str) -> dict[str, list[str]]:
    """Return the pools on which a regression may be hidden, by the reason. `tip` is what to call the tip."""
    rows = [row for row in overview.undecided if row.lineage in keys]
    commits = list({tip if row.position == overview.polled.tip else row.commit[:7]: None for row in rows})
    unsure = {row.lineage for row in rows}
    blind_spots = {
        f"{tip} is not measured": [key for key in keys if overview.reached.get(key) != overview.polled.tip],
        f"{listed(commits, 3)} {'are' if commits[1:] else 'is'} undecided": [key for key in keys if key in unsure],
    }
    if skipped := [_skipped_name(stretch) for stretch in overview.skipped]:
        reason = f"{listed(skipped, 3)} {'were' if skipped[1:] else 'was'} skipped"
        blind_spots[reason] = [key for key in keys if overview.columns.sources[key] == "fleet"]
    owed = [
        (key, _skipped_name(stretch))
        for key, stretch in overview.unanswered
        if key in keys and overview.reached.get(key) == overview.polled.tip
    ]
    if names := list(dict.fromkeys(name for _, name in owed)):
        reason = f"{listed(names, 3)} {'are' if names[1:] else 'is'} not measured"
        blind_spots[reason] = [key for key in keys if key in dict(owed)]
    return {reason: found for reason, found in blind_spots.items() if found}


def _skipped_name(stretch: SkippedCommits) -> str:
    return stretch.head[:7] if stretch.count == 1 else f"{stretch.base[:7]}..{stretch.head[:7]}"


def _blemishes(overview: Overview, keys: list[str]) -> dict[str, list[str]]:
    """Return the pools whose newest results are not green, by the reason, whether or not a regression is open."""
    found = {reason: [key for key in keys if key in lineages] for reason, lineages in overview.blemishes.items()}
    return {f"some results are marked “{reason}”": pools for reason, pools in sorted(found.items()) if pools}


def _vendor_name(columns: PoolColumns, vendor: str) -> str:
    keys = columns.vendors.get(vendor, [])
    sources = {columns.sources[key] for key in keys}
    if keys and all(columns.pools[key].software for key in keys):
        return f"{vendor} [software]"
    return f"{vendor} ({'/'.join(sorted(sources))})" if keys and "fleet" not in sources else vendor


def _context(overview: Overview, repo: Repo) -> HtmlContent:
    if overview.tip is None:
        return repo.name
    recent = range(
        max(overview.polled.tip + 1 - branch.RECENT, min(overview.measured, default=0)), overview.polled.tip + 1
    )
    gaps = sum(position not in overview.measured for position in recent) if overview.measured else 0
    return joined(
        [
            [
                f"{repo.name} is at ",
                link(theme.commit(overview.tip), "runs", repo=repo.name, commit=overview.tip.hash[:12]),
            ],
            theme.ago(overview.tip.committed_at),
            f"no results for {gaps} of the last {count(len(recent), 'commit')}" if gaps else None,
        ]
    )


def _card(overview: Overview, vendor: str) -> HtmlContent:
    columns = overview.columns
    rows = [row for row in overview.polled.tally if row.vendor == vendor]
    figures = [theme.flag(row.verdict, f"{row.benchmarks} {row.verdict}") for row in rows if row.state == "open"]
    worst = max((row.worst for row in rows if row.state == "open" and row.worst), default=None)
    accepted = sum(row.benchmarks for row in rows if row.state == "accepted")
    keys = columns.vendors[vendor]
    blind_spots = _blind_spots(overview, keys, "The tip")
    if not figures:
        blind_spots |= _blemishes(overview, keys)
        known = any(overview.reached.get(key) is not None for key in keys)
        unsure = "? none so far" if known else "? not measured"
        figures = [tag("span.toned.unsure", unsure) if blind_spots else tag("span.toned.good", "✓ none open")]
    return theme.card(
        vendor,
        figures,
        joined([f"up to {percent(worst)}" if worst else None, f"{accepted} accepted" if accepted else None]),
        listed([columns.short(key) for key in keys], 4),
        *(
            tag("span.toned.unsure", f"? {reason} on {listed([columns.short(key) for key in found], 3)}")
            for reason, found in blind_spots.items()
        ),
    )


def _regressions(overview: Overview, repo: str) -> None:
    def rows() -> list[CsvRow]:
        with reading() as connection:
            found = [
                incident
                for state in regressions.STATES
                for incident in regressions.incidents(connection, repo, state, None)
            ]
            return list(incidents.as_rows(found, PoolColumns.read(connection, regressions.sources(found))))

    if overview.open:
        cut = len({incident.position for incident in overview.open}) == COMMITS
        below = [
            "From the newest commits that have any. " if cut else None,
            link("Accepted and fixed →", "history", repo=repo, of="All benchmarks"),
        ]
        page.section("Open regressions", below, incidents.as_table(overview.open, overview.columns, repo))
    if overview.measured:
        page.download("regressions", rows, incidents.CSV_HEADER, "Download all regressions as CSV")
