"""The terminal gives the same answer as the comment."""

from tests.fixtures.store import answers, pool, report
from tests.report.examples import ACCEPTANCES, REPORTS
from vkfarm.report.advice import advice
from vkfarm_cli.render.terminal import print_report


def test_a_split_comes_with_its_advice_and_override(capsys):
    print_report(REPORTS["vendors_disagree"])
    (given,) = advice(REPORTS["vendors_disagree"])
    printed = capsys.readouterr().out
    assert f"Advice for {given.kernel}: keep this for NVIDIA only." in printed
    assert f"manifest:\n\n{given.manifest}\n" in printed


def test_an_acceptance_follows_the_headline(capsys):
    print_report(REPORTS["accepted"].model_copy(update={"acceptance": ACCEPTANCES["accepted"]}))
    assert capsys.readouterr().out.splitlines()[2] == "Accepted by octocat: It fixes an out-of-range read"


def test_a_cancelled_run_blames_no_device(capsys):
    print_report(report(answers(pool(), state="missing", expected=2), state="cancelled"))
    assert "cancelled; not measured: the rest on Acme Test Card" in capsys.readouterr().out
