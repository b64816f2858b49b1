"""A workspace is the checkout in which a command without servers works."""

import sys
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Literal, Self

from vkfarm.errors import InputError, NotFoundError, UnavailableError
from vkfarm.git.repository import Commit, Repository
from vkfarm.git.tree import File, FolderTree, GitTree, IgnoredFileError, TooLargeError
from vkfarm.manifest.load import ExternalFile
from vkfarm.model.device import Pool
from vkfarm.model.run import Selection
from vkfarm.planning.inputs import MANIFEST, Project
from vkfarm.planning.prepare import RunPlan, prepare


class _CommitInCheckout(GitTree):
    """This tree refuses a source that the checkout has and git ignores, such as a generated include.

    The checkout's copy cannot stand in for it: both sides would then hide a change to whatever generates it.
    """

    def __init__(self, root: Path, commit: str, manifest: str) -> None:
        super().__init__(root, commit)
        self._root, self._manifest = root, manifest

    def read(self, path: str, limit: int) -> File | None:
        file = super().read(path, limit)
        with suppress(TooLargeError):  # The size of the checkout's file says nothing about this commit.
            if file is None and (found := FolderTree(self._root).read(path, limit)) and found.path != self._manifest:
                listing = ("--literal-pathspecs", "ls-files", "--others", "--ignored", "--exclude-standard", "--")
                if Repository(self._root).git(*listing, found.path):
                    raise IgnoredFileError(found.path)
        return file


class Workspace(Project):
    """A project in a folder on this machine, which need not be a git checkout."""

    @classmethod
    def find(cls, suite: Path | None) -> Self:
        """Return the workspace of the manifest that `--suite` names, or of the one nearest the current folder."""
        here = Path.cwd().resolve()
        around = Repository.around(here)
        if suite is None:
            root = around.path if around else here
            nearest = next((folder for folder in (here, *here.parents) if (folder / MANIFEST).is_file()), root)
            return cls(
                root, (nearest / MANIFEST).relative_to(root).as_posix() if nearest.is_relative_to(root) else MANIFEST
            )
        manifest = (suite / MANIFEST if suite.is_dir() else suite).absolute()
        manifest = manifest.parent.resolve() / manifest.name
        around = around or Repository.around(manifest.parent)
        root = around.path if around else manifest.parent
        if manifest.is_relative_to(root):
            return cls(root, manifest.relative_to(root).as_posix())
        return cls(root, external_manifest=ExternalFile.read(manifest, "the manifest"))

    def with_harnesses(self, file: ExternalFile | None) -> Self:
        """Return the workspace with the harnesses of this file, if one is given."""
        if file is None:
            return self
        if sys.platform != "linux":
            raise UnavailableError("harnesses run only in a sandbox, which needs Linux")
        return replace(self, harnesses=file)

    @property
    def repository(self) -> Repository:
        if not (self.root / ".git").exists():
            raise InputError(f"{self.root} is not in a git repository; `vkfarm bench` times it without one")
        return Repository(self.root)

    def clean_head(self, ignoring: Path) -> Commit | None:
        """Return the checked-out commit if it has the manifest, and no file but `ignoring` differs from it."""
        with suppress(NotFoundError):
            commit = self.repository.commit("HEAD")
            edits = {self.root / name for name in self.repository.changed_files(commit.hash, None)}
            if edits <= {ignoring.resolve()} and (self.external_manifest or self.repository.has(f"HEAD:{self.suite}")):
                return commit
        return None

    def tree(self, commit: str) -> GitTree:
        return _CommitInCheckout(self.root, commit, self.suite)

    def trusts(self, commit: str, *, is_head: bool) -> bool:
        """Trust a base on which the checkout builds, and never a head."""
        return not is_head and self.repository.is_ancestor(commit, "HEAD")

    def prepare(
        self,
        base: Commit | None,
        head: Commit | None,
        pools: Sequence[Pool],
        selection: Selection,
        kind: Literal["compare", "bench"] = "compare",
    ) -> RunPlan:
        """Plan a run. A `base` of None is no base; a `head` of None is the working tree."""
        with self.inputs(base.hash if base else None, head.hash if head else None) as inputs:
            return prepare(inputs, pools, selection, kind)
