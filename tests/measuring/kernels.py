"""These helpers make plans of small kernels with planted faults and costs."""

import functools

from tests.fixtures.glsl import spirv_of
from vkfarm.model.job import Arm, Measurement, ShaderJob
from vkfarm.model.plan import Binding, Buffer, Check, Pass, Plan
from vkfarm.model.record import digest

MODULES = {}
SIZE = 1024
SOURCE = """#version 450
{header}
layout(local_size_x = 64) in;
layout(binding = 0) buffer A {{ {type} a[]; }};
layout(binding = 1) buffer C {{ {type} c[]; }};
void main() {{ uint i = gl_GlobalInvocationID.x; {body} }}
"""
POINTERS = """#extension GL_EXT_buffer_reference : require
#extension GL_EXT_buffer_reference_uvec2 : require
layout(buffer_reference) buffer Pointer { float x; };"""

RIGHT = "c[i] = 2 * a[i];"
ONE_WRONG = "c[i] = 2 * a[i] + (i == 700 ? 1 : 0);"
ALL_WRONG = "c[i] = 3 * a[i];"
UNWRITTEN = "if (i != 5) c[i] = 2 * a[i];"
NAN = "c[i] = i == 9 ? uintBitsToFloat(0x7fc00000u) : 2 * a[i];"
ENDLESS = "float x = a[i]; while (x < 5.0) x = x * 0.5 + a[i]; c[i] = x;"
CRASH = "Pointer nowhere = Pointer(uvec2(16, 0)); nowhere.x = a[i]; c[i] = 2 * a[i];"


def working(turns):
    """Return a body that gives the right answer after a loop that the compiler cannot drop."""
    return f"float x = a[i]; for (int n = 0; n < {turns}; n++) x = x * 0.5 + sin(x); c[i] = x > 99.0 ? x : 2 * a[i];"


@functools.cache
def compiled(source, *flags):
    module = spirv_of(source, "--target-env=vulkan1.1", *flags)
    MODULES[digest(module)] = module
    return digest(module)


def plan(body=RIGHT, reference="2 * a", dtype="f32", size=SIZE, a=None, c=None, header="", **more):
    source = SOURCE.format(type={"f32": "float", "i32": "int"}[dtype], body=body, header=header)
    bindings = (Binding(binding=0, buffer="a"), Binding(binding=1, buffer="c"))
    return Plan(
        buffers=(
            Buffer(**{"name": "a", "dtype": dtype, "shape": (size // 64, 64)} | (a or {})),
            Buffer(**{"name": "c", "dtype": dtype, "shape": (size // 64, 64), "role": "output"} | (c or {})),
        ),
        passes=(Pass(spirv=compiled(source), bindings=bindings, groups=(size // 64, 1, 1)),),
        check=Check(references={"c": reference} if reference else {}),
        **more,
    )


def crashing():
    """Return a plan that writes through a null pointer, which on lavapipe is the process's own."""
    return plan(CRASH, header=POINTERS, features=("bufferDeviceAddress",), extensions=("VK_KHR_buffer_device_address",))


def pair(name, base, head, threshold=1.0, **arm):
    """The wide threshold keeps a busy machine from mattering."""
    return Measurement(base=base, arms=(Arm(benchmarks=(f"{name}/default/",), plan=head, **arm),), threshold=threshold)


def ranking(**plans):
    arms = tuple(Arm(benchmarks=(f"k/{name}/",), plan=candidate) for name, candidate in plans.items())
    return Measurement(arms=arms, threshold=1.0)


def job(*measurements, engine=None):
    return ShaderJob(measurements=measurements, comparisons=len(measurements), engine=engine)


def measure(measurer, *measurements, engine=None):
    """Return the results in the job's order, after checking that each benchmark got exactly one."""
    results = list(measurer.measure(job(*measurements, engine=engine), MODULES))
    names = [name for measurement in measurements for name in measurement.benchmarks]
    assert sorted(result.benchmark for result in results) == sorted(names)
    return sorted(results, key=lambda result: names.index(result.benchmark))
