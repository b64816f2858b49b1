"""What each compiler on this machine makes of two revisions. Nothing is dispatched or timed."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

from rich.table import Table
from rich.text import Text

from vkfarm.model.device import Device
from vkfarm.model.job import Measurement
from vkfarm.model.plan import Plan
from vkfarm.model.result import Verdict
from vkfarm.planning.prepare import RunPlan
from vkfarm.report import explanation, figures
from vkfarm.report.explanation import Statistic
from vkfarm.report.model import Status
from vkfarm.util.text import count, listed
from vkfarm_cli.render import terminal
from vkfarm_worker.devices.discovery import select_devices
from vkfarm_worker.devices.pipeline_stats import Answer, amd_compilers, statistics

EXTENSION = "VK_KHR_pipeline_executable_properties"
ESTIMATE = "the compiler's estimate, not a timing"


@dataclass(frozen=True)
class Explained:
    benchmark: str
    device: Device
    state: str
    """`changed`, `new`, `refused` by the driver's compiler, or the verdict that planning gave."""
    statistics: tuple[Statistic, ...] = ()
    detail: str = ""


def is_estimate(device: Device) -> bool:
    """Whether it is only a compiler, with no card behind it."""
    return not device.engines


def compilers(texts: Sequence[str]) -> tuple[list[Device], list[str]]:
    """One device for each pool that has statistics to give, and notes on the others."""
    if texts:
        amd = amd_compilers()
        others = [text for text in texts if not any(each.pool.matches(text) for each in amd)]
        devices = select_devices(others) if others else []
        devices += [each for each in select_devices([]) if any(map(each.pool.matches, texts))]
        devices += [each for each in amd if any(map(each.pool.matches, texts))]
    else:
        devices = select_devices([])
        devices += [] if any(each.pool.vendor == "AMD" for each in devices) else amd_compilers()
    devices = list({each.pool.key: each for each in devices}.values())
    telling = [each for each in devices if EXTENSION in each.pool.capabilities.extensions]
    notes = [f"{each.pool.label} gives no statistics." for each in devices if each not in telling]
    if not texts and not any(each.pool.vendor == "AMD" for each in devices):
        notes.append("With Mesa's RADV installed (mesa-vulkan-drivers), AMD's compiler answers without an AMD card.")
    return telling, notes


def explain_prepared(preparation: RunPlan, devices: Sequence[Device]) -> list[Explained]:
    with ThreadPoolExecutor(4) as threads:
        return [each for part in threads.map(lambda device: _explain(preparation, device), devices) for each in part]


def _explain(preparation: RunPlan, device: Device) -> list[Explained]:
    work = preparation.work[device.pool.key]
    distinct = {_pipelines(plan): plan for each in work.measurements for plan in each.plans}
    answers = dict(zip(distinct, statistics(device, list(distinct.values()), preparation.modules), strict=True))
    settled = [Explained(each.benchmark, device, each.verdict, detail=each.detail) for each in work.results]
    return settled + [found for each in work.measurements for found in _compiled(each, device, answers)]


def _pipelines(plan: Plan) -> str:
    """All that a compiler sees of a plan. Cases that differ only in sizes are compiled once."""
    unseen = {"passes": {"__all__": {"groups", "push_constants"}}}
    return plan.model_dump_json(include={"passes", "features", "extensions", "api_version"}, exclude=unseen)


def _compiled(measurement: Measurement, device: Device, answers: Mapping[str, Answer]) -> list[Explained]:
    [arm] = measurement.arms
    base = answers[_pipelines(measurement.base)] if measurement.base else {}
    head = answers[_pipelines(arm.plan)]
    if isinstance(head, str):
        return [Explained(name, device, "refused", detail=head) for name in arm.benchmarks]
    state = Verdict.UNCHANGED if measurement.base == arm.plan else "changed" if measurement.base else Verdict.NEW
    detail = f"base has no statistics: {base}" if isinstance(base, str) else arm.note
    found = tuple(explanation.explain({} if isinstance(base, str) else base, head))
    return [Explained(name, device, state, found, detail) for name in arm.benchmarks]


def status(explained: Sequence[Explained]) -> Status:
    states = {each.state for each in explained}
    if Verdict.FAILED in states:
        return Status.REGRESSED
    answered = Verdict.UNCHANGED in states or any(each.statistics for each in explained)
    return Status.PASSED if answered and "refused" not in states else Status.INCOMPLETE


def headline(explained: Sequence[Explained]) -> str:
    if not explained:
        return "no compiler here gives statistics"
    if all(each.state == Verdict.UNCHANGED for each in explained):
        return "no kernel changed"
    differing = {each.benchmark for each in explained if any(one.changed for one in each.statistics)}
    found = f"the statistics of {count(len(differing), 'benchmark')} differ"
    failed = {each.benchmark for each in explained if each.state == Verdict.FAILED}
    parts = [f"{count(len(failed), 'benchmark')} failed"] if failed else []
    if refused := {each.benchmark for each in explained if each.state == "refused"}:
        parts.append(f"a driver's compiler refused {count(len(refused), 'benchmark')}")
    compared = any(one.base is not None and one.head is not None for each in explained for one in each.statistics)
    alike = "no statistic differs" if compared else "nothing could be compared"
    return "; ".join([*parts, found] if differing else parts or [alike])


def document(each: Explained) -> dict[str, Any]:
    return {
        "benchmark": each.benchmark,
        "device": each.device.pool.model_dump(include={"vendor", "name", "driver"}),
        "estimate": is_estimate(each.device),
        "state": each.state,
        "detail": each.detail,
        "statistics": [one.model_dump() | {"change": one.change} for one in each.statistics],
    }


def print_tables(explained: Sequence[Explained]) -> None:
    """A table for each vendor and benchmark. Benchmarks whose tables would be equal share one."""
    out = terminal.console()
    rows: dict[tuple[str, str], list[Explained]] = defaultdict(list)
    for each in sorted(explained, key=lambda each: figures.natural_order(each.benchmark)):
        if each.statistics:
            rows[each.benchmark, each.device.pool.vendor].append(each)
    alike: dict[object, list[list[Explained]]] = defaultdict(list)
    for (benchmark, _), row in rows.items():
        alike[benchmark.rpartition("/")[0], *((each.device.key, each.statistics) for each in row)].append(row)
    for row, *others in alike.values():
        more = f" and {count(len(others), 'more case')}" if others else ""
        out.print()
        out.print(terminal.text(row[0].benchmark + more, "bold"), soft_wrap=True)
        if any(is_estimate(each.device) for each in row):
            out.print(terminal.text(f"AMD without a card: {ESTIMATE}", "yellow"))
        out.print(_table(row))


def _table(row: Sequence[Explained]) -> Table:
    table = terminal.plain_table("", "", *(f"{each.device.pool.label}\n{each.device.pool.driver}" for each in row))
    columns = [{one.name: one for one in each.statistics} for each in row]
    shown = {name for column in columns for name, one in column.items() if one.changed or one.topic != "other"}
    last = ""
    for name in sorted(shown, key=explanation.order):
        topic = explanation.topic(name)
        cells = (_cell(column.get(name), any(one.base is not None for one in column.values())) for column in columns)
        table.add_row(terminal.text("" if topic == last else topic), terminal.text(name), *cells)
        last = topic
    return table


def _cell(statistic: Statistic | None, compared: bool) -> Text:
    if statistic is None:
        return terminal.text("")
    side = " (base only)" if statistic.head is None else " (head only)" if compared and statistic.base is None else ""
    return terminal.text(statistic.text + side, "bold" if statistic.changed else "dim")


def remarks(explained: Sequence[Explained]) -> list[str]:
    """Each distinct detail once."""
    places: dict[tuple[str, str], list[Explained]] = defaultdict(list)
    for each in explained:
        if each.detail:
            places[each.state, each.detail].append(each)
    return [
        f"{state}: {listed(list(dict.fromkeys(each.benchmark for each in found)), 2)} "
        f"on {listed(list(dict.fromkeys(each.device.pool.label for each in found)))}: {detail}"
        for (state, detail), found in places.items()
    ]
