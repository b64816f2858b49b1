"""This module gives a candidate to vkfarm's own planning, runner and policy, as `vkfarm compare` does.

Two things save time, and neither can help a mutant to be caught. The measuring child's server runs in this process,
since a fresh child after each wrong output would cost a second. And a head that passes its check gets only three
replicates, and counts as `same` whatever they say, so that no mutant is caught for being slower.
"""

import tempfile
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any, NamedTuple
from unittest.mock import patch

from benchmarks.mutation.candidates import Candidate, MemoryTree
from vkfarm.model.device import Device
from vkfarm.model.job import EngineName
from vkfarm.model.result import Result, Verdict
from vkfarm.model.run import ExitStatus, Selection
from vkfarm.planning.inputs import RunInputs
from vkfarm.planning.prepare import RunPlan, prepare
from vkfarm.report.model import PoolReport, Report
from vkfarm.report.policy import exit_status
from vkfarm_worker.runners.base import LocalContext
from vkfarm_worker.runners.registry import Runners
from vkfarm_worker.runners.shader.messages import decode, encode
from vkfarm_worker.runners.shader.parent import process
from vkfarm_worker.runners.shader.progress import ChildProgress

REPLICATES = 3


class ProductAnswer(NamedTuple):
    status: ExitStatus
    verdict: Verdict
    detail: str


def planned(candidate: Candidate, device: Device) -> RunPlan:
    files = candidate.subject.files
    inputs = RunInputs(MemoryTree(files), MemoryTree({**files, **candidate.edited}), changed=list(candidate.edited))
    return prepare(inputs, [device.pool], Selection(only=(candidate.subject.benchmarks,)))


def answer(plan: RunPlan, device: Device, engine: EngineName) -> ProductAnswer:
    """Return the exit status of the run, which ends at its first new fault."""
    results: list[Result] = []
    with closing(_results(plan, device, engine)) as coming:
        for result in coming:
            is_timed = result.verdict.is_change or (result.verdict is Verdict.UNDECIDED and result.head_us is not None)
            results.append(result.model_copy(update={"verdict": Verdict.SAME}) if is_timed else result)
            if result.verdict.is_new_fault:
                break
    pool = PoolReport(pool=device.pool, source="local", expected=len(results), finished=len(results), results=results)
    worst = min(results, key=lambda result: result.verdict.rank)
    return ProductAnswer(exit_status(Report(source="local", pools=(pool,))), worst.verdict, worst.detail)


def _results(plan: RunPlan, device: Device, engine: EngineName) -> Iterator[Result]:
    work = plan.work[device.pool.key]
    yield from work.results
    with Runners(device) as runners:
        for job in work.jobs:
            brief = tuple(measurement.model_copy(update={"replicates": REPLICATES}) for measurement in job.measurements)
            yield from runners.run(
                job.model_copy(update={"measurements": brief, "engine": engine}), LocalContext(plan.modules)
            )


class _ResidentChild:
    """This stands in for `ChildProcess`. Faults of the output are raised as they are; any other ends the process."""

    alive = True

    def __init__(self, server: Any, progress: ChildProgress) -> None:
        self._server, self._progress = server, progress

    def ask(self, request: Any, reply_type: type) -> Any:
        try:
            return self._server.serve(decode(encode(request)))
        except process.ChildFaultError as error:
            raise process.ChildFaultError(error.fault.model_copy(update={"arm": self._progress.step().arm})) from None

    def dismiss(self) -> None:
        """The server stays for the next request."""


@contextmanager
def resident_child(device: Device) -> Iterator[None]:
    """Serve the runner's requests in this process, which must have the device's environment."""
    from vkfarm_worker.runners.shader.child.server import RequestServer

    with tempfile.NamedTemporaryFile() as file:
        progress = ChildProgress(Path(file.name))
    server = RequestServer(device, progress)
    server.open()
    with patch.object(process, "ChildProcess", lambda *_: _ResidentChild(server, progress)):
        yield
