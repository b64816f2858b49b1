"""Each side's error reaches every form of the report, and a loss of accuracy is said."""

import pytest

from tests.fixtures.store import answers, report
from tests.report.examples import NVIDIA, RUN, timed
from vkfarm.report.document import document
from vkfarm.report.markdown import markdown
from vkfarm_cli.render.terminal import print_report


@pytest.mark.parametrize(("head_error", "is_loss"), [(3e-7, False), (6e-6, True)])
def test_errors_are_shown(capsys, head_error, is_loss):
    shown = report(answers(NVIDIA, timed(0.001, base_error=2e-7, head_error=head_error)), **RUN)
    figures = f"2.0e-07 → {head_error:.1e}"
    print_report(shown)
    terminal, comment, [result] = capsys.readouterr().out, markdown(shown), document(shown)["results"]
    assert f"error {figures}" in terminal
    assert figures in comment
    assert ("less accurate" in terminal, "**Less accurate than base**" in comment) == (is_loss, is_loss)
    assert (result["base_error"], result["head_error"], document(shown)["status"]) == (2e-7, head_error, 0)
