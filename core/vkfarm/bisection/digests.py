"""The digests of benchmarks' plans at a commit. They tell, without a device, which commits need no comparison."""

from collections.abc import Sequence
from contextlib import suppress

from vkfarm.bisection.bisection import Target
from vkfarm.errors import InputError
from vkfarm.planning.inputs import Project
from vkfarm.shaders.compiler import Compiler


class PlanDigests:
    """This plans each commit when it is first asked about, for all the targets at once."""

    def __init__(self, project: Project) -> None:
        self._project = project
        self._known: dict[tuple[str, str], str] = {}

    def at(self, commit: str, targets: Sequence[Target]) -> dict[str, str]:
        """Return each target's digest by its key. A digest is empty where the commit has no such plan."""
        if unknown := [target for target in targets if (commit, target.key) not in self._known]:
            found = self._plan(commit, unknown)
            self._known |= {(commit, target.key): found.get(target.key, "") for target in unknown}
        return {target.key: self._known[commit, target.key] for target in targets}

    def _plan(self, commit: str, targets: Sequence[Target]) -> dict[str, str]:
        with self._project.inputs(None, commit) as inputs, Compiler() as compiler, suppress(InputError):
            return {
                target.key: source.plan_digest(target.pool, target.result.benchmark)
                for source in inputs.sources(compiler)
                for target in targets
                if target.result.kernel in source.kernels
            }
        return {}  # The commit's manifest is missing or cannot be read.
