"""This module reads the commits and diffs of a git repository, whether a checkout or a bare mirror."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import Self

from vkfarm.errors import InputError, NotFoundError
from vkfarm.git.process import GitError, run_git
from vkfarm.model.record import Record

_REVISION = re.compile(r"[^-\s\x00-\x1f\x7f:+*?\[\\][^\s\x00-\x1f\x7f:*?\[\\]{0,254}")


class Commit(Record):
    hash: str
    subject: str = ""
    author: str = ""
    committed_at: datetime | None = None
    parents: tuple[str, ...] = ()


def check_revision(revision: str) -> str:
    """Refuse what git could take for an option, a refspec or a path."""
    if not _REVISION.fullmatch(revision):
        raise InputError(f"{revision!r} is not a revision: give a hash, a branch or a tag")
    return revision


@dataclass(frozen=True)
class Repository:
    path: Path

    @classmethod
    def around(cls, folder: Path) -> Self | None:
        """Return the checkout that holds this folder, if any does."""
        folder = folder.resolve()
        return next((cls(parent) for parent in (folder, *folder.parents) if (parent / ".git").exists()), None)

    def git(self, *arguments: str, stdin: bytes = b"", environment: Mapping[str, str] | None = None) -> str:
        return run_git(self.path, *arguments, stdin=stdin, environment=environment)

    def commit(self, revision: str) -> Commit:
        check_revision(revision)
        try:
            found = self.git("rev-parse", "--verify", "--end-of-options", f"{revision}^{{commit}}")
        except GitError as error:
            if "ambiguous" in str(error):
                raise InputError(f"{revision!r} is short for several commits: give more of the hash") from None
            if "Needed a single revision" in str(error):
                raise NotFoundError(f"unknown commit {revision!r}") from None
            raise
        return self.commits("--max-count=1", found)[0]

    def has(self, name: str) -> bool:
        """Return whether an object exists, given its hash or as COMMIT:PATH."""
        return not self.git("cat-file", "--batch-check", stdin=f"{name}\n".encode()).endswith(" missing")

    def commits(self, *selection: str) -> list[Commit]:
        """Return the commits that `git rev-list` gives for these arguments, in its order."""
        listing = self.git("rev-list", "--format=%x00%H%x00%s%x00%an%x00%cI%x00%P%x00", *selection, "--")
        fields = listing.split("\0")
        return [
            Commit(
                hash=fields[at],
                subject=fields[at + 1][:500],
                author=fields[at + 2][:200],
                committed_at=datetime.fromisoformat(fields[at + 3]),
                parents=tuple(fields[at + 4].split()),
            )
            for at in range(1, len(fields) - 1, 6)
        ]

    def between(self, base: Commit, head: Commit, most: int) -> list[Commit]:
        """Return the commits of `base..head` along head's first parents, the oldest first."""
        span = f"{base.hash[:7]}..{head.hash[:7]}"
        found = self.commits("--first-parent", f"--max-count={most + 1}", head.hash, f"^{base.hash}")
        if not found:
            raise InputError(f"{span} holds no commit: give the older one first")
        if len(found) > most:
            raise InputError(f"{span} holds more than the limit of {most:,} commits: take it in parts")
        return found[::-1]

    def is_ancestor(self, older: str, newer: str) -> bool:
        """Return whether `older`, a full hash, is an ancestor of `newer`. A commit counts as its own ancestor."""
        return self.merge_base(older, newer) == older

    def merge_base(self, one: str, other: str) -> str | None:
        try:
            return self.git("merge-base", "--end-of-options", one, other)
        except GitError as error:
            if str(error):
                raise
            return None

    def diff(self, base: str, head: str, paths: Sequence[str]) -> str:
        return self.git("--literal-pathspecs", "diff", "--no-color", "--no-ext-diff", base, head, "--", *paths)

    def renamed_files(self, base: str, head: str) -> dict[str, str]:
        """Return the new name of each file that was renamed between two commits."""
        fields = self.git("diff", "--find-renames", "--diff-filter=R", "--name-status", "-z", base, head, "--").split(
            "\0"
        )
        return dict(zip(fields[1::3], fields[2::3], strict=False))

    def changed_files(self, base: str, head: str | None) -> list[str]:
        """Return the files that differ between two commits, or between a commit and the working tree."""
        sides = (base, head) if head else (base,)
        listing = self.git("diff", "--name-only", "--no-renames", "-z", *sides, "--")
        if head is None:
            listing += self.git("ls-files", "--others", "--exclude-standard", "-z")
        return [name for name in listing.split("\0") if name]
