import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.fixtures.store import answers, pool, report, result
from vkfarm.model.result import Verdict
from vkfarm.report import figures
from vkfarm.report.headline import headline
from vkfarm.report.policy import exit_status
from vkfarm.util.text import printable

NVIDIA, AMD, OTHER_AMD = pool("NVIDIA"), pool("AMD"), pool("AMD", "AMD Other Card")
SOFT, OTHER_SOFT = pool("Mesa", "llvmpipe 128", software=True), pool("Mesa", "llvmpipe 256", software=True)
SECOND = "gemm/default/M=128"


@pytest.mark.parametrize(
    ("pools", "expected", "status"),
    [
        ([answers(AMD, result("slower")), answers(NVIDIA, result("faster"))], "faster on NVIDIA, slower on AMD", 1),
        ([answers(AMD, result("slower")), answers(OTHER_AMD, result("slower"))], "slower on AMD", 1),
        ([answers(AMD, result("same")), answers(OTHER_AMD, result("slower"))], "slower on AMD Other Card", 1),
        ([answers(AMD, result("slower"), result("faster", SECOND))], "faster and slower on AMD", 1),
        ([answers(AMD, result("faster"), result("wrong", "gemm/tiled/M=1"))], "wrong on AMD, faster on AMD", 1),
        ([answers(SOFT, result("slower"))], "slower on llvmpipe 128 [software]", 1),
        (
            [answers(SOFT, result("faster")), answers(OTHER_SOFT, result("faster"))],
            "faster on both software devices",
            0,
        ),
        ([answers(NVIDIA, result("faster"), source="recorded")], "faster on NVIDIA (recorded)", 0),
        (
            [answers(AMD, result("unchanged"), result("slower", "gemm/tiled/M=1"))],
            "no change in what runs by default; variants slower on AMD",
            0,
        ),
        ([answers(AMD, result("unchanged"))], "no kernel changed", 0),
        (
            [answers(AMD, result("unchanged"), result("unsupported", SECOND, coverage_lost=True))],
            "no other kernel changed; not measured: 1 benchmark that base had",
            3,
        ),
        (
            [answers(pool("unknown", name), result("slower")) for name in ("Card One", "Card Two")],
            "slower on Card One and Card Two",
            1,
        ),
        ([answers(AMD, result("same"), result("new", SECOND))], "no change in speed, 1 new benchmark", 0),
        (
            [answers(AMD, result("unsupported", detail="it lacks shaderFloat16"))],
            "nothing could run: it lacks shaderFloat16",
            3,
        ),
        (
            [answers(AMD, result("same"), result("undecided", SECOND))],
            "no change found; not measured: 1 benchmark undecided",
            3,
        ),
        (
            [answers(AMD, result("same"), result("removed", SECOND, coverage_lost=True))],
            "no change in speed; not measured: 1 benchmark that base had",
            3,
        ),
        (
            [answers(NVIDIA, result("faster")), answers(AMD, state="missing", expected=1)],
            "faster on NVIDIA; not measured: AMD Test Card did not answer",
            3,
        ),
        (
            [answers(NVIDIA, result("faster")), answers(AMD, state="missing", expected=1, required=False)],
            "faster on NVIDIA; not measured: AMD Test Card did not answer",
            0,
        ),
    ],
)
def test_headline_and_status(pools, expected, status):
    assert (headline(report(*pools)), exit_status(report(*pools))) == (expected, status)


def test_a_vendor_is_not_named_for_a_card_that_did_not_answer():
    found = report(answers(AMD, result("faster")), answers(OTHER_AMD, state="missing", expected=1))
    assert headline(found) == "faster on AMD Test Card; not measured: AMD Other Card did not answer"


def test_uncovered_files_are_named():
    found = report(answers(AMD, result("unchanged")), uncovered=("src/host.cpp",))
    assert headline(found) == "no kernel changed; not measured: changes to src/host.cpp"


def test_two_drivers_of_one_card_are_told_apart():
    found = report(answers(AMD, result("same")), answers(pool("AMD", driver="2.0"), result("slower")))
    assert headline(found) == "slower on AMD Test Card, 2.0"


@settings(derandomize=True, deadline=None)
@given(st.lists(st.sampled_from(Verdict), max_size=6), st.lists(st.sampled_from(Verdict), max_size=6))
def test_no_result_elsewhere_hides_a_loss(on_nvidia, on_amd):
    def many(verdicts):
        return [result(verdict, f"k/default/N={at}") for at, verdict in enumerate(verdicts)]

    found = report(answers(NVIDIA, *many(on_nvidia)), answers(AMD, *many([*on_amd, "slower"])))
    assert exit_status(found) == 1
    assert any("slower on" in clause and "AMD" in clause for clause in headline(found).split(", "))


def test_figures():
    timed = result("slower", change=0.142, interval=(0.139, 0.145), base_us=98.6, head_us=1126, flops=2.252e9)
    assert figures.change(timed) == "+14.2 % [+13.9, +14.5]"
    assert figures.times(timed) == "98.6 µs → 1.13 ms"
    assert figures.throughput(timed) == "2.00 TFLOP/s"
    assert printable("a\x1b[2Jb\u202e") == "a\ufffd[2Jb\ufffd"
