"""`vkfarm prune`, `vkfarm backup` and `vkfarm restore` look after the farm's database."""

from pathlib import Path
from typing import Annotated

import typer

from vkfarm.errors import InputError
from vkfarm_cli.commands import options
from vkfarm_cli.commands.api import call

app = typer.Typer()


@app.command()
def prune(
    older_than: Annotated[str, typer.Option(metavar="AGE", help="Of runs older than this, such as 90d.")],
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only count them.")] = False,
) -> None:
    """Delete old raw samples. Verdicts, times and intervals stay.

    \b
    Example:
      vkfarm prune --older-than 180d --dry-run
    """
    seconds = options.seconds(older_than, "--older-than")
    if (age := older_than.strip()).endswith("m"):
        number = float(age[:-1])
        raise InputError(f"{age} could mean months or minutes: write {number * 30:g}d or {number:g}min")
    count = call("POST", "/api/prune", {"seconds": seconds, "dry_run": dry_run})["set_ups"]
    print(f"{'Would delete' if dry_run else 'Deleted'} the raw samples of {count:,} replicates.")


@app.command()
def backup(file: Annotated[Path, typer.Argument(metavar="FILE", dir_okay=False)]) -> None:
    """Copy the farm's database to a file, whether the farm is running or not.

    \b
    Example:
      vkfarm backup farm.dump
    """
    from vkfarm_cli.stack.backups import back_up

    if not file.parent.is_dir():
        raise InputError(f"there is no folder {file.parent}")
    back_up(file)
    print(f"Wrote {file}.")


@app.command()
def restore(file: Annotated[Path, typer.Argument(metavar="FILE", exists=True, dir_okay=False)]) -> None:
    """Load a backup into a new VKFARM_HOME, or the empty database of VKFARM_DATABASE_URL.

    \b
    Example:
      VKFARM_HOME=~/new-farm vkfarm restore farm.dump
    """
    from vkfarm_cli.stack import backups

    backups.restore(file)
    print(f"Restored {file}. Start the farm to use it.")
