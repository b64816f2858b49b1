"""These run files hold the sample history as it ran on real GPUs. `benchmarks/record_demo.py` writes them."""

from pathlib import Path

from vkfarm.exchange import envelope
from vkfarm.exchange.run_file import RunFile

FOLDER = Path(__file__).parent


def load(folder: Path = FOLDER) -> list[RunFile]:
    return [RunFile.unseal(envelope.read(path)) for path in sorted(folder.glob("*.json.gz"))]
