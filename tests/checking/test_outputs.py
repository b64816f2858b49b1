"""These tests give the checks outputs that NumPy made and spoiled. Real kernels meet them in the files beside it."""

import numpy as np
import pytest

from vkfarm.arrays import expression
from vkfarm.errors import InputError
from vkfarm.model.plan import Buffer, Check, Plan
from vkfarm_worker.runners.shader.child.check.checker import Checker
from vkfarm_worker.runners.shader.child.contents import Contents, poison
from vkfarm_worker.runners.shader.child.plan_loader import PlanLoader
from vkfarm_worker.runners.shader.messages import BASELINE_IS_WRONG, CheckRequest, ChildFaultError
from vkfarm_worker.runners.shader.progress import ChildProgress


class HostKernel:
    """This loaded plan runs a Python function on copies of the buffers."""

    def __init__(self, kernel, plan, contents):
        self._kernel, self._first, self._buffers = kernel, contents, {}
        self._zeroed = [buffer.name for buffer in plan.buffers if buffer.zeroed]
        self._reset = [buffer.name for buffer in plan.buffers if buffer.zeroed or buffer.is_updated_in_place]
        self.write(contents)

    def write(self, contents):
        self._buffers |= {name: np.array(array) for name, array in contents.items()}

    def outputs(self):
        self.write({name: self._first[name] for name in self._zeroed})
        self._kernel(**self._buffers)
        return self.last_outputs()

    def time(self, repeats):
        self.write({name: self._first[name] for name in self._reset})
        self._kernel(**self._buffers)

    def last_outputs(self):
        return {"c": self._buffers["c"].copy()}

    def close(self):
        pass


class HostEngine:
    name = "host"

    def __init__(self, kernels):
        self._kernels = kernels

    def refusal(self, plan):
        return "its buffers cannot have guards"

    def load(self, plan, modules, contents, beside):
        return HostKernel(self._kernels[plan.values.get("side", 0)], plan, contents)


@pytest.fixture
def check(tmp_path):
    (tmp_path / "progress").touch()

    def run(plan, *kernels, baseline=None):
        plans = [plan, (baseline or plan).model_copy(update={"values": {"side": 1}})][: len(kernels)]
        loader = PlanLoader(HostEngine(kernels), plans, {}, Contents(), ChildProgress(tmp_path / "progress"))
        request = CheckRequest(plans=plans, engine=None, baseline_name="base" if len(plans) > 1 else "")
        return list(Checker().check(loader, request)[1].notes)

    return run


def product(m=8, n=8, k=8, dtype="f32", out="f32", reference="a @ b", tolerance=None, **c):
    buffers = (
        Buffer(name="a", dtype=dtype, shape=(m, k)),
        Buffer(name="b", dtype=dtype, shape=(k, n)),
        Buffer(name="c", dtype=out, shape=(m, n), role="output", **c),
    )
    return Plan(
        buffers=buffers, passes=(), check=Check(references={"c": reference} if reference else {}, tolerance=tolerance)
    )


def right(a, b, c):
    c[:] = a.astype(c.dtype) @ b.astype(c.dtype)


def spoiled(index, by=1):
    def kernel(a, b, c):
        right(a, b, c)
        c[index] += by

    return kernel


def test_the_default_tolerance_passes_a_long_f32_sum_and_catches_one_dropped_term(check):
    def in_order(a, b, c, dropped=0):
        terms = a[:, None, :] * b.T
        terms[3, 4, :dropped] = 0
        c[:] = np.cumsum(terms, axis=-1, dtype="f4")[..., -1]

    assert check(product(k=4096), in_order) == []
    with pytest.raises(ChildFaultError, match=r"c\[3, 4\] .* 1 of 64 elements differ"):
        check(product(k=4096), lambda a, b, c: in_order(a, b, c, 1))


def test_the_tolerance_follows_the_types_or_the_manifest(check):
    check(product(dtype="f16", out="f16"), right)
    check(product(tolerance=0.1), spoiled((0, 0), 0.01))
    for plan, by in ((product(dtype="f16"), 0.1), (product(dtype="f64", out="f64"), 1e-9), (product(), np.inf)):
        with pytest.raises(ChildFaultError):
            check(plan, spoiled((0, 0), by))


def test_integers_are_exact_whatever_the_tolerance(check):
    plan = product(k=4096, dtype="i8", out="i32", tolerance=0.5)
    check(plan, right)
    with pytest.raises(ChildFaultError, match=r"c\[1, 2\] is -?\d+, expected -?\d+; 1 of 64 elements differ$"):
        check(plan, spoiled((1, 2)))


def test_an_integer_that_equals_the_poison_is_told_from_an_unwritten_one(check):
    plan = product(dtype="u8", out="u8", reference=f"{poison('u8')}")
    assert check(plan, lambda a, b, c: c.fill(poison("u8"))) == []
    with pytest.raises(ChildFaultError, match=r"c\[7, 0\] was never written.*8 of 64"):
        check(plan, lambda a, b, c: c[:7].fill(poison("u8")))


def test_outputs_start_zeroed_poisoned_or_with_contents_that_the_reference_sees(check):
    def add(a, b, c):
        c += a @ b

    check(product(zeroed=True), add)
    check(product(reference="c + a @ b", range=(1, 2)), add)
    check(product(reference="a + a @ b", value="a"), add)
    with pytest.raises(ChildFaultError, match="needs `zeroed`"):
        check(product(), add)


def test_outside_a_sample_the_reference_says_which_side_is_wrong(check, monkeypatch):
    monkeypatch.setattr(expression, "QUICK_WORK", -1e12)
    plan = product(40, 40, 40)
    rows, _ = Contents().expression(plan, "a @ b", plan.buffers[2]).sample()
    outside = (min(set(range(40)) - set(rows)), 0)
    assert check(plan, right, right) == [
        "c was checked against the reference on a sample of 36 of 1,600 elements, and elsewhere against base's output"
    ]
    with pytest.raises(ChildFaultError, match=r"c\[39, 39\] .* 1 of 36 sampled"):
        check(plan, spoiled((39, 39)))
    with pytest.raises(ChildFaultError, match="is NaN"):
        check(plan, spoiled(outside, np.nan))
    for kernels, way in (((spoiled(outside), right), "value"), ((right, spoiled(outside)), BASELINE_IS_WRONG)):
        with pytest.raises(ChildFaultError, match=rf"c\[{outside[0]}, 0\]") as raised:
            check(plan, *kernels)
        assert raised.value.fault.way == way


@pytest.mark.parametrize("is_sampled", [False, True])
def test_a_closer_look_at_a_few_elements_finds_a_small_one_beside_large_ones(check, monkeypatch, is_sampled):
    monkeypatch.setattr("vkfarm_worker.runners.shader.child.check.judge.CHEAP_WORK", 0)
    if is_sampled:
        monkeypatch.setattr(expression, "QUICK_WORK", -1e12)
    plan = product(300, 300, 64, reference="(a @ b) * where(arange(300) % 2, 1e-6, 1e2)")

    def scaled(a, b, c, order=slice(None), dropped=0):
        c[:] = np.cumsum(a[:, None, order] * b.T[:, order], -1, "f4")[..., -1]
        c[101, 7] -= dropped * a[101, 0] * b[0, 7]
        c *= np.where(np.arange(300) % 2, 1e-6, 1e2).astype("f4")

    check(plan, lambda a, b, c: scaled(a, b, c, slice(None, None, -1)), scaled)
    with pytest.raises(ChildFaultError, match=r"c\[101, 7\] .* 1 of 90,000 elements"):
        check(plan, lambda a, b, c: scaled(a, b, c, slice(None, None, -1), dropped=1), scaled)


def test_outputs_of_other_inputs_are_not_compared(check):
    [note] = check(product(reference=None), right, right, baseline=product(k=9, reference=None))
    assert note.endswith("it has no reference, and base's buffers differ")


def test_a_reference_that_is_nan_checks_nothing_and_is_refused(check):
    with pytest.raises(InputError, match="`range`"):
        check(product(reference="log(a)"), right)


@pytest.mark.parametrize(
    ("dtype", "span", "least", "most"),
    [
        ("i8", None, -128, 127),
        ("u8", None, 0, 255),
        ("i32", None, -100, 100),
        ("u16", (3, 9), 3, 9),
        ("f16", None, -1, 1),
    ],
)
def test_inputs_span_their_range_and_follow_their_name(dtype, span, least, most):
    plan = Plan(buffers=tuple(Buffer(name=name, dtype=dtype, shape=(50_000,), range=span) for name in "ab"), passes=())
    first, again = (
        Contents().for_device(plan),
        Contents().for_device(plan.model_copy(update={"buffers": plan.buffers[1:]})),
    )
    assert (first["a"].min(), first["a"].max()) == (least, most)
    assert (first["b"] == again["b"]).all()
    assert (first["a"] != first["b"]).any()
