"""The checkout that a command without servers works in: its trees, and where its manifest is."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from vkfarm.errors import InputError
from vkfarm.git.repository import Commit, Repository
from vkfarm.git.tree import FolderTree, GitTree, Tree
from vkfarm.model.device import Pool
from vkfarm.model.run import Selection
from vkfarm.planning.prepare import RunPlan, prepare
from vkfarm.sources.harness.source import Harnessed

MANIFEST = "vkfarm.toml"


@dataclass(frozen=True)
class Workspace:
    root: Path
    suite: str = MANIFEST
    outside: Path | None = None

    @classmethod
    def find(cls, suite: Path | None) -> "Workspace":
        here = Path.cwd().resolve()
        around = Repository.around(here)
        if suite is None:
            root = around.path if around else here
            nearest = next((each for each in (here, *here.parents) if (each / MANIFEST).is_file()), root)
            return cls(
                root, (nearest / MANIFEST).relative_to(root).as_posix() if nearest.is_relative_to(root) else MANIFEST
            )
        manifest = (suite / MANIFEST if suite.is_dir() else suite).absolute()
        manifest = manifest.parent.resolve() / manifest.name
        around = around or Repository.around(manifest.parent)
        root = around.path if around else manifest.parent
        if manifest.is_relative_to(root):
            return cls(root, manifest.relative_to(root).as_posix())
        return cls(root, outside=manifest)

    @property
    def repository(self) -> Repository:
        if not (self.root / ".git").exists():
            raise InputError(f"{self.root} is not in a git repository; `vkfarm bench` times it without one")
        return Repository(self.root)

    @contextmanager
    def tree(self, commit: Commit | None) -> Iterator[Tree]:
        """A commit's tree, or the working tree."""
        with GitTree(self.root, commit.hash) if commit else FolderTree(self.root) as tree:
            yield tree

    def prepare(
        self,
        base: Commit | None,
        head: Commit | None,
        pools: Sequence[Pool],
        selection: Selection,
        kind: Literal["compare", "bench"] = "compare",
        harnessed: Harnessed | None = None,
    ) -> RunPlan:
        """A `base` of None is no base; a `head` of None is the working tree."""
        with ExitStack() as stack:
            return prepare(
                stack.enter_context(self.tree(base)) if base else None,
                stack.enter_context(self.tree(head)),
                pools,
                selection,
                kind=kind,
                suite=self.suite,
                outside=self.outside,
                changed=self.repository.changed_files(base.hash, head.hash if head else None) if base else (),
                harnessed=harnessed,
            )
