"""Which studies a tuning has, and which configurations each may try."""

import itertools
import random
from collections.abc import Sequence

from vkfarm.errors import InputError
from vkfarm.manifest.load import Suite
from vkfarm.manifest.overrides import device_condition
from vkfarm.manifest.recipes import case_name, cases
from vkfarm.model.benchmark import DEFAULT, benchmark_filter
from vkfarm.model.device import Pool
from vkfarm.tuning.space import Space
from vkfarm.tuning.study import Configuration, Study
from vkfarm.util.text import listed

MOST_STUDIES = 1000
MOST_EXAMINED = 100_000
MOST_ALLOWED = 20_000
"""A space with more combinations than the first, or more configurations than the second, is sampled."""


def studies(suite: Suite, pools: Sequence[Pool], only: Sequence[str]) -> list[Study]:
    tables = {name: kernel.tune for name, kernel in suite.manifest.kernels.items() if kernel.tune}
    if not tables:
        raise InputError(f"{suite.name}: no kernel has a `tune` table, such as tune.parameters = {{ TILE = [8, 16] }}")
    found, used = [], set()
    for pool, (name, table) in itertools.product(pools, tables.items()):
        for case in cases(suite.manifest.kernels[name], pool.software):
            benchmarks = [f"{name}/{variant}/{case_name(case)}" for variant in (DEFAULT, table.variant or DEFAULT)]
            globs = {glob for glob in only if any(map(benchmark_filter([glob]), benchmarks))}
            used |= globs
            if globs or not only:
                found.append(Study(kernel=name, case=case, pool=pool, where=device_condition(pool, pools)))
    if unused := [glob for glob in only if glob not in used]:
        raise InputError(
            f"--only '{unused[0]}' matches no case that these devices can tune; "
            f"the kernels with a `tune` table are {listed(list(tables), 10)}"
        )
    if len(found) > MOST_STUDIES:
        raise InputError(f"{len(found):,} cases to tune pass the limit of {MOST_STUDIES:,}: choose some with --only")
    return found


def configuration_at(space: Space, place: int) -> Configuration:
    configuration = {}
    for name, values in space.parameters.items():
        place, index = divmod(place, len(values))
        configuration[name] = values[index]
    return configuration


def allowed(space: Space) -> tuple[tuple[int, ...], bool]:
    """The places of the configurations to choose from, and whether they are only a sample. Always the same ones."""
    rng = random.Random(0)
    if space.size <= MOST_EXAMINED:
        places = rng.sample(range(space.size), space.size)
    else:
        places = list(dict.fromkeys(rng.randrange(space.size) for _ in range(MOST_EXAMINED)))
    passing = (place for place in places if space.allows(configuration_at(space, place)))
    found = tuple(sorted(itertools.islice(passing, MOST_ALLOWED)))
    return found, space.size > MOST_EXAMINED or len(found) == MOST_ALLOWED < space.size
