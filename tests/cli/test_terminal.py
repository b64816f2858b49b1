"""The layout of a report on a terminal."""

import random

import pytest

from tests.fixtures.store import answers, pool, report, result
from vkfarm_cli.render import names, terminal

SHARED = "type_kernel=f32,stride0=1,stride1=1,padding0=0,padding1=0,dilation0=1,dilation1=1,cwhn=0"
TIMES = {"change": 1.076, "interval": (0.807, 1.384), "base_us": 732, "head_us": 1500}


def conv(size):
    return f"CONV_2D/default/ne_input=[{size},19,256,16],ne_kernel=[4,4,256,4096],{SHARED}"


@pytest.fixture
def printed(capsys):
    def call(*pools, full=False):
        terminal.print_report(report(*pools), full)
        return capsys.readouterr().out

    return call


@pytest.mark.parametrize("devices", [1, 2, 3, 7])
def test_any_number_of_devices_fits_100_columns_with_every_interval(printed, devices):
    results = [result("slower", conv(size), **TIMES) for size in (19, 58)]
    pools = [answers(pool(f"Intel(R) Arc(tm) A77{number} Graphics (DG2)"), *results) for number in range(devices)]
    out = printed(*pools, answers(pool("Asleep"), state="missing", expected=1))
    assert out.splitlines()[1].endswith("did not answer")
    assert max(map(len, out.splitlines()[2:])) <= 100
    assert out.count("slower +107.6 % [+80.7, +138.4]") == 2 * devices
    assert "Intel Arc A770" in out
    assert "Asleep Test Card: 1 result, no answer" in out
    assert "\n  ne_input=[58,19,256,16]  " in out


def test_steady_rows_are_counted_unless_everything_is_asked_for(printed):
    same = [result("same", conv(size), change=size / 1000, base_us=1, head_us=1) for size in range(1, 7)]
    rougher = result("same", conv(7), change=0, base_us=1, head_us=1, base_error=1e-7, head_error=1e-3)
    part = answers(pool(), *same, rougher, result("unchanged", "add/default/N=1"), result("wrong", "sum/default/N=1"))
    out = printed(part)
    assert "6 benchmarks of CONV_2D the same (+0.1 % to +0.6 %)" in out
    assert "1 benchmark unchanged" in out
    assert "error 1.0e-07 → 1.0e-03, less accurate" in out
    assert out.index("\nsum\n") < out.index("\nCONV_2D ")
    assert "ne_input=[1," not in out
    assert all(cell.benchmark in printed(part, full=True) for cell in part.results)


def test_kernels_with_one_benchmark_each_share_a_table(printed):
    out = printed(answers(pool(), *(result("slower", f"{net}/default/model=tiny", **TIMES) for net in ("pp", "tg"))))
    assert [line.split()[0] for line in out.splitlines()[3:]] == ["model=tiny", "Acme", "1.0", "pp", "tg"]


def test_shortened_cases_stay_distinct():
    rng = random.Random(3)
    for _ in range(300):
        parts = (rng.choices(["8", "16", "M=1", "N=2"], k=rng.randint(1, 3)) for _ in range(rng.randint(1, 4)))
        cases = sorted({rng.choice(",/").join(own) for own in parts})
        assert len(set(names.without_shared_parts(cases)[1].values()) - {""}) == len(cases)


@pytest.mark.parametrize(
    ("cases", "shared", "left"),
    [
        (
            ["ADD(type=f32,ne=[1,2],nf=1)", "ADD(type=f32,ne=[3,4],nf=1)"],
            "ADD(type=f32,nf=1)",
            ["ne=[1,2]", "ne=[3,4]"],
        ),
        (["ADD(type=f32,n=1)", "ADD(type=f16,n=2)"], "ADD", ["type=f32,n=1", "type=f16,n=2"]),
        (["ADD(type=f32)", "MUL(type=f32)"], "", ["ADD(type=f32)", "MUL(type=f32)"]),
        (["ADD(type=f32)"], "", ["ADD(type=f32)"]),
    ],
)
def test_the_rows_of_one_operation_leave_both_its_brackets_in_the_title(cases, shared, left):
    assert names.without_shared_parts(cases) == (shared, dict(zip(cases, left, strict=True)))
