"""Run: which devices got faster, which got slower, and is the output still right?"""

from collections import defaultdict

from vkfarm.model.benchmark import DEFAULT
from vkfarm.model.result import Result, Verdict
from vkfarm.report import figures
from vkfarm.report.headline import headline
from vkfarm.report.model import PoolReport, Report
from vkfarm.report.policy import dashboard_label
from vkfarm.report.searches import BisectionOutcome, TuningOutcome
from vkfarm.store import reports
from vkfarm.store.dashboard import run_details
from vkfarm.store.database import Connection
from vkfarm.util.text import count, listed
from vkfarm_dashboard import charts, page, theme
from vkfarm_dashboard.database import reading
from vkfarm_dashboard.markup import Content, banner, joined, link, table, tag
from vkfarm_dashboard.pool_columns import PoolColumns
from vkfarm_dashboard.spreadsheet import Row
from vkfarm_dashboard.views import detail, heat_map, runs

PLOTTED = 100
"""The largest changes of each device that the chart shows."""
STEPS = 30


def draw() -> None:
    with reading() as connection:
        number = page.number("run")
        if number is None:
            number = next(iter(reports.recent(connection, 1)), None)
        if number is None:
            page.title("Run")
            page.empty("No runs yet. Post a commit:", "vkfarm run REV --wait")
            return
        seen = _progress(connection, number)
        report = reports.report(connection, number)
        steps = reports.reports(connection, seen[1], brief=True)
        origin = _origin(connection, number)
    page.pin("run", str(number))
    roster = PoolColumns.of(report)
    page.title(_subject(report), _context(report, origin))
    page.write(_verdict(report), _split(report, roster))
    if report.kind == "compare" and any(each.results for each in report.pools):
        page.write(tag("div.cards", (_card(report, roster, vendor) for vendor in roster.vendors)))
    if report.pools:
        heat_map.draw(report, roster)
        _intervals(report, roster)
    if isinstance(report.outcome, TuningOutcome) and report.outcome.overrides:
        page.section("Overrides for the manifest")
        page.code(report.outcome.overrides, "toml")
    _findings(report)
    if steps:
        page.section("Runs that this one started", None, runs.as_table(steps))
    page.download(
        f"run-{number}",
        lambda: [_row(roster, *each) for each in report.results()] or map(runs.as_row, [report, *steps]),
    )
    detail.draw(report, roster)
    page.watch(lambda connection: _progress(connection, number), seen, seconds=10 if report.settled else 1.5)


def _progress(connection: Connection, run: int) -> tuple[Report, list[int]]:
    report = reports.report(connection, run, results=False)
    return report, run_details.newest_children(connection, run, STEPS)


def _origin(connection: Connection, run: int) -> Content:
    trigger = run_details.trigger(connection, run)
    if trigger.parent:
        return ["started by ", link(f"run {trigger.parent}", "run", run=trigger.parent)]
    if trigger.pull_request:
        return f"pull request {trigger.pull_request}"
    if trigger.creep_check:
        return "a check for creep"
    return "a new device's or driver's first times" if trigger.first_measurement else None


def _subject(report: Report) -> Content:
    head = theme.commit(report.head) if report.head else report.revision or "A working tree"
    return tag("span.quiet", f"Run {report.run} "), head


def _context(report: Report, origin: Content) -> Content:
    across = report.repo and report.head and report.pools
    return joined(
        [
            theme.state(report),
            report.repo,
            None if report.kind == "compare" else report.kind,
            None if report.source == "fleet" else report.source,
            report.head and report.head.author,
            report.base and ["against ", theme.commit(report.base)],
            origin,
            theme.ago(report.created_at),
            link("Compare vendors →", "vendors", repo=report.repo, commit=report.head.hash[:12])
            if across and report.head
            else None,
        ]
    )


def _verdict(report: Report) -> Content:
    return banner(dashboard_label(report).tone, headline(report), *report.notes)


def _split(report: Report, roster: PoolColumns) -> Content:
    """Shown when one and the same benchmark gains on one device and loses on another."""
    moved: dict[str, dict[Verdict, set[str]]] = defaultdict(lambda: defaultdict(set))
    for pool, result in report.results():
        if result.variant == DEFAULT and result.verdict in (Verdict.FASTER, Verdict.SLOWER):
            moved[result.benchmark][result.verdict].add(pool.pool.key)
    split = [each for each in moved.values() if len(each) == 2]
    if not split:
        return None
    gains, losses = ({key for each in split for key in each[verdict]} for verdict in (Verdict.FASTER, Verdict.SLOWER))
    between = "vendors" if len({roster.pools[key].vendor for key in gains | losses}) > 1 else "devices"
    faster, slower = roster.named(gains), roster.named(losses)
    return banner(
        "unsure",
        f"⇅ Split between {between} in {count(len(split), 'benchmark')}",
        [
            theme.flag(Verdict.FASTER, "Faster"),
            f" on {faster}. ",
            theme.flag(Verdict.SLOWER, "Slower"),
            f" on {slower}.",
        ],
    )


def _card(report: Report, roster: PoolColumns, vendor: str) -> Content:
    parts = [each for each in report.pools if each.pool.vendor == vendor]
    results = [result for each in parts for result in each.results]
    shown, extremes = [], []
    for verdict in (Verdict.WRONG, Verdict.FAILED, Verdict.SLOWER, Verdict.FASTER, Verdict.UNDECIDED):
        speed = verdict in (Verdict.SLOWER, Verdict.FASTER)
        if hit := [each for each in results if each.verdict == verdict and (each.variant == DEFAULT or not speed)]:
            shown.append(theme.flag(verdict, f"{len({each.benchmark for each in hit})} {verdict}"))
            extremes += [max((each.change or 0.0 for each in hit), key=abs)] if speed else []
    if lost := {each.benchmark for each in results if each.coverage_lost}:
        shown.append(theme.flag(Verdict.UNDECIDED, f"{len(lost)} no longer measured"))
    owed = [roster.short(each.pool.key) for each in parts if each.state != "done"]
    timed = any(each.verdict in (Verdict.SAME, Verdict.UNCHANGED) for each in results)
    return theme.card(
        vendor,
        shown or tag("span.quiet", "… waiting" if owed else "≈ no change" if timed else "nothing compared"),
        "up to " + " and ".join(map(figures.percent, extremes)) if extremes else None,
        listed([roster.short(each.pool.key) for each in parts], 4),
        tag("span.toned.unsure", f"? Not finished on {listed(owed, 3)}") if owed else None,
    )


def _intervals(report: Report, roster: PoolColumns) -> None:
    rows = []
    for pool in report.pools if report.kind == "compare" else ():
        compared = [
            each for each in pool.results if each.variant == DEFAULT and each.interval and each.verdict != Verdict.NEW
        ]
        largest = sorted(compared, key=lambda each: -abs(each.change or 0))[:PLOTTED]
        for at, each in enumerate(sorted(largest, key=lambda each: figures.natural_order(each.benchmark))):
            low, high = each.interval or (0, 0)
            names = {"device": roster.labels[pool.pool.key], "benchmark": each.benchmark, "verdict": each.verdict.value}
            values = {"change": each.change or 0, "low": low, "high": high, "figures": figures.change(each)}
            rows.append(names | values | {"lane": (at + 0.5) / len(largest)})
    if rows:
        page.section(
            "Changes, with their intervals",
            f"A mark for each default benchmark; at most a device's {PLOTTED} largest changes.",
        )
        charts.changes(rows, roster)


def _findings(report: Report) -> None:
    if isinstance(report.outcome, BisectionOutcome) and (steps := report.outcome.steps):
        rows = (
            [
                step.benchmark,
                theme.dotted(step.device.vendor, step.device.label),
                step.finding,
                joined(link(tag("code", each[:7]), "runs", commit=each[:12]) for each in step.commits[:10]),
                step.verdict or step.detail if step.change is None else figures.percent(step.change),
            ]
            for step in steps[:200]
        )
        page.section(
            "What the bisection found", None, table(["Benchmark", "Device", "Finding", "Commits", "Change"], rows)
        )


def _row(roster: PoolColumns, pool: PoolReport, result: Result) -> Row:
    low, high = result.interval or (None, None)
    return {
        "benchmark": result.benchmark,
        **roster.columns(pool.pool.key),
        "verdict": result.verdict.value,
        "change": result.change,
        "low": low,
        "high": high,
        **result.model_dump(include={"base_us", "head_us", "engine", "threshold", "detail"}),
    }
