"""`vkfarm doctor --report` tries a card on the shipped suite, and keeps the outcome in a form that is safe to share.

The report is built from chosen fields. It has no host, user, path, address or environment variable.
"""

import getpass
import platform
import re
import socket
from collections.abc import Callable, Iterator
from contextlib import suppress
from importlib.metadata import version
from importlib.resources import files
from pathlib import Path
from typing import Literal, TypeVar

from pydantic import Field

from vkfarm.errors import VkfarmError
from vkfarm.git.tree import FolderTree
from vkfarm.manifest.load import read_suite
from vkfarm.manifest.recipes import case_name, cases
from vkfarm.model.benchmark import DEFAULT, BenchmarkName
from vkfarm.model.device import Device, Pool
from vkfarm.model.record import Record
from vkfarm.model.result import Result, Verdict
from vkfarm.model.run import Selection
from vkfarm.planning.inputs import RunInputs
from vkfarm.planning.prepare import prepare
from vkfarm.shaders.compiler import Compiler
from vkfarm.sources.suite.planner import SuitePlanner
from vkfarm.stats.calibration import Calibration
from vkfarm.util.text import count, listed
from vkfarm_cli.doctor.clock_trace import ClockTrace, clock_trace
from vkfarm_cli.doctor.finding import Finding
from vkfarm_cli.local.calibration import calibrate
from vkfarm_cli.local.runner import measure_prepared

T = TypeVar("T")

SHIPPED = Path(str(files("vkfarm_kernels") / "vkfarm.toml")).parent
TRUE_CLOCK = (0.5, 1.05)
"""The device's time for a long batch must lie within these shares of the host's, as it must when measuring."""
_PATH = re.compile(r"""(?<![\w)])(?:[A-Za-z]:\\|~?/)[^\s'"]+""")
_PCI_ADDRESS = re.compile(r"\b[0-9a-f]{4,8}:[0-9a-f]{2}:[0-9a-f]{2}\.[0-7]\b", re.IGNORECASE)


class VariantOutcome(Record):
    benchmark: str
    verdict: Verdict
    time_us: float | None
    engine: str | None
    detail: str
    statistics: dict[str, float]
    conditions: dict[str, float | str]


class CardOutcome(Record):
    pool: Pool
    engines: tuple[str, ...]
    integrated: bool
    drives_display: bool
    watchdog_seconds: float | None
    queue_family: str
    clock: ClockTrace | None
    variants: tuple[VariantOutcome, ...]
    calibration: Calibration | None
    errors: tuple[str, ...]
    """These say why a part is missing."""


class CardReport(Record):
    version: Literal[1] = 1
    vkfarm: str = Field(default_factory=lambda: version("vkfarm"))
    kernel: str = Field(default_factory=lambda: re.split(r"[^\d.]", platform.release())[0])
    """This is the number of the system's release, without the name that its builder gave it."""
    cards: tuple[CardOutcome, ...] = ()


def try_card(device: Device, say: Callable[[str], None]) -> CardOutcome:
    """Run the three checks. One that fails is noted, and does not keep the others from running."""
    errors: list[str] = []

    def attempt(title: str, check: Callable[[Device], T]) -> T | None:
        say(f"{device.pool.label}: {title}")
        try:
            return check(device)
        except VkfarmError as error:
            errors.append(anonymous(f"{title}: {error}"))
            return None

    return CardOutcome(
        **device.model_dump(include=set(CardOutcome.model_fields)),
        clock=attempt("watching the clock and the sensors", clock_trace),
        variants=attempt("checking and timing every shipped variant", _variants) or (),
        calibration=attempt("comparing a kernel with itself", calibrate),
        errors=tuple(errors),
    )


def anonymous(text: str) -> str:
    """Return a message's first line, without the driver's log that may follow, and without paths and names."""
    names = [socket.gethostname(), socket.gethostname().partition(".")[0]]
    with suppress(OSError, KeyError):  # A container's user may have no name.
        names.append(getpass.getuser())
    line, home = text.partition("\n")[0], Path.home()
    line = _PATH.sub("[path]", line.replace(str(home), "~") if home.name else line)  # A container's home may be `/`.
    line = _PCI_ADDRESS.sub("[address]", line)
    return re.sub("|".join(rf"\b{re.escape(name)}\b" for name in names if name), "[name]", line, flags=re.IGNORECASE)


def card_findings(card: CardOutcome) -> Iterator[Finding]:
    yield from (Finding("fault", error) for error in card.errors)
    if clock := card.clock:
        is_true = TRUE_CLOCK[0] <= clock.device_share <= TRUE_CLOCK[1]
        yield Finding(
            "ok" if is_true else "fault", f"clock: timestamps give {clock.device_share:.0%} of the host's time"
        )
        yield Finding("ok", f"clock: after idling, a steady load took {clock.slowdown:.2f} times its shortest time")
        sensors = sorted({name for point in clock.points for name in point.reading.values})
        yield Finding("ok" if sensors else "note", f"sensors: {', '.join(sensors) or 'none can be read'}")
        if clock.idle.disturbances:
            yield Finding("note", f"sensors: even at idle they report {', '.join(clock.idle.disturbances)}")
    if card.variants:
        timed = sum(variant.time_us is not None for variant in card.variants)
        yield Finding("ok" if timed else "fault", f"variants: {timed} of {len(card.variants)} are right and were timed")
    for variant in card.variants:
        if variant.verdict.is_fault:
            yield Finding("fault", f"{variant.benchmark} is {variant.verdict}: {variant.detail}")
    if absent := [BenchmarkName(entry.benchmark).without_case for entry in card.variants if entry.verdict.is_absent]:
        yield Finding("note", f"variants: this card cannot run {listed(absent)}")
    if calibration := card.calibration:
        alarms = f"{count(calibration.false_alarms, 'false alarm')} in {calibration.comparisons} comparisons"
        yield Finding("fault" if calibration.false_alarms else "ok", f"{alarms}; noise {calibration.noise:.2%}")


def _variants(device: Device) -> tuple[VariantOutcome, ...]:
    with FolderTree(SHIPPED) as tree:
        with Compiler() as compiler:
            only = tuple(_benchmarks(SuitePlanner(read_suite(tree), compiler), device.pool))
        preparation = prepare(RunInputs(None, tree), [device.pool], Selection(only=only), kind="bench")
    (measured,) = measure_prepared(preparation, [device])
    return tuple(map(_outcome, measured.results))


def _benchmarks(planner: SuitePlanner, pool: Pool) -> Iterator[str]:
    """Yield each variant at the last case that it serves. The suite lists its small, awkward cases last."""
    for name, kernel in planner.suite.manifest.kernels.items():
        for variant in kernel.variants or [DEFAULT]:
            for case in reversed(cases(kernel, pool.software)):
                if variant == DEFAULT or planner.kernel_case(name, case, pool).instance(variant).serves:
                    yield BenchmarkName.of(name, variant, case_name(case))
                    break


def _outcome(result: Result) -> VariantOutcome:
    return VariantOutcome(
        benchmark=result.benchmark,
        verdict=result.verdict,
        time_us=result.head_us,
        engine=result.engine,
        detail=anonymous(result.detail),
        statistics=result.head_statistics,
        conditions=result.conditions,
    )
