"""Time `vkfarm compare`, from the command to its answer, beside another installation.

    python -m benchmarks.latency OTHER/bin/vkfarm [one] [ten] [lavapipe] [lavapipe-conv2d] [--rounds 3] [--seconds 300]

The two take turns, each going first in every other round. Every run has a change to confirm, and compiles head
anew. A first run of each, which is printed and not counted, fills the other caches, the driver's among them.
"""

import argparse
import json
import shutil
import subprocess
import sys
import tempfile
import time
import tomllib
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from importlib.resources import files
from pathlib import Path
from statistics import median

import tomli_w

from vkfarm_cli.demo import sample_history

IDLE = 0.5
"""The machine rests this many seconds before each run, so that the last one's processes have gone."""


def git(folder: Path, *arguments: str) -> None:
    identity = ("-c", "user.name=Author", "-c", "user.email=author@example.com")
    subprocess.run(["git", *identity, *arguments], cwd=folder, check=True)


def commit_and_change(folder: Path, manifest: dict, file: str, old: str, new: str) -> None:
    (folder / "vkfarm.toml").write_text(tomli_w.dumps(manifest))
    git(folder, "add", "--all")
    git(folder, "commit", "--quiet", "--message", "Choose the cases")
    (folder / file).write_text((folder / file).read_text().replace(old, new))


def conv2d(cases: slice, change: sample_history.Change, folder: Path) -> None:
    """Write the demo's first commit with only these cases, and make the change in its working tree."""
    (_, first), *_ = sample_history.build(folder)
    git(folder, "checkout", "--quiet", first)
    manifest = tomllib.loads((folder / "vkfarm.toml").read_text())
    kernel = manifest["kernels"]["conv2d"]
    kernel.update(cases=kernel["cases"][cases], software_cases=kernel["software_cases"][:1])
    kernel.pop("rule", None)  # The first release does not know the key.
    commit_and_change(folder, manifest, change.file, change.old, change.new)


def starter(folder: Path) -> None:
    """Write the first case of what `vkfarm init` writes, and add every product twice, by halves."""
    shutil.copytree(str(files("vkfarm_cli") / "starter"), folder)
    git(folder, "init", "--quiet")
    manifest = tomllib.loads((folder / "vkfarm.toml").read_text())
    del manifest["kernels"]["gemm"]["cases"][1:]
    twice = "k < 2 * K; k++) {\n        sum += 0.5 * a[row * K + k / 2] * b[k / 2 * N"
    commit_and_change(folder, manifest, "gemm.comp", "k < K; k++) {\n        sum += a[row * K + k] * b[k * N", twice)


@dataclass(frozen=True)
class LatencyRow:
    label: str
    write: Callable[[Path], None]
    device: str | None = None


_, BRANCH, TWICE, *_ = sample_history.CHANGES
ROWS = {
    "one": LatencyRow("one conv2d case of 50 µs", partial(conv2d, slice(8, 9), BRANCH)),
    "ten": LatencyRow("the ten conv2d cases of llama.cpp#15056", partial(conv2d, slice(10), BRANCH)),
    "lavapipe": LatencyRow("the starter's gemm on lavapipe", starter, "256 bits"),
    "lavapipe-conv2d": LatencyRow("one small conv2d case on lavapipe", partial(conv2d, slice(1), TWICE), "256 bits"),
}


def timed(command: list[str], checkout: Path, device: str | None, side: str) -> float:
    for shader in checkout.glob("*.comp"):
        shader.write_text(f"{shader.read_text()}// {time.time_ns()}\n")
    time.sleep(IDLE)
    options = ["--only", "*/default", "--json", *(["--device", device] if device else [])]
    start = time.perf_counter()
    done = subprocess.run([*command, "compare", "HEAD", *options], cwd=checkout, capture_output=True, text=True)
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


def measure(row: LatencyRow, sides: dict[str, list[str]], device: str | None, rounds: int, deadline: float) -> None:
    times: dict[str, list[float]] = {side: [] for side in sides}
    with tempfile.TemporaryDirectory() as name:
        row.write(checkout := Path(name, "checkout"))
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
    parser.add_argument("--device", help="[default: the GPU, and the 256-bit lavapipe for its rows]")
    options = parser.parse_args()
    if unknown := set(options.rows) - set(ROWS):
        parser.error(f"there is no row {unknown.pop()}")
    sides = {"other": [str(options.other.absolute())], "this": [sys.executable, "-m", "vkfarm_cli"]}
    deadline = time.monotonic() + options.seconds
    print("| comparison | other | this | ratio of medians | rounds |", flush=True)
    for row in (ROWS[name] for name in options.rows or ROWS):
        measure(row, sides, options.device or row.device, options.rounds, deadline)


if __name__ == "__main__":
    main()
