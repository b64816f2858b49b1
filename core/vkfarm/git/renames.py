"""A file is followed here through the renames that git finds, both forwards and backwards in time."""

import posixpath
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field

from vkfarm.errors import VkfarmError
from vkfarm.git.repository import Repository
from vkfarm.git.tree import File, Tree

MOST_NAMES = 8
_RENAMES = ("--find-renames", "--diff-filter=R", "--name-status", "-z")


@dataclass(frozen=True)
class FormerNames:
    """This finds a file's other names in the history of some commits, and in the checkout."""

    repository: Repository
    commits: Sequence[str]
    _found: dict[str, list[str]] = field(default_factory=dict)

    def of(self, path: str) -> Iterator[str]:
        """Yield the names, the nearest first."""
        names = [path]
        for name in names:
            if name not in self._found:
                self._found[name] = [other for pair in self._renames(name) if name in pair for other in pair]
            for other in self._found[name]:
                if other not in names and len(names) < MOST_NAMES:
                    names.append(other)
                    yield other

    def _renames(self, path: str) -> Iterator[tuple[str, str]]:
        git, listings = self.repository.git, []
        with suppress(VkfarmError):  # A mirror has no working tree.
            listings.append(git("diff", *_RENAMES, "HEAD", "--"))
        search = ("log", "--ignore-missing", "--no-renames", "--diff-filter=AD", "--max-count=4", "--format=%H")
        with suppress(VkfarmError):  # A plain folder has no history.
            for commit in git(*search, *self.commits, "HEAD", "--", f":(literal){path}").split():
                listings.append(git("diff-tree", "-r", "--no-commit-id", *_RENAMES, commit, "--"))
        for listing in listings:
            fields = listing.split("\0")
            yield from zip(fields[1::3], fields[2::3], strict=False)


@dataclass(frozen=True)
class RenameFollowingTree:
    """This tree gives some of the files that it lacks under the names that they had before or after it."""

    tree: Tree
    names: FormerNames
    follows: Callable[[str], bool]

    def read(self, path: str, limit: int) -> File | None:
        file = self.tree.read(path, limit)
        if file or path.startswith(("/", "..")) or not self.follows(path):
            return file
        return next(
            filter(None, (self.tree.read(name, limit) for name in self.names.of(posixpath.normpath(path)))), None
        )
