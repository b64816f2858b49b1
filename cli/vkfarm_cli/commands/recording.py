"""`vkfarm record` and `vkfarm replay` measure any program's GPU work, with no manifest."""

import math
import signal
from pathlib import Path
from typing import Annotated

import typer

from vkfarm.errors import InputError
from vkfarm.settings import RECORDING_GIB
from vkfarm_cli.commands import options, output

app = typer.Typer()


@app.command()
def record(
    file: Annotated[Path, typer.Argument(metavar="FILE", help="The recording to write.")],
    command: Annotated[list[str], typer.Argument(metavar="-- COMMAND...", help="The program and its arguments.")],
    device: Annotated[
        str | None, typer.Option(metavar="TEXT", help="The device whose vendor, name or driver holds this.")
    ] = None,
    limit_gib: Annotated[float, typer.Option(min=0, max=2**16, help="The most contents to save.")] = RECORDING_GIB,
) -> None:
    """Run any Vulkan compute program, unmodified, and record its GPU work.

    \b
    Examples:
      vkfarm record base.rec -- build/bin/test-backend-ops perf -b Vulkan0 -o CONV_2D
      vkfarm record app.rec --device nvidia -- python app.py
    """
    from vkfarm.util.units import GIB
    from vkfarm_cli.local.recording import record_command
    from vkfarm_cli.render.recordings import print_contents

    if math.isnan(limit_gib):
        raise InputError("--limit-gib must be a number")
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # So that the program and the unfinished file go too.
    print_contents(record_command(file, command, [device] if device else [], int(limit_gib * GIB)))


@app.command()
def replay(
    files: Annotated[list[Path], typer.Argument(metavar="[BASE_FILE] FILE")],
    only: options.Only = None,
    device: options.Devices = None,
    everything: options.All = False,
    accept: options.Accept = None,
    as_json: options.Json = False,
    as_markdown: options.Markdown = False,
    full: options.Full = False,
) -> None:
    """Show where the GPU time of a recording goes, or compare two recordings.

    \b
    Examples:
      vkfarm replay app.rec
      vkfarm replay base.rec head.rec --only CONV_2D
    """
    from vkfarm.recording.file import RecordingFile
    from vkfarm.report.policy import exit_status
    from vkfarm_cli.local.recording import parents_of, replay_files
    from vkfarm_cli.render.recordings import print_profile

    form = output.form(as_json, as_markdown, full)
    if len(files) > 2:
        raise InputError("give one recording, or two to compare")
    if (acceptance := options.acceptance(accept)) and len(files) < 2:
        raise InputError("--accept needs two recordings to compare")
    *base, head = map(RecordingFile.open, files)
    selection = options.selection(only, device, everything)
    report = replay_files(base[0] if base else None, head, selection).model_copy(update={"acceptance": acceptance})
    if base or as_json or as_markdown:
        output.conclude(report, form, selection.only)
    print_profile(report, parents_of(head))
    raise typer.Exit(exit_status(report))
