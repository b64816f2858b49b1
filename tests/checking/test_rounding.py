"""The error bounds hold for NumPy's own arithmetic in a narrow type, and are not idly wide."""

import numpy as np
import pytest

from vkfarm.arrays.expression import Expression
from vkfarm.arrays.rounding import FORMATS, Precision


def in_order(terms):
    return np.cumsum(terms, axis=-1, dtype=terms.dtype)[..., -1:]


def softmax(x):
    weights = np.exp(x - x.max(1, keepdims=True))
    return weights / in_order(weights)


def layer_norm(x):
    """The variance is the mean square less the squared mean, which the reference does not do."""
    mean = in_order(x) / x.shape[1]
    scale = 1 / np.sqrt(in_order(x * x) / x.shape[1] - mean * mean + 1e-3)
    return x * scale - mean * scale


def product(a, b):
    return in_order(a[:, None, :] * b[None, :, :])[..., 0]


CENTRED = "(a - mean(a, 1, True))"
KERNELS = {
    "a @ transpose(b)": product,
    "(a + b) * a": lambda a, b: a * a + b * a,
    "exp(8 * a) / sum(exp(8 * a), 1, True)": lambda a, b: softmax(8 * a),
    f"{CENTRED} / sqrt(mean({CENTRED} ** 2, 1, True) + 1e-3)": lambda a, b: layer_norm(a),
    "exp(a @ transpose(b) / 8) / sum(exp(a @ transpose(b) / 8), 1, True) @ b": lambda a, b: product(
        softmax(product(a, b) / 8), b.T
    ),
    "floor(a / amax(abs(a), 1, True) * 7 + 0.5)": lambda a, b: np.rint(a * (7 / abs(a).max(1, keepdims=True))),
    "pad(maximum(a * b - 0.1, 0), 1)[::-1]": lambda a, b: np.pad(np.maximum(a * b - 0.1, 0), 1)[::-1],
}


@pytest.mark.parametrize("dtype", ["f16", "f32"])
@pytest.mark.parametrize("text", KERNELS, ids=range(len(KERNELS)))
def test_a_bound_holds_and_is_tight(text, dtype):
    form = FORMATS[dtype]
    for seed in range(3):
        a, b = np.random.default_rng(seed).uniform(-1, 1, (2, 48, 128)).astype(f"float{dtype[1:]}")
        got = KERNELS[text](a, b)
        expression = Expression(text, {}, {"a": a, "b": b}, got.size)
        exact = expression.bounded(tuple(map(np.arange, expression.shape)), Precision(form, form))
        np.testing.assert_allclose(exact.value, expression.compute(), rtol=1e-12)
        assert (abs(got - exact.value) <= exact.errors).all()
        assert np.median(exact.errors) < {"f16": 0.5, "f32": 1e-3}[dtype] * exact.value.std()


def test_whole_numbers_stay_exact_and_an_undefined_one_may_be_anything():
    def errors(text):
        a, form = np.array([0.0, 0.3], "f4"), FORMATS["f32"]
        return Expression(text, {}, {"a": a}, 2).bounded((np.arange(2),), Precision(form, form)).errors.tolist()

    assert errors("int(floor(a * 9) * 2 + 8)") == [0, 0]
    assert errors("int(a / a + 0.5)") == [np.inf, 0]
