import math
import random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

from tests.stats.support import measure
from vkfarm.errors import InputError, VkfarmError
from vkfarm.model.result import Samples, Verdict
from vkfarm.stats.estimate import centre_and_noise, estimate, log_ratio
from vkfarm.stats.stopping import (
    MAX_REPLICATES,
    Rule,
    conclude,
    decide,
    judge,
    needs_confirming,
    noise,
    resolution,
    typical,
)

GPU = Rule(0.01, 100)
SOFTWARE = Rule(0.1, 100)
MIRROR = {Verdict.SLOWER: Verdict.FASTER, Verdict.FASTER: Verdict.SLOWER}
seeded = settings(max_examples=150, deadline=None, derandomize=True, database=None)


def replicates(rng, change, bias=0.001, jitter=0.0005):
    while True:
        head = 100 * (1 + change) * rng.lognormvariate(0, bias)
        yield Samples(
            base=[100 * rng.lognormvariate(0, jitter) for _ in range(10)],
            head=[head * rng.lognormvariate(0, jitter) for _ in range(10)],
        )


def some(count, change, seed=0, **noises):
    stream = replicates(random.Random(seed), change, **noises)
    return [next(stream) for _ in range(count)]


def until_decided(stream, ask):
    taken = []
    while len(taken) < MAX_REPLICATES:
        taken.append(next(stream))
        if (judgement := ask(taken)).verdict is not Verdict.UNDECIDED:
            break
    return judgement, taken


def by_the_table(interval, threshold):
    low, high = interval
    if low > threshold / 2:
        return Verdict.SLOWER
    if high < -threshold / 2:
        return Verdict.FASTER
    return Verdict.SAME if -threshold <= low and high <= threshold else Verdict.UNDECIDED


@st.composite
def comparisons(draw):
    """Draw a rule, and replicates from two processes with changes around its threshold."""
    rule = Rule(draw(st.sampled_from([0.01, 0.1, 0.5])), draw(st.sampled_from([1, 100, 10_000])))
    rng = random.Random(draw(st.integers(0, 10**6)))
    change, bias = rule.threshold * rng.uniform(-1.3, 1.3), rule.threshold * rng.choice([0, 0.1, 0.4])
    again = rng.choice([change, change, 0, -change])
    return rule, some(rng.randint(2, 20), change, rng.random(), bias=bias), some(rng.randint(0, 15), again, bias=bias)


def both_ways(rule, first, second, change=lambda samples: samples):
    first, second = [change(samples) for samples in first], [change(samples) for samples in second]
    return judge(first, rule), conclude(first, second, rule)


@seeded
@given(comparisons())
def test_verdict_and_interval_agree(comparison):
    for judgement in both_ways(*comparison):
        assert judgement.verdict is by_the_table(judgement.interval, comparison[0].threshold)
        assert judgement.interval[0] <= judgement.change <= judgement.interval[1] < math.inf


@seeded
@given(comparisons())
def test_swapping_sides_mirrors_the_verdict(comparison):
    swapped = both_ways(*comparison, lambda samples: Samples(base=samples.head, head=samples.base))
    for one, other in zip(both_ways(*comparison), swapped, strict=True):
        assert other.verdict is MIRROR.get(one.verdict, one.verdict)
        assert (1 + one.change) * (1 + other.change) == pytest.approx(1)
        assert one.head_us / one.base_us == pytest.approx(other.base_us / other.head_us)
    sides = [typical([getattr(samples, side) for samples in comparison[1]]) for side in ("base", "head")]
    assert [both_ways(*comparison)[0].base_us, swapped[0].base_us] == sides


@seeded
@given(comparisons(), st.sampled_from([1e-6, 0.37, 1e9]))
def test_the_unit_of_time_does_not_matter(comparison, unit):
    def scale(samples):
        return Samples(base=[time * unit for time in samples.base], head=[time * unit for time in samples.head])

    for one, other in zip(both_ways(*comparison), both_ways(*comparison, scale), strict=True):
        assert other.verdict is one.verdict
        assert other.interval == pytest.approx(one.interval, rel=1e-9, abs=1e-9)
        assert other.head_us == pytest.approx(one.head_us * unit)


@pytest.mark.parametrize("change", [step / 1000 for step in (*range(-82, -70), *range(68, 82))])
def test_verdict_and_interval_agree_where_a_change_and_its_inverse_differ(change):
    for count in range(2, 9):
        judgement = judge(some(1, change, bias=0, jitter=0) * count, SOFTWARE)
        assert judgement.verdict is by_the_table(judgement.interval, SOFTWARE.threshold)


@pytest.mark.parametrize("tails", ["normal", "heavy"])
def test_intervals_hold_the_truth_at_every_look(tails):
    rng, trials, misses = random.Random(1), 600, 0
    for _ in range(trials):
        ratios = [rng.gauss(0, 0.001) / (abs(rng.gauss(0, 1)) if tails == "heavy" else 1) for _ in range(40)]
        looks = (estimate(ratios[:count], 0.025, 0) for count in range(1, 41))
        misses += any(not look.low <= 0 <= look.high for look in looks)
    assert 0 < misses <= 0.05 * trials


def test_the_standard_error_is_yuens():
    ratios = [random.Random(seed).gauss(0, 1) for seed in range(40)]
    centre, spread = centre_and_noise(ratios)
    theirs = stats.ttest_ind(ratios, [0.0] * 20 + [1e-9] * 20, trim=0.2, equal_var=False)
    assert centre / (spread / math.sqrt(40)) == pytest.approx(theirs.statistic)


def test_more_comparisons_widen_the_interval():
    few, many = (judge(some(8, 0), Rule(0.01, count)).interval for count in (10, 1000))
    assert many[0] < few[0] < few[1] < many[1]


def test_one_replicate_has_no_interval_however_steady():
    judgement = judge(some(1, 1.0, bias=0, jitter=0), GPU)
    assert (judgement.verdict, judgement.interval) == (Verdict.UNDECIDED, None)
    assert (judgement.change, judgement.base_us, judgement.head_us) == pytest.approx((1, 100, 200))


@pytest.mark.parametrize(("change", "verdict"), [(0, Verdict.SAME), (0.01, Verdict.SLOWER), (-0.01, Verdict.FASTER)])
def test_times_without_variance_decide_but_not_at_once(change, verdict):
    stream = replicates(random.Random(0), change, bias=0, jitter=0)
    judgement, taken = until_decided(stream, lambda taken: judge(taken, GPU))
    assert judgement.verdict is verdict
    assert len(taken) == (5 if change else 4)
    assert judgement.interval[0] < change < judgement.interval[1]


def test_a_change_smaller_than_the_clocks_tick_is_seen():
    rng = random.Random(2)

    def ticks(time):
        return [math.floor(time + rng.random()) for _ in range(10)]

    verdicts = [
        measure(iter(lambda: log_ratio(Samples(base=ticks(15), head=ticks(15.2))), None), GPU)[0] for _ in "12345"
    ]
    assert verdicts == [Verdict.SLOWER] * 5


@pytest.mark.parametrize(("factor", "verdict", "share"), [(1, Verdict.SAME, 0.8), (2, Verdict.SLOWER, 1)])
def test_a_busy_host_does_not_hide_the_answer(factor, verdict, share):
    """A quarter of the samples wait for the scheduler, and one replicate in ten is disturbed throughout."""
    rng = random.Random(3)

    def times(time):
        time *= rng.uniform(1, 3) if rng.random() < 0.05 else 1
        return [time * rng.uniform(1, 1.05) + (rng.expovariate(0.5) if rng.random() < 0.25 else 0) for _ in range(10)]

    stream = iter(lambda: log_ratio(Samples(base=times(1), head=times(factor))), None)
    verdicts = [measure(stream, SOFTWARE)[0] for _ in range(100)]
    assert set(verdicts) <= {verdict, Verdict.UNDECIDED}
    assert verdicts.count(verdict) >= 100 * share


@pytest.mark.parametrize(
    ("first", "again", "verdict"),
    [
        (0.05, 0.05, Verdict.SLOWER),
        (0.05, 0.5, Verdict.SLOWER),
        (-0.05, -0.05, Verdict.FASTER),
        (0.05, 0, Verdict.SAME),
        (0.05, -0.05, Verdict.UNDECIDED),
    ],
)
def test_a_change_must_show_in_both_processes(first, again, verdict):
    found = some(8, first)
    assert needs_confirming(judge(found, GPU).verdict)
    judgement, taken = until_decided(replicates(random.Random(4), again), lambda taken: conclude(found, taken, GPU))
    assert judgement.verdict is verdict
    assert len(taken) > 1
    assert judgement.interval[0] < again < judgement.interval[1]


@pytest.mark.parametrize("change", [0, 0.0045, 0.007, 0.01, -0.03])
def test_the_replays_short_cut_gives_what_a_worker_gets(change):
    for seed in range(8):
        stream = replicates(random.Random(seed), change, bias=0.002)
        judgement, first = until_decided(stream, lambda taken: judge(taken, GPU))
        second = []
        if needs_confirming(judgement.verdict):
            judgement, second = until_decided(stream, lambda taken, first=first: conclude(first, taken, GPU))
        replayed = measure(map(log_ratio, replicates(random.Random(seed), change, bias=0.002)), GPU)
        assert replayed == (judgement.verdict, len(first) + len(second))


def test_a_change_of_the_resolution_is_found_about_half_of_the_time():
    rng = random.Random(5)
    spread = noise(some(300, 0, bias=0.004, jitter=1e-6))
    assert spread == pytest.approx(0.004, rel=0.2)
    smallest = math.log1p(resolution(0.004, GPU, 10))
    verdicts = [decide([rng.gauss(smallest, 0.004) for _ in range(10)], GPU)[0] for _ in range(400)]
    assert 160 < verdicts.count(Verdict.SLOWER) < 260


def test_the_typical_time_ignores_stray_samples_and_replicates():
    assert typical([(10, 10, 99), (1, 10, 10), (70, 70, 70)]) == 10


@pytest.mark.parametrize("time", [0, -1, math.inf, math.nan])
def test_an_impossible_time_is_an_error(time):
    with pytest.raises(VkfarmError, match="positive times"):
        judge([Samples(base=(1, 1), head=(1, time))], GPU)


@pytest.mark.parametrize("threshold", [0, -0.01, 5, math.nan])
def test_an_impossible_threshold_is_an_error(threshold):
    with pytest.raises(InputError, match="fraction"):
        Rule(threshold, 1)


def test_the_change_is_the_ratio_of_the_two_times():
    rng = random.Random(3)
    for _ in range(50):
        replicates = [
            Samples(**{side: [rng.lognormvariate(5, 0.5) for _ in range(4)] for side in ("base", "head")})
            for _ in range(5)
        ]
        found = judge(replicates, Rule(0.01, 1))
        assert found.head_us / found.base_us - 1 == pytest.approx(found.change)
