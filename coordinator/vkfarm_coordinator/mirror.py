"""A mirror is the coordinator's bare copy of a repository, in which a run's two commits are chosen."""

import hashlib
import re
import shlex
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path

from filelock import FileLock

from vkfarm.errors import InputError, NotFoundError, UnavailableError
from vkfarm.git.process import GitError, stream_git, watch_git
from vkfarm.git.repository import Commit, Repository, check_revision
from vkfarm.model.repo import Repo
from vkfarm.model.run import Request
from vkfarm.util.text import printable

PROGRESS_INTERVAL = 5.0
LARGEST_PACK = 16 << 20
# A commit that was once run is never pruned, so that it outlives a force-push.
_REMOTE_SETTINGS = [
    part
    for setting in ("gc.pruneExpire=never", "gc.autoDetach=false", "http.lowSpeedLimit=1", "http.lowSpeedTime=60")
    for part in ("-c", setting)
]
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


class MirrorListener:
    """A mirror tells this what it learns. These are the answers without a farm; the coordinator overrides them."""

    def show_progress(self, repo: Repo, progress: str) -> None:
        """Tell those who wait how far a fetch has got. The text is empty once it has ended."""

    def follow_rename(self, mirror: "Mirror", branch: str) -> bool:
        """Return whether this branch takes the place of the main branch, which the remote no longer has."""
        return False


@dataclass(frozen=True)
class Mirrors:
    """The mirrors share a home folder, and the credentials that a forge adds to git's own."""

    home: Path
    credentials: GitCredentials = lambda url: {}
    listener: MirrorListener = field(default_factory=MirrorListener)

    def open(self, repo: Repo) -> "Mirror":
        return Mirror(self, repo)


class Mirror:
    def __init__(self, mirrors: Mirrors, repo: Repo) -> None:
        self.repo, self._credentials, self._listener = repo, mirrors.credentials, mirrors.listener
        self.repository = Repository(mirrors.home / "mirrors" / f"{repo.name}.git")
        self.repository.path.mkdir(parents=True, exist_ok=True)
        self._lock = FileLock(mirrors.home / "mirrors" / f"{repo.name}.lock")
        if not (self.repository.path / "objects" / "pack").exists():  # git makes this last. A fetch holds the lock.
            with self._lock:
                self.repository.git("init", "--bare", "--quiet")

    @contextmanager
    def _reading_remote(self) -> Iterator[dict[str, str]]:
        """Yield the environment for a git command that talks to the remote."""
        try:
            yield self._credentials(self.repo.url)
        except GitError as error:
            cause = next((line for line in str(error).splitlines() if line.startswith("fatal: ")), str(error))
            raise UnavailableError(f"cannot read {self.repo.url}: {cause.removeprefix('fatal: ')}") from None

    def _remote_refs(self, *patterns: str) -> str:
        with self._reading_remote() as environment:
            arguments = ("ls-remote", "--symref", "--", self.repo.url, *patterns)
            return self.repository.git(*_REMOTE_SETTINGS, *arguments, environment=environment)

    def main_branch(self, wanted: str = "") -> str:
        """Ask the remote for this branch, or else for its own main branch. This also proves that it can be read."""
        listing = self._remote_refs("HEAD", "refs/heads/*")
        branches = re.findall(r"\trefs/heads/(.*)", listing)
        head = re.findall(r"^ref: refs/heads/(.*)\tHEAD$", listing, re.MULTILINE)
        usual = ["main", "master"]
        # A checkout's HEAD is only the branch that somebody happens to be working on.
        checkout = (Path(self.repo.url.removeprefix("file://")) / ".git").exists()
        for branch in [wanted] if wanted else usual + head if checkout else head + usual:
            if branch in branches:
                return branch
        lack = f"no branch {wanted!r}" if wanted else "no main branch"
        raise NotFoundError(f"{self.repo.url} has {lack}; its branches are: {', '.join(branches[:10]) or 'none'}")

    def fetch(self) -> None:
        """Bring all branches and tags up to date, and follow a main branch that has been renamed."""
        self._fetch("+refs/heads/*:refs/heads/*", "+refs/tags/*:refs/tags/*")
        if not self.repository.has(f"refs/heads/{self.repo.main_branch}"):
            with suppress(NotFoundError):
                if self._listener.follow_rename(self, branch := self.main_branch()):
                    self.repo = self.repo.model_copy(update={"main_branch": branch})

    def _fetch(self, *refspecs: str) -> None:
        with self._lock, self._progress() as progress:
            # Both options take what a shallow remote has. The first also takes what it has gained since.
            depth = "--unshallow" if self._shallow_ends() else "--update-shallow"
            arguments = ("fetch", "--progress", "--prune", "--no-tags", depth, "--", self.repo.url, *refspecs)
            try:
                with self._reading_remote() as environment:
                    folder = self.repository.path
                    watch_git(folder, *_REMOTE_SETTINGS, *arguments, progress=progress, environment=environment)
            except UnavailableError:
                # A git that was killed leaves half a pack, and lock files on which every later fetch would fail.
                for stale in [*self.repository.path.rglob("*.lock"), *self.repository.path.rglob("tmp_pack_*")]:
                    stale.unlink(missing_ok=True)
                raise

    @contextmanager
    def _progress(self) -> Iterator[Callable[[str], None]]:
        """Yield a function that passes git's reports on now and then, so that a quick fetch says nothing."""
        started = shown = time.monotonic()

        def show(report: str) -> None:
            nonlocal shown
            if time.monotonic() >= shown + PROGRESS_INTERVAL:
                shown = time.monotonic()
                self._listener.show_progress(self.repo, f"Fetching {self.repo.name}. {printable(report[:200])}")

        try:
            yield show
        finally:
            if shown != started:
                self._listener.show_progress(self.repo, "")

    def _shallow_ends(self) -> list[str]:
        """Return the commits whose parents a shallow remote has left out."""
        try:
            return (self.repository.path / "shallow").read_text().split()
        except FileNotFoundError:
            return []

    def _shallow_advice(self) -> str:
        return f"{self.repo.url} is a shallow clone: run `git fetch --unshallow` there"

    def main_tip(self) -> Commit:
        try:
            return self.repository.commit(f"refs/heads/{self.repo.main_branch}")
        except NotFoundError:
            name, url = self.repo.name, self.repo.url
            raise NotFoundError(
                f"{name} no longer has its main branch, {self.repo.main_branch!r}: "
                f"name the new one with `vkfarm repo set-url {name} {shlex.quote(url)} --main-branch BRANCH`"
            ) from None

    def pack(self, commit: str) -> bytes | None:
        """Return a git pack of what the commit adds to the main branch, unless that is nothing or too much."""
        revisions = f"{commit}\n^refs/heads/{self.repo.main_branch}\n".encode()
        arguments = ("pack-objects", "--revs", "--thin", "--non-empty", "--stdout", "--quiet")
        pack = b""
        with suppress(UnavailableError), stream_git(self.repository.path, *arguments, stdin=revisions) as output:
            pack = output.read(LARGEST_PACK + 1)
        whole = hashlib.sha1(pack[:-20], usedforsecurity=False).digest() == pack[-20:]
        return pack if whole and len(pack) <= LARGEST_PACK else None

    def unpack(self, pack: bytes) -> None:
        """Take in a pack, unless it builds on commits that the main branch has lost since."""
        with suppress(GitError):
            self.repository.git("index-pack", "--stdin", "--fix-thin", stdin=pack)

    def commit(self, revision: str) -> Commit:
        """Resolve a revision after `fetch`, asking the remote for what no branch or tag leads to."""
        named = _NAMED.findall(check_revision(revision))[0]
        with suppress(UnavailableError):
            if named == "HEAD":
                self._fetch(f"+HEAD:{_REMOTE_HEAD}")
            elif named.startswith("refs/") and not named.startswith(("refs/heads/", "refs/tags/")):
                self._fetch(f"+{named}:{named}")
        try:
            return self.repository.commit(_REMOTE_HEAD + revision[4:] if named == "HEAD" else revision)
        except NotFoundError:
            if _FULL_HASH.fullmatch(named):
                self._fetch_hash(named)
                with suppress(NotFoundError):
                    return self.repository.commit(revision)
        advice = self._shallow_advice() if self._shallow_ends() else f"has it been pushed to {self.repo.url}?"
        raise NotFoundError(f"unknown commit {revision!r} in {self.repo.name}: {advice}")

    def _fetch_hash(self, commit: str) -> None:
        """Fetch a commit through the pull request that it heads, if any: not every server gives one out by its hash."""
        listing = self._remote_refs("refs/pull/*/head")
        for ref in re.findall(rf"^{commit}\t(refs/pull/\d+/head)$", listing, re.MULTILINE)[:1]:
            self._fetch(f"+{ref}:{ref}")
        if not self.repository.has(commit):
            with suppress(UnavailableError):
                self._fetch(commit)

    def within(self, name: str, url: str) -> "Mirror":
        """Return the mirror of a submodule. It is kept inside this one, and is removed with it."""
        return Mirrors(self.repository.path, self._credentials).open(
            self.repo.model_copy(update={"name": name, "url": url})
        )

    def is_on_main_branch(self, commit: str) -> bool:
        main = f"refs/heads/{self.repo.main_branch}"
        return self.repository.has(main) and self.repository.is_ancestor(commit, main)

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
        target = self.commit(f"refs/heads/{request.target}") if request.target else self.main_tip()
        fork = self.repository.merge_base(target.hash, head.hash)
        base = fork if fork not in (None, head.hash) else next(iter(head.parents), None)
        if (ends := self._shallow_ends()) and (fork is None or (base is None and head.hash in ends)):
            raise InputError(f"the base of {head.hash[:10]} is missing, since {self._shallow_advice()}")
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
