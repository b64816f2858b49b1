"""`vkfarm explain` shows what the drivers' compilers make of a change."""

from typing import Annotated

import typer

from vkfarm_cli.commands import options

app = typer.Typer()


@app.command()
def explain(
    base: Annotated[str, typer.Argument(metavar="BASE", help="A hash, branch or tag.")],
    head: Annotated[str | None, typer.Argument(metavar="[HEAD]", help="[default: the working tree]")] = None,
    suite: options.SuitePath = None,
    only: options.Only = None,
    device: options.Devices = None,
    everything: Annotated[bool, typer.Option("--all", help="Show unchanged benchmarks too.")] = False,
    as_json: options.Json = False,
) -> None:
    """Show what each driver's compiler makes of two revisions. Nothing is timed.

    \b
    Examples:
      vkfarm explain HEAD                      the edits not yet committed
      vkfarm explain main my-branch --only conv2d/default --device polaris10
      vkfarm explain HEAD --device intel       needs no Intel card; nor does amd
    """
    from vkfarm.report.policy import explain_status
    from vkfarm_cli.local.explain import compilers, explain_prepared
    from vkfarm_cli.local.workspace import Workspace
    from vkfarm_cli.render.explain import print_explanation, print_explanation_json
    from vkfarm_cli.toolchain.provision import provide

    workspace = Workspace.find(suite)
    old, new = workspace.repository.commit(base), None if head is None else workspace.repository.commit(head)
    selection = options.selection(only, device, everything)
    provide("glslc", "vulkan", "lavapipe")
    devices, notes = compilers(selection.devices)
    preparation = workspace.prepare(old, new, [compiler.pool for compiler in devices], selection)
    explained, notes = explain_prepared(preparation, devices), preparation.notes + notes
    if as_json:
        print_explanation_json(explained, old, new, notes, explain_status(explained))
    else:
        print_explanation(explained, old, new, notes)
    raise typer.Exit(explain_status(explained))
