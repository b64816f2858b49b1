import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.suite.support import make_pool
from vkfarm.errors import BenchmarkError
from vkfarm.manifest.expressions import ExpressionError, Scope

POOL = make_pool(features=("shaderFloat16",))


def value(expression, **formulas):
    return Scope({"N": 7, "T": "f16"}, formulas, POOL).value(expression, "key")


@pytest.mark.parametrize(
    ("expression", "expected"),
    [
        ("ceil(N / 2) + floor(N / 2)", 7),
        ("2**32 * (2**ceil(log2(N)) - N) // N + 1", 613566757),
        ("(2**64 - 1) / 3", 6148914691236517205),
        ("1 << 63 >> 62 | 4", 6),
        ("2 if T == 'f16' and not software else 4", 2),
        ("vendor in ('AMD', 'Acme') and 'Test' in device", True),
        ("has('shaderFloat16') and not has('shaderInt8')", True),
        ("max(cores, subgroup_size)\n  + min(N, 1)", 33),
    ],
)
def test_values(expression, expected):
    assert value(expression) == expected


@pytest.mark.parametrize(
    ("expression", "cause"),
    [
        ("9**9**9", "64 bits"),
        ("1 << 10**12", "64 bits"),
        ("2**64 * 2", "64 bits"),
        ("1e308 * 10", "not finite"),
        ("1e999", "not finite"),
        ("(-1) ** 0.5", "real number"),
        ("'a' * 10**9", "text"),
        ("'%999999999d' % 1", "text"),
        ("N / 0", "zero"),
        ("T.upper()", "attributes"),
        ("N.real", "attributes"),
        ("open('x')", "unknown function 'open'"),
        ("ciel(N)", "did you mean 'ceil'"),
        ("[x for x in T]", "not allowed"),
        ("f'{N:999999999}'", "not allowed"),
        ("(1, 2)", "not allowed"),
        ("None", "not allowed"),
        ("N = 1", "syntax"),
        ("", "syntax"),
        ("ceil", "no value"),
        ("-" * 1500 + "1", "nested|recursion"),
        ("1+" * 2000 + "1", "2000 characters"),
    ],
    ids=lambda text: text[:20],
)
def test_refusals(expression, cause):
    with pytest.raises(ExpressionError, match=cause):
        value(expression)


def test_values_use_each_other_in_any_order_and_are_worked_out_once():
    doubling = {f"v{n}": f"v{n + 1} + v{n + 1}" for n in range(60)}
    assert value("v0", **doubling, v60=1) == 2**60


def test_a_cycle_is_spelt_out():
    with pytest.raises(ExpressionError, match="a -> b -> a"):
        value("a", a="b + 1", b="a")


def test_an_endless_chain_is_refused():
    with pytest.raises(ExpressionError, match="too deeply"):
        value("v0", **{f"v{n}": f"v{n + 1}" for n in range(5000)})


def test_what_goes_wrong_only_on_this_device_is_a_fault_of_the_benchmark():
    with pytest.raises(BenchmarkError, match="zero"):
        value("share", share="N / cores")


TOKENS = "N T cores 0 -1 63 2**63 0.5 1e300 'x' True".split()  # noqa: SIM905
OPERATORS = ["+", "-", "*", "/", "//", "%", "**", "<<", ">>", "&", "<", "==", "in", "and", "or"]
EXPRESSIONS = st.recursive(
    st.sampled_from(TOKENS),
    lambda inner: (
        st.builds("({} {} {})".format, inner, st.sampled_from(OPERATORS), inner)
        | st.builds("{}({})".format, st.sampled_from(["ceil", "log2", "sqrt", "int", "min", "has", "~"]), inner)
    ),
    max_leaves=6,
)


@settings(derandomize=True, database=None, deadline=None, max_examples=200)
@given(EXPRESSIONS)
def test_any_expression_gives_a_bounded_scalar_or_a_message(expression):
    try:
        result = value(expression)
    except (ExpressionError, BenchmarkError) as error:
        assert str(error).startswith("key: ")
    else:
        assert isinstance(result, str | float) or abs(result) <= 2**64
