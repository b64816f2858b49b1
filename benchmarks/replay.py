"""Replay recorded GPU noise through vkfarm's stopping rule and other tools' rules, and print docs/figures.md's table.

    python -m benchmarks.replay DATA_FOLDER

Exits with 1 if vkfarm misses a target.
"""

import argparse
import random
import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from benchmarks.noise_sources import H200_REPLICATES, W6600_CONVOLUTION, NoiseSource, load_sources
from tests.stats.support import measure
from vkfarm.model.result import Samples, Verdict
from vkfarm.stats.estimate import log_ratio
from vkfarm.stats.ordering import ROUNDS
from vkfarm.stats.stopping import MAX_REPLICATES, Rule

if TYPE_CHECKING:
    from benchmarks.peers import PeerRule

BENCHMARKS = 100
RULE = Rule(threshold=0.01, comparisons=BENCHMARKS)
AFFORDABLE = 32
"""A right verdict counts only within this many replicates. A false alarm counts however late it comes."""
HARMLESS = 0.0045
PLANTED = ((H200_REPLICATES, 0.01, 16), (W6600_CONVOLUTION, 0.05, 8))
"""Each entry has a source, a slowdown, and the most replicates in which the median benchmark is to show it."""
CALLS = {Verdict.SLOWER: 1, Verdict.FASTER: -1, Verdict.SAME: 0, Verdict.UNDECIDED: 0}


@dataclass(frozen=True)
class ReplicatePool:
    """The pool holds replicates to draw from, as case x replicate (x sample)."""

    base: NDArray[np.float64]
    head: NDArray[np.float64]
    ratios: NDArray[np.float64]


@dataclass(frozen=True)
class Outcomes:
    """Each array is run x benchmark."""

    calls: NDArray[np.float64]
    """A call is 1 for slower, -1 for faster, and otherwise 0."""
    in_time: NDArray[np.bool_]
    replicates: NDArray[np.int64]

    @property
    def alarmed_runs(self) -> float:
        return float(self.calls.any(axis=1).mean())

    @property
    def same(self) -> float:
        return float(((self.calls == 0) & self.in_time).mean())

    @property
    def found(self) -> float:
        return float(((self.calls == 1) & self.in_time).mean())

    @property
    def median_replicates(self) -> float:
        return float(np.median(self.replicates))


def draw_replicates(source: NoiseSource, size: int, seed: int) -> list[list[Samples]]:
    rng = random.Random(f"{seed} {source.name}")
    return [[draw(rng) for _ in range(size // len(source.cases))] for draw in source.cases]


def make_pool(cases: Sequence[Sequence[Samples]], change: float) -> ReplicatePool:
    changed = [[slowed(replicate, change) for replicate in case] for case in cases]
    return ReplicatePool(
        base=np.array([[replicate.base for replicate in case] for case in changed]),
        head=np.array([[replicate.head for replicate in case] for case in changed]),
        ratios=np.array([[log_ratio(replicate) for replicate in case] for case in changed]),
    )


def slowed(samples: Samples, change: float) -> Samples:
    return Samples(base=samples.base, head=tuple(time * (1 + change) for time in samples.head))


def replay(pool: ReplicatePool, runs: int, benchmarks: int, seed: Sequence[int]) -> Outcomes:
    calls, decided, replicates = (np.zeros((runs, benchmarks), kind) for kind in (float, bool, int))
    for run, (cases, picks) in enumerate(_draws(pool, runs, benchmarks, seed)):
        verdicts, replicates[run] = zip(*(measure(row.data, RULE) for row in pool.ratios[cases, picks]), strict=True)
        calls[run] = [CALLS[verdict] for verdict in verdicts]
        decided[run] = [verdict is not Verdict.UNDECIDED for verdict in verdicts]
    return Outcomes(calls, decided & (replicates <= AFFORDABLE), replicates)


def replay_peer(peer: "PeerRule", pool: ReplicatePool, runs: int, benchmarks: int, seed: Sequence[int]) -> Outcomes:
    """With the same seed, the peer reads the replicates that `replay` does, in the same order."""
    calls = []
    for cases, picks in _draws(pool, runs, benchmarks, seed):
        read = cases, picks[:, : peer.replicates + peer.history]
        calls.append(peer.rule(pool.base[read], pool.head[read]))
    shape = runs, benchmarks
    return Outcomes(np.array(calls), np.full(shape, True), np.full(shape, peer.replicates))


def _draws(
    pool: ReplicatePool, runs: int, benchmarks: int, seed: Sequence[int]
) -> Iterator[tuple[NDArray[np.int64], NDArray[np.int64]]]:
    """Yield, for each run, every benchmark's case and the replicates that it would take, in order."""
    rng = np.random.default_rng(seed)
    cases, size = pool.ratios.shape
    for _ in range(runs):
        yield rng.integers(cases, size=(benchmarks, 1)), rng.integers(size, size=(benchmarks, 2 * MAX_REPLICATES))


def _row(*cells: str) -> None:
    print("|", " | ".join(cells), "|", flush=True)


def _percent(share: float) -> str:
    """Format a share, and round it to 0 or 100 only if it is exactly so."""
    digits = 3 if 0 < min(share, 1 - share) < 0.0001 else 2
    return f"{100 * share:.{digits}f}".rstrip("0").rstrip(".") + " %"


def _samples(ours: Outcomes, peers: Sequence["PeerRule"]) -> list[str]:
    return [
        f"{ours.median_replicates * ROUNDS:g} ({ours.median_replicates:g} replicates)",
        *(str(peer.samples) for peer in peers),
    ]


def _arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path, help="the folder with h200_setups.json and the other recordings")
    parser.add_argument("--runs", type=int, default=2000)
    parser.add_argument("--peer-runs", type=int, default=100, help="the first of those runs; 0 leaves the peers out")
    parser.add_argument("--pool", type=int, default=20000, help="replicates paired in advance for each source")
    parser.add_argument("--seed", type=int, default=2026)
    arguments = parser.parse_args()
    if not (arguments.data / "h200_setups.json").is_file():
        parser.error(f"{arguments.data} has no h200_setups.json")
    return arguments


def _peers(wanted: bool) -> Sequence["PeerRule"]:
    if not wanted:
        return ()
    from benchmarks.peers import PEERS  # needs the `benchmarks` extra

    return PEERS


def main() -> int:
    arguments = _arguments()
    peers = _peers(arguments.peer_runs > 0)
    drawn = {
        source.name: draw_replicates(source, arguments.pool, arguments.seed) for source in load_sources(arguments.data)
    }
    met = []
    _row("noise", "true change", "measure", "vkfarm", *(peer.name for peer in peers))
    _row(*["---"] * (4 + len(peers)))
    for index, (name, change) in enumerate((name, change) for name in drawn for change in (0, HARMLESS)):
        pool, seed = make_pool(drawn[name], change), (arguments.seed, 0, index)
        ours = replay(pool, arguments.runs, BENCHMARKS, seed)
        everyone = [ours, *(replay_peer(peer, pool, arguments.peer_runs, BENCHMARKS, seed) for peer in peers)]
        label = "" if change else name, _percent(change)
        _row(*label, "runs with an alarm", *(_percent(outcomes.alarmed_runs) for outcomes in everyone))
        met.append(ours.alarmed_runs <= 0.005)
        if not change:
            _row("", "", "`same`", *(_percent(outcomes.same) for outcomes in everyone))
            _row("", "", "samples a side", *_samples(ours, peers))
            met.append(ours.same >= 0.95)
    for index, (name, change, most) in enumerate(PLANTED):
        # A run's benchmarks share only the error rate, so the 99 that did not change need not be replayed again.
        pool, seed = make_pool(drawn[name], change), (arguments.seed, 1, index)
        ours = replay(pool, arguments.runs, 1, seed)
        everyone = [ours, *(replay_peer(peer, pool, arguments.runs, 1, seed) for peer in peers)]
        _row(name, f"{_percent(change)} in one", "found", *(_percent(outcomes.found) for outcomes in everyone))
        _row("", "", "samples a side", *_samples(ours, peers))
        met.append(ours.found >= 0.95 and ours.median_replicates <= most)
    print("\nAll targets are met." if all(met) else f"\nTargets missed: {met.count(False)}.")
    return 0 if all(met) else 1


if __name__ == "__main__":
    sys.exit(main())
