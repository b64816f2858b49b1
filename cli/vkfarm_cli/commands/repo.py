"""`vkfarm repo` adds and lists the repositories that the farm may fetch."""

from pathlib import Path
from typing import Annotated

import typer

from vkfarm.errors import InputError
from vkfarm.model.repo import Repo, check_accounts, check_name, check_url
from vkfarm_cli.commands.api import call, connect
from vkfarm_cli.render import listings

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
    github: Annotated[
        str, typer.Option(metavar="OWNER/NAME", help="Its name on GitHub.  [default: from the URL]", show_default=False)
    ] = "",
    poll: Annotated[bool, typer.Option("--poll", help="Run new commits on the main branch of any git remote.")] = False,
    trust: Annotated[
        list[str] | None,
        typer.Option(metavar="ACCOUNT", help="Run this author's pull requests without approval. Repeatable."),
    ] = None,
) -> None:
    """Add a repository, or set all the options of one anew.

    \b
    Examples:
      vkfarm repo add kernels https://github.com/example/kernels.git
      vkfarm repo add mirror git@git.example.com:kernels.git --poll
      vkfarm repo add mine .
    """
    if "://" not in url and (Path(url).exists() or ":" not in url):
        url = str(Path(url).resolve())
    check_name(name)
    check_url(url)
    try:
        text = manifest.read_text(encoding="utf-8-sig") if manifest else None
    except UnicodeDecodeError:
        raise InputError(f"{manifest} is not UTF-8 text") from None
    trusted = tuple(account.strip().removeprefix("@") for given in trust or () for account in given.split(","))
    repo = Repo(
        name=name,
        url=url,
        main_branch=main_branch,
        suite=suite,
        manifest=text,
        github=github,
        poll=poll,
        trusted=trusted,
    )
    check_accounts(repo)
    client = connect()
    added = Repo(**client.call("POST", "/api/repos", repo.model_dump()))
    print(f"Added {added.name}, whose main branch is {added.main_branch}.")
    bot = client.call("GET", "/api/github")
    on_github = next(known["github"] for known in bot["repos"] if known["name"] == name)
    if on_github and bot["credentials"]:
        print(f"The bot follows the pull requests and the main branch of {on_github}.")
    elif on_github:
        print(f"For the bot to follow {on_github}, start the coordinator with VKFARM_GITHUB_TOKEN or an App.")
    if poll and not (on_github and bot["credentials"]):
        print(f"New commits on {added.main_branch} will be run.")


@app.command("list")
def list_repos() -> None:
    """List the repositories.

    \b
    Example:
      vkfarm repo list
    """
    listings.print_repos(call("GET", "/api/repos"))
