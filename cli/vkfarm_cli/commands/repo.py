"""`vkfarm repo`."""

from pathlib import Path
from typing import Annotated

import typer

from vkfarm.errors import InputError
from vkfarm.repo import Repo, check_name, check_url

app = typer.Typer(no_args_is_help=True, help="The repositories that the farm may fetch.")


@app.command()
def add(
    name: Annotated[str, typer.Argument(metavar="NAME")],
    url: Annotated[str, typer.Argument(metavar="URL", help="Or a folder that the coordinator can read.")],
    main_branch: Annotated[str, typer.Option(metavar="BRANCH", help="[default: the remote's own]")] = "",
    suite: Annotated[str, typer.Option(metavar="PATH", help="The manifest's path in the repository.")] = "vkfarm.toml",
    manifest: Annotated[
        Path | None,
        typer.Option(exists=True, dir_okay=False, help="A manifest for a repository that has none; the farm keeps it."),
    ] = None,
) -> None:
    """Add a repository, or change the options of one.

    \b
    Examples:
      vkfarm repo add kernels https://github.com/example/kernels.git
      vkfarm repo add mine .
    """
    from vkfarm_cli.client import Client

    if "://" not in url and (Path(url).exists() or ":" not in url):
        url = str(Path(url).resolve())
    check_name(name)
    check_url(url)
    try:
        text = manifest.read_text(encoding="utf-8-sig") if manifest else None
    except UnicodeDecodeError:
        raise InputError(f"{manifest} is not UTF-8 text") from None
    repo = Repo(name=name, url=url, main_branch=main_branch, suite=suite, manifest=text)
    added = Repo(**Client.find().call("POST", "/api/repos", repo.model_dump()))
    print(f"Added {added.name}, whose main branch is {added.main_branch}.")


@app.command("list")
def listing() -> None:
    """List the repositories."""
    from vkfarm_cli.client import Client

    for each in Client.find().call("GET", "/api/repos"):
        print(each["name"], each["url"], each["main_branch"], sep="\t")
