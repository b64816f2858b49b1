"""The formats of the images and texel buffers that can be replayed, by their numbers in Vulkan."""

from collections.abc import Iterator
from typing import NamedTuple


class TexelFormat(NamedTuple):
    name: str
    size: int


_SMALL = ("UNORM", "SNORM", "USCALED", "SSCALED", "UINT", "SINT")
_FAMILIES = (
    (9, 8, ("R", "RG", "RGB", "BGR", "RGBA", "BGRA"), (*_SMALL, "SRGB")),
    (70, 16, ("R", "RG", "RGB", "RGBA"), (*_SMALL, "SFLOAT")),
    (98, 32, ("R", "RG", "RGB", "RGBA"), ("UINT", "SINT", "SFLOAT")),
)
"""Vulkan numbers each family from its first format, by channels and then by the kind of number."""


def _plain_formats() -> Iterator[tuple[int, TexelFormat]]:
    for first, bits, layouts, kinds in _FAMILIES:
        for row, channels in enumerate(layouts):
            for column, kind in enumerate(kinds):
                name = "".join(f"{channel}{bits}" for channel in channels)
                yield first + row * len(kinds) + column, TexelFormat(f"{name}_{kind}", len(channels) * bits // 8)


TEXEL_FORMATS = dict(_plain_formats()) | {
    64: TexelFormat("A2B10G10R10_UNORM_PACK32", 4),
    122: TexelFormat("B10G11R11_UFLOAT_PACK32", 4),
}
