"""These tests read statistics from AMD's real compiler."""

from tests.engines.work import MODULES, affine, counting, held, spin, step, work
from vkfarm_worker.devices.pipeline_stats import pipeline_stats
from vkfarm_worker.engines.vulkan.executable_properties import is_measure


def test_statistics_follow_the_code(compiler_for):
    source = """
    layout(local_size_x = 64) in;
    layout(binding = 0) buffer Y { float y[]; };
    shared float tile[1024];
    void main() { uint i = gl_LocalInvocationIndex; tile[i * 16] = y[i]; barrier(); y[i] = tile[uint(y[i + 64])]; }"""
    tiled = work([held("y", affine().contents["y"], "output")], step(source, "y"))
    lacking = affine().but(features=("shaderTelepathy",))
    plans = [job.plan for job in (affine(), tiled, lacking, counting(True, True))]
    plain, shared, refused, passes = pipeline_stats(compiler_for("polaris10"), plans, MODULES)
    assert (plain["LDS size"], shared["LDS size"]) == (0, 4096)
    assert plain["VGPRs"] > 0 and plain["Instructions"] > 0
    assert not any("hash" in name.lower() for name in plain)
    assert refused == "the device lacks shaderTelepathy"
    assert passes["pass 1: Code size"] == passes["pass 2: Code size"] > 0


def test_a_module_that_brings_the_compiler_down_costs_only_its_plan(compiler_for):
    good = spin(1).plan
    [only] = good.passes
    bad = good.model_copy(update={"passes": (only.model_copy(update={"spirv": "cut"}),)})
    before, failed, after = pipeline_stats(
        compiler_for("navi31"), [good, bad, good], MODULES | {"cut": MODULES[only.spirv][:200]}
    )
    assert isinstance(failed, str)
    assert before == after and before["Instructions"] > 0


def test_a_slow_compiler_is_cut_off(compiler_for, monkeypatch):
    body = "".join(f"y[{i}] = asin(y[int(y[{i + 1}])]);" for i in range(300))
    source = f"layout(local_size_x = 64) in; layout(binding = 0) buffer Y {{ float y[]; }}; void main() {{ {body} }}"
    plan = work([held("y", affine().contents["y"], "output")], step(source, "y")).plan
    monkeypatch.setenv("VKFARM_TIME_LIMIT", "0.001")
    monkeypatch.setenv("MESA_SHADER_CACHE_DISABLE", "true")
    assert pipeline_stats(compiler_for("navi31"), [plan], MODULES) == [
        "the driver's compiler did not finish within 0.001 s"
    ]


def test_a_device_that_is_gone_answers_for_every_plan(lavapipe):
    first, second = pipeline_stats(lavapipe.model_copy(update={"index": 9}), [affine().plan] * 2, MODULES)
    assert first == second and first.endswith("is no longer there")


def test_nonsense_is_dropped():
    values = {"Register Count": 32, "Stack Size": 0, "Local Memory Size": 2**36, "Hash": 7, "A": float("nan"), "B": -1}
    assert [name for name, value in values.items() if is_measure(name, value)] == ["Register Count", "Stack Size"]
