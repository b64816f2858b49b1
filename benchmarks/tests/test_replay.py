"""These are short seeded runs of benchmarks/replay.py: on made-up noise, and on the recordings where present."""

import random

import pytest

from benchmarks import replay
from benchmarks.noise_sources import NoiseSource, load_sources
from benchmarks.peers import PEERS
from tests.fixtures.skips import outside_data
from vkfarm.model.result import Samples
from vkfarm.stats.ordering import take_replicate


def drifting(rng: random.Random) -> Samples:
    """Draw a replicate with a slow first launch, a drifting clock, and a steady bias for each pipeline."""
    slope = rng.gauss(0, 0.002)
    launches = ((3 if n == 0 else 1) * (1 + slope * n) * rng.lognormvariate(0, 0.0005) for n in range(32))
    biases = [rng.lognormvariate(0, 0.0012) for _ in range(2)]
    base, head = take_replicate([lambda bias=bias: bias * next(launches) for bias in biases], rng)
    return Samples(base=base, head=head)


@pytest.fixture(scope="module")
def made_up():
    return replay.draw_replicates(NoiseSource("made up", (drifting,)), 1000, seed=0)


@pytest.fixture(scope="module")
def recorded():
    return {source.name: replay.draw_replicates(source, 1000, seed=0) for source in load_sources(outside_data("noise"))}


def outcomes(replicates, change, runs, benchmarks=replay.BENCHMARKS):
    return replay.replay(replay.make_pool(replicates, change), runs, benchmarks, [0])


def assert_quiet(replicates, runs):
    identical = outcomes(replicates, 0, runs)
    assert identical.alarmed_runs == 0
    assert identical.same >= 0.95
    assert outcomes(replicates, replay.HARMLESS, runs).alarmed_runs == 0


def assert_found(replicates, change, most):
    planted = outcomes(replicates, change, 300, benchmarks=1)
    assert planted.found >= 0.95
    assert planted.median_replicates <= most


def test_made_up_noise_raises_no_alarm(made_up):
    assert_quiet(made_up, runs=50)


def test_one_percent_is_found_in_made_up_noise(made_up):
    assert_found(made_up, 0.01, 16)


def test_recorded_noise_raises_no_alarm(recorded):
    assert len(recorded) == 8
    for replicates in recorded.values():
        assert_quiet(replicates, runs=15)


@pytest.mark.parametrize(("source", "change", "most"), replay.PLANTED)
def test_a_change_is_found_in_recorded_noise(recorded, source, change, most):
    assert_found(recorded[source], change, most)


def test_every_peer_finds_a_gross_change_and_passes_most_identical_code(made_up):
    gross, identical = replay.make_pool(made_up, 1.0), replay.make_pool(made_up, 0)
    for peer in PEERS:
        assert replay.replay_peer(peer, gross, 1, 30, [0]).found == 1, peer.name
        assert replay.replay_peer(peer, identical, 1, 30, [0]).same > 0.3, peer.name
