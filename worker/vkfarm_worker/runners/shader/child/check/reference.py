"""A reference holds an output's exact values, and works out how far rounding could move those that are in doubt."""

import math
from functools import cached_property

import numpy as np

from vkfarm.arrays.expression import Expression, places_of
from vkfarm.arrays.lazy import Array, lengths_of, pieces
from vkfarm.arrays.rounding import Bounded, Precision
from vkfarm.errors import InputError
from vkfarm.util.threads import spread
from vkfarm_worker.runners.shader.child.check.differences import Allowance, ErrorSummary, find, rms, summarise_errors
from vkfarm_worker.runners.shader.child.check.elements import Elements

CHEAP_WORK = 1e6
"""Up to this many element operations, some ten milliseconds, every element's error is worked out at once."""
THOROUGH_WORK = 3e8
"""Up to this many, that is done to count the elements of an output that is already known to be wrong."""
GROUP = 4096
"""Scattered elements are computed on the grid that covers them, in groups whose grid has at most this many."""
REMEMBERED = 16 << 20
"""The last output that was compared is kept if it has at most this many bytes."""


class Reference:
    def __init__(self, expression: Expression) -> None:
        self.expression = expression
        self.sample = expression.sample()
        self.values = values = expression.compute(self.sample).ravel()
        if undefined := find(values.size, lambda block: np.isnan(values[block])).count:
            raise InputError(
                f"the reference `{expression.text}` is NaN in {undefined:,} of {values.size:,} elements; "
                "give its inputs a `range` on which it is defined"
            )
        self.work = expression.work_for_each(self.sample) * values.size
        self._errors: dict[Precision, Array] = {}
        self._asked: dict[tuple[bytes, Precision], Bounded] = {}
        self._compared: tuple[object, ErrorSummary] | None = None

    @cached_property
    def scale(self) -> float:
        return rms(self.values)

    @cached_property
    def offsets(self) -> Array | slice:
        """Return where its values lie in the whole output."""
        if self.sample is None:
            return slice(None)
        return np.asarray(np.ravel_multi_index(np.ix_(*self.sample), self.expression.shape)).ravel()

    def errors(self, precision: Precision) -> Array:
        """Return the error that a right kernel may have in each of its values."""
        if precision not in self._errors:
            errors = np.empty(self.expression.shape if self.sample is None else lengths_of(self.sample))
            for piece in pieces(errors.shape):
                errors[piece] = self.expression.bounded(places_of(piece, self.sample), precision).errors
            self._errors[precision] = errors.ravel()
        return self._errors[precision]

    def compare(self, got: Elements, scale: float, allowance: Allowance) -> ErrorSummary:
        """Return how these elements differ from its values. Head's are often base's bit for bit, as is the answer."""
        if got.integers is not None or got.values.nbytes > REMEMBERED:
            return summarise_errors(got, self.values, scale, allowance)
        key = got.values.dtype, got.form, scale, allowance, got.values.tobytes()
        if self._compared is None or self._compared[0] != key:
            self._compared = key, summarise_errors(got, self.values, scale, allowance)
        return self._compared[1]

    def bounded_at(self, offsets: Array, precision: Precision) -> Bounded:
        """Return the values and errors at a few offsets in the whole output. Head often asks just what base did."""
        if (key := (offsets.tobytes(), precision)) not in self._asked:
            self._asked = {key: self._bounded_at(offsets, precision)}
        return self._asked[key]

    def _bounded_at(self, offsets: Array, precision: Precision) -> Bounded:
        found = [np.unique(axis, return_inverse=True) for axis in np.unravel_index(offsets, self.expression.shape)]
        if math.prod(len(indices) for indices, _ in found) > GROUP:
            halves = spread(lambda half: self._bounded_at(half, precision), np.array_split(offsets, 2))
            return Bounded(*map(np.concatenate, zip(*halves, strict=True)))
        block = self.expression.bounded(tuple(indices for indices, _ in found), precision)
        places = tuple(place for _, place in found)
        return Bounded(block.value[places], block.errors[places])
