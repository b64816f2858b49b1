"""`vkfarm repo` adds, lists, moves and removes the repositories that the farm may fetch."""

import shlex
from pathlib import Path
from typing import Annotated

import typer

from vkfarm.errors import InputError
from vkfarm.model.repo import Repo, check_accounts, check_name, check_url
from vkfarm.util.text import count
from vkfarm_cli.commands import options
from vkfarm_cli.commands.api import call, connect
from vkfarm_cli.commands.harness import store_harnesses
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
    preset: options.Preset = None,
    model: options.Model = None,
) -> None:
    """Add a repository, or set all the options of one anew.

    \b
    Examples:
      vkfarm repo add kernels https://github.com/example/kernels.git
      vkfarm repo add mirror git@git.example.com:kernels.git --poll
      vkfarm repo add mine .
      vkfarm repo add llama https://github.com/ggml-org/llama.cpp --preset llama.cpp
    """
    harnesses = options.preset_file(preset, model)
    check_name(name)
    url = _absolute(url)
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
    if harnesses:
        store_harnesses(harnesses, name)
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


@app.command("set-url")
def set_url(
    name: Annotated[str, typer.Argument(metavar="NAME")],
    url: Annotated[str, typer.Argument(metavar="URL", help="Or a folder that the coordinator can read.")],
    main_branch: Annotated[str, typer.Option(metavar="BRANCH", help="[default: as before]")] = "",
) -> None:
    """Follow a repository that has moved. Its runs and options stay.

    \b
    Example:
      vkfarm repo set-url kernels https://github.com/example/gpu-kernels.git
    """
    check_name(name)
    moved = Repo(**call("PATCH", f"/api/repos/{name}", {"url": _absolute(url), "main_branch": main_branch}))
    print(f"{moved.name} is now fetched from {moved.url}, and its main branch is {moved.main_branch}.")


@app.command()
def remove(name: Annotated[str, typer.Argument(metavar="NAME")]) -> None:
    """Stop serving a repository, and cancel its unfinished runs. Its results stay.

    \b
    Example:
      vkfarm repo remove vkfarm-demo
    """
    check_name(name)
    removed = call("DELETE", f"/api/repos/{name}")
    cancelled = f", and cancelled {count(len(removed['cancelled']), 'run')}" if removed["cancelled"] else ""
    undo = f"vkfarm repo set-url {name} {shlex.quote(removed['url'])}"
    print(f"Removed {name}{cancelled}. Its results stay, and `{undo}` brings it back.")


def _absolute(url: str) -> str:
    """Return the checked URL, with a folder as its absolute path."""
    if "://" not in url and (Path(url).exists() or ":" not in url):
        url = str(Path(url).resolve())
    check_url(url)
    return url
