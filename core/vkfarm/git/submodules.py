"""These functions find the repositories of submodules."""

import posixpath
import re
from contextlib import suppress
from pathlib import Path

from vkfarm.errors import InputError
from vkfarm.git.process import GitError
from vkfarm.git.repository import Repository


def in_checkout(root: Path, path: str, commit: str) -> Path:
    """Return the repository that has a submodule's commit. A checkout also keeps those of submodules that are gone."""
    folder = root / path
    if (folder / ".git").exists() and Repository(folder).has(commit):
        return folder
    kept = root / Repository(root).git("rev-parse", "--git-common-dir") / "modules"
    for config in kept.rglob("config"):
        with suppress(GitError):
            if (config.parent / "objects").is_dir() and Repository(config.parent).has(commit):
                return config.parent
    advice = f"git -C {path} fetch" if (folder / ".git").exists() else "git submodule update --init --recursive"
    raise InputError(f"the submodule {path} lacks the commit {commit[:10]}: run `{advice}`")


def urls(repository: Repository, commit: str, own_url: str) -> dict[str, str]:
    """Return the URL of each submodule that the commit declares, by its path."""
    try:
        listing = repository.git("config", "--null", "--no-includes", "--blob", f"{commit}:.gitmodules", "--list")
    except GitError:
        return {}
    settings = dict(entry.partition("\n")[::2] for entry in listing.split("\0"))
    return {
        posixpath.normpath(path): _absolute(url, own_url)
        for key, path in settings.items()
        if key.endswith(".path") and (url := settings.get(key.removesuffix("path") + "url"))
    }


def is_local(url: str) -> bool:
    """Return whether git would read the URL from this machine's own files."""
    return url.startswith("file:") or not re.match(r"[^/]{2,}?:", url)


def _absolute(url: str, own_url: str) -> str:
    """Resolve a URL that starts with `./` or `../`, which git takes as relative to the repository's own."""
    if not url.startswith(("./", "../")):
        return url
    start, path = re.findall(r"^(\w+://[^/]*|[^/]{2,}?:|)(.*)$", own_url, re.DOTALL)[0]
    return str(start + posixpath.normpath(posixpath.join(path, url)))
