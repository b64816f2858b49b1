"""This module fetches a bundle from the farm, and measures one from a file."""

from pathlib import Path
from typing import TYPE_CHECKING

from vkfarm.errors import InputError
from vkfarm.exchange import envelope
from vkfarm.exchange.bundle import Bundle
from vkfarm.model.device import Pool
from vkfarm.model.run import Selection
from vkfarm.report.model import Report
from vkfarm.util.units import in_units
from vkfarm_cli.exchange.files import errors_about
from vkfarm_cli.local.bundles import measure, with_builds

if TYPE_CHECKING:
    from vkfarm_cli.remote.client import Client


def fetch_bundle(client: "Client", run: int) -> bytes:
    """Fetch a run's sources, and compile them here for the pools that might measure them."""
    answer = client.call_with_fetch("GET", f"/api/runs/{run}/sources")
    data = with_builds(Bundle.model_validate(answer["bundle"]), [Pool(**pool) for pool in answer["pools"]]).seal()
    if len(data) > envelope.LARGEST:
        limit = in_units(envelope.LARGEST)
        raise InputError(f"the bundle would pass the limit of {limit}: export a run made with --only")
    return data


def measure_bundle(path: Path, selection: Selection) -> Report:
    with errors_about(path):
        bundle = Bundle.unseal(envelope.read(path))
    return measure(bundle, selection)
