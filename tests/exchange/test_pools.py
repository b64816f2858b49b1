"""The pools of results from outside the farm."""

import pytest

from tests.fixtures.store import answers, pool
from vkfarm.exchange.pools import external_pool, original_pool


@pytest.mark.parametrize(
    ("origin", "number", "system"),
    [("imported", 1, "Linux (imported)"), ("imported", 12, "Linux (imported 12)"), ("recorded", 1, "Linux (recorded)")],
)
def test_a_stored_pool_has_the_released_spelling_and_leads_back(origin, number, system):
    stored = answers(external_pool(answers(pool(), source="local"), origin, number), source=origin)
    assert stored.pool.os == system
    assert original_pool(stored) == pool()
    assert external_pool(stored, origin).os == f"Linux ({origin})"


def test_the_name_of_a_system_does_not_make_a_pool_external():
    own = pool().model_copy(update={"os": "Linux (imported)"})
    assert original_pool(answers(own, source="local")) == own
