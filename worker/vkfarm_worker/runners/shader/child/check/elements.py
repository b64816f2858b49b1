"""This module turns an output's bytes into the numbers that are compared."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from vkfarm.arrays.lazy import Array
from vkfarm.arrays.rounding import FORMATS, FloatFormat
from vkfarm.model.fields import BufferField
from vkfarm.model.plan import Buffer
from vkfarm.spirv.binary import scalar_size


@dataclass(frozen=True)
class Elements:
    values: Array
    """The array is flat."""
    form: FloatFormat | None
    """The floats among them were stored in this format. It is None if all are integers."""
    integers: Array | None = None
    """Where floats and integers are mixed, this marks the integers."""

    def __getitem__(self, where: slice | Array) -> "Elements":
        return Elements(self.values[where], self.form, None if self.integers is None else self.integers[where])

    @property
    def is_integer(self) -> Array:
        return np.broadcast_to(self.form is None if self.integers is None else self.integers, self.values.shape)

    @property
    def floats(self) -> Array:
        return self.values if self.integers is None else self.values[~self.integers]

    def text(self, offset: int, value: object = None) -> str:
        """Return an element, or another value in its place, as its own type would print it."""
        number = np.asarray(self.values[offset] if value is None else value)
        with np.errstate(all="ignore"):
            if self.integers is not None:
                whole = self.integers[offset] and float(number).is_integer()
                return str(number.astype(np.int64 if whole else np.float32)[()])
            alike = (number.dtype.kind == "f") == (self.form is not None)
            return str((number.astype(self.values.dtype) if alike else number)[()])


def decode(buffer: Buffer, stored: Array, fields: Sequence[BufferField]) -> Elements:
    """Return an output's elements. Where the shader declares both floats and integers, each has the shader's type."""
    flat = stored.reshape(-1)
    kinds = {"f" if field.scalar.startswith(("f", "bf")) else "i" for field in fields}
    own = [field for field in fields if field.scalar.startswith("f") and scalar_size(field.scalar) == flat.itemsize]
    if len(kinds) < 2 or not own or flat.itemsize not in (2, 4):
        return Elements(flat, FORMATS.get(buffer.encoding or buffer.dtype))
    size = flat.itemsize
    with np.errstate(all="ignore"):
        values = flat.view(f"<u{size}").astype(np.float64)
        integers = np.ones(flat.size, bool)
        for field in fields:
            if scalar_size(field.scalar) == size:
                where = _byte_offsets(field, flat.nbytes) // size
                values[where] = flat[where].view(f"<{field.scalar[0].replace('b', 'u')}{size}")
                integers[where] = field not in own
    return Elements(values, FORMATS[own[0].scalar], integers)


def _byte_offsets(field: BufferField, end: int) -> Array:
    offsets = np.array([field.offset])
    for length, stride in zip(field.shape, field.strides, strict=True):
        offsets = np.add.outer(offsets, np.arange(length or -(-end // stride)) * stride).ravel()
        offsets = offsets[offsets < end]
    return offsets[offsets < end]
