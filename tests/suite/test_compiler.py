import os
import subprocess
from pathlib import Path

import pytest

from tests.suite.support import GEMM, MANIFEST, POOL, SHADER, gemm, small, write
from vkfarm.errors import InputError, UnavailableError
from vkfarm.model import limits
from vkfarm.util.units import MIB

SECRET = "hunter2_is_the_secret"


def test_an_error_has_the_file_and_line_of_the_tree(suites):
    files = small('#include "../lib/é x.glsl"') | {"lib/é x.glsl": "// fine\n\nfloat f() { return nope; }\n"}
    files = {name if name.startswith("lib") else f"gpu/{name}": text for name, text in files.items()}
    assert suites.refusal(files, suite="gpu/vkfarm.toml").startswith("lib/é x.glsl:3: error: 'nope' : undeclared")


@pytest.mark.parametrize(
    "directive",
    [
        '#include "{path}"',
        "#include <{path}>",
        '#include "../secret"',
        '#include "../../../../../../../../..{path}"',
        '#include "link"',
        '#inc\\\nlude "{path}"',
        '#\\\r\ninclude \\\r"{path}"',
        '#/**/include/**/"{path}"',
        '#/*\n*/include /*\n*/ "{path}"',
        '/*\n*/ #include "{path}"',
        '// "\r#include "{path}"',
        '#include "/tm\\\n/..{path}"',
        '#define F "{path}"\n#include F',
        '#define H #\nH include "{path}"',
        '#define J(a, b) a##b\n#J(inc, lude) "{path}"',
        '#define J(a, b) a##b\n#define D(x) # x "{path}"\nD(J(inc, lude))',
    ],
)
def test_no_include_reads_outside_the_tree(suites, tmp_path, directive):
    secret = write(tmp_path, {"secret": f"#error {SECRET}\n"}) / "secret"
    detail = suites.refusal(small(directive.format(path=secret)) | {"link": secret})
    assert "error" in detail
    assert SECRET not in detail
    assert "vkfarm" not in detail


def test_the_secret_would_show_if_it_were_read(suites):
    assert SECRET in suites.refusal(small('#/**/inc\\\nlude "secret"') | {"secret": f"#error {SECRET}\n"})


def test_a_shader_or_an_include_folder_outside_the_tree_reads_nothing(suites, tmp_path):
    secret = write(tmp_path, {"secret": f"#error {SECRET}\n"}) / "secret"
    assert "k.comp: no such file" in suites.refusal(small() | {"k.comp": secret})
    assert "no such file" in suites.refusal(gemm("gemm.comp", str(secret)))
    assert "no such file" in suites.refusal(small("#include <secret>", keys=f'include = ["..", "{tmp_path}"]'))


@pytest.mark.parametrize(
    "keys",
    [
        'flags = ["-I/etc"]',
        'flags = ["-o", "/tmp/out"]',
        'flags = ["-flimit-file", "/etc/passwd"]',
        'flags = ["/etc/passwd"]',
        'flags = ["-O\\n"]',
        """defines = { A = "1\\n#include </etc/passwd>" }""",
        """defines = { "A 1\\n#include </etc/passwd>" = 1 }""",
        """defines = { A = { value = "'1\\\\n#include </etc/passwd>'" } }""",
    ],
)
def test_flags_and_defines_carry_nothing_in(suites, keys):
    with pytest.raises(InputError, match=r"kernels\.k\.(flags|defines)"):
        suites.work(None, small(keys=keys))


def test_includes_in_dead_branches_need_not_exist_and_do_not_count_as_read(suites):
    lines = '#if 0\n#include "gone.glsl"\n#include "dead.glsl"\n#endif\n// #include "dead.glsl"\n#include "a.glsl"'
    guarded = '#ifndef A\n#define A\n#include "a.glsl"\nconst float include = 2;\n#endif'
    files = small(lines, "out_[0] = include;") | {"dead.glsl": "", "a.glsl": guarded}
    run_plan = suites.prepare(None, files)
    assert run_plan.comparisons == 1
    assert run_plan.paths == {"k": ["a.glsl", "k.comp"]}


def test_an_include_without_end_stops_at_the_limit(suites):
    detail = suites.refusal(small('#include "a.glsl"') | {"a.glsl": '#include "a.glsl"\n'})
    assert "limit of 32 nested includes" in detail


def test_a_huge_source_is_refused(suites):
    assert "limit of 16 MiB" in suites.refusal(small('#include "a.glsl"') | {"a.glsl": b" " * (17 << 20)})


def test_a_log_is_bounded_and_printable(suites):
    detail = suites.refusal(small(f"#error {'long ' * 5000}\0\x1b[2J"))
    assert detail.startswith("k.comp:2: error")
    assert len(detail) <= limits.LOG_CHARACTERS
    assert detail.replace("\n", "").isprintable()


def test_a_build_that_takes_too_long_fails_and_is_tried_again_later(suites, monkeypatch):
    files = small(body="out_[0] = 17;")
    with monkeypatch.context() as patch:
        patch.setattr(limits, "COMPILE_SECONDS", 0.0)
        assert suites.refusal(files) == "k.comp: glslc did not finish within the limit of 0 s"
    assert suites.plan(files)


def test_a_build_that_needs_too_much_memory_names_the_limit(suites, monkeypatch):
    monkeypatch.setattr(limits, "COMPILE_MEMORY", 192 * MIB)
    doubling = "#define A0 +out_[0]\n" + "".join(f"#define A{n + 1} A{n}; out_[0] = A{n}\n" for n in range(24))
    detail = suites.refusal(small(doubling, "out_[0] = A24;"))
    assert detail == "k.comp: glslc needs more than the limit of 192 MiB of memory"


def test_a_shader_that_passes_a_limit_is_not_tried_for_each_of_its_builds(suites, monkeypatch):
    monkeypatch.setattr(limits, "COMPILE_SECONDS", 0.0)
    variants = ", ".join(f"v{n} = {{ defines = {{ N{n} = 1 }} }}" for n in range(30))
    results = suites.work(None, small(body="out_[0] = 19;", keys=f"variants = {{ {variants} }}")).results
    assert {result.verdict for result in results} == {"failed"} and all(
        "limit of 0 s" in result.detail for result in results
    )
    assert sum("not built" in result.detail for result in results) >= 20


def test_a_warm_cache_starts_no_process_and_a_damaged_one_heals(suites, tmp_path, monkeypatch):
    monkeypatch.setenv("VKFARM_CACHE", str(tmp_path / "cache"))
    plan = suites.plan(GEMM)
    (entry,) = (tmp_path / "cache").rglob("*.json")
    entry.write_bytes(entry.read_bytes()[:100])
    assert suites.plan(GEMM) == plan
    monkeypatch.setattr(subprocess, "Popen", None)
    assert suites.plan(GEMM) == plan


def test_a_missing_compiler_is_not_the_suites_fault(suites, monkeypatch):
    monkeypatch.setenv("VKFARM_GLSLC", "/nowhere/glslc")
    with pytest.raises(UnavailableError, match="/nowhere/glslc"):
        suites.plan(GEMM)
    assert suites.prepare(None, GEMM, pools=[]).paths == {"gemm": ["gemm.comp"]}


def test_files_saved_on_windows_give_the_same_plan(suites):
    head, _, rest = SHADER.partition("void main")
    files = {
        "vkfarm.toml": MANIFEST.replace('"gemm.comp"', "'mes shaders\\gemm é.comp'"),
        "mes shaders/gemm é.comp": head + '#include "lib\\main.glsl"',
        "mes shaders/lib/main.glsl": "void main" + rest,
    }
    saved = {name: text.replace("\n", "\r\n").encode("utf-8-sig") for name, text in files.items()}
    saved["mes shaders/lib/main.glsl"] += "// déjà vu".encode("cp1252")
    assert suites.plan(saved) == suites.plan(GEMM)


def test_a_ready_made_module(suites, tmp_path):
    source = write(tmp_path, GEMM) / "gemm.comp"
    code = subprocess.check_output([os.environ["VKFARM_GLSLC"], "-O", "-DTILE=8", source, "-o", "-"])
    files = gemm('shader = "gemm.comp"', 'spirv = "gemm.spv"')
    run_plan = suites.prepare(None, files | {"gemm.spv": code})
    assert list(run_plan.modules.values()) == [code]
    assert run_plan.work[POOL.key].measurements[0].arms[0].plan.passes[0].push_constants == "40000000" * 3
    for damaged in (b"", b"version https://git-lfs", code[:-6], code[:20] + b"\0" * 8, code[:20]):
        assert suites.refusal(files | {"gemm.spv": damaged}).startswith("gemm.spv: cannot use this module")
    for at in range(20, len(code), 28):
        work = suites.work(None, files | {"gemm.spv": code[:at] + b"\x09" + code[at + 1 :]})
        assert len(work.measurements) + len(work.results) == 2


def test_a_shader_written_for_another_host_program(suites):
    shader = """#version 450
#extension GL_GOOGLE_include_directive : require
#extension GL_EXT_control_flow_attributes : enable
#include "types.glsl"
layout(local_size_x_id = 0, local_size_y = 1, local_size_z = 1) in;
layout(constant_id = 0) const uint BLOCK_SIZE = 32;
layout(constant_id = 2) const uint UNUSED = 5;
layout(binding = 0) buffer D { D_TYPE data[]; };
layout(binding = 0) buffer D4 { vec4 data4[]; };
layout(binding = 1) buffer Spare { float spare[]; };
shared float partial[BLOCK_SIZE];
void main() {
#ifdef DATA_A_F32
    partial[gl_LocalInvocationID.x] = ONE; barrier();
    [[unroll]] for (uint i = 0; i < BLOCK_SIZE; i++) data[i] = partial[i] + data4[0].x;
#endif
}"""
    keys = """flags = ["-fshader-stage=compute", "--target-env=vulkan1.2", "-O"]
include = ["common"]
defines = { D_TYPE = "float", DATA_A_F32 = "" }
spec_constants = [64, 0]"""
    files = small(keys=keys) | {
        "k.comp": shader,
        "common/real.glsl": "#define ONE 1",
        "common/types.glsl": Path("real.glsl"),
    }
    plan = suites.plan(files)
    assert plan.api_version == (1, 2)
    assert plan.passes[0].spec_constants == ((0, "40000000"), (2, "05000000"))
