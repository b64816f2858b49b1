from pathlib import Path
from statistics import median

import pytest
from threadpoolctl import threadpool_limits

from benchmarks.tuning_replay import TARGET, TRIALS, load_spaces
from tests.stats.support import distance, searched

DATA = Path(__file__).parents[3] / "shared/data/noise"


@pytest.mark.skipif(not DATA.is_dir(), reason="the recorded search spaces are absent")
def test_recorded_spaces_end_near_their_optimum():
    with threadpool_limits(1):
        distances = [distance(searched(space, 0, TRIALS), space) for space in load_spaces(DATA).values()]
    assert median(distances) <= TARGET
