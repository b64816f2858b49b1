import pytest

from tests.suite.support import GEMM, gemm, make_pool, small

HALVES = small(
    """#extension GL_EXT_shader_explicit_arithmetic_types : require
#extension GL_KHR_shader_subgroup_arithmetic : require
#extension GL_EXT_shader_subgroup_extended_types_float16 : require
layout(binding = 1) buffer H { float16_t h; int8_t q; };""",
    "out_[0] = float(subgroupAdd(h * h)) + int(q);",
    buffers='{ name = "h", dtype = "f16", shape = [2] }',
)
HALF_FEATURES = ("shaderFloat16", "shaderSubgroupExtendedTypes", "storageBuffer16BitAccess", "storageBuffer8BitAccess")
MATRICES = small(
    """#extension GL_KHR_cooperative_matrix : require
#extension GL_KHR_memory_scope_semantics : require
layout(constant_id = 0) const uint K = 4;""",
    """coopmat<float, gl_ScopeSubgroup, 16, K, gl_MatrixUseA> a;
coopmat<float, gl_ScopeSubgroup, K, 8, gl_MatrixUseB> b;
coopmat<float, gl_ScopeSubgroup, 16, 8, gl_MatrixUseAccumulator> c;
coopMatLoad(a, out_, 0, 16, 0); coopMatLoad(b, out_, 0, 16, 0); coopMatLoad(c, out_, 0, 16, 0);
coopMatStore(coopMatMulAdd(a, b, c), out_, 0, 16, 0);""",
    keys="spec_constants = [32]",
)


def tiled(rows, width=1):
    declarations = """layout(local_size_x_id = 0) in;
layout(constant_id = 1) const uint ROWS = 1;
shared vec4 tile[ROWS * (gl_WorkGroupSize.x + 1)];"""
    body = "tile[gl_LocalInvocationID.x] = vec4(1); barrier(); out_[0] = tile[0].x;"
    return small(declarations, body, f'spec_constants = [{width}, {rows}]\nflags = ["-O"]', local="local_size_y = 1")


def test_what_the_module_declares_is_named_when_missing_and_enabled_when_there(suites):
    detail = suites.refusal(HALVES, "unsupported")
    assert all(name in detail for name in (*HALF_FEATURES, "subgroup arithmetic operations"))
    offered = {"features": (*HALF_FEATURES, "shaderInt8"), "subgroup_operations": ("basic", "arithmetic")}
    extensions = ("VK_KHR_8bit_storage", "VK_KHR_shader_float16_int8", "VK_KHR_shader_subgroup_extended_types")
    plan = suites.plan(HALVES, pool=make_pool(**offered, extensions=extensions))
    assert set(plan.features) - {"shaderInt8"} == set(HALF_FEATURES)
    assert (plan.api_version, plan.extensions) == ((1, 1), extensions)
    plan = suites.plan(HALVES, pool=make_pool(**offered))
    assert (plan.api_version, plan.extensions) == ((1, 2), ())


@pytest.mark.parametrize(("device", "expected"), [((1, 4), (1, 4)), ((1, 3), (1, 3))])
def test_a_declared_version_is_used_as_far_as_the_device_has_it(suites, device, expected):
    pool = make_pool(api_version=device)
    assert suites.plan(small(), pool=pool).api_version == (1, 1)
    assert suites.plan(small(keys='api = "vulkan1.4"'), pool=pool).api_version == expected


def test_cooperative_matrix_shapes_come_from_the_module(suites):
    offered = {"features": ("cooperativeMatrix", "vulkanMemoryModel"), "extensions": ("VK_KHR_cooperative_matrix",)}
    shape = "16x8x32:f32,f32,f32,f32"
    assert (
        suites.refusal(MATRICES, "unsupported", pool=make_pool(**offered)) == f"needs cooperative matrices of {shape}"
    )
    assert suites.plan(MATRICES, pool=make_pool(**offered, cooperative_matrices=(shape,))).extensions == (
        "VK_KHR_cooperative_matrix",
    )


@pytest.mark.parametrize(
    ("files", "message"),
    [
        (small(keys='requires = ["VK_NV_x", "shaderInt64"]'), "needs shaderInt64; VK_NV_x"),
        (small(keys="robust = true"), "needs robustBufferAccess"),
        (small(keys="subgroup_size = 64"), "needs subgroups of 64 (the device has 32)"),
        (small(keys="groups = [65536]"), "65536 workgroups along x (maxComputeWorkGroupCount[0] is 65535)"),
        (tiled(1025), "needs 32800 bytes of shared memory (maxComputeSharedMemorySize is 32768)"),
        (tiled(1, 1025), "1025 invocations in a workgroup"),
        (gemm("M = 64, N = 64, K = 64 }, { M = 33, N = 17", "M = 9000, N = 9000"), "324000000 bytes in 'c'"),
    ],
    ids=range(7),
)
def test_what_the_device_lacks_is_named(suites, files, message):
    assert message in suites.refusal(files, "unsupported")


def test_a_limit_may_be_met_exactly(suites):
    assert suites.plan(tiled(1024))


def test_a_newer_vulkan_is_named(suites):
    detail = suites.refusal(small(keys='target = "vulkan1.3"'), "unsupported", pool=make_pool(api_version=(1, 2)))
    assert detail == "needs Vulkan 1.3 (the device has 1.2)"


def test_a_subgroup_size_is_required_only_where_there_is_a_choice(suites):
    assert suites.plan(small(keys="subgroup_size = 32")).passes[0].subgroup_size is None
    pool = make_pool(subgroup_sizes=(32, 64), features=("subgroupSizeControl", "computeFullSubgroups"))
    plan = suites.plan(gemm(add="subgroup_size = 64"), pool=pool)
    assert (plan.passes[0].subgroup_size, plan.features) == (64, ("subgroupSizeControl",))
    assert "no multiple of 32" in suites.refusal(gemm(add="full_subgroups = true"), "unsupported", pool=pool)


def test_coverage_is_lost_only_if_base_had_it(suites):
    needy = gemm(add='requires = ["shaderInt64"]')
    assert suites.result(GEMM, needy).coverage_lost
    assert not suites.result(needy, needy).coverage_lost
    assert suites.arm(needy, GEMM).note == "base is unsupported here: needs shaderInt64"
