"""A kernel's `tune` table spans the space of configurations that a tuning may try."""

import itertools
import math
import random
from collections.abc import Mapping

from vkfarm.errors import InputError, UnsupportedError
from vkfarm.manifest.recipes import case_name
from vkfarm.model.device import Pool
from vkfarm.model.plan import Scalar
from vkfarm.sources.suite.planner import CompiledPlan, SuitePlanner
from vkfarm.tuning.study import Configuration

MOST_EXAMINED = 100_000
MOST_ALLOWED = 20_000
"""A space with more combinations than the first, or more configurations than the second, is sampled."""


class Space:
    """The configurations of one kernel for one case and pool."""

    def __init__(self, planner: SuitePlanner, kernel: str, case: Mapping[str, Scalar], pool: Pool) -> None:
        table = planner.kernel(kernel).tune
        if table is None:
            raise InputError(f"{planner.suite.name}: kernels.{kernel} has no `tune` table")
        kernel_case = planner.kernel_case(kernel, case, pool)
        instance = kernel_case.instance(table.variant) if table.variant else kernel_case.default()
        if not instance or not instance.serves:
            raise UnsupportedError(f"the variant to tune does not serve {case_name(case)} on {pool.label}")
        self.variant = instance.variant
        """The variant to tune, which is empty for a kernel that names no variants."""
        self.parameters = {
            name: list(dict.fromkeys(values)) for name, values in table.parameters.items() if name not in case
        }
        """The values to try for each parameter that the case leaves open."""
        self._constraints = table.constraints
        self._planner, self._kernel, self._case, self._pool = planner, kernel, case, pool

    @property
    def size(self) -> int:
        """Return the number of configurations before the constraints."""
        return math.prod(map(len, self.parameters.values()))

    def allows(self, configuration: Configuration) -> bool:
        """Return whether the configuration meets the constraints and the variant's `when`."""
        instance = self._planner.kernel_case(self._kernel, self._case, self._pool, configuration).instance(self.variant)
        with instance.located():
            return instance.serves and all(
                instance.scope.value(constraint, "tune.constraints") for constraint in self._constraints
            )

    def configuration_at(self, place: int) -> Configuration:
        """Return the configuration at this place among all combinations."""
        configuration = {}
        for name, values in self.parameters.items():
            place, index = divmod(place, len(values))
            configuration[name] = values[index]
        return configuration

    def candidates(self) -> tuple[tuple[int, ...], bool]:
        """Return the places of the configurations to choose from, and whether they are only a (fixed) sample."""
        rng = random.Random(0)
        if self.size <= MOST_EXAMINED:
            places = rng.sample(range(self.size), self.size)
        else:
            places = list(dict.fromkeys(rng.randrange(self.size) for _ in range(MOST_EXAMINED)))
        passing = (place for place in places if self.allows(self.configuration_at(place)))
        found = tuple(sorted(itertools.islice(passing, MOST_ALLOWED)))
        return found, self.size > MOST_EXAMINED or len(found) == MOST_ALLOWED < self.size

    def plan(self, configuration: Configuration) -> CompiledPlan:
        """Return the configuration's plan, or raise BenchmarkError if it does not build or fit the device."""
        return self._planner.plan(self._kernel, self.variant, self._case, self._pool, configuration)
