"""Measure recording and replay on llama.cpp's test-backend-ops: `python -m benchmarks.recording BASE HEAD PLANTED`.

Each argument is a llama.cpp tree that was built into `out/` as the preset builds it. PLANTED is HEAD with a worse tile
for large convolutions: in ggml-vulkan.cpp, `return CONV_SHAPE_128x128` becomes `return CONV_SHAPE_64x32`.
It stands for head wherever versions are compared, so that there is a change to find.
Every run goes through the preset and its sandbox, and starts with empty driver caches. `list` includes the preset's
check, and the others leave it out: it is the same in `conv` and `plain`.

conda-forge's shaderc 2025.4 builds these trees. Its 2026.3 cannot optimise their cooperative-matrix attention.
"""

import argparse
import math
import os
import random
import tempfile
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from unittest.mock import patch

from tests.fixtures.history import History
from vkfarm.git.repository import Repository
from vkfarm.git.snapshot import Snapshot
from vkfarm.model.record import digest
from vkfarm.model.result import Result, Verdict
from vkfarm.recording.pairing import PART_MARK
from vkfarm.sources.harness.presets import preset
from vkfarm.sources.harness.schema import read_harnesses
from vkfarm.sources.harness.task import HarnessJob, HarnessSide, HarnessTask
from vkfarm_cli.toolchain.provision import provide
from vkfarm_worker.devices.discovery import select_devices
from vkfarm_worker.devices.locks import device_lock
from vkfarm_worker.runners.base import LocalContext
from vkfarm_worker.runners.harness.runner import HarnessRunner
from vkfarm_worker.runners.replay.replayer import Replayer

NAME = "backend-ops"
PRESET = read_harnesses(preset("llama.cpp").content, "the preset")[NAME]
STEPS = ("conv", "plain", "twice", "fidelity", "list", "agreement")
CONV = ["CONV_2D(*"]
CLEAR_CHANGE = 0.03
SAMPLE = 32

COPY_BUILD = """
mkdir out ggml
cp -a "/data/$(cat side)/out/bin" out
cp -a "/data/$(cat side)/ggml/include" ggml
"""
SHORT_ROWS = """
cc -O2 -shared -fPIC -x c - -o out/short.so <<'END'
#define _GNU_SOURCE
#include <dlfcn.h>

static void *own(const char *name) { return dlsym(dlopen("libggml-base.so", RTLD_LAZY), name); }
long ggml_time_us(void) { static long (*now)(void); return 20 * (now ?: (now = own("ggml_time_us")))(); }
void ggml_graph_add_node(void *graph, void *node) {
    static void (*add)(void *, void *);
    (add ?: (add = own("ggml_graph_add_node")))(graph, node);
}
END
"""
"""With this library before the preset's, the program gets its inputs quickly, and times a row for 50 ms, not 1 s."""
RUN_SHORT = 'export VKFARM_SHARD=0 VKFARM_SHARDS=1 LD_LIBRARY_PATH="out/bin:$LD_LIBRARY_PATH"\n'
RUN_SHORT += f'LD_PRELOAD="out/short.so out/quick.so" {PRESET.run}'


class OutOfTimeError(Exception):
    """A run has lasted as long as it was allowed to."""


@dataclass(frozen=True)
class TimedContext(LocalContext):
    """This context prints the progress of a run, whose clock starts once the builds are ready."""

    allowed: float = math.inf
    reports: list[tuple[float, str]] = field(default_factory=list)

    @property
    def seconds(self) -> float:
        return time.monotonic() - next((at for at, text in self.reports if "running on" in text), time.monotonic())

    def report(self, text: str) -> None:
        self.reports.append((time.monotonic(), text))
        print(f"  {self.seconds:6.1f} s  {text}")

    def raise_if_cancelled(self) -> None:
        if self.seconds > self.allowed:
            raise OutOfTimeError


class Bench:
    def __init__(self, folders: dict[str, Path], scratch: Path) -> None:
        os.environ["VKFARM_HARNESS_DATA"] = ",".join(f"{name}={folder.resolve()}" for name, folder in folders.items())
        os.environ["VKFARM_BUILDS"] = str(scratch / "builds")
        provide("vulkan", "lavapipe", "recorder")
        self.device, self._scratch, self._history = select_devices([])[0], scratch, History(scratch / "sides")
        build = COPY_BUILD + PRESET.build[PRESET.build.index("cc -O2") :] + SHORT_ROWS
        self._harness = PRESET.model_copy(update={"build": build, "data": list(folders)})

    def run(
        self, sides: Sequence[str], rows: Sequence[str], allowed: float = math.inf, **keys: object
    ) -> tuple[list[Result], float]:
        """Return the results for base and head, or for head alone, and the seconds that they took."""
        caches = tempfile.mkdtemp(dir=self._scratch)
        os.environ.update(dict.fromkeys(("__GL_SHADER_DISK_CACHE_PATH", "MESA_SHADER_CACHE_DIR"), caches))
        commits = [self._history.commit({"side": side, "build": str(time.time_ns())}) for side in sides]
        archives = [Snapshot(Repository(self._history.path), commit, False).archive for commit in commits]
        *base, head = (HarnessSide(plan=digest(archive), archive=digest(archive)) for archive in archives)
        harness = self._harness.model_copy(update=keys)
        task = HarnessTask(
            name=NAME,
            harness=harness,
            origin="benchmark",
            base=base[0] if base else None,
            head=head,
            threshold=harness.software_threshold if self.device.pool.software else harness.threshold,
            only=tuple(f"{NAME}/default/{row}" for row in rows),
        )
        context = TimedContext(archives={digest(archive): archive for archive in archives}, allowed=allowed)
        with device_lock(self.device):
            results = list(HarnessRunner(self.device).run(HarnessJob(task=task), context))
        print(f"  {context.seconds:6.1f} s  {dict(Counter(result.verdict.value for result in results))}")
        return results, context.seconds


def show(results: Sequence[Result]) -> None:
    for result in results:
        if result.change is not None:
            times = f"{result.base_us:.1f} -> {result.head_us:.1f} us {result.change:+.1%} ({len(result.samples)})"
            print(f"  {result.verdict.value:9} {times} {result.case[:150]} | {result.detail[:200]}")
        elif result.coverage_lost or result.verdict.is_fault:
            print(f"  {result.verdict.value:9} {result.case[:150]} | {result.detail[:600]}")


def plain(bench: Bench, replayed_seconds: float, factor: float) -> None:
    """Judge CONV_2D through the program, until that has taken so many times as long as the replays did."""
    try:
        run = f"VKFARM_ONLY=CONV_2D\n{PRESET.run}"
        _, seconds = bench.run(["base", "planted"], CONV, factor * replayed_seconds, record=False, run=run, check=None)
        print(f"  the plain harness takes {seconds / replayed_seconds:.1f} times as long")
    except OutOfTimeError:
        print(f"  the plain harness has no verdicts after {factor:g} times as long: {factor * replayed_seconds:.0f} s")


def fidelity(bench: Bench, rows: Sequence[str]) -> None:
    """Replay each of head's rows against the program's own outputs, and time none."""

    def untimed(_: Replayer, measurer: object, ready: Sequence[Any], among: int) -> Iterator[Result]:
        for entry in ready:
            for name in entry.measurement.benchmarks:
                yield Result(benchmark=name, verdict=Verdict.NEW, conditions=entry.conditions)

    with patch.object(Replayer, "_timed", untimed):
        results, _ = bench.run(["head"], rows, check=None, format=None)
    show(results)
    count_faithful(results)


def count_faithful(results: Sequence[Result]) -> None:
    """Count the rows that needed a replay by how it compared with the program's outputs."""
    tried = [result for result in results if result.head_us or result.conditions or result.coverage_lost]
    outcomes = {row.case: row.conditions.get("replay", "not faithful") for row in tried if PART_MARK not in row.case}
    print(*(f"  {outcome}: {row[:150]}\n" for row, outcome in outcomes.items() if outcome != "exact"), sep="", end="")
    print(f"  of {len(outcomes)} rows that needed a replay: {dict(Counter(outcomes.values()))}")


def agreement(bench: Bench, replayed: Sequence[Result], seed: int, budget: float) -> None:
    """Time a sample through the program. Half of it changed clearly in replays, and a quarter was `unchanged`."""
    paired = [
        result
        for result in replayed
        if PART_MARK not in result.case and (result.change is not None or result.verdict is Verdict.UNCHANGED)
    ]
    random.Random(seed).shuffle(paired)
    clear = [result for result in paired if abs(result.change or 0) >= CLEAR_CHANGE][: SAMPLE // 2]
    unchanged = [result for result in paired if result.change is None]
    slight = [result for result in paired if result.change is not None and abs(result.change) < CLEAR_CHANGE]
    chosen = [*clear, *unchanged[: SAMPLE // 4], *slight, *unchanged[SAMPLE // 4 :]][:SAMPLE]
    sample = {result.case: result for result in chosen}
    if not sample:
        raise SystemExit("no row was compared, so there is nothing to agree with")
    run = f"VKFARM_ONLY='{','.join(sample)}'\n{RUN_SHORT}"
    timed, _ = bench.run(["base", "planted"], list(sample), record=False, run=run, check=None, budget=budget)
    tally: Counter[tuple[bool, bool]] = Counter()
    for own in timed:
        replay = sample[own.case]
        print(f"  program {_brief(own)}, replay {_brief(replay)}: {own.case[:140]}")
        if own.change and abs(own.change) >= CLEAR_CHANGE:
            tally[own.verdict.is_change, replay.verdict.is_change and (replay.change or 0) * own.change > 0] += 1
    for confirmed, kind in ((True, "confirmed"), (False, "estimated, but not confirmed,")):
        found, total = tally[confirmed, True], tally[confirmed, True] + tally[confirmed, False]
        print(f"  of {len(timed)} rows, {total} are {kind} to change by 3 % or more, and replays find {found} of them")


def _brief(result: Result) -> str:
    return f"{result.verdict.value} {result.change or 0:+.1%} ({len(result.samples)})"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for side in ("base", "head", "planted"):
        parser.add_argument(side, type=Path)
    parser.add_argument("--steps", nargs="+", choices=STEPS, default=STEPS)
    parser.add_argument("--only", nargs="+", default=[], help="rows, or globs such as 'ADD(*', for the whole list")
    parser.add_argument("--factor", type=float, default=16, help="stop `plain` at so many times the time of `conv`")
    parser.add_argument("--budget", type=float, default=60, help="the harness's budget in `agreement`")
    parser.add_argument("--no-check", action="store_true", help="leave the preset's check out of `list`")
    parser.add_argument("--seed", type=int, default=14)
    arguments = parser.parse_args()
    for step, needed in (("plain", "conv"), ("agreement", "list")):
        if step in arguments.steps and needed not in arguments.steps[: arguments.steps.index(step)]:
            parser.error(f"{step} needs {needed} before it")
    with tempfile.TemporaryDirectory() as scratch:
        bench = Bench({side: getattr(arguments, side) for side in ("base", "head", "planted")}, Path(scratch))
        print(f"{bench.device.pool.label}, {bench.device.pool.driver}, {os.cpu_count()} cores")
        runs: dict[str, tuple[list[Result], float]] = {}

        def compare(step: str, sides: Sequence[str], rows: Sequence[str], **keys: Any) -> None:
            runs[step] = bench.run(sides, rows, **keys)
            show(runs[step][0])
            count_faithful(runs[step][0])

        check = None if arguments.no_check else PRESET.check
        steps = {
            "conv": lambda: compare("conv", ["base", "planted"], CONV, check=None),
            "plain": lambda: plain(bench, runs["conv"][1], arguments.factor),
            "twice": lambda: compare("twice", ["head", "head"], arguments.only, check=None),
            "fidelity": lambda: fidelity(bench, arguments.only),
            "list": lambda: compare("list", ["base", "planted"], arguments.only, check=check),
            "agreement": lambda: agreement(bench, runs["list"][0], arguments.seed, arguments.budget),
        }
        for name in arguments.steps:
            print(name)
            steps[name]()


if __name__ == "__main__":
    main()
