"""This module imports kp from the folder that `VKFARM_KP` names."""

import importlib.util
import sys
from importlib.machinery import PathFinder
from types import ModuleType

from vkfarm.errors import UnavailableError
from vkfarm.settings import Settings


def load_kp() -> ModuleType | None:
    """Return kp, or None where no setting names it. Load the Vulkan loader first, so that kp shares it."""
    folder = Settings.read().kp
    if folder is None:
        return None
    if "kp" not in sys.modules:
        spec = PathFinder.find_spec("kp", [str(folder)])
        if spec is None or spec.loader is None:
            raise UnavailableError(f"VKFARM_KP: {folder} holds no kp module for this Python")
        try:
            module = importlib.util.module_from_spec(spec)
            spec.loader.exec_module(module)
        except ImportError as error:
            raise UnavailableError(f"VKFARM_KP: cannot load kp: {error}") from None
        sys.modules["kp"] = module
    return sys.modules["kp"]
