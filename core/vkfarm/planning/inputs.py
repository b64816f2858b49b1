"""A run's inputs: its two trees, the manifest that applies, and its sources of benchmarks.

Planning, bundles, bisection, tuning and local runs all get them here. No other module of theirs names a source.
Each source is imported on first use, by when a local run's children are already opening the device.
"""

import posixpath
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import lru_cache, partial
from pathlib import Path

from vkfarm.git.renames import FormerNames, RenameFollowingTree
from vkfarm.git.repository import Repository
from vkfarm.git.snapshot import Snapshot, working_tree
from vkfarm.git.tree import File, FolderTree, GitTree, Tree
from vkfarm.manifest.load import ExternalFile, Suite, read_manifest, read_suite
from vkfarm.manifest.recipes import shader_paths
from vkfarm.model import limits
from vkfarm.model.run import ManifestFallback
from vkfarm.shaders.compiler import Compiler
from vkfarm.sources.base import BenchmarkSource

MANIFEST = "vkfarm.toml"


def stored_manifest(text: str | None) -> ExternalFile | None:
    """Return the external manifest that a farm or a bundle keeps as text, if there is one."""
    return None if text is None else ExternalFile(MANIFEST, text.encode())


@lru_cache(maxsize=4)
def _shader_paths(manifest: ExternalFile) -> set[str]:
    return shader_paths(read_manifest(manifest.content, manifest.name))


def _names_shader(manifest: ExternalFile, path: str) -> bool:
    return path in _shader_paths(manifest)


@dataclass(frozen=True)
class RunInputs:
    base: Tree | None
    head: Tree
    suite: str = MANIFEST
    """The manifest's path in the trees, unless an external one serves both."""
    external_manifest: ExternalFile | None = None
    changed: Sequence[str] = ()
    """The paths that differ between base and head."""
    notes: Sequence[str] = ()
    extra_sources: Sequence[BenchmarkSource] = ()
    """The sources besides the suite. Where there are some, the suite is optional."""

    def head_suite(self) -> Suite:
        return read_suite(self.head, self.suite, self.external_manifest)

    def sources(self, compiler: Compiler) -> list[BenchmarkSource]:
        from vkfarm.sources.suite.source import SuiteSource

        optional = bool(self.extra_sources)
        suite = SuiteSource.read(self.base, self.head, self.suite, self.external_manifest, compiler, optional=optional)
        return [*filter(None, [suite]), *self.extra_sources]


@dataclass(frozen=True)
class _TreeWithManifest:
    """A revision as if it had the manifest. Where its shaders do not fit that, both sides are `broken` alike."""

    tree: Tree
    path: str
    manifest: File | None

    def read(self, path: str, limit: int) -> File | None:
        return self.manifest if path == self.path else self.tree.read(path, limit)


@dataclass(frozen=True)
class Project:
    """A checkout or a mirror, with the description of its benchmarks. It is the same for all its runs."""

    root: Path
    suite: str = MANIFEST
    external_manifest: ExternalFile | None = None
    harnesses: ExternalFile | None = None

    @property
    def repository(self) -> Repository:
        return Repository(self.root)

    @property
    def origin(self) -> str:
        """Return the name under which workers keep this project's builds apart from any other's."""
        return f"the checkout {self.root}"

    def trusts(self, commit: str, *, is_head: bool) -> bool:
        """Return whether the commit's build may write to the compiler cache, which later builds read."""
        return False

    def tree(self, commit: str) -> GitTree:
        return GitTree(self.root, commit)

    @contextmanager
    def inputs(
        self, base: str | None, head: str | None, fallback: ManifestFallback | None = None
    ) -> Iterator[RunInputs]:
        """Open the inputs for two commits. A `base` of None is no base; a `head` of None is the working tree."""
        with ExitStack() as stack:
            base_tree: Tree | None = stack.enter_context(self.tree(base)) if base else None
            head_tree: Tree = stack.enter_context(self.tree(head) if head else FolderTree(self.root))
            notes = []
            if self.external_manifest:
                names = FormerNames(self.repository, [commit for commit in (head, base) if commit])
                follows = partial(_names_shader, self.external_manifest)
                base_tree = RenameFollowingTree(base_tree, names, follows) if base_tree else None
                head_tree = RenameFollowingTree(head_tree, names, follows)
            if fallback:
                path, manifest = self._manifest_path, self._manifest_at(fallback.commit)
                base_tree = _TreeWithManifest(base_tree, path, manifest) if base_tree else None
                head_tree = _TreeWithManifest(head_tree, path, manifest)
                notes.append(
                    f"Neither side has {path}, so both use that of {fallback.branch} at {fallback.commit[:7]}."
                )
            yield RunInputs(
                base_tree,
                head_tree,
                self.suite,
                self.external_manifest,
                changed=self.repository.changed_files(base, head) if base else (),
                notes=notes,
                extra_sources=list(self._extra_sources(base, head, stack)),
            )

    def find_fallback(self, base: str, head: str, branches: Sequence[str]) -> ManifestFallback | None:
        """If neither commit has a manifest, return the first of the branches whose manifest they can borrow."""
        if self.external_manifest or any(map(self._manifest_at, (head, base))):
            return None
        for branch in branches:
            tip = self.repository.commit(f"refs/heads/{branch}").hash
            # The branch's own early commits get none, or its history would show faults that it never had.
            if self._manifest_at(tip) and not self.repository.is_ancestor(head, tip):
                return ManifestFallback(branch=branch, commit=tip)
        return None

    @property
    def _manifest_path(self) -> str:
        return posixpath.normpath(self.suite.replace("\\", "/"))

    def _manifest_at(self, commit: str) -> File | None:
        with self.tree(commit) as tree:
            return tree.read(self._manifest_path, limits.MANIFEST_BYTES)

    def _extra_sources(self, base: str | None, head: str | None, stack: ExitStack) -> Iterator[BenchmarkSource]:
        if self.harnesses:
            from vkfarm.sources.harness.schema import read_harnesses
            from vkfarm.sources.harness.source import HarnessSource

            harnesses = read_harnesses(self.harnesses.content, self.harnesses.name)
            yield HarnessSource(harnesses, self.origin, *self._snapshots(base, head, stack))

    def _snapshots(self, base: str | None, head: str | None, stack: ExitStack) -> tuple[Snapshot | None, Snapshot]:
        """Return all the files of each side, for a source that builds them."""
        repository = self.repository
        before = Snapshot(repository, base, self.trusts(base, is_head=False)) if base else None
        if head is None:
            return before, stack.enter_context(working_tree(repository))
        return before, Snapshot(repository, head, self.trusts(head, is_head=True))
