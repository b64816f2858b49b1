"""A tree reads the files of one revision, one at a time and never from outside it."""

import re
import stat
import subprocess
from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path, PureWindowsPath
from typing import Literal, Protocol, Self

from vkfarm.errors import InputError, NotFoundError, UnavailableError
from vkfarm.git import submodules
from vkfarm.git.process import start_git
from vkfarm.model import limits
from vkfarm.util.units import MIB, in_units

EntryKind = Literal["file", "folder", "link", "absent"]

_GIT_MODES: dict[bytes, EntryKind] = {
    b"100": "file",
    b"400": "folder",
    b"040": "folder",
    b"120": "link",
    b"160": "folder",
}
_SUBMODULE = b"160000"
_LINK_BYTES = 4096
_FOLDER_BYTES = 256 * MIB


@dataclass(frozen=True)
class File:
    path: str
    """This path leads from the tree's root to the file, with no link in it."""
    content: bytes
    links: tuple[str, ...] = ()
    """These links were followed on the way to the file."""


class TooLargeError(InputError):
    def __init__(self, path: str, limit: int) -> None:
        super().__init__(f"{path}: larger than the limit of {in_units(limit)}")


class IgnoredFileError(InputError):
    def __init__(self, path: str) -> None:
        super().__init__(
            f"{path}: git ignores this file, so no commit has it, and nothing says what it held on base. "
            f"Commit it with `git add --force {path}`; `vkfarm bench` times the working tree as it is"
        )


class Tree(Protocol):
    def read(self, path: str, limit: int) -> File | None:
        """Return the file at this path, if there is one. Raise TooLargeError if it has more than `limit` bytes."""


class _WalkedTree(ABC):
    """This tree follows a path part by part, so that links and `..` mean the same in a commit and in a folder."""

    @abstractmethod
    def _kind(self, parts: tuple[str, ...]) -> EntryKind: ...

    @abstractmethod
    def _target(self, parts: tuple[str, ...]) -> str: ...

    @abstractmethod
    def _content(self, parts: tuple[str, ...], limit: int) -> bytes: ...

    def read(self, path: str, limit: int) -> File | None:
        here: tuple[str, ...] = ()
        links: list[str] = []
        kind: EntryKind = "folder"
        ahead = _steps(path)
        while ahead:
            step = ahead.pop()
            if kind != "folder" or _forbidden(step) or (step == ".." and not here) or len(links) > limits.LINKS:
                return None
            here = here[:-1] if step == ".." else (*here, step)
            kind = self._kind(here) if here else "folder"
            if kind == "link":
                links.append("/".join(here))
                ahead += _steps(self._target(here))
                here, kind = here[:-1], "folder"
        return File("/".join(here), self._content(here, limit), tuple(links)) if kind == "file" else None

    def close(self) -> None:  # noqa: B027
        """Release what reading holds."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def _steps(path: str) -> list[str]:
    """Return a path's parts, last first. An absolute path starts with a step that is forbidden."""
    parts = [part for part in reversed(re.split(r"[/\\]", path)) if part not in ("", ".")]
    return [*parts, "/"] if path.startswith(("/", "\\")) else parts


def _forbidden(step: str) -> bool:
    """Return whether a step leaves the revision. A working tree's `.git` does, and may hold credentials."""
    return step == "/" or "\0" in step or step.casefold().rstrip(". ") == ".git" or bool(PureWindowsPath(step).drive)


class FolderTree(_WalkedTree):
    """This tree reads a folder, such as a working tree."""

    def __init__(self, root: Path) -> None:
        self._root = root.resolve()

    def _kind(self, parts: tuple[str, ...]) -> EntryKind:
        try:
            mode = self._root.joinpath(*parts).lstat().st_mode
        except (OSError, ValueError):
            return "absent"
        if stat.S_ISLNK(mode):
            return "link"
        if stat.S_ISDIR(mode):  # Windows' junctions look like folders, and may lead anywhere.
            return "folder" if self._root.joinpath(*parts).resolve().is_relative_to(self._root) else "absent"
        return "file" if stat.S_ISREG(mode) else "absent"

    def _target(self, parts: tuple[str, ...]) -> str:
        return str(self._root.joinpath(*parts).readlink())

    def _content(self, parts: tuple[str, ...], limit: int) -> bytes:
        path = self._root.joinpath(*parts)
        try:
            if path.stat().st_size > limit:
                raise TooLargeError("/".join(parts), limit)
            return path.read_bytes()
        except OSError as error:
            raise InputError(f"{'/'.join(parts)}: {error.strerror}") from None


class GitTree(_WalkedTree):
    """This tree reads a commit, or any git tree. It lists only the folders on the way to a file."""

    def __init__(self, git_dir: Path, commit: str, find_submodule: Callable[[str, str], Path] | None = None) -> None:
        """`find_submodule` gives the repository for a submodule's path and commit. By default a checkout has it."""
        if not re.fullmatch(r"[^\s\0]+", commit):
            raise NotFoundError(f"{commit!r} is not a revision")
        self._git_dir = git_dir
        self._commit = commit
        self._git: subprocess.Popen[bytes] | None = None
        self._find_submodule = find_submodule or partial(submodules.in_checkout, git_dir)
        self._submodules: dict[tuple[str, ...], GitTree] = {}
        self._folders: dict[tuple[str, ...], dict[bytes, tuple[bytes, bytes]]] = {}

    def close(self) -> None:
        for submodule in self._submodules.values():
            submodule.close()
        if self._git:
            git, self._git = self._git, None
            git.kill()
            with suppress(OSError), git:
                pass

    def _kind(self, parts: tuple[str, ...]) -> EntryKind:
        return _GIT_MODES.get(self._entry(parts)[0][:3], "absent")

    def _target(self, parts: tuple[str, ...]) -> str:
        return self._content(parts, _LINK_BYTES).decode(errors="replace")

    def _content(self, parts: tuple[str, ...], limit: int) -> bytes:
        name = self._entry(parts)[1].hex()
        return self._owner(parts[:-1])._object(name, "/".join(parts), limit)[1]

    def _owner(self, folder: tuple[str, ...]) -> "GitTree":
        """Return the tree whose repository has a folder's objects: the innermost submodule around it, or this one."""
        if not folder:
            return self
        mode, commit = self._entry(folder)
        if mode != _SUBMODULE:
            return self._owner(folder[:-1])
        if folder not in self._submodules:
            self._submodules[folder] = GitTree(self._find_submodule("/".join(folder), commit.hex()), commit.hex())
        return self._submodules[folder]

    def _entry(self, parts: tuple[str, ...]) -> tuple[bytes, bytes]:
        """Return the mode and the object's id."""
        folder = parts[:-1]
        if folder not in self._folders:
            name = self._entry(folder)[1].hex() if folder else self._commit
            identity, listing = self._owner(folder)._object(f"{name}^{{tree}}", "/".join(folder), _FOLDER_BYTES)
            entries = re.findall(rb"(\d+) ([^\0]*)\0(.{%d})" % (len(identity) // 2), listing, re.DOTALL)
            self._folders[folder] = {name: (mode, child) for mode, name, child in entries}
        return self._folders[folder].get(parts[-1].encode(errors="replace"), (b"", b""))

    def _object(self, name: str, path: str, limit: int) -> tuple[bytes, bytes]:
        """Return an object's id and content."""
        git = self._git = self._git or start_git(self._git_dir, "cat-file", "--batch")
        assert git.stdin and git.stdout
        with suppress(OSError):  # A git that has ended gives no header, which is reported below.
            git.stdin.write(f"{name}\n".encode(errors="replace"))
            git.stdin.flush()
        header = git.stdout.readline().split()
        if not header:
            self.close()
            raise UnavailableError(f"git cannot read the repository at {self._git_dir}")
        if len(header) != 3:
            raise NotFoundError(f"the repository does not have {self._commit}{f':{path}' if path else ''}")
        if int(header[2]) > limit:
            self.close()  # Quicker than reading past it.
            raise TooLargeError(path, limit)
        content = git.stdout.read(int(header[2]) + 1)
        if len(content) <= int(header[2]):
            self.close()
            raise UnavailableError(f"git ended while reading {path} from {self._git_dir}")
        return header[0], content[:-1]
