"""Run files on disk: what opens, what is refused, and saving."""

import gzip
import json
import random
import shutil
import tempfile

import pytest

from tests.exchange.samples import DATA, run_file, slower
from tests.fixtures.history import spin
from tests.fixtures.store import pool, result
from vkfarm.errors import InputError
from vkfarm.exchange import envelope
from vkfarm.exchange.run_file import RunFile
from vkfarm.model.result import Samples
from vkfarm_cli.exchange import files


def test_a_version_1_file_opens_in_every_release(cli):
    """Never write this file again: it stands for those that users have."""
    file = RunFile.unseal((DATA / "version-1.json").read_bytes())
    first, second = file.pools[0].results
    assert (file.head.hash, first.change, first.samples[0].head, second.verdict) == (
        "b" * 40,
        0.25,
        (125, 126.25),
        "wrong",
    )
    outcome = cli("import", DATA / "version-1.json", "--dry-run")
    assert outcome.status == 1
    assert "Acme Test Card (imported)" in outcome.out


def test_a_file_outlives_reformatting_and_windows():
    values = json.loads(
        run_file().seal(), parse_float=lambda text: int(float(text)) if text.endswith(".0") else float(text)
    )
    text = json.dumps(values, indent=2, sort_keys=True).replace("\n", "\r\n")
    for encoding in ("utf-8-sig", "utf-16"):
        assert RunFile.unseal(text.encode(encoding)) == run_file()


def test_damage_is_refused_or_changes_nothing():
    rng, data, refused = random.Random(3), run_file().seal(), 0
    for _ in range(300):
        at = rng.randrange(len(data))
        try:
            assert (
                RunFile.unseal(data[:at] + rng.choice([b"", b"7", b"\xff", b"-", b"}"]) + data[at + 1 :]) == run_file()
            )
        except InputError:
            refused += 1
    assert refused > 280


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b'{"format": "vkfarm-run", "version": 2, "new": []}', "version 2, and this vkfarm reads up to 1"),
        (run_file().seal()[:500], "cut short"),
        (run_file().seal().replace(b"126.25", b"126.35"), "checksum"),
        (gzip.compress(run_file().seal())[:-9], "cut short"),
        (b'{"run": 7, "results": []}', "not a run file"),
        (b"[" * 100_000, "damaged"),
        (envelope.seal("vkfarm-bundle", {}), "bench --plans"),
        (envelope.seal("vkfarm-run", {"pools": 1}), "malformed: pools"),
        (gzip.compress(b" " * 2**20) * 1000, "limit of 64 MiB"),
    ],
    ids=range(9),
)
def test_a_bad_file_is_refused_before_the_farm_is_looked_for(cli, tmp_path, data, cause):
    (tmp_path / "run.json").write_bytes(data)
    cli("import", tmp_path / "run.json").assert_refused("run.json", cause)


def changed(**fields):
    return run_file(slower().model_copy(update=fields))


@pytest.mark.parametrize(
    ("file", "cause"),
    [
        (run_file(slower(), slower()), "appears twice"),
        (run_file(head="main"), "full hash"),
        (run_file(of=pool("NVIDIA", "llvmpipe")), "software device is labelled as a GPU"),
        (run_file(result("wrong", head_us=1)), "wrong, but has a time"),
        (run_file(slower(change=-0.2)), "slower, which its change"),
        (run_file(notes=["\0"]), "NUL"),
        (changed(change=0.5), "outside its interval"),
        (changed(change=0.5, interval=(0.4, 0.6)), "samples do not bear out"),
        (changed(samples=(Samples(base=(1,), head=(1, 2)),)), "pairs"),
        (changed(head_us=-1.0), "not positive"),
        (changed(benchmark="a/b/" + "c" * 3000), "up to 2000 bytes"),
    ],
    ids=range(11),
)
def test_an_inconsistent_file_is_refused(file, cause):
    with pytest.raises(InputError, match=f"inconsistent.*{cause}"):
        RunFile.unseal(file.seal())


def test_a_path_that_will_not_do_is_refused_before_measuring(tmp_path):
    (tmp_path / "spin.comp").write_text("mine")
    for name, cause in (("absent/run.json", "cannot be written"), (".", "not a file"), ("spin.comp", "something else")):
        with pytest.raises(InputError, match=cause):
            files.measure_and_save(tmp_path / name, pytest.fail)
    assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [("spin.comp", "mine")]


def test_a_measurement_outlives_the_loss_of_its_folder(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    (tmp_path / "stick").mkdir()
    files.measure_and_save(
        tmp_path / "stick" / "run.json", lambda: shutil.rmtree(tmp_path / "stick") or run_file().report()
    )
    [rescued] = tmp_path.iterdir()
    assert str(rescued) in capsys.readouterr().err
    assert RunFile.unseal(rescued.read_bytes()).pools[0].results == (slower(),)


def test_a_working_tree_is_saved_as_its_commit_only_while_it_has_no_edits(cli, history, lavapipe, monkeypatch):
    monkeypatch.chdir(history.path)
    base, head = history.commit(spin()), history.commit({"README": "Words"})
    for edits, expected in (({}, head), ({}, head), ({"README": "Other words"}, None)):
        history.write(edits)
        assert cli("compare", base, "--device", lavapipe.key, "--save", "run.json.gz").status == 0
        file = RunFile.unseal(gzip.decompress((history.path / "run.json.gz").read_bytes()))
        assert (file.base.hash, file.head and file.head.hash) == (base, expected)
