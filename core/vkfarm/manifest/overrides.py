"""Overrides as text to paste at the end of a manifest."""

import json
import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

from vkfarm.model import limits
from vkfarm.model.device import Pool

Keys = dict[str, Any]
"""An override without its `when`: `variant`, `parameters` and `defines`."""


class _Inexpressible(Exception):
    """No condition picks out just these devices or cases."""


def everywhere(kernel: str, variant: str) -> str:
    return _override(kernel, f"variant = {_toml(variant)}")


def overrides(kernel: str, wanted: Mapping[str, Mapping[str, Keys]], pools: Sequence[Pool]) -> str:
    """`wanted` has the keys by pool and case; other pools, and cases without keys, stay as they are.

    The text is empty where no override could do just that.
    """
    takers: dict[tuple[str, str], list[Pool]] = defaultdict(list)
    try:
        for pool in pools:
            by_case = wanted.get(pool.key, {})
            cases: dict[str, set[str]] = defaultdict(set)
            for case, keys in by_case.items():
                cases[_lines(keys)].add(case)
            for lines in sorted(filter(None, cases)):
                takers[lines, _case_condition(cases[lines], set(by_case))].append(pool)
        conditions = [(lines, _both(_pool_condition(some, pools), cases)) for (lines, cases), some in takers.items()]
    except _Inexpressible:
        return ""
    return "\n\n".join(_override(kernel, f"when = {_toml(when)}\n{lines}") for lines, when in conditions)


def inline(text: str) -> str:
    """The same overrides as entries of `overrides = [...]`, to which TOML lets no table be added."""
    entries = (", ".join(override.split("\n")[1:]) for override in text.split("\n\n"))
    return "\n".join(f"{{ {entry} }}," for entry in entries)


def _override(kernel: str, lines: str) -> str:
    return f"[[kernels.{_key(kernel)}.overrides]]\n{lines}"


def _lines(keys: Keys) -> str:
    return "\n".join(f"{name} = {_toml(keys[name])}" for name in ("variant", "parameters", "defines") if name in keys)


def _key(name: str) -> str:
    return name if re.fullmatch(r"[A-Za-z0-9_-]+", name) else _toml(name)


def _toml(value: Any) -> str:
    if isinstance(value, dict):
        return "{ " + ", ".join(f"{_key(name)} = {_toml(each)}" for name, each in sorted(value.items())) + " }"
    text = json.dumps(value, ensure_ascii=False)
    return "".join(each if each.isprintable() else f"\\U{ord(each):08x}" for each in text)


def _both(pools: str, cases: str) -> str:
    condition = " and ".join(f"({part})" if " or " in part else part for part in (pools, cases)) if cases else pools
    if len(condition) > limits.EXPRESSION_CHARACTERS:
        raise _Inexpressible
    return condition


def _pool_condition(chosen: Sequence[Pool], pools: Sequence[Pool]) -> str:
    others = [pool for pool in pools if pool not in chosen]
    vendors: dict[str, None] = {}
    devices: dict[str, None] = {}
    for pool in chosen:
        if not pool.software and all(other.vendor != pool.vendor for other in others):
            vendors[pool.vendor] = None
        else:
            devices[_device_condition(pool, others)] = None
    by_vendor = [f"vendor in {tuple(vendors)!r}"] if len(vendors) > 1 else [f"vendor == {each!r}" for each in vendors]
    return " or ".join([*by_vendor, *devices])


def _device_condition(pool: Pool, others: Sequence[Pool]) -> str:
    def traits(each: Pool) -> dict[str, object]:
        return {"device": each.name, "driver": each.driver, "subgroup_size": each.capabilities.subgroup_size}

    terms: list[str] = []
    for name, value in traits(pool).items():
        alike = [other for other in others if traits(other)[name] == value]
        if not terms or len(alike) < len(others):
            terms.append(f"{name} == {value!r}")
        if not (others := alike):
            return " and ".join(terms)
    raise _Inexpressible


def _case_condition(chosen: set[str], cases: set[str]) -> str:
    """It names only keys that all cases have, since it is evaluated for each."""
    if chosen == cases:
        return ""
    values = {case: dict(part.partition("=")[::2] for part in case.split(",")) for case in sorted(cases)}
    first, *rest = values.values()
    keys = [key for key in first if all(key in each for each in rest) and any(each[key] != first[key] for each in rest)]
    terms = {case: " and ".join(f"{key} == {_literal(each[key])}" for key in keys) for case, each in values.items()}
    if {terms[case] for case in chosen} & {terms[case] for case in cases - chosen}:
        raise _Inexpressible
    return " or ".join(sorted({terms[case] for case in chosen}))


def _literal(text: str) -> str:
    """A value of a case's name, as an expression spells it."""
    if text in ("true", "false"):
        return text.capitalize()
    return text if re.fullmatch(r"-?(0|[1-9]\d*)(\.\d+)?(e[-+]\d+)?", text) else repr(text)
