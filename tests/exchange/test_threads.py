"""Pastes as people post them: several cards, both sides, and tables of any tool. No figure here is a measurement."""

import io
import random

import pytest

from tests.exchange.samples import ops, ops_section
from tests.fixtures.skips import outside_data
from vkfarm.errors import InputError
from vkfarm.exchange.pasted import compare_pastes
from vkfarm.formats.detection import Paste, read, read_paste
from vkfarm.formats.model import Hints
from vkfarm.formats.pastes.sides import split

CARDS = ("NVIDIA GeForce RTX 3090", "AMD Radeon Pro VII", "Intel Arc A770", "AMD Radeon RX 470")
LLAMA = "| model | size | params | backend | ngl | test | t/s |\n| --- | --- | --- | --- | --- | --- | --- |\n"


def llama(rate, test="pp512", ngl=99):
    return f"| tiny 1B | 1 GiB | 1 B | Vulkan | {ngl} | {test} | {rate:.2f} ± 0.10 |\n"


def listed(card, slot=0, cores="none"):
    return f"ggml_vulkan: {slot} = {card} (acme) | uma: 0 | fp16: 1 | matrix cores: {cores}\n"


def compared(*texts, before="", after="", repeats=None, **hints):
    pastes = [read_paste(text, hints=Hints(**hints)) for text in texts]
    if len(pastes) == 1:
        pastes = [Paste(pastes[0].format, half) for half in split(pastes[0].entries, before, after)]
    return compare_pastes(*pastes, repeats=repeats)


def changes(report):
    """Return each change in per cent, or else the verdict, by device and benchmark."""
    return {
        (part.pool.name, result.benchmark): result.verdict if result.change is None else round(100 * result.change, 1)
        for part, result in report.results()
    }


def by_name(report):
    return {name.replace("/default", ""): change for (_, name), change in changes(report).items()}


TOOLS = {
    "ops": lambda us: ops([us, 7]),
    "llama": lambda us: LLAMA + llama(1e5 / us),
    "gbench": lambda us: f"Benchmark   Time   CPU   Iterations\n---\ncopy/8   {us} us   1 us   100\n",
    "table": lambda us: f"name,time (ms)\ncopy,{us}\n",
    "ncnn": lambda us: f"  net  min = 1.00  max = 900.00  avg = {us:.2f}\n",
}
LABELS = ["<details><summary>{}</summary>\n", "### {}\n", "**{}**\n", "{}:\n", "{}\n", "Results on my {}:\n"]


@pytest.mark.parametrize("tool", TOOLS)
def test_no_arrangement_of_blocks_hides_a_regression_on_one_card(tool):
    rng = random.Random(tool)
    for _ in range(60):
        cards = rng.sample(CARDS, rng.randint(2, 4))
        times = {card: rng.randrange(50, 200) for card in cards}
        label = rng.choice([*LABELS, *[None] * (tool in ("ops", "llama"))])
        fence = rng.choice(["", "```\n"])
        words = rng.choice([("Before:", "After:"), ("# master", "# PR"), ("Without the patch", "With the patch")])

        def block(card, side, label=label, fence=fence, cards=cards, times=times, words=("", "")):
            us = times[card] * (1, 1.25 if card == cards[0] else 0.8)[side]
            return (label.format(card) if label else listed(card)) + f"{words[side]}\n{fence}{TOOLS[tool](us)}{fence}\n"

        halves = ["".join(block(card, side) for card in rng.sample(cards, len(cards))) for side in (0, 1)]
        mixed = [block(card, side, words=words) for card in cards for side in (0, 1)]
        whole = [f"{words[side]}\n{halves[side]}" for side in (0, 1)]
        texts = rng.choice([halves, *(["".join(rng.sample(parts, len(parts)))] for parts in (mixed, whole))])
        found = {part.pool.name: part.results[0].verdict for part in compared(*texts).pools}
        assert found == {card: "slower" if card == cards[0] else "faster" for card in cards}, texts


@pytest.mark.parametrize("tool", TOOLS)
def test_repeats_that_nothing_explains_are_never_merged_silently(tool):
    before, after = (TOOLS[tool](one) + TOOLS[tool](other) for one, other in ((100, 200), (125, 160)))
    with pytest.raises(InputError, match=r"comes 2 times before, at lines \d+ and \d+.*--repeats"):
        compared(before, after)
    assert {25, -20} <= set(changes(compared(before, after, repeats="apart")).values())
    assert "median" in compared(before, after, repeats="median").notes[-1]
    assert "median" in compared(TOOLS[tool](100) + TOOLS[tool](101), TOOLS[tool](100)).notes[-1]


@pytest.mark.parametrize(
    ("above", "tool", "trait"),
    [
        (lambda mode: listed(CARDS[0], cores=mode), "llama", "matrix_cores=1"),
        (lambda mode: f"num_threads = {mode}\n", "ncnn", "num_threads=1"),
        (lambda mode: f"## mode {mode}\n", "table", "under=mode 1"),
        (lambda mode: f"$ FAST={mode} ./bench\n", "gbench", "under=FAST=1 ./bench"),
    ],
)
def test_a_setting_keeps_rows_apart(above, tool, trait):
    before = above(1) + TOOLS[tool](100) + above(2) + TOOLS[tool](200)
    after = above(2) + TOOLS[tool](160) + above(1) + TOOLS[tool](125)
    assert {name.endswith(trait): change for name, change in by_name(compared(before, after)).items()} == {
        True: 25,
        False: -20,
    }


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("| Test | Before (GFLOPS) | After (TFLOPS) | Δ% |\n| ADD(n=1) | 500 | 0.4 | -20% |", {"ADD/n=1": 25}),
        ("op      PR ms    master ms\nblur    2.5      2.0\nTotal   2.5      2.0", {"blur": 25}),
        ("Kernel;old;new\nblur;2,0 ms;2500 us\nsum;1 ms;crash", {"blur": 25, "sum": "failed"}),
        ("name\tbranch\ttime (us)\nblur\tmain\t2\nblur\ttopic\t2.5", {"blur": 25}),
        ("Before:\nblur: 2 ms\nsum 4 ms\nAfter:\nblur: 2.5 ms\nsum 2 ms", {"blur": 25, "sum": -50}),
        (
            "| GPU | Model | Test | t/s master | t/s topic | Speedup |\n| RX 470 | tiny | tg128 | 50 | 40 | 0.80 |",
            {"tg128/model=tiny": 25},
        ),
        (
            "Benchmark      Time      CPU    Time Old    Time New    CPU Old    CPU New\n---\n"
            "copy/8      +0.2500   +0.1000     2    2    2    2\nOVERALL_GEOMEAN   +0.2500   +0.1   0   0   0   0",
            {"copy/8": 25},
        ),
        (
            "# copy\n## [0] Quadro RTX 8000\n| Num | Ref Time | Ref Noise | Cmp Time | Cmp Noise | Diff | Status |\n"
            "| 10 | 4 us | 1% | 5 us | 1% | 1 us | FAIL |",
            {"copy/num=10": 25},
        ),
    ],
)
def test_one_paste_with_both_sides(text, expected):
    assert by_name(compared(text)) == expected


@pytest.mark.parametrize(
    ("template", "name"),
    [
        ("| GPU | Config | Model | Th | Enc. | Commit |\n| RX 470 | VULKAN | base | 4 | {} | a{} |", "encode/config="),
        ("| PP | TG | B | N_KV | T_TG s | S_TG t/s |\n| 8 | 8 | 2 | 32 | {0} | {2} |", "tg/pp=8,tg=8,b=2"),
        ("Benchmark   Time(ns)   CPU(ns) Iterations\n---\ncopy/8   {}   1   100", "copy/8"),
        ('name,iterations,real_time,cpu_time,time_unit,error_occurred\n"copy/8",9,{},1,us,', "copy/8"),
        ("## copy\n| N | Samples | CPU Time | Noise | GPU Time |\n| 2^9 | 9x | 99 us | 1% | {} us |", "copy/n=2^9"),
        ("a long name\n    time:   [1.0 ms {} ms 99 ms]", "a long name"),
        ("Vulkan Timings:\nMUL_MAT m=1, n=2: 6 x {} us\nTotal time: 9 us.", "MUL_MAT/m=1,n=2"),
        ("Name (time in us)   Min   Median   OPS\ntest_blur   1.0 (1.0)   {} (1.0)   5.0", "test_blur"),
        ('{{"machine_info": {{}}, "benchmarks": [{{"name": "blur", "stats": {{"median": {}}}}}]}}', "blur"),
    ],
)
def test_each_tool_s_time_is_found(template, name):
    [(found, change)] = by_name(compared(template.format(4.0, 1, 50), template.format(5.0, 2, 40))).items()
    assert (found.startswith(name), change) == (True, 25), found


@pytest.mark.parametrize(
    ("text", "option", "answer"),
    [
        ("| op | b100 (ms) | b200 (ms) |\n| blur | 4 | 5 |", "--before LABEL.*'b100' and 'b200'", {"before": "b100"}),
        ("| op | master ms | PR 1 ms | v2 ms |\n| blur | 4 | 1 | 5 |", "--after", {"before": "master", "after": "v2"}),
        (f"Tiled:\n{ops([5])}Naive:\n{ops([4])}", "--before LABEL.*'Tiled' and 'Naive'", {"before": "naive"}),
        (ops([5]) + ops([4]), "--before first or --before last", {"before": "last"}),
        ("| op | before | after |\n| blur | 5 | 4 |", "--better higher", {"better": "higher"}),
        ("op;before ms;after ms\nblur;1,200;1500", "line 2: 1,200 .*--decimal", {"decimal": "point"}),
    ],
)
def test_what_has_two_meanings_is_asked(text, option, answer):
    with pytest.raises(InputError, match=option):
        compared(text)
    assert list(changes(compared(text, **answer)).values()) == [25]


@pytest.mark.parametrize(
    "text",
    [
        "After (ms),Before (ms),Kernel,GPU\n2.5,2.0,blur,显卡",
        "GPU,Kernel,Before,After\n,,ms,ms\n显卡,blur,2.0,2.5",
        "GPU,Kernel,Before \uff08ms\uff09,After \uff08ms\uff09\n显卡,blur,\uff12.0,\uff12\uff0e\uff15",
        "| GPU | Kernel | old ms | new ms | mine\n|--|--|--|--|\n| <b>显卡</b>&nbsp; | blur | 2.0 | **2.5** | <- ouch",
    ],
)
def test_a_table_as_people_type_it_reads_like_a_clean_one(text):
    assert changes(compared(text)) == {("显卡", "blur/default"): 25}


def test_a_rate_gives_a_change_but_no_made_up_time():
    [(_, result)] = compared("| op | before (GB/s) | after (GB/s) |\n| copy | 5 | 4 |").results()
    assert (result.verdict, result.base_us, result.head_us) == ("slower", None, None)


def test_rows_go_to_the_device_that_ran_them():
    def devices(text):
        return [(section.device, section.driver) for section in read(text).sections]

    both = listed(CARDS[0]) + listed(CARDS[2], 1)
    table = "| model | backend | {} | test | t/s |\n| tiny | {} | {} | tg8 | 5 |\n"
    assert devices(both + table.format("main_gpu | sm", "Vulkan", "1 | none")) == [(CARDS[2], "acme")]
    rocm = "  Device 0: Radeon 8060S, gfx1151 (0x1151), VMM: no\n"
    assert devices(rocm + both + table.format("dev", "ROCm,Vulkan", "ROCm0")) == [("Radeon 8060S", "ROCm")]
    second = listed(CARDS[0]) + ops([1], CARDS[0]) + ops_section(0, CARDS[1]) + ops([1])
    assert devices(second) == [(CARDS[0], "acme"), (CARDS[1], "")]


def test_a_crash_fails_the_rows_that_it_cut_off():
    crash = "terminate called after throwing an instance of 'vk::DeviceLostError'\nAborted (core dumped)\n"
    report = compared(LLAMA + llama(9) + llama(5, "tg128"), LLAMA + llama(9) + crash)
    assert [(result.verdict, result.detail) for _, result in report.results()] == [
        ("same", ""),
        ("failed", crash.partition("\n")[0]),
    ]


def test_a_changed_default_or_run_length_parts_no_rows_but_another_model_does():
    [(_, result)] = compared(LLAMA + llama(5), LLAMA + llama(4, ngl=-1)).results()
    assert (result.verdict, result.detail) == ("slower", "ngl was 99 and is -1")
    short, long = (TOOLS["gbench"](us).replace("/8", f"/8/iterations:{us}0") for us in (4, 5))
    assert list(changes(compared(short, long)).values()) == [25]
    with pytest.raises(InputError, match="every row is unmatched"):
        compared(LLAMA + llama(5), LLAMA + llama(4).replace("tiny", "huge"))


@pytest.mark.parametrize(
    "text",
    [
        '{"benchmarks": [{"name": "copy", "states": []}]}',
        "Benchmark 1: sleep\n  Time (mean ± σ):     102.0 ms ±   0.3 ms    [User: 0.5 ms, System: 0.9 ms]",  # noqa: RUF001
        "| card | memory |\n| --- | --- |\n| RX 470 | 4 |",
    ],
)
def test_output_that_is_not_read_is_not_taken_for_another_tool_s(text):
    with pytest.raises(InputError, match="not the output of any of"):
        read_paste(text)


def test_a_comment_on_standard_input(cli, monkeypatch):
    comment = f"With the patch:\n{ops([5])}Main branch:\n{ops([4])}"
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(comment.encode("utf-16"))))
    outcome = cli("import", "-", "--json")
    assert (outcome.status, outcome.json["results"][0]["change"]) == (1, 0.25)


def test_the_real_split(cli, tmp_path):
    folder = outside_data("pastes") / "test-backend-ops"
    comment = "".join(
        f"### {card}\n{side}:\n```\n{(folder / f'pr15056_{name}_{side}.txt').read_text()}```\n"
        for card, name in (("RX 470", "rx470"), ("NVIDIA H200", "h200"))
        for side in ("before", "after")
    )
    (tmp_path / "comment.md").write_text(comment)
    headline = cli("import", tmp_path / "comment.md", "--json").json["headline"]
    assert headline.startswith("faster on NVIDIA (imported), slower on AMD (imported)")
