"""Measure recording and replay on llama.cpp's test-backend-ops: `python -m benchmarks.recording BASE HEAD PLANTED`.

Each argument is a folder with `test-backend-ops` and its shared libraries. PLANTED is HEAD with a worse tile for large
convolutions: in ggml-vulkan.cpp, `return CONV_SHAPE_128x128` becomes `return CONV_SHAPE_64x32`.
All runs go through the llama.cpp preset and its sandbox, without its build and its check.
"""

import argparse
import os
import random
import re
import shlex
import subprocess
import tempfile
import time
from collections import Counter, defaultdict
from collections.abc import Sequence
from pathlib import Path

from tests.fixtures.history import History
from vkfarm.formats import Row, match_rows, read
from vkfarm.git.repository import Repository
from vkfarm.git.snapshot import Snapshot
from vkfarm.model.record import digest
from vkfarm.model.result import Result
from vkfarm.recording.file import RecordingFile
from vkfarm.recording.pairing import LocatedRow, RowPair, benchmarks_of, located_rows
from vkfarm.sources.harness.presets import preset
from vkfarm.sources.harness.schema import read_harnesses
from vkfarm.sources.harness.task import HarnessJob, HarnessSide, HarnessTask
from vkfarm_cli.toolchain.provision import provide
from vkfarm_worker.devices.discovery import select_devices
from vkfarm_worker.devices.locks import device_lock
from vkfarm_worker.runners.base import LocalContext
from vkfarm_worker.runners.harness.runner import HarnessRunner
from vkfarm_worker.runners.replay.verification import UnfaithfulError, Verifier
from vkfarm_worker.runners.shader.parent.process import ChildSupervisor

NAME = "backend-ops"
PRESET = read_harnesses(preset("llama.cpp").content, "the preset")[NAME]
STEPS = ("conv", "planted", "fidelity", "list", "agreement", "plain")
CONV = ["CONV_2D(*"]
ROWS_AT_ONCE = 100
CLEAR_CHANGE = 0.03


class Bench:
    def __init__(self, folders: dict[str, Path], scratch: Path, plain_pairs: int) -> None:
        os.environ["VKFARM_HARNESS_DATA"] = ",".join(f"{name}={folder.resolve()}" for name, folder in folders.items())
        os.environ["VKFARM_BUILDS"] = str(scratch / "builds")
        provide("vulkan", "recorder")
        self.device, self._folders, self._scratch = select_devices([])[0], folders, scratch
        self._history, self._plain_pairs = History(scratch / "sides"), plain_pairs
        helper = PRESET.build[PRESET.build.index("cc -O2") :]
        build = f'mkdir out\ncp -a "/data/$(cat side)" out/bin\n{helper}'
        self._harness = PRESET.model_copy(update={"build": build, "check": None, "data": list(folders)})

    def run(self, base: str | None, head: str, rows: Sequence[str], **keys: object) -> tuple[list[Result], float]:
        """Return the results and the seconds that they took. Each side is a new build, with no cache of any kind."""
        archives, sides = {}, []
        for name in filter(None, (base, head)):
            commit = self._history.commit({"side": name, "build": str(time.time_ns())})
            archive = Snapshot(Repository(self._history.path), commit, False).archive
            archives[digest(archive)] = archive
            sides.append(HarnessSide(plan=digest(archive), archive=digest(archive)))
        harness = self._harness.model_copy(update=keys)
        task = HarnessTask(
            name=NAME,
            harness=harness,
            origin="benchmark",
            base=sides[0] if base else None,
            head=sides[-1],
            threshold=harness.software_threshold if self.device.pool.software else harness.threshold,
            only=tuple(f"{NAME}/default/{row}" for row in rows),
        )
        start = time.monotonic()
        context = LocalContext(
            archives=archives, say=lambda text: print(f"  {time.monotonic() - start:6.1f} s  {text}")
        )
        with device_lock(self.device):
            results = list(HarnessRunner(self.device).run(HarnessJob(task=task), context))
        seconds = time.monotonic() - start
        print(f"  {seconds:.1f} s: {dict(Counter(result.verdict.value for result in results))}")
        return results, seconds

    def recordings(self) -> list[Path]:
        return sorted(self._scratch.glob("builds/*/state-*/recording-*"), key=lambda path: path.stat().st_mtime)

    def plain(self, rows: Sequence[str]) -> tuple[dict[str, float], float]:
        """Return each row's change from base to head by the program's own times, and the seconds that it took."""
        if not self._plain_pairs:
            results, seconds = self.run("base", "head", rows, record=False, run=_for_rows(rows))
            return {result.case: result.change for result in results if result.verdict.is_change}, seconds
        start, ratios = time.monotonic(), defaultdict(list)
        for _ in range(self._plain_pairs):
            for before, after, _ in match_rows(self.times("base", rows), self.times("head", rows)):
                if before and after:
                    ratios[after.name].append(after.us / before.us)
        return {row: sum(found) / len(found) - 1 for row, found in ratios.items()}, time.monotonic() - start

    def times(self, side: str, rows: Sequence[str]) -> list[Row]:
        return [row for row in self._invoke(side, "-b", "Vulkan0", "-o", _listed(rows)) if row.us]

    def all_rows(self, side: str) -> list[Row]:
        """List the rows without running them, by making the program take each for unsupported."""
        library = self._scratch / "unsupported.so"
        source = b"int ggml_backend_supports_op(void) { return 0; }"
        subprocess.run(["cc", "-shared", "-fPIC", "-x", "c", "-", "-o", library], input=source, check=True)
        return self._invoke(side, "-b", "CPU", LD_PRELOAD=str(library))

    def _invoke(self, side: str, *arguments: str, **variables: str) -> list[Row]:
        command = [self._folders[side].resolve() / "test-backend-ops", "perf", *arguments]
        environment = os.environ | self.device.environment | {"GGML_VK_VISIBLE_DEVICES": str(self.device.index)}
        done = subprocess.run(command, env=environment | variables, capture_output=True, text=True, check=True)
        return read(done.stdout, "test-backend-ops").rows


def _listed(rows: Sequence[str]) -> str:
    return ",".join(row.removesuffix("(*") for row in rows)


def _for_rows(rows: Sequence[str]) -> str:
    return f"VKFARM_ONLY='{_listed(rows)}'\n{PRESET.run}"


def show(results: Sequence[Result]) -> None:
    for result in results:
        if result.change is not None or result.coverage_lost or result.verdict.is_fault:
            change = (
                "" if result.change is None else f"{result.base_us:.1f} -> {result.head_us:.1f} us {result.change:+.1%}"
            )
            print(f"  {result.verdict.value:9} {result.case[:110]} {change} | {result.detail[:260]}")


def fidelity(bench: Bench, rows: Sequence[str], seconds: float) -> None:
    """Record two builds of head, which should be equal, and replay one against the program's own outputs."""
    replays, verdicts = Counter(), Counter()
    for first in range(0, len(rows), ROWS_AT_ONCE):
        listed = shlex.quote(",".join(rows[first : first + ROWS_AT_ONCE]))
        command = PRESET.record.replace('${VKFARM_ONLY:+-o "$VKFARM_ONLY"}', f"-o {listed}")
        command = command.replace("out/bin/", f"timeout {seconds} out/bin/").replace(
            "exit $status", "[ $status = 124 ]"
        )
        results, _ = bench.run("head", "head", [], record=command)
        verdicts.update(result.verdict.value for result in results)
        show(results)
        file = RecordingFile.open(bench.recordings()[-1])
        children = ChildSupervisor(bench.device)
        for side in located_rows(file):
            if side.row.printed.us:
                replays[outcome := _replayed(Verifier(children), side)] += 1
                if outcome != "exact" or replays.total() % 20 == 0:
                    print(f"  {replays.total()}: {outcome}: {side.row.name[:200]}")
        children.retire()
        for recording in bench.recordings():
            recording.unlink()
        print(f"  the same build twice: {dict(verdicts)}\n  replays: {dict(replays)}")


def _replayed(verifier: Verifier, side: LocatedRow) -> str:
    if not side.row.steps:
        return side.row.fault or "no work"
    whole = benchmarks_of(RowPair(None, side))[0]
    try:
        return "exact" if verifier.verify(whole.head, is_loop=whole.is_loop).exact else "within its own spread"
    except UnfaithfulError as error:
        return str(error)


def agreement(bench: Bench, rows: Sequence[str]) -> None:
    results = {result.case: result for result in bench.run("base", "head", rows)[0]}
    show(list(results.values()))
    changes, seconds = bench.plain(rows)
    clear = {row: change for row, change in changes.items() if abs(change) >= CLEAR_CHANGE}
    found = 0
    for row, change in clear.items():
        result = results[row]
        found += result.verdict.is_change and (result.change > 0) == (change > 0)
        print(f"  program {change:+.1%}, replay {result.verdict.value} {result.change or 0:+.1%}: {row[:140]}")
    print(f"  {found} of the {len(clear)} changed rows are found ({len(changes)} rows, {seconds:.0f} s)")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for side in ("base", "head", "planted"):
        parser.add_argument(side, type=Path)
    parser.add_argument("--steps", nargs="+", choices=STEPS, default=STEPS)
    parser.add_argument("--sample", type=int, help="take so many random rows in place of the whole list")
    parser.add_argument("--agreement", type=int, default=30, help="the number of rows to time both ways")
    parser.add_argument("--operations", default=".*", help="a regular expression for the operations of those rows")
    parser.add_argument("--seconds", type=float, default=0, help="stop each recording of `fidelity` after so long")
    parser.add_argument("--plain-pairs", type=int, default=0, help="run the program so often in place of a harness")
    parser.add_argument("--seed", type=int, default=14)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        folders = {side: getattr(arguments, side) for side in ("base", "head", "planted")}
        bench = Bench(folders, Path(scratch), arguments.plain_pairs)
        matches = match_rows(bench.all_rows("base"), bench.all_rows("head"))
        random.Random(arguments.seed).shuffle(matches)
        in_head = [match.after.name for match in matches if match.after]
        paired = [(match.before.name, match.after.name) for match in matches if match.before and match.after]
        chosen = [names for names in paired if re.match(rf"({arguments.operations})\(", names[1])]
        pool = bench.device.pool
        print(f"{pool.label}, {pool.driver}: {len(in_head)} rows in head, of which base has {len(paired)}")

        def both_names(pairs: list[tuple[str, str]], count: int | None) -> list[str]:
            return list(dict.fromkeys(name for names in pairs[: count or 0] for name in names))

        steps = {
            "conv": lambda: show(bench.run("base", "head", CONV)[0]),
            "planted": lambda: show(bench.run("head", "planted", CONV)[0]),
            "fidelity": lambda: fidelity(bench, in_head[: arguments.sample], arguments.seconds),
            "list": lambda: show(bench.run("base", "head", both_names(paired, arguments.sample))[0]),
            "agreement": lambda: agreement(bench, both_names(chosen, arguments.agreement)),
            "plain": lambda: print(f"  CONV_2D through the program: {bench.plain(CONV)[1]:.0f} s"),
        }
        for name in arguments.steps:
            print(name)
            steps[name]()


if __name__ == "__main__":
    main()
