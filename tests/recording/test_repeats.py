"""Contents that repeat are stored once, and still replay whole."""

import random

import numpy as np

from vkfarm.model.plan import Extent, FileRange
from vkfarm_worker.engines.buffer_bytes import read_extent


def test_any_part_of_a_repeated_extent_gives_its_bytes(tmp_path):
    rng = random.Random(5)
    (path := tmp_path / "contents").write_bytes(rng.randbytes(64))
    for _ in range(300):
        source = FileRange(path=str(path), offset=rng.randrange(20), size=rng.randint(1, 40))
        extent = Extent(at=rng.randrange(9), size=source.size + rng.randrange(100), source=source)
        start, end = sorted(rng.sample(range(extent.at, extent.end + 1), 2))
        parts = extent.between(start, end)
        assert [part.at for part in parts] == [start, *(part.end for part in parts[:-1])] and len(parts) <= 2
        assert all(part.source.size <= part.size for part in parts)
        expected = (path.read_bytes()[source.offset :][: source.size] * 101)[start - extent.at : end - extent.at]
        assert np.concatenate([read_extent(part) for part in parts]).tobytes() == expected
