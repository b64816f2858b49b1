"""A manifest for a branch that began before there was one."""

import posixpath
from dataclasses import dataclass

from vkfarm.git.tree import File, GitTree, Tree
from vkfarm.model import limits
from vkfarm.model.run import Request
from vkfarm_coordinator.mirror import Mirror


@dataclass(frozen=True)
class _Lent:
    """A revision as if it had the manifest. Where its shaders do not fit that, both sides are `broken` alike."""

    tree: Tree
    path: str
    manifest: File

    def read(self, path: str, limit: int) -> File | None:
        return self.manifest if path == self.path else self.tree.read(path, limit)


def lend_manifest(
    mirror: Mirror, request: Request, commit: str, base: Tree | None, head: Tree
) -> tuple[Tree | None, Tree, list[str]]:
    """Base, head and a note. If neither side has a manifest, both get the target branch's, or the main branch's."""
    repository, repo = mirror.repository, mirror.repo
    path = posixpath.normpath(repo.suite.replace("\\", "/"))
    named = repo.manifest or request.base or request.patch
    if base is None or named or any(side.read(path, limits.MANIFEST_BYTES) for side in (head, base)):
        return base, head, []
    for branch in filter(None, (request.target, repo.main_branch)):
        tip = repository.commit(f"refs/heads/{branch}").hash
        with GitTree(repository.path, tip) as tree:
            manifest = tree.read(path, limits.MANIFEST_BYTES)
        # The branch's own early commits get none, or its history would show faults that it never had.
        if manifest and not repository.is_ancestor(commit, tip):
            note = f"Neither side has {path}, so both use that of {branch} at {tip[:7]}."
            return _Lent(base, path, manifest), _Lent(head, path, manifest), [note]
    return base, head, []
