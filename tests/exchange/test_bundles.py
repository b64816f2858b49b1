"""From `export --plans` through a machine with nothing but the bundle, and back."""

import pytest

from tests.fixtures.farm import vkfarm
from tests.fixtures.history import SPIN_MANIFEST, SPIN_SHADER
from vkfarm.errors import InputError
from vkfarm.exchange import envelope
from vkfarm.exchange.bundle import Bundle
from vkfarm.model.run import Request, Selection
from vkfarm_cli.local import bundles
from vkfarm_cli.local.workspace import Workspace
from vkfarm_coordinator.scheduler.planner import RunPlanner

# A device with seven cores, which no profile has, needs a build of its own.
MANIFEST = (
    SPIN_MANIFEST
    + """
[[kernels.spin.overrides]]
when = "subgroup_size == 8"
defines = { EIGHT = 1 }

[[kernels.spin.overrides]]
when = "cores == 7"
defines = { SEVEN = 1 }
"""
)


def cost(usual):
    return f"""#if defined(SEVEN)
#define COST {7 * usual}
#elif defined(EIGHT)
#define COST {2 * usual}
#else
#define COST {usual}
#endif
"""


@pytest.fixture
def exported(client, context, history, cli, tmp_path):
    """The farm has no worker, so it knows nothing of the device that will measure."""
    shader = SPIN_SHADER.replace("layout(local", '#include "parts/cost.glsl"\nlayout(local')
    history.commit({"vkfarm.toml": MANIFEST, "spin.comp": shader, "parts/cost.glsl": cost(1), "secret.txt": "private"})
    head = history.commit({"parts/cost.glsl": cost(6)})
    client.call("POST", "/api/repos", {"name": "kernels", "url": str(history.path)})
    run = client.post_run(Request(commit=head))
    assert RunPlanner(context.database, context.mirrors, lambda: None).step()
    assert cli("export", run, "--plans", tmp_path / "bundle.json.gz").status == 0
    return run, Bundle.unseal(envelope.read(tmp_path / "bundle.json.gz"))


def test_a_volunteer_needs_no_server_checkout_or_compiler(exported, cli, client, tmp_path, lavapipe):
    run, bundle = exported
    assert "secret.txt" not in bundle.head.files
    arguments = "bench", "--plans", "bundle.json.gz", "--save", "out.json", "--device", lavapipe.key, "--json"
    outcome = vkfarm(*arguments, cwd=tmp_path, VKFARM_GLSLC=str(tmp_path / "absent"), PYTHONPROFILEIMPORTTIME="1")
    assert (outcome.status, list(outcome.verdicts().values())) == (1, ["slower"])
    assert outcome.json["run"] is None
    assert not {line.rpartition("|")[2].strip() for line in outcome.err.splitlines()} & {"psycopg", "celery", "fastapi"}
    assert cli("import", tmp_path / "out.json").status == 0
    [(pool, result)] = client.report(run).results()
    assert (pool.source, result.change) == ("imported", outcome.json["results"][0]["change"])


def test_a_bundle_gives_the_plans_that_a_checkout_would_or_none(exported, history, lavapipe, monkeypatch, tmp_path):
    _, bundle = exported

    def kind(**capabilities):
        return lavapipe.pool.model_copy(
            update={"capabilities": lavapipe.pool.capabilities.model_copy(update=capabilities)}
        )

    odd = kind(cores=7)
    for pool in (kind(subgroup_size=8), kind(subgroup_size=64), odd):
        theirs = bundles.prepare_for(bundle, [pool])
        ours = Workspace(history.path).prepare(bundle.base.commit, bundle.head.commit, [pool], Selection())
        assert (theirs.work, theirs.modules) == (ours.work, ours.modules)
        assert ["compiled there" in note for note in theirs.notes] == ([True] if pool is odd else [])
    monkeypatch.setenv("VKFARM_GLSLC", str(tmp_path / "absent"))
    work = bundles.prepare_for(bundle, [odd]).work[odd.key]
    assert (work.measurements, [result.verdict for result in work.results]) == ([], ["undecided"])
    assert "no build for this device" in work.results[0].detail
    del bundle.head.files["parts/cost.glsl"]
    with pytest.raises(InputError, match="the bundle lacks parts/cost"):
        bundles.prepare_for(bundle, [odd])


def test_a_run_that_borrowed_its_manifest_is_exported_with_that_manifest(client, context, history, cli, tmp_path):
    history.commit({"spin.comp": SPIN_SHADER})
    history.git("switch", "--quiet", "--create", "topic")
    head = history.commit({"README": "words"})
    history.git("switch", "--quiet", "main")
    history.commit({"vkfarm.toml": SPIN_MANIFEST})
    client.call("POST", "/api/repos", {"name": "kernels", "url": str(history.path)})
    run = client.post_run(Request(commit=head))
    assert RunPlanner(context.database, context.mirrors, lambda: None).step()
    history.commit({"vkfarm.toml": SPIN_MANIFEST.replace("kernels.spin", "kernels.renamed")})
    history.git("merge", "--quiet", "--no-edit", "topic")
    client.call("GET", "/api/sides?commit=main")  # The mirror learns that the branch has moved.

    assert cli("export", run, "--plans", tmp_path / "bundle.json").status == 0

    bundle = Bundle.unseal(envelope.read(tmp_path / "bundle.json"))
    assert {side.files["vkfarm.toml"].content.decode() for side in (bundle.base, bundle.head)} == {SPIN_MANIFEST}
    assert list(bundles.prepare_for(bundle, []).paths) == ["spin"]
