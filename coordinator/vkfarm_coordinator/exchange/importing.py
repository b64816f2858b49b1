"""Importing finds the repository and the commits that a run file belongs to."""

from vkfarm.errors import InputError
from vkfarm.exchange.run_file import RunFile
from vkfarm.git.repository import Commit
from vkfarm.model.repo import Repo
from vkfarm.model.run import ExternalOrigin
from vkfarm.store import imported, repos
from vkfarm.store.database import Connection
from vkfarm.store.forge import watches
from vkfarm_coordinator import merging
from vkfarm_coordinator.context import CoordinatorContext
from vkfarm_coordinator.mirror import Mirror
from vkfarm_coordinator.pasted_names import PastedNames


def import_file(
    context: CoordinatorContext, file: RunFile, name: str | None, source: ExternalOrigin, run: int | None
) -> merging.MergedImport:
    with context.database.transaction() as connection:
        repo = _repo(connection, file, name, run)
        known = bool(imported.matching_runs(connection, file, repo.name))
    if not known and run is None:
        file = _with_real_commits(context.mirrors.open(repo), file)
    with context.database.transaction() as connection:
        merged = merging.merge(connection, PastedNames(connection, repo.name).in_file(file), repo.name, source, run)
        if merged.added and file.head:  # The bot seldom looks at a run that has long been quiet.
            watches.refresh(connection, repo.name, file.head.hash)
        return merged


def _repo(connection: Connection, file: RunFile, name: str | None, run: int | None) -> Repo:
    """Return the repository that is named, or has run these commits, or that the file names, or the only one."""
    if name is None:
        matching = imported.matching_runs(connection, file, None) if file.head or run else []
        found = {match.id: match.repo for match in matching}
        likely = {found[run]} if run in found else set(found.values())
        likely = likely or {repo.name for repo in repos.listing(connection)}
        name = file.repo if file.repo in likely else likely.pop() if len(likely) == 1 else None
    return repos.find(connection, name)


def _with_real_commits(mirror: Mirror, file: RunFile) -> RunFile:
    """Return the file with its commits' details taken from the repository, and never from the file."""

    def real(commit: Commit | None) -> Commit | None:
        found = commit and mirror.commit(commit.hash)
        if found and commit and found.hash != commit.hash:
            raise InputError(f"{commit.hash} is not a commit of {mirror.repo.name}")
        return found

    if not all(mirror.repository.has(commit.hash) for commit in (file.head, file.base) if commit):
        mirror.fetch()
    return file.model_copy(update={"head": real(file.head), "base": real(file.base)})
