"""Replay the tuner's search on fully measured search spaces, beside random search, and print docs/figures.md's table.

    python -m benchmarks.tuning_replay DATA_FOLDER

Exits with 1 if on any card the median search ends more than 5 % from the optimum, or after 100 trials is more than half
as far from it as random search.
"""

import argparse
import gzip
import json
import random
import sys
from collections.abc import Sequence
from pathlib import Path
from statistics import median

from tests.stats.support import distance, searched
from vkfarm.tuning.optimizer import Evaluation

TRIALS = 300
TARGET = 0.05


def load_spaces(folder: Path) -> dict[str, list[Evaluation]]:
    """Return, for each card, every configuration with its measured time."""
    cards = json.loads(gzip.decompress((folder / "hub_tuning_spaces.json.gz").read_bytes()))
    return {
        name: [Evaluation(dict(zip(card["parameters"], row[:-1], strict=True)), row[-1]) for row in card["rows"]]
        for name, card in cards.items()
    }


def _cells(searches: Sequence[Sequence[Evaluation]], space: Sequence[Evaluation], budget: int) -> tuple[str, str]:
    distances = [distance(trials[:budget], space) for trials in searches]
    return f"{100 * median(distances):.1f} %", f"{sum(gap <= TARGET for gap in distances)} of {len(distances)}"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path, help="the folder with hub_tuning_spaces.json.gz")
    parser.add_argument("--seeds", type=int, default=50)
    arguments = parser.parse_args()
    if not (arguments.data / "hub_tuning_spaces.json.gz").is_file():
        parser.error(f"{arguments.data} has no hub_tuning_spaces.json.gz")
    print("| card | trials | vkfarm, median | vkfarm, within 5 % | random, median | random, within 5 % |")
    print("| --- " * 6 + "|")
    met = True
    for card, space in load_spaces(arguments.data).items():
        ours = [searched(space, seed, TRIALS) for seed in range(arguments.seeds)]
        blind = [random.Random(seed).sample(space, TRIALS) for seed in range(arguments.seeds)]
        for budget in (100, TRIALS):
            cells = card, str(budget), *_cells(ours, space, budget), *_cells(blind, space, budget)
            print("|", " | ".join(cells), "|", flush=True)
        met &= median(distance(trials, space) for trials in ours) <= TARGET
        early, blind_early = (median(distance(trials[:100], space) for trials in runs) for runs in (ours, blind))
        met &= early <= blind_early / 2
    return 0 if met else 1


if __name__ == "__main__":
    sys.exit(main())
