"""This module asks Linux for the number of an Intel GPU's execution units, which Vulkan does not give."""

import ctypes
import struct
import sys
from collections import defaultdict
from contextlib import suppress
from pathlib import Path

_I915_GETPARAM, _EU_TOTAL = 0xC0106446, 34
_XE_DEVICE_QUERY, _GT_TOPOLOGY = 0xC0286440, 5
_XE_QUERY = struct.Struct("QIIQ16x")
_XE_MASK = struct.Struct("HHI")
_GEOMETRY_SUBSLICES, _COMPUTE_SUBSLICES, _UNITS, _SIMD16_UNITS = 1, 2, 4, 5


def execution_units(slot: str, root: Path = Path("/")) -> int:
    """Return the number for the card at this PCI address, or 0 if it cannot be had."""
    card = root / "sys/bus/pci/devices" / slot
    with suppress(OSError, StopIteration, KeyError):
        ask = {"i915": _ask_i915, "xe": _ask_xe}[(card / "driver").readlink().name]
        with (root / "dev/dri" / next(card.glob("drm/renderD*")).name).open("rb", buffering=0) as node:
            return ask(node.fileno())
    return 0


def units_in_topology(topology: bytes) -> int:
    """Count the units in xe's answer: for each tile, masks of its subslices and of the units in one subslice."""
    masks: defaultdict[int, defaultdict[int, int]] = defaultdict(lambda: defaultdict(int))
    while topology:
        tile, kind, length = _XE_MASK.unpack_from(topology)
        topology = topology[_XE_MASK.size :]
        masks[tile][kind], topology = int.from_bytes(topology[:length], "little"), topology[length:]
    return sum(
        (of_tile[_GEOMETRY_SUBSLICES] | of_tile[_COMPUTE_SUBSLICES]).bit_count()
        * (of_tile[_UNITS] | of_tile[_SIMD16_UNITS]).bit_count()
        for of_tile in masks.values()
    )


def _ask_i915(node: int) -> int:
    units = ctypes.c_int()
    _ioctl(node, _I915_GETPARAM, struct.pack("iP", _EU_TOTAL, ctypes.addressof(units)))
    return units.value


def _ask_xe(node: int) -> int:
    _, _, size, _ = _XE_QUERY.unpack(_ioctl(node, _XE_DEVICE_QUERY, _XE_QUERY.pack(0, _GT_TOPOLOGY, 0, 0)))
    topology = ctypes.create_string_buffer(size)
    _ioctl(node, _XE_DEVICE_QUERY, _XE_QUERY.pack(0, _GT_TOPOLOGY, size, ctypes.addressof(topology)))
    return units_in_topology(topology.raw)


def _ioctl(node: int, request: int, argument: bytes) -> bytes:
    assert sys.platform == "linux"
    import fcntl

    return fcntl.ioctl(node, request, argument)
