import os
import subprocess

import pytest

from tests.describing.support import READ_X, WRITE_Y, X, Y, kernel, manifest, with_keys
from tests.suite.support import write
from vkfarm.errors import InputError

SECRET = "hunter2_is_the_secret"
HLSL = """
#include "lib/twice.hlsli"
StructuredBuffer<float> x : register(t0);
RWStructuredBuffer<float> y : register(u0);
[numthreads(64, 1, 1)] void Scale(uint3 id : SV_DispatchThreadID) { y[id.x] = twice(x[id.x]); }
"""
SECOND = "[numthreads(64, 1, 1)] void Negate(uint3 id : SV_DispatchThreadID) { y[id.x] = -x[id.x]; }"
TWICE = {"lib/twice.hlsli": "float twice(float value) { return 2 * value; }"}
SLANG = """
import lib.my_math;
import lib.other;
#define JOIN(a, b) a##b
StructuredBuffer<float> x;
RWStructuredBuffer<float> y;
[shader("compute")] [numthreads(64, 1, 1)]
void computeMain(uint3 id : SV_DispatchThreadID, uniform float bias) {
    y[id.x] = JOIN(tw, ice)(x[id.x]) + one() * bias;
}
"""


def test_hlsl_with_direct3d_registers_and_its_own_entry_point(check):
    files = {"vkfarm.toml": manifest("k.hlsl"), "k.hlsl": HLSL} | TWICE
    assert check(files) == ""
    files["k.hlsl"] += SECOND
    assert check(files) == "failed: k.hlsl: it has the entry points Scale and Negate; name one in `entry`"
    assert check(files | {"vkfarm.toml": manifest("k.hlsl", keys='entry = "Negate"\nreference = "-x"')}) == ""
    assert "did you mean 'Negate'" in check(files | {"vkfarm.toml": manifest("k.hlsl", keys='entry = "negate"')})


def test_a_ready_made_module_with_another_entry_point(check, tmp_path):
    source = write(tmp_path, TWICE | {"k.hlsl": HLSL.replace("u0", "u1") + SECOND}) / "k.hlsl"
    glslc = os.environ["VKFARM_GLSLC"]
    options = ["-fshader-stage=compute", source, "-o", "-"]
    code = subprocess.check_output([glslc, "-fentry-point=Negate", *options])
    assert check({"vkfarm.toml": manifest("k.spv", keys='reference = "-x"'), "k.spv": code}) == ""
    detail = check({"vkfarm.toml": manifest("k.spv", keys='entry = "Scale"'), "k.spv": code})
    assert detail.endswith("no compute entry point called Scale; name one of Negate in `entry`")


def test_slang_with_modules_and_a_function_like_define(check, suites):
    keys = 'defines = { "SUM(a, b)" = "(a + b)" }\npush_constants = { bias = 0.5 }\nreference = "2 * x + 0.5"'
    buffers = ", ".join([with_keys(Y, 'binding = "y"'), with_keys(X, 'binding = "x"')])
    files = {
        "vkfarm.toml": manifest("k.slang", buffers, keys),
        "k.slang": SLANG,
        "lib/my-math.slang": 'module my_math;\n__include "parts/twice";',
        "lib/parts/twice.slang": "implementing my_math;\npublic float twice(float value) { return SUM(value, value); }",
        "lib/other.slang": "import my_math;\nfloat one() { return twice(0.5); }",
    }
    assert check(files) == ""
    assert suites.prepare(None, files).paths == {"k": sorted(files.keys() - {"vkfarm.toml"})}
    broken = files | {"lib/other.slang": "\nfloat one() { return nope; }"}
    assert check(broken).startswith("failed: lib/other.slang:2: error: undefined identifier 'nope'")


@pytest.mark.parametrize(
    "statement",
    ['import "{path}";', 'im\\\nport /**/ "{path}";', '#define J(a, b) a##b\nJ(im, port) "{path}";'],
)
def test_slang_imports_nothing_from_outside_the_tree(suites, tmp_path, statement):
    secret = write(tmp_path, {"secret.slang": f"#error {SECRET}\n"}) / "secret.slang"
    files = {"vkfarm.toml": manifest("k.slang"), "k.slang": statement.format(path=secret) + "\nvoid main() {}"}
    detail = suites.refusal(files)
    assert "error" in detail and SECRET not in detail and "vkfarm" not in detail


def test_a_function_like_define_in_glsl(check):
    keys = 'defines = { "STORE(b, i, v)" = "b[i] = (v)" }\nreference = "2 * x"'
    assert check(kernel(READ_X + WRITE_Y, "STORE(y, i, 2 * x[i]);", keys=keys)) == ""
    with pytest.raises(InputError, match="parameters may follow"):
        check(kernel("", "", keys='defines = { "F(a)=1 #" = "" }'))


def test_a_language_without_a_compiler_gets_one_line(suites):
    detail = suites.refusal({"vkfarm.toml": manifest("k.wgsl"), "k.wgsl": "@compute fn main() {}"})
    assert detail.startswith("k.wgsl: vkfarm has no compiler for WGSL; `vkfarm record`") and "\n" not in detail
