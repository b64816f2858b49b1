"""The writer of overrides that advice and tuning share."""

import tomllib

from hypothesis import given, settings
from hypothesis import strategies as st

from tests.fixtures.store import pool
from vkfarm.manifest.overrides import as_list_entry, as_table, device_condition, pools_condition

NAMES = st.text(min_size=1, max_size=8)
SCALARS = st.booleans() | st.integers(-(2**63), 2**63 - 1) | st.floats(allow_nan=False, allow_infinity=False) | NAMES


@settings(max_examples=50, derandomize=True, deadline=None)
@given(NAMES, st.fixed_dictionaries({"when": NAMES, "parameters": st.dictionaries(NAMES, SCALARS, max_size=3)}))
def test_both_forms_read_back_as_they_were_written(kernel, override):
    assert tomllib.loads(as_table(kernel, override)) == {"kernels": {kernel: {"overrides": [override]}}}
    assert tomllib.loads(f"overrides = [{as_list_entry(override)}]") == {"overrides": [override]}


def test_advice_and_tuning_name_a_device_alike():
    old, new, other = pool("AMD", "x", "1.0"), pool("AMD", "x", "2.0"), pool("AMD", "y")
    for pools, expected in (([old, other], "device == 'x'"), ([old, new, other], "device == 'x' and driver == '1.0'")):
        assert device_condition(old, pools) == pools_condition([old], pools) == expected


def test_pools_that_differ_only_in_their_system_cannot_be_told_apart():
    linux = pool("AMD")
    assert pools_condition([linux], [linux, linux.model_copy(update={"os": "Windows"})]) is None
