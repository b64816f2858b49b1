"""Run `vkfarm compare` of clamp against branch on both engines, and say whether the engines agree.

python -m benchmarks.conv2d_study [--device TEXT]
"""

import json
import subprocess
import sys
import tempfile
from pathlib import Path

from vkfarm.model.result import Result
from vkfarm.report import figures
from vkfarm_cli.demo import sample_history

ENGINES = ("vulkan", "kp")


def compare(folder: Path, base: str, head: str, engine: str) -> dict[str, Result]:
    options = ["--only", "conv2d/default", "--engine", engine, "--json", *sys.argv[1:]]
    command = [sys.executable, "-m", "vkfarm_cli", "compare", base, head, *options]
    report = json.loads(subprocess.run(command, cwd=folder, stdout=subprocess.PIPE, check=False).stdout)
    (pool,) = report["pools"]
    print(f"{pool['device']['name']}, {pool['device']['driver']}, {engine}: {report['headline']}", flush=True)
    results = (Result(**{key: value for key, value in entry.items() if key != "device"}) for entry in report["results"])
    return {result.case: result for result in results}


def gap(one: Result, other: Result) -> str:
    """Describe the larger of the two sides' differences, and say whether both are within 3 % or 4 µs."""
    sides = [(one.base_us, other.base_us), (one.head_us, other.head_us)]
    if not all(a and b for a, b in sides):
        return "no times"
    a, b = max(sides, key=lambda pair: abs(pair[1] - pair[0]))
    agree = all(abs(b - a) <= max(4, 0.03 * a) for a, b in sides)
    return f"{b - a:+.1f} µs, {figures.percent(b / a - 1)}{'' if agree else ' (too far)'}"


def main() -> None:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name) / "history"
        (_, clamp), (_, branch), *_ = sample_history.build(folder)
        found = [compare(folder, clamp, branch, engine) for engine in ENGINES]
    print("\n| case | clamp → branch | `vulkan` | `kp` | kp's time against vulkan's | MHz |\n" + "| --- " * 6 + "|")
    for case in sorted(found[0], key=figures.natural_order):
        direct, through_kp = (results[case] for results in found)
        verdicts = " | ".join(f"{result.verdict} {figures.change(result)}" for result in (direct, through_kp))
        clocks = ", ".join(str(result.conditions.get("clock_mhz", "unknown")) for result in (direct, through_kp))
        print(f"| {case} | {figures.times(direct)} | {verdicts} | {gap(direct, through_kp)} | {clocks} |")


if __name__ == "__main__":
    main()
