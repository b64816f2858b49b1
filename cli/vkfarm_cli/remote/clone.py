"""The clone in which a command runs tells which of the farm's repositories it means."""

import re
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from urllib.parse import unquote, urlsplit

from vkfarm.errors import VkfarmError
from vkfarm.git.repository import Repository
from vkfarm.model.repo import Repo


def repo_of_clone(folder: Path, known: Sequence[Repo]) -> str | None:
    """Return the one repository that is this clone, or else the one that is among its remotes."""
    clone = Repository.around(folder)
    with suppress(VkfarmError, ValueError):
        for places in _places(clone) if clone else ():
            if found := [repo.name for repo in known if any(_is_at(repo, place) for place in places)]:
                return found[0] if len(found) == 1 else None
    return None


def revision_in_clone(folder: Path, known: Sequence[Repo], revision: str) -> str:
    """Return the hash for what only a clone can resolve, its HEAD and names like origin/main, and else the revision."""
    clone, name = Repository.around(folder), re.split(r"[~^]", revision)[0]
    with suppress(VkfarmError):
        if clone and (name == "HEAD" or (clone.has(f"refs/remotes/{name}") and "/" in name)):
            return clone.commit(revision).hash if repo_of_clone(folder, known) else revision
    return revision


def _places(clone: Repository) -> list[list[str]]:
    """Return the clone's own folders, and then its remotes. A worktree also stands for the clone that it is part of."""
    own = [str(clone.path), clone.git("rev-parse", "--git-common-dir")]
    remotes = [clone.git("remote", "get-url", "--", name) for name in clone.git("remote").splitlines()]
    return [[_place(url, clone.path) for url in urls] for urls in (own, remotes)]


def _is_at(repo: Repo, place: str) -> bool:
    on_github = bool(repo.github) and place.partition("/")[2] == repo.github.lower()
    return on_github or place == _place(repo.url, Path("/"))


def _place(url: str, folder: Path) -> str:
    """Return what all spellings of a URL share: a folder's real path, or HOST/PATH."""
    if url.startswith("file://"):
        url = unquote(urlsplit(url).path)
    if "://" not in url and ":" not in url.partition("/")[0]:
        return str((folder / url).resolve()).removesuffix("/.git")
    parts = urlsplit(url if "://" in url else f"ssh://{url.replace(':', '/', 1)}")
    return f"{parts.hostname}/{parts.path.strip('/').removesuffix('.git')}".lower()
