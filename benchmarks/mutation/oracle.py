"""The oracle says whether a head truly differs from its base. It shares no code with the check or the engines.

Both run on four sets of inputs within the manifest's ranges, or else floats in [-1, 1] and integers over their whole
type: uniform; half of them zeros and the range's ends; the lower half of the range; and all zero. Head differs if, in
any run,

- it changes a byte of an input, or of the 16 KiB that follow each buffer;
- an integer output differs (a quantiser's: by more than one step, or in more than 1 % of its elements); or
- a float differs by more than `ALLOWANCES` × (its magnitude + the lower quartile of the output's non-zero magnitudes).

The same rule must find no difference in any right rewrite.
"""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from benchmarks.mutation.dispatcher import ArenaDevice, Memory
from vkfarm.model.plan import Buffer, Plan, numpy_type

ALLOWANCES = {"f32": 1e-4, "quantised": 1e-4, "f16 storage": 4e-3, "f16 arithmetic": 3e-2}
INPUT_SETS = ("uniform", "edge", "low", "zero")
GUARD_BYTES = 16384
UNWRITTEN = 0x7B


class Oracle:
    """An oracle keeps what each base wrote."""

    def __init__(self, dispatcher: ArenaDevice) -> None:
        self._dispatcher = dispatcher
        self._known: dict[str, list[tuple[Memory, Memory]]] = {}

    def difference(self, base: Plan, head: Plan, modules: Mapping[str, bytes], precision: str, runs: int) -> str:
        """Return how head differs in this many runs on each set of inputs, or an empty string."""
        sizes = {buffer.name: buffer.size + GUARD_BYTES for buffer in base.buffers}
        if base.digest not in self._known:
            with self._dispatcher.loaded(base, modules, sizes) as run:
                memories = [_first_memory(base, inputs) for inputs in INPUT_SETS]
                self._known[base.digest] = [(before, run(before)) for before in memories]
            for before, after in self._known[base.digest]:
                if fault := next(_stray_writes(base, before, after), ""):
                    raise ValueError(f"base itself {fault}")
        with self._dispatcher.loaded(head, modules, sizes) as run:
            for inputs, (before, expected) in zip(INPUT_SETS, self._known[base.digest], strict=True):
                for _ in range(runs):
                    after = run(before)
                    for fault in (*_changes(base, expected, after, precision), *_stray_writes(base, before, after)):
                        return f"{fault} on the {inputs} inputs"
        return ""


def _changes(plan: Plan, expected: Memory, found: Memory, precision: str) -> Iterator[str]:
    for buffer in (buffer for buffer in plan.buffers if buffer.role == "output"):
        with np.errstate(invalid="ignore"):
            right, seen = (
                memory[buffer.name][: buffer.size].view(numpy_type(buffer.dtype)).astype(np.float64)
                for memory in (expected, found)
            )
            error = np.abs(seen - right)
        if not np.isfinite(right).all():
            raise ValueError(f"base itself leaves {buffer.name} infinite or not a number")
        if buffer.dtype.startswith("f"):
            typical = np.quantile(np.abs(right[right != 0]), 0.25) if right.any() else 0.0
            differs = ~(error <= ALLOWANCES[precision] * (np.abs(right) + typical))
        else:
            differs = error > (precision == "quantised" and np.mean(error > 0) <= 0.01)
        if differs.any():
            at = np.argmax(np.where(differs, np.nan_to_num(error, nan=np.inf), 0))
            yield f"changes {differs.sum()} of {buffer.name}'s {differs.size} ({right[at]:.6g} to {seen[at]:.6g})"


def _stray_writes(plan: Plan, before: Memory, after: Memory) -> Iterator[str]:
    for buffer in plan.buffers:
        touched = np.flatnonzero(before[buffer.name] != after[buffer.name])
        if touched.size and touched[-1] >= buffer.size:
            yield f"writes past the end of {buffer.name}"
        elif touched.size and buffer.role == "input":
            yield f"writes into the input {buffer.name}"


def _first_memory(plan: Plan, inputs: str) -> Memory:
    """Return each buffer's bytes and its guard's. An input's guard holds more inputs, as the next tensor would."""
    memory = {}
    for place, buffer in enumerate(plan.buffers):
        size = buffer.size + GUARD_BYTES
        if buffer.role == "input":
            rng = np.random.default_rng([place, INPUT_SETS.index(inputs)])
            memory[buffer.name] = _draw(buffer, size, inputs, rng).view(np.uint8)
        else:
            memory[buffer.name] = np.full(size, UNWRITTEN, np.uint8)
            memory[buffer.name][: buffer.size * buffer.zeroed] = 0
    return memory


def _draw(buffer: Buffer, size: int, inputs: str, rng: np.random.Generator) -> NDArray[Any]:
    dtype = np.dtype(numpy_type(buffer.dtype))
    count, is_float = size // dtype.itemsize, dtype.kind == "f"
    low, high = buffer.range or ((-1, 1) if is_float else (np.iinfo(dtype).min, np.iinfo(dtype).max))
    zero = min(max(0, low), high)
    top = (low + high) / 2 if inputs == "low" else high
    values = rng.uniform(low, top, count) if is_float else rng.integers(int(low), int(top), count, endpoint=True)
    if inputs == "edge":
        values = np.where(rng.random(count) < 0.5, rng.choice([low, zero, high], count), values)
    return (np.full(count, zero) if inputs == "zero" else values).astype(dtype)
