"""`vkfarm harness` manages the harnesses that the farm keeps for a repository."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any
from urllib.parse import urlencode

import typer

from vkfarm.errors import NotFoundError
from vkfarm_cli.commands import options
from vkfarm_cli.commands.api import call, chosen_repo

if TYPE_CHECKING:
    from vkfarm.manifest.load import ExternalFile

app = typer.Typer(no_args_is_help=True, help="A repository's own benchmark programs, which the farm builds and runs.")


@app.command("set")
def set_harnesses(file: Annotated[Path, typer.Argument(metavar="FILE")], repo: options.RepoName = None) -> None:
    """Give a repository the harnesses of a TOML file, in place of those that it had.

    \b
    Example:
      vkfarm harness set harnesses.toml --repo llama.cpp
    """
    from vkfarm.manifest.load import ExternalFile

    store_harnesses(ExternalFile.read(file, "the harnesses"), repo)


def store_harnesses(file: "ExternalFile", repo: str | None) -> None:
    from vkfarm.sources.harness.schema import read_harnesses
    from vkfarm.util.text import listed, printable

    names = list(read_harnesses(file.content, file.name))
    stored = _call("PUT", repo, {"file": file.content.decode("utf-8-sig")})
    print(f"{stored['repo']} now runs {listed(names)}.")
    if pools := printable(listed(stored["unwilling"])):
        print(f"No worker for {pools} has opted in: start it with VKFARM_ALLOW_HARNESSES=1.", file=sys.stderr)


@app.command()
def show(repo: options.RepoName = None) -> None:
    """Print the file that the farm keeps.

    \b
    Example:
      vkfarm harness show > harnesses.toml
    """
    print(_existing(_call("GET", repo))["file"], end="")


@app.command()
def remove(repo: options.RepoName = None) -> None:
    """Stop running a repository's harnesses. Their results stay.

    \b
    Example:
      vkfarm harness remove --repo llama.cpp
    """
    print(f"{_existing(_call('DELETE', repo))['repo']} no longer runs harnesses.")


def _call(method: str, repo: str | None, body: Any = None) -> Any:
    repo = chosen_repo(repo)
    return call(method, f"/api/harnesses?{urlencode({'repo': repo} if repo else {})}", body)


def _existing(stored: Any) -> Any:
    if not stored["file"]:
        raise NotFoundError(f"{stored['repo']} has no harnesses: `vkfarm harness set FILE` gives it some")
    return stored
