"""The coordinator mirrors a submodule when a shader first reads from it."""

from pathlib import Path

from vkfarm.errors import InputError
from vkfarm.git import submodules
from vkfarm.model.record import digest
from vkfarm.model.repo import check_url
from vkfarm_coordinator.mirror import Mirror


def find_submodule(mirror: Mirror, commit: str, path: str, pinned: str) -> Path:
    """Return a repository that has the commit which `commit` pins for the submodule at `path`.

    Only the main branch says where a submodule is, so that a pull request cannot point the coordinator elsewhere.
    """
    trusted = commit if mirror.is_on_main_branch(commit) else mirror.main_tip().hash
    found = _find(mirror, trusted, path, pinned)
    if found is None:
        raise InputError(
            f"the submodule {path} is not in the .gitmodules of {mirror.repo.main_branch}, and the farm fetches no "
            "other: merge the commit that adds it before the one that reads from it"
        )
    return found.repository.path


def _find(mirror: Mirror, trusted: str, path: str, pinned: str) -> Mirror | None:
    for folder, url in submodules.urls(mirror.repository, trusted, mirror.repo.url).items():
        if path == folder:
            return _fetched(mirror, folder, url, pinned)
        if path.startswith(f"{folder}/"):
            outer = mirror.repository.git("rev-parse", "--verify", "--end-of-options", f"{trusted}:{folder}")
            return _find(_fetched(mirror, folder, url, outer), outer, path.removeprefix(f"{folder}/"), pinned)
    return None


def _fetched(mirror: Mirror, folder: str, url: str, commit: str) -> Mirror:
    if submodules.is_local(mirror.repo.url):
        checked_out = Path(mirror.repo.url.removeprefix("file://")) / folder
        url = str(checked_out) if (checked_out / ".git").exists() else url
    elif submodules.is_local(url):
        raise InputError(f"the submodule {folder} is at a path on the coordinator, {url}: give it a remote URL")
    check_url(url)
    inner = mirror.within(digest(url.encode())[:16], url)
    if not inner.repository.has(commit):
        inner.fetch()
        inner.commit(commit)
    return inner
