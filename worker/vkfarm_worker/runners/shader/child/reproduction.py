"""In the measuring child, runs a replay and compares what it leaves with what a program left."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from vkfarm.model.plan import Expectation
from vkfarm.recording.reflection import FLOAT_TYPES
from vkfarm_worker.engines.buffer_bytes import Bytes, read_extent
from vkfarm_worker.engines.interface import Arrays
from vkfarm_worker.runners.shader.child.plan_loader import PlanLoader
from vkfarm_worker.runners.shader.messages import Reproduced, ReproduceRequest, RerunRequest

_BLOCK = 1 << 24
_FURTHER_RUNS = 3
"""A replay that misses is run up to so many more times, to see how far its own runs differ."""
_GUARD = 4096
"""A guarded output goes on for so many bytes of zeros."""
_OUTLIER = 0.25
"""Rounding does not move one number by this share of its own size, or of the usual size if that is more."""


def reproduce(request: ReproduceRequest, loader: PlanLoader) -> Reproduced:
    expected, plan = list(map(_expected, request.expectations)), request.plans[0]
    grown = {
        buffer.name: buffer.model_copy(update={"shape": (buffer.size + _GUARD,)})
        for buffer in plan.buffers
        if request.guarded and buffer.role == "output" and buffer.kind != "image"
    }
    buffers = tuple(grown.get(buffer.name, buffer) for buffer in plan.buffers)
    loaded = loader.load_as(0, plan.model_copy(update={"buffers": buffers}), {})  # A replay's contents are stored.
    outputs = loaded.outputs()
    got, strays = _ranges(outputs, request.expectations), any(outputs[name][-_GUARD:].any() for name in grown)
    drifts = not request.numerically and bool(_differing(got, _ranges(loaded.outputs(), request.expectations)))
    loaded.close()
    loader.progress.on_host("comparing the outputs")
    if request.numerically:
        return _numerically(got, expected, request.expectations).model_copy(update={"strays": strays})
    differing, spread = _differing(got, expected), 0
    for _ in range(_FURTHER_RUNS):
        if spread >= differing:
            break
        spread = max(spread, _differing(got, _ranges(loader.outputs(0), request.expectations)))
    return Reproduced(total=_size(expected), differing=differing, spread=spread, drifts=drifts, strays=strays)


def rerun(request: RerunRequest, loader: PlanLoader) -> Reproduced:
    found = []
    for arm, places in enumerate(request.places):
        loaded = loader.load(arm)
        loaded.outputs()
        found.append(_ranges(loaded.outputs(), places))
        loaded.close()
    loader.progress.on_host("comparing the outputs")
    return _numerically(found[0], found[1], request.places[0])


def _numerically(got: Sequence[Bytes], expected: Sequence[Bytes], places: Sequence[Expectation]) -> Reproduced:
    if not (differing := _differing(got, expected)):
        return Reproduced(total=_size(expected), differing=0)
    scalars = [place.scalar for place in places]
    error = min(max(map(relative_error, got, expected, scalars)), 1e9)
    ranges = zip(got, expected, scalars, strict=True)
    words_differ = any(_differing([ours], [theirs]) for ours, theirs, scalar in ranges if scalar not in FLOAT_TYPES)
    return Reproduced(total=_size(expected), differing=differing, error=error, words_differ=words_differ)


def _size(contents: Sequence[Bytes]) -> int:
    return sum(content.size for content in contents)


def _expected(expectation: Expectation) -> Bytes:
    parts = list(map(read_extent, expectation.extents))
    return np.concatenate(parts) if len(parts) > 1 else parts[0]


def _ranges(outputs: Arrays, expectations: Sequence[Expectation]) -> list[Bytes]:
    return [outputs[item.buffer].reshape(-1)[item.extents[0].at : item.extents[-1].end] for item in expectations]


def _blocks(first: NDArray[Any], second: NDArray[Any]) -> Iterator[tuple[NDArray[Any], NDArray[Any]]]:
    return ((first[start : start + _BLOCK], second[start : start + _BLOCK]) for start in range(0, first.size, _BLOCK))


def _differing(got: Sequence[Bytes], expected: Sequence[Bytes]) -> int:
    pairs = (pair for ranges in zip(got, expected, strict=True) for pair in _blocks(*ranges))
    return sum(int(np.count_nonzero(ours != theirs)) for ours, theirs in pairs)


def relative_error(got: Bytes, expected: Bytes, scalar: str) -> float:
    """Return the error's root mean square as a share of that of the expected numbers, or the worst outlier's error.

    Other types count as 32-bit words in any order, since a selection such as top-k promises none. Their error is the
    share of the words that have no equal.
    """
    dtype = np.dtype(FLOAT_TYPES.get(scalar, "<u4"))
    ours, theirs = (content[: content.size - content.size % dtype.itemsize].view(dtype) for content in (got, expected))
    if scalar not in FLOAT_TYPES:
        (values, counts), (others, other_counts) = (np.unique(words, return_counts=True) for words in (ours, theirs))
        _, here, there = np.intersect1d(values, others, assume_unique=True, return_indices=True)
        return 1 - float(np.minimum(counts[here], other_counts[there]).sum()) / max(ours.size, 1)
    error = scale = worst = 0.0
    with np.errstate(all="ignore"):
        for mine, truth in _blocks(ours, theirs):
            finite = np.isfinite(truth)
            if (np.isinf(truth) & (mine != truth)).any():
                return math.inf
            error += float(np.square(mine[finite].astype("f8") - truth[finite]).sum())
            scale += float(np.square(truth[finite].astype("f8")).sum())
        if not (error and scale and math.isfinite(error)):
            return math.inf if error else 0.0
        usual = math.sqrt(scale / theirs.size)
        for mine, truth in _blocks(ours, theirs):
            shares = np.abs(mine.astype("f8") - truth) / np.maximum(np.abs(truth.astype("f8")), usual)
            worst = max(worst, float(shares.max(initial=0, where=np.isfinite(truth))))
    return max(math.sqrt(error / scale), worst if worst > _OUTLIER else 0)
