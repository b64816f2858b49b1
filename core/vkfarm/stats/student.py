"""This module has Student's t quantile. Importing SciPy's takes longer than timing a short kernel does."""

import math
from statistics import NormalDist

PRECISION = 1e-12


def t_exceeded_with(chance: float, freedom: int) -> float:
    """Return the value that Student's t exceeds with this chance, which must be under a half."""
    log_t = math.log(-NormalDist().inv_cdf(chance))
    for _ in range(100):  # Newton's method. In logarithms the tail is concave and nearly straight.
        tail, slope = _tail_and_slope(math.exp(log_t), freedom)
        step = math.log(tail / chance) * tail / slope
        log_t += step
        if abs(step) < PRECISION:
            break
    return math.exp(log_t)


def _tail_and_slope(t: float, freedom: int) -> tuple[float, float]:
    """Return the chance of exceeding t, and t times the density there."""
    half, x, rest = freedom / 2, freedom / (freedom + t * t), t * t / (freedom + t * t)
    slope = math.exp(math.lgamma(half + 0.5) - math.lgamma(half) + half * math.log(x)) * math.sqrt(rest / math.pi)
    if t > 3:
        return slope / freedom * _series(half, 0.5, x), slope
    return 0.5 - slope * _series(0.5, half, rest), slope


def _series(a: float, b: float, x: float) -> float:
    """Return the hypergeometric series F(a + b, 1; a + 1; x) of the incomplete beta function. No term is negative."""
    total, term, count = 1.0, 1.0, 0
    while term > 1e-17 * total:
        term *= x * (a + b + count) / (a + 1 + count)
        total, count = total + term, count + 1
    return total
