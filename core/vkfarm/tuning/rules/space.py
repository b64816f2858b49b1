"""A rule chooses among the same configurations for every case, by features of the case and within guards."""

import ast
import copy
import itertools
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress

from vkfarm.errors import BenchmarkError, InputError
from vkfarm.manifest.expressions import parse
from vkfarm.manifest.schema import Computed
from vkfarm.model.benchmark import DEFAULT
from vkfarm.model.device import Pool
from vkfarm.model.plan import Scalar
from vkfarm.sources.suite.kernel_case import Instance
from vkfarm.sources.suite.planner import SuitePlanner
from vkfarm.tuning.space import Grid, Grids
from vkfarm.tuning.study import Choice

Case = Mapping[str, Scalar]

MOST_ALLOWED = 5000
MOST_MULTIPLIED = 4
"""Without `rule.features`, the products of up to so many numbers that differ between cases are features too."""


class RuleSpace(Grids):
    """A constraint that reads the case becomes a guard: a part of the `when` of the override that it constrains."""

    def __init__(self, planner: SuitePlanner, kernel: str, variant: str, cases: Sequence[Case], pool: Pool) -> None:
        self._planner, self._kernel, self._variant, self._pool = planner, kernel, variant, pool
        self._table = planner.kernel(kernel)
        self._cases = cases
        self._all_cases = self._table.all_cases  # An override's `when` is evaluated for them all.
        self._case_names = dict.fromkeys(name for case in self._all_cases for name in case)
        self._instances: dict[tuple[int, str], Instance] = {}
        grids = [
            Grid(table, table.variant or variant, self._case_names)
            for table in self._table.tune_tables
            if variant == DEFAULT or table.variant in (None, variant)
        ]
        super().__init__(grids, MOST_ALLOWED)
        self._constraints = {grid: self._sorted_constraints(grid) for grid in grids}

    def allows(self, grid: Grid, choice: Choice) -> bool:
        """Return whether the choice meets the constraints that are the same for every case."""
        instance = self._instance(self._cases[0], choice.variant)
        scope = instance.scope_with(choice.configuration)
        with instance.located():
            return all(scope.value(constraint, "tune.constraints") for constraint in self._constraints[grid][0])

    def guards(self, place: int) -> tuple[str, ...]:
        """Return the conditions that a case must meet for the choice at this place."""
        grid, choice = self.locate(place)
        formulas = self._formulas(grid)
        return tuple(
            _filled_in(constraint, choice.configuration, formulas) for constraint in self._constraints[grid][1]
        )

    def holds(self, case: Case, variant: str, guards: Sequence[str]) -> bool:
        instance = self._instance(case, variant)
        with instance.located():
            return all(instance.scope_with({}).value(guard, "tune.constraints") for guard in guards)

    def features(self) -> dict[str, list[Scalar]]:
        """Return each feature's value for each case."""
        features = self._table.rule.features or self._default_features()
        return {feature: [self._value(case, self._variant, feature) for case in self._cases] for feature in features}

    def _value(self, case: Case, variant: str, expression: str) -> Scalar:
        """Return an expression's value for a case under the manifest as it is."""
        instance = self._instance(case, variant)
        with instance.located():
            return instance.scope.value(expression, "rule.features")

    def _default_features(self) -> list[str]:
        """Return the names that cases set and that have a value in all of them, and the products of a few."""
        names, numbers = [], []
        for name in self._case_names:
            with suppress(BenchmarkError, InputError):
                values = {self._value(case, self._variant, name) for case in self._all_cases}
                names.append(name)
                if len(values) > 1 and not any(isinstance(value, str | bool) for value in values):
                    numbers.append(name)
        sizes = range(2, len(numbers) + 1) if len(numbers) <= MOST_MULTIPLIED else [len(numbers)]
        return [*names, *(" * ".join(factors) for size in sizes for factors in itertools.combinations(numbers, size))]

    def _instance(self, case: Case, variant: str) -> Instance:
        if (key := (id(case), variant)) not in self._instances:
            kernel_case = self._planner.kernel_case(self._kernel, case, self._pool)
            chosen = kernel_case.default() if variant == DEFAULT else kernel_case.instance(variant)
            self._instances[key] = chosen or kernel_case.instance(next(iter(kernel_case.variants)))
        return self._instances[key]

    def _formulas(self, grid: Grid) -> dict[str, str]:
        instance = self._instance(self._cases[0], grid.variant)
        formulas = {name: define.value for name, define in instance.defines.items() if isinstance(define, Computed)}
        return {name: str(formula) for name, formula in (formulas | instance.recipe.values).items()}

    def _sorted_constraints(self, grid: Grid) -> tuple[list[str], list[str]]:
        """Return the grid's constraints and its variant's `when`: those that all cases share, and the others."""
        instance, formulas = self._instance(self._cases[0], grid.variant), self._formulas(grid)
        overridden = {
            name for override in instance.resolved.overrides for name in override.parameters | override.defines
        }
        varying = (overridden - grid.parameters.keys()) | self._case_names.keys()
        own = [] if grid.variant == DEFAULT or instance.recipe.when is True else [str(instance.recipe.when)]
        constraints = [*own, *grid.constraints]
        guards = [constraint for constraint in constraints if _reads(constraint, varying, formulas)]
        return [constraint for constraint in constraints if constraint not in guards], guards


def _reads(expression: str, names: Collection[str], formulas: Mapping[str, str]) -> bool:
    """Return whether an expression reads any of the names, by itself or through values."""
    seen: set[str] = set()
    pending = set(parse(expression).names)
    while pending := pending - seen:
        seen.add(name := pending.pop())
        pending |= parse(formulas[name]).names if name in formulas else set()
    return not seen.isdisjoint(names)


def _filled_in(expression: str, configuration: Case, formulas: Mapping[str, str]) -> str:
    """Return the expression with the configuration's values, spelling out each named value that depends on them."""

    class Filler(ast.NodeTransformer):
        def visit_Name(self, node: ast.Name) -> ast.expr:
            if node.id in configuration:
                return parse(repr(configuration[node.id])).node
            if node.id in formulas and _reads(formulas[node.id], configuration, formulas):
                others = {name: formula for name, formula in formulas.items() if name != node.id}
                return parse(_filled_in(formulas[node.id], configuration, others)).node
            return node

    node = Filler().visit(copy.deepcopy(parse(expression).node))
    return f"({ast.unparse(node)})" if isinstance(node, ast.IfExp) else ast.unparse(node)
