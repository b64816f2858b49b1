"""`vkfarm import BEFORE AFTER`, with no farm."""

import random

import pytest

from tests.exchange.samples import DATA, ops, ops_row, ops_section, own
from tests.fixtures.skips import outside_data
from vkfarm.exchange.pasted import compare
from vkfarm.exchange.run_file import RunFile
from vkfarm.formats import read


@pytest.fixture
def paste(cli, tmp_path):
    def call(before, after, *options, encoding="utf-8"):
        for name, text in (("before.txt", before), ("after.txt", after)):
            (tmp_path / name).write_text(text, encoding=encoding)
        return cli("import", tmp_path / "before.txt", tmp_path / "after.txt", *options)

    return call


def column(outcome, name):
    return [entry[name] for entry in outcome.json["results"]]


def test_unpaired_figures_get_no_interval_and_a_stated_threshold(paste):
    outcome = paste(ops([100, 100, 100, 100]), ops([125, 104, 80]), "--json")
    assert outcome.status == 1
    assert column(outcome, "verdict") == ["slower", "same", "faster", "removed"]
    assert column(outcome, "change") == [pytest.approx(0.25), pytest.approx(0.04), pytest.approx(-0.2), None]
    assert column(outcome, "interval") == [None] * 4
    assert "unmatched" in column(outcome, "detail")[3]
    assert "threshold of 5 %" in outcome.json["notes"][0]
    assert {"vendor": "unknown", "name": "unknown", "source": "imported"}.items() <= column(outcome, "device")[
        0
    ].items()


def test_the_exit_status_and_the_threshold(paste):
    assert paste(ops([100]), ops([104])).status == 0
    assert paste(ops([100]), ops([104]), "--threshold", "0.03").status == 1
    assert paste(ops([100, 100]), ops([100])).status == 3
    paste(ops([100]), ops([104]), "--threshold", "3").assert_refused("fraction")


def test_markdown_says_that_the_figures_are_imported_and_unpaired(paste):
    text = paste(ops([100]), ops([125]), "--device", "Acme Card", "--markdown").out
    assert all(words in text for words in ("+25.0", "imported", "Unpaired", "| "))


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
def test_files_as_windows_saves_them(paste, encoding):
    table = (DATA / "llama-bench.md").read_text(encoding="utf-8").replace("\n", "\r\n")
    outcome = paste(table, table.replace("62.50", "50.00"), "--json", encoding=encoding)
    assert column(outcome, "change") == [0, 0.25]


def test_devices_are_paired_by_name_and_chosen_with_an_option(paste):
    before = ops_section(0, "Card One") + ops([10]) + ops_section(1, "Card Two") + ops([20])
    after = ops_section(0, "Card Two") + ops([30]) + ops_section(1, "Card One") + ops([10])
    assert list(paste(before, after, "--json").verdicts().values()) == ["slower", "same"]
    assert column(paste(before, ops([10]), "--device", "two", "--json"), "change") == [-0.5]
    paste(before, ops([10])).assert_refused("--device", "Card One and Card Two")
    paste(before, after, "--device", "Card Six").assert_refused("Card Six", "Card One")


def test_two_cards_of_one_model_stay_apart(paste):
    before, after = (ops_section(0, "Twin") + ops([10]) + ops_section(1, "Twin") + ops([us]) for us in (20, 30))
    found = {name: verdict for (_, name), verdict in paste(before, after, "--json").verdicts().items()}
    assert found == {"Twin (Vulkan0)": "same", "Twin (Vulkan1)": "slower"}


def test_what_cannot_be_compared_is_refused_with_its_cause(paste, cli, tmp_path):
    paste(ops([1], "Card One"), ops([1], "Card Two")).assert_refused("different devices", "Card One", "Card Two")
    paste(ops([1], "Card One"), ops([1], "Card Two"), "--device", "card").assert_refused("different devices")
    paste(ops([1]), "OK").assert_refused("after.txt", "no timings")
    paste("  ADD(n=1): OK\n", ops([1])).assert_refused("before.txt", "test-backend-ops perf")
    paste(ops([1]), ops_row("MUL(n=1)", 1)).assert_refused("every row is unmatched")
    paste(ops([1]), own({"name": "a", "us": 1})).assert_refused("test-backend-ops", "vkfarm")
    paste(ops([1]), ops([1]), "--repo", "r").assert_refused("--head")
    cli("import", tmp_path / "before.txt").assert_refused("BEFORE and AFTER")
    cli("import", tmp_path / "absent", tmp_path / "after.txt").assert_refused("absent", "No such file")


def test_faults_and_scattered_repetitions_get_their_own_verdicts(paste):
    sides = {
        "failed": ({"us": 1}, {"error": "lost"}),
        "broken": ({"error": "lost"}, {"error": "lost"}),
        "unsupported": ({"us": 1}, {"unsupported": "no f16"}),
        "new": ({"skipped": "too slow"}, {"us": 1}),
        "undecided": ({"samples_us": [5, 8, 10, 14, 20]}, {"samples_us": [6, 9, 12, 15, 19]}),
    }
    texts = (own(*({"name": name, **pair[side]} for name, pair in sides.items())) for side in (0, 1))
    outcome = paste(*texts, "--json")
    assert column(outcome, "verdict") == list(sides)
    assert column(outcome, "coverage_lost") == [False, False, True, False, False]


def test_any_two_tables_give_a_result_for_each_row_and_make_a_valid_run_file():
    rng = random.Random(2)
    for _ in range(50):
        before, after = ([rng.randrange(90, 110) for _ in range(rng.randint(1, 6))] for _ in range(2))
        report = compare(read(ops(before)), read(ops(after)))
        [results] = [part.results for part in RunFile.unseal(RunFile.of(report).seal()).pools]
        assert len(results) == max(len(before), len(after))
        for old, new, result in zip(before, after, results, strict=False):
            assert (result.verdict == "slower") == (100 * new >= 105 * old)


def test_the_rx_470_pair(cli):
    files = (outside_data("pastes") / "test-backend-ops" / f"pr15056_rx470_{side}.txt" for side in ("before", "after"))
    outcome = cli("import", *files, "--device", "Radeon RX 470", "--json")
    assert [round(100 * change, 1) for change in column(outcome, "change")[:5]] == [24.3, 8.6, 14.4, 13.5, 14.8]
    assert (outcome.status, outcome.json["headline"].partition(";")[0]) == (1, "slower on AMD (imported)")
    assert "ne_input=[224,224,1,1]" in column(outcome, "benchmark")[5]
    assert "unmatched" in column(outcome, "detail")[5]


@pytest.mark.parametrize(
    ("before", "after", "verdicts"),
    [
        ("pr14933_rx470_after.txt", "pr15056_rx470_before.txt", "same " * 5 + "new"),
        ("stored_8060s_b9049.csv", "stored_8060s_b9049_rerun.csv", "same same"),
        ("pr13506_rtx3090_coopmat1.md", "pr13506_rtx3090_coopmat2.md", "faster same new new"),
    ],
)
def test_real_pairs(cli, before, after, verdicts):
    pastes = outside_data("pastes")
    outcome = cli("import", *(next(pastes.glob(f"*/{name}")) for name in (before, after)), "--json")
    assert column(outcome, "verdict") == verdicts.split()


def test_every_real_paste_is_the_same_as_itself_or_is_known_to_have_no_timings(cli):
    pastes = outside_data("pastes")
    outcomes = {
        path.name: cli("import", path, path, "--json") for path in pastes.glob("*/*") if path.parent.name != "licenses"
    }
    empty = {"issue11559_w7800_empty_but_ok.txt", "stored_header_only.csv", "uvkcompute_issue42_rtx4070_abort.txt"}
    for name, outcome in outcomes.items():
        if name in empty:
            outcome.assert_refused("no timings")
        else:
            assert (outcome.status, set(column(outcome, "verdict")) - {"unsupported"}) == (0, {"same"}), name


def test_rows_that_gained_a_time_are_new_and_not_strangers(paste):
    before = ops([10], "Card One") + ops_section(1, "Card Two") + "  ADD(type=f32,ne=[1,1]): not supported\n"
    outcome = paste(before, ops([10], "Card Two"), "--device", "two", "--json")
    assert (outcome.status, column(outcome, "verdict")) == (0, ["new"])


def test_no_device_is_given_another_ones_name(paste):
    two = "".join(f"Backend {at + 1}/2: Vulkan{at}\n{ops([10 + at])}" for at in (0, 1))
    paste(two, two, "--device", "Radeon RX 470").assert_refused("Vulkan0 and Vulkan1")
    assert column(paste(two, two, "--device", "Vulkan1", "--json"), "head_us") == [11]
    gpu, cpu = (f"Backend 1/1: {slot}\n{ops([10])}" for slot in ("Vulkan0", "CPU"))
    paste(cpu, gpu).assert_refused("different devices", "CPU", "Vulkan0")


def test_markdown_names_the_device_and_a_setting_that_differs(paste):
    table = (DATA / "llama-bench.md").read_text(encoding="utf-8")
    text = paste(table, table.replace("Vulkan  |", "CUDA |").replace("62.50", "50.00"), "--markdown").out
    assert "Slower on Acme Test Card" in text
    assert "backend was Vulkan and is CUDA" in text
