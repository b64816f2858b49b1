import pytest
from typer.testing import CliRunner

from tests.describing.support import READ_X, WRITE_Y, glsl
from tests.suite.support import write
from vkfarm.errors import InputError
from vkfarm_cli.main import app

PARTICLES = """#version 450
layout(local_size_x_id = 0) in;
layout(constant_id = 1) const float DRAG = 0.5;
struct Particle { vec3 position; uint age; vec2 speed; };
layout(set = 1, binding = 3) buffer State { Particle particles[]; };
layout(binding = 2) uniform Settings { vec2 wind; } settings;
layout(binding = 5) readonly buffer Masses { TYPE masses[]; };
layout(push_constant) uniform Step { uint count; float dt; };
void main() {
    uint i = gl_GlobalInvocationID.x;
    if (i >= count) return;
    particles[i].position.xy += dt * DRAG * masses[i] * (particles[i].speed + settings.wind);
    particles[i].age += 1;
}
"""


def init(*arguments):
    return CliRunner().invoke(app, ["init", *arguments], catch_exceptions=False)


def test_a_drafted_manifest_runs_as_it_is(tmp_path, monkeypatch, check):
    monkeypatch.chdir(write(tmp_path / "project", {"gpu/k.comp": PARTICLES}))
    with pytest.raises(InputError, match="give them with -D"):
        init("gpu/k.comp")
    assert "FILL IN" in init("gpu/k.comp", "-DTYPE=float").output
    text = (tmp_path / "project/vkfarm.toml").read_text()
    assert '{ name = "particles.position", dtype = "f32", shape = ["N", 3], output = true' in text
    assert "spec_constants = { local_size_x = 64, DRAG = 0.5 }" in text
    assert check({"vkfarm.toml": text.replace("65536", "100"), "gpu/k.comp": PARTICLES}) == ""


def test_buffer_references_get_buffers(tmp_path, monkeypatch, check):
    declarations = """#extension GL_EXT_buffer_reference : require
    layout(buffer_reference) buffer Floats { float v[]; };
    layout(push_constant) uniform P { Floats x; Floats y; };"""
    files = {"k.comp": glsl(declarations, "y.v[i] = 2 * x.v[i];")}
    monkeypatch.chdir(write(tmp_path / "project", files))
    init("k.comp")
    text = (
        (tmp_path / "project/vkfarm.toml").read_text().replace('# reference = "EXPRESSION"', 'reference = "2 * x_data"')
    )
    assert check(files | {"vkfarm.toml": text}) == ""


def test_init_adds_kernels_and_overwrites_none(tmp_path, monkeypatch):
    shader = glsl(READ_X + WRITE_Y, "y[i] = x[i];")
    monkeypatch.chdir(write(tmp_path, {"a.comp": shader, "b.comp": shader, "vkfarm.toml": "# mine"}))
    init("a.comp")
    with pytest.raises(InputError, match="already has the kernel a, so nothing was written"):
        init("b.comp", "a.comp")
    with pytest.raises(InputError, match="no such file"):
        init("misspelt.comp")
    init("b.comp")
    text = (tmp_path / "vkfarm.toml").read_text()
    assert text.startswith("# mine\n[kernels.a]") and text.count("[kernels.b]") == 1
