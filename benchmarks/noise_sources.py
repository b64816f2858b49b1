"""Recorded GPU timings are turned into replicates here, by the product's own pairing."""

import gzip
import itertools
import json
import math
import random
import statistics
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from vkfarm.model.result import Samples
from vkfarm.stats.ordering import ROUNDS, WARM_UP_ROUNDS, take_replicate

Trace = Sequence[float]
Draw = Callable[[random.Random], Samples]

H200_REPLICATES = "H200 replicates"
W6600_CONVOLUTION = "AMD Radeon PRO W6600 / convolution"


@dataclass(frozen=True)
class NoiseSource:
    name: str
    cases: tuple[Draw, ...]
    """A benchmark keeps to one of these, and draws each of its replicates from it."""


def load_sources(folder: Path) -> list[NoiseSource]:
    cases = json.loads((folder / "h200_setups.json").read_text())["cases"].values()
    pairs = json.loads((folder / "h200_pairs.json").read_text())
    cards = json.loads(gzip.decompress((folder / "hub_traces.json.gz").read_bytes()))
    biases = [
        statistics.median(b / a for a, b in zip(arms[0], arms[1], strict=True)) for case in cases for arms in case
    ]
    identical = [_in_units_of_median(*zip(*recorded, strict=True)) for name, recorded in pairs.items() if "A/A" in name]
    return [
        NoiseSource(H200_REPLICATES, tuple(partial(_from_replicates, case) for case in cases)),
        NoiseSource("H200 pairs", (partial(_from_pairs, identical),)),
        *(
            NoiseSource(name, (partial(_from_launches, [_in_units_of_median(trace)[0] for trace in traces], biases),))
            for name, traces in cards.items()
        ),
    ]


def _from_replicates(replicates: Sequence[Sequence[Trace]], rng: random.Random) -> Samples:
    """The two identical arms have ten samples each. They repeat, so that all ten are kept after warming up."""
    return _take(map(itertools.cycle, rng.choice(replicates)[:2]), rng)


def _from_pairs(replicates: Sequence[Sequence[Trace]], rng: random.Random) -> Samples:
    """Draw a stretch of one long replicate, with the steady bias between its two pipelines."""
    arms = rng.choice(replicates)
    start = rng.randrange(len(arms[0]) - ROUNDS - WARM_UP_ROUNDS + 1)
    return _take((arm[start:] for arm in arms), rng)


def _from_launches(traces: Sequence[Trace], biases: Sequence[float], rng: random.Random) -> Samples:
    """Whichever arm is timed next gets the trace's next launch, so warm-up and drift fall as they were recorded."""
    launches = iter(rng.choice(traces))
    half = math.sqrt(rng.choice(biases))
    return _take([(time / half for time in launches), (time * half for time in launches)], rng)


def _take(arms: Iterable[Iterable[float]], rng: random.Random) -> Samples:
    timers = [iter(arm).__next__ for arm in arms]
    rng.shuffle(timers)
    base, head = take_replicate(timers, rng)
    return Samples(base=base, head=head)


def _in_units_of_median(*arms: Trace) -> list[Trace]:
    """Traces come from different kernels, and must be on one scale to stand for replicates of one benchmark."""
    unit = statistics.median(itertools.chain(*arms))
    return [[time / unit for time in arm] for arm in arms]
