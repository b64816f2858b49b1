"""These tests compare array expressions with NumPy, whole and sampled, in blocks so small that every path splits."""

import itertools
import tracemalloc
import weakref

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from vkfarm.arrays import lazy, syntax
from vkfarm.arrays.expression import Expression
from vkfarm.errors import InputError

EXPRESSIONS = [
    "a @ b",
    "0.5 * (a @ b) + 2 * v",
    "einsum('mk,kn->nm', a, b)",
    "einsum('mk,kn', a, b)",
    "einsum('...k,kn->...n', stack([a, -a]), b)",
    "einsum('mk,kn,n->m', a, b, v)",
    "einsum('ii->i', a @ transpose(a))",
    "stack([a, 2 * a]) @ b",
    "b @ v",
    "v @ transpose(b)",
    "q @ transpose(q)",
    "(q * 2**40) @ transpose(q)",
    "(q >> 2) % 5 - q // 3 + (q & 7)",
    "exp(a - amax(a, axis=1, keepdims=True)) / sum(exp(a - amax(a, 1, keepdims=True)), axis=-1, keepdims=True)",
    "a / sum(abs(a)) - mean(a, axis=0) + amin(a)",
    "where(a > 0, sqrt(abs(a)), tanh(a)) + clip(a, -0.2, 0.3) * maximum(a, 0) - minimum(a, log(2))",
    "a[::-1, ::2]",
    "a[-1] + a[0, ...]",
    "a[:, None, :] * transpose(b)[None]",
    "1 + reshape(a @ b, (N, M))",
    "reshape(a, (-1,)) * arange(M * K)",
    "reshape(transpose(reshape(pad(a, ((0, M % 2), (0, K % 2))), ((M + 1) // 2, 2, -1, 2)), (0, 2, 1, 3)), (-1, 4))",
    "concatenate([a, zeros((M, 2)), q], axis=1)",
    "stack((a, a + 1, q), axis=-1)",
    "pad(a, 2, constant_values=3)",
    "a @ b if M > 2 else -a",
]


def evaluated(text, buffers, size, values=None):
    return Expression(text, values or {}, buffers, size)


def agree(expression, expected, rng):
    compare = np.testing.assert_array_equal if expected.dtype.kind == "i" else np.testing.assert_allclose
    close = {} if expected.dtype.kind == "i" else {"rtol": 1e-11, "atol": 1e-11}
    expected = expected.reshape(expression.shape)
    assert expression.integer == (expected.dtype.kind == "i")
    compare(expression.compute(), expected, **close)
    grid = tuple(np.sort(rng.choice(length, rng.integers(1, length + 1), replace=False)) for length in expected.shape)
    compare(expression.compute(grid), expected[np.ix_(*grid)], **close)
    compare(expression.at(expected.size - 1), expected.ravel()[-1:], **close)


@pytest.mark.parametrize("text", EXPRESSIONS)
@settings(max_examples=8, deadline=None, derandomize=True, database=None)
@given(st.tuples(*[st.integers(1, 7)] * 3), st.sampled_from([8, 1 << 20]))
def test_whole_and_sampled_values_are_numpy_s(text, sizes, block):
    m, n, k = sizes
    rng = np.random.default_rng(sizes)
    buffers = {name: rng.uniform(-1, 1, shape).astype("f4") for name, shape in (("a", (m, k)), ("b", (k, n)), ("v", n))}
    buffers["q"] = rng.integers(-128, 128, (m, k), "i1")
    values = {"M": m, "N": n, "K": k}
    wide = {name: array.astype("i8" if name == "q" else "f8") for name, array in buffers.items()}
    expected = eval(text, vars(np) | values | wide)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(lazy, "BLOCK", block)
        agree(evaluated(text, buffers, expected.size, values), expected, rng)


@settings(max_examples=25, deadline=None, derandomize=True, database=None)
@given(*[st.tuples(st.integers(low, high), st.integers(low, high)) for low, high in ((1, 3), (1, 3), (0, 2), (1, 2))])
def test_conv2d_is_the_sum_over_its_taps(taps, stride, padding, dilation):
    rng = np.random.default_rng(0)
    x, w = rng.uniform(-1, 1, (2, 3, 6, 7)), rng.uniform(-1, 1, (4, 3, *taps))
    places = [(x.shape[2 + i] + 2 * padding[i] - dilation[i] * (taps[i] - 1) - 1) // stride[i] + 1 for i in (0, 1)]
    expected = np.zeros((2, 4, *places))
    for oy, ox, ky, kx in itertools.product(*map(range, (*places, *taps))):
        row, column = oy * stride[0] + ky * dilation[0] - padding[0], ox * stride[1] + kx * dilation[1] - padding[1]
        if 0 <= row < 6 and 0 <= column < 7:
            expected[:, :, oy, ox] += x[:, :, row, column] @ w[:, :, ky, kx].T
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(lazy, "BLOCK", 200)
        agree(
            evaluated(f"conv2d(x, w, {stride}, {padding}, {dilation})", {"x": x, "w": w}, expected.size), expected, rng
        )


def constant(shape, dtype="f4"):
    return np.broadcast_to(np.ones((), dtype), shape)


@pytest.mark.parametrize(
    ("text", "shapes", "size"),
    [
        ("2 * (a @ b) + 3 * c", {"a": (4096, 4096), "b": (4096, 4096), "c": (4096,)}, 4096**2),
        ("reshape(conv2d(x, w), (-1,))", {"x": (16, 256, 19, 19), "w": (4096, 256, 4, 4)}, 16 * 4096 * 256),
    ],
)
def test_a_dear_reference_is_sampled_with_its_edges_and_corners(text, shapes, size):
    expression = evaluated(text, {name: constant(shape) for name, shape in shapes.items()}, size)
    sample = expression.sample()
    assert 10_000 < np.prod([len(indices) for indices in sample]) < size / 4
    for indices, length, again in zip(sample, expression.shape, expression.sample(), strict=True):
        assert {0, 1, length - 2, length - 1} <= set(indices)
        assert (np.diff(indices) > 0).all()
        assert (indices == again).all()


def test_a_large_i8_matrix_is_checked_in_full_and_never_widened_whole():
    expression = evaluated("m @ v", {"m": constant((8192, 8192), "i1"), "v": constant(8192, "i1")}, 8192)
    assert expression.sample() is None
    tracemalloc.start()
    values = expression.compute()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert (values == 8192).all()
    assert peak < 50e6


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("a +", "cannot read"),
        ("", "cannot read"),
        ("a.T", r"\.T are not allowed"),
        ("open('x')", "unknown function open"),
        ("[a for a in a]", r"`\[a for a in a\]` is not allowed"),
        ("b", "b is not defined"),
        ("a[0]", r"shape \[4\], and the buffer has 12"),
        ("a @ a", r"\[3, 4\] and \[3, 4\] disagree"),
        ("a[7]", "out of range"),
        ("a if a > 0 else 0", "use where"),
        ("exp(a, a)", "exp cannot take an array of floats of shape .3, 4. and an array"),
        ("a * 9**9**9", "cannot evaluate"),
        ("'x' * 10**9", "expected a number"),
        ("a + sum(zeros((10**9, 10**9)))", "the limit is"),
        ("a + sum(arange(10**12))", "too large"),
        ("-" * 1500 + "a", "cannot"),
    ],
)
def test_a_bad_expression_is_refused_with_its_cause(text, cause):
    with pytest.raises(InputError, match=cause):
        evaluated(text, {"a": np.ones((3, 4))}, 12).compute()


def test_an_expression_lets_go_of_its_buffers_at_once():
    buffer = np.ones(4)
    watched = weakref.ref(buffer)
    evaluated("a + 1", {"a": buffer}, 4).compute()
    del buffer
    assert watched() is None


def test_names_are_the_free_ones():
    assert syntax.names("sum(einsum('mk,kn->mn', a, b[:K]),\n axis=0) * sum") == {"a", "b", "K", "sum"}
