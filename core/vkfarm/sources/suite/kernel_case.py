"""A kernel on one case and pool decides which variants serve it, which is the default, and what names stand for."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property

from vkfarm.errors import InputError
from vkfarm.manifest.expressions import ExpressionError, Scope
from vkfarm.manifest.load import Suite
from vkfarm.manifest.recipes import ONLY_VARIANT, as_text, case_name, recipes, whole_passes
from vkfarm.manifest.schema import DEFINE_RULE, DEFINE_TEXT, Computed, Define, Kernel, Override, PassTable, Recipe
from vkfarm.manifest.slots import Slot, kernel_slots, pass_slots
from vkfarm.model.device import Pool
from vkfarm.model.plan import Scalar
from vkfarm.shaders.languages.base import BuildSettings
from vkfarm.shaders.modules import Build
from vkfarm.sources.suite.layout import Layout, layout


class ResolvedVariant:
    """A variant with all its keys, which is the same for every case and pool."""

    def __init__(self, recipe: Recipe, overrides: list[Override]) -> None:
        self.recipe = recipe
        self.overrides = overrides
        """The overrides that can reach it, in order."""
        self.passes = whole_passes(recipe)
        everything = kernel_slots(recipe.buffers)
        self.bindings = [everything if table.bindings is None else pass_slots(table.bindings) for table in self.passes]


def resolve_variants(kernel: Kernel) -> dict[str, ResolvedVariant]:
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
    bindings: list[Slot]


class Instance:
    """A variant for one case and pool, after its overrides: all that a plan needs but the modules."""

    def __init__(self, kernel_case: "KernelCase", variant: str) -> None:
        self.kernel_case = kernel_case
        self.variant = variant
        self.resolved = kernel_case.variants[variant]
        self.recipe = self.resolved.recipe
        self.matched: set[int] = set()
        """The identities of the overrides that apply."""
        self.parameters = self.recipe.parameters
        self.defines = self.recipe.defines
        self.scope = self._scope(self.defines)
        with self.located():
            for override in self.resolved.overrides:
                if self.scope.value(override.when, "overrides.when"):
                    self.matched.add(id(override))
                    self.parameters = self.parameters | override.parameters
                    self.defines = self.defines | override.defines
                    self.scope = self._scope(self.defines)
            self.serves = bool(self.scope.value(self.recipe.when, "when"))

    @contextmanager
    def located(self) -> Iterator[None]:
        """Add the file, the kernel and the case to an expression's error."""
        try:
            yield
        except ExpressionError as error:
            kernel_case = self.kernel_case
            which = f"variant {self.variant}, " if self.variant else ""
            place = f"{kernel_case.suite.name}: kernels.{kernel_case.name}"
            raise InputError(f"{place}.{error} ({which}case {case_name(kernel_case.case)})") from None

    @cached_property
    def layout(self) -> Layout:
        with self.located():
            return layout(self.recipe, self.scope)

    @cached_property
    def passes(self) -> list[ResolvedPass]:
        passes = []
        with self.located():
            for own, table, bindings in zip(
                self.recipe.passes, self.resolved.passes, self.resolved.bindings, strict=True
            ):
                defines = self.defines | own.defines
                scope = self._scope(defines) if own.defines else self.scope
                if scope.value(own.when, "passes.when"):
                    passes.append(ResolvedPass(table, scope, self._build(table, defines, scope), bindings))
            if not any(chosen.table.timed for chosen in passes):
                raise ExpressionError("passes: no timed pass has a `when` that is true")
        return passes

    def scope_with(self, parameters: Mapping[str, Scalar]) -> Scope:
        """Return a fresh scope with these parameters set after the overrides."""
        return self._scope(self.defines, parameters)

    def _scope(self, defines: Mapping[str, Define], parameters: Mapping[str, Scalar] = {}) -> Scope:
        formulas = {name: define.value for name, define in defines.items() if isinstance(define, Computed)}
        formulas |= self.recipe.values
        numbers: dict[str, Scalar] = {
            name: define for name, define in defines.items() if isinstance(define, int | float) and name not in formulas
        }
        return Scope(
            {**numbers, **self.parameters, **parameters, **self.kernel_case.given}, formulas, self.kernel_case.pool
        )

    def _build(self, table: PassTable, defines: Mapping[str, Define], scope: Scope) -> Build:
        suite, recipe = self.kernel_case.suite, self.recipe
        if table.spirv:
            return Build(suite.path(table.spirv), ready_made=True, settings=BuildSettings(entry=table.entry))
        macros = sorted(
            f"{name.replace(' ', '')}={_define_text(name, define, scope)}" for name, define in defines.items()
        )
        settings = BuildSettings(recipe.target, tuple(recipe.flags), tuple(macros), table.entry)
        return Build(suite.path(table.shader or ""), False, tuple(map(suite.path, recipe.include)), settings)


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
        variants: dict[str, ResolvedVariant],
        case: Mapping[str, Scalar],
        pool: Pool,
        parameters: Mapping[str, Scalar],
    ) -> None:
        self.suite = suite
        self.name = name
        self.kernel = suite.manifest.kernels[name]
        self.variants = variants
        self.case = case
        self.pool = pool
        self.given = {**parameters, **case}
        self._instances: dict[str, Instance] = {}

    def instance(self, variant: str) -> Instance:
        if variant not in self._instances:
            self._instances[variant] = Instance(self, variant)
        return self._instances[variant]

    def default(self) -> Instance | None:
        """Return the first instance that serves the case: an override's choice (the last first), `default`, or any."""
        for override in reversed(self.kernel.overrides):
            if (
                override.variant
                and id(override) in (instance := self.instance(override.variant)).matched
                and instance.serves
            ):
                return instance
        for variant in (self.kernel.default or next(iter(self.variants), ONLY_VARIANT), *self.variants):
            if (instance := self.instance(variant)).serves:
                return instance
        return None

    def threshold(self, variant: str) -> float:
        recipe = self.variants[variant].recipe if variant in self.variants else self.kernel
        if self.pool.software:
            return recipe.software_threshold or self.suite.manifest.software_threshold
        return recipe.threshold or self.suite.manifest.threshold
