"""Small suites to tune and to bisect."""

import re

from tests.fixtures.history import SPIN_MANIFEST, SPIN_SHADER, spin

SHORT_SPIN = SPIN_MANIFEST.replace('["200"]', '["40"]') + "software_threshold = 0.4\n"

# WORK sets the cost. A FLAW of 1 is wrong and quickest of all, and one of 2 asks for more groups than any device has.
TUNABLE_SHADER = SPIN_SHADER.replace("COST", "FLAW == 1 ? 0 : WORK").replace("2.0 * x", "(FLAW == 1 ? 3.0 : 2.0) * x")
TUNABLE_MANIFEST = (
    SHORT_SPIN.replace('"N // 64"', '"N // 64 if FLAW < 2 else 2 ** 31"')
    + """defines = { WORK = 16, FLAW = 0 }

[kernels.spin.tune]
parameters = { WORK = [1, 16, 20], FLAW = [0, 1, 2] }
constraints = ["FLAW == 0 or WORK == 1"]
"""
)
TUNABLE = {"vkfarm.toml": TUNABLE_MANIFEST, "spin.comp": TUNABLE_SHADER}

# One build serves all configurations, so that a large space is quick to plan.
GRID_SHADER = SPIN_SHADER.replace("COST", "A + B + C").replace(
    "void main",
    "".join(f"layout(constant_id = {at}) const uint {name} = 1;\n" for at, name in enumerate("ABC")) + "void main",
)
GRID_KERNEL = SPIN_MANIFEST + 'parameters = { A = 1, B = 1, C = 1 }\nspec_constants = ["A", "B", "C"]\n'
GRID_TUNE = "tune.parameters = { A = [1, 2, 3, 4, 5, 6, 7, 8], B = [1, 2, 3, 4, 5, 6, 7, 8] }\n"


def short_spin(cost):
    return {**spin(cost), "vkfarm.toml": SHORT_SPIN}


def grid(kernel=GRID_KERNEL, tune=GRID_TUNE):
    return {"vkfarm.toml": kernel + tune, "spin.comp": GRID_SHADER}


def constants(plan):
    return tuple(int.from_bytes(bytes.fromhex(value), "little") for _, value in plan.passes[0].spec_constants)


def bowl(plan):
    """A made-up time, which is least at A = 6 and B = 3."""
    a, b, _ = constants(plan)
    return 100.0 + 4 * (a - 6) ** 2 + 4 * (b - 3) ** 2


def costing(cost):
    """The grid's suite with a cost of its own, which `constants` reads back."""
    return grid(GRID_KERNEL.replace("A = 1", f"A = {cost}"), "")


def sized(sizes, more=""):
    """Return the grid's kernel with a case for each size, where C carries the size so that a cost can read it."""
    cases = ", ".join(f"{{ N = {size} }}" for size in sizes)
    kernel = re.sub(r"(?m)^cases = .*$", f"cases = [{cases}]", GRID_KERNEL)
    return kernel.replace(", C = 1 }", " }").replace('"C"]', '"N"]') + more


def two_bowls(plan):
    """A made-up time, which is least at A = 2 and B = 7 below a size of 1000, and at A = 6 and B = 3 above it."""
    a, b, size = constants(plan)
    best_a, best_b = (2, 7) if size < 1000 else (6, 3)
    return size * (1 + 0.1 * (a - best_a) ** 2 + 0.1 * (b - best_b) ** 2)
