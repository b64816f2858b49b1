"""A shader's include closure is gathered here, and rewritten so that its compiler can reach nothing else.

A compiler opens any path that a directive names, and quotes what it read. So it never sees a path of the user's:
each directive that is understood here names a numbered copy, and every other use of the word `include`, however it is
hidden, is respelt and so is no directive.
"""

import posixpath
import re
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import product

from vkfarm.errors import BenchmarkError
from vkfarm.git.tree import File, TooLargeError, Tree
from vkfarm.model import limits
from vkfarm.model.record import digest
from vkfarm.util.text import shortened

RESPELT = "vkfarm_not_a_directive"

SPLICES = r"(?:\\\n)*+"
_GAP = r"(?:[ \t]|\\\n|/\*[^\n]{0,200}?\*/){0,200}+"
_WORD = SPLICES.join("include") + r"(?![A-Za-z0-9_])"
_INCLUDE = re.compile(
    rf'#{_GAP}{_WORD}{_GAP}(?:"(?P<quoted>[^"\n]{{1,1000}})"|<(?P<angled>[^>\n]{{1,1000}})>)|(?<![A-Za-z0-9_]){_WORD}'
)
_COPY = re.compile(r"vkfarm-(\d{1,9})\.[a-z]+")


def copy_name(number: int, suffix: str) -> str:
    return f"vkfarm-{number}{suffix}"


@dataclass(frozen=True)
class SourceCopy:
    """A copy is one source file as the compiler will see it."""

    label: str
    """Logs call the file by this name."""
    text: str | None = None
    """The text is None for an unresolved include, which is an error only if the preprocessor reaches it."""
    paths: tuple[str, ...] = ()
    """These are the file's path in the tree, and those of the symbolic links that lead to it."""


@dataclass(frozen=True)
class Closure:
    copies: tuple[SourceCopy, ...]
    """The shader comes first."""
    suffix: str
    """The copies have the extension of their language."""

    @property
    def first_copy(self) -> str:
        return copy_name(0, self.suffix)

    @cached_property
    def digest(self) -> str:
        return digest(repr([copy.text for copy in self.copies]).encode())

    @cached_property
    def paths(self) -> frozenset[str]:
        return frozenset(path for copy in self.copies for path in copy.paths)

    def paths_in(self, text: str) -> frozenset[str]:
        """Return the tree's paths for the copies that a dependency list names."""
        return frozenset(path for number in _COPY.findall(text) for path in self.copies[int(number)].paths)

    def restored(self, log: str) -> str:
        """Return the compiler's log with the tree's own file names."""
        labels = {str(number): copy.label for number, copy in enumerate(self.copies)}
        log = log.replace(f"invalid directive: {RESPELT}", 'write an include as #include "FILE" or #include <FILE>')
        return _COPY.sub(lambda match: labels.get(match[1], match[0]), log).replace(RESPELT, "include")


def required_file(tree: Tree, path: str) -> File:
    try:
        file = tree.read(path, limits.SOURCE_BYTES)
    except TooLargeError as error:
        raise BenchmarkError(str(error)) from None
    if file is None:
        raise BenchmarkError(f"{posixpath.normpath(path)}: no such file in the repository")
    return file


class ClosureBuilder:
    """The builder follows `#include`. A language with other ways to read a file extends it."""

    def __init__(self, tree: Tree, folders: Sequence[str], suffix: str) -> None:
        self.copies: list[SourceCopy] = []
        self._tree = tree
        self.folders = folders
        self._suffix = suffix
        self._numbers: dict[Hashable, int] = {}
        self._files: dict[str, File | None] = {}
        self._size = 0

    def gather(self, path: str) -> Closure:
        try:
            file = required_file(self._tree, path)
            self._add(path if file.links else file.path, file, 0)  # The tree may have followed a rename.
        except TooLargeError as error:
            raise BenchmarkError(str(error)) from None
        return Closure(tuple(self.copies), self._suffix)

    def identity(self, file: File, depth: int) -> Hashable:
        """Give a file a copy for each depth at which it is included, so that a cycle ends at the limit."""
        return file.path, file.links, depth

    def rewritten(self, text: str, folder: str, depth: int) -> str:
        return _INCLUDE.sub(lambda match: self._directive(match, folder, depth), text)

    def _add(self, path: str, file: File, depth: int) -> int:
        key = self.identity(file, depth)
        if key not in self._numbers:
            self._size += len(file.content)
            if self._size > limits.SOURCE_BYTES:
                raise TooLargeError(f"{file.path}, with the files that include it", limits.SOURCE_BYTES)
            number = self._numbers[key] = self._append(SourceCopy(file.path))
            text = re.sub(r"\r\n?", "\n", file.content.decode("utf-8-sig", errors="replace"))
            text = self.rewritten(text, posixpath.dirname(path), depth + 1)
            self.copies[number] = SourceCopy(file.path, text + "\n", (file.path, *file.links))
        return self._numbers[key]

    def _append(self, copy: SourceCopy) -> int:
        if len(self.copies) >= limits.SOURCE_FILES:
            raise BenchmarkError(f"{self.copies[0].label}: more includes than the limit of {limits.SOURCE_FILES}")
        self.copies.append(copy)
        return len(self.copies) - 1

    def _directive(self, match: re.Match[str], folder: str, depth: int) -> str:
        splices = "\\\n" * match[0].count("\n")  # The line numbers must stay the same.
        name = match["quoted"] or match["angled"]
        if not name:
            return RESPELT + splices
        folders = [folder, *self.folders] if match["quoted"] else self.folders
        return f'#{splices}include "{copy_name(self.number([name], folders, depth), self._suffix)}"'

    def number(self, spellings: Sequence[str], folders: Sequence[str], depth: int) -> int:
        """Return the number of the copy of the first file that has one of these names in one of the folders."""
        name = spellings[0]
        if depth > limits.INCLUDE_DEPTH:
            return self._append(
                SourceCopy(f"{shortened(name)} (past the limit of {limits.INCLUDE_DEPTH} nested includes)")
            )
        for folder, spelling in product(folders, spellings):
            path = posixpath.join(folder, spelling.replace("\\", "/"))
            if path not in self._files:
                self._files[path] = self._tree.read(path, limits.SOURCE_BYTES)
            if file := self._files[path]:
                return self._add(path, file, depth)
        return self._append(SourceCopy(f"{shortened(name)} (no such file in the repository)"))
