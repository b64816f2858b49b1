"""One manifest, kept outside the repository, serves commits whose shaders differ in their interfaces."""

import pytest

from tests.describing.support import READ_X, WRITE_Y, X, Y, glsl, manifest
from tests.suite.support import POOL, commit, git
from vkfarm.errors import InputError
from vkfarm.manifest.load import ExternalFile
from vkfarm.model.run import Selection
from vkfarm.planning.inputs import Project
from vkfarm.planning.prepare import prepare

BEFORE = glsl('#include "factor.glsl"\n' + READ_X + WRITE_Y, "y[i] = FACTOR * x[i];")
FACTOR = "#define FACTOR 2"


def outside(text):
    return ExternalFile("outside.toml", text.encode())


def work(root, base, head, text):
    with Project(root, external_manifest=outside(text)).inputs(base, head) as inputs:
        return prepare(inputs, [POOL], Selection(), "compare").work[POOL.key]


def test_an_inserted_binding_is_found_by_name(suites):
    inserted = "layout(binding = 1) readonly buffer B { float bias[]; };\n" + WRITE_Y.replace("1", "2")
    base, head = glsl(READ_X + WRITE_Y, "y[i] = 2 * x[i];"), glsl(READ_X + inserted, "y[i] = 2 * x[i] + bias[i];")
    text = manifest("k.comp", f'{X}, {{ name = "bias", dtype = "f32", shape = [64], value = "0" }}, {Y}')
    (measurement,) = suites.work({"k.comp": base}, {"k.comp": head}, external_manifest=outside(text)).measurements
    plans = (measurement.base, measurement.arms[0].plan)
    assert [[binding.buffer for binding in plan.passes[0].bindings] for plan in plans] == [
        ["x", "y"],
        ["x", "bias", "y"],
    ]


def test_a_key_may_differ_for_base(suites):
    base, head = (glsl(READ_X + WRITE_Y, f"y[i] = {name} * x[i];") for name in ("OLD", "NEW"))
    text = manifest(
        "k.comp", keys="groups = [1]\ndefines = { NEW = 2 }\nbase = { defines = { OLD = 2 }, groups = [2] }"
    )
    (measurement,) = suites.work({"k.comp": base}, {"k.comp": head}, external_manifest=outside(text)).measurements
    assert [plan.passes[0].groups[0] for plan in (measurement.base, measurement.arms[0].plan)] == [2, 1]
    with pytest.raises(InputError, match=r"groups.*unknown name 'M'.*with the keys of `base`"):
        suites.work(None, {}, external_manifest=outside(text.replace("[2]", '["M"]')))


@pytest.mark.parametrize("named", ["old/k.comp", "new/moved.comp"])
def test_a_renamed_shader_is_followed_both_ways(tmp_path, named):
    first = commit(tmp_path, {"old/k.comp": BEFORE, "old/factor.glsl": FACTOR})
    second = commit(tmp_path, {"notes": "1"})
    git(tmp_path, "mv", "old", "new")
    git(tmp_path, "mv", "new/k.comp", "new/moved.comp")
    assert [result.verdict for result in work(tmp_path, second, None, manifest(named)).results] == ["unchanged"]
    moved = commit(tmp_path, {})
    later = commit(tmp_path, {"notes": "2"})
    for base, head in ((first, second), (second, moved), (moved, later)):
        assert [result.verdict for result in work(tmp_path, base, head, manifest(named)).results] == ["unchanged"]


def test_a_manifest_that_fits_neither_side_is_at_fault(suites):
    good = {"k.comp": BEFORE, "factor.glsl": FACTOR}
    with pytest.raises(InputError, match=r"outside\.toml: k/default/- fits neither base nor head: .*has no buffer"):
        suites.work(good, good, external_manifest=outside(manifest("k.comp", Y, "")))
    broken = good | {"factor.glsl": ""}
    assert suites.result(good, broken, external_manifest=outside(manifest("k.comp"))).verdict == "failed"
