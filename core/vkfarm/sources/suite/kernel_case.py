"""One kernel on one case and pool: which variants serve it, which is the default, and what their names stand for."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property

from vkfarm.errors import InputError
from vkfarm.manifest.expressions import ExpressionError, Scope
from vkfarm.manifest.load import Suite
from vkfarm.manifest.recipes import ONLY_VARIANT, as_text, case_name, recipes, whole_passes
from vkfarm.manifest.schema import DEFINE_RULE, DEFINE_TEXT, Computed, Define, Kernel, Override, PassTable, Recipe
from vkfarm.manifest.validate import binding_numbers
from vkfarm.model.device import Pool
from vkfarm.model.plan import Scalar
from vkfarm.shaders.modules import Build
from vkfarm.sources.suite.layout import Layout, layout


class ResolvedVariant:
    """A variant with all its keys, which is the same for every case and pool."""

    def __init__(self, recipe: Recipe, overrides: list[Override]) -> None:
        self.recipe = recipe
        self.overrides = overrides
        """Those that can reach it, in order."""
        self.passes = whole_passes(recipe)
        everything = binding_numbers(recipe.buffers)
        self.bindings = [
            everything if step.bindings is None else list(enumerate(step.bindings)) for step in self.passes
        ]


def ways(kernel: Kernel) -> dict[str, ResolvedVariant]:
    return {
        name: ResolvedVariant(
            recipe,
            [
                *(kernel.variants[name].overrides if kernel.variants else ()),
                *(override for override in kernel.overrides if override.variant in (None, name)),
            ],
        )
        for name, recipe in recipes(kernel).items()
    }


@dataclass(frozen=True)
class ResolvedPass:
    table: PassTable
    scope: Scope
    build: Build
    bindings: list[tuple[int, str]]


class Instance:
    """A variant for one case and pool, after its overrides: all that a plan needs but the modules."""

    def __init__(self, problem: "KernelCase", variant: str) -> None:
        self.problem = problem
        self.variant = variant
        self.way = problem.ways[variant]
        self.recipe = self.way.recipe
        self.matched: set[int] = set()
        """The identities of the overrides that apply."""
        self.parameters = self.recipe.parameters
        self.defines = self.recipe.defines
        self.scope = self._scope(self.defines)
        with self.located():
            for override in self.way.overrides:
                if self.scope.value(override.when, "overrides.when"):
                    self.matched.add(id(override))
                    self.parameters = self.parameters | override.parameters
                    self.defines = self.defines | override.defines
                    self.scope = self._scope(self.defines)
            self.serves = bool(self.scope.value(self.recipe.when, "when"))

    @contextmanager
    def located(self) -> Iterator[None]:
        """Adds the file, the kernel and the case to an expression's error."""
        try:
            yield
        except ExpressionError as error:
            problem = self.problem
            which = f"variant {self.variant}, " if self.variant else ""
            place = f"{problem.suite.name}: kernels.{problem.name}"
            raise InputError(f"{place}.{error} ({which}case {case_name(problem.case)})") from None

    @cached_property
    def layout(self) -> Layout:
        with self.located():
            return layout(self.recipe, self.scope)

    @cached_property
    def steps(self) -> list[ResolvedPass]:
        steps = []
        with self.located():
            for own, table, bindings in zip(self.recipe.passes, self.way.passes, self.way.bindings, strict=True):
                defines = self.defines | own.defines
                scope = self._scope(defines) if own.defines else self.scope
                steps.append(ResolvedPass(table, scope, self._build(table, defines, scope), bindings))
        return steps

    def _scope(self, defines: Mapping[str, Define]) -> Scope:
        formulas = {name: define.value for name, define in defines.items() if isinstance(define, Computed)}
        formulas |= self.recipe.values
        numbers: dict[str, Scalar] = {
            name: define for name, define in defines.items() if isinstance(define, int | float) and name not in formulas
        }
        return Scope(numbers | self.parameters | self.problem.given, formulas, self.problem.pool)

    def _build(self, table: PassTable, defines: Mapping[str, Define], scope: Scope) -> Build:
        suite, recipe = self.problem.suite, self.recipe
        if table.spirv:
            return Build(suite.path(table.spirv), ready_made=True)
        macros = sorted(f"-D{name}={_define_text(name, define, scope)}" for name, define in defines.items())
        options = (f"--target-env={recipe.target}", *recipe.flags, *macros)
        return Build(suite.path(table.shader or ""), False, tuple(map(suite.path, recipe.include)), options)


def _define_text(name: str, define: Define, scope: Scope) -> str:
    if isinstance(define, str):
        return define
    # A number goes by its name, so that the shader and the expressions agree when a case or the tuner sets it.
    value = scope.value(define.value if isinstance(define, Computed) else name, f"defines.{name}")
    text = str(int(value)) if isinstance(value, bool) else as_text(value)
    if not DEFINE_TEXT.fullmatch(text):
        raise ExpressionError(f"defines.{name}: {DEFINE_RULE}")
    return text


class KernelCase:
    def __init__(
        self,
        suite: Suite,
        name: str,
        ways: dict[str, ResolvedVariant],
        case: Mapping[str, Scalar],
        pool: Pool,
        parameters: Mapping[str, Scalar],
    ) -> None:
        self.suite = suite
        self.name = name
        self.kernel = suite.manifest.kernels[name]
        self.ways = ways
        self.case = case
        self.pool = pool
        self.given = {**parameters, **case}
        self._drafts: dict[str, Instance] = {}

    def draft(self, variant: str) -> Instance:
        if variant not in self._drafts:
            self._drafts[variant] = Instance(self, variant)
        return self._drafts[variant]

    def default(self) -> Instance | None:
        """The first that serves the case: of the overrides' choices from last to first, `default`, and the variants."""
        for override in reversed(self.kernel.overrides):
            if override.variant and id(override) in (draft := self.draft(override.variant)).matched and draft.serves:
                return draft
        for variant in (self.kernel.default or next(iter(self.ways), ONLY_VARIANT), *self.ways):
            if (draft := self.draft(variant)).serves:
                return draft
        return None

    def threshold(self, variant: str) -> float:
        recipe = self.ways[variant].recipe if variant in self.ways else self.kernel
        if self.pool.software:
            return recipe.software_threshold or self.suite.manifest.software_threshold
        return recipe.threshold or self.suite.manifest.threshold
