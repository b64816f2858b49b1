"""The words and units with which people write about their figures never turn a regression into a gain."""

import pytest

from tests.exchange.samples import ops
from tests.exchange.test_threads import LLAMA, changes, compared, listed, llama
from vkfarm.errors import InputError

OLD, NEW = LLAMA + llama(100), LLAMA + llama(80)


def table(*rows):
    return "".join(f"| {row.replace(';', ' | ')} |\n" for row in rows)


@pytest.mark.parametrize(
    "text",
    [
        f"On master, after a reboot:\n{OLD}With the PR, same settings as before:\n{NEW}",
        f"PR (rebased on master):\n{NEW}master:\n{OLD}",
        f"Without the new shader:\n{OLD}With coopmat:\n{NEW}",
        f"### Before\nI will try the PR next\n{OLD}### After\nmaster was better\n{NEW}",
        f"# Before\nMy old RX 470:\n{OLD}My new RTX 3090:\n{OLD}# After\nMy old RX 470:\n{NEW}My new RTX 3090:\n{NEW}",
        f"Before:\n{OLD}After:\n{NEW}RTX 3090:\nNo Segmentation fault any more\n",
        table("time (ms);master;PR", "a;10;12.5"),
        table("test;before (t/s);after", "a;100;80"),
        table("test;before;after;unit", "a;100;80;GB/s", "b;10;12.5;ms"),
        table("test;before (ms per token);after (s/it)", "a;800;1"),
        f"# Before\n## base\n{OLD}## tiny\n{OLD}# After\n## base\n{NEW}## tiny\n{NEW}",
        f"1. Before\n{OLD}2. After\n{NEW}",
        f"_After_\n{NEW}[before]\n{OLD}",
        f"After:\n$ ./llama-bench -m base.gguf\n{NEW}Before:\n$ ./llama-bench -m base.gguf\n{OLD}",
        f"PR: {ops([125]).strip().splitlines()[-1]}\nmaster: {ops([100]).strip().splitlines()[-1]}\n",
        "Before:\n- a: 10 ms\n- b: 4 ms\nAfter:\n- a: 12.5 ms\n- b: 5 ms\n",
        "│ op │ before (ms) │ after (ms) │\n├────┼──┼──┤\n│ a │ 10 │ ~12.5 │\n",
        table("test;before (images / s);after (samples per second)", "a;100;80"),
        table("test;before (score, higher is better);after (score, higher is better)", "a;100;80"),
        table("test;before (x real time);after (x real time)", "a;100;80"),
        table("test;before (ops/s);after (ops/s)", "a;1.1M;880k", "Total time;1;9"),
        table("test;before;after", "a;1280 MiB/s;1 GiB/s", "b;1 Gelem/s;800 Melem/s"),
        table("test;before (s);after (s)", "a;48;1 min", "b;56;1:10", "c;1m20s;100", "d;0.8;1000 msec"),
        table("build;pp512 t/s;tg128 t/s", "master;100;50", "PR;80;40"),
        table("Hardware;Test;t/s master;t/s PR", "RTX 3090;pp8;10;8", ";tg8;5;4", "RX 470;pp8;5;4", ";tg8;10;8"),
        "Before\n" + table("Model;Enc.;Commit", "tiny;8;abc") + "After\n" + table("Model;Enc.;Commit", "tiny;10;def"),
    ],
)
def test_a_regression_is_read_as_one(text):
    assert set(changes(compared(text)).values()) == {25}


@pytest.mark.parametrize(
    "text",
    [
        f"b4000:\n{OLD}Rebased on master:\n{NEW}",
        f"b4000:\n{OLD}topic (vs master):\n{NEW}",
        f"I tried this PR:\n{OLD}That was master\n{NEW}",
        "kernel;before (us);after (us)\ngemm;960;1.200\n",
    ],
)
def test_what_has_two_meanings_is_asked_about(text):
    with pytest.raises(InputError, match=r"give --(before|decimal)"):
        compared(text)


def test_a_cell_in_an_unknown_unit_does_not_take_that_of_its_column():
    assert set(changes(compared(table("test;before (ms);after (ms)", "a;900;2 ticks"))).values()) == {"undecided"}


@pytest.mark.parametrize("crash", ["zsh: segmentation fault  ./llama-bench", "Bus error"])
def test_a_crash_before_the_first_row_fails_its_own_card(crash):
    text = f"## RX 470\nBefore:\n{OLD}After:\n{LLAMA}{crash}\n## RTX 3090\nBefore:\n{OLD}After:\n{OLD}"
    found = {(device, change) for (device, _), change in changes(compared(text)).items()}
    assert found == {("RX 470", "failed"), ("RTX 3090", 0)}


@pytest.mark.parametrize("card", ["RTX 3090\n", listed("RTX 3090")])
def test_a_reply_is_not_on_the_card_that_it_quotes(card):
    quoted = "".join(f"> {line}\n" for line in f"{card}Before:\n{OLD}After:\n{OLD}".splitlines())
    found = changes(compared(f"{quoted}\nBefore:\n{OLD}After:\n{NEW}"))
    assert {device: change for (device, _), change in found.items()} == {"RTX 3090": 0, "unknown": 25}


def test_files_whose_headings_are_the_other_way_round_are_refused(cli, tmp_path):
    (tmp_path / "a").write_text(f"After:\n{NEW}")
    (tmp_path / "b").write_text(f"Before:\n{OLD}")
    assert "swap the files" in cli("import", tmp_path / "a", tmp_path / "b").err


@pytest.mark.parametrize(
    ("line", "device"),
    [
        ("AMD Ryzen 9 5950X", "RTX 3090"),
        ("I have no AMD card to test", "RTX 3090"),
        ("Unlike on AMD it gets slower", "RTX 3090"),
        ("7900 XTX:", "7900 XTX"),
        ("Steam Deck", "Steam Deck"),
    ],
)
def test_only_the_name_of_a_gpu_changes_the_device(line, device):
    assert {name for name, _ in changes(compared(f"RTX 3090\n{line}\nBefore:\n{OLD}After:\n{NEW}"))} == {device}


@pytest.mark.parametrize("separator", "/_")
def test_a_name_without_breaks_fits_the_terminal(cli, tmp_path, separator):
    rows = (f"{'long_' * 30}{separator}{case};10;12.5" for case in "AB")
    (tmp_path / "paste").write_text(table("test;before (ms);after (ms)", *rows))
    printed = cli("import", tmp_path / "paste").out
    assert printed.count("slower +25.0") == 2
    assert max(map(len, printed.splitlines())) <= 100
