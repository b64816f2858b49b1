import pytest

from tests.kernels.checking import checking, planning
from tests.suite.support import SuiteFactory
from vkfarm.errors import BenchmarkError
from vkfarm.manifest.load import read_suite


@pytest.fixture
def suites(tmp_path):
    return SuiteFactory(tmp_path)


@pytest.fixture(scope="module")
def fault_of(lavapipe):
    with checking(lavapipe) as fault_of:
        yield fault_of


@pytest.fixture
def check(suites, lavapipe, fault_of):
    """Return a function that checks a suite's kernel `k` on lavapipe, and gives what is wrong or an empty string."""

    def planned(files):
        with planning(read_suite(suites.tree(files))) as planner:
            return planner.plan("k", "default", planner.kernel("k").cases[0], lavapipe.pool)

    def check(files, base=None):
        try:
            return fault_of(planned(files), base and planned(base))
        except BenchmarkError as fault:
            return f"failed: {fault}"

    return check
