import pytest
from rich.console import Console

from tests.fixtures.store import answers, pool, report, result
from vkfarm_cli.render import terminal

NAME = "conv2d/default/N=2,Cin=3,H=21,W=18,Cout=67,KH=3,KW=4,padding=2"


@pytest.mark.parametrize(("width", "times_named"), [(80, 2), (200, 1)])
def test_names_and_intervals_are_never_folded(monkeypatch, capsys, width, times_named):
    monkeypatch.setattr(terminal, "console", lambda: Console(width=width))
    slower = result("slower", NAME, change=1.076, interval=(0.807, 1.384), base_us=732, head_us=1500)
    asleep = answers(pool("Third"), state="missing", expected=1)
    terminal.print_report(report(answers(pool("One"), slower), answers(pool("Other"), slower), asleep))
    out = capsys.readouterr().out
    assert out.count(NAME) == times_named
    assert out.count("slower +107.6 % [+80.7, +138.4]") == 2
    assert "no answer" in out
