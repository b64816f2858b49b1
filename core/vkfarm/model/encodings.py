"""An encoding stores numbers in a form that NumPy has no type for. Expressions see its values as f32."""

from typing import NamedTuple


class Encoding(NamedTuple):
    elements: int
    """A block holds this many numbers."""
    size: int
    """A block takes this many bytes."""
    scales: tuple[int, ...] = ()
    """Where values cannot be encoded, blocks are random but for an f16 scale, and any minimum, at these offsets."""


ENCODINGS = {
    "bf16": Encoding(1, 2),
    "f8e4m3": Encoding(1, 1),
    "f8e5m2": Encoding(1, 1),
    "q4_0": Encoding(32, 18),
    "q4_1": Encoding(32, 20),
    "q5_0": Encoding(32, 22),
    "q5_1": Encoding(32, 24),
    "q8_0": Encoding(32, 34),
    "mxfp4": Encoding(32, 17),
    "tq1_0": Encoding(256, 54),
    "tq2_0": Encoding(256, 66),
    "q2_K": Encoding(256, 84, (80, 82)),
    "q3_K": Encoding(256, 110, (108,)),
    "q4_K": Encoding(256, 144, (0, 2)),
    "q5_K": Encoding(256, 176, (0, 2)),
    "q6_K": Encoding(256, 210, (208,)),
    "iq1_s": Encoding(256, 50, (0,)),
    "iq2_xxs": Encoding(256, 66, (0,)),
    "iq2_xs": Encoding(256, 74, (0,)),
    "iq2_s": Encoding(256, 82, (0,)),
    "iq3_xxs": Encoding(256, 98, (0,)),
    "iq3_s": Encoding(256, 110, (0,)),
    "iq4_nl": Encoding(32, 18, (0,)),
    "iq4_xs": Encoding(256, 136, (0,)),
}
"""These are the small floats, and ggml's block types under ggml's names."""
