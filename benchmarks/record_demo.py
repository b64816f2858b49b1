"""Record the demo's sample history on this machine's GPU, with no servers.

    python -m benchmarks.record_demo cli/vkfarm_cli/demo/recordings

It writes one run file for each of the five commits. Record again whenever the demo's `samples/conv2d` changes,
since the commits' hashes follow it.
"""

import argparse
import sys
import tempfile
from functools import partial
from pathlib import Path

from vkfarm.errors import InputError, VkfarmError
from vkfarm.model.run import Selection
from vkfarm.report.headline import headline, subject
from vkfarm_cli.demo import sample_history
from vkfarm_cli.exchange.files import measure_and_save
from vkfarm_cli.local.runner import local_devices, run_here
from vkfarm_cli.local.workspace import Workspace


def record(folder: Path, devices: tuple[str, ...] = (), *, allow_software: bool = False) -> list[str]:
    """Record the history, and return the subjects of the commits that did not go as planted."""
    device = local_devices(Selection(devices=devices))[0]
    if device.pool.software and not allow_software:
        raise InputError(f"{device.pool.label} is not a GPU, and the demo's recordings must come from one")
    selection = Selection(only=sample_history.BENCHMARKS, devices=(device.pool.key,))
    folder.mkdir(parents=True, exist_ok=True)
    surprises = []
    with tempfile.TemporaryDirectory() as scratch:
        workspace = Workspace(Path(scratch, "history"))
        for number, (change, commit) in enumerate(sample_history.build(workspace.root), 1):
            head = workspace.repository.commit(commit)
            base = workspace.repository.commit(head.parents[0]) if head.parents else None
            report = measure_and_save(
                folder / f"demo-{number}.json.gz", partial(run_here, workspace, base, head, selection)
            )
            print(f"{subject(report)}: {headline(report)}", flush=True)
            if not change.shows_in(report):
                surprises.append(change.subject)
    return surprises


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--device", action="append", default=[], metavar="TEXT", help="default: the first GPU")
    arguments = parser.parse_args()
    try:
        if surprises := record(arguments.folder, tuple(arguments.device)):
            sys.exit(f"Recorded, but these did not go as planted: {'; '.join(surprises)}")
    except VkfarmError as error:
        sys.exit(str(error))


if __name__ == "__main__":
    main()
