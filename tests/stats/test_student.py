import pytest
from scipy.special import stdtrit

from vkfarm.stats.student import t_exceeded_with


@pytest.mark.parametrize("chance", [0.49, 0.05, 0.02, 1e-3, 1e-4, 1e-6, 1e-9, 1e-14])
def test_the_quantile_is_scipys(chance):
    for freedom in (*range(1, 201), 5000):
        assert t_exceeded_with(chance, freedom) == pytest.approx(-stdtrit(freedom, chance), rel=1e-9)
