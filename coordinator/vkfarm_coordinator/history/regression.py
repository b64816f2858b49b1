"""From one benchmark's results along the main branch to its regressions, and the commits that fixed them."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from vkfarm.model.result import Verdict

LEFT_OVER = 0.1
"""Large changes are known only roughly, so two of them cancel when this share of their size is all that is left."""
_DECIDED = (Verdict.SLOWER, Verdict.FASTER, Verdict.SAME)


@dataclass(frozen=True)
class CommitResult:
    """One result. `base` and `head` are positions on the main branch."""

    result: int
    pool: str
    verdict: str
    head: int
    base: int | None = None
    change: float | None = None
    low: float | None = None
    threshold: float | None = None
    base_plan: str | None = None
    head_plan: str | None = None
    timed: bool = True


@dataclass(frozen=True)
class Regression:
    step: CommitResult
    base: int | None
    """None where the fault was there before anything was compared."""
    change: float | None = None
    fixed: int | None = None


@dataclass(frozen=True)
class _Move:
    """The part of a step's change that no narrower step accounts for, as a logarithm."""

    step: CommitResult
    base: int
    size: float
    flagged: bool


def trace(steps: Sequence[CommitResult], *, default: bool) -> list[Regression]:
    """Only what runs by `default` can regress in speed."""
    ordered = sorted(steps, key=lambda step: (step.head, step.result))
    return [*_faults(ordered), *(_slowdowns(ordered) if default else ())]


def _faults(steps: Sequence[CommitResult]) -> Iterator[Regression]:
    current: CommitResult | None = None
    for step in steps:
        if step.verdict.is_fault:
            if current is None or (current.head == step.head and _blames_better(step, current)):
                current = step
        elif current and _mends(step, current):
            if step.head > current.head:
                yield _fault(current, step.head)
            current = None
    if current:
        yield _fault(current, None)


def _blames_better(step: CommitResult, than: CommitResult) -> bool:
    return step.verdict.is_new_fault and step.base is not None and (than.base is None or step.base > than.base)


def _fault(step: CommitResult, fixed: int | None) -> Regression:
    return Regression(step, None if step.verdict == Verdict.BROKEN else step.base, fixed=fixed)


def _mends(step: CommitResult, fault: CommitResult) -> bool:
    """A crash may be the host's doing. Wrong output that does not repeat on the same driver is a race, and stays."""
    if step.verdict == Verdict.UNSUPPORTED:  # The kernel now states what it needs, and no longer runs here.
        return step.head > fault.head
    same_code = (step.pool, step.head_plan) == (fault.pool, fault.head_plan)
    return step.verdict == Verdict.REMOVED or (step.timed and not (fault.verdict == Verdict.WRONG and same_code))


def _slowdowns(steps: Sequence[CommitResult]) -> Iterator[Regression]:
    moves = _moves(steps)
    for move in moves:
        if move.flagged:
            fixed = min(_fixes(move, moves, steps), default=None)
            yield Regression(move.step, move.base, math.expm1(move.size), fixed)


def _moves(steps: Sequence[CommitResult]) -> list[_Move]:
    """In the order of their heads. Of several comparisons of the same two commits, the last to decide counts."""
    latest = {(step.head, step.base): step for step in steps if step.verdict in _DECIDED and step.base is not None}
    moves: list[_Move] = []
    for (_, base), step in sorted(latest.items(), key=lambda item: (item[0][0], -item[0][1])):
        if move := _move(step, base, _after(moves, base)):
            moves.append(move)
    return moves


def _after(moves: Sequence[_Move], position: int) -> Sequence[_Move]:
    start = len(moves)
    while start and moves[start - 1].step.head > position:
        start -= 1
    return moves[start:]


def _move(step: CommitResult, base: int, earlier: Sequence[_Move]) -> _Move | None:
    if step.change is None or step.change <= -1 or (step.verdict == Verdict.SAME and not earlier):
        return None
    inside = sum(each.size for each in earlier if each.base >= base)
    # A change that began before this step's base may or may not be part of it.
    most = inside + sum(each.size for each in earlier if each.base < base and each.size > 0)
    least = inside + sum(each.size for each in earlier if each.base < base and each.size < 0)
    size = math.log1p(step.change)
    if not earlier:
        return _Move(step, base, size, flagged=step.verdict == Verdict.SLOWER)
    margin = _margin(step, sum(abs(each.size) for each in earlier))
    surely = math.log1p(step.low) if step.low is not None and step.low > -1 else size
    if step.verdict == Verdict.SLOWER and surely - most > margin:
        return _Move(step, base, size - most, flagged=True)
    return _Move(step, base, size - least, flagged=False) if least - size > margin else None


def _margin(step: CommitResult, size: float) -> float:
    return max((step.threshold or 0.0) / 2, LEFT_OVER * size)


def _fixes(slowdown: _Move, moves: Sequence[_Move], steps: Sequence[CommitResult]) -> Iterator[int]:
    """The positions at which the old plan is back, the benchmark is gone, or later gains have made up the loss."""
    cause = slowdown.step
    for step in steps:
        reverted = step.timed and cause.base_plan != cause.head_plan and step.head_plan == cause.base_plan
        if step.head > cause.head and (reverted or step.verdict == Verdict.REMOVED):
            yield step.head
            break
    left = slowdown.size
    for move in _after(moves, cause.head):
        if move.base >= slowdown.base:
            left += move.size
            if move.size < 0 and left <= _margin(cause, slowdown.size):
                yield move.step.head
                break
