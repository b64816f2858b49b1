"""The plans that benchmarks have at a commit. They tell, without a device, which commits need no comparison."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from vkfarm.bisection.bisection import Target
from vkfarm.errors import InputError
from vkfarm.git.repository import Repository
from vkfarm.git.snapshot import Snapshot
from vkfarm.git.tree import GitTree
from vkfarm.manifest.load import read_suite
from vkfarm.manifest.recipes import case_name, cases
from vkfarm.model.benchmark import DEFAULT
from vkfarm.model.faults import Fault
from vkfarm.shaders.compiler import Compiler
from vkfarm.sources.harness.schema import Harness
from vkfarm.sources.suite.planner import SuitePlanner


class Identities:
    """Each commit is planned when it is first asked about, for all the trails at once."""

    def __init__(self, repository: Path, suite: str) -> None:
        self._repository, self._suite = repository, suite
        self._known: dict[tuple[str, str], str] = {}

    def of(
        self, commit: str, trails: Sequence[Target], outside: Path | None, harnesses: Mapping[str, Harness]
    ) -> dict[str, str]:
        """By the trail's key: its plan's digest, which is empty where the commit has no such plan.

        A harness's row goes by the files that trigger the harness.
        """
        if unknown := [each for each in trails if (commit, each.key) not in self._known]:
            found = self._plan(commit, [each for each in unknown if each.whole.kernel not in harnesses], outside)
            source = Snapshot(Repository(self._repository), commit, trusted=False)
            for name in harnesses.keys() & {each.whole.kernel for each in unknown}:
                files = source.digest(harnesses[name].paths)
                found |= {each.key: files for each in unknown if each.whole.kernel == name}
            self._known |= {(commit, each.key): found.get(each.key, "") for each in unknown}
        return {each.key: self._known[commit, each.key] for each in trails}

    def _plan(self, commit: str, trails: Sequence[Target], outside: Path | None) -> dict[str, str]:
        found: dict[str, str] = {}
        if not trails:
            return found
        with GitTree(self._repository, commit) as tree, Compiler() as compiler, suppress(InputError):
            planner = SuitePlanner(read_suite(tree, self._suite, outside), compiler)
            for trail in trails:
                with suppress(Fault, InputError):
                    found[trail.key] = _digest(planner, trail)
        return found


def _digest(planner: SuitePlanner, trail: Target) -> str:
    whole = trail.whole
    for case in cases(planner.kernel(whole.kernel), trail.pool.software):
        if case_name(case) == whole.case:
            problem = planner.problem(whole.kernel, case, trail.pool)
            if whole.variant != DEFAULT and whole.variant not in problem.ways:
                break
            draft = problem.default() if whole.variant == DEFAULT else problem.draft(whole.variant)
            if draft and draft.serves:
                planner.start(draft)
                return planner.finish(draft, draft.layout).digest
    return ""
