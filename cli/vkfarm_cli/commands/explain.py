"""`vkfarm explain`."""

import json
from typing import Annotated

import typer

from vkfarm_cli.commands import options

app = typer.Typer()


@app.command()
def explain(
    base: Annotated[str, typer.Argument(metavar="BASE", help="A hash, branch or tag.")],
    head: Annotated[str | None, typer.Argument(metavar="[HEAD]", help="[default: the working tree]")] = None,
    suite: options.Suite = None,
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
    """
    from vkfarm_cli.local import explain as explaining
    from vkfarm_cli.local.workspace import Workspace
    from vkfarm_cli.render import terminal
    from vkfarm_cli.toolchain.provision import provide

    workspace = Workspace.find(suite)
    old, new = workspace.repository.commit(base), None if head is None else workspace.repository.commit(head)
    selection = options.selection(only, device, everything)
    provide("glslc", "vulkan", "lavapipe")
    devices, notes = explaining.compilers(selection.devices)
    preparation = workspace.prepare(old, new, [each.pool for each in devices], selection)
    explained = explaining.explain_prepared(preparation, devices)
    status, headline, notes = explaining.status(explained), explaining.headline(explained), preparation.notes + notes
    if as_json:
        sides = {"base": old.hash, "head": new and new.hash}
        results = [explaining.document(each) for each in explained]
        print(json.dumps({"status": int(status), "headline": headline, **sides, "notes": notes, "results": results}))
    else:
        out = terminal.console()
        subject = f"{new.hash[:7]} {new.subject}" if new else "the working tree"
        out.print(terminal.text(f"{subject}, against {old.hash[:7]}", "dim"))
        out.print(terminal.text(headline, "bold"))
        explaining.print_tables(explained)
        if remarks := [*explaining.remarks(explained), *(f"Note: {note}" for note in notes)]:
            out.print(terminal.text("\n" + "\n".join(remarks)), soft_wrap=True)
    raise typer.Exit(status)
