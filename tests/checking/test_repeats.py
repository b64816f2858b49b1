"""What is timed is what was checked, and nothing else is written."""

import itertools
from unittest import mock

import pytest

from tests.checking.support import buffer, kernel, output, passes, step, wrong
from tests.measuring.kernels import MODULES
from vkfarm_worker.runners.shader.child.check.repeats import takes_shortcut
from vkfarm_worker.runners.shader.child.check.traits import Traits

PAIR = [buffer("a", 250), output("c", 250)]
DOUBLE = "if (i < 250) c[i] = 2 * a[i];"
QUEUE = "for (uint n = atomicAdd(next[0], 1); n < 250; n = atomicAdd(next[0], 1)) c[n] = 2 * a[n];"
both_engines = pytest.mark.parametrize("engine", ["kp", "vulkan"])


def doubling(body=DOUBLE, *more, **keys):
    return kernel(body, [*PAIR, *more], 250, "2 * a", **keys)


def counter(**keys):
    return buffer("next", 1, dtype="u32", role="scratch", **keys)


@both_engines
def test_stray_writes_are_wrong(compare, engine):
    past = wrong(compare(doubling(), doubling("c[i] = 2 * a[min(i, 249)];"), engine))
    assert past == "c has 250 elements, and the kernel wrote 6 past its end, from element 250 on"
    into = wrong(compare(doubling(), doubling(DOUBLE + "if (i == 9) a[i] = 5;"), engine))
    assert into.startswith("a is an input, and the kernel changed 1 of its elements, from element 9 on")
    scratch = doubling(DOUBLE + "spare[i] = 0;", buffer("spare", 255, role="scratch"))
    assert wrong(compare(doubling(), scratch, engine)).startswith("spare has 255 elements")


def test_a_read_past_the_end_does_not_pass_for_zero(compare):
    assert wrong(compare(doubling(), doubling("if (i < 250) c[i] = 2 * a[i] + a[250];"))).startswith("c[0] is")


@both_engines
def test_a_buffer_whose_length_is_read_has_a_guard(compare, engine):
    base = doubling("if (i < c.length()) c[i] = 2 * a[i] * (a.length() - 249);")
    passes(compare(doubling(), base, engine))
    assert "wrote 1 past its end" in wrong(compare(base, doubling("if (i <= c.length()) c[i] = 2 * a[i];"), engine))


def test_a_kernel_may_rely_on_robust_access(compare):
    passes(compare(doubling(), doubling("c[i] = 2 * a[i] + a[250];", needs={"features": ("robustBufferAccess",)})))


@both_engines
@pytest.mark.parametrize("unless", ["isnan(c[i])", "isnan(c[i]) || c[i] == 0"])
def test_a_kernel_cannot_keep_its_last_output(compare, engine, unless):
    detail = wrong(compare(doubling(), doubling(f"if (i < 250 && ({unless})) c[i] = 2 * a[i];"), engine))
    assert detail.startswith("a repeat depends on what the last one left")


@both_engines
def test_a_kernel_cannot_keep_its_answer_in_scratch(compare, engine):
    cached = "if (i < 250) { if (isnan(kept[i])) kept[i] = 2 * a[i]; c[i] = kept[i]; }"
    assert "last one left" in wrong(compare(doubling(), doubling(cached, buffer("kept", 250, role="scratch")), engine))


def test_a_counter_is_reset_where_the_manifest_says_how(compare):
    cleared = step("next[0] = 0;", [counter()], 1, local=1, timed=False)
    for head in (doubling(QUEUE, counter(value="0")), doubling(QUEUE, counter(), before=[cleared])):
        result = passes(compare(doubling(), head, None))
        assert "all buffers were restored before each repeat, since head keeps state" in result.detail
        assert result.engine == "vulkan"
    assert "restored" not in passes(compare(doubling(), doubling(QUEUE, counter(zeroed=True)))).detail
    assert "kp engine cannot restore" in wrong(compare(doubling(), doubling(QUEUE, counter(value="0")), "kp"))


def test_a_kernel_that_starts_from_its_last_answer_is_timed_from_scratch(compare):
    solver = """if (i >= 250) return; float x = isnan(c[i]) ? 9 : c[i];
        for (int n = 0; n < 60000 && x != 2 * a[i]; n++) x += clamp(2 * a[i] - x, -0.001, 0.001);
        c[i] = 2 * a[i] + (abs(x) > 99 ? 1 : 0);"""
    assert "restored before each repeat" in passes(compare(doubling(), doubling(solver))).detail


def test_one_lucky_repeat_is_no_shortcut():
    times = itertools.chain([10, 3], itertools.repeat(10))
    loaded = mock.Mock(first_contents={"a": None, "c": None}, time=lambda _: next(times))
    assert not takes_shortcut(loaded, Traits(doubling("c[i] = a[i]; barrier(); c[i] += c[i ^ 1];"), MODULES))
    assert loaded.write.called


@both_engines
def test_an_output_that_goes_wrong_only_in_timing_is_wrong(compare, engine):
    """The kernel counts its runs in an input, which it leaves alone until it has run more often than the check does."""
    runs = "if (i == 0) { next[0]++; c[0] += next[0] > 0xA5A5A5A5u + 12 ? 1 : 0; }"
    detail = wrong(compare(doubling(), doubling(DOUBLE + runs, counter()), engine))
    assert detail.startswith("it was right at first, and not after timed repeats: c[0] is")


def test_a_run_that_is_wrong_once_in_a_while_is_a_race(compare, monkeypatch):
    """Lavapipe seldom loses a race, so this kernel counts its runs where nothing resets them."""
    monkeypatch.setattr("vkfarm_worker.runners.shader.child.check.guards._check_unchanged", lambda *_: None)
    runs = buffer("runs", 1, dtype="u32", value="0")
    base = doubling(DOUBLE + "if (i == 0) atomicMax(runs[0], 0);", runs)
    head = doubling(DOUBLE + "if (i == 0 && ++runs[0] == 20) c[0] = 7;", runs)
    assert wrong(compare(base, head)).startswith("the first run was right and run 20 was not")
