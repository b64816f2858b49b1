import pytest

from benchmarks.layers import FITTED, HELD_OUT, rescaled
from tests.kernels.checking import KERNELS


@pytest.mark.parametrize("kernel", FITTED)
def test_the_suite_learns_from_the_fitted_layers_and_never_sees_the_others(kernel):
    table = KERNELS[kernel]
    assert len(HELD_OUT[kernel]) >= 30
    assert table.rule.cases == [layer.case for layer in FITTED[kernel]]
    assert table.rule.shortlist_cases == rescaled(kernel)
    assert [layer.case for layer in HELD_OUT[kernel] if layer.case in table.all_cases] == []
