"""These helpers record real programs on lavapipe, and make recordings by hand."""

import json
import sys
from pathlib import Path

import numpy as np

from vkfarm.model.device import Pool
from vkfarm.recording.file import write_recording
from vkfarm.recording.model import DeviceSettings, RecordedPipeline, Recording, ResourceUse, Step
from vkfarm.recording.rows import Submission, Trace, recorded_rows

PROGRAMS = Path(__file__).parent / "programs"
POOL = Pool(vendor="Mesa", name="A made-up device", driver="none 1.0", os="Linux", software=True)


def wgpu_app(**choices):
    return [sys.executable, str(PROGRAMS / "wgpu_app.py"), json.dumps(choices)]


def dispatch(module="m", memory=1, size=256, groups=1, label="", constants=()):
    pipeline = RecordedPipeline(module=module, constants=constants)
    uses = (ResourceUse(role="storage_buffer", memory=memory, size=size),)
    return Step(command="dispatch", pipeline=pipeline, groups=(groups, 1, 1), uses=uses, label=label)


def fill(memory=9, size=64):
    return Step(command="fill", uses=(ResourceUse(role="target", memory=memory, size=size),))


def copy(source, target, buffer=0):
    uses = (
        ResourceUse(role="source", memory=source, buffer=buffer, size=64),
        ResourceUse(role="target", memory=target, size=64),
    )
    return Step(command="copy", uses=uses, regions=((0, 0, 64),))


def printing(*names):
    return "".join(json.dumps({"timings": [{"name": name, "us": 1}]}) + "\n" for name in names)


def rows_of(*stretches, output=None):
    """Each stretch of steps is followed by a printed row, unless another output is given."""
    steps = list(dict.fromkeys(step for stretch in stretches for step in stretch))
    submissions = [
        Submission(line, np.array([2 * steps.index(step) + 1 for step in stretch]), 1)
        for line, stretch in enumerate(stretches)
    ]
    names = (f"row{line}" for line in range(len(stretches)))
    return recorded_rows(Trace(steps, submissions), printing(*names) if output is None else output)


def written(path, rows):
    with write_recording(path, 1 << 20) as writer:
        names = {step.pipeline.module for row in rows for step in row.steps if step.pipeline}
        modules = {name: writer.append_module(b"none") for name in names}
        settings = (DeviceSettings(api_version=(1, 3)),)
        return writer.finish(Recording(pool=POOL, command=("made",), settings=settings, modules=modules, rows=rows))
