"""This module draws a buffer's random contents. The seed is its name alone, so both sides get the same numbers."""

import math
import zlib

import numpy as np

from vkfarm.arrays import codecs
from vkfarm.arrays.lazy import BLOCK, Array
from vkfarm.errors import InputError
from vkfarm.model.encodings import ENCODINGS
from vkfarm.model.plan import Buffer, numpy_type
from vkfarm.util.threads import spread
from vkfarm_worker.runners.shader.messages import InputDraw

SMALL_INTEGERS = 100
"""Integers of over 8 bits that may be indices, counts or factors are drawn from within this of zero."""
BEYOND_HALF = 4098
"""This lies midway between two f16 numbers, and its square fits 32 bits many times."""
EDGE_SPACING = 256
"""About one element in this many is an edge value."""
EDGE_PLACES = 1 << 16
ZERO_RUN = 64
"""A buffer of 64 times this length has one aligned run of this many zeros, which is a whole block of a quantiser."""
FINITE_HALVES = 0xBFFF_BFFF_BFFF_BFFF
"""With the top bit of each exponent clear, any f16, bf16, f32 or f64 in a word lies within 2 of zero."""


def float_range(buffer: Buffer) -> tuple[float, float]:
    return buffer.range or (-1, 1)


def random_contents(buffer: Buffer, draw: InputDraw) -> Array:
    seed = zlib.crc32(buffer.name.encode())
    rng, placer = np.random.default_rng(seed), np.random.default_rng([seed, 1])
    array = np.empty(math.prod(buffer.shape), numpy_type(buffer.dtype))
    if array.dtype.kind == "f":
        _fill_floats(array, *float_range(buffer), seed, placer if draw.edges else None)
    elif buffer.range is None and buffer.name in draw.floats | draw.packed | draw.numbers:
        bits = array.view(f"<u{array.itemsize}")
        for start in range(0, array.size, BLOCK):
            part, halved = bits[start : start + BLOCK], array[start : start + BLOCK : 2]
            part[:] = rng.integers(0, np.iinfo(bits.dtype).max, part.size, bits.dtype, endpoint=True)
            if buffer.name in draw.numbers:  # With numbers of every length, a comparison goes both ways.
                halved >>= placer.integers(0, 8 * array.itemsize, halved.size, np.uint8).astype(array.dtype)
        limits = np.iinfo(array.dtype)
        _place_edges(array, placer, [0, 1, -1 if limits.min else 0], [limits.min + bool(limits.min), limits.max])
        if buffer.name in draw.floats:
            bits &= bits.dtype.type(FINITE_HALVES % 256**array.itemsize)
    else:
        least, most = _integer_range(buffer, array)
        array = rng.integers(least, most, array.size, array.dtype, endpoint=True)
        if draw.edges:
            common: list[float] = [0] if least <= 0 <= most else []
            if buffer.name in draw.converted and buffer.range is None:
                common += [BEYOND_HALF, -BEYOND_HALF if least else BEYOND_HALF]
            _place_edges(array, placer, common, [least, most])
    return array


def random_blocks(buffer: Buffer) -> Array:
    """Return the bytes of a buffer whose encoding has no encoder."""
    name = str(buffer.encoding)
    count = math.prod(buffer.shape) // ENCODINGS[name].elements
    return codecs.random_blocks(count, name, np.random.default_rng(zlib.crc32(buffer.name.encode())))


def _fill_floats(array: Array, low: float, high: float, seed: int, placer: np.random.Generator | None) -> None:
    def fill(start: int) -> None:
        rng = np.random.Generator(np.random.PCG64(seed).advance(start))  # Each number takes one step of the stream.
        array[start : start + BLOCK] = rng.uniform(low, high, min(BLOCK, array.size - start))

    spread(fill, range(0, array.size, BLOCK))
    if placer is None:
        return
    width = high - low
    tiny = [value for value in (width / 2**13, -width / 2**13) if low < value < high]
    common = [0.0, 0.0, -0.0 if low < 0 else 0.0] if low <= 0 < high else []
    # The top of the range is left out, since int(x * n) must stay under n.
    _place_edges(array, placer, common, [low, high - width / 2**10, *tiny])
    if array.size > 2:  # A loop that misses an end must not get away with missing a small number.
        array[[0, -1]] = low + width * placer.uniform(0.75, 0.95, 2)


def _place_edges(array: Array, placer: np.random.Generator, common: list[float], single: list[float]) -> None:
    """Scatter edge values over the array. The extremes appear once, since a tie for first place has no one answer."""
    if array.size < 16:
        return
    count = min(array.size // EDGE_SPACING + 1, EDGE_PLACES) if common else 0
    if common and array.size >= 64 * ZERO_RUN:
        start = ZERO_RUN * placer.integers(1, array.size // ZERO_RUN - 1)
        array[start : start + ZERO_RUN] = 0
    values = np.concatenate([np.resize(np.array(common, array.dtype), count), np.array(single, array.dtype)])
    array[placer.integers(1, array.size - 1, values.size)] = values


def _integer_range(buffer: Buffer, array: Array) -> tuple[int, int]:
    limits = np.iinfo(array.dtype)
    widest = 255 if array.itemsize == 1 else SMALL_INTEGERS
    low, high = buffer.range or (-widest, widest)
    least, most = max(math.ceil(low), limits.min), min(math.floor(high), limits.max)
    if least > most:
        raise InputError(f"the range of {buffer.name}, [{low:g}, {high:g}], holds no {buffer.dtype}")
    return least, most
