"""The comparison of two outputs of another tool. Their times were not taken in pairs, and the report says so."""

import re
import statistics
from collections import Counter
from collections.abc import Sequence

from vkfarm.errors import InputError
from vkfarm.formats import Match, Reading, Row, Section, match_rows
from vkfarm.formats.detection import Paste
from vkfarm.formats.model import gather, untimed
from vkfarm.formats.pastes.repeats import Repeats, told_apart
from vkfarm.formats.vendors import is_software, vendor
from vkfarm.model.classify import SideOutcome, classify
from vkfarm.model.device import UNKNOWN, Pool
from vkfarm.model.result import Result, Verdict
from vkfarm.report.model import PoolReport, Report
from vkfarm.util.text import count, listed

THRESHOLD = 0.05
SOFTWARE_THRESHOLD = 0.2
_DRIVER_SUFFIX = re.compile(r" \((?:RADV |LLVM )[^()]*\)$")
_BRANDS = re.compile(r"\b(?:NVIDIA|GeForce|AMD|Radeon|Intel|Arc|Graphics)\b(?=.*\d)|\((?:R|TM)\)", re.IGNORECASE)
_OUTCOMES = {
    "timed": SideOutcome.SOUND,
    "unsupported": SideOutcome.UNSUPPORTED,
    "skipped": SideOutcome.UNSUPPORTED,
    "failed": SideOutcome.FAILED,
    "unreadable": SideOutcome.UNKNOWN,
}


def compare_pastes(
    before: Paste, after: Paste, device: str = "", threshold: float | None = None, repeats: Repeats | None = None
) -> Report:
    """Compare two sides, in which rows of one name may stand for several devices or settings."""
    if before.format == "vulkan-timings":  # The log has a block for each graph that was computed.
        repeats = repeats or "median"
    (old, new), notes = told_apart((before.entries, after.entries), repeats)
    readings = Reading(format=before.format, sections=gather(old)), Reading(format=after.format, sections=gather(new))
    report = compare(*readings, device, threshold)
    return report.model_copy(update={"notes": (*report.notes, *notes)})


def compare(before: Reading, after: Reading, device: str = "", threshold: float | None = None) -> Report:
    """`device` chooses among the devices that the readings name, or names the one that they do not."""
    if before.format != after.format:
        raise InputError(f"before is the output of {before.format}, and after that of {after.format}")
    pairs = _paired(_chosen(before, device), _chosen(after, device))
    models = Counter((_model(new or old), _pool(old, new, device).driver) for old, new in pairs)
    crash = next((section.crash for section in after.sections if section.crash), "")
    matched = [
        _with_crash(match_rows(old.rows if old else (), new.rows if new else ()), new.crash if new else crash)
        for old, new in pairs
    ]
    _require_a_match([match for matches in matched for match in matches])
    pools: list[PoolReport] = []
    notes = []
    for place, ((old, new), matches) in enumerate(zip(pairs, matched, strict=True), 1):
        pool = _pool(old, new, device)
        if models[_model(new or old), pool.driver] > 1:
            slot = next((side.slot for side in (new, old) if side and side.slot), f"device {place}")
            taken = any(part.pool.name == f"{pool.name} ({slot})" for part in pools)
            pool = pool.model_copy(update={"name": f"{pool.name} ({f'device {place}' if taken else slot})"})
        limit = threshold or (SOFTWARE_THRESHOLD if pool.software else THRESHOLD)
        results = tuple(_result(match, limit, after.format) for match in matches)
        rows = len(results)
        pools.append(
            PoolReport(pool=pool, source="imported", required=False, expected=rows, finished=rows, results=results)
        )
        notes += _notes(pool, old, new, matches, limit)
    return Report(source="imported", notes=tuple(dict.fromkeys(notes)), pools=tuple(pools))


def _with_crash(matches: list[Match], crash: str) -> list[Match]:
    """Fail the rows that a crash kept the program from printing."""
    return [
        Match(match.before, untimed(match.before.name, "failed", crash))
        if crash and match.before and match.before.us and (not match.after or match.after.state == "unreadable")
        else match
        for match in matches
    ]


def _require_a_match(matches: list[Match]) -> None:
    if not any(match.before and match.after for match in matches):
        old = next(match.before.benchmark for match in matches if match.before)
        new = next(match.after.benchmark for match in matches if match.after)
        raise InputError(f"every row is unmatched: before has such rows as {old}, and after such as {new}")


def _model(section: Section | None) -> str:
    """Return a device's name without what its driver adds, and without the brands that people leave out."""
    return "".join(_BRANDS.sub("", _DRIVER_SUFFIX.sub("", section.device)).casefold().split()) if section else ""


def _chosen(reading: Reading, text: str) -> list[Section]:
    def fits(section: Section) -> bool:
        name, wanted = (_DRIVER_SUFFIX.sub("", name).casefold() for name in (section.device, text))
        return wanted == section.slot.casefold() or bool(
            name and (wanted in f"{vendor(name).lower()} {name}" or name in wanted)
        )

    sections = list(reading.sections)
    if not text:
        return sections
    if fitting := list(filter(fits, sections)):
        return fitting
    unnamed = [section for section in sections if not section.device]
    if not unnamed:
        raise InputError(f"--device {text!r} is not what the file names: {_names(sections)}")
    if len(unnamed) > 1:
        raise InputError(
            f"--device {text!r} could be any of {_names(unnamed)}: keep one's rows only, or give --device its slot"
        )
    return unnamed


def _names(sections: Sequence[Section]) -> str:
    return listed([section.device or section.slot or "an unnamed device" for section in sections])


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
    for fields in (
        {"device", "driver", "slot"},
        {"device", "driver"},
        {"driver"},
        {"device", "slot"},
        {"device"},
        set(),
    ):  # The closest likeness first.
        for at, new in enumerate(after):
            wanted = new.model_dump(include=fields)
            alike = (section for section in left if section.model_dump(include=fields) == wanted)
            same_model = (section for section in alike if _model(section) == _model(new))
            if at not in partners and (old := next(same_model, None)):
                partners[at] = old
                left.remove(old)
    if not partners:
        sides = f"before is from {_names(before)}, and after from {_names(after)}"
        if all(section.device for section in before + after):
            raise InputError(f"these are different devices: {sides}")
        raise InputError(f"{sides}: say with --device which to compare")
    return [*((partners.get(at), new) for at, new in enumerate(after)), *((old, None) for old in left)]


def _pool(old: Section | None, new: Section | None, given: str) -> Pool:
    sides = [side for side in (new, old) if side]
    name = next((side.device for side in sides if side.device), given.strip() or UNKNOWN)
    driver = next((side.driver for side in sides if side.driver), "unknown driver")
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
        was, now = (", ".join(filter(None, [side.device, side.driver])) for side in (old, new))
        notes.append(f"The driver differs, which may be the cause of a change: {was} before, and {now} after.")
    notes += [
        f"The output {when} has a crash: {side.crash}" for when, side in (("before", old), ("after", new)) if side.crash
    ]
    if any(row.relative for row in new.rows):
        notes.append("The figures are rates, or have no unit, so only the change in time is known.")
    if unmatched := sum(not (match.before and match.after) for match in matches):
        notes.append(f"{count(unmatched, 'row')} unmatched on {pool.name}.")
    return notes


def _result(match: Match, threshold: float, format: str) -> Result:
    old, new = match.before, match.after
    row = new or old
    assert row
    if old and new and old.us and new.us and old.relative != new.relative:
        raise InputError(f"{row.name} has a time on one side, and a rate or no unit on the other")
    same_fault = bool(old and new and (old.state, old.reason) == (new.state, new.reason))
    timed = _timed_verdict(old, new, threshold)
    verdict, coverage_lost = classify(_outcome(old), _outcome(new), same_fault=same_fault, timed=timed)
    base_us, head_us = (side.us if side else None for side in (old, new))
    return Result(
        benchmark=row.benchmark,
        verdict=verdict,
        change=head_us / base_us - 1 if base_us and head_us else None,
        base_us=None if old and old.relative else base_us,
        head_us=None if new and new.relative else head_us,
        engine=format,
        detail="; ".join(filter(None, [_detail(old, new, verdict), match.note])),
        threshold=threshold,
        coverage_lost=coverage_lost,
        flops=row.flops,
        bytes=row.bytes,
        conditions={"pairing": "unpaired"},
    )


def _outcome(row: Row | None) -> SideOutcome:
    return _OUTCOMES[row.state] if row else SideOutcome.ABSENT


def _timed_verdict(old: Row | None, new: Row | None, threshold: float) -> Verdict:
    if not (old and old.us and new and new.us):
        return Verdict.UNDECIDED
    change = new.us / old.us - 1
    if round(abs(change), 12) < threshold:
        return Verdict.SAME
    if _overlap(old.samples or [old.us], new.samples or [new.us]):
        return Verdict.UNDECIDED
    return Verdict.SLOWER if change > 0 else Verdict.FASTER


def _detail(old: Row | None, new: Row | None, verdict: Verdict) -> str:
    if new is None:
        return "unmatched: only in the output before" + (f" ({old.reason})" if old and old.reason else "")
    if verdict is Verdict.BROKEN:
        return f"before has the same fault: {new.reason}"
    if new.us is None:
        return {"unreadable": "after: ", "skipped": "skipped: "}.get(new.state, "") + new.reason
    if old is None:
        return "unmatched: only in the output after"
    if old.us is None:
        return f"before: {old.reason}"
    return "the repetitions vary so much that the two sides overlap" if verdict is Verdict.UNDECIDED else ""


def _overlap(one: Sequence[float], other: Sequence[float]) -> bool:
    """Return whether the middle halves of the two sets of times overlap."""
    first, second = (
        statistics.quantiles(times, method="inclusive") if len(times) > 1 else times for times in (one, other)
    )
    return first[0] <= second[-1] and second[0] <= first[-1]
