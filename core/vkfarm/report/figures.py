"""The formatting of a report's numbers."""

import re

from vkfarm.model.benchmark import DEFAULT
from vkfarm.model.result import Result


def percent(change: float) -> str:
    return f"{change * 100:+.1f} %"


def interval(bounds: tuple[float, float]) -> str:
    if bounds[1] > 100 * (1 + bounds[0]):
        return "[too wide to tell]"
    return f"[{bounds[0] * 100:+.1f}, {bounds[1] * 100:+.1f}]"


def change(result: Result) -> str:
    """Return the change with its interval, as far as the result has them."""
    if result.change is None:
        return ""
    return percent(result.change) + (f" {interval(result.interval)}" if result.interval else "")


def _three_digits(value: float) -> str:
    return f"{value:.0f}" if value >= 99.95 else f"{value:.1f}" if value >= 9.995 else f"{value:.2f}"


def duration(microseconds: float) -> str:
    for unit, size in (("s", 1e6), ("ms", 1e3)):
        if microseconds >= size:
            return f"{_three_digits(microseconds / size)} {unit}"
    return f"{_three_digits(microseconds)} µs"


def times(result: Result) -> str:
    return " → ".join(duration(side) for side in (result.base_us, result.head_us) if side is not None)


def errors(result: Result) -> str:
    """Return each side's measured error, as far as the result has them."""
    return " → ".join(
        f"{side:.1e}" if side else "0" for side in (result.base_error, result.head_error) if side is not None
    )


def throughput(result: Result) -> str:
    """Return head's FLOP/s and GB/s, as far as the manifest states the work."""
    if not result.head_us:
        return ""
    rates = []
    if result.flops:
        giga = result.flops / result.head_us / 1e3
        rates.append(f"{_three_digits(giga / 1e3)} TFLOP/s" if giga >= 1e3 else f"{_three_digits(giga)} GFLOP/s")
    if result.bytes:
        rates.append(f"{_three_digits(result.bytes / result.head_us / 1e3)} GB/s")
    return ", ".join(rates)


def natural_order(name: str) -> list[str | int]:
    """Return a sort key under which M=64 comes before M=128, and `default` before its variants."""
    parts = re.split(r"([0-9]{1,18})", name.replace(f"/{DEFAULT}/", "//"))
    return [int(part) if at % 2 else part for at, part in enumerate(parts)]
