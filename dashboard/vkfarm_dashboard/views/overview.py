"""Overview: what is slower or wrong on the main branch now, on which vendor, and since which commit?"""

from dataclasses import dataclass

import streamlit as st
from psycopg.rows import DictRow

from vkfarm.git.repository import Commit
from vkfarm.model.repo import Repo
from vkfarm.model.result import Verdict
from vkfarm.report.figures import percent
from vkfarm.report.model import Report
from vkfarm.store import reports
from vkfarm.store.dashboard import branch, drivers, regressions
from vkfarm.store.database import Connection
from vkfarm.store.history import main_branch
from vkfarm.util.text import count, listed
from vkfarm_dashboard import forms, page, theme
from vkfarm_dashboard.database import reading
from vkfarm_dashboard.markup import Content, joined, link, tag
from vkfarm_dashboard.pool_columns import PoolColumns
from vkfarm_dashboard.spreadsheet import Row
from vkfarm_dashboard.views import driver_steps, incidents, runs

COMMITS = 12
RUNS = 5


@dataclass(frozen=True)
class Pulse:
    """The part of the page that is cheap to read, and that changes whenever the rest does."""

    tip: int
    tally: list[DictRow]
    unfinished: list[Report]
    recent: list[int]


@dataclass(frozen=True)
class Overview:
    pulse: Pulse
    tip: Commit | None
    measured: set[int]
    reached: dict[str, int | None]
    undecided: list[DictRow]
    roster: PoolColumns
    open: list[regressions.Incident]
    drivers: list[drivers.DriverChange]
    running: list[Report]
    recent: list[Report]


def _pulse(connection: Connection, repo: str) -> Pulse:
    unfinished = reports.reports(connection, branch.unfinished(connection, 2 * RUNS), results=False)
    recent = reports.recent(connection, RUNS)
    return Pulse(main_branch.tip(connection, repo), regressions.tally(connection, repo), unfinished, recent)


def _read(connection: Connection, repo: str) -> Overview:
    pulse = _pulse(connection, repo)
    newest = branch.newest_runs(connection, repo)
    reached = branch.reached(connection, newest)
    found = regressions.incidents(connection, repo, "open", COMMITS)
    unfinished = [each.run for each in pulse.unfinished if each.run]
    return Overview(
        pulse=pulse,
        tip=main_branch.commits(connection, repo, [pulse.tip]).get(pulse.tip),
        measured={run["position"] for run in newest},
        reached={key: position for key, (position, _) in reached.items()},
        undecided=branch.undecided(connection, newest),
        roster=PoolColumns.read(
            connection, regressions.unfixed_on(connection, repo) | {key: each[1] for key, each in reached.items()}
        ),
        open=found,
        drivers=drivers.changes(connection, repo),
        running=reports.reports(connection, unfinished, brief=True),
        recent=reports.reports(connection, [run for run in pulse.recent if run not in unfinished], brief=True),
    )


def draw() -> None:
    repo, names = page.repository()
    if repo is None:
        page.no_repository("Overview")
        return
    with reading() as connection:
        overview = _read(connection, repo.name)
    with st.container(horizontal=True, vertical_alignment="center"):
        page.title(_answer(overview, repo), _context(overview, repo))
        with st.container(width=240):
            page.repository_choice(repo, names)
    if overview.measured:
        page.write(tag("div.cards", (_card(overview, vendor) for vendor in overview.roster.vendors)))
    else:
        page.empty(
            "Post the newest commit, below or from a shell:", f"vkfarm run {repo.main_branch} --repo {repo.name}"
        )
    _regressions(overview, repo.name)
    driver_steps.draw(overview.drivers, repo.name)
    page.section("Running now", None if overview.running else "Nothing is running or waiting.")
    if overview.running:
        page.write(runs.as_table(overview.running))
    forms.commit_form(repo.name)
    if overview.recent:
        page.section("Latest runs", link("All runs →", "runs"), runs.as_table(overview.recent))
    page.watch(lambda connection: _pulse(connection, repo.name), overview.pulse, seconds=4)


def _answer(overview: Overview, repo: Repo) -> str:
    if not overview.measured:
        return f"Nothing on {repo.main_branch} has been measured yet"
    clauses = []
    for word, verdicts in (("wrong", {"wrong"}), ("failing", {"failed", "broken"}), ("slower", {"slower"})):
        rows = [row for row in overview.pulse.tally if row["state"] == "open" and row["verdict"] in verdicts]
        if vendors := list(dict.fromkeys(_vendor_name(overview.roster, row["vendor"]) for row in rows)):
            clauses.append(f"{word} on {listed(vendors, 5)}")
    if clauses:
        return f"{repo.main_branch} is {', '.join(clauses)}"
    doubts = _doubts(overview, overview.roster.keys, "its tip")
    gaps = [f"{doubt} on {overview.roster.named(set(keys))}" for doubt, keys in doubts.items()]
    caveat = f", but {', and '.join(gaps)}" if gaps else ""
    return f"No open regression on {repo.main_branch}{caveat}"


def _doubts(overview: Overview, keys: list[str], tip: str) -> dict[str, list[str]]:
    """Those of the pools on which a regression may be hidden, by the reason. `tip` is what to call the tip."""
    rows = [row for row in overview.undecided if row["line"] in keys]
    commits = list({tip if row["position"] == overview.pulse.tip else row["commit"][:7]: None for row in rows})
    unsure = {row["line"] for row in rows}
    doubts = {
        f"{tip} is not measured": [key for key in keys if overview.reached.get(key) != overview.pulse.tip],
        f"{listed(commits, 3)} {'are' if commits[1:] else 'is'} undecided": [key for key in keys if key in unsure],
    }
    return {doubt: found for doubt, found in doubts.items() if found}


def _vendor_name(roster: PoolColumns, vendor: str) -> str:
    keys = roster.vendors.get(vendor, [])
    sources = {roster.sources[key] for key in keys}
    if keys and all(roster.pools[key].software for key in keys):
        return f"{vendor} [software]"
    return f"{vendor} ({'/'.join(sorted(sources))})" if keys and "fleet" not in sources else vendor


def _context(overview: Overview, repo: Repo) -> Content:
    if overview.tip is None:
        return repo.name
    recent = range(
        max(overview.pulse.tip + 1 - branch.RECENT, min(overview.measured, default=0)), overview.pulse.tip + 1
    )
    gaps = sum(position not in overview.measured for position in recent) if overview.measured else 0
    return joined(
        [
            [f"{repo.name} is at ", link(theme.commit(overview.tip), "runs", commit=overview.tip.hash[:12])],
            theme.ago(overview.tip.committed_at),
            f"no results for {gaps} of the last {count(len(recent), 'commit')}" if gaps else None,
        ]
    )


def _card(overview: Overview, vendor: str) -> Content:
    roster = overview.roster
    rows = [row for row in overview.pulse.tally if row["vendor"] == vendor]
    figures = [
        theme.flag(Verdict(row["verdict"]), f"{row['benchmarks']} {row['verdict']}")
        for row in rows
        if row["state"] == "open"
    ]
    worst = max((row["worst"] for row in rows if row["state"] == "open" and row["worst"]), default=None)
    accepted = sum(row["benchmarks"] for row in rows if row["state"] == "accepted")
    keys = roster.vendors[vendor]
    doubts = _doubts(overview, keys, "The tip")
    if not figures:
        known = any(overview.reached.get(key) is not None for key in keys)
        unsure = "? none so far" if known else "? not measured"
        figures = [tag("span.toned.unsure", unsure) if doubts else tag("span.toned.good", "✓ none open")]
    return theme.card(
        vendor,
        figures,
        joined([f"up to {percent(worst)}" if worst else None, f"{accepted} accepted" if accepted else None]),
        listed([roster.short(key) for key in keys], 4),
        *(
            tag("span.toned.unsure", f"? {doubt} on {listed([roster.short(key) for key in found], 3)}")
            for doubt, found in doubts.items()
        ),
    )


def _regressions(overview: Overview, repo: str) -> None:
    def rows() -> list[Row]:
        with reading() as connection:
            found = [
                each for state in regressions.STATES for each in regressions.incidents(connection, repo, state, None)
            ]
            return list(incidents.as_rows(found, PoolColumns.read(connection, regressions.sources(found))))

    if overview.open:
        cut = len({each.position for each in overview.open}) == COMMITS
        below = [
            "From the newest commits that have any. " if cut else None,
            link("Accepted and fixed →", "history", repo=repo, of="All benchmarks"),
        ]
        page.section("Open regressions", below, incidents.as_table(overview.open, overview.roster, repo))
    if overview.measured:
        page.download("regressions", rows, "Download all regressions as CSV")
