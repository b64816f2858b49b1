"""Checks that a result which was measured elsewhere agrees with itself."""

import math
import re

from vkfarm.model.result import Result, Verdict

LONGEST_BENCHMARK = 2000
"""The most bytes in a name, which Postgres must be able to index."""
MOST_REPLICATES = 2**15
_BAD_CHARACTER = re.compile(r"[\0\ud800-\udfff]")
_ROUNDING = 1e-9


def inconsistency(result: Result) -> str:
    """Return what is wrong with a result, or an empty string."""
    if unstorable(result.model_dump(exclude={"samples"})):
        return "holds a number that is not finite, a NUL character or broken Unicode"
    if not (result.kernel and result.variant) or len(result.benchmark.encode()) > LONGEST_BENCHMARK:
        return f"is not a name of the form kernel/variant/case, of up to {LONGEST_BENCHMARK} bytes"
    times = [time for time in (result.base_us, result.head_us) if time is not None]
    times += [time for samples in result.samples for time in samples.base + samples.head]
    if not all(0 < time < math.inf for time in times):
        return "has a time that is not positive"
    if len(result.samples) > MOST_REPLICATES:
        return f"has more than {MOST_REPLICATES:,} replicates"
    if any(not samples.head or len(samples.base) not in (0, len(samples.head)) for samples in result.samples):
        return "has samples that do not make pairs"
    if result.verdict.is_new_fault and (result.head_us is not None or result.change is not None):
        return f"is {result.verdict}, but has a time"
    return _about_the_change(result)


def _about_the_change(result: Result) -> str:
    verdict, change = result.verdict, result.change
    if change is None:
        needed = result.interval or verdict.is_decided
        return f"is {verdict}, but has no change" if needed else ""
    low, high = result.interval or (change, change)
    if not -1 <= low <= change <= high:
        return "has a change outside its interval"
    small = max(-low, high) <= (result.threshold or 0) + _ROUNDING
    if not {Verdict.SLOWER: low > 0, Verdict.FASTER: high < 0, Verdict.SAME: small}.get(verdict, True):
        return f"is {verdict}, which its change and threshold do not bear out"
    ratios = [head / base for samples in result.samples for base, head in zip(samples.base, samples.head, strict=False)]
    if ratios and not min(ratios) * (1 - _ROUNDING) <= 1 + change <= max(ratios) * (1 + _ROUNDING):
        return "has a change that its samples do not bear out"
    return ""


def unstorable(value: object) -> bool:
    """Return whether plain data holds what Postgres or JSON would refuse."""
    if isinstance(value, dict):
        return any(map(unstorable, (*value, *value.values())))
    if isinstance(value, list | tuple):
        return any(map(unstorable, value))
    if isinstance(value, str):
        return bool(_BAD_CHARACTER.search(value))
    return isinstance(value, float) and not math.isfinite(value)
