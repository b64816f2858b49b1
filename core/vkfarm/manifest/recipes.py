"""A variant's keys are merged with its kernel's here, and a pass's with its variant's."""

from collections.abc import Mapping
from typing import TypeVar, cast

from vkfarm.manifest.schema import Case, DispatchTable, Kernel, Manifest, PassTable, Recipe
from vkfarm.model.plan import Scalar

ONLY_VARIANT = ""
"""This name stands for the single variant of a kernel that names none."""

_MERGED_BY_KEY = ("defines", "parameters", "values", "push_constants", "spec_constants")
_Merged = TypeVar("_Merged", bound=DispatchTable)


def _combined(result: type[_Merged], under: DispatchTable, over: DispatchTable) -> _Merged:
    keys = {key: value for key, value in vars(under).items() if key in result.model_fields}
    if over.shader or over.spirv:
        keys |= {"shader": None, "spirv": None}
    if over.groups or over.indirect:
        keys |= {"groups": None, "indirect": None}
    for key in over.model_fields_set & result.model_fields.keys():
        value = getattr(over, key)
        by_key = key in _MERGED_BY_KEY and isinstance(value, dict) and isinstance(keys[key], dict)
        keys[key] = keys[key] | value if by_key else value
    return cast(_Merged, result.model_construct(**keys))


def recipes(kernel: Kernel) -> dict[str, Recipe]:
    """Return each variant with all its keys, and at least one pass."""
    merged = {name: _combined(Recipe, kernel, variant) for name, variant in kernel.variants.items()}
    return {
        name: recipe.model_copy(update={"passes": recipe.passes or [PassTable()]})
        for name, recipe in (merged or {ONLY_VARIANT: kernel}).items()
    }


def for_base(manifest: Manifest) -> Manifest:
    """Return the manifest as it applies to base, when it serves both sides."""
    kernels = {name: _combined(Kernel, kernel, kernel.base) for name, kernel in manifest.kernels.items() if kernel.base}
    return manifest.model_copy(update={"kernels": manifest.kernels | kernels}) if kernels else manifest


def shader_paths(manifest: Manifest) -> set[str]:
    """Return the paths of all the shaders and modules that the manifest names."""
    kernels = [*manifest.kernels.values(), *for_base(manifest).kernels.values()]
    passes = (table for kernel in kernels for recipe in recipes(kernel).values() for table in whole_passes(recipe))
    return {table.shader or table.spirv or "" for table in passes}


def whole_passes(recipe: Recipe) -> list[PassTable]:
    """Return each pass with the keys that it inherits from the recipe."""
    return [_combined(PassTable, recipe, own) for own in recipe.passes]


def cases(kernel: Kernel, software: bool) -> list[Case]:
    return kernel.software_cases if software and kernel.software_cases is not None else kernel.cases


def as_text(value: Scalar) -> str:
    """Return a value as TOML and GLSL spell it."""
    return str(value).lower() if isinstance(value, bool) else str(value)


def case_name(case: Mapping[str, Scalar]) -> str:
    return ",".join(f"{name}={as_text(value)}" for name, value in case.items()) or "-"


def case_identity(case: Mapping[str, Scalar]) -> str:
    """Return a name of the case that is the same for any order of its keys."""
    return case_name(dict(sorted(case.items())))
