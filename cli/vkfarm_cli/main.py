"""This module assembles the `vkfarm` command."""

from importlib.metadata import version
from typing import Annotated

import typer

from vkfarm_cli.commands import bisect, compare, exchange, explain, harness, init, recording, repo, run, tune
from vkfarm_cli.commands.admin import data, devices, runs
from vkfarm_cli.commands.host import demo, doctor, secrets, services, setup, up
from vkfarm_cli.invocation import app_with, invoke

app = app_with(
    init.init,
    compare.compare,
    compare.bench,
    demo.demo,
    up.up,
    run.run,
    run.show,
    setup.setup,
    doctor.doctor,
    init.schema,
)
app.add_typer(repo.app, name="repo")
app.add_typer(harness.app, name="harness")
for group in (recording, tune, explain, bisect, exchange, services, runs, data, secrets, devices):
    app.add_typer(group.app)


def _print_version(wanted: bool) -> None:
    if wanted:
        print(f"vkfarm {version('vkfarm')}")
        raise typer.Exit


@app.callback()
def _root(
    _: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Show the version.")
    ] = False,
) -> None:
    """Benchmark Vulkan compute kernels, and get a verdict from every GPU.

    \b
    Exit status: 0 passed; 1 slower, wrong or failed; 2 bad usage or input; 3 incomplete.
    """


def main() -> None:
    invoke(app)
