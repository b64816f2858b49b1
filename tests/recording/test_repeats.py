"""Contents that repeat are stored once, and still replay whole."""

import random
import shutil
import subprocess

import numpy as np
import pytest

from vkfarm.model.plan import Extent, FileRange
from vkfarm.recording.file import write_recording
from vkfarm.recording.model import MAX_PIECES, StoredPiece
from vkfarm.recording.plans import _visible
from vkfarm_cli.toolchain.recorder_build import SOURCES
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


def test_each_byte_comes_from_the_last_extent_that_covers_it():
    rng = random.Random(6)
    for _ in range(300):
        sizes = [rng.randint(1, 12) for _ in range(rng.randint(1, 8))]
        layers = [
            Extent(at=rng.randrange(20), size=size, source=FileRange(path=str(number), offset=0, size=size))
            for number, size in enumerate(sizes)
        ]
        expected, found = (
            [
                (at, (part.source.path, part.source.offset + at - part.at))
                for part in parts
                for at in range(part.at, part.end)
            ]
            for parts in (layers, _visible(layers))
        )
        assert found == sorted(dict(expected).items())


def test_equal_contents_get_one_place_in_the_file(tmp_path):
    with write_recording(tmp_path / "file", 1 << 20) as writer:
        first, other, again = (writer.append(4, 4, chunks) for chunks in ([b"same"], [b"else"], [b"sa", b"me"]))
        assert first.offset == again.offset == other.offset - 4 and writer.size == other.offset + 4


DIVIDING = """
#include <iostream>
#include <sstream>
#include "repeats.cpp"
int main() {
    std::string bytes = (std::ostringstream() << std::cin.rdbuf()).str();
    for (auto [size, stored] : pieces_of(bytes.data(), bytes.size())) std::cout << size << " " << stored << "\\n";
}"""


@pytest.mark.skipif(not shutil.which("g++"), reason="there is no C++ compiler")
def test_the_layers_pieces_give_back_any_range_and_leave_its_repeats_out(tmp_path):
    compiling = ["g++", "-std=c++20", "-I", SOURCES, "-x", "c++", "-", "-o", tmp_path / "divide"]
    subprocess.run(compiling, input=DIVIDING, text=True, check=True)
    rng = random.Random(7)
    for count in [*range(1, 6)] * 4 + [70]:
        periods = [rng.choice([bytes(1), rng.randbytes(rng.randint(1, 200_000))]) for _ in range(count)]
        sizes = [rng.choice([rng.randint(1, 999), 2_000_000 + rng.randrange(999)]) for _ in periods]
        whole = b"".join(
            (period * (1 + size // len(period)))[:size] for period, size in zip(periods, sizes, strict=True)
        )
        lines = subprocess.run(tmp_path / "divide", input=whole, capture_output=True, check=True).stdout.splitlines()
        pieces = [StoredPiece(offset=0, size=size, stored=stored) for size, stored in map(bytes.split, lines)]
        rebuilt = bytearray()
        for piece in pieces:
            rebuilt += (whole[len(rebuilt) :][: piece.stored] * (1 + piece.size // piece.stored))[: piece.size]
        assert rebuilt == whole and len(pieces) <= MAX_PIECES
        assert sum(piece.stored for piece in pieces) < 300_000 * count or count > MAX_PIECES
