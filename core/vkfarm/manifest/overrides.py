"""The one writer of overrides, as text to paste into a manifest. Both advice and tuning use it."""

import json
import re
import tomllib
from collections.abc import Collection, Mapping, Sequence
from typing import Any

from vkfarm.model.benchmark import DEFAULT
from vkfarm.model.device import Pool

OverrideKeys = dict[str, Any]
"""The keys of one override: any of `when`, `variant`, `parameters` and `defines`."""

_KEY_ORDER = ("when", "variant", "parameters", "defines")


def as_table(kernel: str, override: OverrideKeys, variant: str = DEFAULT) -> str:
    """Return an override of the kernel, or of one of its variants, as a table for the end of the manifest."""
    return "\n".join([_header(kernel, variant), *_assignments(override)])


def as_list_entry(override: OverrideKeys) -> str:
    """Return an override as an entry of `overrides = [...]`."""
    return f"{{ {', '.join(_assignments(override))} }},"


def accepts_table(manifest: str, kernel: str, variant: str = DEFAULT) -> bool:
    """Return whether a table may be appended. TOML forbids it when the kernel writes `overrides = [...]`."""
    try:
        tomllib.loads(f"{manifest}\n{_header(kernel, variant)}\n")
    except tomllib.TOMLDecodeError:
        return False
    return True


def kernel_path(kernel: str, variant: str = DEFAULT) -> str:
    """Return the dotted key of a kernel's table, or of one of its variants'."""
    return f"kernels.{_key(kernel)}" + ("" if variant == DEFAULT else f".variants.{_key(variant)}")


def _header(kernel: str, variant: str) -> str:
    return f"[[{kernel_path(kernel, variant)}.overrides]]"


def _assignments(override: OverrideKeys) -> list[str]:
    return [f"{name} = {_value(override[name])}" for name in _KEY_ORDER if name in override]


def _key(name: str) -> str:
    return name if re.fullmatch(r"[A-Za-z0-9_-]+", name) else _value(name)


def _value(value: object) -> str:
    """Write TOML on one line, with what cannot be printed escaped, since the text is shown before it is pasted."""
    if isinstance(value, dict):
        return "{ " + ", ".join(f"{_key(name)} = {_value(item)}" for name, item in value.items()) + " }"
    text = json.dumps(value, ensure_ascii=False)
    return "".join(char if char.isprintable() else f"\\U{ord(char):08x}" for char in text)


def device_condition(pool: Pool, pools: Sequence[Pool]) -> str:
    """Return a `when` for one pool: its device's name, and more only where that tells it from others of `pools`."""
    terms: list[str] = []
    for name, value in _traits(pool).items():
        alike = [other for other in pools if _traits(other)[name] == value]
        if not terms or len(alike) < len(pools):
            terms.append(f"{name} == {value!r}")
        pools = alike
    return " and ".join(terms)


def pools_condition(chosen: Sequence[Pool], pools: Sequence[Pool]) -> str | None:
    """Return a `when` for just these of `pools`, or None if there is none.

    A vendor stands for its GPUs where all of them are chosen. Any other pool is named by `device_condition`.
    """
    others = [pool for pool in pools if pool not in chosen]
    vendors: dict[str, None] = {}
    devices: dict[str, None] = {}
    for pool in chosen:
        if not pool.software and all(other.vendor != pool.vendor for other in others):
            vendors[pool.vendor] = None
        elif _traits(pool) in map(_traits, others):
            return None
        else:
            devices[device_condition(pool, others)] = None
    by_vendor = [f"vendor in {tuple(vendors)!r}"] if len(vendors) > 1 else [f"vendor == {name!r}" for name in vendors]
    return " or ".join([*by_vendor, *devices])


def _traits(pool: Pool) -> dict[str, object]:
    device = pool.capabilities
    return {"device": pool.name, "driver": pool.driver, "subgroup_size": device.subgroup_size, "cores": device.cores}


def cases_condition(chosen: Collection[str], cases: Collection[str]) -> str | None:
    """Return a `when` for just these of the named cases: empty if all are chosen, and None if there is none.

    It names only keys that every case has, since it is evaluated for each of them.
    """
    left_out = set(cases) - set(chosen)
    if not left_out:
        return ""
    values = {case: dict(part.partition("=")[::2] for part in case.split(",")) for case in sorted(cases)}
    first, *rest = values.values()
    shared = [key for key in first if all(key in other for other in rest)]
    varying = [key for key in shared if any(other[key] != first[key] for other in rest)]
    terms = {case: _equalities(values[case], varying) for case in cases}
    wanted = {terms[case] for case in chosen}
    return None if wanted & {terms[case] for case in left_out} else " or ".join(sorted(wanted))


def _equalities(values: Mapping[str, str], keys: Sequence[str]) -> str:
    return " and ".join(f"{key} == {_literal(values[key])}" for key in keys)


def _literal(text: str) -> str:
    """Return a value from a case's name as an expression spells it."""
    if text in ("true", "false"):
        return text.capitalize()
    return text if re.fullmatch(r"-?(0|[1-9]\d*)(\.\d+)?(e[-+]\d+)?", text) else repr(text)


def all_of(*conditions: str) -> str:
    """Return a `when` that holds where all the conditions do. An empty condition always holds."""
    parts = [condition for condition in conditions if condition]
    return " and ".join(f"({part})" if " or " in part and len(parts) > 1 else part for part in parts)
