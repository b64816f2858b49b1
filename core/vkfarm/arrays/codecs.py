"""Numbers are converted to and from the bytes of an encoding here. The bytes have a row for each block."""

from typing import Any

import numpy as np

from vkfarm.arrays.lazy import Array
from vkfarm.model.encodings import ENCODINGS

_SMALL_FLOATS = {"bf16": "bfloat16", "f8e4m3": "float8_e4m3fn", "f8e5m2": "float8_e5m2"}
_TRIAL_BLOCKS = 256
_SPREAD = 0.5
"""The values of random blocks have about this standard deviation, as those of other random buffers do."""


def encode(values: Array, name: str) -> Array:
    """Return the nearest numbers that the encoding holds."""
    rows = np.ascontiguousarray(values, np.float32).reshape(-1, ENCODINGS[name].elements)
    with np.errstate(all="ignore"):
        if name in _SMALL_FLOATS:
            return rows.astype(_small_float(name)).view(np.uint8)
        import gguf

        return gguf.quantize(rows, gguf.GGMLQuantizationType[name.upper()])


def decode(blocks: Array, name: str) -> Array:
    with np.errstate(all="ignore"):
        if name in _SMALL_FLOATS:
            return np.asarray(np.ascontiguousarray(blocks).view(_small_float(name)), np.float32)
        import gguf

        return gguf.dequantize(blocks, gguf.GGMLQuantizationType[name.upper()])


def random_blocks(count: int, name: str, rng: np.random.Generator) -> Array:
    """Return blocks of random bits, with scales that centre their values on zero and keep them near one."""
    encoding = ENCODINGS[name]
    trial = rng.integers(0, 256, (_TRIAL_BLOCKS, encoding.size), np.uint8)

    def values(*scales: float) -> Array:
        return decode(_with_scales(trial, encoding.scales, np.array([scales])), name)

    ratios = (1.0, -values(1, 0).mean() / values(0, 1).mean()) if len(encoding.scales) == 2 else (1.0,)
    scales = np.array(ratios) * _SPREAD / values(*ratios).std() * rng.uniform(0.6, 1.4, (count, 1))
    return _with_scales(rng.integers(0, 256, (count, encoding.size), np.uint8), encoding.scales, scales)


def _with_scales(blocks: Array, offsets: tuple[int, ...], scales: Array) -> Array:
    for column, offset in enumerate(offsets):
        blocks[:, offset : offset + 2] = scales[:, [column]].astype("<f2").view(np.uint8)
    return blocks


def _small_float(name: str) -> Any:
    import ml_dtypes

    return getattr(ml_dtypes, _SMALL_FLOATS[name])
