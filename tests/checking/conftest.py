"""These fixtures take small real kernels through the parent's and the child's code, in this one process."""

import os
from unittest import mock

import pytest

from tests.measuring import kernels
from vkfarm.errors import InputError
from vkfarm_worker.runners.shader.child.server import RequestServer
from vkfarm_worker.runners.shader.messages import ChildFault, ChildFaultError, decode, encode
from vkfarm_worker.runners.shader.parent.measurement_task import MeasurementTask
from vkfarm_worker.runners.shader.parent.results import results_of
from vkfarm_worker.runners.shader.progress import ChildProgress


class InProcess:
    """This stands in for the supervisor, which would start a new child after each wrong output."""

    def __init__(self, device, progress):
        self.device, self._progress = device, progress
        self.server = RequestServer(device, progress)

    def ask(self, request, reply_type):
        try:
            return decode(encode(self.server.serve(decode(encode(request)))))
        except ChildFaultError as error:
            raise ChildFaultError(error.fault.model_copy(update={"arm": self._progress.step().arm})) from None
        except InputError as error:
            raise ChildFaultError(ChildFault(kind="invalid", text=str(error))) from None


@pytest.fixture(scope="module")
def compare(lavapipe, tmp_path_factory):
    """Yield a function that checks head against base, or alone, and times one replicate."""
    path = tmp_path_factory.mktemp("child") / "progress"
    path.touch()
    children = InProcess(lavapipe, ChildProgress(path))

    def run(base, head, engine="vulkan"):
        if engine not in (None, *lavapipe.engines):
            pytest.skip("kp is not built")
        measurement = kernels.pair("k", base, head).model_copy(update={"replicates": 1})
        task = MeasurementTask(measurement, kernels.job(measurement, engine=engine), kernels.MODULES, children)
        with mock.patch.dict(os.environ, lavapipe.environment):
            task.begin(0)
        [result] = results_of(task)
        return result

    with mock.patch.dict(os.environ, lavapipe.environment):
        children.server.open()
    yield run
    children.server.close()
