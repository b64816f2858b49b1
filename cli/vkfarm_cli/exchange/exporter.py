"""This module fetches a run from the farm as the content of a run file or of a bundle."""

import json
from collections.abc import Sequence
from urllib.parse import urlencode

from vkfarm.errors import InputError
from vkfarm.exchange.envelope import LARGEST
from vkfarm.model.device import Pool
from vkfarm.util.units import in_units
from vkfarm_cli.remote.client import Client


def run_file(run: int, devices: Sequence[str]) -> bytes:
    sealed = Client.find().call("GET", f"/api/runs/{run}/file?{urlencode({'device': devices}, doseq=True)}")
    return json.dumps(sealed, separators=(",", ":")).encode() + b"\n"


def bundle(run: int) -> bytes:
    """Fetch a run's sources, and compile them here for the pools that might measure them."""
    from vkfarm.exchange.bundle import Bundle
    from vkfarm_cli.local.bundles import with_builds

    answer = Client.find().call("GET", f"/api/runs/{run}/sources")
    data = with_builds(Bundle.model_validate(answer["bundle"]), [Pool(**pool) for pool in answer["pools"]]).seal()
    if len(data) > LARGEST:
        raise InputError(f"the bundle would pass the limit of {in_units(LARGEST)}: export a run made with --only")
    return data
