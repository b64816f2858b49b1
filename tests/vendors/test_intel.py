"""These tests cover what is particular to Intel: subgroups narrower than they say, and chips that share a name."""

import struct
import subprocess
import sys

import pytest

from tests.kernels.checking import KERNELS, planning
from vkfarm.git.tree import FolderTree
from vkfarm.model.device import Capabilities, Pool
from vkfarm.model.run import Selection
from vkfarm.planning.inputs import RunInputs
from vkfarm.planning.prepare import prepare
from vkfarm_worker.devices.environment import probe_environment
from vkfarm_worker.devices.pipeline_stats import pipeline_stats
from vkfarm_worker.engines.intel_units import units_in_topology

SHADER = """#version 450
#extension GL_KHR_shader_subgroup_basic : require
layout(local_size_x = 64) in;
layout(binding = 0) buffer Y {{ uint y[]; }};
void main() {{ y[gl_LocalInvocationIndex] = {value}; }}
"""
MANIFEST = """[kernels.k]
shader = "k.comp"
buffers = [{ name = "y", dtype = "u32", shape = [64], output = true }]
groups = [1]
cases = [{ N = 1 }]
"""


def test_vmt_s_subgroups_are_as_wide_as_it_is_told_only_because_it_asks(compiler_for):
    device = compiler_for("dg2", recent=True)
    with planning() as planner:
        planned = planner.plan("vmt", "default", KERNELS["vmt"].cases[0], device.pool)
        assert planner.warnings == set()
    [step] = planned.plan.passes
    silent = step.model_copy(update={"full_subgroups": False, "subgroup_size": None})
    plans = [planned.plan, planned.plan.model_copy(update={"passes": (silent,)})]
    shipped, unasked = (answer["Max dispatch width"] for answer in pipeline_stats(device, plans, planned.modules))
    assert shipped == step.subgroup_size
    assert unasked < device.pool.capabilities.subgroup_size


@pytest.mark.parametrize(
    ("value", "keys", "is_warned"),
    [
        ("gl_SubgroupSize", "", True),
        ("gl_SubgroupSize", "full_subgroups = true", False),
        ("gl_SubgroupSize", "subgroup_size = 8", False),
        ("gl_SubgroupSize", 'target = "vulkan1.3"', False),
        ("gl_NumSubgroups", "", False),
    ],
)
def test_an_author_hears_of_the_trap_on_any_device(lavapipe, tmp_path, value, keys, is_warned):
    (tmp_path / "k.comp").write_text(SHADER.format(value=value))
    (tmp_path / "vkfarm.toml").write_text(MANIFEST + keys)
    with FolderTree(tmp_path) as tree:
        plan = prepare(RunInputs(None, tree), [lavapipe.pool], Selection(), kind="bench")
    assert plan.modules
    assert any(note.startswith("k.comp reads gl_SubgroupSize") for note in plan.notes) == is_warned


@pytest.mark.parametrize(("chip", "units"), [("9a49 5 16 0", "80"), ("9a49 6 16 0", "96")])
def test_i915_is_asked_for_the_execution_units(compiler_for, tmp_path, chip, units):
    card = tmp_path / "sys/bus/pci/devices/0000:00:02.0"
    (card / "drm/renderD128").mkdir(parents=True)
    (card / "driver").symlink_to("../../../bus/pci/drivers/i915")
    (tmp_path / "dev/dri").mkdir(parents=True)
    (tmp_path / "dev/dri/renderD128").touch()
    program = (
        f"from vkfarm_worker.engines.intel_units import *; print(execution_units('{card.name}', Path('{tmp_path}')))"
    )
    environment = probe_environment(compiler_for("dg2").environment | {"VKFARM_I915_CHIP": chip})
    assert subprocess.check_output([sys.executable, "-c", program], env=environment, text=True).strip() == units


def test_xe_s_topology_is_counted():
    def mask(tile, kind, bits):
        return struct.pack("HHI", tile, kind, 16) + bits.to_bytes(16, "little")

    graphics = mask(0, 1, 0x3FF) + mask(0, 2, 0xFFFFF) + mask(0, 3, 0xFF) + mask(0, 5, 0xFF)
    assert units_in_topology(graphics + mask(1, 1, 0) + mask(1, 2, 0)) == 160


def test_chips_of_one_name_and_two_sizes_are_two_pools():
    unsized, small, large = (
        Pool(vendor="Intel", name="Iris Xe", driver="anv 25.0.7", os="Linux", capabilities=Capabilities(units=units))
        for units in ("", "80 EUs", "96 EUs")
    )
    assert len({unsized.key, small.key, large.key}) == 3
    assert (small.label, small.matches("80 eus"), large.matches("80 eus")) == ("Iris Xe (80 EUs)", True, False)
