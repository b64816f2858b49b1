"""The suite's planner compiles an instance's shaders and assembles its plan."""

import math
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property

from vkfarm.errors import BenchmarkError, InputError, NotFoundError, UnsupportedError
from vkfarm.manifest.load import Suite
from vkfarm.manifest.recipes import case_name
from vkfarm.manifest.schema import Kernel
from vkfarm.model import limits
from vkfarm.model.benchmark import DEFAULT
from vkfarm.model.device import Pool
from vkfarm.model.plan import Location, Pass, Plan, Scalar
from vkfarm.shaders import device_support
from vkfarm.shaders.compiler import Compiler
from vkfarm.shaders.modules import Build, Module, Modules
from vkfarm.sources.suite.interface.bindings import BoundBuffers
from vkfarm.sources.suite.interface.buffers import PlanBuffers
from vkfarm.sources.suite.interface.constants import EncodedBlock, encode_block, spec_values
from vkfarm.sources.suite.kernel_case import Instance, KernelCase, ResolvedPass, ResolvedVariant, resolve_variants
from vkfarm.sources.suite.layout import Layout, amount
from vkfarm.spirv.specialisation import Footprint
from vkfarm.util.text import suggestion


@dataclass(frozen=True)
class CompiledPlan:
    plan: Plan
    modules: dict[str, bytes]
    flops: float | None
    bytes: float | None
    undeclared: dict[str, str]
    """The buffers and specialisation constants that no shader of the plan declares, each with a message."""

    @cached_property
    def digest(self) -> str:
        return self.plan.digest


class SuitePlanner:
    """A planner makes the plans of one revision's suite."""

    def __init__(self, suite: Suite, compiler: Compiler) -> None:
        self.suite = suite
        self._modules = Modules(suite.tree, compiler)
        self._variants: dict[str, dict[str, ResolvedVariant]] = {}
        self._builds: dict[str, set[Build]] = {}
        self._supported: dict[Build, bool] = {}
        """Whether any device could run each build."""
        self.warnings: set[str] = set()
        """These name faults that the plans so far would show on some device, which need not be one of this run's."""

    def kernel(self, name: str) -> Kernel:
        kernels = self.suite.manifest.kernels
        if name not in kernels:
            raise NotFoundError(f"{self.suite.name} has no kernel '{name}'{suggestion(name, kernels)}")
        return kernels[name]

    def kernel_case(
        self, kernel: str, case: Mapping[str, Scalar], pool: Pool, parameters: Mapping[str, Scalar] | None = None
    ) -> KernelCase:
        return KernelCase(self.suite, kernel, self._variants_of(kernel), case, pool, parameters or {})

    def instance(
        self,
        kernel: str,
        variant: str,
        case: Mapping[str, Scalar],
        pool: Pool,
        parameters: Mapping[str, Scalar] | None = None,
    ) -> Instance:
        """Return a benchmark's instance, or raise UnsupportedError if the variant does not serve this case and pool."""
        kernel_case = self.kernel_case(kernel, case, pool, parameters)
        if variant != DEFAULT and variant not in kernel_case.variants:
            raise NotFoundError(f"{kernel} has no variant '{variant}'{suggestion(variant, kernel_case.variants)}")
        instance = kernel_case.default() if variant == DEFAULT else kernel_case.instance(variant)
        if not instance or not instance.serves:
            raise UnsupportedError(f"{kernel}/{variant} does not serve {case_name(case)} on {pool.label}")
        return instance

    def plan(
        self,
        kernel: str,
        variant: str,
        case: Mapping[str, Scalar],
        pool: Pool,
        parameters: Mapping[str, Scalar] | None = None,
    ) -> CompiledPlan:
        """Return a benchmark's plan, or raise BenchmarkError. `parameters` beat the manifest's, not the case's."""
        instance = self.instance(kernel, variant, case, pool, parameters)
        self.start(instance)
        planned = self.finish(instance, instance.layout)
        if planned.undeclared:
            raise BenchmarkError("\n".join(planned.undeclared.values()))
        return planned

    def start(self, instance: Instance) -> None:
        """Begin the instance's builds, so that many can run side by side before the first is needed."""
        for resolved_pass in instance.passes:
            self._builds.setdefault(instance.kernel_case.name, set()).add(resolved_pass.build)
            self._modules.start(resolved_pass.build)

    def finish(self, instance: Instance, layout: Layout, cache: str | None = None) -> CompiledPlan:
        """Return the instance's plan, or raise BenchmarkError. `layout` is its own, or that with base's check."""
        modules = self.modules(instance)
        builds = [resolved_pass.build for resolved_pass in instance.passes]
        try:
            with instance.located():
                planned = _Assembly(instance, layout).planned(modules, cache or instance.recipe.cache)
        except UnsupportedError:
            for build in builds:
                self._supported.setdefault(build, False)
            raise
        self._supported.update(dict.fromkeys(builds, True))
        self.warnings.update(_subgroup_warnings(instance, modules))
        return planned

    def modules(self, instance: Instance) -> list[Module]:
        return [self._modules.get(resolved_pass.build) for resolved_pass in instance.passes]

    def source_digests(self, instance: Instance) -> list[str]:
        """Return, for each pass, a text that changes when the contents of its source files do."""
        return [self._modules.source_digest(resolved_pass.build) for resolved_pass in instance.passes]

    def paths_read(self, kernel: str, built_only: bool) -> set[str]:
        """Return the paths that the kernel's supported builds read; unless `built_only`, also all that it might."""
        builds = [build for build in self._builds.get(kernel, ()) if self._supported.get(build, True)]
        paths = {path for build in builds for path in self._modules.sources.get(build, ())}
        if not built_only:
            for resolved in self._variants_of(kernel).values():
                folders = tuple(map(self.suite.path, resolved.recipe.include))
                for table in resolved.passes:
                    build = Build(self.suite.path(table.spirv or table.shader or ""), bool(table.spirv), folders)
                    with suppress(InputError):  # A file that cannot be read matters only to a build that is made.
                        paths |= self._modules.reachable(build)
        return paths

    def _variants_of(self, kernel: str) -> dict[str, ResolvedVariant]:
        if kernel not in self._variants:
            self._variants[kernel] = resolve_variants(self.kernel(kernel))
        return self._variants[kernel]


def _subgroup_warnings(instance: Instance, modules: list[Module]) -> Iterator[str]:
    for resolved_pass, module in zip(instance.passes, modules, strict=True):
        table = resolved_pass.table
        is_fixed = table.full_subgroups or resolved_pass.scope.integer(table.subgroup_size, "subgroup_size", 0)
        if module.reads_nominal_subgroup_size and not is_fixed:
            yield (
                f"{module.label} reads gl_SubgroupSize, which on Intel is 32 even where only 8 or 16 invocations of "
                "a subgroup run. Set `full_subgroups = true` or `subgroup_size`, here and in your program."
            )


class _Assembly:
    """An assembly gathers one plan, pass by pass. It finds the manifest's errors before what the device lacks."""

    def __init__(self, instance: Instance, layout: Layout) -> None:
        self._instance = instance
        self._layout = layout
        self._device = instance.kernel_case.pool.capabilities
        self._buffers = PlanBuffers(instance.recipe.buffers, layout, names_first=instance.kernel_case.suite.is_external)
        self._required = {*instance.recipe.requires, *(["robustBufferAccess"] if instance.recipe.robust else [])}
        self._undeclared: dict[str, str] = {}

    def planned(self, modules: list[Module], cache: str) -> CompiledPlan:
        recipe, scope = self._instance.recipe, self._instance.scope
        if not any(buffer.role == "output" for buffer in self._layout.buffers):
            raise BenchmarkError("buffers: none has output = true, so nothing could be checked")
        steps = zip(self._instance.passes, modules, strict=True)
        bound = [(step, module, self._buffers.bind(module, step.bindings)) for step, module in steps]
        self._buffers.lay_out()
        passes = [self._pass(*entry) for entry in bound]
        buffers, check = self._buffers.finished()
        enabled = device_support.enable(self._required, (module.needs for module in modules), self._device, recipe.api)
        device_support.check_limits(buffers, passes, self._device)
        plan = Plan(
            buffers=buffers,
            passes=tuple(dispatch for dispatch, _ in passes),
            check=check,
            values=self._layout.values,
            api_version=enabled.api_version,
            features=enabled.features,
            extensions=enabled.extensions,
            cache="cold" if cache == "cold" else "warm",
        )
        return CompiledPlan(
            plan,
            {module.digest: module.code for module in modules},
            amount(recipe.flops, scope, "flops"),
            amount(recipe.bytes, scope, "bytes"),
            {name: message for name, message in self._undeclared.items() if message},
        )

    def _note_undeclared(self, name: str, message: str, module: Module) -> None:
        """Record a name as undeclared if no pass knows it. A ready-made module may have lost what it does not use."""
        if not message or not module.complete or name not in self._undeclared:
            self._undeclared[name] = f"{module.label}: {message}" if message and module.complete else ""

    def _pass(self, resolved_pass: ResolvedPass, module: Module, bound: BoundBuffers) -> tuple[Pass, Footprint]:
        table, scope = resolved_pass.table, resolved_pass.scope
        try:
            self._buffers.fill_blocks(bound, scope)
            push_constants = self._push_constants(resolved_pass, module)
            indirect = self._buffers.grid(table.indirect) if table.indirect else None
            spec_constants = self._spec_constants(resolved_pass, module)
        except BenchmarkError as fault:
            raise BenchmarkError(f"{module.label}: {fault}") from None
        self._note_buffers(bound, module, [indirect, *(place for _, place in push_constants.addresses)])
        footprint = module.footprint(spec_constants)
        if not 0 < math.prod(footprint.local_size) <= limits.INVOCATIONS:
            size = " x ".join(map(str, footprint.local_size))
            raise BenchmarkError(
                f"{module.label}: the local size is {size}; it must hold 1 to {limits.INVOCATIONS} invocations"
            )
        x, y, z, *_ = (*(scope.integer(count, "groups", 1) for count in table.groups or ()), 1, 1, 1)
        subgroup_size = device_support.subgroup_size(
            scope.integer(table.subgroup_size, "subgroup_size", 0), self._device
        )
        self._required.update(["subgroupSizeControl"] if subgroup_size else [])
        self._required.update(["computeFullSubgroups"] if table.full_subgroups else [])
        return Pass(
            spirv=module.digest,
            bindings=self._buffers.bindings(bound),
            groups=(x, y, z),
            spec_constants=spec_constants,
            push_constants=push_constants.content.hex(),
            subgroup_size=subgroup_size,
            full_subgroups=table.full_subgroups,
            timed=table.timed,
            entry=module.entry,
            indirect=indirect,
            addresses=push_constants.addresses,
        ), footprint

    def _note_buffers(self, bound: BoundBuffers, module: Module, places: list[Location | None]) -> None:
        """Note which buffers the shader declares. One that it reaches by an address or as its grid needs no binding."""
        buffers = self._buffers.on_device
        places += [place for name in bound.declared for _, place in buffers[name].addresses]
        reached = {place.buffer for place in places if place}
        for name, buffer in buffers.items():
            if name in bound.declared or buffer.name in reached:
                self._note_undeclared(f"buffer {name}", "", module)
            elif name in bound.undeclared:
                self._note_undeclared(f"buffer {name}", bound.undeclared[name], module)

    def _push_constants(self, resolved_pass: ResolvedPass, module: Module) -> EncodedBlock:
        given = resolved_pass.table.push_constants
        if not module.uses_push_constants and not (given and module.complete):
            return EncodedBlock()
        block = module.interface.push_constants
        return encode_block(block, given, resolved_pass.scope, "push_constants", self._buffers.on_device)

    def _spec_constants(self, resolved_pass: ResolvedPass, module: Module) -> tuple[tuple[int, str], ...]:
        declared = module.interface.spec_constants
        values, unknown = spec_values(
            declared, resolved_pass.table.spec_constants, resolved_pass.scope, "spec_constants"
        )
        for name, message in unknown.items():
            if message and not module.complete and not name.isdigit():
                raise BenchmarkError(f"{message}; a module without names takes them by id")
            self._note_undeclared(f"constant {name}", message, module)
        return values
