"""Two readings of another tool's output, as a report. Their times were not taken in pairs, and that is said."""

import re
import statistics
from collections import Counter
from collections.abc import Sequence

from vkfarm.errors import InputError
from vkfarm.formats import Match, Reading, Row, Section, match_rows
from vkfarm.formats.vendors import is_software, vendor
from vkfarm.model.device import Pool
from vkfarm.model.result import Result, Verdict
from vkfarm.report.model import UNKNOWN, PoolReport, Report
from vkfarm.util.text import count, listed

THRESHOLD = 0.05
SOFTWARE_THRESHOLD = 0.2
_DRIVER_SUFFIX = re.compile(r" \((?:RADV |LLVM )[^()]*\)$")


def compare(before: Reading, after: Reading, device: str = "", threshold: float | None = None) -> Report:
    """`device` chooses among the devices that the readings name, or names the one that they do not."""
    if before.format != after.format:
        raise InputError(f"before is the output of {before.format}, and after that of {after.format}")
    pairs = _paired(_chosen(before, device), _chosen(after, device))
    models = Counter(_model(new or old) for old, new in pairs)
    matched = [match_rows(old.rows if old else (), new.rows if new else ()) for old, new in pairs]
    _refuse_strangers([match for matches in matched for match in matches])
    pools, notes = [], []
    for place, ((old, new), matches) in enumerate(zip(pairs, matched, strict=True), 1):
        pool = _pool(old, new, device)
        if models[_model(new or old)] > 1:
            slot = next((each.slot for each in (new, old) if each and each.slot), f"device {place}")
            pool = pool.model_copy(update={"name": f"{pool.name} ({slot})"})
        limit = threshold or (SOFTWARE_THRESHOLD if pool.software else THRESHOLD)
        results = tuple(_result(match, limit, after.format) for match in matches)
        rows = len(results)
        pools.append(
            PoolReport(pool=pool, source="imported", required=False, expected=rows, finished=rows, results=results)
        )
        notes += _notes(pool, old, new, matches, limit)
    return Report(source="imported", notes=tuple(dict.fromkeys(notes)), pools=tuple(pools))


def _refuse_strangers(matches: list[Match]) -> None:
    if not any(each.before and each.after for each in matches):
        old = next(each.before.benchmark for each in matches if each.before)
        new = next(each.after.benchmark for each in matches if each.after)
        raise InputError(f"every row is unmatched: before has such rows as {old}, and after such as {new}")


def _model(section: Section | None) -> str:
    """A device's name without what its driver adds."""
    return _DRIVER_SUFFIX.sub("", section.device).casefold() if section else ""


def _chosen(reading: Reading, text: str) -> list[Section]:
    def fits(each: Section) -> bool:
        name, wanted = (_DRIVER_SUFFIX.sub("", name).casefold() for name in (each.device, text))
        return wanted == each.slot.casefold() or bool(
            name and (wanted in f"{vendor(name).lower()} {name}" or name in wanted)
        )

    sections = list(reading.sections)
    if not text:
        return sections
    if fitting := list(filter(fits, sections)):
        return fitting
    unnamed = [each for each in sections if not each.device]
    if not unnamed:
        raise InputError(f"--device {text!r} is not what the file names: {_names(sections)}")
    if len(unnamed) > 1:
        raise InputError(
            f"--device {text!r} could be any of {_names(unnamed)}: keep one's rows only, or give --device its slot"
        )
    return unnamed


def _names(sections: Sequence[Section]) -> str:
    return listed([each.device or each.slot or "an unnamed device" for each in sections])


def _paired(before: list[Section], after: list[Section]) -> list[tuple[Section | None, Section | None]]:
    if len(before) == len(after) == 1 and not (before[0].device and after[0].device):
        slots = {before[0].slot, after[0].slot} - {""}
        if "CPU" in slots and len(slots) > 1:
            raise InputError(
                f"these are different devices: before is from {_names(before)}, and after from {_names(after)}"
            )
        return [(before[0], after[0])]
    left = list(before)
    partners: dict[int, Section] = {}
    for fields in ({"device", "slot"}, {"device"}, set()):  # The closest likeness first.
        for at, new in enumerate(after):
            alike = (each for each in left if each.model_dump(include=fields) == new.model_dump(include=fields))
            if at not in partners and (old := next((each for each in alike if _model(each) == _model(new)), None)):
                partners[at] = old
                left.remove(old)
    if not partners:
        sides = f"before is from {_names(before)}, and after from {_names(after)}"
        if all(each.device for each in before + after):
            raise InputError(f"these are different devices: {sides}")
        raise InputError(f"{sides}: say with --device which to compare")
    return [*((partners.get(at), new) for at, new in enumerate(after)), *((old, None) for old in left)]


def _pool(old: Section | None, new: Section | None, given: str) -> Pool:
    sides = [each for each in (new, old) if each]
    name = next((each.device for each in sides if each.device), given.strip() or UNKNOWN)
    driver = next((each.driver for each in sides if each.driver), "unknown driver")
    return Pool(vendor=vendor(name), name=name, driver=driver, os="unknown system", software=is_software(name))


def _notes(pool: Pool, old: Section | None, new: Section | None, matches: list[Match], limit: float) -> list[str]:
    notes = [
        f"Unpaired figures: the two sides were timed apart, so they have no interval, "
        f"and are judged by a wider threshold of {limit * 100:g} %."
    ]
    if not (old and new):
        return [f"{pool.name} is only in the output {'after' if new else 'before'}, so its rows are unmatched."]
    if pool.name == UNKNOWN:
        notes.append("Neither side names its device; --device NAME says which it was.")
    elif bool(old.device) != bool(new.device):
        notes.append(f"Only {'after' if new.device else 'before'} names its device, so both are taken as {pool.name}.")
    elif old.device != new.device or (old.driver and new.driver and old.driver != new.driver):
        was, now = (", ".join(filter(None, [each.device, each.driver])) for each in (old, new))
        notes.append(f"The driver differs, which may be the cause of a change: {was} before, and {now} after.")
    if unmatched := sum(not (each.before and each.after) for each in matches):
        notes.append(f"{count(unmatched, 'row')} unmatched on {pool.name}.")
    return notes


def _result(match: Match, threshold: float, format: str) -> Result:
    old, new = match.before, match.after
    row = new or old
    assert row
    verdict, detail = _verdict(old, new, threshold)
    base_us, head_us = (each.us if each else None for each in (old, new))
    return Result(
        benchmark=row.benchmark,
        verdict=verdict,
        change=head_us / base_us - 1 if base_us and head_us else None,
        base_us=base_us,
        head_us=head_us,
        engine=format,
        detail="; ".join(filter(None, [detail, match.note])),
        threshold=threshold,
        coverage_lost=bool(base_us) and verdict in (Verdict.REMOVED, Verdict.UNSUPPORTED),
        flops=row.flops,
        bytes=row.bytes,
        conditions={"pairing": "unpaired"},
    )


def _verdict(old: Row | None, new: Row | None, threshold: float) -> tuple[Verdict, str]:
    if new is None:
        return Verdict.REMOVED, "unmatched: only in the output before" + (
            f" ({old.reason})" if old and old.reason else ""
        )
    if new.state == "failed":
        same = old and (old.state, old.reason) == (new.state, new.reason)
        return (Verdict.BROKEN, f"before has the same fault: {new.reason}") if same else (Verdict.FAILED, new.reason)
    if new.state == "unreadable":
        return Verdict.UNDECIDED, f"after: {new.reason}"
    if new.us is None:
        return Verdict.UNSUPPORTED, new.reason if new.state == "unsupported" else f"skipped: {new.reason}"
    if old is None:
        return Verdict.NEW, "unmatched: only in the output after"
    if old.us is None:
        return Verdict.UNDECIDED if old.state == "unreadable" else Verdict.NEW, f"before: {old.reason}"
    change = new.us / old.us - 1
    if round(abs(change), 12) < threshold:
        return Verdict.SAME, ""
    if _overlap(old.samples or [old.us], new.samples or [new.us]):
        return Verdict.UNDECIDED, "the repetitions vary so much that the two sides overlap"
    return Verdict.SLOWER if change > 0 else Verdict.FASTER, ""


def _overlap(one: Sequence[float], other: Sequence[float]) -> bool:
    """Whether the middle halves do."""
    first, second = (statistics.quantiles(each, method="inclusive") if len(each) > 1 else each for each in (one, other))
    return first[0] <= second[-1] and second[0] <= first[-1]
