"""A kernel's `tune` tables span the space of configurations that a tuning may try."""

import itertools
import math
import random
from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping, Sequence

from vkfarm.errors import InputError, UnsupportedError
from vkfarm.manifest.recipes import case_name
from vkfarm.manifest.schema import Tune
from vkfarm.model.device import Pool
from vkfarm.model.plan import Scalar
from vkfarm.sources.suite.planner import CompiledPlan, SuitePlanner
from vkfarm.tuning.study import Choice

MOST_EXAMINED = 100_000
MOST_ALLOWED = 20_000
"""A space with more combinations than the first, or more configurations than the second, is sampled."""


class Grid:
    """A grid holds the combinations of one `tune` table, without the parameters that are `fixed`."""

    def __init__(self, table: Tune, variant: str, fixed: Collection[str]) -> None:
        self.variant = variant
        self.parameters = {
            name: list(dict.fromkeys(values)) for name, values in table.parameters.items() if name not in fixed
        }
        self.constraints = table.constraints
        self.size = math.prod(map(len, self.parameters.values()))

    def choice_at(self, place: int) -> Choice:
        configuration = {}
        for name, values in self.parameters.items():
            place, index = divmod(place, len(values))
            configuration[name] = values[index]
        return Choice(variant=self.variant, configuration=configuration)


class Grids(ABC):
    """Several grids lie end to end, so that one number names any of their combinations."""

    def __init__(self, grids: Sequence[Grid], most_allowed: int) -> None:
        self.grids = grids
        self._most_allowed = most_allowed

    @abstractmethod
    def allows(self, grid: Grid, choice: Choice) -> bool:
        """Return whether the search may try the choice."""

    def locate(self, place: int) -> tuple[Grid, Choice]:
        for grid in self.grids:
            if place < grid.size:
                return grid, grid.choice_at(place)
            place -= grid.size
        raise IndexError(place)

    def choice_at(self, place: int) -> Choice:
        return self.locate(place)[1]

    def candidates(self) -> tuple[tuple[int, ...], bool]:
        """Return the places of the choices to search among, and whether they are only a (fixed) sample."""
        rng, start, sampled = random.Random(0), 0, False
        examined, allowed = MOST_EXAMINED // len(self.grids), self._most_allowed // len(self.grids)
        found: list[int] = []
        for grid in self.grids:
            if grid.size <= examined:
                places = rng.sample(range(grid.size), grid.size)
            else:
                places = list(dict.fromkeys(rng.randrange(grid.size) for _ in range(examined)))
            passing = (start + place for place in places if self.allows(grid, grid.choice_at(place)))
            own = sorted(itertools.islice(passing, allowed))
            sampled |= grid.size > examined or len(own) == allowed < grid.size
            found += own
            start += grid.size
        return tuple(found), sampled


class Space(Grids):
    """A space holds the choices of one kernel for one case and pool: of the named variants, or else of all."""

    def __init__(
        self, planner: SuitePlanner, kernel: str, case: Mapping[str, Scalar], pool: Pool, variants: Collection[str] = ()
    ) -> None:
        if not (tables := planner.kernel(kernel).tune_tables):
            raise InputError(f"{planner.suite.name}: kernels.{kernel} has no `tune` table")
        kernel_case, grids = planner.kernel_case(kernel, case, pool), []
        for table in tables:
            instance = kernel_case.instance(table.variant) if table.variant else kernel_case.default()
            if instance and instance.serves and (not variants or instance.variant in variants):
                grids.append(Grid(table, instance.variant, case))
        if not grids:
            raise UnsupportedError(f"the variant to tune does not serve {case_name(case)} on {pool.label}")
        super().__init__(grids, MOST_ALLOWED)
        self._planner, self._kernel, self._case, self._pool = planner, kernel, case, pool

    def allows(self, grid: Grid, choice: Choice) -> bool:
        """Return whether the choice meets its table's constraints and its variant's `when`."""
        kernel_case = self._planner.kernel_case(self._kernel, self._case, self._pool, choice.configuration)
        instance = kernel_case.instance(choice.variant)
        with instance.located():
            return instance.serves and all(
                instance.scope.value(constraint, "tune.constraints") for constraint in grid.constraints
            )

    def plan(self, choice: Choice) -> CompiledPlan:
        """Return the choice's plan, or raise BenchmarkError if it does not build or fit the device."""
        return self._planner.plan(self._kernel, choice.variant, self._case, self._pool, choice.configuration)
