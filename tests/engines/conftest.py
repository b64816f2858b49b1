import os
from contextlib import closing, contextmanager
from unittest import mock

import pytest

from tests.fixtures.skips import skip_here
from vkfarm_worker.devices.discovery import discover
from vkfarm_worker.engines.selection import Engines


@contextmanager
def opened(device):
    """The loader reads the environment when an instance is made, and kp makes its own on first use."""
    with mock.patch.dict(os.environ, device.environment):
        engines = Engines(device)
        if "kp" in device.engines:
            assert engines.choose([], "kp").manager
    with closing(engines):
        yield engines


@pytest.fixture(scope="session")
def gpu():
    with mock.patch.dict(os.environ, {"VKFARM_LAVAPIPE": "", "VKFARM_SWIFTSHADER": ""}):
        gpus = [device for device in discover() if not device.pool.software]
    if not gpus:
        skip_here("this host has no GPU")
    return gpus[0]


@pytest.fixture(scope="module", params=["lavapipe", "swiftshader", "gpu"])
def device(request):
    return request.getfixturevalue(request.param)


@pytest.fixture(scope="module")
def engines(device):
    with opened(device) as opened_engines:
        yield opened_engines


@pytest.fixture(scope="module")
def validated(device, validation):
    with opened(validation.watch(device).model_copy(update={"engines": ("vulkan",)})) as opened_engines:
        yield opened_engines
    assert validation.messages() == "", "closing leaves nothing behind"


@pytest.fixture
def vulkan(validated, validation):
    """Yield the `vulkan` engine under the validation layer. A test fails if the layer says anything."""
    yield validated.vulkan
    assert validation.messages() == ""


@pytest.fixture
def kp(device, engines):
    if "VKFARM_KP" not in os.environ:
        pytest.skip("kp is not built")
    return engines.choose([], "kp")


@pytest.fixture(params=["kp", "kp one by one", "vulkan"])
def engine(request, device, monkeypatch):
    engine = request.getfixturevalue(request.param.split()[0])
    if engine.name == "kp":
        monkeypatch.setitem(vars(engine), "batches", request.param == "kp")
    return engine


@pytest.fixture
def open_engines():
    return opened
