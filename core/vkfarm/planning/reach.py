"""This tells whether a commit could affect any benchmark, without parsing, compiling or running anything of it."""

import posixpath
from dataclasses import dataclass, field, replace

from vkfarm.errors import NotFoundError
from vkfarm.git.tree import File, GitTree, Tree
from vkfarm.planning.inputs import Project
from vkfarm.shaders.compiler import Compiler


@dataclass
class _RecordingTree:
    """This tree notes each read, even of a file that is not there, since a commit could add it."""

    tree: Tree
    reads: dict[tuple[str, int], bool] = field(default_factory=dict)
    """Each path and limit comes with whether the file was found."""

    def read(self, path: str, limit: int) -> File | None:
        self.reads[path, limit] = False
        file = self.tree.read(path, limit)
        self.reads[path, limit] = file is not None
        return file


def may_affect(project: Project, target: str, head: str) -> bool:
    """Return whether merging head into the target could change what is measured or watched.

    The benchmarks are read from the target and from the merge base, never from head.
    """
    base = project.repository.merge_base(target, head)
    if base is None:
        return True
    changed = project.repository.changed_files(base, head)
    # A merge carries the change of a file that the target has renamed over to its new name.
    moved = project.repository.renamed_files(base, target)
    changed += [moved[path] for path in changed if path in moved]
    if _touches(project, target, base, head, changed):
        return True
    try:
        return base != target and _touches(project, base, base, head, changed)
    except NotFoundError:
        return False  # The branch is older than the manifest, so the target's is the only one.


def _touches(project: Project, described_at: str, base: str, head: str, changed: list[str]) -> bool:
    with project.inputs(None, described_at) as inputs, Compiler() as compiler:
        tree = _RecordingTree(inputs.head)
        if any(source.watches(changed) for source in replace(inputs, head=tree).sources(compiler)):
            return True
    # The target may have a link that the merge base lacks, so a missing file is known by its name alone.
    missing = {posixpath.basename(path) for (path, _), found in tree.reads.items() if not found}
    if not missing.isdisjoint(map(posixpath.basename, changed)):
        return True
    with GitTree(project.root, base) as before, GitTree(project.root, head) as after:
        return any(before.read(*read) != after.read(*read) for read in tree.reads)
