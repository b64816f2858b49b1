from statistics import median

from threadpoolctl import threadpool_limits

from benchmarks.tuning_replay import TARGET, TRIALS, load_spaces
from tests.fixtures.skips import outside_data
from tests.stats.support import distance, searched


def test_recorded_spaces_end_near_their_optimum():
    spaces = load_spaces(outside_data("noise"))
    with threadpool_limits(1):
        distances = [distance(searched(space, 0, TRIALS), space) for space in spaces.values()]
    assert median(distances) <= TARGET
