"""Says when one repeat of a row's loop cannot stand for the row, because the sides run their steps unequally often."""

import math
from collections import Counter

from vkfarm.recording.model import RecordedRow

_NOTABLE = 1.1
"""Counts that follow the clock differ by less than this factor from noise alone."""


def unlike_loops(base: RecordedRow, head: RecordedRow) -> str:
    """Return why one repeat of each side's loop would misstate the change, or nothing if it would not."""
    before, after = (dict(zip((step.work for step in row.steps), row.counts, strict=True)) for row in (base, head))
    old, new = ({row.steps[entry.step].work for entry in row.loop} for row in (base, head))
    for work in before if old and new else ():
        if work not in after or work in old & new:
            continue
        if work in old | new:
            inside, outside = (before[work], after[work]) if work in old else (after[work], before[work])
            if 2 * outside >= inside:
                return "the loop that was found in one side leaves out a dispatch that both sides repeat"
        elif base.repeats == head.repeats and before[work] != after[work]:
            return f"head makes a dispatch outside its loop {after[work]:,} times and base {before[work]:,}"
    if before == after and _turn(base) != _turn(head):
        return "both sides make the same dispatches, with swaps or in orders that give unlike loops"
    old_passes, new_passes = (math.gcd(*_turn(row).values()) for row in (base, head))
    if old and new and old_passes != new_passes and base.repeats != head.repeats:
        return (
            f"head makes {new_passes * head.repeats:,} passes, {new_passes} to a repeat, "
            f"and base {old_passes * base.repeats:,}, {old_passes} to a repeat"
        )
    if min(base.repeats, head.repeats) > 1 and base.waits_between_repeats != head.waits_between_repeats:
        side = "base" if base.waits_between_repeats else "head"
        return f"only {side} has a barrier between its repeats, and a replay always has one"
    return ""


def _turn(row: RecordedRow) -> Counter[tuple[str, str]]:
    return Counter(row.steps[entry.step].work for entry in row.loop)


def describe_recount(base_repeats: int, head_repeats: int) -> str:
    return f"head repeats its loop {head_repeats:,} times and base {base_repeats:,}"


def costly_recount(base: RecordedRow, head: RecordedRow) -> str:
    """Return how the repeats differ, if the program's own time went the same way.

    A program that repeats until its time is up makes fewer repeats when each takes longer, so there they go apart.
    """
    times = [row.printed.us for row in (base, head) if row.loop and row.printed and row.printed.us]
    if len(times) < 2 or 1 / _NOTABLE < head.repeats / base.repeats < _NOTABLE:
        return ""
    together = (head.repeats - base.repeats) * (times[1] - times[0]) > 0
    return describe_recount(base.repeats, head.repeats) if together else ""
