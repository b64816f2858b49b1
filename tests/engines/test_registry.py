"""The tables that come from Khronos's registry are current, and decide what a module needs."""

import struct

import pytest

from tests.engines.work import MODULES, affine
from vkfarm.errors import VkfarmError
from vkfarm.shaders.modules import Module
from vkfarm.spirv.generate_registry import generate, render
from vkfarm.spirv.registry import PATH, registry


def declaring(capability):
    """Return a module with one more OpCapability after its header."""
    code = MODULES[affine().plan.passes[0].spirv]
    return Module("kernel.spv", code[:20] + struct.pack("<II", 2 << 16 | 17, capability) + code[20:])


def test_the_checked_in_tables_are_what_the_generator_writes():
    assert PATH.read_text(encoding="utf-8") == render(generate()), "run python -m vkfarm.spirv.generate_registry"


def test_the_engine_can_enable_every_feature_that_a_capability_needs():
    needed = {capability.feature for capability in registry().capabilities.values()} - {""}
    assert needed <= {feature for structure in registry().structures for feature in structure.features}


@pytest.mark.parametrize(
    ("capability", "names"),
    [
        (50, set()),  # ImageQuery, which every device has
        (9, {"shaderFloat16"}),
        (5055, {"shaderSubgroupClock", "VK_KHR_shader_clock"}),
        (5357, {"VK_NV_cooperative_matrix"}),  # Its feature has the same name as the KHR extension's.
        (5613, {"shaderBufferFloat64AtomicMinMax"}),
    ],
)
def test_a_capability_needs_its_feature_or_extension(capability, names):
    assert declaring(capability).needs.names == names


@pytest.mark.parametrize("capability", [6, 60000], ids=["OpenCL's", "unassigned"])
def test_an_unknown_capability_is_refused(capability):
    with pytest.raises(
        VkfarmError, match=rf"kernel\.spv: .*SPIR-V capability {capability}, which Vulkan does not allow"
    ):
        declaring(capability)
