"""A kernel's `tune` table: the configurations that a search may try."""

import itertools
import math
from collections.abc import Iterator, Mapping

from vkfarm.errors import InputError
from vkfarm.manifest.recipes import case_name
from vkfarm.model.device import Pool
from vkfarm.model.faults import Unsupported
from vkfarm.model.plan import Scalar
from vkfarm.sources.suite.planner import Planned, SuitePlanner

Configuration = Mapping[str, Scalar]


class Space:
    """The configurations of one kernel for one case and pool."""

    def __init__(self, planner: SuitePlanner, kernel: str, case: Mapping[str, Scalar], pool: Pool) -> None:
        table = planner.kernel(kernel).tune
        if table is None:
            raise InputError(f"{planner.suite.name}: kernels.{kernel} has no `tune` table")
        problem = planner.problem(kernel, case, pool)
        draft = problem.draft(table.variant) if table.variant else problem.default()
        if not draft or not draft.serves:
            raise Unsupported(f"the variant to tune does not serve {case_name(case)} on {pool.label}")
        self.variant = draft.variant
        """Empty for a kernel that names no variants."""
        self.parameters = {
            name: list(dict.fromkeys(each)) for name, each in table.parameters.items() if name not in case
        }
        """The values to try for each parameter that the case leaves open."""
        self._constraints = table.constraints
        self._planner, self._kernel, self._case, self._pool = planner, kernel, case, pool

    @property
    def size(self) -> int:
        """The number of configurations before the constraints."""
        return math.prod(map(len, self.parameters.values()))

    def allows(self, configuration: Configuration) -> bool:
        """Whether it meets the constraints and the variant's `when`."""
        draft = self._planner.problem(self._kernel, self._case, self._pool, configuration).draft(self.variant)
        with draft.located():
            return draft.serves and all(draft.scope.value(each, "tune.constraints") for each in self._constraints)

    def __iter__(self) -> Iterator[Configuration]:
        """The configurations that it allows, made as they are asked for."""
        combinations = itertools.product(*self.parameters.values())
        return filter(self.allows, (dict(zip(self.parameters, values, strict=True)) for values in combinations))

    def plan(self, configuration: Configuration) -> Planned:
        """Raises a Fault for one that does not build or that exceeds the device's limits."""
        return self._planner.plan(self._kernel, self.variant, self._case, self._pool, configuration)
