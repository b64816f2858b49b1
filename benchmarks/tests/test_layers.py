import pytest

from benchmarks.layers import LAYERS, halves, rescaled
from tests.kernels.checking import KERNELS


@pytest.mark.parametrize("kernel", LAYERS)
def test_the_suite_learns_from_the_fitted_half_and_never_sees_the_other(kernel):
    fitted, held_out = halves(kernel)
    table = KERNELS[kernel]
    assert len(held_out) >= len(fitted) >= 30
    assert [layer.case for layer in fitted if layer.case not in table.rule.cases] == []
    assert table.rule.shortlist_cases == rescaled(kernel)
    assert [layer.case for layer in held_out if layer.case in table.all_cases] == []
