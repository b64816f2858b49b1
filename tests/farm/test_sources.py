"""A source of benchmarks that planning has never heard of gets its jobs planned, stored and counted."""

from typing import Literal

import pytest

from tests.fixtures.store import device, result
from tests.suite.support import EDITED, GEMM, POOL, gemm, write
from vkfarm.errors import InputError
from vkfarm.git.tree import FolderTree
from vkfarm.model.benchmark import BenchmarkName
from vkfarm.model.job import Job
from vkfarm.model.repo import Repo
from vkfarm.model.run import Request, Selection
from vkfarm.planning.inputs import RunInputs
from vkfarm.planning.prepare import prepare
from vkfarm.sources.base import BenchmarkSource, SourcePlan, Work
from vkfarm.store import reports, repos, runs
from vkfarm.store.fleet import inventory
from vkfarm_coordinator.scheduler.planner import queue
from vkfarm_coordinator.scheduler.turns import PATIENCE


class ToyJob(Job):
    kind: Literal["toy"] = "toy"

    @property
    def kernels(self):
        return {"toy"}


class ToySource(BenchmarkSource):
    noun, title, kernels = "toy", "the toys", ("toy",)

    def benchmarks(self):
        yield from (BenchmarkName.of("toy", case=case) for case in ("top", "ball"))

    def plan(self, request):
        work = Work([ToyJob()], [result("unchanged", "toy/default/ball")])
        return SourcePlan({pool.key: work for pool in request.pools}, notes=["Toys ran."], covered={"toy.c"})

    def plan_digest(self, pool, benchmark):
        return ""


@pytest.fixture
def plan(tmp_path):
    def planned(base, head, *only):
        sides = (FolderTree(write(tmp_path / name, files)) for name, files in (("base", base), ("head", head)))
        inputs = RunInputs(*sides, changed=["toy.c", "other.c"], extra_sources=[ToySource()])
        return prepare(inputs, [POOL], Selection(only=only))

    return planned


def test_its_jobs_are_queued_beside_a_suites_and_share_the_error_rate(plan, database):
    watching = {"vkfarm.toml": 'watch = ["*.c"]\n' + GEMM["vkfarm.toml"]}
    both = plan(GEMM | watching, gemm(shader=EDITED) | watching)
    assert (both.notes, both.uncovered) == (["Toys ran."], ["other.c"])
    with database.transaction() as connection:
        repos.add(connection, Repo(name="r", url="/r", main_branch="main"))
        inventory.register(connection, device(POOL), PATIENCE)
        runs.create(connection, Request(commit="main"))
        run = runs.take_due(connection, ["compare"])
        queue(connection, run, both, [(POOL, 1)])
        payloads = [row["payload"] for row in connection.execute("SELECT payload FROM jobs ORDER BY id")]
        [pool] = reports.report(connection, run.id).pools
    assert [(payload["kind"], payload["comparisons"]) for payload in payloads] == [("shader", 3), ("toy", 3)]
    assert (pool.expected, [settled.benchmark for settled in pool.results]) == (4, ["toy/default/ball"])


def test_it_needs_no_manifest_and_its_names_are_checked(plan):
    assert plan({}, {}, "toy").work[POOL.key].jobs == [ToyJob()]
    with pytest.raises(InputError, match="matches no benchmark of the toys; did you mean 'toy'"):
        plan({}, {}, "toi")
    with pytest.raises(InputError, match="the kernel toy has the name of a toy"):
        plan({}, gemm("kernels.gemm", "kernels.toy"))
