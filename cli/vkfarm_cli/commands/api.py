"""The commands reach the farm through these functions, which import the HTTP client only when they are called."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

from vkfarm.model.repo import Repo

if TYPE_CHECKING:
    from vkfarm_cli.remote.client import Client


def connect() -> "Client":
    from vkfarm_cli.remote.client import Client

    return Client.find()


def call(method: str, path: str, body: Any = None) -> Any:
    return connect().call(method, path, body)


def chosen_repo(name: str | None) -> str | None:
    """Return the repository that `--repo` names, or else that of the current clone. None leaves it to the farm."""
    from vkfarm_cli.remote.clone import repo_of_clone

    if name is not None:
        return name
    known = [Repo(**fields) for fields in call("GET", "/api/repos")]
    return repo_of_clone(Path.cwd(), known) if len(known) > 1 else None


def chosen_revision(revision: str, repo: str | None) -> str:
    """Return the revision as the farm must be given it. HEAD is the current clone's, if that is of this repository."""
    from vkfarm_cli.remote.clone import revision_in_clone

    if not (revision.startswith("HEAD") or "/" in revision):
        return revision
    known = [Repo(**fields) for fields in call("GET", "/api/repos") if repo in (None, fields["name"])]
    return revision_in_clone(Path.cwd(), known, revision)
