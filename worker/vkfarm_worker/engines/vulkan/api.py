"""This module loads Vulkan, and makes calls into it that raise on failure.

Structures come from the `vulkan` package's constructors. These copy a nested structure, or a list of them, without
keeping alive what it points to, so such a structure stays in a variable until the call has returned.
"""

import ctypes
import importlib
from typing import Any

from vkfarm.errors import UnavailableError
from vkfarm.settings import Settings
from vkfarm_worker.engines.interface import EngineError, VulkanCallError

Handle = Any
Struct = Any


def _load() -> Any:
    loader = Settings.read().vulkan_loader
    try:
        if loader is not None:
            # The package and kp ask for the loader by its bare name, and get the copy that is already loaded.
            ctypes.CDLL(str(loader))
        return importlib.import_module("vulkan")
    except OSError as error:
        raise UnavailableError(f"cannot load the Vulkan loader: {error}") from None


vk = _load()
ffi = vk.ffi
lib = vk.lib
NULL = ffi.NULL


def call(function: Any, *arguments: Any) -> None:
    """Call a command, given by its name or by `extension`. Structures are passed by address."""
    name, pointer = (function, getattr(lib, function)) if isinstance(function, str) else function
    result = pointer(*map(_by_address, arguments))
    if result is not None and result < 0:
        raise VulkanCallError(name, ffi.string(ffi.cast("VkResult", result)))


def fetch(kind: str, function: Any, *arguments: Any) -> Any:
    """Call a command whose last parameter receives one value of type `kind`."""
    value = ffi.new(f"{kind} *")
    call(function, *arguments, value)
    return value[0]


def listing(kind: str, function: Any, *arguments: Any) -> Any:
    """Call a command that gives a count and then an array. The items live only as long as the array."""
    count = ffi.new("uint32_t *")
    call(function, *arguments, count, NULL)
    items = ffi.new(f"{kind}[]", count[0])
    if "sType" in dict(getattr(ffi.typeof(kind), "fields", None) or ()):
        for item in items:
            item.sType = structure_type(kind)
    call(function, *arguments, count, items)
    return items


def extension(instance: Handle, name: str) -> tuple[str, Any]:
    """Return an extension's command, which the loader does not export."""
    pointer = lib.vkGetInstanceProcAddr(instance, name.encode())
    if pointer == NULL:
        raise EngineError(f"the driver has no {name}")
    return name, ffi.cast(f"PFN_{name}", pointer)


def structure_type(kind: str) -> int:
    return int(getattr(vk, kind)().sType)


def text(characters: Any) -> str:
    return bytes(ffi.string(characters)).decode(errors="replace")


def _by_address(value: Any) -> Any:
    is_struct = isinstance(value, ffi.CData) and ffi.typeof(value).kind in ("struct", "union")
    return ffi.addressof(value) if is_struct else value
