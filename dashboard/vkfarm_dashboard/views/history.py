"""The History page shows one benchmark along the main branch, and the open, accepted and fixed regressions."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import streamlit as st

from vkfarm.errors import NotFoundError
from vkfarm.git.repository import Commit
from vkfarm.model.benchmark import BenchmarkName
from vkfarm.model.repo import Repo
from vkfarm.model.result import Verdict
from vkfarm.report.figures import duration, natural_order, percent
from vkfarm.store.dashboard import branch, drivers, regressions, series
from vkfarm.store.dashboard.series import Point
from vkfarm.store.database import Connection
from vkfarm.store.history import main_branch
from vkfarm.util.text import count
from vkfarm_dashboard.database import reading
from vkfarm_dashboard.sections import acceptances, driver_changes, incidents, trends
from vkfarm_dashboard.sections.trends import Marker
from vkfarm_dashboard.ui import charts, page, theme
from vkfarm_dashboard.ui.markup import HtmlContent, breakable, joined, link, tag
from vkfarm_dashboard.ui.pool_columns import CSV_FIELDS, PoolColumns
from vkfarm_dashboard.ui.spreadsheet import CsvRow

LENGTHS = ("30", "100", "500")
INCIDENTS = 15
CSV_HEADER = (
    "benchmark",
    "position",
    "commit",
    "subject",
    *CSV_FIELDS,
    "verdict",
    "us",
    "change",
    "engine",
    "compiler",
    "run",
)
_CHOOSE = "Choose a benchmark"
_FLAGS = {verdict.value: verdict.value for verdict in Verdict if verdict.is_change}
_FLAGS |= {verdict.value: "wrong or failed" for verdict in Verdict if verdict.is_fault}


@dataclass(frozen=True)
class BenchmarkHistory:
    window: range
    commits: dict[int, Commit]
    points: list[Point]
    drivers: list[drivers.DriverChange]
    columns: PoolColumns


def draw() -> None:
    repo, names = page.repository()
    if repo is None:
        page.no_repository("History")
        return
    with reading() as connection:
        tip = main_branch.tip(connection, repo.name)
        whole = branch.newest_runs(connection, repo.name, 3, whole=True)
        recent = branch.newest_runs(connection, repo.name, 5 if whole else branch.RECENT)
        known = branch.benchmarks(connection, [*whole, *recent])
        asked = page.parameter("benchmark")
        unknown = asked and asked not in known and not series.has_results(connection, repo.name, asked)
        newest = regressions.incidents(connection, repo.name, "open", 1)
    heading = st.container()
    with st.container(horizontal=True, vertical_alignment="bottom"):
        page.repository_choice(repo, names)
        if known:
            worst = [incident.regressions[0].benchmark for incident in newest[:1]]
            options = sorted({*known, *worst, "" if unknown else asked} - {""}, key=natural_order)
            default = next(iter(worst), "")
            benchmark = page.choice(
                "Benchmark", "benchmark", [_CHOOSE, *options] if unknown else options, "" if unknown else default
            )
            with st.container(width="content"):
                length = int(page.switch("Commits", "commits", LENGTHS, "100"))
            with st.container(width="content"):
                relative = page.switch("Scale", "scale", ["Changes", "Times"]) == "Changes"
    if not known:
        with heading:
            page.title("History")
        page.empty(
            f"Nothing on {repo.main_branch} has been measured yet. Fill in a range of commits:",
            f"vkfarm run {repo.main_branch}~10..{repo.main_branch} --repo {repo.name}",
        )
        return
    if unknown:
        with heading:
            page.title("History")
        page.empty(f"{repo.name} has no benchmark named {asked[:200]}.")
        return
    page.pin("benchmark", benchmark)
    with reading() as connection:
        history = _read(connection, repo.name, benchmark, _window(connection, repo.name, tip, length))
    with heading:
        page.title(breakable(benchmark), _context(history, repo, benchmark, tip))
    _lines(history, relative)
    page.download("history", lambda: _rows(history, benchmark), CSV_HEADER)
    driver_changes.draw(history.drivers, repo.name)
    _regressions(repo.name, benchmark)


def _window(connection: Connection, repo: str, tip: int, length: int) -> range:
    """Return the positions of the newest commits, or of those around the one that `at` names."""
    last = tip
    if at := page.parameter("at").lower():
        found = main_branch.position_of(connection, repo, at)
        if found is None:
            raise NotFoundError(f"commit {at[:80]} is not on the main branch of {repo}")
        last = min(tip, found + length // 2)
    return range(max(last + 1 - length, 0), last + 1)


def _read(connection: Connection, repo: str, benchmark: str, window: range) -> BenchmarkHistory:
    points = series.points(connection, repo, benchmark, window)
    half = len(window) // 2
    around = range(window.start - 1 - half, window.stop + half)  # "Older" and "Newer" lead this far.
    return BenchmarkHistory(
        window=window,
        commits=main_branch.commits(connection, repo, around),
        points=points,
        drivers=drivers.changes(connection, repo, window, benchmark),
        columns=PoolColumns.read(connection, {point.pool: point.source for point in points}),
    )


def _context(history: BenchmarkHistory, repo: Repo, benchmark: str, tip: int) -> HtmlContent:
    window = history.window

    def towards(text: str, position: int) -> HtmlContent:
        kept = {name: page.parameter(name) or None for name in ("commits", "scale")}
        at = history.commits[min(max(position, 0), tip)].hash[:12]
        return link(text, "history", repo=repo.name, benchmark=benchmark, at=at, **kept)

    return joined(
        [
            f"{count(len(window), 'commit')} of {repo.main_branch} in git order",
            towards("← Older", window.start - 1 - len(window) // 2) if window.start else None,
            towards("Newer →", window[-1] + len(window) // 2) if window[-1] < tip else None,
        ]
    )


def _lines(history: BenchmarkHistory, relative: bool) -> None:
    if not history.points:
        page.empty("No device has a time for this benchmark at these commits.")
        return
    key = [
        theme.flag(Verdict.SLOWER, "slower"),
        theme.flag(Verdict.FASTER, "faster"),
        theme.flag(Verdict.WRONG, "wrong or failed"),
    ]
    notes = [
        "● timed at this commit",
        "┊ the driver, engine or compiler changed",
        _pairing(history, relative),
    ]
    page.write(joined([*key, *(tag("span.quiet", note) for note in notes)]))
    columns = history.columns
    window = range(min(point.position for point in history.points), history.window.stop)
    ticks = {position: history.commits[position].hash[:7] for position in window[:: -max(len(window) // 9, 1)]}
    frame = {
        "window": window,
        "ticks": ticks,
        "relative": relative,
        "height": 260 if len(columns.vendors) == 1 else 150,
    }
    rows = list(_plotted(history, relative))
    for vendor, keys in columns.vendors.items():
        ours = [row for row in rows if row["pool"] in keys]
        charts.history(ours, _markers(history, keys), _captions(history, ours, window), columns, vendor, frame)


def _pairing(history: BenchmarkHistory, relative: bool) -> str:
    """Return what the lines are made of. Pasted results were not measured in pairs."""
    unpaired = {point.pool for point in history.points if not point.paired}
    paired = "Lines add up paired changes." if relative else "Times drift from day to day; only flags are paired."
    if not unpaired:
        return paired
    caveat = f"The results of {history.columns.named(unpaired)} are unpaired, and may include drift."
    return caveat if unpaired == set(history.columns.keys) else f"{caveat} For the rest: {paired.lower()}"


def _plotted(history: BenchmarkHistory, relative: bool) -> Iterator[dict[str, Any]]:
    """Yield the chart's rows. Points within a stretch of unchanged commits are left out."""
    levels = trends.levels(history.points)
    last: dict[str, float] = {}
    for at, point in enumerate(history.points):
        after = history.points[at + 1 : at + 2]
        steady = point.verdict == Verdict.UNCHANGED and last.get(point.pool) == point.time
        if steady and after and after[0].pool == point.pool and after[0].time:
            continue
        time = last[point.pool] = point.time or last.get(point.pool) or point.base_time or 0.0
        commit = history.commits[point.position]
        yield {
            "pool": point.pool,
            "device": history.columns.labels[point.pool],
            "position": point.position,
            "value": levels[point.pool, point.position] - 1 if relative else time,
            "timed": point.time is not None,
            "measured": point.verdict != Verdict.UNCHANGED,
            "own": point.culprit or point.base == point.position - 1,
            "captioned": point.verdict in _FLAGS and point.verdict != Verdict.BROKEN and not point.explained,
            "flag": _FLAGS.get(point.verdict, ""),
            "commit": f"{commit.hash[:7]} {commit.subject}",
            "verdict": point.verdict,
            "figures": _figures(point),
        }


def _figures(point: Point) -> str:
    change = "" if point.change is None else percent(point.change)
    over = (
        f" over {point.position - point.base} commits"
        if change and point.base is not None and point.position - point.base > 1
        else ""
    )
    over = ", found by bisecting" if point.culprit else over
    return f"{duration(point.time) if point.time else ''} {change}{over}".strip()


def _captions(history: BenchmarkHistory, rows: list[dict[str, Any]], window: range) -> list[dict[str, Any]]:
    """Return captions for the flagged commits, from the newest back, each with its share of the chart's width."""
    blamed = {row["position"] for row in rows if row["captioned"] and row["own"]}
    positions: list[int] = []
    for position in sorted({row["position"] for row in rows if row["captioned"]}, reverse=True):
        if not positions or positions[-1] - position > len(window) / 16:
            positions.append(position)
    captions = []
    for position, before in zip(positions, [*positions[1:], window.start], strict=False):
        commit = history.commits[position]
        caption = f"{commit.hash[:7]} {commit.subject[:100]}" if position in blamed else f"by {commit.hash[:7]}"
        margin = 64 if position == positions[-1] else 0  # The first one may reach over the axis, in pixels.
        captions.append(
            {"position": position, "caption": caption, "room": (position - before) / len(window), "margin": margin}
        )
    return captions


def _markers(history: BenchmarkHistory, keys: list[str]) -> list[dict[str, Any]]:
    found = [
        Marker(change.position, "driver", f"{change.old.driver} → {change.new.driver}", change.new.key)
        for change in history.drivers
    ]
    merged: dict[tuple[int, str], list[str]] = {}
    for marker in found + trends.markers(history.points):
        if marker.pool is None or marker.pool in keys:
            device = f"{history.columns.pools[marker.pool].label}: " if marker.pool else ""
            merged.setdefault((marker.position, marker.kind), []).append(device + marker.text)
    return [
        {"position": position, "changed": kind, "detail": "; ".join(texts), "level": at % 3}
        for at, ((position, kind), texts) in enumerate(sorted(merged.items()))
    ]


def _regressions(repo: str, benchmark: str) -> None:
    with st.container(horizontal=True, vertical_alignment="bottom"):
        page.section(
            "Regressions", f"Those of the newest {INCIDENTS} commits in each state; Overview has all of them as CSV."
        )
        with st.container(width="content"):
            own = page.switch("Of", "of", ["This benchmark", "All benchmarks"]) == "This benchmark"
    with reading() as connection:
        found = [
            incident
            for state in regressions.STATES
            for incident in regressions.incidents(connection, repo, state, INCIDENTS, benchmark if own else None)
        ]
        columns = PoolColumns.read(connection, regressions.sources(found))
        seen = regressions.tally(connection, repo)
    if said := acceptances.outcome():
        page.write(said)
    if found:
        page.write(incidents.as_table(found, columns, repo))
    elif own and not BenchmarkName(benchmark).is_default:
        page.empty("None. A variant that gets slower is no regression until it runs by default.")
    else:
        page.empty("None.")
    acceptances.log(repo)
    if not acceptances.dialog(repo, found, columns):
        page.watch(lambda connection: regressions.tally(connection, repo), seen, seconds=5)


def _rows(history: BenchmarkHistory, benchmark: str) -> Iterator[CsvRow]:
    for point in sorted(history.points, key=lambda point: point.position):
        commit = history.commits[point.position]
        yield {
            "benchmark": benchmark,
            "position": point.position,
            "commit": commit.hash,
            "subject": commit.subject,
            **history.columns.csv_fields(point.pool),
            "verdict": point.verdict,
            "us": point.time,
            "change": point.change,
            "engine": point.engine,
            "compiler": point.compiler,
            "run": point.run,
        }
