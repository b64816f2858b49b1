import pytest

from benchmarks import record_demo
from vkfarm.errors import InputError


def test_a_software_device_is_not_recorded(tmp_path):
    with pytest.raises(InputError, match="not a GPU"):
        record_demo.record(tmp_path, ("lavapipe",))
    assert not list(tmp_path.iterdir())
