"""`vkfarm cancel`, `vkfarm retry` and `vkfarm hurry` change what the farm does with a run."""

from typing import Annotated

import typer

from vkfarm_cli.commands.api import call

app = typer.Typer()

RunArgument = Annotated[int, typer.Argument(metavar="RUN", min=1)]


@app.command()
def cancel(run: RunArgument) -> None:
    """Stop what is left of a run. The results that it has are kept.

    \b
    Example:
      vkfarm cancel 7
    """
    call("POST", f"/api/runs/{run}/cancel")
    print(f"Run {run} is cancelled. `vkfarm retry {run}` takes it up again.")


@app.command()
def retry(run: RunArgument) -> None:
    """Take up a run that was cancelled, refused, or given up by a pool.

    \b
    Example:
      vkfarm retry 7
    """
    call("POST", f"/api/runs/{run}/retry")
    print(f"Run {run} is queued again. Follow it with `vkfarm show {run} --wait`.")


@app.command()
def hurry(run: RunArgument) -> None:
    """Move a run ahead of main-branch and background work.

    \b
    Example:
      vkfarm hurry 7
    """
    call("POST", f"/api/runs/{run}/hurry")
    print(f"Run {run} now has the priority of a pull request.")
