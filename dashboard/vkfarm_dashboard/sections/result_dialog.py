"""This dialog shows one result: its samples, the compiler's statistics, the diff, the log, and how to reproduce it."""

import shlex
from collections.abc import Iterator, Sequence

import streamlit as st

from vkfarm.model.result import Result, Samples, Verdict
from vkfarm.report import figures
from vkfarm.report.explanation import explain
from vkfarm.report.model import Report
from vkfarm.sources.harness.schema import ENGINE
from vkfarm.store import results
from vkfarm.store.dashboard import run_details
from vkfarm_dashboard.database import reading
from vkfarm_dashboard.sections import conditions, findings
from vkfarm_dashboard.ui import charts, page, theme
from vkfarm_dashboard.ui.markup import banner, breakable, joined, link, table, tag
from vkfarm_dashboard.ui.pool_columns import PoolColumns
from vkfarm_dashboard.ui.spreadsheet import CsvRow


def draw(report: Report, columns: PoolColumns) -> None:
    key, benchmark = page.parameter("pool"), page.parameter("benchmark")
    if not (key and benchmark):
        return
    found = (result for pool, result in report.results() if (pool.pool.key, result.benchmark) == (key, benchmark))
    result = next(found, None)

    @st.dialog("Result", width="large", on_dismiss=_close)
    def dialog() -> None:
        if result is None:
            page.empty(f"Run {report.run} has no result for {benchmark} on this device.")
        else:
            page.show(lambda: _result(report, columns, key, result))

    dialog()


def _close() -> None:
    page.navigate(pool=None, benchmark=None)


def _result(report: Report, columns: PoolColumns, key: str, result: Result) -> None:
    with reading() as connection:
        replicates = results.samples(connection, report.run or 0, key, result.benchmark)
        run = run_details.kernel_details(connection, report.run or 0, result.kernel)
    pool = columns.pools[key]
    history = report.repo and link("Its history →", "history", repo=report.repo, benchmark=result.benchmark)
    engine = result.engine and f"engine {result.engine}"
    threshold = f"threshold {result.threshold * 100:g} %" if result.threshold else None
    page.write(
        banner(
            result.verdict.value,
            joined(
                [
                    theme.flag(result.verdict, f"{result.verdict} {figures.change(result)}"),
                    figures.times(result),
                    figures.throughput(result),
                ]
            ),
            breakable(result.benchmark),
            None
            if result.head_error is None
            else [
                "Largest error, base → head: " if result.base_error is not None else "Largest error: ",
                findings.accuracy(result),
            ],
            joined([theme.dotted(pool.vendor, columns.labels[key]), pool.driver, engine, threshold, history]),
        )
    )
    is_replay = findings.is_changed_replay(result)
    if result.detail and not is_replay:
        page.section("Log")
        page.code(result.detail)
    _samples(report, key, result, replicates, columns)
    statistics, diff = st.columns([2, 3], gap="medium")
    with statistics:
        _statistics(result, run.compiler)
    with diff:
        page.section(
            "What changed",
            result.detail if is_replay else None if run.diff else "This run holds no diff for the kernel.",
        )
        if run.diff:
            page.code(run.diff, "diff")
    if commands := "\n".join(_commands(report, columns, key, result, run)):
        page.section("Reproduce it")
        page.code(commands, "bash")


def _samples(report: Report, key: str, result: Result, replicates: Sequence[Samples], columns: PoolColumns) -> None:
    if replicates:
        page.section("Samples", joined(conditions.phrases(result.conditions)))
        charts.samples(replicates, columns.pools[key].vendor)
        names = {"benchmark": result.benchmark, **columns.csv_fields(key)}
        page.download(
            f"samples-{report.run}",
            lambda: ({**names, **row} for row in _sample_rows(replicates)),
            (*names, "set_up", "pair", "side", "us"),
            "Download the samples as CSV",
        )
    elif result.verdict == Verdict.UNCHANGED and isinstance(last := result.conditions.get("last_run"), float):
        earlier = link(f"run {last:.0f}", "run", run=int(last), pool=key, benchmark=result.benchmark)
        page.section("Samples", ["Both sides have the same plan, so nothing was timed. It last ran in ", earlier, "."])
    else:
        page.section("Samples", "This result has none.")


def _sample_rows(replicates: Sequence[Samples]) -> Iterator[CsvRow]:
    for number, replicate in enumerate(replicates, start=1):
        for side, times in (("base", replicate.base), ("head", replicate.head)):
            yield from ({"set_up": number, "pair": at, "side": side, "us": time} for at, time in enumerate(times, 1))


def _statistics(result: Result, compiler: str) -> None:
    statistics = explain(result.base_statistics, result.head_statistics)
    page.section("The compiler's statistics", None if statistics else "The driver gave none.")
    if statistics:
        page.write(
            table(
                ["", "base → head"],
                (
                    [statistic.name, tag("strong" if statistic.changed else "span.quiet", statistic.text)]
                    for statistic in statistics
                ),
            )
        )
    if compiler:
        page.write(tag("small", f"Compiler, with the size of its own executable: {compiler}"))


def _commands(
    report: Report, columns: PoolColumns, key: str, result: Result, run: run_details.KernelDetails
) -> Iterator[str]:
    if report.head is None or report.kind == "tune":
        return
    head, base = report.head.hash[:12], report.base.hash[:12] if report.base else None
    options = ["--only", result.benchmark]
    options += ["--engine", result.engine] if result.engine in ("kp", "vulkan") else []
    options += ["--cache", cache] if (cache := run.request.get("selection", {}).get("cache")) else []
    options += ["--all"] if result.verdict == Verdict.UNCHANGED else []
    if result.engine != ENGINE:
        patched = bool(run.request.get("patch"))
        command = ["compare", base] if base else ["bench"]
        command += [] if patched else [head]
        suite = "MANIFEST" if run.external_manifest else run.suite or "vkfarm.toml"
        local = ["--device", columns.pools[key].name, *(["--suite", suite] if suite != "vkfarm.toml" else [])]
        yield f"# In a checkout{' with the patch applied' if patched else ''}, on a machine with this device"
        yield shlex.join(["vkfarm", *command, *options, *local])
    if report.repo and columns.sources[key] == "fleet":
        against = ["--base", base] if base else ["--bench"]
        yield "# On the fleet"
        yield shlex.join(["vkfarm", "run", head, "--repo", report.repo, *against, *options, "--device", key, "--wait"])
