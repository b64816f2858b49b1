"""`tune --local` tunes on this machine's devices. An interrupted tuning resumes from its cached trials."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from pydantic import ValidationError

from vkfarm.git.repository import Commit
from vkfarm.manifest.recipes import case_name
from vkfarm.model.device import Device
from vkfarm.model.job import ShaderJob
from vkfarm.model.run import TuneRequest
from vkfarm.report.model import Report
from vkfarm.settings import Settings
from vkfarm.shaders.compiler import Compiler
from vkfarm.tuning import outcome
from vkfarm.tuning.studies import AnyTuner, new_studies, tuner_for
from vkfarm.tuning.study import AnyStudy, Screening, Study
from vkfarm.util.files import write_atomically
from vkfarm_cli.local.runner import local_devices
from vkfarm_cli.local.workspace import Workspace
from vkfarm_cli.render.progress import LiveProgress
from vkfarm_cli.toolchain.provision import provide
from vkfarm_worker.devices.locks import device_lock
from vkfarm_worker.runners.shader.parent.measurer import Measurer


class TrialCache:
    """The cache keeps a file for each plan that was screened on a pool."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def recall(self, plans: Sequence[str]) -> dict[str, Screening]:
        found = {}
        for plan in plans:
            with suppress(OSError, ValidationError):
                found[plan] = Screening.model_validate_json((self._folder / f"{plan}.json").read_bytes())
        return found

    def keep(self, screenings: Mapping[str, Screening]) -> None:
        with suppress(OSError):  # A cache that cannot be written only costs time.
            self._folder.mkdir(parents=True, exist_ok=True)
            for plan, screening in screenings.items():
                write_atomically(self._folder / f"{plan}.json", screening.model_dump_json())


def tune_here(workspace: Workspace, head: Commit | None, request: TuneRequest) -> Report:
    provide("glslc")
    with workspace.inputs(None, head.hash if head else None) as inputs:
        suite = inputs.head_suite()
        devices = local_devices(request.selection)
        studies = new_studies(suite, [device.pool for device in devices], request)
        finished = []
        for device in devices:
            with Measurer(device) as measurer:
                for study in (study for study in studies if study.pool == device.pool):
                    with Compiler() as compiler:
                        tuner = tuner_for(suite, compiler, request, study)
                        finished.append(_finish(study, tuner, device, measurer, request, len(studies)))
    entries = [outcome.entry(study) for study in finished]
    return Report(
        kind="tune",
        source="local",
        revision=request.commit,
        head=head,
        summary=outcome.summary(entries),
        outcome=outcome.outcome(entries),
    )


def _finish(
    study: AnyStudy, tuner: AnyTuner, device: Device, measurer: Measurer, request: TuneRequest, studies: int
) -> AnyStudy:
    engine = request.selection.engine
    cache = TrialCache(Settings.read().cache / "trials" / f"{device.pool.key}-{engine or 'any'}")
    subject = case_name(study.case) if isinstance(study, Study) else "rule"
    label = f"{study.kernel} {subject} on {device.pool.label}"
    with LiveProgress() as progress:
        while True:
            study, batch = tuner.ask(study, cache.recall)
            if batch is None:
                return study
            cases = [study] if isinstance(study, Study) else study.cases
            screened = sum(trial.screening is not None for known in cases for trial in known.trials)
            progress.update(label, screened, max(screened + 1, min(request.budget, len(study.allowed)) * len(cases)))
            if study.stage == "confirming":
                measurer.close()  # The process that chose the winner has no say in confirming it.
            job = ShaderJob(measurements=batch.measurements, comparisons=studies * batch.comparisons, engine=engine)
            with device_lock(device):
                results = list(measurer.measure(job, batch.modules))
            study, screenings = tuner.tell(study, results)
            cache.keep(screenings)
