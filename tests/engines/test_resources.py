"""The `vulkan` engine binds, addresses and moves memory in all the ways that plans can ask for."""

import numpy as np
import pytest

from tests.engines.work import MODULES, affine, bits, held, step, work
from tests.fixtures.skips import skip_here
from vkfarm.model.plan import Binding, Buffer, Copy, Extent, FileRange, Fill, Location, Sampler
from vkfarm.model.record import digest
from vkfarm_worker.engines.interface import EngineError
from vkfarm_worker.engines.kp.limits import refusal

COUNT = """
layout(local_size_x = 1) in;
layout(binding = 0) buffer Y { uint y[]; };
void main() { y[gl_GlobalInvocationID.x] += 1; }"""


def test_sets_arrays_and_two_ranges_of_one_buffer(vulkan):
    source = """
    layout(local_size_x = 1) in;
    layout(set = 0, binding = 1) readonly buffer X { uint x[]; } terms[2];
    layout(set = 2, binding = 0) buffer Y { uint y[]; };
    void main() { y[0] = 1000 * terms[0].x[0] + terms[1].x[0]; y[1] = y.length(); }"""
    bindings = (
        Binding(binding=1, buffer="all", offset=256, size=4),
        Binding(binding=1, element=1, buffer="all", offset=512, size=4),
        Binding(set=2, binding=0, buffer="all", size=12),
    )
    job = work([held("all", np.arange(200, dtype="u4"), "output")], step(source, bindings=bindings))
    assert job.outputs(vulkan)["all"][:3].tolist() == [64128, 3, 2]
    assert "set 0" in refusal(job.plan)


def test_texel_buffers_normalised_images_and_samplers(vulkan):
    source = """
    layout(local_size_x = 1) in;
    layout(binding = 0) uniform textureBuffer bytes;
    layout(binding = 1) uniform texture2D image;
    layout(binding = 2) uniform sampler smooth_sampler;
    layout(binding = 3, r32f) writeonly uniform imageBuffer y;
    void main() {
        imageStore(y, 0, texelFetch(bytes, 1).gggg);
        imageStore(y, 1, textureLod(sampler2D(image, smooth_sampler), vec2(0.5), 0));
    }"""
    bindings = (
        Binding(binding=0, buffer="bytes", descriptor="uniform_texel_buffer", format="R8G8B8A8_UNORM"),
        Binding(binding=1, buffer="image", descriptor="sampled_image"),
        Binding(binding=2, buffer="", descriptor="sampler", sampler=Sampler(filters=(1, 1))),
        Binding(binding=3, buffer="y", descriptor="storage_texel_buffer", format="R32_SFLOAT"),
    )
    buffers = [
        held("bytes", np.array([0, 0, 0, 0, 0, 51, 0, 0], "u1")),
        held("image", np.array([[[0], [255]]], "u1"), kind="image", format="R8_UNORM"),
        held("y", np.zeros(2, "f4"), "output"),
    ]
    assert work(buffers, step(source, bindings=bindings)).outputs(vulkan)["y"] == pytest.approx([0.2, 0.5], abs=0.01)


def test_an_address_in_the_push_constants(vulkan):
    source = """
    #extension GL_EXT_buffer_reference : require
    layout(local_size_x = 1) in;
    layout(buffer_reference, buffer_reference_align = 4) buffer Word { uint value; };
    layout(push_constant) uniform P { uint value; Word target; };
    void main() { target.value = value; }"""
    addresses = ((8, Location(buffer="y", offset=8)),)
    write = step(source, target="vulkan1.2", push_constants=bits("IIQ", 7, 0, 0), addresses=addresses)
    job = work([held("y", np.zeros(4, "u4"), "output")], write, api_version=(1, 2))
    assert job.outputs(vulkan)["y"].tolist() == [0, 0, 7, 0]


def test_a_grid_that_an_earlier_pass_wrote(vulkan):
    buffers = [held("grid", np.array([2, 1, 1], "u4"), "scratch"), held("y", np.zeros(4, "u4"), "output")]
    job = work(buffers, step(COUNT, "grid"), step(COUNT, "y", indirect=Location(buffer="grid")))
    assert job.outputs(vulkan)["y"].tolist() == [1, 1, 1, 0]


def test_an_entry_point_with_another_name(vulkan):
    count = step(COUNT, "y")
    renamed = MODULES[count.spirv].replace(b"main\0", b"work\0")
    MODULES[digest(renamed)] = renamed
    count = count.model_copy(update={"spirv": digest(renamed), "entry": "work"})
    assert work([held("y", np.zeros(1, "u4"), "output")], count).outputs(vulkan)["y"][0] == 1


def test_fills_and_copies_keep_their_places_among_the_passes(vulkan):
    transfers = (
        Fill(before=0, target=Location(buffer="x", offset=4), size=4, word=40),
        Copy(before=1, source=Location(buffer="x"), target=Location(buffer="y", offset=4), regions=((4, 4, 4),)),
    )
    buffers = [held("x", np.zeros(2, "u4"), "scratch"), held("y", np.zeros(3, "u4"), "output")]
    with work(buffers, step(COUNT, "x", groups=(2, 1, 1)), transfers=transfers).on(vulkan) as loaded:
        assert loaded.outputs()["y"].tolist() == [0, 0, 41]
        assert loaded.time(3) > 0


def test_stored_contents_come_from_their_file_and_return_before_each_repeat(vulkan, tmp_path):
    np.arange(10, dtype="u4").tofile(path := tmp_path / "contents")
    stored = (Extent(at=4, size=8, source=FileRange(path=str(path), offset=20, size=8)),)
    job = work([], step(COUNT, "y", groups=(4, 1, 1)))
    job = job.but(buffers=(Buffer(name="y", dtype="u32", shape=(4,), role="output", stored=stored),))
    with job.on(vulkan) as loaded:
        assert loaded.outputs()["y"].tolist() == [1, 6, 7, 1]
        loaded.time(5)
        assert loaded.outputs()["y"].tolist() == [2, 7, 8, 2]
    affine().outputs(vulkan)
    path.unlink()
    with pytest.raises(EngineError, match="cannot read contents"):
        job.outputs(vulkan)


@pytest.mark.parametrize("words", [3, 4, 12, 29])
def test_a_source_that_is_shorter_than_its_extent_is_repeated(vulkan, tmp_path, words):
    np.arange(10, dtype="u4").tofile(path := tmp_path / "contents")
    stored = (Extent(at=4, size=4 * words, source=FileRange(path=str(path), offset=20, size=12)),)
    job = work([], step(COUNT, "y", groups=(1, 1, 1)))
    job = job.but(buffers=(Buffer(name="y", dtype="u32", shape=(words + 2,), role="output", stored=stored),))
    assert job.outputs(vulkan)["y"].tolist() == [1, *([5, 6, 7] * 10)[:words], 0]


def test_a_misaligned_range_is_refused(vulkan):
    count = step(COUNT, bindings=(Binding(binding=0, buffer="y", offset=1),))
    assert "not a multiple" in vulkan.refusal(work([held("y", np.zeros(4, "u4"))], count).plan)


def test_features_by_number_and_a_pipeline_with_its_own_robustness(vulkan, device):
    if "VK_EXT_pipeline_robustness" not in device.pool.capabilities.extensions:
        skip_here(f"{device.pool.name} lacks VK_EXT_pipeline_robustness")
    job = affine()
    unguarded = job.plan.passes[0].model_copy(update={"robustness": (1, 1, 0)})
    changed = job.but(passes=(unguarded,), features=("1000059000:0", "1000068001:0"))
    changed = changed.but(extensions=("VK_EXT_pipeline_robustness",), queue_family=0)
    np.testing.assert_equal(changed.outputs(vulkan), job.outputs(vulkan))
