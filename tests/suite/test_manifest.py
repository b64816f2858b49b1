import copy
import json
import random
import re
import tomllib
from pathlib import Path

import pytest

from tests.suite.support import GEMM, MANIFEST, POOL, gemm
from vkfarm.errors import InputError
from vkfarm.manifest import schema
from vkfarm.manifest.load import read_manifest
from vkfarm.model import limits

DOCS = Path(__file__).parents[2] / "docs/reference"
MANUAL = "".join((DOCS / f"{page}.md").read_text(encoding="utf-8") for page in ("manifest", "keys"))


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("shader =", "shadr =", "kernels.gemm.shadr: unknown key; did you mean 'shader'?"),
        ("[kernels.", "[kernel.", "kernel: unknown key; did you mean 'kernels'?"),
        ("output =", "ouput =", "kernels.gemm.buffers[2].ouput: unknown key; did you mean 'output'?"),
        ("TILE = 8", "TILE = { valeu = 8 }", "kernels.gemm.defines.TILE.valeu: unknown key; did you mean 'value'?"),
        ('"K"]   ', '{ value = "K", typ = "u32" }]', "push_constants[2].typ: unknown key; did you mean 'type'?"),
        ('"K"]   ', '{ value = "K", type = "float" }]', "push_constants[2].type: it should be 'f16'"),
        ("flops", "variants.tune.overrides = [{ x = 1 }]\nflops", "the keys here are when, parameters, defines"),
        ("N / TILE", "N / TILES", "kernels.gemm.groups[0]: unknown name 'TILES'; did you mean 'TILE'?"),
        ("N / TILE)", "N / TILE", "kernels.gemm.groups[0]: 'ceil(N / TILE': '(' was never closed"),
        ("2 * M * N * K", "9**9**9", "kernels.gemm.flops: '9**9**9': the result does not fit in 64 bits"),
        ("a, b)", "a, bb)", "kernels.gemm.reference: unknown name 'bb'; did you mean 'b'?"),
        ("einsum('mk,kn->mn', a, b)", "a.tofile('x')", "kernels.gemm.reference: attributes and methods"),
        ('"a", dtype = "f32"', '"a", dtype = "float"', "buffers[0].dtype: 'float' is no parameter, and none of the"),
        ('name = "b"', 'name = "a"', "kernels.gemm.buffers[1] (a): an earlier buffer has this name"),
        ('name = "b", ', "", "kernels.gemm.buffers[1].name: this key is missing"),
        ("output = true", 'output = "yes"', "buffers[2].output: expected true or false, not 'yes'"),
        ('["ceil(N / TILE)", "ceil(M / TILE)"]', "4", "kernels.gemm.groups: expected a list, not 4"),
        ("M = 33, N = 17, K = 129", "K = 64, M = 64, N = 64", "cases[1]: the case K=64,M=64,N=64 is there twice"),
        ("M = 33", "M = [1, 2]", "kernels.gemm.cases[1].M: expected text in quotes or"),
        ("M = 33", "M = nan", "kernels.gemm.cases[1].M: it should be a finite number"),
        ("flops =", "flops", "not valid TOML: Expected '=' after a key in a key/value pair (at line 12"),
        ("shader = ", "shader =\xa0", 'in `shader =\\xa0"gemm.comp"`'),
        ("gemm.comp", "shaders\\gemm.comp", "write a path with / or in single quotes"),
        ("gemm.comp", "shaders\\new.comp", "in single quotes"),
        ("flops", 'default = "fats"\nvariants.fast = {}\nflops', "default: unknown variant 'fats'; did you mean"),
        ("flops", "variants.default = {}\nflops", "kernels.gemm.variants.default: this name is kept"),
        ("flops", "variants.fast = { cases = [] }\nflops", "kernels.gemm.variants.fast.cases: unknown key"),
        ("flops", "parameters = { TILE = 16 }\nflops", "kernels.gemm.defines.TILE: a parameter or value has this"),
        ("flops", "threshold = 5\nflops", "kernels.gemm.threshold: it should be less than 1"),
        ("kernels.gemm", 'kernels."a/b"', "'a/b' is not allowed"),
    ],
)
def test_one_message_names_the_file_the_key_and_the_cause(old, new, message):
    with pytest.raises(InputError) as caught:
        read_manifest(gemm(old, new)["vkfarm.toml"].encode(), "gpu/vkfarm.toml")
    assert str(caught.value).startswith("gpu/vkfarm.toml: ")
    assert message in str(caught.value)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"#" * (5 << 20), "limit of 4 MiB"),
        (b"a." * 500_000 + b"a = 1", "limit of 32 parts"),
        (b"a = " + b"[" * 5000, "nested too deeply"),
        (b"a = " + b"9" * 5000, "not valid TOML"),
        (MANIFEST.encode("utf-16"), "save the file as UTF-8"),
        (
            f"[kernels.k]\ncases = [{'{},' * 300}]\n{''.join(f'variants.v{n} = {{}}{chr(10)}' for n in range(300))}",
            "90300 benchmarks are more than the limit of 50000",
        ),
    ],
    ids=["size", "key", "nesting", "number", "utf-16", "benchmarks"],
)
def test_limits(content, message):
    with pytest.raises(InputError, match=message):
        read_manifest(content.encode() if isinstance(content, str) else content)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("ceil(N / TILE)", "N / TILE", "kernels.gemm.groups: 'N / TILE' gives 2.125, which is not a whole number"),
        ('["M", "K"]', '["M - 64", "K"]', "kernels.gemm.buffers.a.shape: 'M - 64' gives 0"),
        (", K = 129", "", "'K' has no value here (case M=33,N=17)"),
        ("M = 33", "M = 3_000_000_000", "the limit is 16 GiB (case M=3000000000,N=17,K=129)"),
        ('"a", dtype = "f32"', '"a", range = [0, 256], dtype = "u8"', "[0, 256] is not a range of u8"),
    ],
)
def test_errors_that_show_only_for_a_case(suites, old, new, message):
    with pytest.raises(InputError, match=re.escape(message)):
        suites.work(None, gemm(old, new))


def test_a_missing_manifest_is_an_error_even_without_pools(suites):
    with pytest.raises(InputError, match=r"vkfarm\.toml: no such manifest"):
        suites.prepare(GEMM, {}, pools=[])


def test_planning_has_a_time_limit(suites, monkeypatch):
    monkeypatch.setattr(limits, "PLANNING_SECONDS", -1.0)
    with pytest.raises(InputError, match="planning for one pool takes more than"):
        suites.work(None, GEMM)


def as_toml(value):
    if isinstance(value, dict):
        return "{" + ", ".join(f"{json.dumps(key)} = {as_toml(child)}" for key, child in value.items()) + "}"
    return "[" + ", ".join(map(as_toml, value)) + "]" if isinstance(value, list) else json.dumps(value)


def containers(value):
    if isinstance(value, dict | list):
        yield value
        for child in value.values() if isinstance(value, dict) else value:
            yield from containers(child)


def mutated(rng):
    """Return the example with a few keys or items dropped, added or given another value."""
    keys = [*schema.Kernel.model_fields, *schema.BufferTable.model_fields, "type", "int", "str", "[key]", ""]
    values = [0, -1, 2**70, 0.5, True, "", "M", "a", "f16", "image", "1/0", "\0", [], {}, [[]], [{}], [1, 2], ["a"]]
    values += [{"value": "M"}, {"M": "N"}, {"v": {}}, {"v": {"when": False}}, [{"when": "M > 40"}]]
    data = tomllib.loads(MANIFEST)
    kernel = data["kernels"]["gemm"]
    for _ in range(rng.randint(1, 2)):
        place = rng.choice([*containers(data), *[kernel] * 8])
        held = list(place) if isinstance(place, dict) else list(range(len(place)))
        if held and rng.random() < 0.2:
            del place[rng.choice(held)]
        elif isinstance(place, dict):
            place[rng.choice(held if held and rng.random() < 0.3 else keys)] = copy.deepcopy(rng.choice(values))
        elif held:
            place[rng.choice(held)] = copy.deepcopy(rng.choice(values))
    return "\n".join(f"{json.dumps(key)} = {as_toml(child)}" for key, child in data.items())


def test_any_manifest_gives_work_or_one_short_message(suites):
    rng = random.Random(1)
    planned = 0
    for _ in range(500):
        files = GEMM | {"vkfarm.toml": mutated(rng)}
        try:
            read_manifest(files["vkfarm.toml"].encode())
            for sides in ((GEMM, files), (files, GEMM)):
                work = suites.prepare(*sides).work[POOL.key]
                assert work.measurements or work.results
            planned += 1
        except InputError as error:
            assert re.fullmatch(r"vkfarm\.toml: [^\n\0]{10,1100}", str(error)), files["vkfarm.toml"]
    assert planned > 20


def test_damaged_bytes_give_a_manifest_or_a_message():
    rng = random.Random(2)
    refused = 0
    for _ in range(500):
        content = bytearray(MANIFEST.encode())
        start = rng.randrange(len(content))
        content[start : start + rng.randrange(4)] = rng.randbytes(rng.randrange(3))
        try:
            read_manifest(bytes(content))
        except InputError as error:
            assert str(error).startswith("vkfarm.toml: ")
            refused += 1
    assert 250 < refused < 500


def test_the_schema_and_the_manual_describe_every_key():
    root = schema.json_schema()
    tables = [table for table in (root, *root["$defs"].values()) if "properties" in table]
    keys = [(name, key) for table in tables for name, key in table["properties"].items()]
    assert len(keys) > 50
    assert [name for name, key in keys if not key.get("description")] == []
    assert [name for name, _ in keys if f"`{name}`" not in MANUAL] == []
    assert MANIFEST in MANUAL
