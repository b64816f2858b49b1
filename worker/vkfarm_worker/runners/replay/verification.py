"""Decides whether a replay can be trusted, and whether head gives base's outputs on base's inputs."""

from collections import deque
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from typing import NamedTuple, Self

from vkfarm.errors import UnavailableError, VkfarmError
from vkfarm.model.device import Device
from vkfarm.model.plan import Expectation, Extent, Plan
from vkfarm.recording.crossing import Crossing, crossings
from vkfarm.recording.plans import Excerpt, Place, Replay
from vkfarm_worker.processes.turns import CrowdedError, Turn
from vkfarm_worker.runners.replay.stand_ins import stand_ins
from vkfarm_worker.runners.shader.messages import (
    ChildFaultError,
    Compiled,
    CompileRequest,
    Reproduced,
    ReproduceRequest,
    RerunRequest,
    UntimedRequest,
)
from vkfarm_worker.runners.shader.parent.process import ChildSupervisor, ReplyT

TOLERANCE = 0.05
"""Two builds may round differently, as when one sums in f16. Beyond this relative error, their outputs differ."""
_SPREADS = 2
"""A kernel whose runs differ may miss the program's output by so many times what its replays miss each other by."""


class UnfaithfulError(VkfarmError):
    """The steps cannot be replayed, or their replay does not give the program's output."""


@dataclass(frozen=True)
class Verified:
    excerpt: Excerpt
    """Its steps are no longer chained if they reproduce the program's output only one by one."""
    exact: bool
    keeps_state: bool
    """A second run gives other outputs, as when a dispatch updates a buffer in place."""
    needs_restoring: bool
    """It keeps state, and the program did not itself repeat it with nothing in between."""


class CrossCheck(NamedTuple):
    crossing: Crossing
    error: float
    strays: bool
    """Head wrote past the end of an output, if that was looked for."""


@dataclass(frozen=True)
class Verifier:
    _children: ChildSupervisor
    is_alone: bool = True
    """Unless it is alone on the device, a replay that fails raises a `CrowdedError`."""
    _beside: tuple[Plan, ...] = ()
    _dispatches: dict[tuple[object, ...], Verified] = field(default_factory=dict)

    def for_sides(self, sides: Iterable[Excerpt]) -> Self:
        """Return a verifier that runs these on one logical device, as their timing will. Each takes long to create."""
        return replace(self, _beside=tuple(side.empty_plan for side in sides))

    def verify(self, excerpt: Excerpt, *, is_loop: bool) -> Verified:
        """Replay the steps, or raise an `UnfaithfulError`."""
        if excerpt.fault:
            raise UnfaithfulError(excerpt.fault)
        try:
            return self._verify_steps(excerpt, is_loop)
        except UnfaithfulError:
            joined = excerpt.with_neighbours_joined()
            if len(Replay(joined).regions) == len(Replay(excerpt).regions):
                raise
        return self._verify_steps(joined, is_loop)

    def cross_check(self, base: Excerpt, head: Excerpt, *, guarded: bool = False) -> CrossCheck | None:
        """Run head on base's inputs. Return nothing if their layouts differ, or if head cannot run on them.

        Integers that come in another order, or of which a few differ, decide nothing either: a selection may give
        such, and so does a broken sort.
        """
        failed = None
        for crossing in crossings(base, head):
            try:
                found = self._reproduce(crossing.replay, head, crossing.expectations, numerically=True, guarded=guarded)
            except UnfaithfulError:
                return None
            crossed = CrossCheck(crossing, found.error, found.strays)
            if found.error <= TOLERANCE:
                return None if found.words_differ else crossed
            failed = failed or crossed
        return failed

    def agree_again(self, crossing: Crossing, others: Mapping[Place, list[Extent]] | None = None) -> bool:
        """Return whether head also gives base's outputs in a second repeat, on what the first has left.

        Both start with the `others` in the place of those of base's inputs.
        """
        places = tuple(crossing.expectations), tuple(crossing.base_expectations)
        head, base = crossing.head_replay(others), Replay(crossing.base, others)
        plans = head.plan(read_back=places[0]), base.plan(read_back=places[1])
        modules = crossing.base.modules | crossing.head.modules
        try:
            found = self._ask(RerunRequest(plans=plans, modules=modules, engine="vulkan", places=places), Reproduced)
        except UnfaithfulError:
            return False
        return found.error <= TOLERANCE and not found.words_differ

    def agree_without_zeros(self, crossing: Crossing) -> bool:
        """Return whether the sides also agree when other numbers are where base's floats were all zero.

        Positive ones come first, since a root or logarithm of the others leaves nothing to compare.
        """
        for signed in (False, True):
            with stand_ins(crossing.zeros, signed=signed) as others:
                if others and not self.agree_again(crossing, others):
                    return False
        return True

    def statistics(self, excerpt: Excerpt) -> dict[str, float]:
        """Return the compiler's statistics for the steps, or raise an `UnfaithfulError`."""
        plans = (Replay(excerpt).plan(), *self._beside)
        return self._ask(CompileRequest(plans=plans, modules=excerpt.modules, engine="vulkan"), Compiled).statistics

    def _verify_steps(self, excerpt: Excerpt, is_loop: bool) -> Verified:
        """Verify the steps together if they are chained, and failing that one by one."""
        if excerpt.chained and len(excerpt.order) > 1:
            with suppress(UnfaithfulError):  # The contents of its steps may come from different repeats.
                return self._verify(excerpt, is_loop)
        parts, is_loop = [], is_loop and excerpt.chained
        for index in excerpt.distinct:
            if (step := excerpt.steps[index]).is_dispatch:
                if (key := (excerpt.file, excerpt.reach, step.work, step.saved, is_loop)) not in self._dispatches:
                    self._dispatches[key] = self._verify(excerpt.alone(index), is_loop)
                parts.append(self._dispatches[key])
        return Verified(
            excerpt._replace(chained=False),
            all(part.exact for part in parts),
            any(part.keeps_state for part in parts),
            any(part.needs_restoring for part in parts),
        )

    def _verify(self, excerpt: Excerpt, is_loop: bool) -> Verified:
        replay = Replay(excerpt)
        found = self._reproduce(replay, excerpt, replay.expectations())
        if found.differing > _SPREADS * found.spread:
            raise UnfaithfulError(
                f"its replay differs from the program's output in {found.differing:,} of {found.total:,} bytes"
            )
        return Verified(excerpt, not found.differing, found.drifts, found.drifts and not is_loop)

    def _reproduce(
        self,
        replay: Replay,
        excerpt: Excerpt,
        expectations: list[Expectation],
        *,
        numerically: bool = False,
        guarded: bool = False,
    ) -> Reproduced:
        plans = (replay.plan(read_back=expectations), *self._beside)
        request = ReproduceRequest(
            plans=plans,
            modules=excerpt.modules,
            engine="vulkan",
            expectations=tuple(expectations),
            numerically=numerically,
            guarded=guarded,
        )
        return self._ask(request, Reproduced)

    def _ask(self, request: UntimedRequest, reply_type: type[ReplyT]) -> ReplyT:
        try:
            return self._children.ask(request, reply_type)
        except ChildFaultError as error:
            if not self.is_alone:
                raise CrowdedError from None
            if error.fault.kind == "unusable":
                raise UnavailableError(error.fault.text) from None
            raise UnfaithfulError(f"its replay failed: {error.fault.text}") from None


class Verifiers:
    """This lends verifiers to tasks that run side by side, and starts no more children than are used at once."""

    def __init__(self, device: Device) -> None:
        self._device = device
        self._idle: dict[bool, deque[Verifier]] = {False: deque(), True: deque()}
        self._children: list[ChildSupervisor] = []

    @contextmanager
    def lend(self, turn: Turn) -> Iterator[Verifier]:
        idle = self._idle[turn.is_alone]
        try:
            verifier = idle.pop()
        except IndexError:
            if turn.is_alone:
                self.close()  # Idle children hold the device's memory too.
            self._children.append(children := ChildSupervisor(self._device, turn.raise_if_stopped))
            verifier = Verifier(children, is_alone=turn.is_alone)
        try:
            yield verifier
        finally:
            idle.append(verifier)

    def close(self) -> None:
        for children in self._children:
            children.retire()
