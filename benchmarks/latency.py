"""Time `vkfarm compare`, from the command to its answer, beside another installation.

    python -m benchmarks.latency OTHER/bin/vkfarm [one] [ten] [lavapipe] [--rounds 3] [--seconds 300]

The two take turns, each going first in every other round. Every run has a change to confirm, and compiles head
anew. A first run of each, which is printed and not counted, fills the other caches, the driver's among them.
"""

import argparse
import json
import subprocess
import sys
import tempfile
import time
import tomllib
from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from statistics import median

import tomli_w

from vkfarm_cli.demo import sample_history

IDLE = 0.5
"""The machine rests this many seconds before each run, so that the last one's processes have gone."""


@dataclass(frozen=True)
class Row:
    label: str
    cases: slice
    change: sample_history.Change
    software: bool = False


_, BRANCH, TWICE, *_ = sample_history.CHANGES
ROWS = {
    "one": Row("one conv2d case of 50 µs", slice(8, 9), BRANCH),
    "ten": Row("the ten conv2d cases of llama.cpp#15056", slice(0, 10), BRANCH),
    "lavapipe": Row("one small conv2d case on lavapipe", slice(0, 1), TWICE, software=True),
}


class Checkout:
    """This is the demo's first commit with only the row's cases, and the row's change in its working tree."""

    def __init__(self, folder: Path, row: Row) -> None:
        self.folder = folder
        (_, first), *_ = sample_history.build(folder)
        self._git("checkout", "--quiet", first)
        manifest = tomllib.loads((folder / "vkfarm.toml").read_text())
        kernel = manifest["kernels"]["conv2d"]
        cases = kernel.pop("software_cases") if row.software else kernel["cases"]
        kernel["cases"] = cases[row.cases]
        kernel.pop("rule", None)  # The first release does not know the key.
        (folder / "vkfarm.toml").write_text(tomli_w.dumps(manifest))
        self._git("-c", "user.name=Author", "-c", "user.email=author@example.com", "commit", "-qam", "Choose cases")
        edited = folder / row.change.file
        edited.write_text(edited.read_text().replace(row.change.old, row.change.new))

    def edit(self) -> None:
        with (self.folder / "conv2d.comp").open("a") as shader:
            shader.write(f"// {time.time_ns()}\n")

    def _git(self, *arguments: str) -> None:
        subprocess.run(["git", *arguments], cwd=self.folder, check=True)


def timed(command: list[str], checkout: Checkout, device: str | None, side: str) -> float:
    checkout.edit()
    time.sleep(IDLE)
    options = ["--only", "conv2d/default", "--json", *(["--device", device] if device else [])]
    start = time.perf_counter()
    done = subprocess.run([*command, "compare", "HEAD", *options], cwd=checkout.folder, capture_output=True, text=True)
    seconds = time.perf_counter() - start
    if not done.stdout:
        sys.exit(f"{side} gave no report: {done.stderr}")
    report = json.loads(done.stdout)
    verdicts = Counter(result["verdict"] for result in report["results"])
    if verdicts.keys() - {"faster", "slower", "same", "undecided"}:
        sys.exit(f"{side} did not time everything: {[result.get('detail') for result in report['results']]}")
    devices = ", ".join(pool["device"]["name"] for pool in report["pools"])
    print(f"  {side}: {seconds:.2f} s, {dict(verdicts)}, {devices}", flush=True)
    return seconds


def measure(row: Row, sides: dict[str, list[str]], device: str | None, rounds: int, deadline: float) -> None:
    times: dict[str, list[float]] = {side: [] for side in sides}
    with tempfile.TemporaryDirectory() as name:
        checkout = Checkout(Path(name, "checkout"), row)
        print(row.label, flush=True)
        took = sum(timed(command, checkout, device, f"{side}, first run") for side, command in sides.items())
        for number in range(rounds):
            if time.monotonic() + took > deadline:
                break
            for side in list(sides)[:: -1 if number % 2 else 1]:
                times[side].append(timed(sides[side], checkout, device, side))
            took = sum(taken[-1] + IDLE for taken in times.values())
    if times["this"]:
        other, this = median(times["other"]), median(times["this"])
        print(f"| {row.label} | {other:.2f} s | {this:.2f} s | {this / other:.2f} | {len(times['this'])} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("other", type=Path, help="the other installation's `vkfarm`")
    parser.add_argument("rows", nargs="*", metavar="ROW", help=", ".join(ROWS))
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--seconds", type=float, default=300, help="Start no round that would end later than this.")
    parser.add_argument("--device", help="[default: the GPU, and the 256-bit lavapipe for its row]")
    options = parser.parse_args()
    if unknown := set(options.rows) - set(ROWS):
        parser.error(f"there is no row {unknown.pop()}")
    sides = {"other": [str(options.other.absolute())], "this": [sys.executable, "-m", "vkfarm_cli"]}
    deadline = time.monotonic() + options.seconds
    print("| comparison | other | this | ratio of medians | rounds |", flush=True)
    for row in (ROWS[name] for name in options.rows or ROWS):
        measure(row, sides, options.device or ("256 bits" if row.software else None), options.rounds, deadline)


if __name__ == "__main__":
    main()
