"""`vkfarm doctor --calibrate` compares a kernel with itself, in the very way that a change would be compared."""

import tempfile
import tomllib
from importlib.resources import files
from pathlib import Path

import tomli_w

from vkfarm.git.tree import FolderTree
from vkfarm.model.device import Device
from vkfarm.model.run import Selection
from vkfarm.planning.inputs import RunInputs
from vkfarm.planning.prepare import prepare
from vkfarm.settings import Settings
from vkfarm.stats.calibration import RUN_OF, Calibration, calibration_of
from vkfarm_cli.local.runner import measure_prepared
from vkfarm_worker.devices import calibrations

SOFTWARE_COMPARISONS = 20


def calibrate(device: Device) -> Calibration:
    """Calibrate a device, and keep the result under VKFARM_HOME for its worker to store in the farm."""
    starter = files("vkfarm_cli").joinpath("starter")
    manifest = tomllib.loads(starter.joinpath("vkfarm.toml").read_text(encoding="utf-8"))
    manifest["kernels"]["gemm"] |= {
        "cases": [{"M": 256 + 4 * step, "N": 512, "K": 256} for step in range(RUN_OF)],
        "software_cases": [{"M": 96 + step, "N": 96, "K": 96} for step in range(SOFTWARE_COMPARISONS)],
    }
    with tempfile.TemporaryDirectory() as name, FolderTree(Path(name)) as tree:
        Path(name, "vkfarm.toml").write_text(tomli_w.dumps(manifest), encoding="utf-8")
        Path(name, "gemm.comp").write_bytes(starter.joinpath("gemm.comp").read_bytes())
        preparation = prepare(RunInputs(tree, tree), [device.pool], Selection(all=True), kind="compare")
    (measured,) = measure_prepared(preparation, [device])
    calibration = calibration_of(measured.results)
    calibrations.save(Settings.read().home, device, calibration)
    return calibration
