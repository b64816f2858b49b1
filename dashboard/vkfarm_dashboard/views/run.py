"""The Run page shows which devices got faster, which got slower, and whether the output is still right."""

from collections import Counter, defaultdict

from vkfarm.model.result import Result, Verdict
from vkfarm.report import figures
from vkfarm.report.gaps import MOST_GAPS, TITLES, gap_groups
from vkfarm.report.headline import headline
from vkfarm.report.model import PoolReport, Report
from vkfarm.report.policy import accepted_by, blemish, dashboard_label, how_to_accept, is_regression
from vkfarm.report.searches import BisectionOutcome, TuningOutcome
from vkfarm.store import reports
from vkfarm.store.dashboard import run_details
from vkfarm.store.database import Connection
from vkfarm.util.text import count, listed
from vkfarm_dashboard.database import reading
from vkfarm_dashboard.sections import findings, heat_map, result_dialog
from vkfarm_dashboard.ui import page, theme
from vkfarm_dashboard.ui.markup import HtmlContent, banner, joined, link, table, tag
from vkfarm_dashboard.ui.pool_columns import CSV_FIELDS, PoolColumns
from vkfarm_dashboard.ui.spreadsheet import CsvRow
from vkfarm_dashboard.views import runs

CSV_HEADER = (
    *("benchmark", *CSV_FIELDS, "verdict", "change", "low", "high", "base_us", "head_us"),
    *("engine", "detail", "threshold", "base_error", "head_error"),
)
STEPS = 30


def draw() -> None:
    with reading() as connection:
        number = page.number("run")
        if number is None:
            number = next(iter(reports.recent(connection, 1, repo=page.chosen_repository())), None)
        if number is None:
            page.title("Run")
            page.empty("No runs yet. Post a commit:", "vkfarm run REV --wait")
            return
        seen = _progress(connection, number)
        report = reports.report(connection, number)
        steps = reports.reports(connection, seen[1], brief=True)
        origin = _origin(connection, number)
    page.pin("run", str(number))
    columns = PoolColumns.of(report)
    page.title(_subject(report), _context(report, origin))
    page.write(_verdict(report), _split(report, columns))
    findings.overrides(report)
    if report.kind == "compare" and any(part.results for part in report.pools):
        page.write(tag("div.cards", (_card(report, columns, vendor) for vendor in columns.vendors)))
    if report.pools:
        findings.spread(report, columns)
        heat_map.draw(report, columns)
        findings.intervals(report, columns)
        findings.recorded_changes(report, columns)
        findings.accuracies(report, columns)
    if isinstance(report.outcome, TuningOutcome) and report.outcome.overrides:
        page.section("Overrides for the manifest")
        page.code(report.outcome.overrides, "toml")
    _bisection_steps(report)
    if steps:
        page.section("Runs that this one started", None, runs.as_table(steps))
    if report.pools:
        page.download(f"run-{number}", lambda: (_row(columns, *found) for found in report.results()), CSV_HEADER)
    else:
        page.download(f"run-{number}", lambda: map(runs.as_row, [report, *steps]), runs.CSV_HEADER)
    result_dialog.draw(report, columns)
    page.watch(lambda connection: _progress(connection, number), seen, seconds=10 if report.settled else 1.5)


def _progress(connection: Connection, run: int) -> tuple[Report, list[int]]:
    report = reports.report(connection, run, results=False)
    return report, run_details.newest_children(connection, run, STEPS)


def _origin(connection: Connection, run: int) -> HtmlContent:
    trigger = run_details.trigger(connection, run)
    if trigger.parent:
        return ["started by ", link(f"run {trigger.parent}", "run", run=trigger.parent)]
    if trigger.pull_request:
        return f"pull request {trigger.pull_request}"
    if trigger.creep_check:
        return "a check for creep"
    return "a new device's or driver's first times" if trigger.first_measurement else None


def _subject(report: Report) -> HtmlContent:
    head = theme.commit(report.head) if report.head else report.revision or "A working tree"
    return tag("span.quiet", f"Run {report.run} "), head


def _context(report: Report, origin: HtmlContent) -> HtmlContent:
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


def _verdict(report: Report) -> HtmlContent:
    gaps = [
        f"{TITLES[gap.kind].capitalize()}: {listed(benchmarks, 2)}. {gap.message}"
        for gap, benchmarks, _ in gap_groups(report)[:MOST_GAPS]
    ]
    offer = filter(None, [how_to_accept(report) if gaps else ""])
    accepted = report.acceptance and [tag("b", accepted_by(report)), f": {report.acceptance.reason}"]
    lines = (*report.progress, *report.notes, *gaps, *offer)
    return banner(dashboard_label(report).tone, headline(report), accepted, *lines)


def _split(report: Report, columns: PoolColumns) -> HtmlContent:
    """Return a banner if one and the same benchmark gains on one device and loses on another."""
    moved: dict[str, dict[Verdict, set[str]]] = defaultdict(lambda: defaultdict(set))
    for pool, result in report.results():
        if result.benchmark.is_default and result.verdict.is_change:
            moved[result.benchmark][result.verdict].add(pool.pool.key)
    split = [pools for pools in moved.values() if len(pools) == 2]
    if not split:
        return None
    gains, losses = ({key for pools in split for key in pools[verdict]} for verdict in (Verdict.FASTER, Verdict.SLOWER))
    between = "vendors" if len({columns.pools[key].vendor for key in gains | losses}) > 1 else "devices"
    faster, slower = columns.named(gains), columns.named(losses)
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


def _card(report: Report, columns: PoolColumns, vendor: str) -> HtmlContent:
    parts = [part for part in report.pools if part.pool.vendor == vendor]
    results = [result for part in parts for result in part.results]
    shown, extremes = [], []
    for verdict in (Verdict.WRONG, Verdict.FAILED, Verdict.SLOWER, Verdict.FASTER, Verdict.UNDECIDED):
        speed = verdict.is_change
        if hit := [
            result for result in results if result.verdict == verdict and (result.benchmark.is_default or not speed)
        ]:
            shown.append(theme.flag(verdict, f"{len({result.benchmark for result in hit})} {verdict}"))
            extremes += [max((result.change or 0.0 for result in hit), key=abs)] if speed else []
    if lost := {result.benchmark for result in results if result.coverage_lost}:
        shown.append(theme.flag(Verdict.UNDECIDED, f"{len(lost)} no longer measured"))
    remarks = Counter(
        blemish(result)
        for result in results
        if not (is_regression(result) or result.coverage_lost or result.verdict is Verdict.UNDECIDED)
    )
    shown += [theme.flag(Verdict.UNDECIDED, f"{number} {remark}") for remark, number in remarks.items() if remark]
    unfinished = [columns.short(part.pool.key) for part in parts if part.state != "done"]
    timed = any(result.verdict.is_steady for result in results)
    is_cancelled = report.state == "cancelled"
    absence = "cancelled" if is_cancelled else "… waiting"
    return theme.card(
        vendor,
        shown or tag("span.quiet", absence if unfinished else "≈ no change" if timed else "nothing compared"),
        "up to " + " and ".join(map(figures.percent, extremes)) if extremes else None,
        listed([columns.short(part.pool.key) for part in parts], 4),
        tag("span.toned.unsure", f"? {'Stopped' if is_cancelled else 'Not finished'} on {listed(unfinished, 3)}")
        if unfinished
        else None,
    )


def _bisection_steps(report: Report) -> None:
    if isinstance(report.outcome, BisectionOutcome) and (steps := report.outcome.steps):
        rows = (
            [
                step.benchmark,
                theme.dotted(step.device.vendor, step.device.label),
                step.finding,
                joined(
                    link(tag("code", sha[:7]), "runs", repo=report.repo, commit=sha[:12]) for sha in step.commits[:10]
                ),
                step.verdict or step.detail if step.change is None else figures.percent(step.change),
            ]
            for step in steps[:200]
        )
        page.section(
            "What the bisection found", None, table(["Benchmark", "Device", "Finding", "Commits", "Change"], rows)
        )


def _row(columns: PoolColumns, pool: PoolReport, result: Result) -> CsvRow:
    low, high = result.interval or (None, None)
    return {
        "benchmark": result.benchmark,
        **columns.csv_fields(pool.pool.key),
        "verdict": result.verdict.value,
        "change": result.change,
        "low": low,
        "high": high,
        **result.model_dump(
            include={"base_us", "head_us", "engine", "threshold", "detail", "base_error", "head_error"}
        ),
    }
