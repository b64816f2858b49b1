"""`vkfarm bisect` finds the commits that caused a regression."""

from typing import Annotated

import typer

from vkfarm.errors import InputError
from vkfarm.model.run import RangeRequest
from vkfarm_cli.commands import options, output
from vkfarm_cli.commands.api import chosen_repo, chosen_revision

app = typer.Typer()


@app.command()
def bisect(
    good: Annotated[str, typer.Argument(metavar="GOOD", help="A commit from before the regression.")],
    bad: Annotated[str, typer.Argument(metavar="BAD", help="A later one that has it.")],
    suite: options.SuitePath = None,
    harness_file: options.HarnessFile = None,
    preset: options.Preset = None,
    model: options.Model = None,
    only: options.Only = None,
    device: options.Devices = None,
    fleet: Annotated[bool, typer.Option("--fleet", help="Bisect on the pools where BAD is slower.")] = False,
    repo: options.RepoName = None,
    wait: options.Wait = False,
    engine: options.ForcedEngine = None,
    cache: options.Cache = None,
    as_json: options.Json = False,
) -> None:
    """Find the commits that made a benchmark slower, or wrong.

    \b
    Examples:
      vkfarm bisect v1.0 main --only conv2d
      vkfarm bisect v1.0 main --fleet --device amd --wait
    """
    options.check_fleet_options(fleet, repo, wait, suite)
    harnesses = options.harnesses(harness_file, preset, model)
    if fleet and harnesses:
        raise InputError("--harness is for this machine; the fleet runs those that `vkfarm harness set` gave it")
    form = output.form(as_json, False)
    selection = options.selection(only, device, engine=engine, cache=cache)
    if fleet:
        good, bad = chosen_revision(good, repo), chosen_revision(bad, repo)
        output.post_search(
            "/api/bisections",
            RangeRequest(repo=chosen_repo(repo), base=good, commit=bad, selection=selection),
            wait,
            form,
        )

    from vkfarm_cli.local.bisection import bisect_here
    from vkfarm_cli.local.workspace import Workspace

    workspace = Workspace.find(suite).with_harnesses(harnesses)
    ends = workspace.repository.commit(good), workspace.repository.commit(bad)
    output.conclude(bisect_here(workspace, *ends, selection), form)
