"""`vkfarm tune` searches for better parameters of a kernel."""

from typing import Annotated

import typer

from vkfarm.errors import InputError
from vkfarm.model.run import BUDGET, LARGEST_BUDGET, RULE_BUDGET, TuneRequest
from vkfarm_cli.commands import options, output
from vkfarm_cli.commands.api import chosen_repo, chosen_revision

app = typer.Typer()


@app.command()
def tune(
    revision: Annotated[str | None, typer.Argument(metavar="[REV]", help="[default: the working tree]")] = None,
    suite: options.SuitePath = None,
    only: options.Only = None,
    device: options.Devices = None,
    rule: Annotated[
        bool, typer.Option("--rule", help="Learn one short rule for all cases, in place of an override for each.")
    ] = False,
    budget: Annotated[
        int | None,
        typer.Option(
            metavar="N",
            min=1,
            max=LARGEST_BUDGET,
            help=f"Configurations for each case and device.  [default: {BUDGET}, or {RULE_BUDGET} with --rule]",
        ),
    ] = None,
    fresh: Annotated[bool, typer.Option("--fresh", help="Measure cached trials again.")] = False,
    fleet: Annotated[bool, typer.Option("--fleet", help="Tune on each pool of the fleet.")] = False,
    repo: options.RepoName = None,
    wait: options.Wait = False,
    engine: options.ForcedEngine = None,
    as_json: options.Json = False,
) -> None:
    """Search the parameters under `tune` in the manifest, and print overrides that beat the default.

    \b
    Examples:
      vkfarm tune --only conv2d --budget 100
      vkfarm tune --rule --only matmul
      vkfarm tune main --fleet --wait
    """
    options.check_fleet_options(fleet, repo, wait, suite)
    form = output.form(as_json, False)
    selection = options.selection(only, device, engine=engine)
    request = TuneRequest(
        repo=repo,
        commit=revision or "the working tree",
        selection=selection,
        rule=rule,
        budget=budget or (RULE_BUDGET if rule else BUDGET),
        fresh=fresh,
    )
    if fleet:
        if revision is None:
            raise InputError("--fleet needs a revision that the remote has, such as `vkfarm tune main --fleet`")
        chosen = {"repo": chosen_repo(repo), "commit": chosen_revision(revision, repo)}
        output.post_search("/api/tunings", request.model_copy(update=chosen), wait, form)

    from vkfarm_cli.local.tuning import tune_here
    from vkfarm_cli.local.workspace import Workspace

    workspace = Workspace.find(suite)
    head = None if revision is None else workspace.repository.commit(revision)
    output.conclude(tune_here(workspace, head, request), form)
