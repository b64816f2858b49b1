"""The Vendors page shows one commit on every device: what each reaches, and which variant each should run."""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import partial

import streamlit as st

from vkfarm.errors import NotFoundError
from vkfarm.git.repository import Commit
from vkfarm.model.benchmark import DEFAULT
from vkfarm.model.result import Verdict
from vkfarm.report.figures import duration, natural_order, percent
from vkfarm.store import repos
from vkfarm.store.dashboard import branch, run_details, timings
from vkfarm.store.dashboard.timings import UNITS, Peak, Timing
from vkfarm.store.database import Connection
from vkfarm.util.text import listed
from vkfarm_dashboard.database import reading
from vkfarm_dashboard.sections import ranking
from vkfarm_dashboard.ui import charts, page, theme
from vkfarm_dashboard.ui.markup import HtmlContent, banner, breakable, link, tag, url
from vkfarm_dashboard.ui.pool_columns import CSV_FIELDS, PoolColumns
from vkfarm_dashboard.ui.spreadsheet import CsvRow

CASES = 60
"""At most this many cases are drawn; the CSV file has all."""
CSV_HEADER = (
    *("benchmark", *CSV_FIELDS, "verdict", "us", *UNITS.values()),
    *(*(f"share_of_peak_{work}" for work in UNITS), "cost_of_variant", "run"),
)


@dataclass(frozen=True)
class VariantComparison:
    columns: PoolColumns
    timings: list[Timing]
    peaks: dict[str, dict[str, Peak]]
    costs: ranking.Costs
    unfinished: list[str]
    """These are the names of the pools that have not given all their times."""

    def share(self, timing: Timing, work: str) -> float | None:
        rate, peak = timing.rate(work), self.peaks[work].get(timing.pool)
        return rate / peak.rate if rate and peak else None


def draw() -> None:
    repo, names = page.repository()
    if repo is None:
        page.no_repository("Vendors")
        return
    heading = st.container()
    controls = st.container(horizontal=True, vertical_alignment="bottom")
    with controls:
        page.repository_choice(repo, names)
        with reading() as connection:
            newest = next((run.commit for run in branch.newest_runs(connection, repo.name, 1)), "")
        page.pin("commit", newest[:12])
        name = page.text("Commit", "commit", "A hash, or a branch or tag that has been run")
    with reading() as connection:
        prefix = newest if name in ("", "HEAD", repo.main_branch) else _resolve(connection, repo.name, name)
        commit = repos.find_commit(connection, repo.name, prefix) if prefix else None
        kernels = timings.kernels(connection, repo.name, commit.hash) if commit else []
    if commit is None or not kernels:
        with heading:
            page.title("Vendors")
        page.empty(
            "There are no times to compare yet. Rank a commit's variants on every device:",
            f"vkfarm run {prefix[:12] or repo.main_branch} --repo {repo.name} --bench",
        )
        return
    with controls:
        kernel = page.choice("Kernel", "kernel", kernels)
    with reading() as connection:
        found = timings.timings(connection, repo.name, commit.hash, kernel)
        columns = PoolColumns.read(connection, {timing.pool: timing.source for timing in found})
        unfinished = list(
            PoolColumns.read(connection, timings.owing(connection, repo.name, commit.hash)).labels.values()
        )
        comparison = VariantComparison(
            columns, found, timings.peaks(connection, columns.keys), ranking.costs(found), unfinished
        )
    with heading:
        page.title(f"{kernel} across vendors", [f"{repo.name} at ", theme.commit(commit)])
    with controls:
        work = _work(comparison)
    if (asked := page.parameter("kernel")) and asked != kernel:
        page.write(banner("unsure", f"? This commit has no results for a kernel named {asked[:200]}"))
    if comparison.unfinished:
        page.write(banner("unsure", f"? Not finished on {listed(comparison.unfinished, 6)}"))
    _variants(comparison, repo.name, commit)
    _throughput(comparison, work)
    page.download("vendors", lambda: _rows(comparison), CSV_HEADER)


def _resolve(connection: Connection, repo: str, name: str) -> str:
    """Return the first digits of the commit that a hash, a branch or a tag names."""
    if re.fullmatch("[0-9a-fA-F]{7,}", name):
        return name.lower()
    if commit := run_details.posted_as(connection, repo, name):
        return commit
    if re.fullmatch("[0-9a-fA-F]+", name):
        return name.lower()
    raise NotFoundError(f"{name[:80]!r} is neither a hash nor a branch or tag that has been run in {repo}")


def _work(comparison: VariantComparison) -> str:
    """Return the kind of work to count: by default, the one in which the kernel comes nearest to a peak."""
    nearest = {
        work: max((comparison.share(timing, work) or 0 for timing in comparison.timings), default=0) for work in UNITS
    }
    works = {UNITS[work]: work for work in sorted(UNITS, key=lambda work: -round(nearest[work], 6)) if nearest[work]}
    if len(works) < 2:
        return next(iter(works.values()), "")
    with st.container(width="content"):
        return works[page.switch("Unit", "unit", list(UNITS.values()), next(iter(works)))]


def _variants(comparison: VariantComparison, repo: str, commit: Commit) -> None:
    command = f"vkfarm run {commit.hash[:12]} --repo {repo} --bench"
    variants = sorted(
        {timing.variant for timing in comparison.timings}, key=lambda name: (name != DEFAULT, natural_order(name))
    )
    if not comparison.costs:
        if any(timing.time and timing.variant != DEFAULT for timing in comparison.timings):
            _best_by_case(comparison)
        elif not any(timing.ranked for timing in comparison.timings):
            page.write(
                tag("p.quiet", "No variants are ranked at this commit. If there are any: ", tag("code", command))
            )
        else:
            text = "None of this kernel's variants has a time." if variants[1:] else "This kernel has no variants."
            page.write(tag("p.quiet", text))
        return
    page.write(_advice(comparison))
    by_variant: dict[tuple[str, str], list[Timing]] = defaultdict(list)
    for timing in comparison.timings:
        by_variant[timing.variant, timing.pool].append(timing)
    rows = [
        comparison.columns.row(
            [tag("strong", name), tag("small", "what the suite selects now") if name == DEFAULT else None],
            partial(_cost, comparison, by_variant, name),
        )
        for name in variants
    ]
    paired = all(timing.ranked for timing in comparison.timings if timing.time)
    page.section(
        "What one variant for all would cost each device",
        [
            "Time against the device's own best variant (★), as the geometric mean over the cases. ",
            None
            if paired
            else ["Some were not timed together, so small gaps may be noise; for that: ", tag("code", command)],
        ],
        comparison.columns.grid(rows),
    )


def _best_by_case(comparison: VariantComparison) -> None:
    best: dict[tuple[str, str], Timing] = {}
    for timing in sorted(comparison.timings, key=lambda timing: timing.time or 0):
        if timing.time and timing.variant != DEFAULT:
            best.setdefault((timing.case, timing.pool), timing)

    def cell(case: str, key: str) -> HtmlContent:
        if (timing := best.get((case, key))) is None:
            return tag("div.cell.quiet", "·", style="--heat: 0%")
        return tag("a.cell.good", timing.variant, tag("small", duration(timing.time or 0)), href=_url(timing))

    cases = sorted({case for case, _ in best}, key=natural_order)[:CASES]
    rows = [comparison.columns.row(breakable(case), partial(cell, case)) for case in cases]
    page.write(banner("unsure", "No one variant runs every case"))
    page.section("The fastest variant for each case", None, comparison.columns.grid(rows, None, max(map(len, cases))))


def _advice(comparison: VariantComparison) -> HtmlContent:
    if (found := ranking.best_for_all(comparison.costs)) is None:
        return banner("unsure", "No one variant runs every case on every device")
    variant, key = found
    unranked = len(comparison.columns.pools) - len(comparison.costs)
    rest = f"Devices without a ranking: {unranked}." if unranked else None
    if not (cost := comparison.costs[key][variant]):
        if unranked or comparison.unfinished:
            return banner("unsure", f"{variant} is the best variant on every device that is ranked so far", rest)
        return banner("good", f"{variant} is the best variant on every device")
    lead = "No one variant is best on every device"
    return banner(
        "unsure",
        lead,
        [
            "The cheapest for all is ",
            tag("b", variant),
            f", which costs at most {percent(cost)}, on {comparison.columns.labels[key]}.",
        ],
        rest,
    )


def _cost(
    comparison: VariantComparison, by_variant: Mapping[tuple[str, str], list[Timing]], variant: str, key: str
) -> HtmlContent:
    cost = comparison.costs.get(key, {}).get(variant)
    if cost is None:
        ours = by_variant.get((variant, key), [])
        if fault := next((timing for timing in ours if Verdict(timing.verdict).is_fault), None):
            return tag(f"a.cell.{fault.verdict}", f"✖ {fault.verdict}", href=_url(fault))
        unsupported = any(timing.verdict == "unsupported" for timing in ours)
        text = "some cases" if any(timing.time for timing in ours) else "unsupported" if unsupported else "·"
        return tag("div.cell.quiet", tag("small", text), style="--heat: 0%")
    if cost == 0 and variant != DEFAULT:
        return tag("div.cell.good", tag("strong", "★ best"), style="--heat: 36%")
    if cost <= 0:
        return tag("div.cell.good", percent(cost) if cost else "= best", style="--heat: 14%")
    return tag("div.cell.slower", percent(cost), style=f"--heat: {55 * min(cost / 0.5, 1) ** 0.5:.0f}%")


def _url(timing: Timing) -> str:
    return url("run", run=timing.run, pool=timing.pool, benchmark=timing.benchmark)


def _throughput(comparison: VariantComparison, work: str) -> None:
    defaults = {
        (timing.case, timing.pool): timing for timing in comparison.timings if timing.variant == DEFAULT and timing.time
    }
    on_gpus = {case for case, key in defaults if not comparison.columns.pools[key].software}
    cases = sorted({case for case, _ in defaults}, key=lambda case: (case not in on_gpus, natural_order(case)))
    cut = f" These are the first {CASES} of {len(cases)} cases." if len(cases) > CASES else ""
    cases, unit = cases[:CASES], UNITS.get(work, "µs")
    rows = [
        {"device": comparison.columns.labels[key], "case": case, "value": value, "figures": f"{_number(value)} {unit}"}
        for (case, key), timing in defaults.items()
        if case in cases and (value := timing.rate(work) if work else timing.time)
    ]
    if not rows:
        page.empty("No device has a time for what this kernel runs by default.")
        return
    if work:
        page.section("Throughput by case", f"Of what each device runs by default; further right is better.{cut}")
    else:
        page.section("Time by case", f"Further left is better. For throughput, give the kernel flops or bytes.{cut}")
    charts.throughput(rows, comparison.columns, cases, unit)
    if work:
        peaks = {key: _peak(key, comparison.peaks[work].get(key), unit) for key in comparison.columns.keys}
        grid = [
            comparison.columns.row(breakable(case), partial(_share, comparison, defaults, work, case)) for case in cases
        ]
        page.section(
            "Share of each device's measured peak",
            f"The peak is the most {unit} that this farm has measured on the device, in any benchmark and data type. "
            "It is not the maker's figure.",
            comparison.columns.grid(grid, peaks, max(map(len, cases))),
        )


def _number(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def _peak(key: str, peak: Peak | None, unit: str) -> HtmlContent:
    if peak is None:
        return None
    return link(f"peak {_number(peak.rate)} {unit}", "run", run=peak.run, pool=key, benchmark=peak.benchmark)


def _share(
    comparison: VariantComparison, defaults: Mapping[tuple[str, str], Timing], work: str, case: str, key: str
) -> HtmlContent:
    timing = defaults.get((case, key))
    if timing is None or (share := comparison.share(timing, work)) is None:
        return tag("div.cell.quiet", "·", style="--heat: 0%")
    style = f"{theme.vendor_style(comparison.columns.pools[key].vendor)}; --share: {share:.0%}"
    rate = tag("small", f"{_number(timing.rate(work) or 0)} {UNITS[work]}")
    return tag("a.cell.share", tag("strong", f"{share * 100:.0f} %"), rate, href=_url(timing), style=style)


def _rows(comparison: VariantComparison) -> Iterator[CsvRow]:
    for timing in comparison.timings:
        yield {
            "benchmark": timing.benchmark,
            **comparison.columns.csv_fields(timing.pool),
            "verdict": timing.verdict,
            "us": timing.time,
            **{unit: timing.rate(work) for work, unit in UNITS.items()},
            **{f"share_of_peak_{work}": comparison.share(timing, work) for work in UNITS},
            "cost_of_variant": comparison.costs.get(timing.pool, {}).get(timing.variant),
            "run": timing.run,
        }
