"""The release's own manifests, its shipped suite and its starter, still give the plans that the release gave them.

The digests are those of each kernel's first case on an imaginary pool. They follow the pinned glslc.
"""

import json
import shutil
from pathlib import Path

from vkfarm.git.tree import FolderTree
from vkfarm.manifest.load import read_suite
from vkfarm.model.device import Pool
from vkfarm.shaders.compiler import Compiler
from vkfarm.sources.suite.planner import SuitePlanner

DATA = Path(__file__).parent / "data"


def test_the_releases_manifests_give_the_same_plans(tmp_path):
    shutil.unpack_archive(DATA / "suites.tar.gz", tmp_path)
    stored = json.loads((DATA / "plans.json").read_bytes())
    pool = Pool.model_validate(stored["pool"])
    with Compiler() as compiler:
        for entry in stored["plans"]:
            planner = SuitePlanner(read_suite(FolderTree(tmp_path / entry["folder"])), compiler)
            case = planner.kernel(entry["kernel"]).cases[0]
            assert planner.plan(entry["kernel"], entry["variant"], case, pool).digest == entry["digest"], entry
