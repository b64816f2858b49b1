"""Decides what base's outputs say of head's: that they are right, that they are wrong, or that nobody has checked."""

from typing import NamedTuple

from vkfarm.model.gap import Gap, GapKind
from vkfarm.recording.changes import runs_same_code, up_to_last_change
from vkfarm.recording.crossing import Crossing
from vkfarm.recording.pairing import RecordedBenchmark
from vkfarm_worker.runners.replay.verification import TOLERANCE, CrossCheck, Verified, Verifier

_NOTED_ERROR = 0.001


def _unchecked(message: str) -> Gap:
    return Gap(kind=GapKind.UNCHECKED, message=message)


NOT_COMPARED = _unchecked(
    "Head's output could not be checked against base's, since the two differ in their buffers, their steps or the "
    "order of their integers, or their loop does not keep its buffers. Use a harness with a `check`."
)
_OTHER_NUMBERS = _unchecked(
    "Head runs base's shaders on the same grids, and yet its output differs from base's, which rounding seldom "
    "explains. Look at the values that changed, or use a harness with a `check`."
)
_NEW_STATE = _unchecked(
    "Head gives base's output once, but not when it is repeated. Look for a buffer that is no longer cleared, or at "
    "what one repeat leaves to the next, or use a harness with a `check`."
)
_ONLY_ON_ZEROS = _unchecked(
    "Head gives base's output where a buffer starts with only zeros, but not where it holds other numbers. Look at "
    "how that buffer is used, or use a harness with a `check`."
)
_OTHER_LAYOUT = _unchecked(
    "Head gives base's output only on its own inputs, or if buffers have changed places among its bindings. Look at "
    "whether the shader and the host agree on their layout and order, or use a harness with a `check`."
)
_OTHER_INTERMEDIATE = _unchecked(
    "A dispatch that changed leaves other values than in base, although the dispatches after it end with base's. "
    "Look at whether the program uses them, or use a harness with a `check`."
)
_BEYOND_BINDING = _unchecked(
    "Head seems to read or write beyond the end of a binding. Look at its bounds, or use a harness with a `check`."
)
_REARRANGED = _unchecked(
    "Head passes other data between its steps, which a replay of its loop cannot check. Look at the buffers that it "
    "binds, clears and copies, and at the order of its steps, or use a harness with a `check`."
)


class HeadCheck(NamedTuple):
    note: str = ""
    gap: Gap | None = None
    is_wrong: bool = False
    crossing: Crossing | None = None
    """It is there if head gives base's outputs, so that both can be timed on base's inputs."""


def check_head(
    verifier: Verifier, benchmark: RecordedBenchmark, base: Verified, head: Verified, *, by_program: bool
) -> HeadCheck:
    """Compare the outputs. If head has passed a check `by_program`, that outranks whatever is found here."""
    is_checked = by_program or benchmark.is_unchanged
    has_proxy = is_checked or benchmark.has_parts or not head.excerpt.dispatches
    crossed = verifier.cross_check(base.excerpt, head.excerpt, guarded=not has_proxy)
    if crossed is None:
        found = HeadCheck(gap=None if has_proxy else NOT_COMPARED)
    elif crossed.error > TOLERANCE:
        differs = f"on base's inputs, head's output differs from base's by {min(crossed.error, 10):.0%}"
        if benchmark.holds_all_changes and not is_checked and not crossed.crossing.compares_intermediates:
            return HeadCheck(differs, is_wrong=True)
        found = HeadCheck(f"{differs}, which another layout could explain", None if has_proxy else NOT_COMPARED)
    else:
        note = f"its output is {crossed.error:.1%} from base's" if crossed.error >= _NOTED_ERROR else ""
        found = HeadCheck(note, None if has_proxy else _doubt(verifier, crossed, base, head), crossing=crossed.crossing)
    return found._replace(gap=_REARRANGED) if benchmark.rearranged and not by_program else found


def _doubt(verifier: Verifier, crossed: CrossCheck, base: Verified, head: Verified) -> Gap | None:
    """Return why head may be wrong although one repeat gave base's outputs."""
    if crossed.crossing.is_guess:
        return _OTHER_LAYOUT
    if crossed.strays or (head.excerpt.reach and not base.excerpt.reach):
        return _BEYOND_BINDING
    if not (base.exact and head.exact):
        return None
    if crossed.error >= _NOTED_ERROR and runs_same_code(base.excerpt, head.excerpt):
        return _OTHER_NUMBERS
    if head.keeps_state != base.keeps_state or (head.keeps_state and not verifier.agree_again(crossed.crossing)):
        return _NEW_STATE
    if not verifier.agree_without_zeros(crossed.crossing):
        return _ONLY_ON_ZEROS
    if starts := up_to_last_change(base.excerpt, head.excerpt):
        early = verifier.cross_check(*starts)
        return None if early and early.error <= TOLERANCE else _OTHER_INTERMEDIATE
    return None
