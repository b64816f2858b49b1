import re
from pathlib import Path

import numpy as np
import pytest
import scipy.special

from vkfarm.arrays import syntax
from vkfarm.arrays.expression import Expression
from vkfarm.arrays.rounding import FORMATS, Precision
from vkfarm.errors import InputError

RNG = np.random.default_rng(0)
A, R, IMAGE = RNG.uniform(-1, 1, (5, 7)).astype("f4"), RNG.integers(0, 5, 9), RNG.uniform(-1, 1, (1, 2, 4, 4))
BUFFERS = {"a": A, "r": R, "image": IMAGE, "ties": np.array([3, 9, 1, 9], "f4")}
WIDE = A.astype(float)
F32 = Precision(FORMATS["f32"], FORMATS["f32"])
AS_NUMPY = [
    *(f"{name}(a)" for name in ("sin", "cos", "tan", "arcsin", "arccos", "arctan", "sinh", "cosh", "exp2", "expm1")),
    *("round(9 * a)", "rint(9 * a)", "trunc(9 * a)", "sign(a)", "arctan2(a, a[0])", "log1p(a) + log10(a + 2)"),
    *("a[r]", "a[:, r]", "a[r, r[::-1]]", "a[[0, 3]]", "a[a > 0]", "a[(a > 0) & ~(a > 0.5)]", "a[(a > 0)[:, 0]]"),
    *("take(a, r, 1)", "take(a, r)", "take_along_axis(a, argsort(a), 1)", "argsort(a, 0)", "sort(a)", "sort(a, None)"),
    *("argmax(a, 1)", "argmin(a)", "cumsum(a, 1)", "cumsum(r)", "bincount(r, minlength=6)", "~r"),
    *("flip(a, 0)", "roll(a, 2, 1)", "tril(a, 1) - triu(a)", "ones([2, 3])"),
]
OTHERS = {
    "erf(a)": scipy.special.erf(WIDE),
    "sigmoid(a)": scipy.special.expit(WIDE),
    "softmax(a)": scipy.special.softmax(WIDE, -1),
    "topk(a, 2)": np.sort(WIDE)[:, :-3:-1],
    "argtopk(a, 2, 0)": np.argsort(-WIDE, 0)[:2],
    "sort(permutation(9))": np.arange(9),
    "sort_rows(a)": WIDE[np.argsort(A[:, 0])],
    "pad_to(r, 11)": np.append(R, [0, 0]),
    "im2col(image, 2, stride=2)": IMAGE.reshape(2, 2, 2, 2, 2).transpose(1, 3, 0, 2, 4),
}


def bounded(text, size):
    expression = Expression(text, {}, BUFFERS, size)
    return expression.bounded(tuple(map(np.arange, expression.shape)), F32)


@pytest.mark.parametrize("text", [*AS_NUMPY, *OTHERS])
def test_a_function_gives_numpys_values_and_a_small_error(text):
    expected = np.ravel(OTHERS[text] if text in OTHERS else eval(text, vars(np) | BUFFERS | {"a": WIDE}))
    found = bounded(text, expected.size)
    np.testing.assert_allclose(Expression(text, {}, BUFFERS, expected.size).compute().ravel(), expected, atol=1e-12)
    np.testing.assert_allclose(found.value.ravel(), expected, atol=1e-12)
    assert found.errors.max() < 0.01


def test_only_tied_places_may_differ():
    assert bounded("argmax(ties)", 1).errors.tolist() == [2]
    assert bounded("argsort(ties)", 4).errors.tolist() == [0, 0, 2, 2]


MISTAKES = [
    *(f"{name}({given})" for name in syntax.FUNCTION_NAMES for given in ("", "a, 'x'", "a, r, a, r")),
    *("a[a]", "a[r + 9]", "a[0.5]", "a[r:]", "a + r", "a & 1", "sum(a, 7)", "1 / 0", "[1, 2][5]", "a in a"),
]
PYTHON = re.compile(r"Lazy|Stored|ufunc|lambda|object|operand\b.*type|\b_\w|\w\(\) |int64|NoneType|np\.")


def test_no_message_shows_python():
    for text in MISTAKES:
        with pytest.raises(InputError) as caught:
            Expression(text, {}, BUFFERS, 1000).compute()
        assert not PYTHON.search(str(caught.value).replace(text, "")), caught.value


def test_the_manual_lists_every_function():
    manual = (Path(__file__).parents[2] / "docs/reference/buffers.md").read_text(encoding="utf-8")
    assert [name for name in syntax.FUNCTION_NAMES if not re.search(rf"[` ]{name}[`( ]", manual)] == []
