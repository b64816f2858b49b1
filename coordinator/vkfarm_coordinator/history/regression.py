"""One benchmark's results along the main branch give its regressions, and the commits that fixed them."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from vkfarm.model.result import Verdict
from vkfarm.store.history.regressions import CommitResult, Regression

LEFT_OVER = 0.1
"""Large changes are known only roughly, so two of them cancel when this share of their size is all that is left."""


@dataclass(frozen=True)
class _Move:
    """A move is the part of a result's change that no narrower comparison accounts for, as a logarithm."""

    cause: CommitResult
    base: int
    size: float
    flagged: bool


def find_regressions(results: Sequence[CommitResult], *, default: bool) -> list[Regression]:
    """Return the faults and slowdowns, fixed or not. Only the `default` variant can regress in speed."""
    ordered = sorted(results, key=lambda result: (result.head, result.id))
    return [*_faults(ordered), *(_slowdowns(ordered) if default else ())]


def _faults(results: Sequence[CommitResult]) -> Iterator[Regression]:
    """Yield each fault once. A failure hides whether the output is still wrong, so the two can be open together."""
    current: list[CommitResult] = []
    for result in results:
        for fault in [fault for fault in current if _fixes_fault(result, fault)]:
            current.remove(fault)
            if result.head > fault.head:
                yield _fault(fault, result.head)
        if not result.verdict.is_fault:
            continue
        if current and current[-1].head == result.head:
            current[-1] = result if _blames_better(result, current[-1]) else current[-1]
        elif not current or (result.verdict == Verdict.FAILED and current[-1].verdict != Verdict.FAILED):
            current.append(result)
    yield from (_fault(fault, None) for fault in current)


def _blames_better(result: CommitResult, than: CommitResult) -> bool:
    return result.verdict.is_new_fault and result.base is not None and (than.base is None or result.base > than.base)


def _fault(result: CommitResult, fixed: int | None) -> Regression:
    return Regression(result, None if result.verdict == Verdict.BROKEN else result.base, fixed=fixed)


def _fixes_fault(result: CommitResult, fault: CommitResult) -> bool:
    """Return whether the fault has ended. Wrong output that the same code does not repeat is a race, and stays."""
    if result.verdict.is_fault:  # It runs again, and its wrong output is a regression of its own.
        return (fault.verdict, result.verdict) == (Verdict.FAILED, Verdict.WRONG) and result.head > fault.head
    if result.verdict == Verdict.UNSUPPORTED:  # The kernel now states what it needs, and no longer runs here.
        return result.head > fault.head
    same_code = (result.pool, result.head_plan) == (fault.pool, fault.head_plan)
    return result.verdict == Verdict.REMOVED or (result.timed and not (fault.verdict == Verdict.WRONG and same_code))


def _slowdowns(results: Sequence[CommitResult]) -> Iterator[Regression]:
    moves = _moves(results)
    for move in moves:
        if move.flagged:
            fixed = min(_fixes(move, moves, results), default=None)
            yield Regression(move.cause, move.base, math.expm1(move.size), fixed)


def _moves(results: Sequence[CommitResult]) -> list[_Move]:
    """Return the moves in the order of their heads. Of two commits' comparisons, the last to decide counts."""
    latest = {
        (result.head, result.base): result
        for result in results
        if result.verdict.is_decided and result.base is not None
    }
    moves: list[_Move] = []
    for (_, base), result in sorted(latest.items(), key=lambda item: (item[0][0], -item[0][1])):
        if move := _move(result, base, _after(moves, base)):
            moves.append(move)
    return moves


def _after(moves: Sequence[_Move], position: int) -> Sequence[_Move]:
    start = len(moves)
    while start and moves[start - 1].cause.head > position:
        start -= 1
    return moves[start:]


def _move(result: CommitResult, base: int, earlier: Sequence[_Move]) -> _Move | None:
    if result.change is None or result.change <= -1 or (result.verdict == Verdict.SAME and not earlier):
        return None
    inside = sum(move.size for move in earlier if move.base >= base)
    # A change that began before this result's base may or may not be part of it.
    most = inside + sum(move.size for move in earlier if move.base < base and move.size > 0)
    least = inside + sum(move.size for move in earlier if move.base < base and move.size < 0)
    size = math.log1p(result.change)
    if not earlier:
        return _Move(result, base, size, flagged=result.verdict == Verdict.SLOWER)
    margin = _margin(result, sum(abs(move.size) for move in earlier))
    surely = math.log1p(result.low) if result.low is not None and result.low > -1 else size
    if result.verdict == Verdict.SLOWER and surely - most > margin:
        return _Move(result, base, size - most, flagged=True)
    return _Move(result, base, size - least, flagged=False) if least - size > margin else None


def _margin(result: CommitResult, size: float) -> float:
    return max((result.threshold or 0.0) / 2, LEFT_OVER * size)


def _fixes(slowdown: _Move, moves: Sequence[_Move], results: Sequence[CommitResult]) -> Iterator[int]:
    """Yield the positions at which the old plan is back, the benchmark is gone, or gains have made up the loss."""
    cause = slowdown.cause
    for result in results:
        reverted = result.timed and cause.base_plan != cause.head_plan and result.head_plan == cause.base_plan
        if result.head > cause.head and (reverted or result.verdict == Verdict.REMOVED):
            yield result.head
            break
    left = slowdown.size
    for move in _after(moves, cause.head):
        if move.base >= slowdown.base:
            left += move.size
            if move.size < 0 and left <= _margin(cause, slowdown.size):
                yield move.cause.head
                break
