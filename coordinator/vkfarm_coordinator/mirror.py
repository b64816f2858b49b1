"""A mirror is the coordinator's bare copy of a repository, in which a run's two commits are chosen."""

import re
import tempfile
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from filelock import FileLock

from vkfarm.errors import InputError, NotFoundError, UnavailableError
from vkfarm.git.process import GitError
from vkfarm.git.repository import Commit, Repository, check_revision
from vkfarm.model.repo import Repo
from vkfarm.model.run import Request

_FULL_HASH = re.compile(r"[0-9a-f]{40}")
_NAMED = re.compile(r"[^~^]*")
_REMOTE_HEAD = "refs/vkfarm/HEAD"
_PATCH_AUTHOR = {
    f"GIT_{role}_{part}": value
    for role in ("AUTHOR", "COMMITTER")
    for part, value in (("NAME", "vkfarm"), ("EMAIL", "vkfarm@localhost"))
}


GitCredentials = Callable[[str], dict[str, str]]
"""This returns the environment variables with which git may read a URL."""


@dataclass(frozen=True)
class Mirrors:
    """The mirrors share a home folder, and the credentials that a forge adds to git's own."""

    home: Path
    credentials: GitCredentials = lambda url: {}

    def open(self, repo: Repo) -> "Mirror":
        return Mirror(self.home, repo, self.credentials)


class Mirror:
    def __init__(self, home: Path, repo: Repo, credentials: GitCredentials) -> None:
        self.repo, self._credentials = repo, credentials
        self.repository = Repository(home / "mirrors" / f"{repo.name}.git")
        self.repository.path.mkdir(parents=True, exist_ok=True)
        self._lock = FileLock(home / "mirrors" / f"{repo.name}.lock")
        with self._lock:
            if not (self.repository.path / "HEAD").exists():
                self.repository.git("init", "--bare", "--quiet")

    def remote(self, *arguments: str) -> str:
        """Run a git command that talks to the remote."""
        # A commit that was once run is never pruned, so that it outlives a force-push.
        options = ("gc.pruneExpire=never", "gc.autoDetach=false", "http.lowSpeedLimit=1", "http.lowSpeedTime=60")
        settings = (part for option in options for part in ("-c", option))
        try:
            return self.repository.git(*settings, *arguments, environment=self._credentials(self.repo.url))
        except GitError as error:
            cause = next((line for line in str(error).splitlines() if line.startswith("fatal: ")), str(error))
            raise UnavailableError(f"cannot read {self.repo.url}: {cause.removeprefix('fatal: ')}") from None

    def main_branch(self) -> str:
        """Ask the remote for its main branch, which also proves that it can be read."""
        listing = self.remote("ls-remote", "--symref", "--", self.repo.url, "HEAD", "refs/heads/*")
        branches = re.findall(r"\trefs/heads/(.*)", listing)
        head = re.findall(r"^ref: refs/heads/(.*)\tHEAD$", listing, re.MULTILINE)
        usual = ["main", "master"]
        # A checkout's HEAD is only the branch that somebody happens to be working on.
        checkout = (Path(self.repo.url.removeprefix("file://")) / ".git").exists()
        candidates = [self.repo.main_branch] if self.repo.main_branch else usual + head if checkout else head + usual
        for branch in candidates:
            if branch in branches:
                return branch
        wanted = f"no branch {self.repo.main_branch!r}" if self.repo.main_branch else "no main branch"
        raise InputError(f"{self.repo.url} has {wanted}; its branches are: {', '.join(branches[:10]) or 'none'}")

    def fetch(self, *refspecs: str) -> None:
        """Bring these refs, or else all branches and tags, up to date."""
        everything = ("+refs/heads/*:refs/heads/*", "+refs/tags/*:refs/tags/*")
        with self._lock:
            try:
                self.remote("fetch", "--quiet", "--prune", "--no-tags", "--", self.repo.url, *(refspecs or everything))
            except UnavailableError:
                # A git that was killed leaves its lock files, and every later fetch would fail on them.
                for stale in list(self.repository.path.rglob("*.lock")):
                    stale.unlink(missing_ok=True)
                raise

    def commit(self, revision: str) -> Commit:
        """Resolve a revision after `fetch`, asking the remote for what no branch or tag leads to."""
        named = _NAMED.findall(check_revision(revision))[0]
        with suppress(UnavailableError):
            if named == "HEAD":
                self.fetch(f"+HEAD:{_REMOTE_HEAD}")
            elif named.startswith("refs/") and not named.startswith(("refs/heads/", "refs/tags/")):
                self.fetch(f"+{named}:{named}")
        try:
            return self.repository.commit(_REMOTE_HEAD + revision[4:] if named == "HEAD" else revision)
        except NotFoundError:
            if _FULL_HASH.fullmatch(named):
                self._fetch_hash(named)
                with suppress(NotFoundError):
                    return self.repository.commit(revision)
        raise NotFoundError(f"unknown commit {revision!r} in {self.repo.name}: has it been pushed to {self.repo.url}?")

    def _fetch_hash(self, commit: str) -> None:
        """Fetch a commit through the pull request that it heads, if any: not every server gives one out by its hash."""
        listing = self.remote("ls-remote", "--", self.repo.url, "refs/pull/*/head")
        for ref in re.findall(rf"^{commit}\t(refs/pull/\d+/head)$", listing, re.MULTILINE)[:1]:
            self.fetch(f"+{ref}:{ref}")
        if not self.repository.has(commit):
            with suppress(UnavailableError):
                self.fetch(commit)

    def sides(self, request: Request) -> tuple[Commit | None, Commit]:
        """Return the request's base and head."""
        self.fetch()
        commit = self.commit(request.commit)
        head = commit if request.patch is None else self._patched(commit, request.patch)
        if request.kind == "bench":
            return None, head
        if request.base is not None:
            return self.commit(request.base), head
        if request.patch is not None:
            return commit, head
        target = self.commit(f"refs/heads/{request.target or self.repo.main_branch}")
        fork = self.repository.merge_base(target.hash, head.hash)
        base = fork if fork not in (None, head.hash) else next(iter(head.parents), None)
        return (self.repository.commit(base) if base else None), head

    def _patched(self, commit: Commit, patch: str) -> Commit:
        git = self.repository.git
        with tempfile.TemporaryDirectory() as folder:
            environment = {"GIT_INDEX_FILE": str(Path(folder) / "index"), **_PATCH_AUTHOR}
            # With fixed dates, every coordinator makes the same commit of the same patch.
            environment |= dict.fromkeys(("GIT_AUTHOR_DATE", "GIT_COMMITTER_DATE"), str(commit.committed_at))
            git("read-tree", commit.hash, environment=environment)
            try:
                git("apply", "--cached", "--whitespace=nowarn", stdin=patch.encode(), environment=environment)
            except GitError as error:
                raise InputError(f"the patch does not apply to {commit.hash[:10]}: {error}") from None
            tree = git("write-tree", environment=environment)
        message = f"A patch on {commit.hash[:10]}"
        made = git("commit-tree", "--no-gpg-sign", "-p", commit.hash, "-m", message, tree, environment=environment)
        return self.repository.commit(made)
