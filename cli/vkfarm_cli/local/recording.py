"""Records a program on this machine, and replays recordings here."""

import os
import subprocess
import sys
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import psutil

from vkfarm.errors import InputError, UnavailableError
from vkfarm.formats import benchmark_name
from vkfarm.model.benchmark import BenchmarkName, benchmark_filter
from vkfarm.model.device import Device
from vkfarm.model.result import Result
from vkfarm.model.run import Selection
from vkfarm.recording import BLIND_SPOT
from vkfarm.recording.counts import costly_recount, unlike_loops
from vkfarm.recording.file import RecordingFile, write_recording
from vkfarm.recording.pairing import PART_MARK, TOTAL, benchmarks_of, dispatch_names, located_rows, pair_rows
from vkfarm.report.model import PoolReport, Report
from vkfarm.settings import Settings
from vkfarm.sources.harness.schema import Harness
from vkfarm_cli.render.progress import LiveProgress
from vkfarm_cli.toolchain.provision import provide
from vkfarm_worker.devices.discovery import discover, select_devices
from vkfarm_worker.devices.locks import device_lock
from vkfarm_worker.recording.collector import Tables, Wishes
from vkfarm_worker.recording.recorder import Recorder, finish
from vkfarm_worker.runners.base import LocalContext
from vkfarm_worker.runners.replay.replayer import Replayer


def record_command(path: Path, command: Sequence[str], device_texts: Sequence[str], limit: int) -> RecordingFile:
    """Run the command with its output shown. If it fails, whatever was at `path` stays."""
    if sys.platform != "linux":
        raise InputError("recording needs Linux")
    provide("vulkan", "lavapipe", "recorder")
    if (layer := Settings.read().recorder) is None:
        raise UnavailableError("the recording layer is not built: `vkfarm setup recorder` says why")
    device = select_devices(device_texts)[0]
    with write_recording(path, limit) as writer, device_lock(device):
        tables = Tables(writer)
        with Recorder(device, layer, tables, Wishes(), _echo) as recorder:
            status = _run(command, device, recorder)
        if status and not recorder.fault:
            ending = f"crashed with signal {-status}" if status < 0 else f"ended with status {status}"
            raise InputError(f"{command[0]} {ending}, so no recording was written")
        return finish(tables, device, command, recorder.rows())


def _echo(chunk: bytes) -> None:
    with suppress(OSError):
        sys.stderr.buffer.write(chunk)
        sys.stderr.buffer.flush()


def _run(command: Sequence[str], device: Device, recorder: Recorder) -> int:
    environment = recorder.variables({**os.environ, **device.environment})
    if loader := device.environment.get("VKFARM_VULKAN_LOADER"):
        # The loader's own folder holds other libraries, which must not take the place of the program's.
        (recorder.folder / "libvulkan.so.1").symlink_to(loader)
        folders = [environment.get("LD_LIBRARY_PATH"), str(recorder.folder)]
        environment["LD_LIBRARY_PATH"] = os.pathsep.join(filter(None, folders))
    try:
        process = subprocess.Popen(command, env=environment, stdout=recorder.terminal, stderr=recorder.terminal)
    except OSError as error:
        raise InputError(f"cannot run {command[0]}: {error.strerror}") from None
    try:
        while not recorder.fault:
            with suppress(subprocess.TimeoutExpired):
                return process.wait(0.2)
    finally:
        if process.poll() is None:
            with suppress(psutil.NoSuchProcess):
                for descendant in psutil.Process(process.pid).children(recursive=True):
                    descendant.kill()
            process.kill()
    return process.wait()


def replay_files(base: RecordingFile | None, head: RecordingFile, selection: Selection) -> Report:
    """Time head's work, and compare it with base's if there is one."""
    device = _device_for(head, selection.devices)
    if base:
        base.require_pool(device.pool)
    threshold = Harness.model_fields["software_threshold" if device.pool.software else "threshold"].default
    selected = benchmark_filter(selection.only)
    results: list[Result] = []
    benchmarks, recounted = [], {}
    with LiveProgress() as progress, device_lock(device):
        replayer = Replayer(device, threshold, _name, LocalContext(say=progress.say), everything=selection.all)
        for pair in pair_rows(located_rows(base) if base else [], located_rows(head)):
            if settled := replayer.without_work(pair):
                results += [settled] if selected(settled.benchmark) else []
            else:
                benchmarks += [found for found in benchmarks_of(pair) if selected(_name(found.row, found.part))]
                if pair.base and pair.head:
                    rows = pair.base.row, pair.head.row
                    if reason := unlike_loops(*rows) or costly_recount(*rows):
                        recounted[pair.head.row.name] = reason
        if not (expected := len(results) + len(benchmarks)):
            raise InputError(f"no benchmark of {head.path} matches {', '.join(selection.only)}")
        for result in replayer.results(benchmarks):
            results.append(result)
            progress.update(device.pool.label, len(results), expected)
    results = replayer.withhold(results, recounted)
    pool = PoolReport(pool=device.pool, source="local", expected=expected, finished=expected, results=tuple(results))
    kind = "compare" if base else "bench"
    return Report.model_validate(
        {"kind": kind, "source": "local", "revision": head.path.name, "notes": [BLIND_SPOT], "pools": [pool]}
    )


def parents_of(file: RecordingFile) -> dict[str, str]:
    """Return, for the benchmark of each dispatch, that of its row."""
    return {
        _name(row.name, part): _name(row.name, "" if row.name else TOTAL)
        for row in file.recording.rows
        for part in dispatch_names(row).values()
    }


def _device_for(file: RecordingFile, texts: Sequence[str]) -> Device:
    provide("vulkan", "lavapipe")
    devices = select_devices(texts) if texts else discover() or select_devices([])
    device = next((device for device in devices if device.pool.key == file.recording.pool.key), devices[0])
    file.require_pool(device.pool)
    return device


def _name(row: str, part: str) -> str:
    """Name a row as a paste would. Without rows, a dispatch's label is the kernel and its grid the case."""
    if not row:
        return benchmark_name(part)
    name = BenchmarkName(benchmark_name(row))
    return BenchmarkName.of(name.kernel, case=f"{name.case}{PART_MARK}{part}".strip()) if part else name
