"""These tests check what only the `vulkan` engine can do. All of it runs under the validation layer."""

import os
import re
import time
from contextlib import ExitStack, closing
from itertools import cycle
from pathlib import Path
from unittest import mock

import numpy as np
import pytest

from tests.engines.work import MODULES, affine, affine_step, bits, counting, held, spin, step, work
from tests.fixtures.skips import skip_here
from vkfarm.model.plan import Binding, Buffer, Plan, numpy_type
from vkfarm_worker.engines.interface import UnsupportedPlanError
from vkfarm_worker.engines.selection import Engines

NEWER_THAN_THE_VALIDATION_LAYER = ("shaderUntypedPointers",)  # The pinned layer, 1.4.313, predates it.


def needs(device, *features):
    """lavapipe has every feature tested here, so only other devices may skip."""
    if device.pool.vendor != "Mesa" and not set(features) <= set(device.pool.capabilities.features):
        skip_here(f"{device.pool.name} lacks one of {features}")
    return tuple(sorted(features))


def test_uniform_buffers_gaps_and_wide_constants(vulkan, device):
    source = """
    #extension GL_EXT_shader_explicit_arithmetic_types_int64 : require
    layout(local_size_x = 1) in;
    layout(constant_id = 3) const bool NEGATE = false;
    layout(constant_id = 7) const int64_t BIG = 0;
    layout(binding = 2) uniform U { int add; };
    layout(binding = 5) buffer Y { int64_t y; };
    void main() { y = (NEGATE ? -BIG : BIG) + add; }"""
    bindings = (Binding(binding=2, buffer="u", descriptor="uniform_buffer"), Binding(binding=5, buffer="y"))
    job = work(
        [held("u", np.array([9], "i4"), kind="uniform"), held("y", np.zeros(1, "i8"), "output")],
        step(source, bindings=bindings, spec_constants=((3, bits("I", 1)), (7, bits("q", 2**40)))),
        features=needs(device, "shaderInt64"),
    )
    assert job.outputs(vulkan)["y"][0] == 9 - 2**40


def test_vulkan_1_4_is_declared_only_for_a_plan_that_asks(lavapipe, validation, monkeypatch):
    """NVIDIA compiles other code for 1.4 than for kp's 1.1, and the engines must agree."""
    from vkfarm_worker.engines.vulkan.api import vk

    declared, describe = [], vk.VkApplicationInfo
    monkeypatch.setattr(vk, "VkApplicationInfo", lambda **info: declared.append(info["apiVersion"]) or describe(**info))
    watched = validation.watch(lavapipe)
    with mock.patch.dict(os.environ, watched.environment), closing(Engines(watched)) as engines:
        usual = affine().outputs(engines.vulkan)
        assert declared == [vk.VK_MAKE_VERSION(1, 3, 0)]
        for _ in range(2):
            np.testing.assert_equal(affine().but(api_version=(1, 4)).outputs(engines.vulkan), usual)
        assert declared[1:] == [vk.VK_MAKE_VERSION(1, 4, 0)]
    assert validation.messages() == ""


def test_a_uniform_buffer(vulkan):
    source = """
    layout(local_size_x = 1) in;
    layout(binding = 0) uniform U { vec4 v; float w; };
    layout(binding = 1) buffer Y { float y; };
    void main() { y = v.z * w; }"""
    buffers = [held("u", np.arange(5, dtype="f4"), kind="uniform"), held("y", np.zeros(1, "f4"), "output")]
    assert work(buffers, step(source, ("u", "uniform_buffer"), "y")).outputs(vulkan)["y"][0] == 8


def test_narrow_types(vulkan, device):
    source = """
    #extension GL_EXT_shader_explicit_arithmetic_types : require
    layout(local_size_x = 7) in;
    layout(binding = 0) buffer X { int8_t x[]; };
    layout(binding = 1) buffer Y { float16_t y[]; };
    void main() { uint i = gl_GlobalInvocationID.x; y[i] = float16_t(x[i] * x[i] * x[i]) * 0.5hf; }"""
    x = np.arange(-3, 4, dtype="i1")
    features = needs(device, "shaderFloat16", "shaderInt8", "storageBuffer8BitAccess", "storageBuffer16BitAccess")
    job = work([held("x", x), held("y", np.zeros(7, "f2"), "output")], step(source, "x", "y"), features=features)
    job = job.but(api_version=(1, 2))
    np.testing.assert_array_equal(job.outputs(vulkan)["y"], (x**3 / 2).astype("f2"), strict=True)


def test_integer_dot_product(vulkan, device):
    source = """
    #extension GL_EXT_integer_dot_product : require
    layout(local_size_x = 1) in;
    layout(binding = 0) buffer X { int a; int b; };
    layout(binding = 1) buffer Y { int y; };
    void main() { y = dotPacked4x8EXT(a, b); }"""
    x = np.array([[1, -2, 3, -128], [5, 6, -7, 127]], "i1")
    job = work(
        [held("x", x), held("y", np.zeros(1, "i4"), "output")],
        step(source, "x", "y", target="vulkan1.3"),
        features=needs(device, "shaderIntegerDotProduct"),
        api_version=(1, 3),
    )
    assert job.outputs(vulkan)["y"][0] == 5 - 12 - 21 - 128 * 127


def matrix_product(capabilities):
    shape = next(shape for shape in capabilities.cooperative_matrices if shape.endswith(":f16,f16,f32,f32"))
    m, n, k = map(int, shape.split(":")[0].split("x"))
    source = f"""
    #extension GL_KHR_cooperative_matrix : require
    #extension GL_KHR_memory_scope_semantics : require
    #extension GL_EXT_shader_explicit_arithmetic_types_float16 : require
    layout(local_size_x = {capabilities.subgroup_size}) in;
    layout(binding = 0) buffer A {{ float16_t a[]; }};
    layout(binding = 1) buffer B {{ float16_t b[]; }};
    layout(binding = 2) buffer C {{ float c[]; }};
    #define SUM coopmat<float, gl_ScopeSubgroup, {m}, {n}, gl_MatrixUseAccumulator>
    void main() {{
        coopmat<float16_t, gl_ScopeSubgroup, {m}, {k}, gl_MatrixUseA> left;
        coopmat<float16_t, gl_ScopeSubgroup, {k}, {n}, gl_MatrixUseB> right;
        coopMatLoad(left, a, 0, {k}, gl_CooperativeMatrixLayoutRowMajor);
        coopMatLoad(right, b, 0, {n}, gl_CooperativeMatrixLayoutRowMajor);
        coopMatStore(coopMatMulAdd(left, right, SUM(0)), c, 0, {n}, gl_CooperativeMatrixLayoutRowMajor);
    }}"""
    random = np.random.default_rng(0)
    a, b = (random.integers(-4, 5, size).astype("f2") for size in ((m, k), (k, n)))
    return work(
        [held("a", a), held("b", b), held("c", np.zeros((m, n), "f4"), "output")],
        step(source, "a", "b", "c", target="vulkan1.3", full_subgroups=True),
        features=("cooperativeMatrix", "shaderFloat16", "storageBuffer16BitAccess", "vulkanMemoryModel"),
        api_version=(1, 3),
    )


def test_cooperative_matrices(vulkan, device):
    needs(device, "cooperativeMatrix")
    job = matrix_product(device.pool.capabilities)
    np.testing.assert_array_equal(job.outputs(vulkan)["c"], job.contents["a"] @ job.contents["b"])


def test_required_and_full_subgroups(vulkan, device):
    source = """
    #extension GL_KHR_shader_subgroup_arithmetic : require
    layout(local_size_x = 128) in;
    layout(binding = 0) buffer Y { uint y[]; };
    void main() { y[gl_GlobalInvocationID.x] = subgroupAdd(1); }"""
    needs(device, "subgroupSizeControl")
    buffers = [held("y", np.zeros(128, "u4"), "output")]
    for size in device.pool.capabilities.subgroup_sizes:
        job = work(buffers, step(source, "y", subgroup_size=size, full_subgroups=True))
        assert set(job.outputs(vulkan)["y"]) == {size}
    assert vulkan.refusal(work(buffers, step(source, "y", subgroup_size=3)).plan) == "the device lacks subgroups of 3"


def test_robust_access_keeps_a_stray_read_from_the_next_buffer(vulkan, device):
    buffers = [
        held("x", np.zeros(64, "f4")),
        held("next", np.ones(4096, "f4")),
        held("y", np.ones(4096, "f4"), "output"),
    ]
    job = work(buffers, affine_step("x", "y", 4096), features=("robustBufferAccess",))
    assert set(job.outputs(vulkan)["y"]) == {-0.5}


def test_every_feature_that_discovery_lists_can_be_enabled(vulkan, engines, device):
    features = device.pool.capabilities.features
    assert affine().but(features=features).outputs(engines.vulkan)["y"][3] == 5.5
    validated = tuple(name for name in features if name not in NEWER_THAN_THE_VALIDATION_LAYER)
    assert affine().but(features=validated).outputs(vulkan)["y"][3] == 5.5


@pytest.mark.parametrize(
    ("change", "named"),
    [
        ({"features": ("shaderTelepathy",)}, "shaderTelepathy"),
        ({"extensions": ("VK_EXT_telepathy",)}, "VK_EXT_telepathy"),
        ({"api_version": (1, 9)}, "Vulkan 1.9"),
    ],
)
def test_what_the_device_lacks_is_named(vulkan, change, named):
    with pytest.raises(UnsupportedPlanError, match=f"the device lacks {named}"):
        affine().but(**change).outputs(vulkan)


@pytest.mark.parametrize("cache", ["warm", "cold"])
def test_zeroed_buffers_are_cleared_before_every_repeat(vulkan, cache):
    source = """
    layout(local_size_x = 1) in;
    layout(binding = 0) buffer Z { uint z; };
    layout(binding = 1) buffer S { uint total; };
    void main() { z += 1; total += z; }"""
    buffers = [held("z", np.array([99], "u4"), "output", zeroed=True), held("s", np.zeros(1, "u4"), "output")]
    with work(buffers, step(source, "z", "s"), cache=cache).on(vulkan) as loaded:
        loaded.time(2)
        assert {name: value[0] for name, value in loaded.outputs().items()} == {"z": 1, "s": 3}


@pytest.mark.parametrize("cache", ["warm", "cold"])
def test_an_output_that_is_updated_in_place_starts_every_repeat_from_its_contents(vulkan, cache):
    with counting(False, True, start=7, value="7").but(cache=cache).on(vulkan) as loaded:
        assert loaded.time(3) > 0
        assert loaded.outputs()["counts"].tolist() == [7 + 1 + 1] * 2  # The last repeat, and this run.


def test_an_image_that_is_updated_in_place_is_restored(vulkan):
    source = """
    layout(local_size_x = 1) in;
    layout(binding = 0, r32f) uniform image2D y;
    void main() { imageStore(y, ivec2(0), imageLoad(y, ivec2(0)) + 1); }"""
    image = held("y", np.full((1, 1, 1), 7, "f4"), "output", kind="image", value="7")
    with work([image], step(source, ("y", "storage_image"))).on(vulkan) as loaded:
        loaded.time(3)
        assert loaded.outputs()["y"].item() == 7 + 1 + 1


def test_a_timed_pass_sees_what_an_untimed_one_put_in_a_zeroed_buffer(vulkan, monkeypatch):
    source = """
    layout(local_size_x = 1) in;
    layout(binding = 0) buffer C { uint count; };
    layout(binding = 1) buffer S { uint seen; };
    void main() { seen += count; }"""
    buffers = [held("counts", np.zeros(1, "u4"), "scratch", zeroed=True), held("seen", np.zeros(1, "u4"), "output")]
    job = work(buffers, *counting(False).plan.passes, step(source, "counts", "seen"))
    stretches = cycle([1.0, 100.0, 10.0])  # clearing, the untimed pass, the timed one
    monkeypatch.setattr(vulkan._physical, "microseconds", lambda *_: next(stretches))
    with job.on(vulkan) as loaded:
        assert loaded.time(3) == 11
        assert loaded.outputs()["seen"].item() == 3 + 1


def test_eviction_reads_its_ballast_outside_the_timed_span(vulkan):
    with counting(True).but(cache="cold").on(vulkan) as cold:
        cold.time(1)
        start = time.perf_counter()
        quickest = min(cold.time(1) for _ in range(3))
        repeat_us = (time.perf_counter() - start) / 3 * 1e6
    assert repeat_us > 64 * 2**20 / 1e6, "no core reads a terabyte a second"
    assert quickest < repeat_us / 3


@pytest.mark.parametrize("shape", [(3_000_001,), (700, 1000, 4), (2, 600, 1000, 4), (5, 600, 1000, 1)], ids=str)
def test_contents_larger_than_the_staging_window_come_back(vulkan, shape):
    content = np.arange(np.prod(shape), dtype="u4").reshape(shape)
    small = counting(True)
    big = held("big", content, "output", kind="image" if len(shape) > 1 else "storage")
    job = work([(small.plan.buffers[0], small.contents["counts"]), big], *small.plan.passes)
    assert np.array_equal(job.outputs(vulkan)["big"], content)


@pytest.mark.parametrize(
    ("shape", "dtype", "layout", "fetched"),
    [
        ((5, 7, 4), "f4", "rgba32f", "combined_image_sampler"),
        ((3, 5, 7, 4), "f2", "rgba16f", "sampled_image"),
        ((5, 7, 2), "f4", "rg32f", "sampled_image"),
        ((3, 5, 7, 1), "f4", "r32f", "combined_image_sampler"),
    ],
)
def test_an_image_is_written_by_one_pass_and_fetched_by_the_next(vulkan, shape, dtype, layout, fetched):
    axes = len(shape) - 1
    source = f"""
    #extension GL_EXT_samplerless_texture_functions : require
    layout(local_size_x = 1) in;
    layout(binding = 0) uniform {"texture" if fetched == "sampled_image" else "sampler"}{axes}D x;
    layout(binding = 1, {layout}) uniform image{axes}D y;
    void main() {{
        ivec{axes} at = ivec{axes}(gl_GlobalInvocationID);
        imageStore(y, at, imageLoad(y, at) + 2 * texelFetch(x, at, 0) + gl_GlobalInvocationID.x);
    }}"""
    x = np.arange(np.prod(shape), dtype=dtype).reshape(shape)
    buffers = [
        held("x", x, kind="image"),
        held("t", np.full_like(x, 99), "scratch", kind="image", zeroed=True),
        held("y", np.ones_like(x), "output", kind="image"),
    ]
    groups = (*shape[-2::-1], 1)[:3]
    passes = [step(source, (a, fetched), (b, "storage_image"), groups=groups) for a, b in ("xt", "ty")]
    column = np.arange(7, dtype=dtype)[:, None]
    with work(buffers, *passes, features=("shaderStorageImageExtendedFormats",)).on(vulkan) as loaded:
        np.testing.assert_array_equal(loaded.outputs()["y"], 1 + 4 * x + 3 * column, strict=True)
        assert loaded.time(2) > 0


@pytest.mark.parametrize(("shape", "reason"), [((2, 2, 3), "1, 2 or 4 channels"), ((1, 10**6, 1), "does not fit")])
def test_an_impossible_image_is_refused(vulkan, shape, reason):
    assert reason in vulkan.refusal(work([held("x", np.zeros(shape, "f4"), kind="image")]).plan)


def test_logical_devices_are_reused_and_idle_ones_are_let_go(vulkan, monkeypatch):
    from vkfarm_worker.engines.vulkan import engine

    vulkan.close()
    made, real = [], engine.LogicalDevice
    monkeypatch.setattr(engine, "LogicalDevice", lambda physical, wanted: made.append(wanted) or real(physical, wanted))
    monkeypatch.setattr(engine, "KEPT_DEVICES", 2)
    plain, robust, other = (
        counting(True).but(features=features) for features in ((), ("robustBufferAccess",), ("fullDrawIndexUint32",))
    )
    with plain.on(vulkan) as kept:
        for job in (robust, robust, plain, other, robust):
            job.outputs(vulkan)
        assert kept.outputs()["counts"][0] == 1
    assert ["robustBufferAccess" in loaded.features for loaded in made] == [False, True, False, True]


def test_plans_share_a_logical_device_unless_that_would_change_their_code(vulkan, device):
    plain = counting(True)
    wide, robust = plain.but(features=needs(device, "shaderInt64")), plain.but(features=("robustBufferAccess",))

    def devices(*jobs):
        plans = [job.plan for job in jobs]
        vulkan.reopen_if_apart(plans)
        with ExitStack() as owner:
            made = [owner.enter_context(closing(vulkan.load(j.plan, MODULES, j.contents, plans))) for j in jobs]
            assert all(loaded.time(1) > 0 for loaded in made)
            return {loaded._context for loaded in made}

    assert len(devices(plain, wide) | devices(wide, plain)) == 1
    assert len(devices(plain, robust) | devices(robust, plain)) == 4


def test_statistics_come_from_the_drivers_that_have_them(validated, device):
    offered = "pipelineExecutableInfo" in device.pool.capabilities.features
    assert bool(validated.statistics(affine().plan, MODULES)) == offered


@pytest.fixture
def misuse(device):
    if not device.pool.software:
        skip_here("invalid calls are kept away from real drivers")


@pytest.mark.usefixtures("misuse")
def test_validation_sees_a_missing_barrier(vulkan, validation, monkeypatch):
    from vkfarm_worker.engines.vulkan import loaded_plan

    monkeypatch.setattr(loaded_plan, "barrier", lambda *_: None)
    affine().but(passes=(affine_step("x", "y", 1000), affine_step("y", "x", 1000))).outputs(vulkan)
    assert "SYNC-HAZARD" in validation.messages()


@pytest.mark.usefixtures("misuse")
def test_validation_sees_a_feature_that_was_not_enabled(vulkan, validation, device):
    source = """
    layout(local_size_x = 1) in;
    layout(binding = 0) buffer Y { double y; };
    void main() { y *= 3; }"""
    needs(device, "shaderFloat64")
    work([held("y", np.ones(1), "output")], step(source, "y")).outputs(vulkan)
    assert "shaderFloat64" in validation.messages()


@pytest.mark.usefixtures("misuse")
def test_validation_sees_full_subgroups_that_cannot_be_full(vulkan, validation, device):
    needs(device, "computeFullSubgroups")
    job = counting(True)
    with job.but(passes=(job.plan.passes[0].model_copy(update={"full_subgroups": True}),)).on(vulkan):
        assert "REQUIRE_FULL_SUBGROUPS" in validation.messages()


def test_every_constant_that_the_engine_names_has_a_value():
    """The `vulkan` package defines some promoted constants as None, which a structure takes as zero."""
    from vkfarm_worker.engines.vulkan import api

    sources = "".join(path.read_text() for path in Path(api.__file__).parent.glob("*.py"))
    names = set(re.findall(r"vk\.(VK_\w+)", sources))
    assert len(names) > 20
    assert [name for name in names if getattr(api.vk, name) is None] == []


@pytest.mark.parametrize(("dtype", "value"), [("u8", 0xA5), ("f16", -1.5), ("f32", 3.25), ("f64", 0.1)])
def test_a_large_buffer_of_one_repeated_element_arrives_whole(validated, dtype, value):
    contents = np.broadcast_to(np.array(value, numpy_type(dtype)), (1024, 1024))
    plan = Plan(buffers=(Buffer(name="y", dtype=dtype, shape=contents.shape, role="output"),), passes=())
    with closing(validated.vulkan.load(plan, {}, {"y": contents})) as loaded:
        assert np.array_equal(loaded.read(["y"])["y"], contents)


@pytest.mark.parametrize("needed", [{"features": ("shaderTelepathy",)}, {"extensions": ("VK_EXT_telepathy",)}])
def test_a_plan_that_the_device_must_refuse_does_not_fail_the_one_beside_it(vulkan, needed):
    job = affine()
    beside = [job.plan, job.but(**needed).plan]
    with closing(vulkan.load(job.plan, MODULES, job.contents, beside)) as loaded:
        assert loaded.outputs()["y"][3] == 5.5
    assert vulkan.statistics(job.plan, MODULES, beside) == vulkan.statistics(job.plan, MODULES)


@pytest.mark.parametrize(("discrete", "polled_seconds"), [(True, 60), (True, 0), (False, 60)])
def test_only_a_discrete_gpu_is_polled_and_its_work_is_awaited_beyond_that(
    vulkan, monkeypatch, discrete, polled_seconds
):
    from vkfarm_worker.engines.vulkan import logical_device

    job, watched = spin(20_000), mock.Mock(wraps=logical_device.lib)
    expected = job.outputs(vulkan)
    monkeypatch.setattr(vulkan._physical, "discrete", discrete)
    monkeypatch.setattr(logical_device, "POLLED_SECONDS", polled_seconds)
    monkeypatch.setattr(logical_device, "lib", watched)
    np.testing.assert_equal(job.outputs(vulkan), expected)
    assert watched.vkGetFenceStatus.called == discrete
