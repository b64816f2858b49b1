"""Vendors: one commit on every device. What does each reach, and which variant should each run?"""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import partial

import streamlit as st

from vkfarm.git.repository import Commit
from vkfarm.model.benchmark import DEFAULT
from vkfarm.report.figures import natural_order, percent
from vkfarm.store import repos
from vkfarm.store.dashboard import branch, timings
from vkfarm.store.dashboard.timings import UNITS, Peak, Timing
from vkfarm.util.text import listed
from vkfarm_dashboard import charts, page, ranking, theme
from vkfarm_dashboard.database import reading
from vkfarm_dashboard.markup import Content, banner, breakable, link, tag, url
from vkfarm_dashboard.pool_columns import PoolColumns
from vkfarm_dashboard.spreadsheet import Row

CASES = 60
"""The most that are drawn; the CSV file has all."""


@dataclass(frozen=True)
class VariantComparison:
    roster: PoolColumns
    timings: list[Timing]
    peaks: dict[str, dict[str, Peak]]
    costs: ranking.Costs
    owing: list[str]
    """The names of the pools whose times are not all in."""

    def share(self, timing: Timing, work: str) -> float | None:
        rate, peak = timing.rate(work), self.peaks[work].get(timing.pool)
        return rate / peak.rate if rate and peak else None


def draw() -> None:
    repo, names = page.repository()
    if repo is None:
        page.no_repository("Vendors")
        return
    with reading() as connection:
        prefix = page.parameter("commit").lower() or next(
            (run["commit"] for run in branch.newest_runs(connection, repo.name, 1)), ""
        )
    heading = st.container()
    controls = st.container(horizontal=True, vertical_alignment="bottom")
    with controls:
        page.repository_choice(repo, names)
        page.pin("commit", prefix[:12])
        page.text("Commit", "commit", "A hash; by default the newest on the main branch")
    with reading() as connection:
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
        roster = PoolColumns.read(connection, {each.pool: each.source for each in found})
        owing = list(PoolColumns.read(connection, timings.owing(connection, repo.name, commit.hash)).labels.values())
        study = VariantComparison(roster, found, timings.peaks(connection, roster.keys), ranking.costs(found), owing)
    with heading:
        page.title(f"{kernel} across vendors", [f"{repo.name} at ", theme.commit(commit)])
    with controls:
        work = _work(study)
    if study.owing:
        page.write(banner("unsure", f"? Not finished on {listed(study.owing, 6)}"))
    _variants(study, repo.name, commit)
    _throughput(study, work)
    page.download("vendors", lambda: _rows(study))


def _work(study: VariantComparison) -> str:
    """The kind of work to count: by default the one in which the kernel comes nearest to a peak."""
    nearest = {work: max((study.share(each, work) or 0 for each in study.timings), default=0) for work in UNITS}
    works = {UNITS[work]: work for work in sorted(UNITS, key=lambda work: -round(nearest[work], 6)) if nearest[work]}
    if len(works) < 2:
        return next(iter(works.values()), "")
    with st.container(width="content"):
        return works[page.switch("Unit", "unit", list(UNITS.values()), next(iter(works)))]


def _variants(study: VariantComparison, repo: str, commit: Commit) -> None:
    command = f"vkfarm run {commit.hash[:12]} --repo {repo} --bench"
    variants = sorted({each.variant for each in study.timings}, key=lambda name: (name != DEFAULT, natural_order(name)))
    if not study.costs:
        page.write(
            tag(
                "p.quiet", "No variants of this kernel are ranked at this commit. If it has any: ", tag("code", command)
            )
        )
        return
    page.write(_advice(study))
    by_variant: dict[tuple[str, str], list[Timing]] = defaultdict(list)
    for each in study.timings:
        by_variant[each.variant, each.pool].append(each)
    rows = [
        study.roster.row(
            [tag("strong", name), tag("small", "what the suite selects now") if name == DEFAULT else None],
            partial(_cost, study, by_variant, name),
        )
        for name in variants
    ]
    paired = all(each.ranked for each in study.timings if each.time)
    page.section(
        "What one variant for all would cost each device",
        [
            "Time against the device's own best variant (★), as the geometric mean over the cases. ",
            None
            if paired
            else ["Some were not timed together, so small gaps may be noise; for that: ", tag("code", command)],
        ],
        study.roster.grid(rows),
    )


def _advice(study: VariantComparison) -> Content:
    if (found := ranking.best_for_all(study.costs)) is None:
        return banner("unsure", "No one variant runs every case on every device")
    variant, key = found
    unranked = len(study.roster.pools) - len(study.costs)
    rest = f"Devices without a ranking: {unranked}." if unranked else None
    if not (cost := study.costs[key][variant]):
        if unranked or study.owing:
            return banner("unsure", f"{variant} is the best variant on every device that is ranked so far", rest)
        return banner("good", f"{variant} is the best variant on every device")
    lead = "No one variant is best on every device"
    return banner(
        "unsure",
        lead,
        [
            "The cheapest for all is ",
            tag("b", variant),
            f", which costs at most {percent(cost)}, on {study.roster.labels[key]}.",
        ],
        rest,
    )


def _cost(
    study: VariantComparison, by_variant: Mapping[tuple[str, str], list[Timing]], variant: str, key: str
) -> Content:
    cost = study.costs.get(key, {}).get(variant)
    if cost is None:
        ours = by_variant.get((variant, key), [])
        if fault := next((each for each in ours if each.verdict in ("wrong", "failed", "broken")), None):
            return tag(f"a.cell.{fault.verdict}", f"✖ {fault.verdict}", href=_url(fault))
        unsupported = any(each.verdict == "unsupported" for each in ours)
        text = "some cases" if any(each.time for each in ours) else "unsupported" if unsupported else "·"
        return tag("div.cell.quiet", tag("small", text), style="--heat: 0%")
    if cost == 0 and variant != DEFAULT:
        return tag("div.cell.good", tag("strong", "★ best"), style="--heat: 36%")
    if cost <= 0:
        return tag("div.cell.good", percent(cost) if cost else "= best", style="--heat: 14%")
    return tag("div.cell.slower", percent(cost), style=f"--heat: {55 * min(cost / 0.5, 1) ** 0.5:.0f}%")


def _url(timing: Timing) -> str:
    return url("run", run=timing.run, pool=timing.pool, benchmark=timing.benchmark)


def _throughput(study: VariantComparison, work: str) -> None:
    defaults = {(each.case, each.pool): each for each in study.timings if each.variant == DEFAULT and each.time}
    on_gpus = {case for case, key in defaults if not study.roster.pools[key].software}
    cases = sorted({case for case, _ in defaults}, key=lambda case: (case not in on_gpus, natural_order(case)))
    cut = f" These are the first {CASES} of {len(cases)} cases." if len(cases) > CASES else ""
    cases, unit = cases[:CASES], UNITS.get(work, "µs")
    rows = [
        {"device": study.roster.labels[key], "case": case, "value": value, "figures": f"{_number(value)} {unit}"}
        for (case, key), each in defaults.items()
        if case in cases and (value := each.rate(work) if work else each.time)
    ]
    if not rows:
        page.empty("No device has a time for what this kernel runs by default.")
        return
    if work:
        page.section("Throughput by case", f"Of what each device runs by default; further right is better.{cut}")
    else:
        page.section("Time by case", f"Further left is better. For throughput, give the kernel flops or bytes.{cut}")
    charts.throughput(rows, study.roster, cases, unit)
    if work:
        peaks = {key: _peak(key, study.peaks[work].get(key), unit) for key in study.roster.keys}
        grid = [study.roster.row(breakable(case), partial(_share, study, defaults, work, case)) for case in cases]
        page.section(
            "Share of each device's measured peak",
            f"The peak is the most {unit} that this farm has measured on the device, in any benchmark and data type. "
            "It is not the maker's figure.",
            study.roster.grid(grid, peaks, max(map(len, cases))),
        )


def _number(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def _peak(key: str, peak: Peak | None, unit: str) -> Content:
    if peak is None:
        return None
    return link(f"peak {_number(peak.rate)} {unit}", "run", run=peak.run, pool=key, benchmark=peak.benchmark)


def _share(
    study: VariantComparison, defaults: Mapping[tuple[str, str], Timing], work: str, case: str, key: str
) -> Content:
    timing = defaults.get((case, key))
    if timing is None or (share := study.share(timing, work)) is None:
        return tag("div.cell.quiet", "·", style="--heat: 0%")
    style = f"{theme.vendor_style(study.roster.pools[key].vendor)}; --share: {share:.0%}"
    rate = tag("small", f"{_number(timing.rate(work) or 0)} {UNITS[work]}")
    return tag("a.cell.share", tag("strong", f"{share * 100:.0f} %"), rate, href=_url(timing), style=style)


def _rows(study: VariantComparison) -> Iterator[Row]:
    for each in study.timings:
        yield {
            "benchmark": each.benchmark,
            **study.roster.columns(each.pool),
            "verdict": each.verdict,
            "us": each.time,
            **{unit: each.rate(work) for work, unit in UNITS.items()},
            **{f"share_of_peak_{work}": study.share(each, work) for work in UNITS},
            "cost_of_variant": study.costs.get(each.pool, {}).get(each.variant),
            "run": each.run,
        }
