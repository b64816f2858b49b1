import contextlib
import json
import random

import pytest

from tests.exchange.samples import DATA, ops, ops_row, ops_section, own
from vkfarm.errors import InputError
from vkfarm.formats import Row, benchmark_name, match_rows, read
from vkfarm.formats.text import number
from vkfarm.formats.vendors import vendor

SAMPLES = {path.name: path.read_text(encoding="utf-8") for path in sorted(DATA.iterdir()) if "version" not in path.name}


def figures(text):
    return {row.benchmark: row.us or row.state for row in read(text).rows}


def test_backend_ops_rows_outlive_a_log_line_and_say_why_they_have_no_time():
    [section] = read(SAMPLES["test-backend-ops.txt"]).sections
    assert (section.device, section.driver, section.slot) == ("Acme Test Card", "acme (open)", "Vulkan0")
    assert figures(SAMPLES["test-backend-ops.txt"]) == {
        "MUL_MAT/default/type_a=f32,m=64,bs=[1,1]": 241.44,
        "MUL_MAT/default/type_a=bf16,m=64,bs=[1,1]": "unsupported",
        "ADD/default/type=f32,ne=[4096,1]": 2.5,
        "CPY/default/type=f16": "failed",
    }
    assert (section.rows[0].flops, section.rows[2].bytes) == (117.44e6, 48 * 1024)


def test_a_row_that_was_cut_at_either_end_is_kept_as_unreadable():
    whole = ops([1, 2, 3])
    assert figures(whole[12 : whole.rindex("us/run")]) == {
        "unnamed/default/1": "unreadable",
        "ADD/default/type=f32,ne=[2,1]": 2,
        "ADD/default/type=f32,ne=[3,1]": "unreadable",
    }


def test_each_backend_has_its_section():
    text = "".join(ops_section(index, "Twin") + ops_row("ADD(n=1)", us) for index, us in enumerate([5, 7]))
    assert [(section.slot, section.rows[0].us) for section in read(text).sections] == [("Vulkan0", 5), ("Vulkan1", 7)]


def test_backend_ops_as_sql():
    insert = "INSERT INTO test_backend_ops (backend_name, op_name, op_params, supported, time_us, flops) VALUES ({});\n"
    text = insert.format("'Vulkan0', 'ADD', 'ne=[1,2]', '1', '2.000000', '5e9'")
    text += insert.format("'Vulkan0', 'ADD', 'ne=[3,4]', '0', '0.000000', '0'")
    assert figures(text) == {"ADD/default/ne=[1,2]": 2, "ADD/default/ne=[3,4]": "unsupported"}
    assert (read(text).sections[0].device, read(text).rows[0].flops) == ("", 10_000)
    with pytest.raises(InputError, match="INSERT at line 2 is damaged"):
        read(text[:-20])


@pytest.mark.parametrize("name", ["llama-bench.md", "llama-bench.csv", "llama-bench.jsonl"])
def test_llama_bench_rates_become_times_and_its_forms_match_each_other(name):
    [section] = read(SAMPLES[name]).sections
    assert section.device == "Acme Test Card (ACME X1)"
    assert [row.us for row in section.rows] == [250_000, 2_048_000]
    assert all(old and new for old, new, _ in match_rows(read(SAMPLES["llama-bench.md"]).rows, section.rows))


def test_llama_bench_json_has_samples_whatever_is_logged_inside_it():
    lines = json.dumps([json.loads(line) for line in SAMPLES["llama-bench.jsonl"].splitlines()], indent=1).split("\n")
    lines[3:3] = ["ggml_vulkan: Compiling shaders...", "[12:00:01] a logger's line", "2025-01-01 another"]
    assert read("\n".join(lines)).rows[0].samples == (249_000, 251_000)


def test_llama_bench_tables_from_old_builds_spreadsheets_and_rendered_pages():
    table, expected = SAMPLES["llama-bench.md"], figures(SAMPLES["llama-bench.md"])
    assert figures(table.replace("pp512", "pp 512").replace("±", "┬▒")) == expected
    rendered = [
        "\t".join(map(str.strip, line.strip("|").split("|"))) for line in table.split("\n")[2:] if "--" not in line
    ]
    assert figures("\n".join(rendered)) == expected
    assert list(figures("\n".join(table.split("\n")[5:])).values()) == list(expected.values())
    sheet = "My results\n\n" + SAMPLES["llama-bench.csv"].replace(",", ";").replace('"', "").replace(".5", ",5")
    assert figures(sheet + ";" * 12) == figures(SAMPLES["llama-bench.csv"])


def test_google_benchmark_takes_real_time_from_repetitions_or_else_their_aggregate():
    assert figures(SAMPLES["google-benchmark.json"]) == {
        **{"copy/default/8": 2000, "sum/default": 0.5, "net/default": 7, "net/default/shader:conv": 4},
        **{"lost/default": "failed", "big/default": "skipped", "odd/default": "unreadable"},
    }
    [section] = read(SAMPLES["google-benchmark.json"]).sections
    assert (section.device, section.rows[0].samples) == ("Acme Test Card", (1000, 2000, 6000))


def test_google_benchmark_on_the_console_names_its_device_as_uvkcompute_does():
    assert read(SAMPLES["google-benchmark.txt"]).sections[0].device == "Mali-G00"
    assert figures(SAMPLES["google-benchmark.txt"]) == {
        "copy/default/8/manual_time": 53.5,
        "sum<int, 4>/default/manual_time": 1500,
        "lost/default": "failed",
    }


def test_benchncnn_ran_on_the_chosen_device_or_the_cpu():
    text = SAMPLES["benchncnn.txt"]
    assert figures(text) == {"smallnet/default": 1500, "smallnet_int8/default": 11250}
    assert read(text).sections[0].device == "Acme Test Card"
    assert read(text.replace("gpu_device = 1", "gpu_device = -1")).sections[0].device == "CPU"


def test_our_own_json():
    text = own(
        {"name": "gemm/M=64", "samples_us": [1, 2, 9]}, {"name": " f16\0\n", "unsupported": "no f16"}, device="X"
    )
    assert figures(text) == {"gemm/default/M=64": 2, "f16/default": "unsupported"}


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("\n", "empty"),
        ("Thanks, looks good to me!", "not the output of any of"),
        (ops_section(0, "Card") + "  Backend Vulkan0: OK\n1/1 backends passed\nOK\n", "printed OK but timed nothing"),
        ('"backend_name","op_name","op_params"\n"Vulkan0","ADD","n=1"\n', "no timing columns"),
        (SAMPLES["llama-bench.csv"].partition("\n")[0], "header but no rows"),
        (SAMPLES["llama-bench.csv"][:-20], "line 3 has 12 columns"),
        (SAMPLES["google-benchmark.json"][:300], "cut short at line"),
        ("Run on (2 X 1000 MHz CPU s)\nmain.cc:1: check error: element 0 is wrong\n", "element 0 is wrong"),
        (own({"name": "gemm", "ms": 1}), r"timings\.0\.ms"),
        (own({"name": "gemm"}), "give a time"),
        (ops([1]) + SAMPLES["llama-bench.md"], "choose with --format"),
        ('{"timings": ' + "[" * 100_000, "nested too deeply"),
    ],
    ids=range(12),
)
def test_a_text_without_rows_gets_its_cause(text, cause):
    with pytest.raises(InputError, match=cause):
        read(text)


@pytest.mark.parametrize("name", SAMPLES)
def test_a_paste_reads_like_the_clean_text(name):
    rng, clean = random.Random(name), read(SAMPLES[name])
    habits = [
        lambda text: f"Here are mine:\n\n```\n{text}\n```\n",
        lambda text: "".join(f"\x1b[1;32m{line}\x1b[0m\n" for line in text.split("\n")),
        lambda text: "".join(f"> {line}\n" for line in text.split("\n")),
        lambda text: text.replace("\n", "\nWARNING: this driver is not conformant\n"),
        lambda text: text.replace("  ", "\xa0 "),
        lambda text: "\ufeff" + text.replace("\n", " \r\n"),
    ]
    for _ in range(30):
        text = SAMPLES[name]
        for habit in (candidate for candidate in habits if rng.random() < 0.5):
            text = habit(text)
        assert read(text) == clean, text


@pytest.mark.parametrize("name", SAMPLES)
def test_damage_gives_usable_rows_or_a_message(name):
    rng, readable = random.Random(name), 0
    for _ in range(300):
        text = SAMPLES[name]
        for _ in range(rng.randint(1, 3)):
            at = rng.randrange(len(text) + 1)
            junk = rng.choice(["", "\n", "-", "0", "nan", "1e999", '"', "|", ",", "[]", "null", "\0", "\ud800", "("])
            text = text[:at] + junk + text[at + rng.choice([0, 1, 5, 60]) :]
        with contextlib.suppress(InputError):
            for row in read(text).rows:
                assert 0 < row.us < 1e16 if row.state == "timed" else row.reason and row.us is None
            readable += 1
    assert readable > 10


def test_numbers_are_read_only_where_they_have_one_meaning():
    assert [number(text) for text in ("1234,5", "1,234.5", "1.234,5", "1 234.5")] == [1234.5] * 4
    with pytest.raises(ValueError, match="decimal point"):
        number("1,234")


def test_names_and_vendors():
    assert [benchmark_name(name) for name in ("OP(a=[1,2])", "OP()", "fit/8/16", "f<int(int)>/8")] == [
        *("OP/default/a=[1,2]", "OP/default", "fit/default/8/16", "f<int(int)>/default/8")
    ]
    names = ("RX 470", "gtx1060", "Intel(R) Arc(tm) A770", "llvmpipe (AMD host)", "CPU (AMD Ryzen)", "Radeon, GeForce")
    assert list(map(vendor, names)) == ["AMD", "NVIDIA", "Intel", "Mesa", "unknown", "unknown"]


def test_a_new_parameter_does_not_part_two_rows_unless_it_leaves_a_choice():
    before = [Row(name=name) for name in ("A(m=1)", "A(m=2)", "A(m=3)")]
    after = [Row(name=name) for name in ("A(m=1,v=0)", "A(m=2,v=0)", "A(m=2,v=1)")]
    paired = [(old.name, new.name, note) for old, new, note in match_rows(before, after) if old and new]
    assert paired == [("A(m=1)", "A(m=1,v=0)", "only after has v=0")]


def test_matching_keeps_every_row_once_and_never_joins_rows_that_disagree():
    rng = random.Random(1)

    def side():
        cases = ({key: rng.randrange(3) for key in "mnk" if rng.random() < 0.8} for _ in range(8))
        return {f"{rng.choice('AB')}({','.join(f'{k}={v}' for k, v in case.items())})": case for case in cases}

    for _ in range(200):
        old, new = side(), side()
        matches = match_rows(*([Row(name=name) for name in names] for names in (old, new)))
        assert sorted(match.before.name for match in matches if match.before) == sorted(old)
        assert [match.after.name for match in matches if match.after] == list(new)
        for one, other in ((old[m.before.name], new[m.after.name]) for m in matches if m.before and m.after):
            assert all(other.get(key, value) == value for key, value in one.items())


@pytest.mark.parametrize(("key", "old", "new"), [("backend", "Vulkan", "ROCm"), ("size", "0.60 GiB", "0.71 GiB")])
def test_llama_bench_rows_of_two_backends_or_files_are_not_repeats(key, old, new):
    row = "| tiny 1B Q4_0 | 0.60 GiB | 1.10 B | Vulkan | 99 | tg128 | 64.00 ± 0.10 |\n"
    header = "| model | size | params | backend | ngl | test | t/s |\n"
    assert figures(header + row + row.replace(old, new).replace("64.00", "32.00")) == {
        f"tg128/default/model=tiny 1B Q4_0,ngl=99,{key}={old}": 2e6,
        f"tg128/default/model=tiny 1B Q4_0,ngl=99,{key}={new}": 4e6,
    }
