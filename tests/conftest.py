"""Every test gets the downloaded programs, a home of its own, and the fixtures in `tests/fixtures`."""

import os
import tempfile
from pathlib import Path

import pytest

from vkfarm_cli.toolchain.programs import PROGRAMS
from vkfarm_cli.toolchain.provision import provide

pytest.register_assert_rewrite("tests.fixtures")  # They import each other.
pytest_plugins = [f"tests.fixtures.{path.stem}" for path in sorted(Path(__file__).parent.glob("fixtures/[!_]*.py"))]

PROGRAM_SETTINGS = {"VKFARM_CACHE", "VKFARM_CONDA_CHANNEL", "VKFARM_SWIFTSHADER"}
PROGRAM_SETTINGS |= {program.variable for program in PROGRAMS.values()}


def pytest_configure(config):
    """This hook runs before collection, so that a module can skip or parametrise by what is installed."""
    for name in [name for name in os.environ if name.startswith("VKFARM_") and name not in PROGRAM_SETTINGS]:
        del os.environ[name]  # A developer's own farm must stay out of the tests' reach.
    home = tempfile.TemporaryDirectory(prefix="vkfarm-home-")
    config.add_cleanup(home.cleanup)
    os.environ["VKFARM_HOME"] = home.name
    provide("glslc", "vulkan", "lavapipe", "kp", "recorder", "validation")
